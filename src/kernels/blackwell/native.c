#include "kernels/blackwell/native.h"

#include <math.h>

const char *nv4_takes_cvt(const nv4_target *target)
{
    bool has_cvt = nv4_has_tcgen05(target) || nv4_has_mma_fp4(target);
    return has_cvt ? NULL : "its conversion needs sm_100a, sm_103a, sm_120a or sm_121a";
}

const char *nv4_takes_block_scaled(const nvfp4_problem *problem, const nv4_target *target)
{
    const char *rule = nv4_pipeline_takes(problem, target);
    return rule || nv4_has_fp4_input(problem->steps) ? rule : "it takes only an fp4 input, or compute=fp4";
}

static double product_us(const nvfp4_problem *problem, const nv4_target *target, const nv4_tiling *tiling,
                         const nv4_product *product)
{
    const double bytes_per_element = 9.0 / 16, sm_bytes_per_us = 80e3, latency_us = 0.7;
    nv4_geometry geometry = nv4_geometry_of(product, tiling, target);

    int64_t experts = nv4_max(nv4_min(problem->experts, product->max_tokens), 1);
    nv4_group_shape one = {(int32_t)nv4_ceil_div(product->max_tokens, experts), (int32_t)product->rows,
                           (int32_t)product->k};
    double copies = (double)(experts * product->batches), tiles = 0, steps = 0, weights = 0;
    for (int i = 0; i < nv4_max(problem->group_count, 1); i++) {
        nv4_group_shape group = problem->group_count ? problem->groups[i] : one;
        double bands = (double)nv4_ceil_div(nv4_max(group.tokens, 1), tiling->tokens);
        double group_tiles = copies * bands * (double)nv4_ceil_div(group.rows, geometry.tile_rows);
        tiles += group_tiles;
        steps += group_tiles * (double)nv4_steps(&geometry, group.k);
        weights += copies * group.rows * group.k * (product->gated ? 2 : 1);
    }

    double step_k = (double)geometry.slices * NV4_SLICE;
    double tensor_us = 2 * step_k * tiling->tile * tiling->tokens / (target->fp4_speedup * target->flops_per_us_per_sm);
    double copy_us = step_k * (tiling->tile + tiling->tokens) * bytes_per_element / sm_bytes_per_us;
    double step_us = fmax(tensor_us, copy_us) + latency_us / (tiling->stages * tiling->stages);
    double sm_us = ceil(tiles / target->sm_count) * steps / tiles * step_us;
    if (tiling->split == NV4_SPLIT_STREAM_K)
        sm_us = 2 + fmax(steps / target->sm_count, steps / tiles / NV4_MAX_BLOCKS_PER_TILE) * step_us;
    return 3 + hypot(sm_us, weights * bytes_per_element / target->bytes_per_us) / sqrt(2);
}

double nv4_block_scaled_estimate_us(const nvfp4_problem *problem, const nv4_target *target, const nv4_tiling *tiling)
{
    nv4_product products[NV4_MAX_PRODUCTS];
    double us = 0;
    for (int i = nv4_products_of(problem, tiling, products); i-- > 0;)
        us += product_us(problem, target, tiling, &products[i]);
    return us;
}
