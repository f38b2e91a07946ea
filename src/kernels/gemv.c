/* GEMV with NVFP4 on both sides, on the integer units: templates/gemv.ptx. */
#include "kernels/gemv.h"

#include "kernels/families.h"

static const nv4_knob knobs[] = {
    NV4_KNOB("tile", 1, 2, 4, 8, 16, 32, 64, 128),
    NV4_KNOB("threads_per_row", 4, 8, 16, 32, 64, 96, 128, 160, 192, 224, 256, 448, 512),
    NV4_KNOB("rows_per_thread", 1, 2, 4, 8),
    NV4_KNOB("unroll", 1, 2, 4),
};

const char *nv4_gemv_takes(const nvfp4_problem *problem, const nv4_target *target)
{
    (void)target;
    const nv4_step *step = problem->steps;
    if (step->kind != NV4_PRODUCT || problem->routing.grouping != NV4_BY_BATCH || nv4_has(&step->gate) ||
        problem->tokens != 1)
        return "it takes only a GEMV, or a GEMM with m=1";
    return step->input.format->block && !nv4_has_fp4_output(step) ? NULL
                                                                  : "it takes only an fp4 input, and no fp4 output";
}

double nv4_gemv_estimate_us(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    nv4_cut cut = nv4_cut_of(problem, problem->steps, knob);
    return nv4_rows_estimate_us(&cut, target);
}

void nv4_gemv_prepare(nv4_recipe *recipe, const nv4_gemv_dot *dot)
{
    const nv4_step *step = recipe->problem.steps;
    const nv4_array *scales = &step->input.scales;
    nv4_cut cut = nv4_cut_of(&recipe->problem, step, recipe->variant.knobs);
    nv4_kernel_spec *kernel = nv4_add_kernel(recipe, dot->kernel_name, "gemv.ptx");
    nv4_rows_describe(recipe, &cut);
    kernel->min_blocks = (int)nv4_max(kernel->min_blocks * dot->blocks_percent / 100, 1);
    if (cut.threads_per_row > NV4_WARP)
        kernel->shared_bytes = kernel->threads / NV4_WARP * cut.rows_per_thread * (int)sizeof(float);

    nv4_values *values = &kernel->values;
    nv4_set_word(values, "dot", dot->name);
    nv4_set_number(values, "input_swizzled", nv4_is_swizzled(&step->input, scales));
    nv4_set_number(values, "input_scale_alignment", nv4_alignment_after(scales->alignment, scales->strides.batch));
    nv4_set_number(values, "input_batch_stride", step->input.values.strides.batch);
    nv4_set_number(values, "input_scale_batch_stride", scales->strides.batch);
    nv4_set_number(values, "output_batch_stride", step->output.values.strides.batch);
}

static void prepare(nv4_recipe *recipe)
{
    nv4_gemv_prepare(recipe, &(nv4_gemv_dot){"nvfp4_gemv", "dp4a", 100});
}

nvfp4_status nv4_gemv_run(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher)
{
    return nv4_rows_launch(recipe, 0, call, launcher, recipe->problem.batches);
}

const nv4_family nv4_gemv_family = {
    .name = "gemv",
    .knobs = knobs,
    .knob_count = NV4_COUNT(knobs),
    .takes = nv4_gemv_takes,
    .check = nv4_rows_check,
    .estimate_us = nv4_gemv_estimate_us,
    .prepare = prepare,
    .run = nv4_gemv_run,
};
