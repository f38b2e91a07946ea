/* wgmma, for sm_90a: weights are decoded in registers, and TMA brings the input. */
#include "kernels/families.h"
#include "kernels/product/params.h"
#include "kernels/product/pipeline.h"

#define KNOBS(K)                                  \
    K(tile, 64, 128, 192, 256, 384)               \
    K(tokens, 16, 32, 64, 96, 128, 160, 192, 256) \
    K(row_blocks, 1, 2)                           \
    K(k_warps, 1, 2)                              \
    K(depth, 1, 2)                                \
    K(stages, 3, 4, 5, 6)                         \
    K(split, 0, 1, 2, 3, 4, 6, 8)                 \
    K(team, 1, 2)                                 \
    K(staged, 0, 1)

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

/* In an MoE layer the knob is about the down projection, whose input is ours. */
static bool tma_can_read_input(const nvfp4_problem *problem)
{
    const nv4_step *step = &problem->steps[problem->routing.grouping == NV4_BY_IDS];
    return !nv4_has_fp4_input(step) && problem->routing.grouping != NV4_BY_LIST &&
           nv4_array_alignment(&step->input.values) == 16;
}

static const char *complete(const nvfp4_problem *problem, nv4_tiling *tiling)
{
    tiling->multiplier = &multiplier;
    tiling->wgmma = true;
    if (!tiling->staged && !tma_can_read_input(problem))
        return "staged=0 needs one 16-bit input matrix whose rows are aligned to 16 bytes";
    return NULL;
}

static const char *takes(const nvfp4_problem *problem, const nv4_target *target)
{
    if (target->arch != 90 || !target->specific)
        return "wgmma needs sm_90a";
    if (problem->routing.grouping == NV4_BY_IDS && nv4_likely_tokens(problem) == 1)
        return "an MoE layer with so few tokens runs slot by slot, which TMA cannot follow";
    return nv4_pipeline_takes(problem, target);
}

NV4_DEFINE_PIPELINE_FAMILY(nv4_wgmma_family, nv4_pipeline_estimate_us, .name = "wgmma", .takes = takes);
