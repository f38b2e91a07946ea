/* wgmma on e4m3, for compute=fp8: weights are rounded in registers, and a first kernel rounds the input. */
#include "kernels/families.h"
#include "kernels/product/params.h"
#include "kernels/product/pipeline.h"
#include "kernels/variant.h"

enum { TILE, TOKENS, ROW_BLOCKS, DEPTH, STAGES, SPLIT };

/* Up to here a product waits for its weights, so rounding would gain nothing. */
enum { MOST_EXACT_TOKENS = 64 };

static const nv4_knob knobs[] = {
    NV4_KNOB("tile", 128, 192, 256), NV4_KNOB("tokens", 64, 96, 128, 160, 192, 256),
    NV4_KNOB("row_blocks", 1, 2),    NV4_KNOB("depth", 1, 2),
    NV4_KNOB("stages", 3, 4, 5, 6),  NV4_KNOB("split", 0, 1, 2, 3, 4),
};

static const nv4_multiplier multiplier = {.kernel_name = "nvfp4_wgmma_fp8",
                                          .template_path = "product.ptx",
                                          .instruction = "wgmma",
                                          .encode = nv4_encode_wgmma_input};

static nv4_tiling tiling_of(const nvfp4_problem *problem, const int *knob)
{
    (void)problem;
    return (nv4_tiling){
        .multiplier = &multiplier,
        .wgmma = true,
        .fp8 = true,
        .staged = true,
        .tile = knob[TILE],
        .tokens = knob[TOKENS],
        .row_blocks = knob[ROW_BLOCKS],
        .k_warps = 1,
        .depth = knob[DEPTH],
        .stages = knob[STAGES],
        .split = knob[SPLIT],
    };
}

static const char *takes(const nvfp4_problem *problem, const nv4_target *target)
{
    if (problem->compute != NVFP4_COMPUTE_FP8 || nv4_has_fp4_input(problem->steps))
        return "it needs compute=fp8 and a 16-bit input";
    return nv4_wgmma_family.takes(problem, target);
}

static const char *check(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    nv4_tiling tiling = tiling_of(problem, knob);
    const char *rule = nv4_pipeline_check(problem, target, &tiling, &knobs[TOKENS]);
    return !rule && nv4_likely_tokens(problem) <= MOST_EXACT_TOKENS ? nv4_needless : rule;
}

NV4_DEFINE_PIPELINE_FAMILY(nv4_wgmma_fp8_family, "wgmma-fp8", nv4_pipeline_estimate_us, .compute = NVFP4_COMPUTE_FP8);
