/* wgmma on e4m3, for compute=fp8: weights are rounded in registers, and a first kernel rounds the input. */
#include "kernels/families.h"
#include "kernels/product/params.h"
#include "kernels/product/pipeline.h"
#include "kernels/variant.h"

/* Up to here a product waits for its weights, so rounding would gain nothing. */
enum { MOST_EXACT_TOKENS = 64 };

#define KNOBS(K)                          \
    K(tile, 128, 192, 256)                \
    K(tokens, 64, 96, 128, 160, 192, 256) \
    K(row_blocks, 1, 2)                   \
    K(depth, 1, 2)                        \
    K(stages, 3, 4, 5, 6)                 \
    K(split, 0, 1, 2, 3, 4)

static const nv4_multiplier multiplier = {.kernel_name = "nvfp4_wgmma_fp8",
                                          .template_path = "product.ptx",
                                          .instruction = "wgmma",
                                          .encode = nv4_encode_wgmma_input};

static const char *complete(const nvfp4_problem *problem, nv4_tiling *tiling)
{
    tiling->multiplier = &multiplier;
    tiling->wgmma = tiling->fp8 = tiling->staged = true;
    tiling->k_warps = 1;
    return nv4_likely_tokens(problem) <= MOST_EXACT_TOKENS ? nv4_needless : NULL;
}

static const char *takes(const nvfp4_problem *problem, const nv4_target *target)
{
    if (problem->compute != NVFP4_COMPUTE_FP8 || nv4_has_fp4_input(problem->steps))
        return "it needs compute=fp8 and a 16-bit input";
    return nv4_wgmma_family.takes(problem, target);
}

NV4_DEFINE_PIPELINE_FAMILY(nv4_wgmma_fp8_family, nv4_pipeline_estimate_us, .name = "wgmma-fp8", .takes = takes,
                           .compute = NVFP4_COMPUTE_FP8);
