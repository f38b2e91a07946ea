/* NVFP4 on both sides, on the block-scaled tcgen05.mma of sm_100a and sm_103a: templates/blackwell/tcgen05.ptx. */
#include "kernels/blackwell/native.h"
#include "kernels/families.h"

enum { TOKENS, STAGES, SPLIT };
enum {
    TILE = 128,
    ROW_BYTES = 128, /* of a stage, and the width of the swizzle */
    SWIZZLE_PERIOD = 1024,
    ATOMS_BYTES = 2 * 4 * 512,
    TURN_TOKENS = 32,
    TURN_PITCH = TILE * 4 + 16,
    HANDOVER_BYTES = 40,
    MAX_LIST = 64,
};

static const nv4_knob knobs[] = {
    NV4_KNOB("tokens", 32, 64, 128),
    NV4_KNOB("stages", 3, 4, 5, 6),
    NV4_KNOB("split", 0, 1),
};

/* A stage ends with its arranged scales. After the stages come the sums' turn, and all the barriers. */
static void reshape(const nv4_tiling *tiling, nv4_geometry *geometry)
{
    geometry->stage_bytes = (int)nv4_round_up(geometry->stage_bytes + ATOMS_BYTES, SWIZZLE_PERIOD);
    int barrier_bytes = geometry->shared_bytes - geometry->barriers_at;
    geometry->reduce_at = tiling->stages * geometry->stage_bytes;
    geometry->barriers_at = geometry->reduce_at + TURN_TOKENS * TURN_PITCH;
    /* A block takes all of tensor memory. A second one on its SM would wait for that, perhaps while
     * the first waits for its sums, so each asks for more than half of shared memory. */
    geometry->shared_bytes = (int)nv4_max(geometry->barriers_at + barrier_bytes + HANDOVER_BYTES, 116 << 10);
    geometry->registers = 96 + tiling->tokens;
}

/* The tensor maps end the parameters: for each group the input's, then one for each weight matrix. */
static int map_count(const nv4_recipe *recipe, const nv4_phase *phase)
{
    return nv4_part_count(&recipe->problem) * (2 + phase->product.gated);
}

_Static_assert(sizeof(nv4_product_params) + MAX_LIST * sizeof(nv4_product_group) +
                       (2 * MAX_LIST + 1) * sizeof(nv4_tensor_map) <=
                   NV4_MOST_PRODUCT_BYTES,
               "the longest list's maps must fit");

static void describe(const nv4_recipe *recipe, const nv4_phase *phase, nv4_kernel_spec *kernel)
{
    const nv4_matrix *input = &phase->input;
    nv4_values *values = &kernel->values;
    nv4_set_number(values, "input_is_batched",
                   nv4_kernel_strides(&phase->product, input, &input->values, recipe->problem.tokens).batch != 0);
    nv4_set_number(values, "atoms_at", phase->geometry.stage_bytes - ATOMS_BYTES);
    nv4_set_number(values, "turn_at", phase->geometry.reduce_at);
    nv4_set_number(values, "turn_tokens", TURN_TOKENS);
    nv4_set_number(values, "turn_pitch", TURN_PITCH);
    nv4_set_number(values, "handover_at", phase->geometry.shared_bytes - HANDOVER_BYTES);
    nv4_set_ambient(values, "at_maps", kernel->param_bytes);
    kernel->param_bytes += map_count(recipe, phase) * (int)sizeof(nv4_tensor_map);
}

typedef struct stack {
    const void *base;
    int64_t rows, k, layers;
    nv4_strides strides; /* a batch stride of 0 means one layer */
    int64_t box_rows;
} stack;

static nvfp4_status encode_stack(const nv4_launcher *launcher, const stack *operand, nv4_tensor_map *map)
{
    uint64_t row = (uint64_t)operand->strides.row, batch = (uint64_t)operand->strides.batch;
    nv4_tensor_view view = {
        .base = operand->base,
        .element_bytes = 1,
        .rank = 3,
        .sizes = {(uint64_t)operand->k / 2, (uint64_t)operand->rows, batch ? (uint64_t)operand->layers : 1},
        .strides = {row, batch ? batch : row},
        .box = {ROW_BYTES, (uint32_t)operand->box_rows, 1},
        .swizzle_bytes = ROW_BYTES,
    };
    return launcher->encode(launcher, &view, map);
}

static nvfp4_status encode(const nv4_recipe *recipe, const nv4_phase *phase, nv4_product_params *params,
                           const nv4_launcher *launcher)
{
    const nv4_step *step = &recipe->problem.steps[phase->step];
    bool is_list = phase->product.schedule == NV4_LIST;
    nv4_tensor_map *map = (void *)((char *)params + recipe->kernels[phase->kernel].param_bytes);
    map -= map_count(recipe, phase);
    for (uint32_t i = 0; i < (is_list ? params->group_count : 1); i++) {
        const nv4_product_group *group = &nv4_groups_in(params)[i];
        stack input = {group->input,
                       group->entry.tokens,
                       group->k,
                       phase->product.batches,
                       {phase->input.values.strides.row, params->input_batch_stride},
                       nv4_min(group->entry.tokens, phase->geometry.tokens)};
        stack weights = {
            params->gate_weights,     group->rows, group->k, step->weights.batches, step->weights.values.strides,
            phase->geometry.tile_rows};
        if (is_list)
            weights.strides = (nv4_strides){group->k / 2, 0};
        if (is_list && phase->input.place == NV4_IN_CALL)
            input.strides = weights.strides;
        NV4_TRY(encode_stack(launcher, &input, map++));
        if (phase->product.gated)
            NV4_TRY(encode_stack(launcher, &weights, map++));
        weights.base = group->weights;
        NV4_TRY(encode_stack(launcher, &weights, map++));
    }
    return NVFP4_OK;
}

static const nv4_multiplier multiplier = {
    .kernel_name = "nvfp4_tcgen05",
    .template_path = "blackwell/tcgen05.ptx",
    .instruction = "tcgen05",
    .takes_fp4 = true,
    .describe = describe,
    .encode = encode,
};

static nv4_tiling tiling_of(const nvfp4_problem *problem, const int *knob)
{
    (void)problem;
    return (nv4_tiling){
        .multiplier = &multiplier,
        .tile = TILE,
        .tokens = knob[TOKENS],
        .row_blocks = 2,
        .k_warps = 1,
        .depth = 2 * ROW_BYTES / NV4_SLICE,
        .stages = knob[STAGES],
        .split = knob[SPLIT],
        .fixed_depth = true,
        .fixed_width = true,
        .reshape = reshape,
    };
}

static bool tma_can_read(const nvfp4_problem *problem)
{
    const nv4_step *first = problem->steps;
    int alignment = first->quantizes_input ? 16 : nv4_array_alignment(&first->input.values);
    for (const nv4_step *step = first; step < first + problem->step_count && step->kind == NV4_PRODUCT; step++)
        alignment = (int)nv4_min(alignment, nv4_array_alignment(&step->weights.values));
    for (int i = 0; i < problem->group_count; i++)
        alignment = nv4_alignment_after(alignment, problem->groups[i].k / 2);
    return alignment == 16;
}

static const char *takes(const nvfp4_problem *problem, const nv4_target *target)
{
    if (!nv4_has_tcgen05(target))
        return "tcgen05 needs sm_100a or sm_103a";
    const char *rule = nv4_takes_block_scaled(problem, target);
    if (rule)
        return rule;
    if (problem->group_count > MAX_LIST)
        return "it takes lists of up to 64 groups, whose tensor maps must fit in a kernel's parameters";
    if (!tma_can_read(problem))
        return "TMA needs every row of the weights and the input aligned to 16 bytes; packed, K a multiple of 32";
    return NULL;
}

static const char *check(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    nv4_tiling tiling = tiling_of(problem, knob);
    return nv4_pipeline_check(problem, target, &tiling, &knobs[TOKENS]);
}

NV4_DEFINE_PIPELINE_FAMILY(nv4_tcgen05_family, "tcgen05", nv4_block_scaled_estimate_us, .unproven = true);
