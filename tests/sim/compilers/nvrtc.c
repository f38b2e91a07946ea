/* Knows only the C++ that the library wraps a PTX body in. */
#include "compilers/job.h"

#include <stdio.h>

enum { OUT_OF_MEMORY = 1, INVALID_OPTION = 5, COMPILATION = 6 };

EXPORT int nvrtcVersion(int *major, int *minor);
EXPORT int nvrtcCreateProgram(job **j, const char *source, const char *name, int count, const char *const *headers,
                              const char *const *header_names);
EXPORT int nvrtcDestroyProgram(job **j);
EXPORT int nvrtcCompileProgram(job *j, int count, const char *const *options);

int nvrtcVersion(int *major, int *minor)
{
    *major = 13;
    *minor = 0;
    return 0;
}

int nvrtcCreateProgram(job **j, const char *source, const char *name, int count, const char *const *headers,
                       const char *const *header_names)
{
    (void)name, (void)count, (void)headers, (void)header_names;
    *j = calloc(1, sizeof **j);
    if (*j)
        (*j)->input = strdup(source);
    return *j && (*j)->input ? 0 : OUT_OF_MEMORY;
}

int nvrtcDestroyProgram(job **j)
{
    return job_destroy(j);
}

/* The number that follows `marker`, or `absent`. */
static long number_after(const char *text, const char *marker, long absent)
{
    const char *found = text ? strstr(text, marker) : NULL;
    return found ? strtol(found + strlen(marker), NULL, 10) : absent;
}

int nvrtcCompileProgram(job *j, int count, const char *const *options)
{
    for (int i = 0; i < count; i++)
        if (!job_take_option(j, options[i]))
            return INVALID_OPTION;
    const char *source = j->input, *bounds = strstr(source, "__launch_bounds__(");
    const char *name_end = strstr(source, "(const __grid_constant__");
    const char *body = strstr(source, "R\"PTX("), *end = strstr(source, ")PTX\"");
    if (!bounds || !name_end || !body || end < body) {
        j->log = "the simulated NVRTC takes only one kernel that wraps a PTX body";
        return COMPILATION;
    }
    body += strlen("R\"PTX(");
    const char *name = name_end;
    while (name > source && name[-1] != ' ')
        name--;
    int length = (int)(name_end - name);
    long cluster = number_after(source, "__cluster_dims__(", 0);
    char cluster_line[48] = "";
    if (cluster)
        snprintf(cluster_line, sizeof cluster_line, ".reqnctapercluster %ld\n", cluster);

    /* The body starts on the same line as in the PTX that nvJitLink is given. */
    char *ptx;
    if (asprintf(
            &ptx,
            ".version 9.0\n.target %s\n.address_size 64\n\n.extern .shared .align 1024 .b8 shared_memory[];\n\n"
            ".visible .entry %.*s(.param .align %ld .b8 %.*s_param_0[%ld])\n.maxntid %ld\n.minnctapersm %ld\n%s%.*s\n",
            j->target, length, name, number_after(source, "struct __align__(", 8), length, name,
            number_after(source, " bytes[", 1), number_after(bounds, "(", 0), number_after(bounds, ",", 1),
            cluster_line, (int)(end - body), body) < 0)
        return OUT_OF_MEMORY;
    job_finish(j, ptx);
    free(ptx);
    return j->cubin ? 0 : OUT_OF_MEMORY;
}

TEXT_GETTERS(nvrtcGetCUBIN, j->cubin)
TEXT_GETTERS(nvrtcGetProgramLog, j->log)
