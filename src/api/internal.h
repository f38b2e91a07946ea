/* What the tools may know about a context, beyond the public API. */
#ifndef NV4_API_INTERNAL_H
#define NV4_API_INTERNAL_H

#include "kernels/variant.h"

struct nv4_jit;

/* Lives as long as the context. */
struct nv4_jit *nv4_context_jit(const nvfp4_context *context);

typedef struct nv4_choice {
    nv4_variant variant;
    nvfp4_origin origin;
    double us; /* as tuned; 0 if it was never timed */
} nv4_choice;

/* The variant that planning takes for one exact problem, short of tuning. `pin` may be NULL. It
 * compiles and stores nothing. A tuned record of this GPU model gives NVFP4_ORIGIN_STORED_RECORD.
 * To fill the cache, call nvfp4_plan_create, which also stores the choice. */
nvfp4_status nv4_context_choose(nvfp4_context *context, const nvfp4_problem *problem, const char *pin,
                                nv4_choice *choice);

#endif
