/* The path that every run takes. Nothing on it allocates or locks. */
#ifndef NV4_API_ARGUMENTS_H
#define NV4_API_ARGUMENTS_H

#include "api/plan.h"

nvfp4_status nv4_check_runnable(const nvfp4_plan *plan);

/* Resolves each NVFP4_PLANNED_M, and leaves in call->tokens how many have work. If any do, it holds the
 * call to the plan's rules. `groups` becomes the call's, and is read only for a list. */
nvfp4_status nv4_check_call(const nvfp4_plan *plan, nv4_call *call, nvfp4_group_args *groups);

/* Checks the workspace, and launches a checked call. */
nvfp4_status nv4_launch_call(const nvfp4_plan *plan, const nv4_call *call, size_t workspace_size, nvfp4_stream stream);

#endif
