/* The gemv family's kernel, with its dot product in fp16 after Blackwell's conversion from e2m1. */
#include "kernels/blackwell/native.h"
#include "kernels/families.h"
#include "kernels/rows/rows.h"

enum { MAX_THREADS = 256, MAX_LOADS_IN_FLIGHT = 8 };

static const nv4_knob knobs[] = {
    NV4_KNOB("tile", 2, 4, 8, 16),
    NV4_KNOB("threads_per_row", 16, 32, 64, 128, 224),
    NV4_KNOB("rows_per_thread", 2, 4),
    NV4_KNOB("unroll", 1, 2, 4),
};

static const char *takes(const nvfp4_problem *problem, const nv4_target *target)
{
    const char *rule = nv4_takes_cvt(target);
    return rule ? rule : nv4_gemv_family.takes(problem, target);
}

static const char *check(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    if (knob[NV4_ROWS_TILE] / knob[NV4_ROWS_PER_THREAD] * knob[NV4_ROWS_THREADS_PER_ROW] > MAX_THREADS)
        return "tile / rows_per_thread * threads_per_row must be at most 256";
    if (knob[NV4_ROWS_PER_THREAD] * knob[NV4_ROWS_UNROLL] > MAX_LOADS_IN_FLIGHT)
        return "rows_per_thread * unroll must be at most 8";
    return nv4_rows_check(problem, target, knob);
}

static double estimate_us(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    return nv4_gemv_family.estimate_us(problem, target, knob);
}

static void prepare(nv4_recipe *recipe)
{
    nv4_gemv_family.prepare(recipe);
    nv4_kernel_spec *kernel = &recipe->kernels[0];
    kernel->name = "nvfp4_gemv_cvt";
    /* The decoded input takes twice the registers. */
    kernel->min_blocks = (int)nv4_max(kernel->min_blocks * 3 / 4, 1);
    nv4_set_word(&kernel->values, "dot_file", "blackwell/dot_cvt.ptx");
}

static nvfp4_status run(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher)
{
    return nv4_gemv_family.run(recipe, call, launcher);
}

const nv4_family nv4_gemv_cvt_family = {
    .name = "gemv-cvt",
    .knobs = knobs,
    .knob_count = NV4_COUNT(knobs),
    .unproven = true,
    .takes = takes,
    .check = check,
    .estimate_us = estimate_us,
    .prepare = prepare,
    .run = run,
};
