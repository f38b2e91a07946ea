/* Many tokens on mma.sync, for every target. An NVFP4 input is decoded once, by a first kernel. */
#include "kernels/families.h"
#include "kernels/product/pipeline.h"

enum { TILE, TOKENS, ROW_BLOCKS, K_WARPS, STAGES, SPLIT };

static const nv4_knob knobs[] = {
    NV4_KNOB("tile", 64, 128, 192, 256, 384),
    NV4_KNOB("tokens", 32, 48, 64, 96, 128),
    NV4_KNOB("row_blocks", 1, 2, 4),
    NV4_KNOB("k_warps", 1, 2),
    NV4_KNOB("stages", 2, 3, 4),
    NV4_KNOB("split", 0, 1, 2),
};

static nv4_tiling tiling_of(const nvfp4_problem *problem, const int *knob)
{
    return (nv4_tiling){
        .multiplier = &nv4_mma_multiplier,
        .staged = nv4_has_fp4_input(problem->steps),
        .tile = knob[TILE],
        .tokens = knob[TOKENS],
        .row_blocks = knob[ROW_BLOCKS],
        .k_warps = knob[K_WARPS],
        .depth = 1,
        .stages = knob[STAGES],
        .split = knob[SPLIT],
    };
}

static const char *takes(const nvfp4_problem *problem, const nv4_target *target)
{
    return nv4_pipeline_takes(problem, target);
}

static const char *check(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    nv4_tiling tiling = tiling_of(problem, knob);
    return nv4_pipeline_check(problem, target, &tiling, &knobs[TOKENS]);
}

NV4_DEFINE_TENSOR_FAMILY(nv4_tiled_family, "tiled");
