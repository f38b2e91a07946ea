#include "public_call.h"

#include <string.h>

/* Declares `call`, and `args` with the fields that every dense product names alike. */
#define START_ARGS(type)              \
    const nv4_call *call = run->call; \
    type args;                        \
    type##_init(&args);               \
    args.input = call->input;         \
    args.output = call->output;       \
    args.workspace = call->workspace; \
    args.workspace_size = run->workspace_size

#define SET_SCALES(side) \
    (args.side##_scales = call->side##_scales, args.side##_global_scale = call->side##_global_scale)

/* The fields that start with `name`, from the call's `field`. */
#define SET_PROJECTION(name, field)                                                     \
    (args.name##_weights = call->field.values, args.name##_scales = call->field.scales, \
     args.name##_bias = call->field.bias, args.name##_global_scale = call->field.global_scale[0])

static nvfp4_status run_gemv(const nv4_public_call *run)
{
    START_ARGS(nvfp4_gemv_args);
    args.weights = call->weights.values;
    args.weight_scales = call->weights.scales;
    args.weight_global_scale = call->weights.global_scale[0];
    SET_SCALES(input);
    return nvfp4_run_gemv(run->plan, &args, run->stream);
}

static nvfp4_status run_gemm(const nv4_public_call *run)
{
    START_ARGS(nvfp4_gemm_args);
    args.m = call->tokens;
    args.weights = call->weights.values;
    args.weight_scales = call->weights.scales;
    args.bias = call->weights.bias;
    memcpy(args.weight_global_scale, call->weights.global_scale,
           (size_t)run->problem->segment_count * sizeof(nvfp4_global_scale));
    SET_SCALES(input);
    args.clamp_limit = call->clamp_limit;
    args.residual = call->residual;
    args.norm_weight = call->norm_weight;
    args.norm_eps = call->norm_eps;
    SET_SCALES(output);
    return nvfp4_run_gemm(run->plan, &args, run->stream);
}

static nvfp4_status run_dual(const nv4_public_call *run)
{
    START_ARGS(nvfp4_dual_args);
    args.m = call->tokens;
    SET_PROJECTION(gate, gate);
    SET_PROJECTION(up, weights);
    SET_SCALES(input);
    args.clamp_limit = call->clamp_limit;
    args.alpha = call->alpha;
    args.norm_weight = call->norm_weight;
    args.norm_eps = call->norm_eps;
    SET_SCALES(output);
    return nvfp4_run_dual(run->plan, &args, run->stream);
}

static nvfp4_status run_grouped(const nv4_public_call *run)
{
    nvfp4_grouped_args args;
    nvfp4_grouped_args_init(&args);
    args.group_count = run->problem->group_count;
    args.groups = run->call->groups;
    args.workspace = run->call->workspace;
    args.workspace_size = run->workspace_size;
    return nvfp4_run_grouped(run->plan, &args, run->stream);
}

static nvfp4_status run_experts(const nv4_public_call *run)
{
    START_ARGS(nvfp4_experts_args);
    args.m = call->tokens;
    args.offsets = call->routing;
    args.weights = call->weights.values;
    args.weight_scales = call->weights.scales;
    args.weight_global_scale = call->weights.global_scale[0];
    SET_PROJECTION(gate, gate);
    SET_SCALES(input);
    args.clamp_limit = call->clamp_limit;
    args.alpha = call->alpha;
    args.bias = call->weights.bias;
    SET_SCALES(output);
    return nvfp4_run_experts(run->plan, &args, run->stream);
}

static nvfp4_status run_moe(const nv4_public_call *run)
{
    START_ARGS(nvfp4_moe_args);
    args.tokens = call->tokens;
    args.ids = call->routing;
    args.route_weights = call->route_weights;
    SET_PROJECTION(gate, gate);
    SET_PROJECTION(up, weights);
    SET_PROJECTION(down, down);
    args.clamp_limit = call->clamp_limit;
    args.alpha = call->alpha;
    args.expert_map = call->expert_map;
    args.residual = call->residual;
    args.norm_weight = call->norm_weight;
    args.norm_eps = call->norm_eps;
    args.input_global_scale = call->input_global_scale;
    args.down_input_global_scale = call->down_input_global_scale;
    return nvfp4_run_moe(run->plan, &args, run->stream);
}

static nvfp4_status run_quantize(const nv4_public_call *run)
{
    const nv4_call *call = run->call;
    nvfp4_quantize_args args;
    nvfp4_quantize_args_init(&args);
    args.m = call->tokens;
    args.input = call->input;
    args.output = call->output;
    SET_SCALES(output);
    return nvfp4_run_quantize(run->plan, &args, run->stream);
}

static nvfp4_status run_global_scale(const nv4_public_call *run)
{
    const nvfp4_operand operands[] = {
        {NVFP4_OPERAND_M, .value = (double)run->call->tokens},
        {NVFP4_OPERAND_INPUT, .device = run->call->input},
        {NVFP4_OPERAND_OUTPUT, .device = run->call->output},
        {NVFP4_OPERAND_WORKSPACE, .device = run->call->workspace, .size = run->workspace_size},
        {.name = NVFP4_OPERAND_END},
    };
    return nvfp4_run(run->plan, operands, run->stream);
}

nvfp4_status nv4_public_call_run(const nv4_public_call *run)
{
    static nvfp4_status (*const runners[])(const nv4_public_call *) = {
        [NV4_OP_GEMV] = run_gemv,         [NV4_OP_GEMM] = run_gemm,
        [NV4_OP_DUAL] = run_dual,         [NV4_OP_GROUPED] = run_grouped,
        [NV4_OP_EXPERTS] = run_experts,   [NV4_OP_MOE] = run_moe,
        [NV4_OP_QUANTIZE] = run_quantize, [NV4_OP_GLOBAL_SCALE] = run_global_scale,
    };
    return runners[run->problem->op](run);
}
