/* NVFP4 on both sides, on the block-scaled tcgen05.mma of sm_100a and sm_103a: templates/blackwell/tcgen05.ptx. */
#include "kernels/blackwell/native.h"
#include "kernels/families.h"
#include "kernels/product/params.h"

#include <string.h>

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

static nv4_tiling tiling_of(const int *knob)
{
    return (nv4_tiling){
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
    int alignment = problem->alignment;
    for (int i = 0; i < problem->group_count; i++)
        alignment = nv4_alignment_after(alignment, problem->groups[i].k / 2);
    if (problem->op == NV4_OP_GROUPED)
        return alignment == 16;
    nv4_layout layout = nv4_problem_layout(problem, problem->tokens);
    return nv4_row_alignment(alignment, layout.weights) == 16 && nv4_row_alignment(alignment, layout.input) == 16;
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
    nv4_tiling tiling = tiling_of(knob);
    return nv4_pipeline_check(problem, target, &tiling, &knobs[TOKENS]);
}

static double estimate_us(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    nv4_tiling tiling = tiling_of(knob);
    return nv4_block_scaled_estimate_us(problem, target, &tiling);
}

/* The tensor maps follow the parameters of product.ptx. */
static int maps_bytes(const nvfp4_problem *problem)
{
    return (int)nv4_max(problem->group_count, 1) * (2 + problem->gated) * (int)sizeof(nv4_tensor_map);
}

static void prepare(nv4_recipe *recipe)
{
    const nvfp4_problem *problem = &recipe->problem;
    nv4_tiling tiling = tiling_of(recipe->variant.knobs);
    nv4_kernel_spec *kernel = nv4_block_scaled_prepare(recipe, &tiling, "nvfp4_tcgen05", "blackwell/tcgen05.ptx");
    const nv4_phase *step = &nv4_pipeline_of(recipe)->steps[0];

    nv4_values *values = &kernel->values;
    nv4_set_word(values, "input_path", "tma");
    nv4_set_number(values, "input_is_batched", step->operands.input.strides.batch != 0);
    nv4_set_number(values, "atoms_at", step->geometry.stage_bytes - ATOMS_BYTES);
    nv4_set_number(values, "turn_at", step->geometry.reduce_at);
    nv4_set_number(values, "turn_tokens", TURN_TOKENS);
    nv4_set_number(values, "turn_pitch", TURN_PITCH);
    nv4_set_number(values, "handover_at", step->geometry.shared_bytes - HANDOVER_BYTES);
    nv4_set_number(values, "at_maps", kernel->param_bytes);
    kernel->param_bytes += maps_bytes(problem);
}

/* Passes the pipeline's launches on, and adds the tensor maps to the main kernel's. */
typedef struct map_adder {
    nv4_launcher launcher;
    const nv4_launcher *next;
    const nv4_recipe *recipe;
    const nv4_call *call;
} map_adder;

typedef struct matrix {
    const void *base;
    int64_t rows, k, layers;
    nv4_strides strides; /* a row stride of 0 means packed, and a batch stride of 0 one layer */
    int box_rows;
} matrix;

static nvfp4_status encode(const nv4_launcher *launcher, const matrix *operand, nv4_tensor_map *map)
{
    int64_t row = operand->strides.row ? operand->strides.row : operand->k / 2, batch = operand->strides.batch;
    nv4_tensor_view view = {
        .base = operand->base,
        .element_bytes = 1,
        .rank = 3,
        .sizes = {(uint64_t)operand->k / 2, (uint64_t)operand->rows, batch ? (uint64_t)operand->layers : 1},
        .strides = {(uint64_t)row, (uint64_t)(batch ? batch : row)},
        .box = {ROW_BYTES, (uint32_t)operand->box_rows, 1},
        .swizzle_bytes = ROW_BYTES,
    };
    return launcher->encode(launcher, &view, map);
}

static nvfp4_status encode_group(const map_adder *adder, const nv4_product_params *params, size_t index,
                                 nv4_tensor_map *maps)
{
    const nvfp4_problem *problem = &adder->recipe->problem;
    const nv4_phase *step = &nv4_pipeline_of(adder->recipe)->steps[0];
    const nv4_product_group *group = &params->groups[index];
    int box_rows = (int)nv4_min(group->entry.tokens, step->geometry.tokens);
    matrix input = {group->input, group->entry.tokens, group->k, problem->batches, {0}, box_rows};
    matrix weights = {group->weights,          group->rows, group->k, nv4_max(problem->batches, problem->experts), {0},
                      step->geometry.tile_rows};
    if (step->product.schedule != NV4_LIST) {
        input.k = weights.k = problem->k;
        weights.rows = problem->rows;
        input.strides = nv4_call_operands(problem, step, adder->call).input.strides;
        weights.strides = nv4_problem_layout(problem, problem->tokens).weights;
    }
    NV4_TRY(encode(adder->next, &input, &maps[0]));
    NV4_TRY(encode(adder->next, &weights, &maps[1 + problem->gated]));
    weights.base = params->gate_weights;
    return problem->gated ? encode(adder->next, &weights, &maps[1]) : NVFP4_OK;
}

static nvfp4_status launch_with_maps(const nv4_launcher *self, const nv4_launch *launch)
{
    const map_adder *adder = (const map_adder *)self;
    const nv4_recipe *recipe = adder->recipe;
    if (launch->kernel != nv4_pipeline_of(recipe)->steps[0].kernel)
        return adder->next->launch(adder->next, launch);

    enum { MOST_HEAD_BYTES = offsetof(nv4_product_params, groups) + (MAX_LIST + 1) * sizeof(nv4_product_group) };
    nv4_tensor_map block[MOST_HEAD_BYTES / sizeof(nv4_tensor_map) + 1 + (size_t)2 * MAX_LIST];
    size_t tail_bytes = (size_t)maps_bytes(&recipe->problem);
    size_t head_bytes = (size_t)recipe->kernels[launch->kernel].param_bytes - tail_bytes;
    nv4_tensor_map *maps = block + head_bytes / sizeof *block;
    const nv4_product_params *params = launch->params;
    memcpy(block, params, head_bytes);
    memset(maps, 0, tail_bytes);
    size_t groups = recipe->problem.op == NV4_OP_GROUPED ? params->group_count : 1;
    for (size_t i = 0; i < groups; i++)
        NV4_TRY(encode_group(adder, params, i, &maps[2 * i]));

    nv4_launch with_maps = *launch;
    with_maps.params = block;
    return adder->next->launch(adder->next, &with_maps);
}

static nvfp4_status run(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher)
{
    map_adder adder = {{.launch = launch_with_maps}, launcher, recipe, call};
    return nv4_pipeline_run(recipe, call, &adder.launcher);
}

const nv4_family nv4_tcgen05_family = {
    .name = "tcgen05",
    .knobs = knobs,
    .knob_count = NV4_COUNT(knobs),
    .unproven = true,
    .takes = takes,
    .check = check,
    .estimate_us = estimate_us,
    .prepare = prepare,
    .run = run,
};
