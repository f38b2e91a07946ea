#include "problem/operands.h"

static nvfp4_operand_info *add(nv4_operand_list *list, nvfp4_operand_name name, nvfp4_type type)
{
    nvfp4_operand_info *operand = &list->at[list->count++];
    *operand = (nvfp4_operand_info){.size = sizeof *operand,
                                    .text = nv4_fields[name].text,
                                    .name = name,
                                    .kind = nv4_fields[name].kind,
                                    .type = type};
    return operand;
}

/* Unsigned, since a problem is listed before its extents are checked. */
static size_t extent(const nvfp4_operand_info *operand)
{
    if (operand->rows == 0)
        return 0;
    size_t matrix =
        (size_t)(operand->is_swizzled ? nv4_swizzled_bytes(operand->rows, operand->columns)
                                      : (operand->rows - 1) * operand->row_stride + nv4_operand_row_bytes(operand));
    return (size_t)(operand->batches - 1) * (size_t)operand->batch_stride + matrix;
}

typedef struct lister {
    const nvfp4_problem *problem;
    int64_t tokens;
    nv4_operand_list *list;
} lister;

static void add_array(const lister *run, const nv4_matrix *matrix, const nv4_array *array)
{
    if (!array->name)
        return;
    bool is_scales = array == &matrix->scales;
    nv4_strides strides = nv4_strides_for(matrix, array, run->tokens);
    nvfp4_operand_info *operand =
        add(run->list, array->name, is_scales ? matrix->format->scale_type : matrix->format->type);
    operand->batches = matrix->batches;
    operand->rows = nv4_rows_for(matrix, run->tokens) * matrix->row_step;
    operand->columns = is_scales ? matrix->columns / matrix->format->block : matrix->columns;
    operand->batch_stride = strides.batch;
    operand->row_stride = strides.row / matrix->row_step;
    operand->alignment = array->pointer_alignment;
    operand->has_tokens = matrix->rows_per_token && run->problem->tokens_name;
    operand->is_swizzled = nv4_is_swizzled(matrix, array);
    operand->is_written = matrix == nv4_output_of(run->problem);
    operand->bytes = extent(operand);
}

/* It has `segments` global scales, each of `values` numbers. */
static void add_matrix(const lister *run, const nv4_matrix *matrix, int segments, int64_t values)
{
    add_array(run, matrix, &matrix->values);
    add_array(run, matrix, &matrix->scales);
    for (int segment = 0; segment < segments && matrix->global_scale; segment++) {
        nvfp4_operand_info *operand = add(run->list, matrix->global_scale, NVFP4_TYPE_FP32);
        operand->index = segment;
        operand->batches = operand->rows = 1;
        operand->columns = values;
        operand->batch_stride = operand->row_stride = nv4_operand_row_bytes(operand);
        operand->alignment = sizeof(float);
        operand->bytes = extent(operand);
    }
}

/* The steps hold a bias as a column, and a caller as a row. */
static void add_bias(const lister *run, const nv4_matrix *bias)
{
    if (!nv4_has(bias))
        return;
    add_array(run, bias, &bias->values);
    nvfp4_operand_info *operand = &run->list->at[run->list->count - 1];
    operand->columns = operand->rows;
    operand->rows = 1;
    operand->batch_stride = operand->row_stride = nv4_operand_row_bytes(operand);
}

void nv4_list_operands(const nvfp4_problem *problem, int64_t tokens, nv4_operand_list *list)
{
    const lister run = {problem, tokens, list};
    int64_t experts = nv4_max(problem->experts, 1);
    int64_t input_scales = problem->routing.grouping == NV4_BY_IDS ? experts : 1;
    list->count = 0;
    if (problem->tokens_name)
        add(list, problem->tokens_name, NVFP4_TYPE_INT64);
    for (const nv4_step *step = problem->steps; step < problem->steps + problem->step_count; step++) {
        add_matrix(&run, &step->weights, step->segment_count, experts);
        add_bias(&run, &step->bias);
        add_matrix(&run, &step->gate, 1, experts);
        add_bias(&run, &step->gate_bias);
        add_matrix(&run, &step->input, step == problem->steps, input_scales);
        add_matrix(&run, &step->output, 1, input_scales);
        add_matrix(&run, &step->residual, 0, 0);
        add_matrix(&run, &step->norm.weights, 0, 0);
        if (nv4_has(&step->norm.weights))
            add(list, NVFP4_OPERAND_NORM_EPS, NVFP4_TYPE_FP32);
        if (step->activation->takes_limit)
            add(list, NVFP4_OPERAND_CLAMP_LIMIT, NVFP4_TYPE_FP32);
        if (step->activation->takes_alpha)
            add(list, NVFP4_OPERAND_ALPHA, NVFP4_TYPE_FP32);
    }
    add_matrix(&run, &problem->routing.table, 0, 0);
    add_matrix(&run, &problem->routing.route_weights, 0, 0);
    add_matrix(&run, &problem->routing.expert_map, 0, 0);
}

nvfp4_operand_name nv4_operand_twin(const nvfp4_problem *problem, nvfp4_operand_name name)
{
    const nv4_step *step = problem->steps;
    if (step->gate.row_step != 2)
        return 0;
    if (name == step->gate.values.name)
        return step->weights.values.name;
    if (name == step->gate.scales.name)
        return step->weights.scales.name;
    return name == step->gate_bias.values.name ? step->bias.values.name : 0;
}
