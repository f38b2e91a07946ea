/* The cost model of the tensor-core families. docs/kernels.md says how its coefficients are fitted. */
#include "kernels/coefficients.h"
#include "kernels/product/division.h"
#include "kernels/product/pipeline.h"

#include <math.h>

/* A guess, large enough to keep an untuned plan away from such variants. */
static const double SPILL_SLOWDOWN = 1.5;
static const double WEIGHT_BYTES = 9.0 / 16, KIB = 1024;

/* One product, at one count of tokens. */
typedef struct subject {
    const nvfp4_problem *problem;
    const nv4_target *target;
    const nv4_tiling *tiling;
    const nv4_geometry *geometry;
    nv4_product product;
} subject;

/* Its work, averaged over its groups. A team's tile counts as one. */
typedef struct work {
    double tiles, steps, width, widest;
    double weight_bytes, input_elements, output_elements;
    nv4_division division;
} work;

/* Returns the group's length on the schedule's line. */
static double add_groups(const subject *s, work *all, nv4_group_shape group, double copies)
{
    group.tokens = (int32_t)nv4_max(group.tokens, 1);
    nv4_bands bands = nv4_cut_into_bands(s->geometry, group.tokens);
    double tiles = copies * (double)(bands.count * nv4_ceil_div(group.rows, s->geometry->team_rows));
    double steps = tiles * (double)nv4_steps(s->geometry, group.k);
    all->tiles += tiles;
    all->steps += steps;
    all->width += steps * bands.width;
    all->widest = fmax(all->widest, bands.width);
    all->weight_bytes += copies * group.rows * group.k * (s->product.gated ? 2 : 1) * WEIGHT_BYTES;
    all->input_elements += copies * group.tokens * group.k;
    all->output_elements += copies * group.tokens * group.rows;
    return copies * (double)nv4_group_length(s->tiling, s->geometry, group, bands);
}

/* Under even routing an expert's count of tokens is Poisson's. These few stand for all that are hit. */
static double add_experts(const subject *s, work *all, nv4_group_shape group)
{
    static const double deviations[] = {-1.3, -0.3, 0.6, 1.5, 2.4}, shares[] = {0.22, 0.36, 0.28, 0.115, 0.025};
    double mean = (double)s->product.max_tokens / (double)nv4_id_count(s->problem), hit = 1 - exp(-mean), line = 0;
    for (int i = 0; i < NV4_COUNT(shares); i++) {
        group.tokens = (int32_t)lround(mean / hit + deviations[i] * sqrt(mean));
        line += add_groups(s, all, group, shares[i] * hit * (double)s->problem->experts);
    }
    return line;
}

static work work_of(const subject *s)
{
    const nv4_product *product = &s->product;
    nv4_group_shape one = {(int32_t)product->max_tokens, (int32_t)product->rows, (int32_t)product->k};
    work all = {0};
    double line = 0;
    if (product->schedule == NV4_SORTED)
        line = add_experts(s, &all, one);
    else if (product->schedule != NV4_LIST)
        add_groups(s, &all, one, (double)product->batches);
    for (int i = 0; i < s->problem->group_count; i++)
        line += add_groups(s, &all, s->problem->groups[i], 1);
    all.width /= all.steps;
    all.division = nv4_is_ragged(product)
                       ? nv4_divide_ragged(product, s->tiling, s->geometry, s->target, (int64_t)ceil(line))
                       : nv4_divide_dense(product, s->tiling, s->geometry, s->target, one.tokens, product->batches);
    return all;
}

/* How the work falls on the busiest SM. */
typedef struct spread {
    double blocks_at_once;  /* on the whole GPU */
    double together, waves; /* of blocks, on the SM */
    double pieces;          /* of a block */
    double steps, width;
    double peers;       /* that send a tile's finisher their sums, or 0 */
    double out_of_step; /* the share of its steps that it takes at another place in K than the others */
    double lone;        /* the share of its steps that one of its two blocks takes after the other has ended */
    double idle;        /* the share of the GPU's steps that go unused */
} spread;

static void add_shared_tiles(const work *all, double sms, spread *on_sm)
{
    const nv4_division *division = &all->division;
    double tiles = all->tiles - (double)division->whole_tiles;
    double sharers = (double)(division->quota ? division->blocks : division->sharers);
    bool in_step = !division->quota && fmod(sharers, tiles) == 0;
    double steps = ceil(tiles * all->steps / all->tiles / sharers) * ceil(sharers / sms);
    on_sm->steps += steps;
    on_sm->pieces += in_step ? 1 : tiles / sharers + 1;
    on_sm->peers = fmin(fmax(sharers / tiles - in_step, 1), NV4_MAX_BLOCKS_PER_TILE);
    on_sm->out_of_step = in_step ? 0 : steps / on_sm->steps;
}

static spread spread_of(const subject *s, const work *all)
{
    const nv4_geometry *geometry = s->geometry;
    int clusters = nv4_resident_clusters(s->target, geometry->cluster * geometry->team, geometry->blocks_per_sm);
    double sms = (double)clusters * geometry->cluster / geometry->blocks_per_sm;
    double blocks = (double)all->division.blocks, blocks_per_sm = ceil(blocks / sms);
    double tile_steps = all->steps / all->tiles, whole = (double)all->division.whole_tiles;
    spread on_sm = {.together = fmin(blocks_per_sm, geometry->blocks_per_sm)};
    on_sm.waves = ceil(blocks_per_sm / on_sm.together);
    on_sm.blocks_at_once = fmin(blocks, sms * on_sm.together) * geometry->team;
    on_sm.pieces = ceil(whole / blocks);
    on_sm.steps = ceil(whole * geometry->cluster / sms) * ceil(tile_steps / geometry->cluster);
    if (all->division.line_length > 0)
        add_shared_tiles(all, sms, &on_sm);
    else if (s->product.schedule == NV4_SORTED) /* the count of tiles varies from call to call */
        on_sm.steps = fmax(whole / sms + nv4_fit->last_wave, 1) * tile_steps;
    else if (geometry->cluster == 1)
        on_sm.lone = on_sm.pieces * on_sm.together * tile_steps / on_sm.steps - 1;
    double imbalance =
        on_sm.peers > 0 ? nv4_fit->shared_imbalance : nv4_fit->whole_imbalance / (on_sm.pieces * on_sm.waves);
    on_sm.width = all->width + (all->widest - all->width) * imbalance;
    on_sm.idle = fmax(1 - all->steps * geometry->team / (on_sm.steps * s->target->sm_count), 0);
    return on_sm;
}

/* Of one slice. */
static double decode_us(const subject *s)
{
    double us = s->tiling->tile * 1e-3;
    if (s->tiling->fp8)
        return us * nv4_fit->fp8_decode;
    us *= 1 + (s->problem->input_type == NVFP4_TYPE_BF16 && !nv4_has_fp4_input(s->problem->steps) ? nv4_fit->bf16_decode
                                                                                                  : 0);
    if (!s->tiling->wgmma)
        return us * nv4_fit->mma_decode;
    return us * (s->product.staged ? nv4_fit->spread_decode : nv4_fit->natural_decode);
}

static double tensor_us(const subject *s, double width)
{
    double us = s->tiling->tile * width * 2 * NV4_SLICE / s->target->flops_per_us_per_sm;
    /* These have their stated rates only through wgmma or tcgen05. */
    if (!s->tiling->wgmma && s->target->arch >= 90 && s->target->arch < 120)
        return us * nv4_fit->mma_slowdown;
    return s->tiling->fp8 ? us * nv4_fit->fp8_tensor : us;
}

/* What a block does with one slice, if it has the SM to itself. */
static double compute_us(const subject *s, const spread *on_sm)
{
    const nv4_tiling *tiling = s->tiling;
    double tensor = tensor_us(s, on_sm->width), issue = decode_us(s);
    double warps = on_sm->together * s->geometry->consumer_warps;
    if (tiling->wgmma) {
        issue *= 1 + nv4_fit->stage_turnover / (tiling->depth * tiling->row_blocks) +
                 nv4_fit->two_row_blocks * (tiling->row_blocks - 1);
        issue += nv4_fit->issue_share * tensor;
        issue *= 1 + (nv4_fit->wgmma_idle + s->geometry->drains * nv4_fit->drained_idle / tiling->depth) * 4 / warps;
        return nv4_soft_max(tensor * nv4_fit->wgmma_tensor, issue, nv4_fit->wgmma_sharpness);
    }
    double fragment = s->product.fp4_input ? nv4_fit->fp4_fragment : nv4_fit->half_fragment;
    issue += s->geometry->row_warps * 1e-3 * (nv4_fit->mma_turnover / tiling->depth + on_sm->width * fragment) +
             nv4_fit->mma_issue_share * tensor;
    /* The warps share out over four schedulers. */
    issue *= (1 + nv4_fit->mma_idle * 4 / warps) * (1 + nv4_fit->uneven_warps * (ceil(warps / 4) * 4 / warps - 1));
    return nv4_soft_max(tensor, issue, nv4_fit->sharpness);
}

static double stage_weight_kib(const subject *s)
{
    return s->geometry->slices * s->tiling->tile * NV4_SLICE * WEIGHT_BYTES / KIB;
}

static double stage_input_kib(const subject *s, double width)
{
    double element_bytes = s->product.fp4_input ? WEIGHT_BYTES : s->tiling->fp8 ? 1 : NV4_HALF_BYTES;
    return s->geometry->slices * fmin(width, s->geometry->input_rows) * NV4_SLICE * element_bytes / KIB;
}

/* Filling one stage. */
static double copy_us(const subject *s, const spread *on_sm)
{
    double weight_cost = nv4_fit->weight_kib, input_cost = nv4_fit->copied_input_kib;
    if (s->tiling->wgmma)
        input_cost = s->product.gathers ? nv4_fit->gathered_input_kib : nv4_fit->tma_input_kib;
    if (s->product.k % (4 * NV4_SCALE_BLOCK)) /* scales go through registers */
        weight_cost += nv4_fit->odd_scales_kib;
    return nv4_fit->copy_turnover + stage_weight_kib(s) * weight_cost + stage_input_kib(s, on_sm->width) * input_cost;
}

static double sum_kib(const subject *s, const spread *on_sm)
{
    return s->tiling->k_warps * s->tiling->tile * on_sm->width * sizeof(float) / KIB;
}

/* From a piece's last step to the next one's first. */
static double piece_us(const subject *s, const spread *on_sm)
{
    double us = s->product.schedule == NV4_DENSE ? nv4_fit->piece : nv4_fit->routed_piece;
    us += sum_kib(s, on_sm) / s->tiling->k_warps / s->geometry->cluster * nv4_fit->store_kib;
    if (!s->geometry->early_factors)
        us += nv4_fit->late_factors;
    if (s->tiling->k_warps > 1)
        us += nv4_fit->block_reduce + sum_kib(s, on_sm) * nv4_fit->block_reduce_kib;
    return us;
}

static bool starts_early(const subject *s)
{
    return s->problem->constant_weights && !s->problem->experts;
}

static double if_early(const subject *s, double factor)
{
    return starts_early(s) ? factor : 1;
}

/* What comes before a block's first step and after its last. */
static double ends_us(const subject *s, const spread *on_sm, double step_us)
{
    const nv4_geometry *geometry = s->geometry;
    double first_stage_us = stage_weight_kib(s) * KIB * on_sm->blocks_at_once / s->target->bytes_per_us;
    double us = s->tiling->wgmma ? nv4_fit->wgmma_launch : nv4_fit->launch;
    us *= s->product.staged ? 1 : if_early(s, nv4_fit->early_launch);
    us += nv4_fit->ring * s->tiling->stages + nv4_fit->warp * geometry->consumer_warps * on_sm->together;
    us += nv4_fit->first_stage * first_stage_us + nv4_fit->last_stage * step_us * on_sm->together;
    us += (geometry->team > 1 ? nv4_fit->team : 0) + (s->tiling->fp8 ? nv4_fit->fp8_launch : 0);
    if (s->tiling->split == NV4_SPLIT_STREAM_K)
        us += nv4_fit->line;
    if (geometry->cluster > 1)
        us += nv4_fit->cluster_reduce +
              nv4_fit->cluster_block * if_early(s, nv4_fit->early_cluster) * geometry->cluster +
              sum_kib(s, on_sm) * on_sm->together * nv4_fit->cluster_reduce_kib * (1 - 1.0 / geometry->cluster);
    if (on_sm->peers > 0)
        us += nv4_fit->stream_k + on_sm->peers * nv4_fit->peer +
              sum_kib(s, on_sm) * (on_sm->together * nv4_fit->sent_kib + on_sm->peers * nv4_fit->peer_kib);
    if (s->tiling->wgmma && !s->product.staged && s->product.k % (NV4_SLICE / 2)) /* a box passes the end of K */
        us += on_sm->pieces * on_sm->width * nv4_fit->cut_row;
    return us + piece_us(s, on_sm);
}

/* The limits of the whole GPU: its memory, L2, and the power that it may draw. */
static double shared_limit_us(const subject *s, const work *all, const spread *on_sm)
{
    const nv4_geometry *geometry = s->geometry;
    double bytes = all->weight_bytes * (nv4_fit->memory + nv4_fit->short_rows / geometry->slices) +
                   all->output_elements * nv4_fit->output_bytes;
    double sm_steps = all->steps * geometry->team / s->target->sm_count;
    /* Blocks at different places in K cannot share a read from L2. */
    double l2_kib = stage_weight_kib(s) +
                    stage_input_kib(s, all->width) / geometry->team * (1 + nv4_fit->out_of_step * on_sm->out_of_step);
    double energy =
        geometry->slices * (tensor_us(s, all->width) * nv4_fit->tensor_power + decode_us(s) * nv4_fit->decode_power) +
        l2_kib * nv4_fit->l2_power;
    double on_chip_us = sm_steps * fmax(l2_kib * nv4_fit->l2_kib, energy);
    return nv4_soft_max(bytes / s->target->bytes_per_us, on_chip_us, nv4_fit->limit_sharpness);
}

static double staging_us(const subject *s, const work *all)
{
    if (!s->product.staged)
        return 0;
    double passes = s->tiling->fp8                         ? nv4_fit->stage_fp8
                    : nv4_has_fp4_input(s->problem->steps) ? nv4_fit->stage_fp4
                                                           : nv4_fit->stage_half;
    double bytes = all->input_elements * NV4_HALF_BYTES / (s->product.gathers ? (double)s->problem->topk : 1);
    const double kept_in_l2 = 8e6; /* the rest of the copy goes to memory */
    bytes = passes * bytes + nv4_fit->stage_past_l2 * fmax(bytes - kept_in_l2, 0);
    return nv4_fit->stage * if_early(s, nv4_fit->early_stage) + bytes / s->target->bytes_per_us;
}

/* Blocks that start early fill their rings while the launch before them ends. */
static double head_start(const subject *s, const spread *on_sm)
{
    double filled = fmin(s->tiling->stages * on_sm->together / on_sm->steps, 1);
    return starts_early(s) && on_sm->waves == 1 ? 1 + nv4_fit->early_ring * filled : 1;
}

/* The share of the warps' turns at a stage that they sit out, past the end of K. */
static double sat_out(const subject *s)
{
    double turns = (double)nv4_ceil_div(s->product.k, (int64_t)NV4_SLICE * s->tiling->depth);
    return s->tiling->wgmma ? 0 : 1 - turns / (double)(nv4_steps(s->geometry, s->product.k) * s->tiling->k_warps);
}

static double product_us(const subject *s)
{
    work all = work_of(s);
    spread on_sm = spread_of(s, &all);
    double step_us = s->geometry->slices * compute_us(s, &on_sm) * (1 - nv4_fit->sat_out * sat_out(s));
    double wait_us = (nv4_fit->latency / on_sm.together + step_us * nv4_fit->held_stage) / s->tiling->stages;
    double paced_us = nv4_soft_max(step_us, copy_us(s, &on_sm), nv4_fit->sharpness);
    paced_us = nv4_soft_max(paced_us, wait_us, nv4_fit->wait_sharpness);
    /* A partly idle GPU has power and bandwidth to spare. */
    double sm_us = on_sm.steps * paced_us * (1 - nv4_fit->idle_gain * on_sm.idle) *
                   (1 + nv4_fit->unshared_step * on_sm.out_of_step);
    sm_us += (on_sm.pieces - 1) * on_sm.waves * piece_us(s, &on_sm);
    double limit_us = shared_limit_us(s, &all, &on_sm) / head_start(s, &on_sm);
    double busy_us = nv4_soft_max(sm_us, limit_us, nv4_fit->memory_sharpness) * (1 + nv4_fit->lone_block * on_sm.lone);
    double us = staging_us(s, &all) + busy_us +
                ends_us(s, &on_sm, step_us) *
                    (1 + nv4_fit->next_wave * if_early(s, nv4_fit->early_next_wave) * (on_sm.waves - 1));
    return s->geometry->may_spill ? us * SPILL_SLOWDOWN : us;
}

/* Sorting a layer's slots, and adding them up. It is the same for every variant. */
static double routing_us(const nvfp4_problem *problem, const nv4_target *target, int64_t tokens)
{
    double bytes = (double)(tokens * problem->topk * problem->k) * NV4_HALF_BYTES;
    return problem->experts ? nv4_fit->route + nv4_fit->combine * bytes / target->bytes_per_us : 0;
}

/* The mean over the counts that its bucket is judged at. */
double nv4_pipeline_estimate_us(const nvfp4_problem *problem, const nv4_target *target, const nv4_tiling *tiling)
{
    nv4_product products[NV4_MAX_PRODUCTS];
    int64_t counts[NV4_MAX_JUDGED_COUNTS];
    int product_count = nv4_products_of(problem, tiling, products), count = nv4_judged_counts(problem, 1, counts);
    double us = 0;
    for (const nv4_product *planned = products; planned < products + product_count; planned++) {
        nv4_tiling own = nv4_tiling_for(planned, tiling);
        nv4_geometry geometry = nv4_geometry_of(planned, tiling, target);
        for (int i = 0; i < count; i++) {
            subject s = {problem, target, &own, &geometry, *planned};
            int64_t *rows = planned->schedule == NV4_SLOTS ? &s.product.batches : &s.product.max_tokens;
            if (i > 0)
                *rows = *rows / counts[0] * counts[i];
            us += product_us(&s) + (planned == products ? routing_us(problem, target, counts[i]) : 0);
        }
    }
    return us / count + (problem->norm ? nv4_fit->norm_launch : 0);
}
