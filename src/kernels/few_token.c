/* A few tokens on mma.sync, in one launch: warps split K, and an NVFP4 input is decoded in registers. */
#include "kernels/families.h"
#include "kernels/product/pipeline.h"

#define KNOBS(K)                                    \
    K(tile, 16, 32, 48, 64, 96, 128, 192, 224, 256) \
    K(tokens, 8, 16, 32)                            \
    K(row_blocks, 1, 2, 4)                          \
    K(k_warps, 1, 2, 4, 8, 16)                      \
    K(depth, 1, 2, 4)                               \
    K(stages, 2, 3, 4, 6)                           \
    K(split, 0, 1, 2, 4)

static const char *complete(const nvfp4_problem *problem, nv4_tiling *tiling)
{
    (void)problem;
    tiling->multiplier = &nv4_mma_multiplier;
    if (tiling->k_warps * tiling->depth > 16)
        return "k_warps * depth must be at most 16";
    if (tiling->row_blocks * tiling->depth * (tiling->tokens + 16) > 256)
        return "row_blocks * depth * (tokens + 16) must be at most 256, for the loop to fit the instruction cache";
    return NULL;
}

static const char *takes(const nvfp4_problem *problem, const nv4_target *target)
{
    if (nv4_likely_tokens(problem) > 512)
        return "it takes up to 512 tokens for each weight matrix";
    return nv4_pipeline_takes(problem, target);
}

NV4_DEFINE_PIPELINE_FAMILY(nv4_few_token_family, nv4_pipeline_estimate_us, .name = "few-token", .takes = takes);
