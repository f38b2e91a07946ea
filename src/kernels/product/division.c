#include "kernels/product/division.h"

#include <math.h>

nv4_bands nv4_cut_into_bands(const nv4_geometry *geometry, int64_t tokens)
{
    int64_t count = nv4_ceil_div(tokens, geometry->tokens);
    int64_t spare = geometry->tokens - nv4_ceil_div(tokens, count);
    int64_t width = geometry->tokens - spare / geometry->width_step * geometry->width_step;
    return (nv4_bands){count, (int)nv4_max(width, geometry->narrowest)};
}

int64_t nv4_group_length(const nv4_tiling *tiling, const nv4_geometry *geometry, nv4_group_shape group, nv4_bands bands)
{
    int64_t tiles = bands.count * nv4_ceil_div(group.rows, geometry->team_rows);
    if (tiling->split != NV4_SPLIT_STREAM_K)
        return tiles;
    return tiles * nv4_steps(geometry, group.k) * nv4_step_cost(geometry, bands.width);
}

int64_t nv4_resident_blocks(const nv4_geometry *geometry, const nv4_target *target)
{
    int64_t flags = NV4_COUNTER_BYTES / (int)sizeof(uint32_t) / geometry->consumer_warps;
    return nv4_min((int64_t)target->sm_count * geometry->blocks_per_sm, flags) / geometry->team;
}

nv4_division nv4_divide_ragged(const nv4_product *product, const nv4_tiling *tiling, const nv4_geometry *geometry,
                               const nv4_target *target, int64_t line_length)
{
    int64_t resident = nv4_resident_blocks(geometry, target);
    if (tiling->split != NV4_SPLIT_STREAM_K) {
        int64_t blocks = geometry->cluster > 1 ? line_length * geometry->cluster : nv4_min(line_length, resident);
        return (nv4_division){.whole_tiles = line_length, .blocks = blocks};
    }
    int64_t quota = nv4_max(nv4_ceil_div(line_length, resident), nv4_least_quota(product, geometry));
    return (nv4_division){.line_length = line_length, .quota = quota, .blocks = nv4_ceil_div(line_length, quota)};
}

/* ---- Dense calls ------------------------------------------------------------------------------ */

/* Every run call compares its few divisions, so it uses these rough costs and not the cost model. */
static const double EXCHANGE_SLICES = 1.4; /* sending a tile's sums, or fetching one peer's, takes this many */
static const double EXCHANGE_US = 1;       /* and the flags between the two take this long */
/* Blocks at different places in K cannot share a read from L2, and a long K pushes their input out of it. */
static const double OUT_OF_STEP_SLICES = 600, MOST_OUT_OF_STEP = 0.15;

typedef struct sharing {
    int64_t tiles, sharers;
} sharing;

typedef struct wave {
    int64_t steps, resident;
    double blocks_per_sm, exchange_steps, flag_steps, out_of_step;
} wave;

/* In steps of a block that has its SM to itself. */
static double sharing_cost(const wave *w, sharing s)
{
    bool in_step = s.sharers % s.tiles == 0;
    double peers = fmax((double)s.sharers / (double)s.tiles - in_step, 1);
    double together = ceil((double)s.sharers * w->blocks_per_sm / (double)w->resident);
    double steps = (double)nv4_ceil_div(s.tiles * w->steps, s.sharers) * together;
    return steps * (in_step ? 1 : 1 + w->out_of_step) + w->exchange_steps * (1 + peers) + w->flag_steps;
}

/* Full waves keep whole tiles. The `left` ones stay whole too, or are shared by all blocks, or by the same
 * number of blocks each, or along with one full wave, so that none has many peers. */
static sharing share_last_wave(const wave *w, int64_t left, bool follows_full_wave)
{
    int64_t most = nv4_min(w->resident, INT32_MAX / ((left + w->resident) * w->steps));
    int64_t each = nv4_min(nv4_min(w->steps, NV4_MAX_BLOCKS_PER_TILE), most / left);
    const sharing choices[] = {
        {left, nv4_min(most, left * nv4_min(w->steps, NV4_MAX_BLOCKS_PER_TILE))},
        {left, left * each},
        {left, left * nv4_min(each, lround(sqrt((double)w->steps / w->exchange_steps)))},
        {follows_full_wave ? left + w->resident : 0, most},
    };
    sharing best = {0, 1};
    double least = (double)w->steps * ceil((double)left * w->blocks_per_sm / (double)w->resident);
    for (const sharing *s = choices; s < choices + NV4_COUNT(choices); s++) {
        if (s->tiles == 0 || s->sharers <= left)
            continue;
        double cost = sharing_cost(w, *s) - (s->tiles > left ? (double)w->steps * w->blocks_per_sm : 0);
        if (cost < least) {
            best = *s;
            least = cost;
        }
    }
    return best;
}

nv4_division nv4_divide_dense(const nv4_product *product, const nv4_tiling *tiling, const nv4_geometry *geometry,
                              const nv4_target *target, int64_t tokens, int64_t batches)
{
    nv4_bands bands = nv4_cut_into_bands(geometry, tokens);
    int64_t tiles = batches * bands.count * nv4_ceil_div(product->rows, geometry->team_rows);
    int64_t resident = nv4_resident_blocks(geometry, target), steps = nv4_steps(geometry, product->k);
    sharing shared = {0, 1};
    if (tiling->split == NV4_SPLIT_STREAM_K && tiles % resident != 0) {
        double step_flops =
            2.0 * 8 * nv4_step_cost(geometry, bands.width) * tiling->tile * NV4_SLICE * geometry->slices;
        wave w = {
            .steps = steps,
            .resident = resident,
            .blocks_per_sm = geometry->blocks_per_sm,
            .exchange_steps = EXCHANGE_SLICES / tiling->depth * (1 + tiling->fp8),
            .flag_steps = EXCHANGE_US * target->flops_per_us_per_sm * (1 + tiling->fp8) / step_flops,
            .out_of_step = fmin((double)(steps * geometry->slices) / OUT_OF_STEP_SLICES, MOST_OUT_OF_STEP),
        };
        shared = share_last_wave(&w, tiles % resident, tiles > resident);
    }
    int64_t whole = tiles - shared.tiles;
    int64_t blocks =
        geometry->cluster > 1 ? tiles * geometry->cluster : nv4_max(nv4_min(whole, resident), shared.sharers);
    return (nv4_division){blocks, whole, shared.tiles * steps, .sharers = shared.sharers, .bands = bands};
}
