/* The cost model of the tensor-core families. docs/kernels.md says how its coefficients are fitted. */
#include "kernels/coefficients.h"
#include "kernels/product/division.h"
#include "kernels/product/pipeline.h"

#include <math.h>

/* A guess, large enough to keep an untuned plan away from such variants. */
static const double SPILL_SLOWDOWN = 1.5;

/* A product's work, averaged over its groups. */
typedef struct work {
    double tiles, shared_tiles, steps, width, widest, weight_bytes, input_bytes;
    nv4_division division;
} work;

static work work_of(const nvfp4_problem *problem, const nv4_target *target, const nv4_tiling *tiling,
                    const nv4_product *product, const nv4_geometry *geometry)
{
    nv4_group_shape one = {(int32_t)product->max_tokens, (int32_t)product->rows, (int32_t)product->k};
    const nv4_group_shape *groups = problem->group_count ? problem->groups : &one;
    double copies = (double)product->batches;
    if (product->schedule == NV4_SORTED) {
        double mean = (double)product->max_tokens / (double)problem->experts;
        copies = (double)problem->experts * (1 - exp(-mean));
        one.tokens = (int32_t)ceil((double)product->max_tokens / copies + 0.5 * sqrt(mean));
    }
    work all = {0};
    bool ragged = nv4_is_ragged(product);
    if (!ragged)
        all.division = nv4_divide_dense(product, tiling, geometry, target, product->max_tokens, product->batches);
    double line = 0;
    for (int i = 0; i < nv4_max(problem->group_count, 1); i++) {
        nv4_group_shape group = groups[i];
        group.tokens = (int32_t)nv4_max(group.tokens, 1);
        nv4_bands bands = ragged ? nv4_cut_into_bands(geometry, group.tokens) : all.division.bands;
        double tiles = copies * (double)(bands.count * nv4_ceil_div(group.rows, geometry->team_rows));
        double steps = tiles * (double)nv4_steps(geometry, group.k);
        all.tiles += tiles;
        all.steps += steps;
        all.width += steps * bands.width;
        all.widest = fmax(all.widest, bands.width);
        all.weight_bytes += copies * group.rows * group.k * (product->gated ? 2 : 1) * 9 / 16;
        all.input_bytes += copies * group.tokens * group.k * 2;
        line += copies * (double)nv4_group_length(tiling, geometry, group, bands);
    }
    all.width /= all.steps;
    if (ragged)
        all.division = nv4_divide_ragged(product, tiling, geometry, target, (int64_t)ceil(line));
    all.shared_tiles = all.tiles - (double)all.division.whole_tiles;
    return all;
}

/* What a block does with one slice, if it has the SM to itself. */
static double compute_us(const nv4_target *target, const nv4_tiling *tiling, const nv4_product *product,
                         const nv4_geometry *geometry, double width, double warps_on_sm, bool bf16)
{
    double tensor_us = tiling->tile * width * 2 * NV4_SLICE / target->flops_per_us_per_sm;
    double decode_us = tiling->tile * 1e-3 * (1 + (bf16 ? nv4_fit->bf16_decode : 0));
    if (tiling->wgmma) {
        decode_us *= product->staged ? nv4_fit->spread_decode : nv4_fit->natural_decode;
        double issue_us = decode_us * (1 + nv4_fit->stage_turnover / (tiling->depth * tiling->row_blocks)) +
                          nv4_fit->issue_share * tensor_us;
        issue_us *= 1 + (geometry->drains ? nv4_fit->drained_idle : nv4_fit->wgmma_idle) * 4 / warps_on_sm;
        return nv4_soft_max(tensor_us, issue_us, nv4_fit->sharpness) + nv4_fit->decode_power * decode_us;
    }
    if (target->arch >= 90)
        tensor_us *= nv4_fit->mma_slowdown;
    double per_warp_us = 1e-3 * (nv4_fit->mma_turnover / tiling->depth +
                                 width * (product->fp4_input ? nv4_fit->fp4_fragment : nv4_fit->half_fragment));
    double issue_us =
        decode_us * nv4_fit->mma_decode + geometry->row_warps * per_warp_us + nv4_fit->mma_issue_share * tensor_us;
    /* The warps share out over four schedulers. */
    issue_us *= (1 + nv4_fit->mma_idle * 4 / warps_on_sm) *
                (1 + nv4_fit->uneven_warps * (ceil(warps_on_sm / 4) * 4 / warps_on_sm - 1));
    return nv4_soft_max(tensor_us, issue_us, nv4_fit->sharpness);
}

/* Adding up a split K, in the block, in its cluster and through the workspace. */
static double reduce_us(const nv4_tiling *tiling, const nv4_geometry *geometry, double sum_kib, double pieces,
                        double peers)
{
    double us = 0;
    if (tiling->k_warps > 1)
        us += pieces * (nv4_fit->block_reduce + sum_kib * nv4_fit->block_reduce_kib);
    if (geometry->cluster > 1)
        us += nv4_fit->cluster_reduce +
              sum_kib * nv4_fit->cluster_reduce_kib * (geometry->cluster - 1) / geometry->cluster;
    if (peers > 0)
        us += nv4_fit->stream_k + peers * nv4_fit->peer + (1 + peers) * sum_kib * nv4_fit->peer_kib;
    return us;
}

/* How the work falls on the busiest SM. */
typedef struct spread {
    double blocks_at_once;  /* on the whole GPU */
    double together, waves; /* of blocks, on the SM */
    double pieces;          /* of a block */
    double steps, width;
    double peers; /* that share a tile by stream-K, or 0 */
    double idle;  /* the share of the GPU's steps that go unused */
} spread;

static spread spread_of(const nv4_target *target, const nv4_tiling *tiling, const nv4_geometry *geometry,
                        const work *all)
{
    double teams = (double)target->sm_count / geometry->team;
    double sms = nv4_resident_clusters(target, geometry->cluster * geometry->team, geometry->blocks_per_sm) *
                 geometry->cluster / (double)geometry->blocks_per_sm;
    double blocks = (double)all->division.blocks, blocks_per_sm = ceil(blocks / sms);
    double tile_steps = all->steps / all->tiles;
    spread on_sm = {.together = fmin(blocks_per_sm, geometry->blocks_per_sm), .pieces = 1};
    on_sm.waves = ceil(blocks_per_sm / on_sm.together);
    on_sm.blocks_at_once = fmin(blocks, sms * on_sm.together);
    if (tiling->split == NV4_SPLIT_STREAM_K && all->division.line_length > 0) {
        on_sm.pieces = all->tiles / blocks + 1;
        on_sm.steps = ceil(all->steps / blocks) * blocks_per_sm;
        on_sm.peers = fmin(ceil(blocks / all->shared_tiles), NV4_MAX_BLOCKS_PER_TILE);
    } else if (geometry->cluster > 1) {
        on_sm.steps = ceil(tile_steps / geometry->cluster) * blocks_per_sm;
    } else {
        on_sm.pieces = ceil(all->tiles / blocks);
        on_sm.steps = ceil(all->tiles / sms) * tile_steps;
    }
    double imbalance =
        on_sm.peers > 0 ? nv4_fit->shared_imbalance : nv4_fit->whole_imbalance / (on_sm.pieces * on_sm.waves);
    on_sm.width = all->width + (all->widest - all->width) * imbalance;
    on_sm.idle = 1 - all->steps / (on_sm.steps * teams);
    return on_sm;
}

static double stage_weight_kib(const nv4_tiling *tiling, const nv4_geometry *geometry)
{
    return geometry->slices * tiling->tile * 72 / 1024.0;
}

/* Filling one stage. */
static double copy_us(const nv4_tiling *tiling, const nv4_product *product, const nv4_geometry *geometry,
                      const spread *on_sm)
{
    double input_kib =
        geometry->slices * fmin(on_sm->width, geometry->input_rows) * (product->fp4_input ? 72 : 256) / 1024;
    double weight_cost = nv4_fit->weight_kib, input_cost = nv4_fit->copied_input_kib;
    if (tiling->wgmma)
        input_cost = geometry->team > 1 ? nv4_fit->team_input_kib : nv4_fit->tma_input_kib;
    if (on_sm->peers > 0) /* blocks at different places in K cannot share a read from L2 */
        input_cost *= 1 + nv4_fit->out_of_step;
    if (product->k % 64) { /* scales go through registers */
        weight_cost += nv4_fit->odd_scales_kib;
        input_cost += nv4_fit->odd_input_kib;
    }
    return stage_weight_kib(tiling, geometry) * weight_cost + input_kib * input_cost;
}

/* What comes before the first step and after the last. */
static double ends_us(const nv4_target *target, const nv4_tiling *tiling, const nv4_geometry *geometry,
                      const spread *on_sm, double step_us)
{
    double first_stage_us = stage_weight_kib(tiling, geometry) * 1024 * on_sm->blocks_at_once / target->bytes_per_us;
    double us = nv4_fit->launch + nv4_fit->ring * tiling->stages + nv4_fit->warp * geometry->consumer_warps;
    us += (tiling->wgmma ? nv4_fit->tensor_map : 0) + (geometry->team > 1 ? nv4_fit->team : 0);
    return us + nv4_fit->first_stage * first_stage_us + nv4_fit->last_stage * step_us * on_sm->together;
}

static double product_us(const nvfp4_problem *problem, const nv4_target *target, const nv4_tiling *tiling,
                         const nv4_product *product, const nv4_geometry *geometry)
{
    work all = work_of(problem, target, tiling, product, geometry);
    spread on_sm = spread_of(target, tiling, geometry, &all);

    double step_us = geometry->slices * compute_us(target, tiling, product, geometry, on_sm.width,
                                                   on_sm.together * geometry->consumer_warps,
                                                   problem->input_type == NVFP4_TYPE_BF16);
    if (geometry->may_spill)
        step_us *= SPILL_SLOWDOWN;
    double wait_us = (nv4_fit->latency / on_sm.together + step_us * nv4_fit->held_stage) / tiling->stages;
    double paced_us = nv4_soft_max(step_us, copy_us(tiling, product, geometry, &on_sm), nv4_fit->sharpness);
    paced_us = nv4_soft_max(paced_us, wait_us, nv4_fit->sharpness);
    /* A partly idle GPU has power and bandwidth to spare. */
    double sm_us = on_sm.steps * paced_us * (1 - nv4_fit->idle_gain * on_sm.idle);
    double memory_us =
        all.weight_bytes / target->bytes_per_us * (nv4_fit->memory + nv4_fit->short_rows / geometry->slices);

    double sum_kib = tiling->k_warps * tiling->tile * on_sm.width * 4 / 1024;
    double piece_us =
        (product->schedule == NV4_DENSE ? nv4_fit->piece : nv4_fit->routed_piece) + sum_kib * nv4_fit->store_kib;
    double busy_us =
        nv4_soft_max(sm_us + (on_sm.pieces - 1) * on_sm.waves * piece_us, memory_us, nv4_fit->memory_sharpness);
    double fixed_us = ends_us(target, tiling, geometry, &on_sm, step_us) + piece_us +
                      reduce_us(tiling, geometry, sum_kib, on_sm.pieces, on_sm.peers);
    double passes = problem->input_type == NVFP4_TYPE_FP4 ? nv4_fit->stage_fp4 : nv4_fit->stage_half;
    double staging_us = product->staged ? nv4_fit->stage + passes * all.input_bytes / target->bytes_per_us : 0;
    return staging_us + busy_us + fixed_us * (1 + nv4_fit->next_wave * (on_sm.waves - 1));
}

/* The mean over the counts that its bucket is judged at. */
double nv4_pipeline_estimate_us(const nvfp4_problem *problem, const nv4_target *target, const nv4_tiling *tiling)
{
    nv4_product products[NV4_MAX_PRODUCTS];
    int64_t counts[NV4_MAX_JUDGED_COUNTS];
    int product_count = nv4_products_of(problem, tiling, products), count = nv4_judged_counts(problem, 1, counts);
    double us = products[0].schedule == NV4_SORTED ? nv4_fit->route : 0;
    for (const nv4_product *planned = products; planned < products + product_count; planned++) {
        nv4_geometry geometry = nv4_geometry_of(planned, tiling, target);
        for (int i = 0; i < count; i++) {
            nv4_product product = *planned;
            int64_t *rows = product.schedule == NV4_SLOTS ? &product.batches : &product.max_tokens;
            if (i > 0)
                *rows = *rows / counts[0] * counts[i];
            us += product_us(problem, target, tiling, &product, &geometry) / count;
        }
    }
    return us;
}
