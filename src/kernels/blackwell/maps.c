/* The tensor maps of templates/blackwell/boxes.ptx. */
#include "kernels/blackwell/native.h"

enum { MAX_LIST = 64 };

_Static_assert(sizeof(nv4_product_params) + MAX_LIST * sizeof(nv4_product_group) +
                       (2 * MAX_LIST + 1) * sizeof(nv4_tensor_map) <=
                   NV4_MOST_PRODUCT_BYTES,
               "the longest list's maps must fit");

const char *nv4_takes_boxes(const nvfp4_problem *problem)
{
    if (problem->group_count > MAX_LIST)
        return "it takes lists of up to 64 groups, whose tensor maps must fit in a kernel's parameters";
    const nv4_step *first = problem->steps;
    int alignment = first->quantizes_input ? 16 : nv4_array_alignment(&first->input.values);
    for (const nv4_step *step = first; step < first + problem->step_count && step->kind == NV4_PRODUCT; step++)
        alignment = (int)nv4_min(alignment, nv4_array_alignment(&step->weights.values));
    for (int i = 0; i < problem->group_count; i++)
        alignment = nv4_alignment_after(alignment, problem->groups[i].k / 2);
    if (alignment < 16)
        return "TMA needs every row of the weights and the input aligned to 16 bytes; packed, K a multiple of 32";
    return NULL;
}

/* They end the parameters: for each group the input's, then one for each weight matrix. */
static int map_count(const nv4_recipe *recipe, const nv4_phase *phase)
{
    return nv4_part_count(&recipe->problem) * (2 + phase->product.gated);
}

/* It divides the width of every band. */
static int input_box_rows(const nv4_geometry *geometry)
{
    int widths = geometry->narrowest | geometry->width_step;
    return geometry->narrowest == geometry->tokens ? geometry->tokens : widths & -widths;
}

void nv4_describe_maps(const nv4_recipe *recipe, const nv4_phase *phase, nv4_kernel_spec *kernel)
{
    const nv4_matrix *input = &phase->input;
    nv4_set_number(&kernel->values, "input_is_batched",
                   nv4_kernel_strides(&phase->product, input, &input->values, recipe->problem.tokens).batch != 0);
    nv4_set_number(&kernel->values, "input_box_rows", input_box_rows(&phase->geometry));
    nv4_set_ambient(&kernel->values, "at_maps", kernel->param_bytes);
    kernel->param_bytes += map_count(recipe, phase) * (int)sizeof(nv4_tensor_map);
}

typedef struct stack {
    const void *base;
    int64_t rows, k, layers;
    nv4_strides strides; /* a batch stride of 0 means one layer */
    int64_t box_rows;
} stack;

static nvfp4_status encode_stack(const nv4_launcher *launcher, const stack *operand, int box_bytes, nv4_tensor_map *map)
{
    uint64_t row = (uint64_t)operand->strides.row, batch = (uint64_t)operand->strides.batch;
    nv4_tensor_view view = {
        .base = operand->base,
        .element_bytes = 1,
        .rank = 3,
        .sizes = {(uint64_t)operand->k / 2, (uint64_t)operand->rows, batch ? (uint64_t)operand->layers : 1},
        .strides = {row, batch ? batch : row},
        .box = {(uint32_t)box_bytes, (uint32_t)operand->box_rows, 1},
        .swizzle_bytes = box_bytes,
    };
    return launcher->encode(launcher, &view, map);
}

nvfp4_status nv4_encode_maps(const nv4_recipe *recipe, const nv4_phase *phase, nv4_product_params *params,
                             const nv4_launcher *launcher)
{
    const nv4_step *step = &recipe->problem.steps[phase->step];
    bool is_list = phase->product.schedule == NV4_LIST;
    nv4_tensor_map *map = (void *)((char *)params + recipe->kernels[phase->kernel].param_bytes);
    map -= map_count(recipe, phase);
    int box_bytes = phase->geometry.slices * NV4_SLICE / 2;
    for (uint32_t i = 0; i < (is_list ? params->group_count : 1); i++) {
        const nv4_product_group *group = &nv4_groups_in(params)[i];
        stack input = {group->input,
                       group->entry.tokens,
                       group->k,
                       phase->product.batches,
                       {phase->input.values.strides.row, params->input_batch_stride},
                       input_box_rows(&phase->geometry)};
        bool is_one_band = phase->product.schedule != NV4_SORTED || nv4_pipeline_of(recipe)->tiling.fixed_width;
        if (is_one_band && input.rows <= phase->geometry.tokens)
            input.box_rows = input.rows;
        stack weights = {
            params->gate_weights,     group->rows, group->k, step->weights.batches, step->weights.values.strides,
            phase->geometry.tile_rows};
        if (is_list)
            weights.strides = (nv4_strides){group->k / 2, 0};
        if (is_list && phase->input.place == NV4_IN_CALL)
            input.strides = weights.strides;
        NV4_TRY(encode_stack(launcher, &input, box_bytes, map++));
        if (phase->product.gated)
            NV4_TRY(encode_stack(launcher, &weights, box_bytes, map++));
        weights.base = group->weights;
        NV4_TRY(encode_stack(launcher, &weights, box_bytes, map++));
    }
    return NVFP4_OK;
}
