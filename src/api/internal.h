/* What the tools may know about a context, beyond the public API. */
#ifndef NV4_API_INTERNAL_H
#define NV4_API_INTERNAL_H

#include "jit/choice.h"

/* Plan options with these fields set. The others' defaults are all 0. */
#define NV4_PLAN_OPTIONS(...) (&(nvfp4_plan_options){.size = sizeof(nvfp4_plan_options), __VA_ARGS__})

/* Lives as long as the context. */
nv4_jit *nv4_context_jit(const nvfp4_context *context);

/* The variant that planning would compile for one exact problem, short of tuning. `pin` may be NULL.
 * It loads and stores nothing. A tuned record of this GPU model gives NVFP4_ORIGIN_STORED_RECORD.
 * To fill the cache, call nvfp4_plan_create, which also stores the choice. */
nvfp4_status nv4_context_choose(nvfp4_context *context, const nvfp4_problem *problem, const char *pin,
                                nv4_choice *choice, nvfp4_origin *origin);

#endif
