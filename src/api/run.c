/* The typed run calls. Each only spells its arguments as an nv4_call. */
#include "api/arguments.h"
#include "api/sized.h"

#include <inttypes.h>
#include <string.h>

/* Points `args` at a struct of this build's size: the caller's own, when it is one. */
#define READ_ARGS(type, args)                                           \
    type resized;                                                       \
    if (!(args) || (args)->size != sizeof resized) {                    \
        type##_init(&resized);                                          \
        NV4_TRY(nv4_sized_read(#type, args, &resized, sizeof resized)); \
        (args) = &resized;                                              \
    }

/* Declares `call`, with no operands but these two. */
#define START_CALL(count, args) \
    nv4_call call;              \
    start_call(&call, count);   \
    call.input = (args)->input; \
    call.output = (args)->output

#define SET_INPUT_SCALES(args) \
    (call.input_scales = (args)->input_scales, call.input_global_scale = (args)->input_global_scale)

#define SET_OUTPUT_SCALES(args) \
    (call.output_scales = (args)->output_scales, call.output_global_scale = (args)->output_global_scale)

static inline void set_weights(nv4_weights *weights, const void *values, const void *scales, const void *bias,
                               nvfp4_global_scale global_scale)
{
    weights->values = values;
    weights->scales = scales;
    weights->bias = bias;
    weights->global_scale[0] = global_scale;
}

/* Clearing the whole of a call would cost as much as checking it. */
static inline void start_call(nv4_call *call, int64_t tokens)
{
    const nvfp4_global_scale unit = {.value = 1};
    memset(call, 0, offsetof(nv4_call, input_global_scale));
    call->tokens = tokens;
    call->input_global_scale = call->output_global_scale = call->down_input_global_scale = unit;
    set_weights(&call->weights, NULL, NULL, NULL, unit);
    set_weights(&call->gate, NULL, NULL, NULL, unit);
    set_weights(&call->down, NULL, NULL, NULL, unit);
}

static inline nvfp4_status check_plan(const nvfp4_plan *plan, nv4_op op)
{
    if (plan && plan->problem.op != op)
        return nv4_refuse("plan is for %s, and was given to nvfp4_run_%s; run it with nvfp4_run%s%s",
                          nv4_op_name(plan->problem.op), nv4_op_name(op),
                          plan->problem.op == NV4_OP_GLOBAL_SCALE ? "" : "_",
                          plan->problem.op == NV4_OP_GLOBAL_SCALE ? "" : nv4_op_name(plan->problem.op));
    return nv4_check_runnable(plan);
}

static nvfp4_status run(const nvfp4_plan *plan, nv4_call *call, size_t workspace_size, nvfp4_stream stream)
{
    NV4_TRY(nv4_check_call(plan, call, NULL));
    return nv4_launch_call(plan, call, workspace_size, stream);
}

nvfp4_status nvfp4_run_gemv(const nvfp4_plan *plan, const nvfp4_gemv_args *args, nvfp4_stream stream)
{
    NV4_TRY(check_plan(plan, NV4_OP_GEMV));
    READ_ARGS(nvfp4_gemv_args, args)
    START_CALL(1, args);
    SET_INPUT_SCALES(args);
    set_weights(&call.weights, args->weights, args->weight_scales, NULL, args->weight_global_scale);
    call.workspace = args->workspace;
    return run(plan, &call, args->workspace_size, stream);
}

/* One that is set means that a fused weight was planned as a plain one. */
static nvfp4_status check_spare_segments(int count, const nvfp4_global_scale *scales)
{
    for (int i = count; i < NVFP4_MAX_SEGMENTS; i++)
        if (scales[i].device || scales[i].value != 1.0f)
            return nv4_refuse(
                "weight_global_scale[%d] has value %g and device %p, and this plan reads only the first %d; "
                "leave it at 1 and NULL, or plan with segment_count and segment_widths",
                i, scales[i].value, (const void *)scales[i].device, count);
    return NVFP4_OK;
}

nvfp4_status nvfp4_run_gemm(const nvfp4_plan *plan, const nvfp4_gemm_args *args, nvfp4_stream stream)
{
    NV4_TRY(check_plan(plan, NV4_OP_GEMM));
    READ_ARGS(nvfp4_gemm_args, args)
    NV4_TRY(nv4_check_reserved("nvfp4_gemm_args", args->reserved | args->reserved_2));
    START_CALL(args->m, args);
    SET_INPUT_SCALES(args);
    SET_OUTPUT_SCALES(args);
    set_weights(&call.weights, args->weights, args->weight_scales, args->bias, args->weight_global_scale[0]);
    call.norm_weight = args->norm_weight;
    call.norm_eps = args->norm_eps;
    call.residual = args->residual;
    call.clamp_limit = args->clamp_limit;
    call.workspace = args->workspace;
    memcpy(call.weights.global_scale, args->weight_global_scale, sizeof args->weight_global_scale);
    NV4_TRY(nv4_check_call(plan, &call, NULL));
    if (call.tokens > 0)
        NV4_TRY(check_spare_segments(plan->problem.segment_count, args->weight_global_scale));
    return nv4_launch_call(plan, &call, args->workspace_size, stream);
}

nvfp4_status nvfp4_run_dual(const nvfp4_plan *plan, const nvfp4_dual_args *args, nvfp4_stream stream)
{
    NV4_TRY(check_plan(plan, NV4_OP_DUAL));
    READ_ARGS(nvfp4_dual_args, args)
    NV4_TRY(nv4_check_reserved("nvfp4_dual_args", args->reserved));
    START_CALL(args->m, args);
    SET_INPUT_SCALES(args);
    SET_OUTPUT_SCALES(args);
    set_weights(&call.weights, args->up_weights, args->up_scales, args->up_bias, args->up_global_scale);
    set_weights(&call.gate, args->gate_weights, args->gate_scales, args->gate_bias, args->gate_global_scale);
    call.norm_weight = args->norm_weight;
    call.norm_eps = args->norm_eps;
    call.clamp_limit = args->clamp_limit;
    call.alpha = args->alpha;
    call.workspace = args->workspace;
    return run(plan, &call, args->workspace_size, stream);
}

/* The caller's array has the stride of the caller's struct, which its first element states. */
static nvfp4_status read_group(const nvfp4_group_args *groups, int index, nvfp4_group_args *group)
{
    const nvfp4_group_args *args = (const void *)((const char *)groups + (size_t)index * groups->size);
    if (args->size != groups->size)
        return nv4_refuse("size is %zu, and the first group's is %zu; fill each with nvfp4_group_args_init first",
                          args->size, groups->size);
    READ_ARGS(nvfp4_group_args, args)
    *group = *args;
    return NVFP4_OK;
}

nvfp4_status nvfp4_run_grouped(const nvfp4_plan *plan, const nvfp4_grouped_args *args, nvfp4_stream stream)
{
    NV4_TRY(check_plan(plan, NV4_OP_GROUPED));
    READ_ARGS(nvfp4_grouped_args, args)
    if (args->group_count != plan->problem.group_count)
        return nv4_refuse("group_count is %" PRId64 "; this plan takes exactly %d. Give an idle group an m of 0",
                          args->group_count, plan->problem.group_count);
    NV4_TRY(nv4_require(args->groups, "groups"));
    nvfp4_group_args groups[NVFP4_MAX_GROUPS];
    for (int i = 0; i < plan->problem.group_count; i++)
        NV4_TRY_IN(read_group(args->groups, i, &groups[i]), "groups[%d]", i);
    nv4_call call;
    start_call(&call, 0);
    call.workspace = args->workspace;
    NV4_TRY(nv4_check_call(plan, &call, groups));
    return nv4_launch_call(plan, &call, args->workspace_size, stream);
}

nvfp4_status nvfp4_run_experts(const nvfp4_plan *plan, const nvfp4_experts_args *args, nvfp4_stream stream)
{
    NV4_TRY(check_plan(plan, NV4_OP_EXPERTS));
    READ_ARGS(nvfp4_experts_args, args)
    NV4_TRY(nv4_check_reserved("nvfp4_experts_args", args->reserved | args->reserved_2));
    START_CALL(args->m, args);
    SET_INPUT_SCALES(args);
    SET_OUTPUT_SCALES(args);
    set_weights(&call.weights, args->weights, args->weight_scales, args->bias, args->weight_global_scale);
    set_weights(&call.gate, args->gate_weights, args->gate_scales, args->gate_bias, args->gate_global_scale);
    call.routing = args->offsets;
    call.clamp_limit = args->clamp_limit;
    call.alpha = args->alpha;
    call.workspace = args->workspace;
    return run(plan, &call, args->workspace_size, stream);
}

nvfp4_status nvfp4_run_moe(const nvfp4_plan *plan, const nvfp4_moe_args *args, nvfp4_stream stream)
{
    NV4_TRY(check_plan(plan, NV4_OP_MOE));
    READ_ARGS(nvfp4_moe_args, args)
    NV4_TRY(nv4_check_reserved("nvfp4_moe_args", args->reserved));
    START_CALL(args->tokens, args);
    set_weights(&call.weights, args->up_weights, args->up_scales, args->up_bias, args->up_global_scale);
    set_weights(&call.gate, args->gate_weights, args->gate_scales, args->gate_bias, args->gate_global_scale);
    set_weights(&call.down, args->down_weights, args->down_scales, args->down_bias, args->down_global_scale);
    call.input_global_scale = args->input_global_scale;
    call.down_input_global_scale = args->down_input_global_scale;
    call.routing = args->ids;
    call.route_weights = args->route_weights;
    call.residual = args->residual;
    call.norm_weight = args->norm_weight;
    call.norm_eps = args->norm_eps;
    call.expert_map = args->expert_map;
    call.clamp_limit = args->clamp_limit;
    call.alpha = args->alpha;
    call.workspace = args->workspace;
    return run(plan, &call, args->workspace_size, stream);
}

nvfp4_status nvfp4_run_quantize(const nvfp4_plan *plan, const nvfp4_quantize_args *args, nvfp4_stream stream)
{
    NV4_TRY(check_plan(plan, NV4_OP_QUANTIZE));
    READ_ARGS(nvfp4_quantize_args, args)
    START_CALL(args->m, args);
    SET_OUTPUT_SCALES(args);
    return run(plan, &call, 0, stream);
}
