/* Many tokens on mma.sync, for every target. An NVFP4 input is decoded once, by a first kernel. */
#include "kernels/families.h"
#include "kernels/product/pipeline.h"

#define KNOBS(K)                    \
    K(tile, 64, 128, 192, 256, 384) \
    K(tokens, 32, 48, 64, 96, 128)  \
    K(row_blocks, 1, 2, 4)          \
    K(k_warps, 1, 2)                \
    K(stages, 2, 3, 4)              \
    K(split, 0, 1, 2)

static const char *complete(const nvfp4_problem *problem, nv4_tiling *tiling)
{
    tiling->multiplier = &nv4_mma_multiplier;
    tiling->staged = nv4_has_fp4_input(problem->steps);
    tiling->depth = 1;
    return NULL;
}

NV4_DEFINE_PIPELINE_FAMILY(nv4_tiled_family, nv4_pipeline_estimate_us, .name = "tiled", .takes = nv4_pipeline_takes);
