/* 16-bit floats to NVFP4: templates/quantize.ptx. */
#include "kernels/families.h"
#include "kernels/spec.h"

enum { THREADS };

static const nv4_knob knobs[] = {NV4_KNOB("threads", 128, 256, 512)};

typedef struct quantize_params {
    const void *input;
    void *output, *scales;
    nvfp4_global_scale global_scale;
    uint32_t rows, padded_rows;
} quantize_params;

static bool is_swizzled(const nvfp4_problem *problem)
{
    return problem->input_scale_layout == NVFP4_SCALES_SWIZZLED;
}

/* There is a thread for each byte of the scales, padding included. */
static int64_t thread_count(const nvfp4_problem *problem, int64_t tokens)
{
    return (int64_t)nvfp4_scales_size(tokens, problem->k, problem->input_scale_layout);
}

static int64_t padded_columns(const nvfp4_problem *problem)
{
    return nv4_round_up(problem->k / NV4_SCALE_BLOCK, is_swizzled(problem) ? 4 : 1);
}

static const char *takes(const nvfp4_problem *problem, const nv4_target *target)
{
    (void)target;
    return problem->op == NV4_OP_QUANTIZE ? NULL : "it only quantises";
}

static const char *check(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    (void)problem, (void)target, (void)knob;
    return NULL;
}

/* The time to move the bytes. Small blocks spread a short input over more SMs. */
static double estimate_us(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    double bytes = (double)(problem->tokens * problem->k) / NV4_SCALE_BLOCK * (32 + 8 + 1);
    return 1.5 + bytes / target->bytes_per_us + 0.0005 * knob[THREADS];
}

static void prepare(nv4_recipe *recipe)
{
    const nvfp4_problem *problem = &recipe->problem;
    int64_t row_stride = nv4_problem_layout(problem, problem->tokens).input.row;

    nv4_kernel_spec *kernel = nv4_add_kernel(recipe, "nvfp4_quantize", "quantize.ptx");
    kernel->threads = recipe->variant.knobs[THREADS];
    kernel->min_blocks = 1536 / kernel->threads;
    kernel->param_bytes = sizeof(quantize_params);

    nv4_values *values = &kernel->values;
    nv4_set_number(values, "k", problem->k);
    nv4_set_number(values, "padded_columns", padded_columns(problem));
    nv4_set_number(values, "index_bits", thread_count(problem, problem->tokens) > INT32_MAX / 2 ? 64 : 32);
    nv4_set_number(values, "swizzled", is_swizzled(problem));
    nv4_set_word(values, "input_type", nv4_type_name(problem->input_type));
    nv4_set_number(values, "input_row_stride", row_stride);
    nv4_set_number(values, "input_alignment", nv4_alignment_after(problem->alignment, row_stride));
    NV4_SET_OFFSET(values, quantize_params, input);
    NV4_SET_OFFSET(values, quantize_params, output);
    NV4_SET_OFFSET(values, quantize_params, scales);
    NV4_SET_OFFSET(values, quantize_params, global_scale);
    NV4_SET_OFFSET(values, quantize_params, rows);
    NV4_SET_OFFSET(values, quantize_params, padded_rows);
}

static nvfp4_status run(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher)
{
    int64_t threads = thread_count(&recipe->problem, call->tokens);
    quantize_params params = {
        .input = call->input,
        .output = call->output,
        .scales = call->output_scales,
        .global_scale = call->input_global_scale,
        .rows = (uint32_t)call->tokens,
        .padded_rows = (uint32_t)(threads / padded_columns(&recipe->problem)),
    };
    nv4_launch launch = {
        .grid = {(uint32_t)nv4_ceil_div(threads, recipe->variant.knobs[THREADS]), 1, 1},
        .params = &params,
    };
    return launcher->launch(launcher, &launch);
}

const nv4_family nv4_quantize_family = {
    .name = "quantize",
    .knobs = knobs,
    .knob_count = NV4_COUNT(knobs),
    .takes = takes,
    .check = check,
    .estimate_us = estimate_us,
    .prepare = prepare,
    .run = run,
};
