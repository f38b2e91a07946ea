#include "base/arith.h"

#include <nvfp4.h>

#define SPELL(number) #number
#define VERSION_TEXT(major, minor, patch) SPELL(major) "." SPELL(minor) "." SPELL(patch)

const char *nvfp4_version(void)
{
    return VERSION_TEXT(NVFP4_VERSION_MAJOR, NVFP4_VERSION_MINOR, NVFP4_VERSION_PATCH);
}

const char *nvfp4_status_name(nvfp4_status status)
{
#define NAMED(value) [value] = #value
    static const char *const names[] = {
        NAMED(NVFP4_OK),
        NAMED(NVFP4_ERROR_INVALID_ARGUMENT),
        NAMED(NVFP4_ERROR_UNSUPPORTED),
        NAMED(NVFP4_ERROR_NO_DEVICE),
        NAMED(NVFP4_ERROR_NO_COMPILER),
        NAMED(NVFP4_ERROR_COMPILE),
        NAMED(NVFP4_ERROR_CACHE_MISS),
        NAMED(NVFP4_ERROR_OUT_OF_MEMORY),
        NAMED(NVFP4_ERROR_DRIVER),
        NAMED(NVFP4_ERROR_WRONG_RESULT),
        NAMED(NVFP4_ERROR_INTERRUPTED),
        NAMED(NVFP4_ERROR_IO),
        NAMED(NVFP4_ERROR_INTERNAL),
    };
    return (unsigned)status < (unsigned)NV4_COUNT(names) ? names[status] : "unknown status";
}
