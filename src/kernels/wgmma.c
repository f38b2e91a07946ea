/* wgmma, for sm_90a: weights are decoded in registers, and TMA brings the input. */
#include "kernels/families.h"
#include "kernels/product/params.h"
#include "kernels/product/pipeline.h"

enum { TILE, TOKENS, ROW_BLOCKS, K_WARPS, DEPTH, STAGES, SPLIT, TEAM, STAGED };

static const nv4_knob knobs[] = {
    NV4_KNOB("tile", 64, 128, 192, 256, 384),
    NV4_KNOB("tokens", 16, 32, 64, 96, 128, 160, 192, 256),
    NV4_KNOB("row_blocks", 1, 2),
    NV4_KNOB("k_warps", 1, 2),
    NV4_KNOB("depth", 1, 2),
    NV4_KNOB("stages", 3, 4, 5, 6),
    NV4_KNOB("split", 0, 1, 2, 3, 4, 6, 8),
    NV4_KNOB("team", 1, 2),
    NV4_KNOB("staged", 0, 1),
};

nvfp4_status nv4_encode_wgmma_input(const nv4_recipe *recipe, const nv4_phase *phase, nv4_product_params *params,
                                    const nv4_launcher *launcher)
{
    enum { SLAB_BYTES = 128 };
    int element_bytes = phase->input.format->bits / 8;
    const nv4_product *product = &phase->product;
    uint64_t row = (uint64_t)phase->input.values.strides.row, batch = (uint64_t)params->input_batch_stride;
    int64_t box_rows =
        nv4_is_ragged(product) ? phase->geometry.width_step : nv4_min(params->band_width, params->input_tokens);
    nv4_tensor_view view = {
        .base = (const char *)params->groups.input -
                params->groups.entry.first_token * row /* a list's groups are staged together */,
        .element_bytes = element_bytes,
        .rank = 3,
        .sizes = {(uint64_t)phase->input.columns, params->input_tokens, batch ? (uint64_t)product->batches : 1},
        .strides = {row, batch ? batch : row},
        .box = {(uint32_t)(SLAB_BYTES / element_bytes), (uint32_t)box_rows, 1},
        .swizzle_bytes = SLAB_BYTES,
    };
    (void)recipe;
    return launcher->encode(launcher, &view, (void *)params->input_map);
}

static const nv4_multiplier multiplier = {.kernel_name = "nvfp4_wgmma",
                                          .template_path = "product.ptx",
                                          .instruction = "wgmma",
                                          .encode = nv4_encode_wgmma_input};

static nv4_tiling tiling_of(const nvfp4_problem *problem, const int *knob)
{
    (void)problem;
    return (nv4_tiling){
        .multiplier = &multiplier,
        .wgmma = true,
        .staged = knob[STAGED],
        .tile = knob[TILE],
        .tokens = knob[TOKENS],
        .row_blocks = knob[ROW_BLOCKS],
        .k_warps = knob[K_WARPS],
        .depth = knob[DEPTH],
        .stages = knob[STAGES],
        .split = knob[SPLIT],
        .team = knob[TEAM],
    };
}

static const char *takes(const nvfp4_problem *problem, const nv4_target *target)
{
    if (target->arch != 90 || !target->specific)
        return "wgmma needs sm_90a";
    if (problem->routing.grouping == NV4_BY_IDS && nv4_likely_tokens(problem) == 1)
        return "an MoE layer with so few tokens runs slot by slot, which TMA cannot follow";
    return nv4_pipeline_takes(problem, target);
}

/* In an MoE layer the knob is about the down projection, whose input is ours. */
static bool tma_can_read_input(const nvfp4_problem *problem)
{
    const nv4_step *step = &problem->steps[problem->routing.grouping == NV4_BY_IDS];
    return !nv4_has_fp4_input(step) && problem->routing.grouping != NV4_BY_LIST &&
           nv4_array_alignment(&step->input.values) == 16;
}

static const char *check(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    if (!knob[STAGED] && !tma_can_read_input(problem))
        return "staged=0 needs one 16-bit input matrix whose rows are aligned to 16 bytes";
    nv4_tiling tiling = tiling_of(problem, knob);
    return nv4_pipeline_check(problem, target, &tiling, &knobs[TOKENS]);
}

NV4_DEFINE_TENSOR_FAMILY(nv4_wgmma_family, "wgmma");
