/* NVFP4 on both sides, on the block-scaled tcgen05.mma of sm_100a and sm_103a: templates/blackwell/tcgen05.ptx. */
#include "kernels/blackwell/native.h"
#include "kernels/families.h"

enum {
    TILE = 128,
    DEPTH = 2,
    ATOM_ROW_BYTES = 4 * 512, /* a stage's scales, for 128 rows */
    HELD_TOKENS = 128,        /* whose sums fit in registers */
    TURN_TOKENS = 32,
    TURN_PITCH = TILE * 4 + 16,
    BLOCK_SHARED = 227 << 10,
};

#define KNOBS(K)                \
    K(tokens, 32, 64, 128, 256) \
    K(stages, 3, 4, 5, 6, 7, 8) \
    K(split, 0, 1)

static int handover_bytes(const nv4_tiling *tiling)
{
    return 40 + 8 * tiling->stages;
}

/* Scales become atoms in place. After the stages come the sums' turn, and all the barriers. */
static void reshape(const nv4_tiling *tiling, nv4_geometry *geometry)
{
    int weight_rows = tiling->bulk_scales ? TILE / geometry->tile_rows : 1;
    int input_rows = (int)nv4_ceil_div(tiling->tokens, NV4_SWIZZLE_ROWS) + tiling->bulk_input_scales;
    geometry->input_scales_at = geometry->scales_at + weight_rows * ATOM_ROW_BYTES;
    geometry->stage_bytes = geometry->input_scales_at + input_rows * ATOM_ROW_BYTES;
    int barrier_bytes = geometry->shared_bytes - geometry->barriers_at + handover_bytes(tiling);
    geometry->reduce_at = tiling->stages * geometry->stage_bytes;
    bool has_room = geometry->reduce_at + TURN_TOKENS * TURN_PITCH + barrier_bytes <= BLOCK_SHARED;
    geometry->barriers_at = geometry->reduce_at + TURN_TOKENS / (has_room ? 1 : 2) * TURN_PITCH;
    /* A block takes all of tensor memory. A second one on its SM would wait for that, perhaps while
     * the first waits for its sums, so each asks for more than half of shared memory. */
    geometry->shared_bytes = (int)nv4_max(geometry->barriers_at + barrier_bytes, 116 << 10);
    geometry->registers = 96 + (int)nv4_min(tiling->tokens, HELD_TOKENS);
}

static void describe(const nv4_recipe *recipe, const nv4_phase *phase, nv4_kernel_spec *kernel)
{
    const nv4_tiling *tiling = &nv4_pipeline_of(recipe)->tiling;
    const nv4_geometry *geometry = &phase->geometry;
    nv4_values *values = &kernel->values;
    nv4_describe_maps(recipe, phase, kernel);
    nv4_set_number(values, "bulk_scales", tiling->bulk_scales);
    nv4_set_number(values, "bulk_input_scales", tiling->bulk_input_scales);
    nv4_set_number(values, "held_tokens", nv4_min(tiling->tokens, HELD_TOKENS));
    nv4_set_number(values, "turn_at", geometry->reduce_at);
    nv4_set_number(values, "turn_tokens", (geometry->barriers_at - geometry->reduce_at) / TURN_PITCH);
    nv4_set_number(values, "turn_pitch", TURN_PITCH);
    nv4_set_number(values, "handover_at", geometry->shared_bytes - handover_bytes(tiling));
}

static const nv4_multiplier multiplier = {
    .kernel_name = "nvfp4_tcgen05",
    .template_path = "blackwell/tcgen05.ptx",
    .instruction = "tcgen05",
    .takes_fp4 = true,
    .has_own_roles = true,
    .describe = describe,
    .encode = nv4_encode_maps,
};

static bool comes_in_bulk(const nv4_matrix *matrix)
{
    return matrix->format->block && nv4_is_swizzled(matrix, &matrix->scales) && matrix->row_step == 1 &&
           nv4_array_alignment(&matrix->scales) == 16;
}

static const char *complete(const nvfp4_problem *problem, nv4_tiling *tiling)
{
    const nv4_step *first = problem->steps;
    tiling->multiplier = &multiplier;
    tiling->tile = TILE;
    tiling->row_blocks = 2;
    tiling->k_warps = 1;
    tiling->depth = DEPTH;
    tiling->fixed_depth = tiling->fixed_width = true;
    tiling->bulk_scales = comes_in_bulk(&first->weights) && (!problem->topk || comes_in_bulk(&first[1].weights));
    tiling->bulk_input_scales = comes_in_bulk(&first->input);
    tiling->reshape = reshape;
    return tiling->tokens > HELD_TOKENS && tiling->split == NV4_SPLIT_STREAM_K ? "tokens=256 needs split=1" : NULL;
}

static const char *takes(const nvfp4_problem *problem, const nv4_target *target)
{
    if (!nv4_has_tcgen05(target))
        return "tcgen05 needs sm_100a or sm_103a";
    const char *rule = nv4_takes_block_scaled(problem, target);
    return rule ? rule : nv4_takes_boxes(problem);
}

NV4_DEFINE_PIPELINE_FAMILY(nv4_tcgen05_family, nv4_block_scaled_estimate_us, .name = "tcgen05", .takes = takes,
                           .unproven = true);
