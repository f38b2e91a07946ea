#include "public_call.h"

#include <string.h>

/* The fields that every dense product names alike. */
#define SET_COMMON(args, run)                          \
    do {                                               \
        (args).input = (run)->call->input;             \
        (args).output = (run)->call->output;           \
        (args).workspace = (run)->call->workspace;     \
        (args).workspace_size = (run)->workspace_size; \
    } while (0)

#define SET_OUTPUT_SCALES(args, call) \
    ((args).output_scales = (call)->output_scales, (args).output_global_scale = (call)->output_global_scale)

static nvfp4_status run_gemv(const nv4_public_call *run)
{
    const nv4_call *call = run->call;
    nvfp4_gemv_args args;
    nvfp4_gemv_args_init(&args);
    SET_COMMON(args, run);
    args.weights = call->weights.values;
    args.weight_scales = call->weights.scales;
    args.weight_global_scale = call->weights.global_scale[0];
    args.input_scales = call->input_scales;
    args.input_global_scale = call->input_global_scale;
    return nvfp4_run_gemv(run->plan, &args, run->stream);
}

static nvfp4_status run_gemm(const nv4_public_call *run)
{
    const nv4_call *call = run->call;
    nvfp4_gemm_args args;
    nvfp4_gemm_args_init(&args);
    SET_COMMON(args, run);
    args.m = call->tokens;
    args.weights = call->weights.values;
    args.weight_scales = call->weights.scales;
    args.bias = call->weights.bias;
    memcpy(args.weight_global_scale, call->weights.global_scale,
           (size_t)run->problem->segment_count * sizeof(nvfp4_global_scale));
    args.input_scales = call->input_scales;
    args.input_global_scale = call->input_global_scale;
    args.clamp_limit = call->clamp_limit;
    args.residual = call->residual;
    args.norm_weight = call->norm_weight;
    args.norm_eps = call->norm_eps;
    SET_OUTPUT_SCALES(args, call);
    return nvfp4_run_gemm(run->plan, &args, run->stream);
}

static nvfp4_status run_dual(const nv4_public_call *run)
{
    const nv4_call *call = run->call;
    nvfp4_dual_args args;
    nvfp4_dual_args_init(&args);
    SET_COMMON(args, run);
    args.m = call->tokens;
    args.gate_weights = call->gate.values;
    args.gate_scales = call->gate.scales;
    args.gate_bias = call->gate.bias;
    args.gate_global_scale = call->gate.global_scale[0];
    args.up_weights = call->weights.values;
    args.up_scales = call->weights.scales;
    args.up_bias = call->weights.bias;
    args.up_global_scale = call->weights.global_scale[0];
    args.input_scales = call->input_scales;
    args.input_global_scale = call->input_global_scale;
    args.clamp_limit = call->clamp_limit;
    args.alpha = call->alpha;
    args.norm_weight = call->norm_weight;
    args.norm_eps = call->norm_eps;
    SET_OUTPUT_SCALES(args, call);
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
    const nv4_call *call = run->call;
    nvfp4_experts_args args;
    nvfp4_experts_args_init(&args);
    SET_COMMON(args, run);
    args.m = call->tokens;
    args.offsets = call->routing;
    args.weights = call->weights.values;
    args.weight_scales = call->weights.scales;
    args.weight_global_scale = call->weights.global_scale[0];
    args.gate_weights = call->gate.values;
    args.gate_scales = call->gate.scales;
    args.gate_global_scale = call->gate.global_scale[0];
    args.input_scales = call->input_scales;
    args.input_global_scale = call->input_global_scale;
    args.clamp_limit = call->clamp_limit;
    args.alpha = call->alpha;
    args.bias = call->weights.bias;
    args.gate_bias = call->gate.bias;
    SET_OUTPUT_SCALES(args, call);
    return nvfp4_run_experts(run->plan, &args, run->stream);
}

static nvfp4_status run_moe(const nv4_public_call *run)
{
    const nv4_call *call = run->call;
    nvfp4_moe_args args;
    nvfp4_moe_args_init(&args);
    SET_COMMON(args, run);
    args.tokens = call->tokens;
    args.ids = call->routing;
    args.route_weights = call->route_weights;
    args.gate_weights = call->gate.values;
    args.gate_scales = call->gate.scales;
    args.gate_global_scale = call->gate.global_scale[0];
    args.up_weights = call->weights.values;
    args.up_scales = call->weights.scales;
    args.up_global_scale = call->weights.global_scale[0];
    args.down_weights = call->down.values;
    args.down_scales = call->down.scales;
    args.down_global_scale = call->down.global_scale[0];
    args.clamp_limit = call->clamp_limit;
    args.alpha = call->alpha;
    args.gate_bias = call->gate.bias;
    args.up_bias = call->weights.bias;
    args.down_bias = call->down.bias;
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
    SET_OUTPUT_SCALES(args, call);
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
