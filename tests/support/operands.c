#include "support/operands.h"

#include "format/numbers.h"
#include "format/scales.h"
#include "kernels/family.h"
#include "support/buffer.h"
#include "support/device.h"
#include "support/host.h"
#include "support/patterns.h"

#include <stdlib.h>
#include <string.h>

#define CLAMP_LIMIT 0.75F

typedef struct builder {
    nv4_operands *operands;
    const nvfp4_problem *problem; /* of one group, while a list is built */
    nv4_generator generator;
    const bool *live_experts;
} builder;

/* A stack of matrices of values, with their scales if they are FP4. */
typedef struct stack {
    nvfp4_type type;
    nvfp4_scale_layout scale_layout;
    int64_t count, rows, k;
    nv4_strides values, scales;
    const bool *live;
    bool takes_nan;
} stack;

static uint8_t *add(const builder *build, const char *name, nv4_role role, nv4_extent extent, int alignment)
{
    return nv4_buffer_create(&build->operands->buffers, name, role, extent, alignment)->host;
}

static nv4_extent flat(int64_t bytes)
{
    return (nv4_extent){.count = 1, .rows = 1, .row_bytes = bytes};
}

static void *add_array(const builder *build, int64_t count, int element_bytes)
{
    return add(build, "array", NV4_ROLE_INPUT, flat(count * element_bytes), element_bytes);
}

void *nv4_operands_add(nv4_operands *operands, const void *data, size_t bytes)
{
    return memcpy(nv4_buffer_create(&operands->buffers, "array", NV4_ROLE_INPUT, flat((int64_t)bytes), 16)->host, data,
                  bytes);
}

static void add_stack(builder *build, const stack *shape, const void **values_out, const void **scales_out)
{
    nv4_extent extent = {shape->count, shape->rows, shape->k * nv4_type_bits(shape->type) / 8, shape->values,
                         shape->live};
    uint8_t *values = add(build, "values", NV4_ROLE_INPUT, extent, build->problem->alignment);
    int64_t columns = shape->k / NV4_SCALE_BLOCK;
    extent = (nv4_extent){shape->count, shape->rows, columns, shape->scales, shape->live};
    if (shape->scale_layout == NVFP4_SCALES_SWIZZLED) {
        extent.rows = 1;
        extent.row_bytes = (int64_t)nvfp4_scales_size(shape->rows, shape->k, shape->scale_layout);
    }
    uint8_t *scales = shape->type == NVFP4_TYPE_FP4
                          ? add(build, "scales", NV4_ROLE_INPUT, extent, build->problem->scale_alignment)
                          : NULL;

    for (int64_t matrix = 0; matrix < shape->count; matrix++) {
        for (int64_t row = 0; row < shape->rows && (!shape->live || shape->live[matrix]); row++) {
            nv4_draw_values(&build->generator, shape->type,
                            values + matrix * shape->values.batch + row * shape->values.row, shape->k);
            for (int64_t column = 0; scales && column < columns; column++)
                scales[matrix * shape->scales.batch +
                       nv4_scale_offset(shape->scale_layout, row, column, columns, shape->scales.row)] =
                    nv4_draw_scale(&build->generator, row, column, columns, shape->takes_nan);
        }
    }
    *values_out = values;
    *scales_out = scales;
}

static nvfp4_global_scale add_global_scale(builder *build, int64_t count, int64_t k)
{
    nvfp4_global_scale scale = {.value = 1};
    if (!nv4_pattern_has_global_scales(build->generator.pattern))
        return scale;
    uint64_t kind = nv4_random(&build->generator.state);
    scale.reciprocal = kind % 3 == 0;
    float *values = kind & 8 ? add_array(build, count, sizeof(float)) : &scale.value;
    for (int64_t i = 0; i < (kind & 8 ? count : 1); i++) {
        float factor = nv4_draw_global_scale(&build->generator, k);
        values[i] = scale.reciprocal ? 1 / factor : factor;
    }
    if (kind & 8)
        scale.device = values;
    return scale;
}

static void add_weights(builder *build, const stack *shape, nv4_weights *weights)
{
    const nvfp4_problem *problem = build->problem;
    add_stack(build, shape, &weights->values, &weights->scales);
    for (int segment = 0; segment < problem->segment_count; segment++)
        weights->global_scale[segment] = add_global_scale(build, nv4_max(problem->experts, 1), shape->k);
    if (!problem->has_bias)
        return;
    void *bias = add_array(build, shape->rows, nv4_float_bytes(problem->output_type));
    for (int64_t row = 0; row < shape->rows; row++)
        nv4_float_store(bias, problem->output_type, row, nv4_draw_bias(&build->generator));
    weights->bias = bias;
}

static void add_all_weights(builder *build, const nv4_layout *layout, nv4_call *call)
{
    const nvfp4_problem *problem = build->problem;
    bool layer = problem->op == NV4_OP_MOE;
    /* A NaN in a layer's intermediate would fill whole rows of the output, and hide everything else. */
    stack shape = {.type = NVFP4_TYPE_FP4,
                   .scale_layout = problem->weight_scale_layout,
                   .count = problem->experts ? problem->experts : problem->batches,
                   .rows = problem->rows,
                   .k = problem->k,
                   .values = layout->weights,
                   .scales = layout->weight_scales,
                   .live = build->live_experts,
                   .takes_nan = !layer};
    bool nan_in_gate = problem->gated && nv4_random(&build->generator.state) & 1;
    if (problem->gated) {
        shape.takes_nan = !layer && nan_in_gate;
        add_weights(build, &shape, &call->gate);
    }
    shape.takes_nan = !layer && !nan_in_gate;
    add_weights(build, &shape, &call->weights);
    if (!layer)
        return;
    shape.rows = problem->k;
    shape.k = problem->rows;
    shape.values = layout->down;
    shape.scales = layout->down_scales;
    shape.takes_nan = true;
    add_weights(build, &shape, &call->down);
}

static void add_outputs(builder *build, const nv4_layout *layout, nv4_call *call)
{
    const nvfp4_problem *problem = build->problem;
    if (problem->op == NV4_OP_QUANTIZE) {
        int64_t scale_bytes = (int64_t)nvfp4_scales_size(call->tokens, problem->k, problem->input_scale_layout);
        call->output = add(build, "output", NV4_ROLE_OUTPUT, flat(call->tokens * problem->k / 2), problem->alignment);
        call->output_scales = add(build, "output scales", NV4_ROLE_OUTPUT, flat(scale_bytes), problem->scale_alignment);
        return;
    }
    int64_t columns = problem->op == NV4_OP_MOE ? problem->k : problem->rows;
    nv4_extent extent = {problem->batches, call->tokens, columns * nv4_float_bytes(problem->output_type),
                         layout->output, NULL};
    call->output = add(build, "output", NV4_ROLE_OUTPUT, extent, problem->output_alignment);
}

static void add_dense(builder *build, nv4_call *call)
{
    const nvfp4_problem *problem = build->problem;
    nv4_layout layout = nv4_problem_layout(problem, call->tokens);
    if (problem->op != NV4_OP_QUANTIZE)
        add_all_weights(build, &layout, call);
    stack input = {.type = problem->input_type,
                   .scale_layout = problem->input_scale_layout,
                   .count = problem->batches,
                   .rows = call->tokens,
                   .k = problem->k,
                   .values = layout.input,
                   .scales = layout.input_scales,
                   .takes_nan = true};
    add_stack(build, &input, &call->input, &call->input_scales);
    if (problem->input_type == NVFP4_TYPE_FP4 || problem->op == NV4_OP_QUANTIZE)
        call->input_global_scale = add_global_scale(build, 1, 0);
    if (problem->activation == NVFP4_ACTIVATION_SILU_CLAMP)
        call->clamp_limit = CLAMP_LIMIT;
    add_outputs(build, &layout, call);
}

static void add_groups(builder *build, const int64_t *sizes)
{
    nv4_operands *operands = build->operands;
    size_t count = (size_t)operands->problem.group_count;
    operands->host.groups = operands->host_groups = nv4_test_calloc(count, sizeof(nvfp4_group_args));
    operands->device_groups = nv4_test_calloc(count, sizeof(nvfp4_group_args));
    for (size_t index = 0; index < count; index++) {
        nv4_call call = nv4_blank_call(sizes[index]);
        if (call.tokens > 0) {
            nvfp4_problem gemm;
            nv4_problem_part(&operands->problem, (int)index, &gemm);
            build->problem = &gemm;
            add_dense(build, &call);
            build->problem = &operands->problem;
        }
        operands->host_groups[index] = nv4_call_as_group(&call);
    }
}

static void add_routing(builder *build, const int64_t *routes, int64_t count, nv4_call *call)
{
    bool layer = build->problem->op == NV4_OP_MOE;
    bool wide = layer && build->problem->id_type == NVFP4_TYPE_INT64;
    void *routing = add_array(build, count, wide ? 8 : 4);
    float *route_weights = layer ? add_array(build, count, sizeof(float)) : NULL;
    for (int64_t i = 0; i < count; i++) {
        if (wide)
            ((int64_t *)routing)[i] = routes[i];
        else
            ((int32_t *)routing)[i] = (int32_t)routes[i];
        /* The weight of an id that is out of range stays NaN, since it must not be used. */
        if (layer && routes[i] >= 0 && routes[i] < build->problem->experts)
            route_weights[i] = nv4_draw_route_weight(&build->generator);
    }
    call->routing = routing;
    call->route_weights = route_weights;
}

static bool *find_live_experts(const nvfp4_problem *problem, const int64_t *routes, int64_t tokens)
{
    bool *live = nv4_test_calloc((size_t)problem->experts, sizeof *live);
    for (int64_t i = 0; i < tokens * problem->topk; i++)
        if (routes[i] >= 0 && routes[i] < problem->experts)
            live[routes[i]] = true;
    int64_t begin = nv4_max(routes[0], 0);
    for (int64_t expert = 0; problem->op == NV4_OP_EXPERTS && expert < problem->experts; expert++) {
        live[expert] = nv4_min(routes[expert + 1], tokens) > begin;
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
    builder build = {operands, &operands->problem, {&operands->problem, data->pattern, data->seed}, NULL};

    int64_t route_count = nv4_route_count(problem, operands->host.tokens);
    int64_t *drawn = nv4_test_calloc((size_t)route_count, sizeof *drawn);
    if (!data->routes)
        nv4_draw_routes(&build.generator, data->routing, operands->host.tokens, drawn);
    const int64_t *routes = data->routes ? data->routes : drawn;
    bool *live =
        problem->experts && data->omit_idle_experts ? find_live_experts(problem, routes, operands->host.tokens) : NULL;
    build.live_experts = live;

    if (problem->op == NV4_OP_GROUPED)
        add_groups(&build, routes);
    else
        add_dense(&build, &operands->host);
    if (problem->experts)
        add_routing(&build, routes, route_count, &operands->host);
    free(live);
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

static void translate_weights(const nv4_operands *operands, nv4_weights *weights)
{
    weights->values = on_device(operands, weights->values);
    weights->scales = on_device(operands, weights->scales);
    weights->bias = on_device(operands, weights->bias);
    for (int segment = 0; segment < NVFP4_MAX_SEGMENTS; segment++)
        weights->global_scale[segment].device = on_device(operands, weights->global_scale[segment].device);
}

static void translate_call(nv4_operands *operands)
{
    nv4_call *call = &operands->device;
    *call = operands->host;
    translate_weights(operands, &call->weights);
    translate_weights(operands, &call->gate);
    translate_weights(operands, &call->down);
    call->input = on_device(operands, call->input);
    call->input_scales = on_device(operands, call->input_scales);
    call->input_global_scale.device = on_device(operands, call->input_global_scale.device);
    call->output = on_device(operands, call->output);
    call->output_scales = on_device(operands, call->output_scales);
    call->routing = on_device(operands, call->routing);
    call->route_weights = on_device(operands, call->route_weights);
    call->workspace = on_device(operands, call->workspace);
    call->groups = operands->device_groups;
    for (int index = 0; operands->host_groups && index < operands->problem.group_count; index++) {
        nvfp4_group_args *group = &operands->device_groups[index];
        *group = operands->host_groups[index];
        group->weights = on_device(operands, group->weights);
        group->weight_scales = on_device(operands, group->weight_scales);
        group->input = on_device(operands, group->input);
        group->input_scales = on_device(operands, group->input_scales);
        group->output = on_device(operands, group->output);
        group->weight_global_scale.device = on_device(operands, group->weight_global_scale.device);
        group->input_global_scale.device = on_device(operands, group->input_global_scale.device);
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
    if (bytes > 0)
        operands->host.workspace = nv4_buffer_create(&operands->buffers, "workspace", NV4_ROLE_WORKSPACE,
                                                     flat((int64_t)bytes), NV4_WORKSPACE_ALIGNMENT)
                                       ->host;
}

bool nv4_operands_upload(nv4_operands *operands, size_t workspace_size)
{
    if (workspace_size != operands->workspace_size)
        replace_workspace(operands, workspace_size);
    for (nv4_buffer *buffer = operands->buffers; buffer; buffer = buffer->next)
        if (!nv4_buffer_upload(buffer))
            return false;
    translate_call(operands);
    return true;
}

bool nv4_operands_poison(nv4_operands *operands)
{
    for (nv4_buffer *buffer = operands->buffers; buffer; buffer = buffer->next)
        if (buffer->role == NV4_ROLE_OUTPUT && !nv4_buffer_upload(buffer))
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
