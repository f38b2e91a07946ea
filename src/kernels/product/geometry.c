/* A block's widths, shared memory and registers. */
#include "kernels/product/tiling.h"

#include "kernels/product/params.h"

enum { TOKEN_BLOCK = 8 };

/* Shared memory. */
enum {
    FP4_SLICE_BYTES = NV4_SLICE / 2,
    HALF_SLICE_BYTES = NV4_SLICE * NV4_HALF_BYTES,
    SCALE_SLICE_BYTES = NV4_SLICE / NV4_SCALE_BLOCK,
    BANK_CYCLE_BYTES = 128,
    TMA_SWIZZLE_PERIOD = 1024,
    BARRIER_BYTES = 8,
    RESERVED_SHARED = 1024, /* by the driver, for each block */
};

/* What a consumer needs beside its sums and the input, as read from the assembler's reports. */
enum {
    WGMMA_REGISTERS = 24,       /* the assembler keeps wgmma's operands out of the first ones */
    WGMMA_BLOCK_REGISTERS = 32, /* for each row block: it gives every round's operands their own */
    MMA_REGISTERS = 30,
    MMA_BLOCK_REGISTERS = 20,
    LINE_REGISTERS = 8, /* to walk a line of groups or shared tiles */
    OFF_HOPPER_REGISTERS = 24,
    FRAGMENT_REGISTERS = 8, /* of a row block, in flight where a loop that does not drain jumps back */
    PRODUCER_LEAST_REGISTERS = 40,
    PRODUCER_EASY_REGISTERS = 56,
    PRODUCER_PEAK_REGISTERS = 64,
    FEW_SUMS = 32,
    REGISTER_STEP = 8,
};

/* Each width is a main loop of its own, so they must be few. */
static int most_widths(const nv4_tiling *tiling)
{
    return tiling->wgmma ? 8 : 4;
}

static void choose_ragged_widths(const nv4_tiling *tiling, nv4_geometry *geometry)
{
    int tokens = tiling->tokens;
    /* The finest step that keeps the loops few and divides the tile. */
    geometry->width_step = tokens <= 32 ? 8 : tokens <= 16 * most_widths(tiling) || tokens % 32 ? 16 : 32;
    geometry->narrowest = tiling->wgmma && tokens >= 64 ? 32 : geometry->width_step;
}

/* Only the widths that the counts of the problem's bucket can use. The time to assemble a kernel grows
 * with the sum of its widths. */
static void choose_dense_widths(const nv4_product *product, const nv4_tiling *tiling, nv4_geometry *geometry)
{
    enum { MOST_LOOPS = 4, MOST_WIDTH_SUM = 768 };
    nv4_counts served = product->served;
    int64_t bands = nv4_ceil_div(served.most, tiling->tokens);
    int widest = (int)nv4_round_up(nv4_ceil_div(served.most, bands), TOKEN_BLOCK);
    int64_t least = nv4_ceil_div(served.least, nv4_ceil_div(served.least, widest));
    int64_t next_bands = nv4_ceil_div(served.least, widest) + 1;
    if (next_bands <= bands)
        least = nv4_min(least, widest * (next_bands - 1) / next_bands + 1);
    int blocks = (widest - (int)least) / TOKEN_BLOCK + 1;
    int step = (int)nv4_ceil_div(blocks, nv4_min(MOST_LOOPS, MOST_WIDTH_SUM / widest));
    geometry->tokens = widest;
    geometry->width_step = step * TOKEN_BLOCK;
    geometry->narrowest = widest - (blocks - 1) / step * geometry->width_step;
}

static void choose_widths(const nv4_product *product, const nv4_tiling *tiling, nv4_geometry *geometry)
{
    geometry->tokens = geometry->width_step = geometry->narrowest = tiling->tokens;
    if (!tiling->fixed_width && nv4_is_ragged(product))
        choose_ragged_widths(tiling, geometry);
    else if (!tiling->fixed_width)
        choose_dense_widths(product, tiling, geometry);
    geometry->input_rows = geometry->tokens;
    if (!tiling->wgmma && tiling->tokens == 8 && !nv4_is_ragged(product))
        while (geometry->input_rows / 2 >= product->max_tokens)
            geometry->input_rows /= 2;

    /* In units of 8 tokens. Below it a step waits for its decode, or for a short ring's copies. */
    enum { WGMMA_DECODE_COST = 11, COPY_LATENCY_ROWS = 4800, FEWEST_RING_ROWS = 128, MMA_DECODE_COST = 2 };
    int ring_rows = (tiling->stages - 1) * tiling->tile * geometry->slices;
    int64_t copy_cost = COPY_LATENCY_ROWS / nv4_max(ring_rows, FEWEST_RING_ROWS);
    geometry->least_cost = tiling->wgmma ? (int)nv4_max(WGMMA_DECODE_COST, copy_cost) : MMA_DECODE_COST;
    geometry->fixed_cost = tiling->wgmma ? 1 : 3; /* its barriers, and the decode that mma.sync cannot hide */
}

static void lay_out_shared(const nv4_product *product, const nv4_tiling *tiling, nv4_geometry *geometry)
{
    int matrices = product->gated ? 2 : 1, slices = geometry->slices;
    int input_bytes = product->fp4_input ? FP4_SLICE_BYTES : tiling->fp8 ? NV4_SLICE : HALF_SLICE_BYTES;
    geometry->weights_at = (int)nv4_round_up((int64_t)geometry->input_rows * slices * input_bytes, BANK_CYCLE_BYTES);
    geometry->weight_tile_bytes = geometry->tile_rows * slices * FP4_SLICE_BYTES;
    geometry->scales_at = geometry->weights_at + matrices * geometry->weight_tile_bytes;
    int scale_pitch = (slices + geometry->pairs_scales) * SCALE_SLICE_BYTES;
    geometry->scale_tile_bytes = (int)nv4_round_up((int64_t)geometry->tile_rows * scale_pitch, BANK_CYCLE_BYTES);
    geometry->input_scales_at = geometry->scales_at + matrices * geometry->scale_tile_bytes;
    int end = geometry->input_scales_at + (product->fp4_input ? geometry->input_rows * slices * SCALE_SLICE_BYTES : 0);
    geometry->stage_bytes = (int)nv4_round_up(end, tiling->multiplier->encode ? TMA_SWIZZLE_PERIOD : BANK_CYCLE_BYTES);

    /* A cluster's block has one tile, so its sums can take the place of the stages. */
    int ring_bytes = tiling->stages * geometry->stage_bytes;
    int held_tokens = (int)nv4_round_up(geometry->tokens, (int64_t)TOKEN_BLOCK * geometry->cluster);
    int reduce_bytes =
        tiling->k_warps * geometry->cluster > 1 ? tiling->k_warps * tiling->tile * held_tokens * (int)sizeof(float) : 0;
    geometry->reduce_at = geometry->cluster > 1 ? 0 : ring_bytes;
    geometry->barriers_at = (int)nv4_max(ring_bytes, geometry->reduce_at + reduce_bytes);
    /* "Full" and "empty" for each stage, and one for a cluster's sums. */
    geometry->shared_bytes = geometry->barriers_at + BARRIER_BYTES * (2 * tiling->stages + 1);
}

static int register_limit(int warps)
{
    int per_thread = NV4_SM_REGISTERS / NV4_SM_QUARTERS / NV4_WARP / (int)nv4_ceil_div(warps, NV4_SM_QUARTERS);
    return (int)nv4_min(per_thread / REGISTER_STEP * REGISTER_STEP, NV4_MAX_THREAD_REGISTERS);
}

static bool blocks_fit(const nv4_geometry *geometry, const nv4_target *target, int count)
{
    int warps = count * geometry->threads / NV4_WARP;
    return count * (geometry->shared_bytes + RESERVED_SHARED) <= target->sm_shared &&
           count * geometry->threads <= target->sm_threads &&
           nv4_max(geometry->registers, PRODUCER_PEAK_REGISTERS) <= register_limit(warps);
}

int nv4_even_padding(const nv4_geometry *geometry, const nv4_target *target, int64_t blocks)
{
    int size = geometry->cluster * geometry->team;
    for (int share = 1; share <= geometry->blocks_per_sm; share++)
        if (blocks <= (int64_t)size * nv4_resident_clusters(target, size, share))
            return (int)nv4_max(target->sm_shared / (share + 1) - geometry->shared_bytes, 0);
    return 0;
}

/* The producers' warpgroup hands over what it can spare. Returns what a consumer then has. */
static int move_registers(nv4_geometry *geometry, int each, int needed)
{
    int groups = geometry->consumer_warps / NV4_WARPGROUP_WARPS, all = each * (groups + 1);
    int kept = groups * needed + PRODUCER_EASY_REGISTERS <= all ? PRODUCER_EASY_REGISTERS : PRODUCER_LEAST_REGISTERS;
    int given = (int)nv4_min((all - kept) / groups, NV4_MAX_THREAD_REGISTERS) / REGISTER_STEP * REGISTER_STEP;
    geometry->producer_registers = (int)nv4_min(all - groups * given, PRODUCER_PEAK_REGISTERS);
    return geometry->consumer_registers = given;
}

/* The main loop does without these, but the rest of the kernel would spill. */
static int registers_outside_loop(const nv4_product *product, const nv4_tiling *tiling, const nv4_target *target,
                                  int sharing)
{
    int for_groups = nv4_is_ragged(product) ? 2 * REGISTER_STEP : 0;
    if (!tiling->wgmma)
        return nv4_is_hopper(target) ? 0 : REGISTER_STEP + sharing + product->gated * for_groups;
    int next_entry = product->schedule == NV4_SORTED && tiling->tokens >= 128 ? REGISTER_STEP : 0;
    return (sharing ? sharing + product->gated * REGISTER_STEP : REGISTER_STEP + next_entry) +
           (tiling->row_blocks - 1) * for_groups;
}

static void count_registers(const nv4_product *product, const nv4_tiling *tiling, const nv4_target *target,
                            nv4_geometry *geometry)
{
    int sums = tiling->row_blocks * NV4_BLOCK_ROWS * geometry->tokens / NV4_WARP;
    geometry->registers = WGMMA_REGISTERS + sums + WGMMA_BLOCK_REGISTERS * tiling->row_blocks;
    if (!tiling->wgmma) {
        /* An NVFP4 input is held for a whole slice, with its scales; a 16-bit one only for a round. */
        int input = product->fp4_input ? geometry->tokens : geometry->tokens / 4;
        int schedule = nv4_is_ragged(product) || tiling->split == NV4_SPLIT_STREAM_K ? LINE_REGISTERS : 0;
        int off_hopper = nv4_is_hopper(target) ? 0 : OFF_HOPPER_REGISTERS;
        geometry->registers =
            MMA_REGISTERS + sums + MMA_BLOCK_REGISTERS * tiling->row_blocks + input + schedule + off_hopper;
    }
    if (tiling->fp8) {
        nv4_lay_out_fp8(geometry, target, product->k, sums);
        geometry->registers += geometry->fp8.registers;
    }
    if (tiling->reshape)
        tiling->reshape(tiling, geometry);

    int warps = geometry->threads / NV4_WARP;
    int available = register_limit(warps);
    int sharing = tiling->split == NV4_SPLIT_STREAM_K ? 2 * LINE_REGISTERS : 0;
    int wanted = geometry->registers + registers_outside_loop(product, tiling, target, sharing);
    int more_loops = (geometry->tokens - geometry->narrowest) / geometry->width_step;
    int undrained = geometry->registers + (more_loops + 1) * FRAGMENT_REGISTERS * tiling->row_blocks;
    /* Several loops that only just fit take twice as long to assemble. Four warpgroups would gain too few. */
    bool is_tight = more_loops > 0 && undrained + sharing > available && !nv4_is_ragged(product) &&
                    geometry->consumer_warps < NV4_MAX_CONSUMER_WARPS;
    bool wants_more = (wanted > available || is_tight) && !target->lacks_nvrtc;
    /* With a residual on top of stream-K, the consumers have more need of the last registers than the producers. */
    int needed = product->has_residual && sharing ? undrained + sharing + REGISTER_STEP : geometry->registers;
    if (tiling->wgmma && available < NV4_MAX_THREAD_REGISTERS && (geometry->registers >= available || wants_more))
        available = move_registers(geometry, available, needed);
    if (geometry->registers > available || geometry->shared_bytes > target->block_shared)
        return;
    int most = NV4_MAX_BLOCKS_PER_SM;
    bool more_fit = blocks_fit(geometry, target, most);
    geometry->blocks_per_sm = more_fit ? most : 1;
    if (more_fit && tiling->wgmma)
        available = register_limit(most * warps);
    geometry->may_spill = tiling->k_warps * tiling->row_blocks >= 32 || wanted > available;
    geometry->drains = more_loops > 0 && (nv4_is_ragged(product) || undrained + product->gated * sharing > available);
    int64_t spare = available - nv4_max(wanted, geometry->drains ? 0 : undrained + sharing);
    bool has_room = sums <= FEW_SUMS || (tiling->wgmma && spare >= REGISTER_STEP * tiling->row_blocks);
    geometry->early_factors = has_room && !nv4_is_by_experts(product);
}

nv4_geometry nv4_geometry_of(const nv4_product *product, const nv4_tiling *knobs, const nv4_target *target)
{
    const nv4_tiling own = nv4_tiling_for(product, knobs), *tiling = &own;
    nv4_geometry geometry = {
        .row_warps = tiling->tile / (NV4_BLOCK_ROWS * tiling->row_blocks),
        .tile_rows = product->gated ? tiling->tile / 2 : tiling->tile,
        .slices = tiling->k_warps * tiling->depth,
        .cluster = (int)nv4_max(tiling->split, 1),
        .team = product->gathers ? 1 : (int)nv4_max(tiling->team, 1), /* only TMA can multicast */
    };
    geometry.team_rows = geometry.tile_rows * geometry.team;
    geometry.consumer_warps = geometry.row_warps * tiling->k_warps;
    geometry.threads = (geometry.consumer_warps + NV4_PRODUCER_WARPS) * NV4_WARP;
    choose_widths(product, tiling, &geometry);
    nv4_geometry paired = geometry;
    lay_out_shared(product, tiling, &geometry);
    count_registers(product, tiling, target, &geometry);
    /* A short product's rows of scales share their lines, so L1 serves them well. */
    if (tiling->multiplier->takes_fp4 || geometry.slices > 1 || !product->has_aligned_scales || product->is_short)
        return geometry;
    paired.pairs_scales = true;
    lay_out_shared(product, tiling, &paired);
    count_registers(product, tiling, target, &paired);
    return paired.blocks_per_sm == geometry.blocks_per_sm && paired.may_spill == geometry.may_spill ? paired : geometry;
}

int nv4_step_cost(const nv4_geometry *geometry, int width)
{
    return (int)nv4_max(width / TOKEN_BLOCK, geometry->least_cost) + geometry->fixed_cost;
}

int64_t nv4_steps(const nv4_geometry *geometry, int64_t k)
{
    return nv4_ceil_div(k, (int64_t)NV4_SLICE * geometry->slices);
}

int64_t nv4_least_quota(const nv4_product *product, const nv4_geometry *geometry)
{
    int cost = nv4_is_ragged(product) ? nv4_step_cost(geometry, geometry->tokens) : 1;
    return cost * nv4_ceil_div(nv4_steps(geometry, product->k), NV4_MAX_BLOCKS_PER_TILE);
}
