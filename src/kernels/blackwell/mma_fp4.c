/* NVFP4 on both sides, on the block-scaled mma.sync of sm_120a and sm_121a. */
#include "kernels/blackwell/native.h"
#include "kernels/families.h"

#define KNOBS(K)               \
    K(tile, 64, 128, 256)      \
    K(tokens, 16, 32, 64, 128) \
    K(depth, 1, 2)             \
    K(stages, 2, 3, 4, 5, 6)   \
    K(split, 0, 1)

/* The assembler loads the input's scales for all of a stage's slices at once. */
static void reshape(const nv4_tiling *tiling, nv4_geometry *geometry)
{
    geometry->registers =
        64 + tiling->row_blocks * (tiling->tokens / 2 + 12) + (tiling->depth - 1) * tiling->tokens / 2;
}

#define MMA_FP4                                                                                         \
    .kernel_name = "nvfp4_mma_fp4", .template_path = "blackwell/mma_fp4.ptx", .instruction = "mma_fp4", \
    .takes_fp4 = true

static const nv4_multiplier by_copies = {MMA_FP4};
static const nv4_multiplier by_boxes = {MMA_FP4, .by_boxes = true, .describe = nv4_describe_maps,
                                        .encode = nv4_encode_maps};

static const char *complete(const nvfp4_problem *problem, nv4_tiling *tiling)
{
    tiling->multiplier = nv4_takes_boxes(problem) ? &by_copies : &by_boxes;
    tiling->row_blocks = tiling->tile >= 128 ? 2 : 1;
    tiling->k_warps = 1;
    tiling->reshape = reshape;
    return NULL;
}

static const char *takes(const nvfp4_problem *problem, const nv4_target *target)
{
    if (!nv4_has_mma_fp4(target))
        return "block-scaled mma.sync needs sm_120a or sm_121a";
    return nv4_takes_block_scaled(problem, target);
}

NV4_DEFINE_PIPELINE_FAMILY(nv4_mma_fp4_family, nv4_block_scaled_estimate_us, .name = "mma-fp4", .takes = takes,
                           .unproven = true);
