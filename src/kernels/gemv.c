/* GEMV with NVFP4 on both sides, in templates/gemv.ptx. The family gemv multiplies on the integer units, and gemv-cvt
 * in fp16, after Blackwell's conversion from e2m1. */
#include "kernels/blackwell/native.h"
#include "kernels/families.h"
#include "kernels/rows/rows.h"

enum { MAX_CVT_THREADS = 256, MAX_CVT_LOADS_IN_FLIGHT = 8 };
/* Its decoded input takes twice the registers, so only this share of the blocks fit on an SM. */
enum { CVT_BLOCKS_PERCENT = 75 };

static const nv4_knob knobs[] = {
    NV4_KNOB("tile", 1, 2, 4, 8, 16, 32, 64, 128),
    NV4_KNOB("threads_per_row", 4, 8, 16, 32, 64, 96, 128, 160, 192, 224, 256, 448, 512),
    NV4_KNOB("rows_per_thread", 1, 2, 4, 8),
    NV4_KNOB("unroll", 1, 2, 4),
};

static const nv4_knob cvt_knobs[] = {
    NV4_KNOB("tile", 2, 4, 8, 16),
    NV4_KNOB("threads_per_row", 16, 32, 64, 128, 224),
    NV4_KNOB("rows_per_thread", 2, 4),
    NV4_KNOB("unroll", 1, 2, 4),
};

static const char *takes(const nvfp4_problem *problem, const nv4_target *target)
{
    (void)target;
    const nv4_step *step = problem->steps;
    if (step->kind != NV4_PRODUCT || problem->routing.grouping != NV4_BY_BATCH || nv4_has(&step->gate) ||
        problem->tokens != 1)
        return "it takes only a GEMV, or a GEMM with m=1";
    return step->input.format->block && !nv4_has_fp4_output(step) ? NULL
                                                                  : "it takes only an fp4 input, and no fp4 output";
}

static const char *cvt_takes(const nvfp4_problem *problem, const nv4_target *target)
{
    const char *rule = nv4_takes_cvt(target);
    return rule ? rule : takes(problem, target);
}

static const char *cvt_check(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    if (knob[NV4_ROWS_TILE] / knob[NV4_ROWS_PER_THREAD] * knob[NV4_ROWS_THREADS_PER_ROW] > MAX_CVT_THREADS)
        return "tile / rows_per_thread * threads_per_row must be at most 256";
    if (knob[NV4_ROWS_PER_THREAD] * knob[NV4_ROWS_UNROLL] > MAX_CVT_LOADS_IN_FLIGHT)
        return "rows_per_thread * unroll must be at most 8";
    return nv4_rows_check(problem, target, knob);
}

static double estimate_us(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    nv4_cut cut = nv4_cut_of(problem, problem->steps, knob);
    return nv4_rows_estimate_us(&cut, target);
}

static void prepare(nv4_recipe *recipe)
{
    bool converts = recipe->variant.family == &nv4_gemv_cvt_family;
    const nv4_step *step = recipe->problem.steps;
    const nv4_array *scales = &step->input.scales;
    nv4_cut cut = nv4_cut_of(&recipe->problem, step, recipe->variant.knobs);
    nv4_kernel_spec *kernel = nv4_add_kernel(recipe, converts ? "nvfp4_gemv_cvt" : "nvfp4_gemv", "gemv.ptx");
    nv4_rows_describe(recipe, &cut);
    kernel->min_blocks = (int)nv4_max(kernel->min_blocks * (converts ? CVT_BLOCKS_PERCENT : 100) / 100, 1);
    if (cut.threads_per_row > NV4_WARP)
        kernel->shared_bytes = kernel->threads / NV4_WARP * cut.rows_per_thread * (int)sizeof(float);

    nv4_values *values = &kernel->values;
    nv4_set_word(values, "dot", converts ? "cvt" : "dp4a");
    nv4_set_number(values, "input_swizzled", nv4_is_swizzled(&step->input, scales));
    nv4_set_number(values, "input_scale_alignment", nv4_alignment_after(scales->alignment, scales->strides.batch));
    nv4_set_number(values, "input_batch_stride", step->input.values.strides.batch);
    nv4_set_number(values, "input_scale_batch_stride", scales->strides.batch);
    nv4_set_number(values, "output_batch_stride", step->output.values.strides.batch);
}

static nvfp4_status run(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher)
{
    return nv4_rows_launch(recipe, 0, call, launcher, recipe->problem.batches);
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

const nv4_family nv4_gemv_cvt_family = {
    .name = "gemv-cvt",
    .knobs = cvt_knobs,
    .knob_count = NV4_COUNT(cvt_knobs),
    .unproven = true,
    .takes = cvt_takes,
    .check = cvt_check,
    .estimate_us = estimate_us,
    .prepare = prepare,
    .run = run,
};
