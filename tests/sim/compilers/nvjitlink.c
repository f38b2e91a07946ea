#include "compilers/job.h"

#include <stdio.h>

enum { UNRECOGNIZED_OPTION = 1, MISSING_ARCH = 2, INVALID_INPUT = 3, PTX_COMPILE = 4, INTERNAL = 6, INPUT_PTX = 2 };

EXPORT int nvJitLinkVersion(unsigned *major, unsigned *minor);
EXPORT int nvJitLinkCreate(job **j, uint32_t count, const char **options);
EXPORT int nvJitLinkDestroy(job **j);
EXPORT int nvJitLinkAddData(job *j, int kind, const char *data, size_t size, const char *name);
EXPORT int nvJitLinkComplete(job *j);

int nvJitLinkVersion(unsigned *major, unsigned *minor)
{
    *major = 13;
    *minor = 0;
    return 0;
}

int nvJitLinkCreate(job **j, uint32_t count, const char **options)
{
    *j = calloc(1, sizeof **j);
    if (!*j)
        return INTERNAL;
    for (uint32_t i = 0; i < count; i++)
        if (!job_take_option(*j, options[i]))
            return UNRECOGNIZED_OPTION;
    return (*j)->target[0] ? 0 : MISSING_ARCH;
}

int nvJitLinkDestroy(job **j)
{
    return job_destroy(j);
}

int nvJitLinkAddData(job *j, int kind, const char *data, size_t size, const char *name)
{
    (void)name;
    if (kind != INPUT_PTX || j->input || !size || data[size - 1])
        return INVALID_INPUT;
    j->input = strdup(data);
    return j->input ? 0 : INTERNAL;
}

int nvJitLinkComplete(job *j)
{
    if (!j->input)
        return INVALID_INPUT;
    char target[sizeof j->target];
    const char *directive = strstr(j->input, ".target");
    if (!directive || sscanf(directive, ".target %15s", target) != 1 || strcmp(target, j->target) != 0)
        j->log = "the PTX's .target differs from -arch";
    else if (strstr(j->input, "setmaxnreg.dec") || strstr(j->input, "setmaxnreg.inc"))
        j->log = "the real nvJitLink drops setmaxnreg without a word, so the simulated one refuses it";
    if (j->log)
        return PTX_COMPILE;
    job_finish(j, j->input);
    return j->cubin ? 0 : INTERNAL;
}

TEXT_GETTERS(nvJitLinkGetLinkedCubin, j->cubin)
TEXT_GETTERS(nvJitLinkGetErrorLog, j->log)
TEXT_GETTERS(nvJitLinkGetInfoLog, j->cubin ? "" : j->cubin)
