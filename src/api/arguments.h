/* Checks of a run's arguments against its plan. They are on the hot path: none allocates or locks. */
#ifndef NV4_API_ARGUMENTS_H
#define NV4_API_ARGUMENTS_H

#include "api/plan.h"

/* What one weight operand's arguments are called, for errors. */
typedef struct nv4_weight_names {
    const char *values, *scales, *bias, *global_scale;
} nv4_weight_names;

/* The plan is for this operation, and can run. */
nvfp4_status nv4_check_plan(const nvfp4_plan *plan, nv4_op op);

/* Resolves NVFP4_PLANNED_M. 0 always passes. */
nvfp4_status nv4_check_tokens(const nvfp4_problem *problem, const char *name, int64_t *tokens);

/* `field` is the descriptor's field that sets this alignment, or NULL if it is fixed. */
nvfp4_status nv4_check_pointer(const char *name, const void *pointer, int alignment, const char *field);
nvfp4_status nv4_check_absent(const char *name, const void *pointer, const char *because);
nvfp4_status nv4_check_global_scale(const char *name, const nvfp4_global_scale *scale);

nvfp4_status nv4_check_weights(const nvfp4_problem *problem, const nv4_weight_names *names, const nv4_weights *weights);

/* A GEMM's global scales past its segments. One that is set means a fused weight was planned as a plain one. */
nvfp4_status nv4_check_spare_segments(const nvfp4_problem *problem, const nvfp4_global_scale *scales);

/* The input, with its scales and global scale, and the output. */
nvfp4_status nv4_check_input_and_output(const nvfp4_problem *problem, const nv4_call *call);

nvfp4_status nv4_check_clamp_limit(const nvfp4_problem *problem, float clamp_limit);
nvfp4_status nv4_check_workspace(const nvfp4_plan *plan, const void *workspace, size_t size);

#endif
