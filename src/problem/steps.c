/* The lowering: the only place that knows what each operation is made of. It fills the steps field by
 * field, so that equal problems have equal bytes. */
#include "problem/problem.h"

#include <string.h>

enum { FULL_ALIGNMENT = 16 };

static const nv4_strides packed = {NVFP4_PACKED, NVFP4_PACKED};

typedef struct names {
    nvfp4_operand_name values, scales, global_scale, bias;
} names;

#define NAMES(values, prefix, bias)                                                                          \
    {                                                                                                        \
        NVFP4_OPERAND_##values, NVFP4_OPERAND_##prefix##_SCALES, NVFP4_OPERAND_##prefix##_GLOBAL_SCALE, bias \
    }

static const names input_names = NAMES(INPUT, INPUT, 0);
static const names output_names = NAMES(OUTPUT, OUTPUT, 0);
static const names weight_names = NAMES(WEIGHTS, WEIGHT, NVFP4_OPERAND_BIAS);
static const names gate_names = NAMES(GATE_WEIGHTS, GATE, NVFP4_OPERAND_GATE_BIAS);
static const names up_names = NAMES(UP_WEIGHTS, UP, NVFP4_OPERAND_UP_BIAS);
static const names down_names = NAMES(DOWN_WEIGHTS, DOWN, NVFP4_OPERAND_DOWN_BIAS);

static void set_shape(nv4_matrix *matrix, nvfp4_type type, int64_t batches, int64_t rows, int64_t columns)
{
    matrix->place = NV4_IN_CALL;
    matrix->format = nv4_format_of(type);
    matrix->batches = batches;
    matrix->rows = rows;
    matrix->columns = columns;
    matrix->row_step = 1;
}

static void lay_out(nv4_matrix *matrix, nv4_array *array, nvfp4_operand_name name, int alignment, nv4_strides stated)
{
    array->name = name;
    array->alignment = array->pointer_alignment = alignment;
    if (!nv4_is_swizzled(matrix, array))
        array->strides.row = stated.row == NVFP4_PACKED ? nv4_row_bytes(matrix, array) : stated.row;
    array->strides.batch =
        stated.batch == NVFP4_PACKED ? nv4_packed_batch_stride(matrix, array, matrix->rows) : stated.batch;
    array->follows_tokens = matrix->rows_per_token && stated.batch == NVFP4_PACKED;
}

static void lay_out_scales(nv4_matrix *matrix, const nvfp4_problem *problem, const names *called,
                           nvfp4_scale_layout layout, nv4_strides stated)
{
    if (!matrix->format->block)
        return;
    matrix->scale_layout = layout;
    matrix->global_scale = called->global_scale;
    lay_out(matrix, &matrix->scales, called->scales, problem->scale_alignment, stated);
}

/* Packed, and aligned only to its elements. */
static void lay_out_plainly(nv4_matrix *matrix, nvfp4_operand_name name)
{
    lay_out(matrix, &matrix->values, name, matrix->format->bits / 8, packed);
}

static void describe_input(nv4_matrix *input, const nvfp4_problem *problem)
{
    set_shape(input, problem->input_type, problem->batches, problem->tokens, problem->k);
    input->rows_per_token = 1;
    lay_out(input, &input->values, NVFP4_OPERAND_INPUT, problem->alignment, problem->strides.input);
    lay_out_scales(input, problem, &input_names, problem->input_scale_layout, problem->strides.input_scales);
}

static void describe_output(nv4_matrix *output, const nvfp4_problem *problem, int64_t columns)
{
    set_shape(output, problem->output_type, problem->batches, problem->tokens, columns);
    output->rows_per_token = 1;
    lay_out(output, &output->values, NVFP4_OPERAND_OUTPUT, problem->output_alignment, problem->strides.output);
    lay_out_scales(output, problem, &output_names, problem->output_scale_layout, packed);
}

static void describe_slots(nv4_matrix *slots, const nvfp4_problem *problem, nv4_place place, int64_t columns)
{
    set_shape(slots, problem->input_type, 1, problem->tokens * problem->topk, columns);
    slots->place = place;
    slots->rows_per_token = (int)problem->topk;
    lay_out(slots, &slots->values, 0, FULL_ALIGNMENT, packed);
}

static void lay_out_padded(nv4_matrix *matrix, nv4_array *array)
{
    int64_t row = nv4_round_up(nv4_row_bytes(matrix, array), FULL_ALIGNMENT);
    lay_out(matrix, array, 0, FULL_ALIGNMENT, (nv4_strides){row, NVFP4_PACKED});
}

void nv4_place_as_fp4(nv4_matrix *matrix, nv4_place place)
{
    matrix->place = place;
    matrix->format = nv4_format_of(NVFP4_TYPE_FP4);
    lay_out_padded(matrix, &matrix->values);
    lay_out_padded(matrix, &matrix->scales);
    matrix->scales.offset = matrix->batches * matrix->values.strides.batch;
}

static void skip_odd_rows(const nv4_matrix *matrix, nv4_array *array, int64_t first_row)
{
    int64_t second_row_at = nv4_is_swizzled(matrix, array) ? nv4_swizzled_offset(1, 0, 0) : array->strides.row;
    array->offset = first_row * second_row_at;
    array->alignment = nv4_alignment_after(array->alignment, second_row_at);
    array->strides.row *= 2;
}

/* Makes a matrix the view of its even rows, or its odd ones. */
static void interleave(nv4_matrix *matrix, int64_t first_row)
{
    if (!nv4_has(matrix))
        return;
    matrix->rows /= 2;
    matrix->row_step = 2;
    skip_odd_rows(matrix, &matrix->values, first_row);
    if (matrix->format->block)
        skip_odd_rows(matrix, &matrix->scales, first_row);
}

typedef struct projection {
    const names *called;
    int64_t rows;
    nv4_strides strides, scale_strides;
} projection;

static void describe_projection(const nv4_step *step, nv4_matrix *weights, nv4_matrix *bias,
                                const nvfp4_problem *problem, projection given)
{
    set_shape(weights, NVFP4_TYPE_FP4, problem->experts ? problem->experts : problem->batches, given.rows,
              step->input.columns);
    lay_out(weights, &weights->values, given.called->values, problem->alignment, given.strides);
    lay_out_scales(weights, problem, given.called, problem->weight_scale_layout, given.scale_strides);
    weights->is_constant = problem->constant_weights;
    if (!problem->has_bias)
        return;
    nvfp4_type half = problem->input_type == NVFP4_TYPE_FP4 ? NVFP4_TYPE_FP16 : problem->input_type;
    nvfp4_type type = step->output.format->block ? half : step->output.format->type;
    set_shape(bias, type, nv4_max(problem->experts, 1), given.rows, 1);
    lay_out_plainly(bias, given.called->bias);
    if (!problem->experts)
        bias->values.strides.batch = 0;
}

static nv4_step *add_step(nvfp4_problem *problem, nv4_step_kind kind)
{
    nv4_step *step = &problem->steps[problem->step_count++];
    step->kind = kind;
    step->activation = nv4_activation_of(NVFP4_ACTIVATION_NONE);
    if (step > problem->steps)
        memcpy(&step->input, &step[-1].output, sizeof step->input);
    else
        describe_input(&step->input, problem);
    return step;
}

/* The step's input and output are already described. */
static void finish_first_product(nv4_step *step, const nvfp4_problem *problem, const names *called)
{
    projection given = {called, problem->rows * (problem->interleaved ? 2 : 1), problem->strides.weights,
                        problem->strides.weight_scales};
    describe_projection(step, &step->weights, &step->bias, problem, given);
    given.called = &gate_names;
    if (problem->gated)
        describe_projection(step, &step->gate, &step->gate_bias, problem, given);
    if (problem->interleaved) {
        interleave(&step->gate, 0);
        interleave(&step->gate_bias, 0);
        interleave(&step->weights, 1);
        interleave(&step->bias, 1);
    }
    step->quantizes_input = problem->compute == NVFP4_COMPUTE_FP4 && !step->input.format->block;
    if (step->quantizes_input)
        step->input.global_scale = input_names.global_scale;
    if (problem->norm != NVFP4_NORM_NONE) {
        nv4_matrix *weights = &step->norm.weights;
        set_shape(weights, problem->input_type, 1, 1, problem->k);
        lay_out(weights, &weights->values, NVFP4_OPERAND_NORM_WEIGHT, FULL_ALIGNMENT, packed);
        step->norm.adds_one = problem->norm == NVFP4_NORM_RMS_PLUS_ONE;
        step->norm.scales_sums = problem->input_type == NVFP4_TYPE_BF16 && !step->quantizes_input;
    }
    step->activation = nv4_activation_of(problem->activation);
    step->segment_count = problem->segment_count;
    for (int i = 0; i < problem->segment_count; i++)
        step->segment_ends[i] = (i > 0 ? step->segment_ends[i - 1] : 0) + problem->segment_widths[i];
}

static void describe_slot_table(nv4_matrix *table, const nvfp4_problem *problem, nvfp4_type type,
                                nvfp4_operand_name name)
{
    set_shape(table, type, 1, problem->tokens, problem->topk);
    table->rows_per_token = 1;
    lay_out_plainly(table, name);
}

static void describe_integers(nv4_matrix *table, int64_t count, nvfp4_operand_name name)
{
    set_shape(table, NVFP4_TYPE_INT32, 1, 1, count);
    lay_out_plainly(table, name);
}

static void lower_layer(nvfp4_problem *problem)
{
    nv4_router *routing = &problem->routing;
    routing->grouping = NV4_BY_IDS;
    describe_slot_table(&routing->table, problem, problem->id_type, NVFP4_OPERAND_IDS);
    describe_slot_table(&routing->route_weights, problem, NVFP4_TYPE_FP32, NVFP4_OPERAND_ROUTE_WEIGHTS);
    if (problem->global_experts)
        describe_integers(&routing->expert_map, problem->global_experts, NVFP4_OPERAND_EXPERT_MAP);

    nv4_step *up = add_step(problem, NV4_PRODUCT);
    describe_slots(&up->output, problem, NV4_IN_INTERMEDIATE, problem->rows);
    if (problem->compute == NVFP4_COMPUTE_FP4) {
        nv4_place_as_fp4(&up->output, NV4_IN_INTERMEDIATE);
        up->output.global_scale = NVFP4_OPERAND_DOWN_INPUT_GLOBAL_SCALE;
    }
    finish_first_product(up, problem, &up_names);
    up->applies_route_weights = problem->route_weights_on_input;

    nv4_step *down = add_step(problem, NV4_PRODUCT);
    describe_slots(&down->output, problem, NV4_IN_EXPERT_OUTPUTS, problem->k);
    describe_projection(down, &down->weights, &down->bias, problem,
                        (projection){&down_names, problem->k, problem->strides.down, problem->strides.down_scales});
    down->segment_count = 1;
    down->segment_ends[0] = problem->k;

    nv4_step *combine = add_step(problem, NV4_COMBINE);
    describe_output(&combine->output, problem, problem->k);
    combine->applies_route_weights = !problem->route_weights_on_input;
}

static void lower_product(nvfp4_problem *problem)
{
    nv4_step *step = add_step(problem, NV4_PRODUCT);
    describe_output(&step->output, problem, problem->rows);
    finish_first_product(step, problem, problem->op == NV4_OP_DUAL ? &up_names : &weight_names);
    if (problem->op == NV4_OP_GROUPED)
        problem->routing.grouping = NV4_BY_LIST;
    if (problem->op == NV4_OP_EXPERTS) {
        problem->routing.grouping = NV4_BY_OFFSETS;
        describe_integers(&problem->routing.table, problem->experts + 1, NVFP4_OPERAND_OFFSETS);
    }
}

void nv4_problem_lower(nvfp4_problem *problem)
{
    memset(&problem->routing, 0, sizeof problem->routing);
    memset(problem->steps, 0, sizeof problem->steps);
    problem->step_count = 0;
    problem->tokens_name = problem->op == NV4_OP_GEMV ? 0 : NVFP4_OPERAND_M;
    if (problem->op == NV4_OP_MOE) {
        problem->tokens_name = NVFP4_OPERAND_TOKENS;
        lower_layer(problem);
    } else if (problem->op == NV4_OP_QUANTIZE) {
        describe_output(&add_step(problem, NV4_CONVERT)->output, problem, problem->k);
    } else if (problem->op == NV4_OP_GLOBAL_SCALE) {
        nv4_matrix *output = &add_step(problem, NV4_MEASURE)->output;
        set_shape(output, problem->output_type, 1, 1, 1);
        lay_out_plainly(output, NVFP4_OPERAND_OUTPUT);
    } else {
        lower_product(problem);
    }
    if (problem->has_residual) {
        nv4_step *last = &problem->steps[problem->step_count - 1];
        memcpy(&last->residual, &last->output, sizeof last->residual);
        last->residual.values.name = NVFP4_OPERAND_RESIDUAL;
    }
}
