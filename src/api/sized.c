#include "api/sized.h"

#include <string.h>

/* No release will have a struct outside these, so other sizes come from uninitialised memory. */
enum { SMALLEST_SIZE = 16, LARGEST_SIZE = 4096 };

static void copy_common_fields(void *to, const void *from, size_t size, size_t other_size)
{
    size_t common = size < other_size ? size : other_size;
    memcpy((char *)to + sizeof(size_t), (const char *)from + sizeof(size_t), common - sizeof(size_t));
}

static nvfp4_status read_size(const char *type, const void *given, size_t *size)
{
    if (!given)
        return nv4_refuse("the %s is NULL; pass one that %s_init has filled", type, type);
    memcpy(size, given, sizeof *size);
    if (*size < SMALLEST_SIZE || *size > LARGEST_SIZE || *size % sizeof(size_t) != 0)
        return nv4_refuse("%s.size is %zu; fill the struct with %s_init first", type, *size, type);
    return NVFP4_OK;
}

void nv4_sized_init(void *to, size_t size, const void *defaults, size_t own_size)
{
    if (!to || size < sizeof size)
        return;
    if (size > own_size)
        memset((char *)to + own_size, 0, size - own_size);
    memcpy(to, &size, sizeof size);
    copy_common_fields(to, defaults, size, own_size);
}

nvfp4_status nv4_sized_read(const char *type, const void *given, void *own, size_t own_size)
{
    size_t size;
    NV4_TRY(read_size(type, given, &size));
    for (size_t at = own_size; at < size; at++)
        if (((const unsigned char *)given)[at] != 0)
            return nv4_fail(NVFP4_ERROR_UNSUPPORTED,
                            "%s sets a field at byte %zu, and libnvfp4 %s knows only the first %zu bytes; "
                            "leave newer fields as %s_init set them, or use a newer library",
                            type, at, nvfp4_version(), own_size, type);
    copy_common_fields(own, given, size, own_size);
    return NVFP4_OK;
}

nvfp4_status nv4_sized_write(const char *type, void *to, const void *own, size_t own_size)
{
    size_t size;
    NV4_TRY(read_size(type, to, &size));
    copy_common_fields(to, own, size, own_size);
    return NVFP4_OK;
}

nvfp4_status nv4_check_reserved(const char *type, int32_t reserved)
{
    if (reserved != 0)
        return nv4_refuse("%s.reserved is %d; it must be 0", type, reserved);
    return NVFP4_OK;
}

nvfp4_status nv4_check_index(const char *name, int32_t index, int count)
{
    if (index < 0 || index >= count)
        return nv4_refuse("%s is %d; there are %d, counted from 0", name, index, count);
    return NVFP4_OK;
}
