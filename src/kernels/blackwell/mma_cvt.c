/* A 16-bit input on mma.sync, with the weights decoded by Blackwell's conversion from e2m1. */
#include "kernels/blackwell/native.h"
#include "kernels/families.h"

enum { MAX_WARPS = 8, SPARE_REGISTERS = 32 };

#define KNOBS(K)             \
    K(tile, 32, 64, 128)     \
    K(tokens, 8, 16, 32, 64) \
    K(k_warps, 1, 2, 4)      \
    K(stages, 3, 4)          \
    K(split, 0, 1)

/* No variant of an unproven family may spill. */
static void reshape(const nv4_tiling *tiling, nv4_geometry *geometry)
{
    (void)tiling;
    geometry->registers += SPARE_REGISTERS;
}

static const nv4_multiplier multiplier = {.kernel_name = "nvfp4_mma_cvt",
                                          .template_path = "blackwell/mma_cvt.ptx",
                                          .instruction = "mma_cvt",
                                          .order = "adjacent",
                                          .bf16_shortfall = 2};

static const char *complete(const nvfp4_problem *problem, nv4_tiling *tiling)
{
    (void)problem;
    tiling->multiplier = &multiplier;
    tiling->row_blocks = tiling->tokens >= 32 ? 2 : 1;
    tiling->depth = 1;
    tiling->reshape = reshape;
    int warps = tiling->tile / (16 * tiling->row_blocks) * tiling->k_warps;
    if (warps < 4 || warps > MAX_WARPS)
        return "tile * k_warps must be 64 or 128, or twice that from 32 tokens up";
    return NULL;
}

static const char *takes(const nvfp4_problem *problem, const nv4_target *target)
{
    const char *rule = nv4_takes_cvt(target);
    if (!rule && nv4_has_fp4_input(problem->steps))
        rule = "it takes only a 16-bit input, and not compute=fp4";
    return rule ? rule : nv4_pipeline_takes(problem, target);
}

NV4_DEFINE_PIPELINE_FAMILY(nv4_mma_cvt_family, nv4_pipeline_estimate_us, .name = "mma-cvt", .takes = takes,
                           .unproven = true);
