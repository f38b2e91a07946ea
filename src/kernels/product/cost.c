/* The cost model of the tensor-core families. */
#include "kernels/product/pipeline.h"

#include <math.h>

/* A product's work, averaged over its groups. */
typedef struct work {
    double tiles, steps, width, weight_bytes, input_bytes;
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
    double line = 0;
    for (int i = 0; i < nv4_max(problem->group_count, 1); i++) {
        nv4_group_shape group = groups[i];
        group.tokens = (int32_t)nv4_max(group.tokens, 1);
        nv4_bands bands = nv4_cut_into_bands(tiling, geometry, group.tokens);
        double tiles = copies * (double)(bands.count * nv4_ceil_div(group.rows, geometry->team_rows));
        double steps = tiles * (double)nv4_steps(geometry, group.k);
        all.tiles += tiles;
        all.steps += steps;
        all.width += steps * bands.width;
        all.weight_bytes += copies * group.rows * group.k * (product->gated ? 2 : 1) * 9 / 16;
        all.input_bytes += copies * group.tokens * group.k * 2;
        line += copies * (double)nv4_group_length(tiling, geometry, group);
    }
    all.width /= all.steps;
    bool ragged = product->schedule == NV4_LIST || product->schedule == NV4_SORTED;
    all.division = ragged ? nv4_divide_ragged(product, tiling, geometry, target, (int64_t)ceil(line))
                          : nv4_divide_dense(product, tiling, geometry, target, product->max_tokens, product->batches);
    return all;
}

static double soft_max(double a, double b)
{
    return sqrt(sqrt(a * a * a * a + b * b * b * b));
}

static double product_us(const nvfp4_problem *problem, const nv4_target *target, const nv4_tiling *tiling,
                         const nv4_product *product)
{
    nv4_geometry geometry = nv4_geometry_of(product, tiling, target);
    work all = work_of(problem, target, tiling, product, &geometry);
    double blocks = (double)all.division.blocks,
           sms = (double)target->sm_count / geometry.team * (geometry.cluster > 2 ? 0.91 : 1);
    double tile_steps = all.steps / all.tiles;
    bool stream_k = tiling->split == NV4_SPLIT_STREAM_K;
    double pieces = geometry.cluster > 1 ? 1 : stream_k ? all.tiles / blocks + 1 : ceil(all.tiles / blocks);
    double block_steps = stream_k ? ceil(all.steps / blocks) : pieces * ceil(tile_steps / geometry.cluster);
    double blocks_per_sm = ceil(blocks / sms), waves = ceil(blocks_per_sm / geometry.blocks_per_sm);

    double slices = block_steps * blocks_per_sm * geometry.slices;
    double tensor_us = tiling->tile * all.width * 2 * NV4_SLICE / target->flops_per_us_per_sm;
    if (!tiling->wgmma && target->arch >= 90)
        tensor_us /= 0.62;
    double decode = tiling->wgmma && !product->staged ? 24 : 18;
    double per_warp = 8 * tiling->row_blocks * decode + 20.0 / tiling->depth;
    if (!tiling->wgmma)
        per_warp += all.width * (tiling->row_blocks + (product->fp4_input ? 9 : 1));
    double warps = fmin(blocks_per_sm, geometry.blocks_per_sm) * geometry.consumer_warps;
    double issue_us = geometry.row_warps * per_warp / 7000 * (1 + 4 / warps);
    double copy_us =
        (tiling->tile * 72 + fmin(all.width, geometry.input_rows) * (product->fp4_input ? 72 : 256) / geometry.team) /
        60e3;
    double sm_us = slices * soft_max(soft_max(tensor_us, issue_us), copy_us);
    double in_flight = (tiling->stages - 1.0) * geometry.slices * fmin(blocks_per_sm, geometry.blocks_per_sm);
    sm_us = soft_max(sm_us, slices / in_flight * 0.7);
    double memory_us = all.weight_bytes / target->bytes_per_us * (1 + 0.1 / geometry.slices);

    double tile_kib = tiling->tile * all.width * 4 / 1024;
    double us = 2 + soft_max(sm_us, memory_us) + (waves - 1) * 1.5 + pieces * blocks_per_sm * tile_kib / 200;
    us += geometry.slices * soft_max(tensor_us, issue_us);
    if (stream_k && all.division.line_length)
        us += 1 + (1 + ceil(tile_steps / block_steps)) * (0.3 + tiling->k_warps * tile_kib / 100);
    if (tiling->k_warps * geometry.cluster > 1)
        us += waves * ((geometry.cluster > 1 ? 0.6 : 0.1 * pieces) + tiling->k_warps * tile_kib / 100);
    if (product->staged)
        us += 1.2 + all.input_bytes * (problem->input_type == NVFP4_TYPE_FP4 ? 1 : 2) / target->bytes_per_us;
    return us;
}

double nv4_pipeline_estimate_us(const nvfp4_problem *problem, const nv4_target *target, const nv4_tiling *tiling)
{
    nv4_product products[NV4_MAX_PRODUCTS];
    int count = nv4_products_of(problem, tiling, products);
    double us = products[0].schedule == NV4_SORTED ? 3 : 0;
    for (int i = 0; i < count; i++)
        us += product_us(problem, target, tiling, &products[i]);
    return us;
}
