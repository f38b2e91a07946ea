/* A 16-bit input on mma.sync, with the weights decoded by Blackwell's conversion from e2m1. */
#include "kernels/blackwell/native.h"
#include "kernels/families.h"

enum { TILE, TOKENS, K_WARPS, STAGES, SPLIT };
enum { MAX_WARPS = 8, SPARE_REGISTERS = 32 };

static const nv4_knob knobs[] = {
    NV4_KNOB("tile", 32, 64, 128), NV4_KNOB("tokens", 8, 16, 32, 64), NV4_KNOB("k_warps", 1, 2, 4),
    NV4_KNOB("stages", 3, 4),      NV4_KNOB("split", 0, 1),
};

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

static nv4_tiling tiling_of(const nvfp4_problem *problem, const int *knob)
{
    (void)problem;
    return (nv4_tiling){
        .multiplier = &multiplier,
        .tile = knob[TILE],
        .tokens = knob[TOKENS],
        .row_blocks = knob[TOKENS] >= 32 ? 2 : 1,
        .k_warps = knob[K_WARPS],
        .depth = 1,
        .stages = knob[STAGES],
        .split = knob[SPLIT],
        .reshape = reshape,
    };
}

static const char *takes(const nvfp4_problem *problem, const nv4_target *target)
{
    const char *rule = nv4_takes_cvt(target);
    if (!rule && nv4_has_fp4_input(problem->steps))
        rule = "it takes only a 16-bit input, and not compute=fp4";
    return rule ? rule : nv4_pipeline_takes(problem, target);
}

static const char *check(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    nv4_tiling tiling = tiling_of(problem, knob);
    int warps = tiling.tile / (16 * tiling.row_blocks) * tiling.k_warps;
    if (warps < 4 || warps > MAX_WARPS)
        return "tile * k_warps must be 64 or 128, or twice that from 32 tokens up";
    return nv4_pipeline_check(problem, target, &tiling, &knobs[TOKENS]);
}

NV4_DEFINE_PIPELINE_FAMILY(nv4_mma_cvt_family, "mma-cvt", nv4_pipeline_estimate_us, .unproven = true);
