#include "compilers/job.h"

#include <stdatomic.h>
#include <stdio.h>

static atomic_long compiles;

long nv4_sim_compile_count(void)
{
    return compiles;
}

bool job_take_option(job *j, const char *option)
{
    if (sscanf(option, "-arch=%15s", j->target) == 1 || sscanf(option, "--gpu-architecture=%15s", j->target) == 1)
        return true;
    return strstr(option, "-no-cache") || strstr(option, "ptxas");
}

void job_finish(job *j, const char *ptx)
{
    size_t size = CUBIN_HEADER_BYTES + strlen(ptx) + 1;
    j->cubin = malloc(size);
    if (j->cubin)
        snprintf(j->cubin, size, CUBIN_MAGIC "%08x%s", hash_bytes(ptx, strlen(ptx)), ptx);
    compiles++;
}

int job_destroy(job **j)
{
    if (*j) {
        free((*j)->input);
        free((*j)->cubin);
    }
    free(*j);
    *j = NULL;
    return 0;
}
