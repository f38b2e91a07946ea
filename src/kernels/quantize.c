/* 16-bit floats to NVFP4: templates/quantize.ptx. */
#include "kernels/families.h"
#include "kernels/params.h"

enum { THREADS };

static const nv4_knob knobs[] = {NV4_KNOB("threads", 128, 256, 512)};

#define FIELDS(F)                       \
    F(const void *, input)              \
    F(void *, output)                   \
    F(void *, scales)                   \
    F(nvfp4_global_scale, global_scale) \
    F(uint32_t, rows)                   \
    F(uint32_t, padded_rows)
NV4_PARAMS(quantize_params, FIELDS)

static bool is_swizzled(const nv4_step *step)
{
    return nv4_is_swizzled(&step->output, &step->output.scales);
}

/* There is a thread for each byte of the scales, padding included. */
static int64_t padded_rows(const nv4_step *step, int64_t tokens)
{
    return is_swizzled(step) ? nv4_round_up(tokens, NV4_SWIZZLE_ROWS) : tokens;
}

static int64_t padded_columns(const nv4_step *step)
{
    int64_t columns = step->output.columns / NV4_SCALE_BLOCK;
    return is_swizzled(step) ? nv4_round_up(columns, NV4_SWIZZLE_COLUMNS) : columns;
}

static const char *takes(const nvfp4_problem *problem, const nv4_target *target)
{
    (void)target;
    return problem->steps->kind == NV4_CONVERT ? NULL : "it only quantises";
}

/* The time to move the bytes. Small blocks spread a short input over more SMs. */
static double estimate_us(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    double bytes = (double)(problem->tokens * problem->k) / NV4_SCALE_BLOCK * (32 + 8 + 1);
    return 1.5 + bytes / target->bytes_per_us + 0.0005 * knob[THREADS];
}

static void prepare(nv4_recipe *recipe)
{
    const nv4_step *step = recipe->problem.steps;
    const nv4_array *input = &step->input.values;
    nv4_kernel_spec *kernel = nv4_add_kernel(recipe, "nvfp4_quantize", "quantize.ptx");
    kernel->threads = recipe->variant.knobs[THREADS];
    kernel->min_blocks = 1536 / kernel->threads;

    nv4_values *values = &kernel->values;
    int64_t threads = padded_rows(step, step->input.rows) * padded_columns(step);
    nv4_set_number(values, "k", step->input.columns);
    nv4_set_number(values, "padded_columns", padded_columns(step));
    nv4_set_number(values, "index_bits", threads > INT32_MAX / 2 ? 64 : 32);
    nv4_set_number(values, "swizzled", is_swizzled(step));
    nv4_set_word(values, "input_type", step->input.format->name);
    nv4_set_number(values, "input_row_stride", input->strides.row);
    nv4_set_number(values, "input_alignment", nv4_alignment_after(input->alignment, input->strides.row));

    quantize_params *ready = quantize_params_of(kernel);
    nv4_bind_array(kernel, &ready->input, input);
    nv4_bind_array(kernel, &ready->output, &step->output.values);
    nv4_bind_array(kernel, &ready->scales, &step->output.scales);
    nv4_bind_global_scales(kernel, &ready->global_scale, &step->output, 1);
}

static nvfp4_status run(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher)
{
    const nv4_step *step = recipe->problem.steps;
    quantize_params params;
    nv4_fill_params(recipe->kernels, call, &params);
    params.rows = (uint32_t)call->tokens;
    params.padded_rows = (uint32_t)padded_rows(step, call->tokens);
    int64_t blocks = nv4_ceil_div(params.padded_rows * padded_columns(step), recipe->kernels->threads);
    return nv4_launch_filled(recipe, 0, &params, launcher, blocks, 1);
}

const nv4_family nv4_quantize_family = {
    .name = "quantize",
    .knobs = knobs,
    .knob_count = NV4_COUNT(knobs),
    .takes = takes,
    .check = nv4_allow_every_variant,
    .estimate_us = estimate_us,
    .prepare = prepare,
    .run = run,
};
