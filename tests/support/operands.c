#include "support/operands.h"

#include "format/numbers.h"
#include "kernels/family.h"
#include "problem/operands.h"
#include "support/buffer.h"
#include "support/device.h"
#include "support/host.h"
#include "support/patterns.h"
#include "support/reference.h"

#include <stdlib.h>
#include <string.h>

/* Each is of a size at which it changes most results. */
static const float numbers[NV4_OPERAND_NAMES] = {
    [NVFP4_OPERAND_CLAMP_LIMIT] = 0.75F, [NVFP4_OPERAND_ALPHA] = 1.625F, [NVFP4_OPERAND_NORM_EPS] = 3};

typedef struct builder {
    nv4_operands *operands;
    const nvfp4_problem *problem; /* of one group, while a list is built */
    nv4_call *call;
    nv4_generator generator;
    const int64_t *routes;
    int32_t *expert_map;
    bool *live_experts;
    nvfp4_operand_name takes_nan; /* the weights' scales that do */
} builder;

static nv4_extent flat(int64_t bytes)
{
    return (nv4_extent){.count = 1, .rows = 1, .row_bytes = bytes};
}

void *nv4_operands_add(nv4_operands *operands, const void *data, size_t bytes)
{
    return memcpy(nv4_buffer_create(&operands->buffers, "array", NV4_ROLE_INPUT, flat((int64_t)bytes), 16)->host, data,
                  bytes);
}

/* `live` may be NULL. */
static uint8_t *add_buffer(const builder *build, const nvfp4_operand_info *o, const bool *live)
{
    nv4_extent extent = {o->batches, o->rows, nv4_operand_row_bytes(o), {o->row_stride, o->batch_stride}, live};
    if (o->is_swizzled) {
        extent.rows = 1;
        extent.row_bytes = nv4_swizzled_bytes(o->rows, o->columns);
    }
    return nv4_buffer_create(&build->operands->buffers, o->text, o->is_written ? NV4_ROLE_OUTPUT : NV4_ROLE_INPUT,
                             extent, o->alignment)
        ->host;
}

static void fill_matrix(builder *build, const nvfp4_operand_info *o, uint8_t *matrix)
{
    nvfp4_scale_layout layout = o->is_swizzled ? NVFP4_SCALES_SWIZZLED : NVFP4_SCALES_ROW_MAJOR;
    bool takes_nan = o->name == NVFP4_OPERAND_INPUT_SCALES || o->name == build->takes_nan;
    for (int64_t row = 0; row < o->rows; row++) {
        for (int64_t column = 0; o->name == NVFP4_OPERAND_RESIDUAL && column < o->columns; column++)
            nv4_float_store(matrix + row * o->row_stride, o->type, column, nv4_draw_bias(&build->generator));
        if (o->type != NVFP4_TYPE_E4M3 && o->name != NVFP4_OPERAND_RESIDUAL)
            nv4_draw_values(&build->generator, o->type, matrix + row * o->row_stride, o->columns);
        for (int64_t column = 0; o->type == NVFP4_TYPE_E4M3 && column < o->columns; column++)
            matrix[nv4_scale_offset(layout, row, column, o->columns, o->row_stride)] =
                nv4_draw_scale(&build->generator, row, column, o->columns, takes_nan);
    }
}

/* False if the operand is a matrix, and not a packed array. */
static bool fill_element(builder *build, const nvfp4_operand_info *o, void *array, int64_t i)
{
    switch (o->name) {
    case NVFP4_OPERAND_BIAS:
    case NVFP4_OPERAND_GATE_BIAS:
    case NVFP4_OPERAND_UP_BIAS:
    case NVFP4_OPERAND_DOWN_BIAS:
        nv4_float_store(array, o->type, i, nv4_draw_bias(&build->generator));
        return true;
    case NVFP4_OPERAND_OFFSETS:
    case NVFP4_OPERAND_IDS:
        if (o->type == NVFP4_TYPE_INT64)
            ((int64_t *)array)[i] = build->routes[i];
        else
            ((int32_t *)array)[i] = (int32_t)build->routes[i];
        return true;
    case NVFP4_OPERAND_ROUTE_WEIGHTS: /* that of a slot with no expert stays NaN, since it must not be used */
        if (nv4_expert_of(build->problem, build->expert_map, build->routes[i]) >= 0)
            ((float *)array)[i] = nv4_draw_route_weight(&build->generator);
        return true;
    case NVFP4_OPERAND_EXPERT_MAP:
        ((int32_t *)array)[i] = build->expert_map[i];
        return true;
    default:
        return false;
    }
}

static void *add_tensor(builder *build, const nvfp4_operand_info *o)
{
    bool is_weights = !o->has_tokens && (o->type == NVFP4_TYPE_FP4 || o->type == NVFP4_TYPE_E4M3);
    const bool *live = is_weights ? build->live_experts : NULL;
    uint8_t *data = add_buffer(build, o, live);
    int64_t filled = 0;
    while (filled < o->batches * o->rows * o->columns && fill_element(build, o, data, filled))
        filled++;
    for (int64_t batch = 0; batch < o->batches && filled == 0 && !o->is_written; batch++)
        if (!live || live[batch])
            fill_matrix(build, o, data + batch * o->batch_stride);
    return data;
}

/* Of the weights that have this global scale; 0 for any other. */
static int64_t sum_length(const nvfp4_problem *problem, nvfp4_operand_name name)
{
    for (const nv4_step *step = problem->steps; step < problem->steps + problem->step_count; step++)
        if (name == step->weights.global_scale || name == step->gate.global_scale)
            return step->weights.columns;
    return 0;
}

static nvfp4_global_scale add_global_scale(builder *build, const nvfp4_operand_info *o)
{
    nvfp4_global_scale scale = {.value = 1};
    if (!nv4_pattern_has_global_scales(build->generator.pattern))
        return scale;
    uint64_t kind = nv4_random(&build->generator.state);
    scale.reciprocal = kind % 3 == 0;
    float *values = kind & 8 ? (void *)add_buffer(build, o, NULL) : &scale.value;
    for (int64_t i = 0; i < (kind & 8 ? o->columns : 1); i++) {
        float factor = nv4_draw_global_scale(&build->generator, sum_length(build->problem, o->name));
        values[i] = scale.reciprocal ? 1 / factor : factor;
    }
    if (kind & 8)
        scale.device = values;
    return scale;
}

/* Only the last product's: a NaN in an intermediate would fill whole rows of the output, and hide everything else. */
static void choose_nan(builder *build)
{
    const nvfp4_problem *problem = build->problem;
    for (const nv4_step *step = problem->steps; step < problem->steps + problem->step_count; step++)
        if (step->kind == NV4_PRODUCT)
            build->takes_nan = step->gate.row_step == 1 && nv4_random(&build->generator.state) & 1
                                   ? step->gate.scales.name
                                   : step->weights.scales.name;
}

static void add_part(builder *build)
{
    nv4_operand_list list;
    nv4_list_operands(build->problem, build->call->tokens, &list);
    choose_nan(build);
    for (const nvfp4_operand_info *o = list.at; o < list.at + list.count; o++) {
        void *field = nv4_field_in(build->call, o->name);
        nvfp4_operand_name twin = nv4_operand_twin(build->problem, o->name);
        if (o->kind == NVFP4_KIND_TENSOR)
            nv4_set_pointer(build->call, o->name, twin ? nv4_pointer_in(build->call, twin) : add_tensor(build, o));
        else if (o->kind == NVFP4_KIND_GLOBAL_SCALE)
            ((nvfp4_global_scale *)field)[o->index] = add_global_scale(build, o);
        else if (o->type == NVFP4_TYPE_FP32)
            *(float *)field = numbers[o->name];
    }
}

static void add_groups(builder build)
{
    nv4_operands *operands = build.operands;
    size_t count = (size_t)operands->problem.group_count;
    operands->host.groups = operands->host_groups = nv4_test_calloc(count, sizeof(nvfp4_group_args));
    operands->device_groups = nv4_test_calloc(count, sizeof(nvfp4_group_args));
    nvfp4_problem group;
    nv4_call call;
    build.problem = &group;
    build.call = &call;
    for (size_t index = 0; index < count; index++) {
        nv4_problem_part(&operands->problem, (int)index, &group);
        call = nv4_blank_call(build.routes[index]);
        if (call.tokens > 0)
            add_part(&build);
        operands->host_groups[index] = nv4_call_as_group(&call);
    }
}

static bool *find_live_experts(const builder *build)
{
    const nvfp4_problem *problem = build->problem;
    const int64_t *routes = build->routes;
    bool *live = nv4_test_calloc((size_t)problem->experts, sizeof *live);
    for (int64_t i = 0; i < build->call->tokens * problem->topk; i++) {
        int64_t expert = nv4_expert_of(problem, build->expert_map, routes[i]);
        if (expert >= 0)
            live[expert] = true;
    }
    int64_t begin = nv4_max(routes[0], 0);
    for (int64_t expert = 0; problem->routing.grouping == NV4_BY_OFFSETS && expert < problem->experts; expert++) {
        live[expert] = nv4_min(routes[expert + 1], build->call->tokens) > begin;
        begin = nv4_max(begin, routes[expert + 1]);
    }
    return live;
}

nv4_operands *nv4_operands_create(const nvfp4_problem *problem, const nv4_data *data)
{
    nv4_operands *operands = nv4_test_calloc(1, sizeof *operands);
    operands->problem = *problem;
    operands->data = *data;
    operands->host = nv4_blank_call(data->tokens ? data->tokens : problem->tokens);
    builder build = {operands, &operands->problem, &operands->host,
                     .generator = {&operands->problem, data->pattern, data->seed}};

    int64_t *drawn = nv4_test_calloc((size_t)nv4_route_count(problem, operands->host.tokens), sizeof *drawn);
    if (!data->routes)
        nv4_draw_routes(&build.generator, data->routing, operands->host.tokens, drawn);
    build.routes = data->routes ? data->routes : drawn;
    build.expert_map = nv4_test_calloc((size_t)problem->global_experts, sizeof *build.expert_map);
    nv4_draw_expert_map(&build.generator, data->routing, build.expert_map);
    if (problem->experts && data->omit_idle_experts)
        build.live_experts = find_live_experts(&build);

    if (problem->routing.grouping == NV4_BY_LIST)
        add_groups(build);
    else
        add_part(&build);
    free(build.live_experts);
    free(build.expert_map);
    free(drawn);
    return operands;
}

void nv4_operands_release_device(nv4_operands *operands)
{
    for (nv4_buffer *buffer = operands->buffers; buffer; buffer = buffer->next)
        nv4_buffer_release_device(buffer);
}

void nv4_operands_destroy(nv4_operands *operands)
{
    if (!operands)
        return;
    nv4_operands_release_device(operands);
    for (nv4_buffer *buffer = operands->buffers, *next; buffer; buffer = next) {
        next = buffer->next;
        nv4_buffer_destroy(buffer);
    }
    free(operands->host_groups);
    free(operands->device_groups);
    free(operands);
}

static void *on_device(const nv4_operands *operands, const void *host)
{
    for (const nv4_buffer *buffer = operands->buffers; host && buffer; buffer = buffer->next)
        if (buffer->host == host)
            return buffer->device;
    if (host)
        nv4_test_abort("the call holds a pointer that is not an operand's; use nv4_operands_add");
    return NULL;
}

static nv4_call translated(const nv4_operands *operands, const nv4_call *host)
{
    nv4_call device = *host;
    for (nvfp4_operand_name name = 1; name < (int)NV4_OPERAND_NAMES; name++) {
        if (nv4_fields[name].kind == NVFP4_KIND_TENSOR)
            nv4_set_pointer(&device, name, on_device(operands, nv4_pointer_in(host, name)));
        const nvfp4_global_scale *from = nv4_field_in(host, name);
        nvfp4_global_scale *to = nv4_field_in(&device, name);
        int count = name == NVFP4_OPERAND_WEIGHT_GLOBAL_SCALE ? NVFP4_MAX_SEGMENTS : 1;
        for (int i = 0; i < count && nv4_fields[name].kind == NVFP4_KIND_GLOBAL_SCALE; i++)
            to[i].device = on_device(operands, from[i].device);
    }
    return device;
}

static void translate_call(nv4_operands *operands)
{
    operands->device = translated(operands, &operands->host);
    operands->device.groups = operands->device_groups;
    for (int index = 0; operands->host_groups && index < operands->problem.group_count; index++) {
        nv4_call group = nv4_group_as_call(&operands->host_groups[index]);
        group = translated(operands, &group);
        operands->device_groups[index] = nv4_call_as_group(&group);
    }
}

static void replace_workspace(nv4_operands *operands, size_t bytes)
{
    nv4_buffer **link = &operands->buffers;
    while (*link && (*link)->role != NV4_ROLE_WORKSPACE)
        link = &(*link)->next;
    nv4_buffer *old = *link;
    if (old) {
        *link = old->next;
        nv4_buffer_release_device(old);
        nv4_buffer_destroy(old);
    }
    operands->workspace_size = bytes;
    operands->host.workspace = NULL;
    if (bytes > 0 && !operands->host.counters)
        operands->host.counters = memset(nv4_buffer_create(&operands->buffers, "counters", NV4_ROLE_INPUT,
                                                           flat(NV4_COUNTER_BYTES), NV4_WORKSPACE_ALIGNMENT)
                                             ->host,
                                         0, NV4_COUNTER_BYTES);
    if (bytes > 0)
        operands->host.workspace = nv4_buffer_create(&operands->buffers, "workspace", NV4_ROLE_WORKSPACE,
                                                     flat((int64_t)bytes), NV4_WORKSPACE_ALIGNMENT)
                                       ->host;
}

/* With an odd seed the output is its own residual, so it starts as a copy of that. */
static bool put_residual_in_place(nv4_operands *operands)
{
    const nv4_buffer *residual = operands->buffers;
    while (residual && residual->host != operands->host.residual)
        residual = residual->next;
    if (!residual || operands->data.seed % 2 == 0)
        return true;
    operands->device.residual = operands->device.output;
    for (const nv4_span *span = residual->spans; span < residual->spans + residual->span_count; span++)
        if (!nv4_test_upload((uint8_t *)operands->device.output + span->begin, residual->host + span->begin,
                             (size_t)(span->end - span->begin)))
            return false;
    return true;
}

bool nv4_operands_upload(nv4_operands *operands, size_t workspace_size)
{
    if (workspace_size != operands->workspace_size)
        replace_workspace(operands, workspace_size);
    for (nv4_buffer *buffer = operands->buffers; buffer; buffer = buffer->next)
        if (!nv4_buffer_upload(buffer))
            return false;
    translate_call(operands);
    return put_residual_in_place(operands);
}

bool nv4_operands_poison(nv4_operands *operands)
{
    for (nv4_buffer *buffer = operands->buffers; buffer; buffer = buffer->next)
        if (buffer->role == NV4_ROLE_OUTPUT && !nv4_buffer_upload(buffer))
            return false;
    if (!put_residual_in_place(operands))
        return false;
    return operands->workspace_size <= NV4_COUNTER_BYTES ||
           nv4_test_fill((uint8_t *)operands->device.workspace + NV4_COUNTER_BYTES, NV4_POISON,
                         operands->workspace_size - NV4_COUNTER_BYTES);
}

bool nv4_operands_download(nv4_operands *operands)
{
    for (nv4_buffer *buffer = operands->buffers; buffer; buffer = buffer->next)
        if (buffer->role != NV4_ROLE_INPUT && !nv4_buffer_download(buffer))
            return false;
    return true;
}
