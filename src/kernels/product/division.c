#include "kernels/product/division.h"

nv4_bands nv4_cut_into_bands(const nv4_geometry *geometry, int64_t tokens)
{
    int64_t count = nv4_ceil_div(tokens, geometry->tokens);
    int64_t width = nv4_round_up(nv4_ceil_div(tokens, count), geometry->width_step);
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
static const double STORE_SLICES = 1.5;    /* storing a tile takes as long as multiplying this many slices */
static const double EXCHANGE_SLICES = 1.1; /* and so does sending its sums, or fetching one peer's */
static const double EXCHANGE_US = 1;
static const double OUT_OF_STEP = 1.05; /* blocks at different places in K cannot share a read from L2 */

typedef struct contest {
    const nv4_tiling *tiling;
    const nv4_geometry *geometry;
    int64_t steps, resident, at_once; /* at_once: the tiles that have SMs to themselves */
    double exchange_cost;
    double least_cost; /* all costs are in the units of nv4_step_cost */
    nv4_division best;
} contest;

static void consider(contest *c, nv4_division division, double cost)
{
    if (c->best.blocks == 0 || cost < c->least_cost) {
        c->best = division;
        c->least_cost = cost;
    }
}

static double tile_cost(const contest *c, int width)
{
    double steps = (double)c->steps / c->geometry->cluster + STORE_SLICES / c->geometry->slices;
    return steps * nv4_step_cost(c->geometry, width);
}

static void consider_whole(contest *c, nv4_bands bands, int64_t tiles)
{
    int cluster = c->geometry->cluster;
    int64_t blocks = cluster > 1 ? tiles * cluster : nv4_min(tiles, c->resident);
    consider(c, (nv4_division){.blocks = blocks, .whole_tiles = tiles, .sharers = 1, .bands = bands},
             (double)nv4_ceil_div(tiles, c->at_once) * tile_cost(c, bands.width));
}

/* Full waves keep whole tiles, since blocks that move through K together share their operands in L2. */
static void consider_shared(contest *c, nv4_bands bands, int64_t tiles, int64_t shared, int64_t sharers)
{
    int64_t line = shared * c->steps, whole = tiles - shared;
    sharers = nv4_min(nv4_min(sharers, INT32_MAX / line), nv4_min(line, shared * NV4_MAX_BLOCKS_PER_TILE));
    bool in_step = sharers % shared == 0;
    double peers = (double)sharers / (double)shared - in_step;
    double steps = (double)(nv4_ceil_div(line, sharers) * nv4_ceil_div(sharers, c->at_once));
    steps = steps * (in_step ? 1 : OUT_OF_STEP) +
            (STORE_SLICES + EXCHANGE_SLICES * c->tiling->k_warps * (1 + peers)) / c->geometry->slices;
    double cost = (double)whole / (double)c->at_once * tile_cost(c, bands.width) +
                  steps * nv4_step_cost(c->geometry, bands.width) + c->exchange_cost;
    consider(c, (nv4_division){whole ? c->resident : sharers, whole, line, .sharers = sharers, .bands = bands}, cost);
}

static void consider_bands(contest *c, nv4_bands bands, int64_t tiles)
{
    consider_whole(c, bands, tiles);
    int64_t left = tiles % c->resident;
    if (c->tiling->split != NV4_SPLIT_STREAM_K || left == 0)
        return;
    consider_shared(c, bands, tiles, left, c->resident);
    if (2 * left <= c->resident)
        consider_shared(c, bands, tiles, left, c->resident / left * left);
}

nv4_division nv4_divide_dense(const nv4_product *product, const nv4_tiling *tiling, const nv4_geometry *geometry,
                              const nv4_target *target, int64_t tokens, int64_t batches)
{
    double unit_us = 2.0 * 8 * NV4_SLICE * geometry->slices * tiling->tile / target->flops_per_us_per_sm;
    int per_sm = geometry->blocks_per_sm;
    contest c = {
        .tiling = tiling,
        .geometry = geometry,
        .steps = nv4_steps(geometry, product->k),
        .resident = nv4_resident_blocks(geometry, target),
        .at_once = nv4_max(nv4_resident_clusters(target, geometry->cluster * geometry->team, per_sm) / per_sm, 1),
        .exchange_cost = EXCHANGE_US / unit_us,
    };
    int64_t row_tiles = batches * nv4_ceil_div(product->rows, geometry->team_rows);
    nv4_bands fewest = nv4_cut_into_bands(geometry, tokens);
    consider_bands(&c, fewest, fewest.count * row_tiles);
    bool may_add_bands = tiling->wgmma && product->served.most > geometry->tokens;
    for (int width = fewest.width - geometry->width_step; may_add_bands && width >= geometry->narrowest;
         width -= geometry->width_step) {
        int64_t count = nv4_ceil_div(tokens, width);
        if (width == geometry->narrowest || count * (width - geometry->width_step) < tokens)
            consider_bands(&c, (nv4_bands){count, width}, count * row_tiles);
    }
    return c.best;
}
