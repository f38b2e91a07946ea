#include "kernels/product/tiling.h"

#include "kernels/product/params.h"

enum { SHORT_K = 1024 };

static int64_t largest_group(const nvfp4_problem *problem)
{
    int64_t largest = 1;
    for (int i = 0; i < problem->group_count; i++)
        largest = nv4_max(largest, problem->groups[i].tokens);
    return largest;
}

int64_t nv4_likely_tokens(const nvfp4_problem *problem)
{
    if (nv4_runs_slot_by_slot(problem))
        return 1;
    if (problem->routing.grouping == NV4_BY_LIST)
        return largest_group(problem);
    if (problem->experts == 0)
        return problem->tokens;
    int64_t mean = nv4_ceil_div(problem->tokens * nv4_max(problem->topk, 1), nv4_id_count(problem));
    return nv4_min(problem->tokens, 4 * mean + 8); /* routers are uneven, the more so with few tokens */
}

bool nv4_does_as_well(const nvfp4_problem *problem, int smaller, int larger)
{
    if (problem->routing.grouping != NV4_BY_BATCH)
        return smaller >= nv4_likely_tokens(problem);
    int64_t most = nv4_bucket_around(problem).most;
    return nv4_ceil_div(most, smaller) == nv4_ceil_div(most, larger);
}

static bool has_aligned_scales(const nvfp4_problem *problem, const nv4_matrix *weights)
{
    int64_t k_bits = weights->columns;
    for (int i = 0; i < problem->group_count; i++)
        k_bits |= problem->groups[i].k;
    return !nv4_is_swizzled(weights, &weights->scales) && nv4_array_alignment(&weights->scales) == 16 &&
           k_bits % (2 * (int64_t)NV4_SLICE) == 0;
}

int nv4_products_of(const nvfp4_problem *problem, const nv4_tiling *tiling, nv4_product products[NV4_MAX_PRODUCTS])
{
    nv4_product first = {
        .schedule = NV4_DENSE,
        .max_tokens = nv4_max(problem->tokens, 1),
        .served = nv4_bucket_around(problem),
        .batches = problem->batches,
    };
    if (problem->routing.grouping == NV4_BY_LIST) {
        first.schedule = NV4_LIST;
        first.max_tokens = largest_group(problem);
    } else if (nv4_runs_slot_by_slot(problem)) {
        first.schedule = NV4_SLOTS;
        first.batches = first.max_tokens * problem->topk;
        first.max_tokens = 1;
        first.served = (nv4_counts){1, 1};
    } else if (problem->experts) {
        first.schedule = NV4_SORTED;
        first.max_tokens *= nv4_max(problem->topk, 1);
    }
    int count = 0;
    for (; count < problem->step_count && problem->steps[count].kind == NV4_PRODUCT; count++) {
        const nv4_step *step = &problem->steps[count];
        nv4_product *product = &products[count];
        *product = first;
        product->rows = step->weights.rows;
        product->k = step->weights.columns;
        product->gated = nv4_has(&step->gate);
        product->has_residual = nv4_has(&step->residual);
        product->gathers =
            problem->routing.grouping == NV4_BY_IDS && step->input.place == NV4_IN_CALL && !step->quantizes_input;
        /* Where rows are gathered, the knob is the down projection's. */
        product->staged = product->gathers ? tiling->wgmma : tiling->staged && product->schedule != NV4_SLOTS;
        product->fp4_input = nv4_has_fp4_input(step) && !product->staged;
        product->is_short = count > 0 && product->k <= SHORT_K;
        product->has_aligned_scales = has_aligned_scales(problem, &step->weights);
    }
    return count;
}

nv4_tiling nv4_tiling_for(const nv4_product *product, const nv4_tiling *knobs)
{
    nv4_tiling tiling = *knobs;
    if (product->is_short) {
        tiling.tile *= tiling.k_warps;
        tiling.k_warps = 1;
    }
    return tiling;
}

/* The schedule counts in 32 bits, with room to add a quota. */
static bool fits_schedule(const nvfp4_problem *problem, const nv4_product *product, const nv4_tiling *tiling,
                          const nv4_geometry *geometry)
{
    int64_t groups = nv4_max(nv4_max(problem->group_count, nv4_min(problem->experts, product->max_tokens)), 1);
    int64_t all_tokens = product->schedule == NV4_LIST ? problem->tokens : product->max_tokens;
    int64_t bands = all_tokens / (nv4_is_ragged(product) ? geometry->tokens : geometry->narrowest) + groups;
    double length = (double)bands * (double)product->batches * (double)nv4_ceil_div(product->rows, geometry->team_rows);
    if (nv4_is_ragged(product) && tiling->split == NV4_SPLIT_STREAM_K)
        length *= (double)(nv4_least_quota(product, geometry) * NV4_MAX_BLOCKS_PER_TILE);
    /* stage.ptx has a thread for every 32 elements, and quantize_input.ptx for every 16, up to 2^31. */
    bool is_copied = product->staged || problem->steps->quantizes_input;
    double stage_threads = is_copied ? (double)(all_tokens * product->batches) * (double)product->k / 32 : 0;
    return length * geometry->cluster * geometry->team < 0x1p30 && stage_threads < 0x1p30;
}

static int64_t shortest_k(const nvfp4_problem *problem, const nv4_product *product)
{
    int64_t k = product->k;
    for (int i = 0; i < problem->group_count; i++)
        k = nv4_min(k, problem->groups[i].k);
    return k;
}

static int64_t longest_k(const nvfp4_problem *problem)
{
    int64_t k = 0;
    for (int i = 0; i < problem->step_count; i++)
        k = nv4_max(k, problem->steps[i].weights.columns);
    return k;
}

static const char *check_product(const nvfp4_problem *problem, const nv4_target *target, const nv4_tiling *tiling,
                                 const nv4_product *product)
{
    nv4_geometry geometry = nv4_geometry_of(product, tiling, target);
    if (geometry.shared_bytes > target->block_shared)
        return "its stages do not fit in shared memory; use fewer stages or a smaller tile";
    if (geometry.blocks_per_sm == 0)
        return "its sums do not fit in registers; use fewer tokens, row_blocks or warps";
    if (geometry.consumer_registers && target->lacks_nvrtc)
        return "it moves registers between warps, which only NVRTC can compile";
    if (geometry.cluster > 1 && nv4_is_by_experts(product))
        return "experts take split=0 or split=1";
    if (geometry.cluster > 1 && nv4_steps(&geometry, shortest_k(problem, product)) < geometry.cluster)
        return "K is too short to give each block of the split a stage";
    if (!tiling->fixed_depth && (int64_t)geometry.slices * NV4_SLICE >= 2 * nv4_round_up(longest_k(problem), NV4_SLICE))
        return "k_warps * depth * 128 must be less than twice K";
    if (!fits_schedule(problem, product, tiling, &geometry))
        return "the problem has more than 2^30 steps of this size";
    return NULL;
}

const char *nv4_tiling_check(const nvfp4_problem *problem, const nv4_target *target, const nv4_tiling *tiling)
{
    int warp_rows = NV4_BLOCK_ROWS * tiling->row_blocks;
    if (tiling->tile % (tiling->wgmma ? NV4_WARPGROUP_WARPS * warp_rows : warp_rows) != 0)
        return "tile must be a multiple of 16 * row_blocks, or with wgmma of 64 * row_blocks";
    int warps = tiling->tile / warp_rows * tiling->k_warps;
    if (warps < 4 || warps > NV4_MAX_CONSUMER_WARPS)
        return "a block multiplies with tile / (16 * row_blocks) * k_warps warps, which must be from 4 to 16";
    if (nv4_has_fp4_output(problem->steps) && problem->gated && tiling->row_blocks < 2)
        return "a gated product with an fp4 output needs 32 rows in a warp, to hold a whole block of it";
    if (tiling->team > 1 && (tiling->split > 1 || target->sm_count < tiling->team))
        return "team=2 needs split=0 or split=1";
    if (tiling->split > 1 && !nv4_has_clusters(target))
        return "a split above 1 needs the clusters of sm_90 or later";

    nv4_product products[NV4_MAX_PRODUCTS];
    int count = nv4_products_of(problem, tiling, products);
    const char *rule = NULL;
    for (int i = 0; i < count && !rule; i++)
        rule = check_product(problem, target, tiling, &products[i]);
    return rule;
}
