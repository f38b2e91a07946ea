/* GEMV with NVFP4 on both sides, on the integer units: templates/gemv.ptx. */
#include "kernels/coefficients.h"
#include "kernels/families.h"
#include "kernels/spec.h"

#include <math.h>

enum { TILE, THREADS_PER_ROW, ROWS_PER_THREAD, UNROLL };
enum { MAX_THREADS = 512, MAX_LOADS_IN_FLIGHT = 16 };

static const nv4_knob knobs[] = {
    NV4_KNOB("tile", 1, 2, 4, 8, 16, 32, 64, 128),
    NV4_KNOB("threads_per_row", 4, 8, 16, 32, 64, 96, 128, 160, 192, 224, 256),
    NV4_KNOB("rows_per_thread", 1, 2, 4, 8),
    NV4_KNOB("unroll", 1, 2, 4),
};

typedef struct gemv_params {
    const void *weights, *weight_scales, *input, *input_scales;
    void *output;
    nvfp4_global_scale weight_global_scale, input_global_scale;
} gemv_params;

static int thread_count(const int *knob)
{
    return knob[TILE] / knob[ROWS_PER_THREAD] * knob[THREADS_PER_ROW];
}

/* Swizzled scales deal the rows of each 128 out in another order, so the last 128 count in full. */
static int64_t row_tiles(const nvfp4_problem *problem, const int *knob)
{
    bool swizzled = problem->weight_scale_layout == NVFP4_SCALES_SWIZZLED;
    return nv4_ceil_div(swizzled ? nv4_round_up(problem->rows, 128) : problem->rows, knob[TILE]);
}

static int chunk_blocks(const nvfp4_problem *problem, const nv4_layout *layout)
{
    bool wide = problem->k % 32 == 0 && nv4_row_alignment(problem->alignment, layout->weights) == 16 &&
                nv4_alignment_after(problem->alignment, layout->input.batch) == 16;
    return wide ? 2 : 1;
}

/* Enough for every load of a pass to be in flight, and few enough to leave many warps on an SM. */
static int resident_blocks(const nv4_target *target, const int *knob)
{
    int rows = knob[ROWS_PER_THREAD];
    int registers = (int)nv4_round_up(24 + 5 * knob[UNROLL] * (rows + 1) + 5 * rows, 8);
    int warps = 4 * (NV4_SM_REGISTERS / 4 / NV4_WARP / registers);
    int threads = (int)nv4_min((int64_t)warps * NV4_WARP, target->sm_threads);
    return (int)nv4_min(threads / thread_count(knob), 16);
}

static const char *takes(const nvfp4_problem *problem, const nv4_target *target)
{
    (void)target;
    if ((problem->op != NV4_OP_GEMV && problem->op != NV4_OP_GEMM) || problem->tokens != 1)
        return "it takes only a GEMV, or a GEMM with m=1";
    if (problem->input_type != NVFP4_TYPE_FP4)
        return "it takes only an fp4 input";
    if (problem->has_bias || problem->activation != NVFP4_ACTIVATION_NONE || problem->segment_count > 1)
        return "it has no bias, activation or segments";
    return NULL;
}

static const char *check(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    (void)problem;
    if (knob[ROWS_PER_THREAD] > knob[TILE] || knob[ROWS_PER_THREAD] > knob[THREADS_PER_ROW])
        return "rows_per_thread must not exceed tile or threads_per_row";
    if (thread_count(knob) % NV4_WARP != 0 || thread_count(knob) > MAX_THREADS)
        return "a block has tile / rows_per_thread * threads_per_row threads, which must be 32, 64, 96 ... 512";
    if (knob[ROWS_PER_THREAD] * knob[UNROLL] > MAX_LOADS_IN_FLIGHT || resident_blocks(target, knob) == 0)
        return "rows_per_thread * unroll must be at most 16, and the block's loads must fit in its registers";
    return NULL;
}

/* The time to read the weights, stretched by whatever keeps a variant from reading at full speed. */
static double estimate_us(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    double chunks = ceil((double)problem->k / 32);
    double steps = ceil(chunks / knob[THREADS_PER_ROW]);
    double passes = ceil(steps / knob[UNROLL]);
    double blocks = (double)(row_tiles(problem, knob) * problem->batches);
    double rows = knob[ROWS_PER_THREAD];
    double warps = (double)thread_count(knob) / NV4_WARP;
    bool swizzled = problem->weight_scale_layout == NVFP4_SCALES_SWIZZLED;

    double read_us = (double)(problem->rows * problem->batches) * chunks * 18 / target->bytes_per_us;
    read_us *=
        nv4_fit->gemv_memory + nv4_fit->gemv_short_reads / knob[THREADS_PER_ROW] + nv4_fit->gemv_input_reads / rows;
    if (swizzled)
        read_us *= 1 + nv4_fit->gemv_swizzled_tile / knob[TILE] + nv4_fit->gemv_swizzled_rows / rows;
    double instructions = nv4_fit->gemv_prologue + nv4_fit->gemv_row_prologue * rows +
                          steps * (nv4_fit->gemv_input_decode + 58 * rows) +
                          (knob[THREADS_PER_ROW] > NV4_WARP ? nv4_fit->gemv_barrier : 0);
    double resident = resident_blocks(target, knob), blocks_per_sm = ceil(blocks / target->sm_count);
    /* A block loads and then computes, so only other blocks keep its SM reading. */
    read_us *= 1 + nv4_fit->gemv_lone_block / (resident * resident);
    double issue_us = blocks_per_sm * warps * instructions * nv4_fit->gemv_instruction / 1e4;
    double block_us = nv4_fit->gemv_latency * passes + instructions * nv4_fit->gemv_lone_instruction / 1e3;
    double waves = fmax(1, blocks / (target->sm_count * resident));
    double latency_us = block_us * (waves + nv4_fit->gemv_partial_wave * (ceil(waves) - waves));
    double busy_us =
        nv4_soft_max(nv4_soft_max(read_us, issue_us, nv4_fit->gemv_sharpness), latency_us, nv4_fit->gemv_sharpness);
    return nv4_fit->gemv_launch + busy_us + nv4_fit->gemv_tail * block_us + nv4_fit->gemv_block * blocks_per_sm +
           nv4_fit->gemv_warp * warps + nv4_fit->gemv_last_pass * issue_us / (waves * passes);
}

static void prepare(nv4_recipe *recipe)
{
    const nvfp4_problem *problem = &recipe->problem;
    const int *knob = recipe->variant.knobs;
    nv4_layout layout = nv4_problem_layout(problem, 1);

    nv4_kernel_spec *kernel = nv4_add_kernel(recipe, "nvfp4_gemv", "gemv.ptx");
    kernel->threads = thread_count(knob);
    kernel->min_blocks = resident_blocks(&recipe->target, knob);
    kernel->param_bytes = sizeof(gemv_params);
    if (knob[THREADS_PER_ROW] > NV4_WARP)
        kernel->shared_bytes = kernel->threads / NV4_WARP * knob[ROWS_PER_THREAD] * (int)sizeof(float);

    nv4_values *values = &kernel->values;
    for (int i = 0; i < NV4_COUNT(knobs); i++)
        nv4_set_number(values, knobs[i].name, knob[i]);
    nv4_set_word(values, "dot_file", "gemv/dot_dp4a.ptx");
    nv4_set_number(values, "rows", problem->rows);
    nv4_set_number(values, "k", problem->k);
    nv4_set_number(values, "chunk_blocks", chunk_blocks(problem, &layout));
    nv4_set_word(values, "output_type", nv4_type_name(problem->output_type));
    nv4_set_number(values, "weights_swizzled", problem->weight_scale_layout == NVFP4_SCALES_SWIZZLED);
    nv4_set_number(values, "input_swizzled", problem->input_scale_layout == NVFP4_SCALES_SWIZZLED);
    nv4_set_number(values, "weight_scale_alignment", nv4_row_alignment(problem->scale_alignment, layout.weight_scales));
    nv4_set_number(values, "input_scale_alignment",
                   nv4_alignment_after(problem->scale_alignment, layout.input_scales.batch));
    nv4_set_number(values, "weight_row_stride", layout.weights.row);
    nv4_set_number(values, "weight_batch_stride", layout.weights.batch);
    nv4_set_number(values, "weight_scale_row_stride", layout.weight_scales.row);
    nv4_set_number(values, "weight_scale_batch_stride", layout.weight_scales.batch);
    nv4_set_number(values, "input_batch_stride", layout.input.batch);
    nv4_set_number(values, "input_scale_batch_stride", layout.input_scales.batch);
    nv4_set_number(values, "output_batch_stride", layout.output.batch);
    NV4_SET_OFFSET(values, gemv_params, weights);
    NV4_SET_OFFSET(values, gemv_params, weight_scales);
    NV4_SET_OFFSET(values, gemv_params, input);
    NV4_SET_OFFSET(values, gemv_params, input_scales);
    NV4_SET_OFFSET(values, gemv_params, output);
    NV4_SET_OFFSET(values, gemv_params, weight_global_scale);
    NV4_SET_OFFSET(values, gemv_params, input_global_scale);
}

static nvfp4_status run(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher)
{
    gemv_params params = {
        .weights = call->weights.values,
        .weight_scales = call->weights.scales,
        .input = call->input,
        .input_scales = call->input_scales,
        .output = call->output,
        .weight_global_scale = call->weights.global_scale[0],
        .input_global_scale = call->input_global_scale,
    };
    nv4_launch launch = {
        .grid = {(uint32_t)row_tiles(&recipe->problem, recipe->variant.knobs), (uint32_t)recipe->problem.batches, 1},
        .params = &params,
    };
    return launcher->launch(launcher, &launch);
}

const nv4_family nv4_gemv_family = {
    .name = "gemv",
    .knobs = knobs,
    .knob_count = NV4_COUNT(knobs),
    .takes = takes,
    .check = check,
    .estimate_us = estimate_us,
    .prepare = prepare,
    .run = run,
};
