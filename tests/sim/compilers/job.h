/* What the stand-ins for nvJitLink and NVRTC share. They check little: the driver parses the PTX when it loads it. */
#ifndef SIM_COMPILERS_JOB_H
#define SIM_COMPILERS_JOB_H

#include "compilers/cubin.h"

typedef struct job {
    char target[16];
    char *input, *cubin;
    const char *log;
} job;

EXPORT long nv4_sim_compile_count(void);

/* Returns false for an option that it does not know. */
bool job_take_option(job *j, const char *option);
void job_finish(job *j, const char *ptx);
int job_destroy(job **j);

/* Defines the pair of calls that hand over a text: one for its size, and one for its bytes. */
#define TEXT_GETTERS(name, text)                       \
    EXPORT int name##Size(const job *j, size_t *size); \
    EXPORT int name(const job *j, char *bytes);        \
    int name##Size(const job *j, size_t *size)         \
    {                                                  \
        *size = (text) ? strlen(text) + 1 : 0;         \
        return 0;                                      \
    }                                                  \
    int name(const job *j, char *bytes)                \
    {                                                  \
        if (text)                                      \
            memcpy(bytes, text, strlen(text) + 1);     \
        return 0;                                      \
    }

#endif
