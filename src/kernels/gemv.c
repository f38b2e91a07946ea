/* GEMV with NVFP4 on both sides, on the integer units: templates/gemv.ptx. */
#include "kernels/families.h"
#include "kernels/rows/rows.h"

static const nv4_knob knobs[] = {
    NV4_KNOB("tile", 1, 2, 4, 8, 16, 32, 64, 128),
    NV4_KNOB("threads_per_row", 4, 8, 16, 32, 64, 96, 128, 160, 192, 224, 256, 448, 512),
    NV4_KNOB("rows_per_thread", 1, 2, 4, 8),
    NV4_KNOB("unroll", 1, 2, 4),
};

typedef struct gemv_params {
    const void *weights, *weight_scales, *input, *input_scales;
    void *output;
    nvfp4_global_scale weight_global_scale, input_global_scale;
} gemv_params;

static const char *takes(const nvfp4_problem *problem, const nv4_target *target)
{
    (void)target;
    if ((problem->op != NV4_OP_GEMV && problem->op != NV4_OP_GEMM) || problem->tokens != 1)
        return "it takes only a GEMV, or a GEMM with m=1";
    if (problem->input_type != NVFP4_TYPE_FP4)
        return "it takes only an fp4 input";
    if (problem->has_bias || problem->activation != NVFP4_ACTIVATION_NONE || problem->segment_count > 1)
        return "it has no bias, activation or segments";
    return NULL;
}

static double estimate_us(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    nv4_rows rows = nv4_rows_of(problem, knob);
    return nv4_rows_estimate_us(&rows, target);
}

static void prepare(nv4_recipe *recipe)
{
    const nvfp4_problem *problem = &recipe->problem;
    nv4_layout layout = nv4_problem_layout(problem, 1);
    nv4_rows rows = nv4_rows_of(problem, recipe->variant.knobs);
    *(int64_t *)recipe->state.bytes = nv4_rows_tiles(&rows);

    nv4_kernel_spec *kernel = nv4_add_kernel(recipe, "nvfp4_gemv", "gemv.ptx");
    nv4_rows_describe(&rows, problem, &recipe->target, kernel);
    kernel->param_bytes = sizeof(gemv_params);
    if (rows.threads_per_row > NV4_WARP)
        kernel->shared_bytes = kernel->threads / NV4_WARP * rows.rows_per_thread * (int)sizeof(float);

    nv4_values *values = &kernel->values;
    nv4_set_word(values, "dot_file", "gemv/dot_dp4a.ptx");
    nv4_set_number(values, "follows", 0);
    nv4_set_word(values, "output_type", nv4_type_name(problem->output_type));
    nv4_set_number(values, "input_swizzled", problem->input_scale_layout == NVFP4_SCALES_SWIZZLED);
    nv4_set_number(values, "input_scale_alignment",
                   nv4_alignment_after(problem->scale_alignment, layout.input_scales.batch));
    nv4_set_number(values, "input_batch_stride", layout.input.batch);
    nv4_set_number(values, "input_scale_batch_stride", layout.input_scales.batch);
    nv4_set_number(values, "output_batch_stride", layout.output.batch);
    NV4_SET_OFFSET(values, gemv_params, weights);
    NV4_SET_OFFSET(values, gemv_params, weight_scales);
    NV4_SET_OFFSET(values, gemv_params, input);
    NV4_SET_OFFSET(values, gemv_params, input_scales);
    NV4_SET_OFFSET(values, gemv_params, output);
    NV4_SET_OFFSET(values, gemv_params, weight_global_scale);
    NV4_SET_OFFSET(values, gemv_params, input_global_scale);
}

static nvfp4_status run(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher)
{
    gemv_params params = {
        .weights = call->weights.values,
        .weight_scales = call->weights.scales,
        .input = call->input,
        .input_scales = call->input_scales,
        .output = call->output,
        .weight_global_scale = call->weights.global_scale[0],
        .input_global_scale = call->input_global_scale,
    };
    int64_t tiles = *(const int64_t *)recipe->state.bytes;
    nv4_launch launch = {.grid = {(uint32_t)tiles, (uint32_t)recipe->problem.batches, 1}, .params = &params};
    return launcher->launch(launcher, &launch);
}

const nv4_family nv4_gemv_family = {
    .name = "gemv",
    .knobs = knobs,
    .knob_count = NV4_COUNT(knobs),
    .takes = takes,
    .check = nv4_rows_check,
    .estimate_us = estimate_us,
    .prepare = prepare,
    .run = run,
};
