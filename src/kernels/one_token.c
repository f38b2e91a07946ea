/* One token with a 16-bit input, straight from global memory: templates/one_token.ptx, and for an MoE
 * layer also templates/one_token_down.ptx. */
#include "kernels/families.h"
#include "kernels/rows/rows.h"
#include "problem/buckets.h"

enum { UP, DOWN, COMBINE };       /* a layer's steps. The down projection's kernel also combines */
enum { STAGED_STEP_BYTES = 640 }; /* a warp's, as templates/gemv/dot_staged.ptx lays them out */

static const nv4_knob knobs[] = {
    NV4_KNOB("tile", 2, 4, 8, 16, 32, 64),
    NV4_KNOB("threads_per_row", 8, 16, 32, 64, 96, 128, 160, 192, 224, 256),
    NV4_KNOB("rows_per_thread", 2, 4, 8),
    NV4_KNOB("unroll", 1, 2),
};

static const nv4_knob staged_knobs[] = {
    NV4_KNOB("threads_per_row", 16, 32, 48, 64, 80, 96, 112, 128),
    NV4_KNOB("rows_per_thread", 2, 4),
    NV4_KNOB("unroll", 1, 2),
};

static bool is_layer(const nvfp4_problem *problem)
{
    return problem->routing.grouping == NV4_BY_IDS;
}

static nv4_cut staged_cut_of(const nvfp4_problem *problem, const nv4_step *step, const int *knob)
{
    enum { GROUPS = 4 }; /* of 8 lanes, in a warp */
    nv4_cut cut = nv4_cut_of(problem, step, (const int[]){GROUPS * knob[1], knob[0], knob[1], knob[2]});
    cut.staged = true;
    return cut;
}

/* Each slot gets as many threads as the block allows, and as few as take the same steps along K. */
static nv4_cut down_cut_of(const nvfp4_problem *problem)
{
    enum { ROWS = 4, THREADS = 128, FEWEST = 8 };
    const int fixed[] = {[NV4_ROWS_TILE] = ROWS, [NV4_ROWS_PER_THREAD] = ROWS, [NV4_ROWS_UNROLL] = 1};
    nv4_cut cut = nv4_cut_of(problem, &problem->steps[DOWN], fixed);
    int64_t chunks = cut.step->weights.columns / NV4_SCALE_BLOCK / cut.chunk_blocks;
    int64_t steps = nv4_ceil_div(chunks, nv4_max(THREADS / problem->topk / FEWEST, 1) * FEWEST);
    cut.threads_per_row = (int)nv4_round_up(nv4_ceil_div(chunks, steps), FEWEST);
    cut.groups = (int)problem->topk;
    cut.batches /= problem->topk;
    return cut;
}

static const char *takes(const nvfp4_problem *problem, const nv4_target *target)
{
    (void)target;
    bool dense = problem->steps->kind == NV4_PRODUCT && problem->routing.grouping == NV4_BY_BATCH;
    if (dense ? problem->tokens != 1 : !nv4_runs_slot_by_slot(problem))
        return "it takes only one token for each weight matrix";
    if (nv4_has_fp4_input(problem->steps) || nv4_has_fp4_output(problem->steps))
        return "it takes only a 16-bit input, and neither compute=fp4 nor an fp4 output";
    return NULL;
}

static const char *staged_takes(const nvfp4_problem *problem, const nv4_target *target)
{
    const char *rule = takes(problem, target);
    if (rule)
        return rule;
    const nv4_step *step = problem->steps;
    bool is_aligned =
        nv4_array_alignment(&step->weights.values) == 16 && nv4_array_alignment(&step->input.values) == 16;
    return is_aligned && step->weights.columns % 32 == 0 ? NULL
                                                         : "it needs K in steps of 32, and rows aligned to 16 bytes";
}

static const char *staged_check(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    nv4_cut cut = staged_cut_of(problem, problem->steps, knob);
    return nv4_check_cut(&cut, target);
}

/* Of a layer, the mean over the counts that its bucket is judged at. */
static double estimate_with(const nvfp4_problem *problem, const nv4_target *target, nv4_cut cut)
{
    if (!is_layer(problem))
        return nv4_rows_estimate_us(&cut, target);
    nv4_cut down = down_cut_of(problem);
    int64_t counts[NV4_MAX_JUDGED_COUNTS];
    int count = nv4_judged_counts(problem, 1, counts);
    double us = 0;
    for (int i = 0; i < count; i++) {
        down.batches = nv4_max(counts[i], 1);
        cut.batches = down.batches * problem->topk;
        us += nv4_rows_estimate_us(&cut, target) + nv4_rows_estimate_us(&down, target);
    }
    return us / count;
}

static double estimate_us(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    return estimate_with(problem, target, nv4_cut_of(problem, problem->steps, knob));
}

static double staged_estimate_us(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    return estimate_with(problem, target, staged_cut_of(problem, problem->steps, knob));
}

/* From one of the kernel's batches to the next. In a layer those are rows. */
static int64_t batch_stride(const nvfp4_problem *problem, const nv4_matrix *matrix)
{
    return is_layer(problem) ? matrix->values.strides.row : matrix->values.strides.batch;
}

static nv4_kernel_spec *add_kernel(nv4_recipe *recipe, const char *name, const char *template_path, const nv4_cut *cut)
{
    const nvfp4_problem *problem = &recipe->problem;
    const nv4_matrix *input = &cut->step->input;
    nv4_kernel_spec *kernel = nv4_add_kernel(recipe, name, template_path);
    nv4_rows_params *ready = nv4_rows_describe(recipe, cut);
    nv4_describe_ids(kernel, &ready->ids, problem);
    nv4_bind_array(kernel, &ready->finish.row_weights, &problem->routing.route_weights.values);
    kernel->shared_bytes = kernel->threads * (int)sizeof(float); /* at most a sum for each */

    nv4_values *values = &kernel->values;
    nv4_set_number(values, "has_norm", cut->step->norm.scales_sums);
    if (cut->step->norm.scales_sums) {
        nv4_describe_norm(kernel, &ready->norm, cut->step);
        nv4_set_number(values, "squares_at", kernel->shared_bytes);
        kernel->shared_bytes *= 2;
    }
    if (cut->staged) {
        nv4_set_number(values, "staged_at", kernel->shared_bytes);
        kernel->shared_bytes += kernel->threads / NV4_WARP * cut->unroll * STAGED_STEP_BYTES;
    }
    nv4_set_word(values, "math", nv4_math_name(input->format));
    nv4_set_number(values, "topk", problem->topk);
    nv4_set_number(values, "decode_exponent", NV4_DECODE_EXPONENT);
    nv4_set_number(values, "input_unit", nv4_alignment_after(input->values.alignment, batch_stride(problem, input)));
    nv4_set_number(values, "input_batch_stride", batch_stride(problem, input));
    nv4_set_number(values, "output_batch_stride", batch_stride(problem, &cut->step->output));
    return kernel;
}

static void add_down(nv4_recipe *recipe)
{
    const nvfp4_problem *problem = &recipe->problem;
    nv4_step down = problem->steps[DOWN];
    down.output = problem->steps[COMBINE].output;
    down.residual = problem->steps[COMBINE].residual;
    nv4_cut cut = down_cut_of(problem);
    cut.step = &down;
    nv4_kernel_spec *kernel = add_kernel(recipe, "nvfp4_one_token_down", "one_token_down.ptx", &cut);
    nv4_set_number(&kernel->values, "weighs_slots", problem->steps[COMBINE].applies_route_weights);
    nv4_set_number(&kernel->values, "factors_at", kernel->shared_bytes);
    int slot_floats = 2 + (nv4_has(&down.bias) ? cut.tile : 0);
    kernel->shared_bytes += cut.groups * slot_floats * (int)sizeof(float);
}

/* A norm whose 1 / rms can wait for the sums is part of the product's kernel. */
static bool needs_norm_kernel(const nv4_step *step)
{
    return nv4_has(&step->norm.weights) && !step->norm.scales_sums;
}

static void prepare(nv4_recipe *recipe)
{
    const nvfp4_problem *problem = &recipe->problem;
    nv4_step up = problem->steps[UP];
    if (needs_norm_kernel(&up)) {
        nv4_add_norm(recipe);
        up.input = nv4_normed_input(&up);
    }
    bool is_staged = recipe->variant.family == &nv4_one_token_staged_family;
    nv4_cut cut = (is_staged ? staged_cut_of : nv4_cut_of)(problem, &up, recipe->variant.knobs);
    nv4_reserve_matrix(recipe, &problem->steps[UP].output);
    add_kernel(recipe, "nvfp4_one_token", "one_token.ptx", &cut);
    if (is_layer(problem))
        add_down(recipe);
}

static nvfp4_status run(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher)
{
    const nvfp4_problem *problem = &recipe->problem;
    int first = needs_norm_kernel(problem->steps);
    if (first > 0)
        NV4_TRY(nv4_launch_norm(recipe, call, launcher));
    if (!is_layer(problem))
        return nv4_rows_launch(recipe, first, call, launcher, problem->batches);
    NV4_TRY(nv4_rows_launch(recipe, first + UP, call, launcher, call->tokens * problem->topk));
    return nv4_rows_launch(recipe, first + DOWN, call, launcher, call->tokens);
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

const nv4_family nv4_one_token_staged_family = {
    .name = "one-token-staged",
    .knobs = staged_knobs,
    .knob_count = NV4_COUNT(staged_knobs),
    .takes = staged_takes,
    .check = staged_check,
    .estimate_us = staged_estimate_us,
    .prepare = prepare,
    .run = run,
};
