/* The gemv family's kernel, with its dot product in fp16 after Blackwell's conversion from e2m1. */
#include "kernels/blackwell/native.h"
#include "kernels/families.h"
#include "kernels/gemv.h"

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
    return rule ? rule : nv4_gemv_takes(problem, target);
}

static const char *check(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    if (knob[NV4_ROWS_TILE] / knob[NV4_ROWS_PER_THREAD] * knob[NV4_ROWS_THREADS_PER_ROW] > MAX_THREADS)
        return "tile / rows_per_thread * threads_per_row must be at most 256";
    if (knob[NV4_ROWS_PER_THREAD] * knob[NV4_ROWS_UNROLL] > MAX_LOADS_IN_FLIGHT)
        return "rows_per_thread * unroll must be at most 8";
    return nv4_rows_check(problem, target, knob);
}

static void prepare(nv4_recipe *recipe)
{
    /* The decoded input takes twice the registers. */
    nv4_gemv_prepare(recipe, &(nv4_gemv_dot){"nvfp4_gemv_cvt", "cvt", 75});
}

const nv4_family nv4_gemv_cvt_family = {
    .name = "gemv-cvt",
    .knobs = knobs,
    .knob_count = NV4_COUNT(knobs),
    .unproven = true,
    .takes = takes,
    .check = check,
    .estimate_us = nv4_gemv_estimate_us,
    .prepare = prepare,
    .run = nv4_gemv_run,
};
