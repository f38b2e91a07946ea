/* One token with a 16-bit input, straight from global memory: templates/one_token.ptx, and for an MoE
 * layer also templates/one_token_down.ptx. */
#include "kernels/coefficients.h"
#include "kernels/families.h"
#include "kernels/product/launches.h"
#include "kernels/rows/rows.h"

enum { UP, DOWN };
enum { INTERMEDIATE_AT = NV4_COUNTER_BYTES };

static const nv4_knob knobs[] = {
    NV4_KNOB("tile", 2, 4, 8, 16, 32, 64),
    NV4_KNOB("threads_per_row", 8, 16, 32, 64, 96, 128, 160, 192, 224, 256),
    NV4_KNOB("rows_per_thread", 2, 4, 8),
    NV4_KNOB("unroll", 1, 2),
};

typedef struct one_token_params {
    const void *weights, *weight_scales, *bias, *gate_weights, *gate_scales, *gate_bias;
    const void *input, *ids, *route_weights;
    void *output;
    nvfp4_global_scale gate_scale, segment_scales[NVFP4_MAX_SEGMENTS];
    uint32_t segment_ends[NVFP4_MAX_SEGMENTS];
    float clamp_limit;
} one_token_params;

/* Each slot gets as many threads as the block allows, and as few as take the same steps along K. */
static nv4_rows down_rows_of(const nvfp4_problem *problem)
{
    enum { ROWS = 4, THREADS = 128, FEWEST = 8 };
    nv4_layout layout = nv4_problem_layout(problem, 1);
    nv4_rows rows = {
        .rows = problem->k,
        .k = problem->rows,
        .batches = nv4_max(problem->tokens, 1),
        .weights = layout.down,
        .scales = layout.down_scales,
        .swizzled = problem->weight_scale_layout == NVFP4_SCALES_SWIZZLED,
        .chunk_blocks = nv4_rows_chunk_blocks(problem, problem->rows, layout.down),
        .tile = ROWS,
        .rows_per_thread = ROWS,
        .unroll = 1,
        .groups = (int)problem->topk,
    };
    int64_t chunks = rows.k / NV4_SCALE_BLOCK / rows.chunk_blocks;
    int64_t steps = nv4_ceil_div(chunks, nv4_max(THREADS / problem->topk / FEWEST, 1) * FEWEST);
    rows.threads_per_row = (int)nv4_round_up(nv4_ceil_div(chunks, steps), FEWEST);
    return rows;
}

static const char *takes(const nvfp4_problem *problem, const nv4_target *target)
{
    (void)target;
    bool dense = problem->op == NV4_OP_GEMV || problem->op == NV4_OP_GEMM || problem->op == NV4_OP_DUAL;
    if (dense ? problem->tokens != 1 : !nv4_runs_slot_by_slot(problem))
        return "it takes only one token for each weight matrix";
    if (problem->input_type == NVFP4_TYPE_FP4)
        return "it takes only a 16-bit input";
    return NULL;
}

static double estimate_us(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    nv4_rows rows = nv4_rows_of(problem, knob);
    double us = nv4_rows_estimate_us(&rows, target);
    if (problem->op != NV4_OP_MOE)
        return us;
    rows = down_rows_of(problem);
    return us + nv4_rows_estimate_us(&rows, target) - fmin(nv4_fit->down_overlap, us / 2);
}

static void set_offsets(nv4_values *values)
{
    NV4_SET_OFFSET(values, one_token_params, weights);
    NV4_SET_OFFSET(values, one_token_params, weight_scales);
    NV4_SET_OFFSET(values, one_token_params, bias);
    NV4_SET_OFFSET(values, one_token_params, gate_weights);
    NV4_SET_OFFSET(values, one_token_params, gate_scales);
    NV4_SET_OFFSET(values, one_token_params, gate_bias);
    NV4_SET_OFFSET(values, one_token_params, input);
    NV4_SET_OFFSET(values, one_token_params, ids);
    NV4_SET_OFFSET(values, one_token_params, route_weights);
    NV4_SET_OFFSET(values, one_token_params, output);
    NV4_SET_OFFSET(values, one_token_params, gate_scale);
    NV4_SET_OFFSET(values, one_token_params, segment_scales);
    NV4_SET_OFFSET(values, one_token_params, segment_ends);
    NV4_SET_OFFSET(values, one_token_params, clamp_limit);
}

/* The activations of one launch. A stride steps from one token or batch to the next. */
typedef struct activations {
    int input_alignment;
    int64_t input_stride, output_stride;
    nvfp4_type output_type;
} activations;

static void describe(const nv4_recipe *recipe, const nv4_rows *rows, activations ends, nv4_kernel_spec *kernel)
{
    const nvfp4_problem *problem = &recipe->problem;
    nv4_rows_describe(rows, problem, &recipe->target, kernel);
    kernel->param_bytes = sizeof(one_token_params);
    /* At most a sum for each thread, and then two factors for each slot. */
    int factors_at = kernel->threads * (int)sizeof(float);
    kernel->shared_bytes = factors_at + 2 * (int)problem->topk * (int)sizeof(float);

    nv4_values *values = &kernel->values;
    bool overlaps = problem->op == NV4_OP_MOE && nv4_overlaps_launches(&recipe->target);
    nv4_set_number(values, "leads", overlaps && kernel == &recipe->kernels[UP]);
    nv4_set_number(values, "follows", overlaps && kernel == &recipe->kernels[DOWN]);
    nv4_set_number(values, "factors_at", factors_at);
    nv4_set_word(values, "math", problem->input_type == NVFP4_TYPE_BF16 ? "bf16" : "f16");
    nv4_set_number(values, "input_unit", nv4_alignment_after(ends.input_alignment, ends.input_stride));
    nv4_set_number(values, "input_batch_stride", ends.input_stride);
    nv4_set_number(values, "output_batch_stride", ends.output_stride);
    nv4_set_word(values, "output_type", nv4_type_name(ends.output_type));
    nv4_set_word(values, "activation", nv4_activation_name(problem->activation));
    nv4_set_number(values, "has_bias", problem->has_bias);
    nv4_set_number(values, "segments", problem->segment_count);
    nv4_set_number(values, "decode_exponent", NV4_DECODE_EXPONENT);
    nv4_set_id_values(problem, values);
    set_offsets(values);
}

/* What a run needs of the knobs. */
typedef struct grids {
    int64_t tiles[2];
} grids;

static void prepare(nv4_recipe *recipe)
{
    const nvfp4_problem *problem = &recipe->problem;
    grids *grid = (grids *)recipe->state.bytes;
    nv4_layout layout = nv4_problem_layout(problem, 1);
    nv4_rows rows = nv4_rows_of(problem, recipe->variant.knobs);
    nv4_kernel_spec *first = nv4_add_kernel(recipe, "nvfp4_one_token", "one_token.ptx");
    grid->tiles[UP] = nv4_rows_tiles(&rows);
    if (problem->op != NV4_OP_MOE) {
        activations ends = {problem->alignment, layout.input.batch, layout.output.batch, problem->output_type};
        describe(recipe, &rows, ends, first);
        return;
    }

    int64_t slot_bytes = problem->rows * NV4_HALF_BYTES;
    recipe->workspace_bytes =
        INTERMEDIATE_AT + (size_t)nv4_round_up(rows.batches * slot_bytes, NV4_WORKSPACE_ALIGNMENT);
    describe(recipe, &rows, (activations){problem->alignment, layout.input.row, slot_bytes, problem->input_type},
             first);
    rows = down_rows_of(problem);
    grid->tiles[DOWN] = nv4_rows_tiles(&rows);
    describe(recipe, &rows, (activations){16, slot_bytes, layout.output.row, problem->output_type},
             nv4_add_kernel(recipe, "nvfp4_one_token_down", "one_token_down.ptx"));
}

static nvfp4_status run(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher)
{
    const nvfp4_problem *problem = &recipe->problem;
    const grids *grid = (const grids *)recipe->state.bytes;
    one_token_params params = {
        .weights = call->weights.values,
        .weight_scales = call->weights.scales,
        .bias = call->weights.bias,
        .gate_weights = call->gate.values,
        .gate_scales = call->gate.scales,
        .gate_bias = call->gate.bias,
        .input = call->input,
        .ids = call->routing,
        .route_weights = call->route_weights,
        .output = call->output,
        .gate_scale = call->gate.global_scale[0],
        .clamp_limit = call->clamp_limit,
    };
    nv4_list_segments(problem, &call->weights, params.segment_scales, params.segment_ends);
    if (problem->op != NV4_OP_MOE)
        return nv4_launch_in_order(recipe, launcher, UP, grid->tiles[UP], problem->batches, &params);

    params.output = nv4_in_workspace(call, INTERMEDIATE_AT);
    NV4_TRY(nv4_launch_in_order(recipe, launcher, UP, grid->tiles[UP], call->tokens * problem->topk, &params));
    params.weights = call->down.values;
    params.weight_scales = call->down.scales;
    params.segment_scales[0] = call->down.global_scale[0];
    params.input = params.output;
    params.output = call->output;
    return nv4_launch_in_order(recipe, launcher, DOWN, grid->tiles[DOWN], call->tokens, &params);
}

const nv4_family nv4_one_token_family = {
    .name = "one-token",
    .knobs = knobs,
    .knob_count = NV4_COUNT(knobs),
    .takes = takes,
    .check = nv4_rows_check,
    .estimate_us = estimate_us,
    .prepare = prepare,
    .run = run,
};
