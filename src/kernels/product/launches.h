/* The kernels that a tensor-core variant launches. Each has a call that adds it to a recipe, and one
 * that launches it. */
#ifndef NV4_KERNELS_PRODUCT_LAUNCHES_H
#define NV4_KERNELS_PRODUCT_LAUNCHES_H

#include "kernels/experts.h"
#include "kernels/norm.h"
#include "kernels/product/division.h"

/* An entry of the table of groups, and the start of a list's group. Templates take it as four words. */
#define NV4_ENTRY_FIELDS(F)                         \
    F(uint32_t, start) /* on the schedule's line */ \
    F(uint32_t, tokens)                             \
    F(uint32_t, first_token)                        \
    F(uint16_t, expert)                             \
    F(uint16_t, width) /* of its bands */
NV4_PARAMS(nv4_table_entry, NV4_ENTRY_FIELDS)

/* The table starts with its count and the line's length. */
enum { NV4_TABLE_ENTRIES_AT = 16 };

/* A product step, and the one or two kernels that run it. */
typedef struct nv4_phase {
    int step; /* an index into the problem's */
    int stage_kernel, kernel;
    nv4_product product;
    nv4_geometry geometry;
    nv4_matrix source; /* the step's input, or its normed or quantised copy */
    nv4_matrix input;  /* as the main kernel finds it: that, or its staged copy */
} nv4_phase;

/* A recipe's state. */
typedef struct nv4_pipeline {
    nv4_tiling tiling;
    int phase_count;
    bool norms, routes, quantizes, combines; /* whether those kernels come before and after the phases */
    size_t sums_at, staged_at, table_at, row_tokens_at, slot_rows_at, row_weights_at; /* in the workspace */
    size_t staged_scales_at; /* of an e4m3 copy: an fp32 for each row */
    nv4_phase phases[NV4_MAX_PRODUCTS];
} nv4_pipeline;

static inline const nv4_pipeline *nv4_pipeline_of(const nv4_recipe *recipe)
{
    return (const nv4_pipeline *)recipe->state.bytes;
}

/* The rows of one batch of the main kernel's input. */
static inline int64_t nv4_phase_tokens(const nvfp4_problem *problem, const nv4_phase *phase, int64_t tokens)
{
    return phase->product.schedule == NV4_SLOTS ? 1 : tokens * nv4_max(problem->topk, 1);
}

/* An input's or output's strides as the kernels take them. A slot is a batch, and a row stride of 0 means
 * that each group of a list is packed. */
static inline nv4_strides nv4_kernel_strides(const nv4_product *product, const nv4_matrix *matrix,
                                             const nv4_array *array, int64_t tokens)
{
    if (!array->alignment || (product->schedule == NV4_LIST && array->name))
        return (nv4_strides){0, 0};
    if (product->schedule == NV4_SLOTS || product->batches == 1)
        return (nv4_strides){array->strides.row, product->schedule == NV4_SLOTS ? array->strides.row : 0};
    return nv4_strides_for(matrix, array, tokens);
}

/* A group's rows of a matrix: the caller's own, or from `first_token` on in the workspace. */
typedef struct nv4_group_input {
    const void *values, *scales;
} nv4_group_input;

static inline nv4_group_input nv4_group_input_of(const nv4_recipe *recipe, const nv4_matrix *matrix,
                                                 const nv4_call *call, int group, int64_t first_token)
{
    if (matrix->place == NV4_IN_CALL)
        return (nv4_group_input){call->groups[group].input, call->groups[group].input_scales};
    const char *start = (const char *)call->workspace + recipe->placed_at[matrix->place];
    return (nv4_group_input){start + first_token * matrix->values.strides.row,
                             start + matrix->scales.offset + first_token * matrix->scales.strides.row};
}

/* What a product reads behind the norm and the quantiser, where it has them. In an MoE layer the quantiser
 * writes a row for each slot, since each expert has its own global scale. */
nv4_matrix nv4_prepared_input(const nvfp4_problem *problem, const nv4_step *step);

/* What templates/lib/bands.ptx takes, and the shape of the table of groups. */
void nv4_set_band_values(const nv4_tiling *tiling, const nv4_geometry *geometry, nv4_values *values);

void nv4_add_route(nv4_recipe *recipe);
void nv4_add_input_quantizer(nv4_recipe *recipe);
void nv4_add_stage(nv4_recipe *recipe, const nv4_phase *phase);
void nv4_add_product(nv4_recipe *recipe, const nv4_phase *phase);
void nv4_add_combine(nv4_recipe *recipe, const nv4_step *step);

nvfp4_status nv4_launch_route(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher);
nvfp4_status nv4_launch_input_quantizer(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher);
nvfp4_status nv4_launch_stage(const nv4_recipe *recipe, const nv4_phase *phase, const nv4_call *call,
                              const nv4_launcher *launcher);
nvfp4_status nv4_launch_product(const nv4_recipe *recipe, const nv4_phase *phase, const nv4_call *call,
                                const nv4_launcher *launcher);
nvfp4_status nv4_launch_combine(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher);

#endif
