#include "kernels/rows/rows.h"

#include "kernels/coefficients.h"

#include <math.h>

enum { MAX_THREADS = 512, MAX_LOADS_IN_FLIGHT = 16, NORM_INSTRUCTIONS = 40, STAGED_NORM_INSTRUCTIONS = 12 };

/* A recipe's state: the blocks along x of each kernel. */
typedef struct grids {
    int64_t tiles[NV4_MAX_KERNELS];
} grids;

static int chunk_blocks_of(const nv4_step *step)
{
    const nv4_array *input = &step->input.values;
    bool is_aligned = nv4_array_alignment(&step->weights.values) == 16 &&
                      (!nv4_has_fp4_input(step) || nv4_alignment_after(input->alignment, input->strides.batch) == 16);
    return is_aligned && step->weights.columns / NV4_SCALE_BLOCK % 2 == 0 ? 2 : 1;
}

nv4_cut nv4_cut_of(const nvfp4_problem *problem, const nv4_step *step, const int *knobs)
{
    return (nv4_cut){
        .step = step,
        .batches = problem->experts ? nv4_max(problem->tokens, 1) * problem->topk : problem->batches,
        .gated = nv4_has(&step->gate),
        .swizzled = step->weights.scale_layout == NVFP4_SCALES_SWIZZLED,
        .fp4_input = nv4_has_fp4_input(step),
        .starts_early = problem->constant_weights && !problem->experts,
        .chunk_blocks = chunk_blocks_of(step),
        .tile = knobs[NV4_ROWS_TILE],
        .threads_per_row = knobs[NV4_ROWS_THREADS_PER_ROW],
        .rows_per_thread = knobs[NV4_ROWS_PER_THREAD],
        .unroll = knobs[NV4_ROWS_UNROLL],
        .groups = knobs[NV4_ROWS_TILE] / knobs[NV4_ROWS_PER_THREAD],
    };
}

static int thread_count(const nv4_cut *cut)
{
    return (int)nv4_round_up((int64_t)cut->groups * cut->threads_per_row, NV4_WARP);
}

/* Swizzled scales deal the rows of each 128 out in another order, so the last 128 count in full. */
static int64_t tile_count(const nv4_cut *cut)
{
    const nv4_matrix *weights = &cut->step->weights;
    int64_t places = nv4_round_up(weights->rows, cut->swizzled ? NV4_SWIZZLE_ROWS / weights->row_step : 1);
    return nv4_ceil_div(places, cut->tile / (1 + cut->gated));
}

/* Enough for every load of a pass of `steps` to be in flight. */
static int registers_for(const nv4_cut *cut, int steps)
{
    int held = cut->rows_per_thread;
    if (cut->fp4_input)
        return 24 + 5 * steps * (held + 1) + 5 * held;
    if (cut->staged) {
        bool has_own_pointers = cut->step->weights.rows % (cut->tile / (1 + cut->gated)) != 0;
        int norm = cut->step->norm.scales_sums && held < 4 ? 8 : 0; /* with more rows it finds room */
        return 32 + steps * (4 * held + 16) + norm + (has_own_pointers || cut->swizzled ? 16 : 0);
    }
    int norm = cut->step->norm.scales_sums ? 4 + 16 * steps : 0;
    return 20 + steps * (5 * held + 16) + 2 * held + (cut->gated || cut->swizzled ? 8 : 0) + norm;
}

static int blocks_that_fit(const nv4_cut *cut, const nv4_target *target, int registers)
{
    if (!cut->fp4_input && !nv4_is_hopper(target))
        registers += 16;
    int warps = NV4_SM_QUARTERS * (NV4_SM_REGISTERS / NV4_SM_QUARTERS / NV4_WARP / (int)nv4_round_up(registers, 8));
    int threads = (int)nv4_min((int64_t)warps * NV4_WARP, target->sm_threads);
    return (int)nv4_min(threads / thread_count(cut), 16);
}

/* The kernel's launch bound. */
static int resident_blocks(const nv4_cut *cut, const nv4_target *target)
{
    return blocks_that_fit(cut, target, registers_for(cut, cut->unroll));
}

/* Under a bound that is far too loose, the assembler takes fewer registers than under a tight one. */
static int likely_blocks(const nv4_cut *cut, const nv4_target *target, int steps)
{
    return steps < cut->unroll ? blocks_that_fit(cut, target, registers_for(cut, steps) - 8)
                               : resident_blocks(cut, target);
}

const char *nv4_check_cut(const nv4_cut *cut, const nv4_target *target)
{
    int threads = cut->groups * cut->threads_per_row;
    if (cut->rows_per_thread > cut->tile || cut->rows_per_thread > cut->threads_per_row)
        return "rows_per_thread must not exceed tile or threads_per_row";
    if (threads % NV4_WARP != 0 || threads > MAX_THREADS)
        return "a block has tile / rows_per_thread * threads_per_row threads, which must be 32, 64, 96 ... 512";
    if (cut->rows_per_thread * cut->unroll > MAX_LOADS_IN_FLIGHT || resident_blocks(cut, target) == 0)
        return "rows_per_thread * unroll must be at most 16, and the block's loads must fit in its registers";
    return NULL;
}

const char *nv4_rows_check(const nvfp4_problem *problem, const nv4_target *target, const int *knobs)
{
    nv4_cut cut = nv4_cut_of(problem, problem->steps, knobs);
    return nv4_check_cut(&cut, target);
}

static double input_reads_of(const nv4_cut *cut)
{
    if (cut->fp4_input)
        return nv4_fit->gemv_input_reads + (cut->starts_early ? nv4_fit->early_fp4_reads : 0);
    double vectors = cut->step->norm.scales_sums ? 2 : 1; /* a norm's weights are as long as the input */
    if (cut->staged)
        return vectors * nv4_fit->staged_input_reads;
    return vectors * (nv4_fit->half_input_reads + (cut->starts_early ? nv4_fit->early_half_reads : 0));
}

static double instructions_of(const nv4_cut *cut, double steps)
{
    double held = cut->rows_per_thread;
    if (cut->staged)
        return nv4_fit->staged_prologue + steps * (nv4_fit->staged_input_step + nv4_fit->staged_row_step * held +
                                                   cut->step->norm.scales_sums * STAGED_NORM_INSTRUCTIONS);
    double step = cut->fp4_input ? nv4_fit->gemv_input_decode + 58 * held
                                 : nv4_fit->half_input_step + nv4_fit->half_row_step * held;
    return (cut->fp4_input ? nv4_fit->gemv_prologue : nv4_fit->half_prologue) + nv4_fit->gemv_row_prologue * held +
           steps * step + (cut->threads_per_row > NV4_WARP ? nv4_fit->gemv_barrier : 0) +
           (cut->step->norm.scales_sums ? NORM_INSTRUCTIONS * (steps + 1) : 0);
}

/* The time to read the weights, stretched by whatever keeps a variant from reading at full speed. */
double nv4_rows_estimate_us(const nv4_cut *cut, const nv4_target *target)
{
    double chunks = ceil((double)cut->step->weights.columns / 32);
    double steps = ceil(chunks / cut->threads_per_row);
    double passes = ceil(steps / cut->unroll);
    double blocks = (double)(tile_count(cut) * cut->batches);
    double held = cut->rows_per_thread;
    double warps = (double)thread_count(cut) / NV4_WARP;

    double read_us = blocks * cut->groups * held * chunks * 18 / target->bytes_per_us;
    read_us *= (cut->staged ? nv4_fit->staged_memory + nv4_fit->staged_short_reads / cut->threads_per_row
                            : nv4_fit->gemv_memory + nv4_fit->gemv_short_reads / cut->threads_per_row) +
               input_reads_of(cut) / held;
    if (cut->staged && steps > 1) /* a last step that only some threads take */
        read_us *= 1 + nv4_fit->staged_idle_lanes * (steps * cut->threads_per_row / chunks - 1);
    if (cut->swizzled)
        read_us *= 1 + nv4_fit->gemv_swizzled_tile / cut->tile + nv4_fit->gemv_swizzled_rows / held;
    if (!cut->fp4_input && !cut->starts_early && held > 4)
        read_us *= 1 + nv4_fit->half_tall_block;
    double instructions = instructions_of(cut, steps);
    double resident = likely_blocks(cut, target, (int)steps), blocks_per_sm = ceil(blocks / target->sm_count);
    /* A block loads and then computes, so only other blocks keep its SM reading. */
    read_us *= 1 + nv4_fit->gemv_lone_block / (resident * resident);
    double issue_us = blocks_per_sm * warps * instructions * nv4_fit->gemv_instruction / 1e4;
    double block_us = nv4_fit->gemv_latency * passes + instructions * nv4_fit->gemv_lone_instruction / 1e3;
    double waves = fmax(1, blocks / (target->sm_count * resident));
    double latency_us = block_us * (waves + nv4_fit->gemv_partial_wave * (ceil(waves) - waves));
    double launch_us = cut->fp4_input ? nv4_fit->gemv_launch
                       : cut->staged  ? nv4_fit->staged_launch
                                      : nv4_fit->half_launch;
    if (cut->starts_early) {
        /* Blocks go where the launch before has left room, and only a first pass of a first wave is loaded early. */
        double spare = fmin(fmax(resident / blocks_per_sm - 1, 0), 1);
        issue_us *= nv4_fit->early_issue + nv4_fit->early_crowding * spare;
        read_us *= nv4_fit->early_read * (1 + (waves > 1) * nv4_fit->early_lone_block / (resident * resident)) *
                   (1 + (passes > 1) * nv4_fit->early_crowded_reads * spare);
        latency_us *= nv4_fit->early_latency;
        launch_us += (passes > 1) * nv4_fit->early_passes + (waves > 1) * nv4_fit->early_waves +
                     blocks_per_sm * nv4_fit->early_block;
    }
    double busy_us =
        nv4_soft_max(nv4_soft_max(read_us, issue_us, nv4_fit->gemv_sharpness), latency_us, nv4_fit->gemv_sharpness);
    return launch_us + busy_us + nv4_fit->gemv_tail * block_us + nv4_fit->gemv_block * blocks_per_sm +
           nv4_fit->gemv_warp * warps + nv4_fit->gemv_last_pass * issue_us / (waves * passes);
}

nv4_rows_params *nv4_rows_describe(nv4_recipe *recipe, const nv4_cut *cut)
{
    const nv4_step *step = cut->step;
    const nv4_matrix *weights = &step->weights;
    nv4_kernel_spec *kernel = &recipe->kernels[recipe->kernel_count - 1];
    ((grids *)recipe->state.bytes)->tiles[recipe->kernel_count - 1] = tile_count(cut);
    kernel->threads = thread_count(cut);
    kernel->min_blocks = resident_blocks(cut, &recipe->target);

    nv4_values *values = &kernel->values;
    nv4_set_number(values, "tile", cut->tile);
    nv4_set_number(values, "threads_per_row", cut->threads_per_row);
    nv4_set_number(values, "rows_per_thread", cut->rows_per_thread);
    nv4_set_number(values, "unroll", cut->unroll);
    nv4_set_number(values, "staged", cut->staged);
    nv4_set_number(values, "chunk_blocks", cut->chunk_blocks);
    nv4_set_number(values, "weight_scale_alignment", nv4_array_alignment(&weights->scales));
    nv4_describe_weights(values, weights);

    nv4_rows_params *ready = nv4_rows_params_of(kernel);
    nv4_bind_array(kernel, &ready->weights, &weights->values);
    nv4_bind_array(kernel, &ready->weight_scales, &weights->scales);
    nv4_bind_array(kernel, &ready->gate_weights, &step->gate.values);
    nv4_bind_array(kernel, &ready->gate_scales, &step->gate.scales);
    nv4_bind_values(recipe, kernel, &ready->input, &step->input);
    nv4_bind_array(kernel, &ready->input_scales, &step->input.scales);
    nv4_bind_global_scales(kernel, &ready->input_global_scale, &step->input, 1);
    nv4_bind_values(recipe, kernel, &ready->output, &step->output);
    nv4_describe_finish(kernel, &ready->finish, step);
    return ready;
}

nvfp4_status nv4_rows_launch(const nv4_recipe *recipe, int kernel, const nv4_call *call, const nv4_launcher *launcher,
                             int64_t batches)
{
    return nv4_launch_bound(recipe, kernel, call, launcher, ((const grids *)recipe->state.bytes)->tiles[kernel],
                            batches);
}
