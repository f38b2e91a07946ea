#include "kernels/rows/rows.h"

#include "kernels/coefficients.h"

#include <math.h>

enum { MAX_THREADS = 512, MAX_LOADS_IN_FLIGHT = 16 };

int nv4_rows_chunk_blocks(const nvfp4_problem *problem, int64_t k, nv4_strides weights)
{
    return k % 32 == 0 && nv4_row_alignment(problem->alignment, weights) == 16 ? 2 : 1;
}

nv4_rows nv4_rows_of(const nvfp4_problem *problem, const int *knobs)
{
    nv4_layout layout = nv4_problem_layout(problem, 1);
    nv4_rows rows = {
        .rows = problem->rows,
        .k = problem->k,
        .batches = problem->experts ? nv4_max(problem->tokens, 1) * problem->topk : problem->batches,
        .weights = layout.weights,
        .scales = layout.weight_scales,
        .gated = problem->gated,
        .swizzled = problem->weight_scale_layout == NVFP4_SCALES_SWIZZLED,
        .fp4_input = problem->input_type == NVFP4_TYPE_FP4,
        .chunk_blocks = nv4_rows_chunk_blocks(problem, problem->k, layout.weights),
        .tile = knobs[NV4_ROWS_TILE],
        .threads_per_row = knobs[NV4_ROWS_THREADS_PER_ROW],
        .rows_per_thread = knobs[NV4_ROWS_PER_THREAD],
        .unroll = knobs[NV4_ROWS_UNROLL],
        .groups = knobs[NV4_ROWS_TILE] / knobs[NV4_ROWS_PER_THREAD],
    };
    if (rows.fp4_input && nv4_alignment_after(problem->alignment, layout.input.batch) < 16)
        rows.chunk_blocks = 1;
    return rows;
}

static int thread_count(const nv4_rows *rows)
{
    return (int)nv4_round_up((int64_t)rows->groups * rows->threads_per_row, NV4_WARP);
}

/* Swizzled scales deal the rows of each 128 out in another order, so the last 128 count in full. */
int64_t nv4_rows_tiles(const nv4_rows *rows)
{
    return nv4_ceil_div(rows->swizzled ? nv4_round_up(rows->rows, 128) : rows->rows, rows->tile / (1 + rows->gated));
}

/* Enough for every load of a pass of `steps` to be in flight. */
static int registers_for(const nv4_rows *rows, int steps)
{
    int held = rows->rows_per_thread;
    if (rows->fp4_input)
        return 24 + 5 * steps * (held + 1) + 5 * held;
    return 20 + steps * (5 * held + 16) + 2 * held + (rows->gated || rows->swizzled ? 8 : 0);
}

static int blocks_that_fit(const nv4_rows *rows, const nv4_target *target, int registers)
{
    if (!rows->fp4_input && !nv4_is_hopper(target))
        registers += 16;
    int warps = 4 * (NV4_SM_REGISTERS / 4 / NV4_WARP / (int)nv4_round_up(registers, 8));
    int threads = (int)nv4_min((int64_t)warps * NV4_WARP, target->sm_threads);
    return (int)nv4_min(threads / thread_count(rows), 16);
}

/* The kernel's launch bound. */
static int resident_blocks(const nv4_rows *rows, const nv4_target *target)
{
    return blocks_that_fit(rows, target, registers_for(rows, rows->unroll));
}

/* Under a bound that is far too loose, the assembler takes fewer registers than under a tight one. */
static int likely_blocks(const nv4_rows *rows, const nv4_target *target, int steps)
{
    return steps < rows->unroll ? blocks_that_fit(rows, target, registers_for(rows, steps) - 8)
                                : resident_blocks(rows, target);
}

const char *nv4_rows_check(const nvfp4_problem *problem, const nv4_target *target, const int *knobs)
{
    nv4_rows rows = nv4_rows_of(problem, knobs);
    int threads = rows.groups * rows.threads_per_row;
    if (rows.rows_per_thread > rows.tile || rows.rows_per_thread > rows.threads_per_row)
        return "rows_per_thread must not exceed tile or threads_per_row";
    if (threads % NV4_WARP != 0 || threads > MAX_THREADS)
        return "a block has tile / rows_per_thread * threads_per_row threads, which must be 32, 64, 96 ... 512";
    if (rows.rows_per_thread * rows.unroll > MAX_LOADS_IN_FLIGHT || resident_blocks(&rows, target) == 0)
        return "rows_per_thread * unroll must be at most 16, and the block's loads must fit in its registers";
    return NULL;
}

/* The time to read the weights, stretched by whatever keeps a variant from reading at full speed. */
double nv4_rows_estimate_us(const nv4_rows *rows, const nv4_target *target)
{
    double chunks = ceil((double)rows->k / 32);
    double steps = ceil(chunks / rows->threads_per_row);
    double passes = ceil(steps / rows->unroll);
    double blocks = (double)(nv4_rows_tiles(rows) * rows->batches);
    double held = rows->rows_per_thread;
    double warps = (double)thread_count(rows) / NV4_WARP;

    double read_us = blocks * rows->groups * held * chunks * 18 / target->bytes_per_us;
    double input_reads = rows->fp4_input ? nv4_fit->gemv_input_reads : nv4_fit->half_input_reads;
    read_us *= nv4_fit->gemv_memory + nv4_fit->gemv_short_reads / rows->threads_per_row + input_reads / held;
    if (rows->swizzled)
        read_us *= 1 + nv4_fit->gemv_swizzled_tile / rows->tile + nv4_fit->gemv_swizzled_rows / held;
    double step = rows->fp4_input ? nv4_fit->gemv_input_decode + 58 * held
                                  : nv4_fit->half_input_step + nv4_fit->half_row_step * held;
    double instructions = (rows->fp4_input ? nv4_fit->gemv_prologue : nv4_fit->half_prologue) +
                          nv4_fit->gemv_row_prologue * held + steps * step +
                          (rows->threads_per_row > NV4_WARP ? nv4_fit->gemv_barrier : 0);
    double resident = likely_blocks(rows, target, (int)steps), blocks_per_sm = ceil(blocks / target->sm_count);
    /* A block loads and then computes, so only other blocks keep its SM reading. */
    read_us *= 1 + nv4_fit->gemv_lone_block / (resident * resident);
    double issue_us = blocks_per_sm * warps * instructions * nv4_fit->gemv_instruction / 1e4;
    double block_us = nv4_fit->gemv_latency * passes + instructions * nv4_fit->gemv_lone_instruction / 1e3;
    double waves = fmax(1, blocks / (target->sm_count * resident));
    double latency_us = block_us * (waves + nv4_fit->gemv_partial_wave * (ceil(waves) - waves));
    double busy_us =
        nv4_soft_max(nv4_soft_max(read_us, issue_us, nv4_fit->gemv_sharpness), latency_us, nv4_fit->gemv_sharpness);
    double launch_us = rows->fp4_input ? nv4_fit->gemv_launch : nv4_fit->half_launch;
    return launch_us + busy_us + nv4_fit->gemv_tail * block_us + nv4_fit->gemv_block * blocks_per_sm +
           nv4_fit->gemv_warp * warps + nv4_fit->gemv_last_pass * issue_us / (waves * passes);
}

void nv4_rows_describe(const nv4_rows *rows, const nvfp4_problem *problem, const nv4_target *target,
                       nv4_kernel_spec *kernel)
{
    kernel->threads = thread_count(rows);
    kernel->min_blocks = resident_blocks(rows, target);

    nv4_values *values = &kernel->values;
    nv4_set_number(values, "tile", rows->tile);
    nv4_set_number(values, "threads_per_row", rows->threads_per_row);
    nv4_set_number(values, "rows_per_thread", rows->rows_per_thread);
    nv4_set_number(values, "unroll", rows->unroll);
    nv4_set_number(values, "rows", rows->rows);
    nv4_set_number(values, "k", rows->k);
    nv4_set_number(values, "gated", rows->gated);
    nv4_set_number(values, "chunk_blocks", rows->chunk_blocks);
    nv4_set_number(values, "weights_swizzled", rows->swizzled);
    nv4_set_number(values, "weight_scale_alignment", nv4_row_alignment(problem->scale_alignment, rows->scales));
    nv4_set_number(values, "weight_row_stride", rows->weights.row);
    nv4_set_number(values, "weight_batch_stride", rows->weights.batch);
    nv4_set_number(values, "weight_scale_row_stride", rows->scales.row);
    nv4_set_number(values, "weight_scale_batch_stride", rows->scales.batch);
}
