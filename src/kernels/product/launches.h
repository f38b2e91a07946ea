/* The kernels that a tensor-core variant launches. Each has a call that adds it to a recipe, and one
 * that launches it. */
#ifndef NV4_KERNELS_PRODUCT_LAUNCHES_H
#define NV4_KERNELS_PRODUCT_LAUNCHES_H

#include "kernels/product/division.h"

/* An entry of the table of groups, and the start of a list's group. */
typedef struct nv4_table_entry {
    uint32_t start; /* on the schedule's line */
    uint32_t tokens, first_token, expert;
} nv4_table_entry;

/* The table starts with its count and the line's length. */
enum { NV4_TABLE_ENTRIES_AT = 16 };

/* A step's matrix of activations, wherever it is. For a list, row strides of 0 mean packed. */
typedef struct nv4_operand {
    nvfp4_type type;
    int alignment;
    nv4_strides strides, scale_strides;
} nv4_operand;

typedef struct nv4_step_operands {
    nv4_operand source; /* the input before staging */
    nv4_operand input, output;
} nv4_step_operands;

typedef struct nv4_phase {
    nv4_product product;
    nv4_geometry geometry;
    int stage_kernel, kernel;
    int64_t staged_pitch;
    nv4_step_operands operands; /* for the problem's own tokens */
} nv4_phase;

/* A recipe's state. The kernels are launched in the order in which they were added. */
typedef struct nv4_pipeline {
    nv4_tiling tiling;
    int step_count;
    nv4_phase steps[NV4_MAX_PRODUCTS];
    /* Offsets in the workspace. The sums of stream-K come straight after the counters. */
    size_t table_at, row_tokens_at, slot_rows_at, staged_at, intermediate_at, expert_outputs_at;
} nv4_pipeline;

static inline const nv4_pipeline *nv4_pipeline_of(const nv4_recipe *recipe)
{
    return (const nv4_pipeline *)recipe->state.bytes;
}

nv4_step_operands nv4_operands_of(const nvfp4_problem *problem, const nv4_phase *step, int64_t tokens);

/* Only the strides of batches depend on a call's tokens, so most calls need not work them out again. */
static inline nv4_step_operands nv4_call_operands(const nvfp4_problem *problem, const nv4_phase *step,
                                                  const nv4_call *call)
{
    bool as_planned = problem->batches == 1 || call->tokens == problem->tokens;
    return as_planned ? step->operands : nv4_operands_of(problem, step, call->tokens);
}

const void *nv4_step_input_pointer(const nv4_pipeline *pipeline, const nv4_phase *step, const nv4_call *call);
/* The rows of the input that a call uses. */
int64_t nv4_step_tokens(const nvfp4_problem *problem, const nv4_phase *step, int64_t tokens);

static inline void *nv4_in_workspace(const nv4_call *call, size_t offset)
{
    return call->workspace ? (char *)call->workspace + offset : NULL;
}

bool nv4_overlaps_launches(const nv4_target *target);

/* Each segment's global scale, and the row at which it ends. */
void nv4_list_segments(const nvfp4_problem *problem, const nv4_weights *weights, nvfp4_global_scale *scales,
                       uint32_t *ends);

/* Launches a kernel, overlapping the one before it where the GPU can. */
nvfp4_status nv4_launch_in_order(const nv4_recipe *recipe, const nv4_launcher *launcher, int kernel, int64_t grid_x,
                                 int64_t grid_y, const void *params);

void nv4_set_band_values(const nv4_tiling *tiling, const nv4_geometry *geometry, nv4_values *values);
void nv4_set_id_values(const nvfp4_problem *problem, nv4_values *values);

void nv4_add_route(nv4_recipe *recipe);
void nv4_add_stage(nv4_recipe *recipe, const nv4_phase *step);
void nv4_add_product(nv4_recipe *recipe, const nv4_phase *step);
void nv4_add_combine(nv4_recipe *recipe);

nvfp4_status nv4_launch_route(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher);
nvfp4_status nv4_launch_stage(const nv4_recipe *recipe, const nv4_phase *step, const nv4_call *call,
                              const nv4_launcher *launcher);
nvfp4_status nv4_launch_product(const nv4_recipe *recipe, const nv4_phase *step, const nv4_call *call,
                                const nv4_launcher *launcher);
nvfp4_status nv4_launch_combine(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher);

/* A parameter block past 4 KiB needs a newer PTX. */
static inline void nv4_set_param_bytes(nv4_kernel_spec *kernel, size_t bytes)
{
    kernel->param_bytes = (int)bytes;
    kernel->ptx_version = bytes > 4096 ? 81 : 0;
}

#endif
