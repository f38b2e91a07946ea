#include "tune/reference.h"

#include "format/numbers.h"

#include <math.h>

enum { TILE = 64, TYPE_PAIRS = 64 /* as in templates/tune/common.ptx */ };

/* One part of the workload's first call. */
typedef struct job {
    nv4_workload *workload;
    int index;
    nvfp4_problem part;
    nv4_call call;
} job;

static CUdeviceptr address(const job *work, nv4_region region)
{
    return nv4_workload_address(work->workload, region, work->index, 0);
}

/* 0 for no name. */
static CUdeviceptr operand(const job *work, nvfp4_operand_name name)
{
    return name ? (uintptr_t)nv4_pointer_in(&work->call, name) : 0;
}

/* Of sum |a b|. Signed random terms cancel, so the error is far below its worst case: the truncation
 * of tensor cores comes to about 2^-24 sqrt(K) of that sum. One missing block of 16 is about 4 / K.
 * Two NVFP4 operands leave less to truncate, and every doubt about an NVFP4 intermediate becomes a whole code. */
static float tolerance(const nv4_step *step)
{
    bool feeds_fp4 = step->output.place != NV4_IN_CALL && step->output.format->block;
    return (feeds_fp4 ? 0x1p-19F : 0x1p-16F) * fmaxf(1, sqrtf((float)step->weights.columns / 16384));
}

static bool is_fp8(const job *work)
{
    return work->workload->compute == NVFP4_COMPUTE_FP8;
}

/* Of the root of sum (a b)^2, of which one missing block of 16 is about 4 / sqrt(K). The cuts of a short sum add up as
 * noise does. An input that a step or a norm made may round either way, so the reference leaves it as it is, and allows
 * for six deviations of that rounding. */
static float fp8_tolerance(const nv4_step *step)
{
    const nv4_matrix *input = &step->input;
    float cuts = 0x1p-13F * (3 * sqrtf((float)nv4_min(input->columns, NV4_FP8_CARRY)) + 32);
    return input->place == NV4_IN_CALL && !nv4_has(&step->norm.weights) ? cuts : 0.17F;
}

static nv4_side_block side_of(const job *work, const nv4_matrix *matrix)
{
    bool is_stack = matrix->batches > 1;
    return (nv4_side_block){
        .values = operand(work, matrix->values.name),
        .row_stride = matrix->values.strides.row / matrix->row_step,
        .batch_stride = is_stack ? matrix->values.strides.batch : 0,
        .scales = operand(work, matrix->scales.name),
        .scale_row_stride = matrix->scales.strides.row / matrix->row_step,
        .scale_batch_stride = is_stack ? matrix->scales.strides.batch : 0,
        .layout = matrix->scale_layout,
        .type = matrix->format->type,
    };
}

static nv4_side_block pairs_of(const job *work, const nv4_matrix *matrix, nv4_region region)
{
    int64_t row_bytes = matrix->columns * NV4_PAIR_BYTES;
    return (nv4_side_block){address(work, region), row_bytes, matrix->batches > 1 ? matrix->rows * row_bytes : 0,
                            .type = TYPE_PAIRS};
}

/* After any norm, and before any quantising. */
static nv4_side_block input_of(const job *work, const nv4_step *step)
{
    const nv4_matrix *input = &step->input;
    if (nv4_has(&step->norm.weights))
        return pairs_of(work, input, NV4_REGION_NORMALIZED_PAIRS);
    return input->place == NV4_IN_CALL ? side_of(work, input) : pairs_of(work, input, nv4_pairs_region(input));
}

/* A step's input, or else its output, whose epilogue does not divide as the quantiser does. */
static nvfp4_status round_to_fp4(const job *work, const nv4_step *step, bool is_input)
{
    const nv4_matrix *matrix = is_input ? &step->input : &step->output;
    const nvfp4_global_scale *scale = nv4_global_scales_in(&work->call, matrix);
    int64_t rows = work->part.topk ? work->workload->routed_rows : matrix->batches * matrix->rows;
    nv4_round_block p = {
        .input = is_input ? input_of(work, step) : pairs_of(work, matrix, nv4_pairs_region(matrix)),
        .pairs = address(work, is_input ? NV4_REGION_QUANTIZED_PAIRS : nv4_pairs_region(matrix)),
        .count = rows * matrix->columns / NV4_SCALE_BLOCK,
        .tokens = matrix->rows,
        .columns = matrix->columns / NV4_SCALE_BLOCK,
        .offsets = address(work, NV4_REGION_SORTED_START),
        .slots = is_input ? address(work, NV4_REGION_SORTED_SLOT) : 0,
        .factors = (uintptr_t)scale->device,
        .topk = (uint32_t)work->part.topk,
        .factor = scale->value,
        .slack = is_input ? 0 : 0x1p-20F,
    };
    return nv4_rig_for_each(work->workload->rig, NV4_RIG_ROUND_FP4, p.count, &p, sizeof p);
}

static nvfp4_status normalize(const job *work, const nv4_step *step)
{
    const nv4_matrix *input = &step->input;
    nv4_normalize_block p = {
        .pairs = address(work, NV4_REGION_NORMALIZED_PAIRS),
        .input = operand(work, input->values.name),
        .weights = operand(work, step->norm.weights.values.name),
        .count = input->batches * input->rows,
        .tokens = input->rows,
        .k = input->columns,
        .row_stride = input->values.strides.row,
        .batch_stride = input->values.strides.batch,
        .type = input->format->type,
        .scales_sums = step->norm.scales_sums,
        .margin = step->norm.scales_sums ? 0 : ((float)input->columns / 128 + 72) * 0x1p-24F,
        .addend = step->norm.adds_one,
        .eps = work->call.norm_eps,
    };
    return nv4_rig_for_each(work->workload->rig, NV4_RIG_NORMALIZE, p.count, &p, sizeof p);
}

static nvfp4_status multiply(const job *work, const nv4_step *step, const nv4_matrix *weights, const nv4_matrix *bias,
                             CUdeviceptr pairs)
{
    const nv4_router *routing = &work->part.routing;
    bool by_ids = routing->grouping == NV4_BY_IDS;
    nv4_multiply_block p = {
        .weight = side_of(work, weights),
        .input =
            step->quantizes_input ? pairs_of(work, &step->input, NV4_REGION_QUANTIZED_PAIRS) : input_of(work, step),
        .pairs = pairs,
        .tokens = work->part.experts ? work->workload->busiest_expert_rows : work->part.tokens,
        .rows = weights->rows,
        .columns = weights->columns / NV4_SCALE_BLOCK,
        .offsets = by_ids ? address(work, NV4_REGION_SORTED_START) : operand(work, routing->table.values.name),
        .slots = step->input.place == NV4_IN_CALL ? address(work, NV4_REGION_SORTED_SLOT) : 0,
        .route_weights = step->applies_route_weights ? operand(work, routing->route_weights.values.name) : 0,
        .bias = operand(work, bias->values.name),
        .bias_batch_stride = bias->values.strides.batch,
        .bias_type = nv4_has(bias) ? bias->format->type : 0,
        .row_step = (uint32_t)weights->row_step,
        .row_phase = weights->values.offset != 0,
        .topk = step->quantizes_input ? 1 : (uint32_t)work->part.topk,
        .tolerance = is_fp8(work) ? fp8_tolerance(step) : tolerance(step),
        .is_fp8 = is_fp8(work),
    };
    for (int i = 0; i < step->segment_count; i++) {
        nvfp4_global_scale scale = nv4_global_scales_in(&work->call, weights)[i];
        p.first_row = p.end_row;
        p.end_row = step->segment_ends[i];
        p.row_tiles = (uint32_t)nv4_ceil_div(p.end_row - p.first_row, TILE);
        p.factor = scale.value;
        if (p.input.type != TYPE_PAIRS)
            p.factor *= nv4_global_scales_in(&work->call, &step->input)->value;
        p.factors = (uintptr_t)scale.device;
        NV4_TRY(nv4_rig_launch(work->workload->rig, NV4_RIG_PRODUCT, p.row_tiles * nv4_ceil_div(p.tokens, TILE),
                               weights->batches, &p, sizeof p));
    }
    return NVFP4_OK;
}

static nvfp4_status launch_product(const job *work, const nv4_step *step)
{
    const nv4_matrix *output = &step->output;
    bool is_last = output->place == NV4_IN_CALL; /* the check then does the rounding */
    nv4_activate_block p = {
        .pairs = address(work, nv4_pairs_region(output)),
        .gate_pairs = nv4_has(&step->gate) ? address(work, NV4_REGION_GATE_PAIRS) : 0,
        .count = (is_last ? output->batches * output->rows : work->workload->routed_rows) * output->columns,
        .activation = step->activation->kind,
        .limit = step->activation->takes_limit ? work->call.clamp_limit : INFINITY,
        .alpha = work->call.alpha,
        .rounding = is_last || output->format->block ? NVFP4_TYPE_FP32 : output->format->type,
    };
    if (nv4_has(&step->norm.weights))
        NV4_TRY(normalize(work, step));
    if (step->quantizes_input)
        NV4_TRY(round_to_fp4(work, step, true));
    NV4_TRY(multiply(work, step, &step->weights, &step->bias, p.pairs));
    if (nv4_has(&step->gate))
        NV4_TRY(multiply(work, step, &step->gate, &step->gate_bias, p.gate_pairs));
    NV4_TRY(nv4_rig_for_each(work->workload->rig, NV4_RIG_FINISH, p.count, &p, sizeof p));
    return output->format->block ? round_to_fp4(work, step, false) : NVFP4_OK;
}

static nvfp4_status launch_combine(const job *work, const nv4_step *step)
{
    nv4_gather_block p = {
        .pairs = address(work, nv4_pairs_region(&step->output)),
        .expert_pairs = address(work, nv4_pairs_region(&step->input)),
        .places = address(work, NV4_REGION_SORTED_PLACE),
        .route_weights = step->applies_route_weights ? (uintptr_t)work->call.route_weights : 0,
        .count = step->output.rows * step->output.columns,
        .columns = step->output.columns,
        .topk = step->input.rows_per_token,
        .is_fp8 = is_fp8(work),
    };
    return nv4_rig_for_each(work->workload->rig, NV4_RIG_COMBINE, p.count, &p, sizeof p);
}

static nvfp4_status launch_convert(const job *work, const nv4_step *step)
{
    nv4_rig *rig = work->workload->rig;
    const nv4_matrix *output = &step->output;
    nv4_convert_block p = {
        .input = operand(work, step->input.values.name),
        .input_type = step->input.format->type,
        .row_stride = step->input.values.strides.row,
        .columns = output->columns / NV4_SCALE_BLOCK,
        .count = output->rows * output->columns / NV4_SCALE_BLOCK,
        .values = address(work, NV4_REGION_EXPECTED),
        .scales = address(work, NV4_REGION_EXPECTED_SCALES),
        .layout = output->scale_layout,
        .global_scale = nv4_global_scales_in(&work->call, output)->value,
    };
    nv4_buffer image = nv4_workload_span(work->workload, NV4_REGION_EXPECTED, NV4_REGION_EXPECTED_SCALES);
    NV4_TRY(nv4_rig_set(rig, image.address, NV4_POISON, image.bytes));
    NV4_TRY(nv4_rig_set(rig, p.scales, 0, (size_t)output->scales.strides.batch));
    return nv4_rig_for_each(rig, NV4_RIG_QUANTIZE, p.count, &p, sizeof p);
}

/* Random data has its largest magnitude nearly everywhere, so a larger one is planted last. It grows with the
 * tokens, and so outweighs any that was planted for fewer. */
static nvfp4_status plant_largest(const job *work, const nv4_step *step)
{
    const nv4_matrix *input = &step->input;
    size_t bytes = (size_t)input->format->bits / 8;
    float element, pair[2] = {0};
    if (input->rows == 0)
        return NVFP4_OK;
    nv4_float_store(&element, input->format->type, 0, -4 * (1 + logb((double)input->rows)));
    NV4_TRY(nvfp4_host_global_scale(&element, input->format->type, 1, pair));
    CUdeviceptr end = operand(work, input->values.name) + (CUdeviceptr)input->values.strides.batch;
    NV4_TRY(nv4_rig_upload(work->workload->rig, end - bytes, &element, bytes));
    return nv4_rig_upload(work->workload->rig, address(work, NV4_REGION_EXPECTED), pair, sizeof pair);
}

nvfp4_status nv4_reference_launch(nv4_workload *workload)
{
    static nvfp4_status (*const launchers[])(const job *, const nv4_step *) = {[NV4_PRODUCT] = launch_product,
                                                                               [NV4_COMBINE] = launch_combine,
                                                                               [NV4_CONVERT] = launch_convert,
                                                                               [NV4_MEASURE] = plant_largest};
    job work = {.workload = workload};
    for (; work.index < nv4_part_count(&workload->problem); work.index++) {
        nv4_problem_part(&workload->problem, work.index, &work.part);
        work.call = nv4_workload_part_call(workload, work.index, 0);
        for (int i = 0; i < work.part.step_count; i++)
            NV4_TRY(launchers[work.part.steps[i].kind](&work, &work.part.steps[i]));
    }
    return NVFP4_OK;
}
