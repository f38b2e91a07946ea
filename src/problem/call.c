#include "problem/call.h"

#define TENSOR(text, field) text, NVFP4_KIND_TENSOR, .in_call = offsetof(nv4_call, field)
#define GLOBAL_SCALE(text, field) text, NVFP4_KIND_GLOBAL_SCALE, .in_call = offsetof(nv4_call, field)
#define NUMBER(text, field) text, NVFP4_KIND_NUMBER, .in_call = offsetof(nv4_call, field)
#define IN_GROUP(field) .in_group = offsetof(nvfp4_group_args, field)
#define UNLESS(why) .why_not_taken = (why)

static const char plain_input[] = "the plan's input_type is a 16-bit one, which takes no scale";
/* A checkpoint's global scale is for quantising the input, and would be wrong here. */
static const char unquantized_input[] =
    "the plan's input_type is a 16-bit one, which takes no scale unless compute is FP4";
static const char plain_output[] = "the plan's output_type is not FP4";
static const char no_gate[] = "the plan is not gated";
static const char no_bias[] = "the plan was made without has_bias";

const nv4_field nv4_fields[NV4_OPERAND_NAMES] = {
    [NVFP4_OPERAND_M] = {NUMBER("m", tokens), IN_GROUP(m)},
    [NVFP4_OPERAND_TOKENS] = {NUMBER("tokens", tokens)},
    [NVFP4_OPERAND_WORKSPACE] = {TENSOR("workspace", workspace)},
    [NVFP4_OPERAND_INPUT] = {TENSOR("input", input), IN_GROUP(input)},
    [NVFP4_OPERAND_INPUT_SCALES] = {TENSOR("input_scales", input_scales), IN_GROUP(input_scales), UNLESS(plain_input)},
    [NVFP4_OPERAND_INPUT_GLOBAL_SCALE] = {GLOBAL_SCALE("input_global_scale", input_global_scale),
                                          IN_GROUP(input_global_scale), UNLESS(unquantized_input)},
    [NVFP4_OPERAND_OUTPUT] = {TENSOR("output", output), IN_GROUP(output)},
    [NVFP4_OPERAND_OUTPUT_SCALES] = {TENSOR("output_scales", output_scales), UNLESS(plain_output)},
    [NVFP4_OPERAND_OUTPUT_GLOBAL_SCALE] = {GLOBAL_SCALE("output_global_scale", output_global_scale),
                                           UNLESS(plain_output)},
    [NVFP4_OPERAND_WEIGHTS] = {TENSOR("weights", weights.values), IN_GROUP(weights)},
    [NVFP4_OPERAND_WEIGHT_SCALES] = {TENSOR("weight_scales", weights.scales), IN_GROUP(weight_scales)},
    [NVFP4_OPERAND_WEIGHT_GLOBAL_SCALE] = {GLOBAL_SCALE("weight_global_scale", weights.global_scale),
                                           IN_GROUP(weight_global_scale)},
    [NVFP4_OPERAND_BIAS] = {TENSOR("bias", weights.bias), UNLESS(no_bias)},
    [NVFP4_OPERAND_GATE_WEIGHTS] = {TENSOR("gate_weights", gate.values), UNLESS(no_gate)},
    [NVFP4_OPERAND_GATE_SCALES] = {TENSOR("gate_scales", gate.scales), UNLESS(no_gate)},
    [NVFP4_OPERAND_GATE_GLOBAL_SCALE] = {GLOBAL_SCALE("gate_global_scale", gate.global_scale)},
    [NVFP4_OPERAND_GATE_BIAS] = {TENSOR("gate_bias", gate.bias),
                                 UNLESS("the plan was made without has_bias, or is not gated")},
    [NVFP4_OPERAND_UP_WEIGHTS] = {TENSOR("up_weights", weights.values)},
    [NVFP4_OPERAND_UP_SCALES] = {TENSOR("up_scales", weights.scales)},
    [NVFP4_OPERAND_UP_GLOBAL_SCALE] = {GLOBAL_SCALE("up_global_scale", weights.global_scale)},
    [NVFP4_OPERAND_UP_BIAS] = {TENSOR("up_bias", weights.bias), UNLESS(no_bias)},
    [NVFP4_OPERAND_DOWN_WEIGHTS] = {TENSOR("down_weights", down.values)},
    [NVFP4_OPERAND_DOWN_SCALES] = {TENSOR("down_scales", down.scales)},
    [NVFP4_OPERAND_DOWN_GLOBAL_SCALE] = {GLOBAL_SCALE("down_global_scale", down.global_scale)},
    [NVFP4_OPERAND_DOWN_BIAS] = {TENSOR("down_bias", down.bias), UNLESS(no_bias)},
    [NVFP4_OPERAND_OFFSETS] = {TENSOR("offsets", routing)},
    [NVFP4_OPERAND_IDS] = {TENSOR("ids", routing)},
    [NVFP4_OPERAND_ROUTE_WEIGHTS] = {TENSOR("route_weights", route_weights)},
    [NVFP4_OPERAND_EXPERT_MAP] = {TENSOR("expert_map", expert_map), UNLESS("the plan was made without global_experts")},
    [NVFP4_OPERAND_CLAMP_LIMIT] = {NUMBER("clamp_limit", clamp_limit)},
    [NVFP4_OPERAND_ALPHA] = {NUMBER("alpha", alpha)},
    [NVFP4_OPERAND_COUNTERS] = {TENSOR("counters", counters)},
    [NVFP4_OPERAND_RESIDUAL] = {TENSOR("residual", residual), UNLESS("the plan was made without has_residual")},
    [NVFP4_OPERAND_NORM_WEIGHT] = {TENSOR("norm_weight", norm_weight), UNLESS("the plan was made without a norm")},
    [NVFP4_OPERAND_NORM_EPS] = {NUMBER("norm_eps", norm_eps)},
    [NVFP4_OPERAND_DOWN_INPUT_GLOBAL_SCALE] = {GLOBAL_SCALE("down_input_global_scale", down_input_global_scale),
                                               UNLESS(unquantized_input)},
};

nv4_call nv4_blank_call(int64_t tokens)
{
    nv4_call call = {.tokens = tokens, .input_global_scale.value = 1};
    call.output_global_scale = call.down_input_global_scale = call.input_global_scale;
    for (int segment = 0; segment < NVFP4_MAX_SEGMENTS; segment++)
        call.weights.global_scale[segment].value = 1;
    call.gate = call.down = call.weights;
    return call;
}

nvfp4_group_args nv4_call_as_group(const nv4_call *call)
{
    return (nvfp4_group_args){
        .size = sizeof(nvfp4_group_args),
        .m = call->tokens,
        .weights = call->weights.values,
        .weight_scales = call->weights.scales,
        .input = call->input,
        .input_scales = call->input_scales,
        .output = call->output,
        .weight_global_scale = call->weights.global_scale[0],
        .input_global_scale = call->input_global_scale,
    };
}
