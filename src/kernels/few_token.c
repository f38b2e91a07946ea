/* A few tokens on mma.sync, in one launch: warps split K, and an NVFP4 input is decoded in registers. */
#include "kernels/families.h"
#include "kernels/product/pipeline.h"

enum { TILE, TOKENS, ROW_BLOCKS, K_WARPS, DEPTH, STAGES, SPLIT };

static const nv4_knob knobs[] = {
    NV4_KNOB("tile", 16, 32, 48, 64, 96, 128, 192, 224, 256),
    NV4_KNOB("tokens", 8, 16, 32),
    NV4_KNOB("row_blocks", 1, 2, 4),
    NV4_KNOB("k_warps", 1, 2, 4, 8, 16),
    NV4_KNOB("depth", 1, 2, 4),
    NV4_KNOB("stages", 2, 3, 4, 6),
    NV4_KNOB("split", 0, 1, 2, 4),
};

static nv4_tiling tiling_of(const nvfp4_problem *problem, const int *knob)
{
    (void)problem;
    return (nv4_tiling){
        .multiplier = &nv4_mma_multiplier,
        .tile = knob[TILE],
        .tokens = knob[TOKENS],
        .row_blocks = knob[ROW_BLOCKS],
        .k_warps = knob[K_WARPS],
        .depth = knob[DEPTH],
        .stages = knob[STAGES],
        .split = knob[SPLIT],
    };
}

static const char *takes(const nvfp4_problem *problem, const nv4_target *target)
{
    if (nv4_likely_tokens(problem) > 512)
        return "it takes up to 512 tokens for each weight matrix";
    return nv4_pipeline_takes(problem, target);
}

static const char *check(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    if (knob[K_WARPS] * knob[DEPTH] > 16)
        return "k_warps * depth must be at most 16";
    if (knob[ROW_BLOCKS] * knob[DEPTH] * (knob[TOKENS] + 16) > 256)
        return "row_blocks * depth * (tokens + 16) must be at most 256, for the loop to fit the instruction cache";
    nv4_tiling tiling = tiling_of(problem, knob);
    return nv4_pipeline_check(problem, target, &tiling, &knobs[TOKENS]);
}

NV4_DEFINE_TENSOR_FAMILY(nv4_few_token_family, "few-token");
