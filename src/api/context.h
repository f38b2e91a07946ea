/* The inside of a context. */
#ifndef NV4_API_CONTEXT_H
#define NV4_API_CONTEXT_H

#include "api/internal.h"

#include <pthread.h>
#include <stdatomic.h>

struct nvfp4_context {
    nv4_jit *jit;
    nvfp4_effort effort;
    nvfp4_compiler compiler;
    char features[16];      /* as given, or "" */
    atomic_long references; /* the caller's, and one for each plan */
    pthread_mutex_t tuning; /* two searches at once would spoil each other's times */
    atomic_bool mentioned_native_kernels;
};

/* nvfp4_context_destroy undoes it. */
void nv4_context_retain(nvfp4_context *context);

nvfp4_status nv4_check_effort(nvfp4_effort effort);

#endif
