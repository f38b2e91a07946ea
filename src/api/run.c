/* Each operation's arguments become one nv4_call, are checked, and are launched. */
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

static const nv4_weight_names weight_names = {"weights", "weight_scales", "bias", "weight_global_scale"};
static const nv4_weight_names gate_names = {"gate_weights", "gate_scales", "gate_bias", "gate_global_scale"};
static const nv4_weight_names up_names = {"up_weights", "up_scales", "up_bias", "up_global_scale"};
static const nv4_weight_names down_names = {"down_weights", "down_scales", "down_bias", "down_global_scale"};

static nvfp4_status launch(const nvfp4_plan *plan, const nv4_call *call, size_t workspace_size, nvfp4_stream stream)
{
    NV4_TRY(nv4_check_workspace(plan, call->workspace, workspace_size));
    const nv4_bucket *bucket = plan->buckets;
    while (bucket->max_tokens < call->tokens)
        bucket++;
    return nv4_program_run(bucket->program, call, stream);
}

/* What every product checks. `names` are those of call->weights. */
static nvfp4_status check_product(const nvfp4_problem *problem, const nv4_weight_names *names, const nv4_call *call)
{
    NV4_TRY(nv4_check_weights(problem, names, &call->weights));
    if (problem->gated) {
        NV4_TRY(nv4_check_weights(problem, &gate_names, &call->gate));
    } else {
        NV4_TRY(nv4_check_absent(gate_names.values, call->gate.values, "the plan is not gated"));
        NV4_TRY(nv4_check_absent(gate_names.scales, call->gate.scales, "the plan is not gated"));
    }
    NV4_TRY(nv4_check_input_and_output(problem, call));
    return nv4_check_clamp_limit(problem, call->clamp_limit);
}

/* The fields of a call that most operations spell alike. */
#define INPUT_AND_OUTPUT(args)                                                                                      \
    .input = (args)->input, .input_scales = (args)->input_scales, .input_global_scale = (args)->input_global_scale, \
    .output = (args)->output

nvfp4_status nvfp4_run_gemv(const nvfp4_plan *plan, const nvfp4_gemv_args *args, nvfp4_stream stream)
{
    NV4_TRY(nv4_check_plan(plan, NV4_OP_GEMV));
    READ_ARGS(nvfp4_gemv_args, args)
    const nv4_call call = {
        .tokens = 1,
        .weights = {args->weights, args->weight_scales, NULL, {args->weight_global_scale}},
        INPUT_AND_OUTPUT(args),
        .workspace = args->workspace,
    };
    NV4_TRY(check_product(&plan->problem, &weight_names, &call));
    return launch(plan, &call, args->workspace_size, stream);
}

nvfp4_status nvfp4_run_gemm(const nvfp4_plan *plan, const nvfp4_gemm_args *args, nvfp4_stream stream)
{
    NV4_TRY(nv4_check_plan(plan, NV4_OP_GEMM));
    READ_ARGS(nvfp4_gemm_args, args)
    NV4_TRY(nv4_check_reserved("nvfp4_gemm_args", args->reserved));
    nv4_call call = {
        .tokens = args->m,
        .weights = {.values = args->weights, .scales = args->weight_scales, .bias = args->bias},
        INPUT_AND_OUTPUT(args),
        .clamp_limit = args->clamp_limit,
        .workspace = args->workspace,
    };
    memcpy(call.weights.global_scale, args->weight_global_scale,
           (size_t)plan->problem.segment_count * sizeof(nvfp4_global_scale));
    NV4_TRY(nv4_check_tokens(&plan->problem, "m", &call.tokens));
    if (call.tokens == 0)
        return NVFP4_OK;
    NV4_TRY(nv4_check_spare_segments(&plan->problem, args->weight_global_scale));
    NV4_TRY(check_product(&plan->problem, &weight_names, &call));
    return launch(plan, &call, args->workspace_size, stream);
}

nvfp4_status nvfp4_run_dual(const nvfp4_plan *plan, const nvfp4_dual_args *args, nvfp4_stream stream)
{
    NV4_TRY(nv4_check_plan(plan, NV4_OP_DUAL));
    READ_ARGS(nvfp4_dual_args, args)
    NV4_TRY(nv4_check_reserved("nvfp4_dual_args", args->reserved));
    nv4_call call = {
        .tokens = args->m,
        .weights = {args->up_weights, args->up_scales, args->up_bias, {args->up_global_scale}},
        .gate = {args->gate_weights, args->gate_scales, args->gate_bias, {args->gate_global_scale}},
        INPUT_AND_OUTPUT(args),
        .clamp_limit = args->clamp_limit,
        .workspace = args->workspace,
    };
    NV4_TRY(nv4_check_tokens(&plan->problem, "m", &call.tokens));
    if (call.tokens == 0)
        return NVFP4_OK;
    NV4_TRY(check_product(&plan->problem, &up_names, &call));
    return launch(plan, &call, args->workspace_size, stream);
}

/* The caller's array has the stride of the caller's struct, which its first element states. */
static nvfp4_status read_group(const nvfp4_problem *problem, const nvfp4_group_args *groups, int index,
                               nvfp4_group_args *group, nv4_call *call)
{
    const nvfp4_group_args *args = (const void *)((const char *)groups + (size_t)index * groups->size);
    if (args->size != groups->size)
        return nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT,
                        "size is %zu, and the first group's is %zu; fill each with nvfp4_group_args_init first",
                        args->size, groups->size);
    READ_ARGS(nvfp4_group_args, args)
    *group = *args;

    int64_t most = problem->groups[index].tokens;
    if (group->m == NVFP4_PLANNED_M)
        group->m = most;
    if (group->m < 0 || group->m > most)
        return nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT, "m is %" PRId64 "; this plan takes from 0 to %" PRId64, group->m,
                        most);
    if (group->m == 0)
        return NVFP4_OK;
    call->weights.values = group->weights;
    call->weights.scales = group->weight_scales;
    call->weights.global_scale[0] = group->weight_global_scale;
    call->input = group->input;
    call->input_scales = group->input_scales;
    call->input_global_scale = group->input_global_scale;
    call->output = group->output;
    NV4_TRY(nv4_check_weights(problem, &weight_names, &call->weights));
    return nv4_check_input_and_output(problem, call);
}

nvfp4_status nvfp4_run_grouped(const nvfp4_plan *plan, const nvfp4_grouped_args *args, nvfp4_stream stream)
{
    NV4_TRY(nv4_check_plan(plan, NV4_OP_GROUPED));
    READ_ARGS(nvfp4_grouped_args, args)
    if (args->group_count != plan->problem.group_count)
        return nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT,
                        "group_count is %" PRId64 "; this plan takes exactly %d. Give an idle group an m of 0",
                        args->group_count, plan->problem.group_count);
    NV4_TRY(nv4_require(args->groups, "groups"));

    nvfp4_group_args groups[NVFP4_MAX_GROUPS];
    nv4_call call = {.groups = groups, .workspace = args->workspace};
    nv4_call checked = {0}; /* one for all groups: clearing it costs more than the checks */
    for (int i = 0; i < plan->problem.group_count; i++) {
        nvfp4_status status = read_group(&plan->problem, args->groups, i, &groups[i], &checked);
        if (status != NVFP4_OK)
            return nv4_fail(status, "groups[%d]: %s", i, nvfp4_last_error());
        call.tokens += groups[i].m;
    }
    return call.tokens == 0 ? NVFP4_OK : launch(plan, &call, args->workspace_size, stream);
}

nvfp4_status nvfp4_run_experts(const nvfp4_plan *plan, const nvfp4_experts_args *args, nvfp4_stream stream)
{
    NV4_TRY(nv4_check_plan(plan, NV4_OP_EXPERTS));
    READ_ARGS(nvfp4_experts_args, args)
    NV4_TRY(nv4_check_reserved("nvfp4_experts_args", args->reserved));
    nv4_call call = {
        .tokens = args->m,
        .weights = {args->weights, args->weight_scales, NULL, {args->weight_global_scale}},
        .gate = {args->gate_weights, args->gate_scales, NULL, {args->gate_global_scale}},
        INPUT_AND_OUTPUT(args),
        .routing = args->offsets,
        .clamp_limit = args->clamp_limit,
        .workspace = args->workspace,
    };
    NV4_TRY(nv4_check_tokens(&plan->problem, "m", &call.tokens));
    if (call.tokens == 0)
        return NVFP4_OK;
    NV4_TRY(nv4_check_pointer("offsets", call.routing, sizeof(int32_t), NULL));
    NV4_TRY(check_product(&plan->problem, &weight_names, &call));
    return launch(plan, &call, args->workspace_size, stream);
}

nvfp4_status nvfp4_run_moe(const nvfp4_plan *plan, const nvfp4_moe_args *args, nvfp4_stream stream)
{
    NV4_TRY(nv4_check_plan(plan, NV4_OP_MOE));
    READ_ARGS(nvfp4_moe_args, args)
    NV4_TRY(nv4_check_reserved("nvfp4_moe_args", args->reserved));
    nv4_call call = {
        .tokens = args->tokens,
        .weights = {args->up_weights, args->up_scales, NULL, {args->up_global_scale}},
        .gate = {args->gate_weights, args->gate_scales, NULL, {args->gate_global_scale}},
        .down = {args->down_weights, args->down_scales, NULL, {args->down_global_scale}},
        .input = args->input,
        .input_global_scale = {.value = 1.0f},
        .output = args->output,
        .routing = args->ids,
        .route_weights = args->route_weights,
        .clamp_limit = args->clamp_limit,
        .workspace = args->workspace,
    };
    NV4_TRY(nv4_check_tokens(&plan->problem, "tokens", &call.tokens));
    if (call.tokens == 0)
        return NVFP4_OK;
    NV4_TRY(nv4_check_pointer("ids", call.routing, nv4_type_bits(plan->problem.id_type) / 8, NULL));
    NV4_TRY(nv4_check_pointer("route_weights", call.route_weights, sizeof(float), NULL));
    NV4_TRY(nv4_check_weights(&plan->problem, &down_names, &call.down));
    NV4_TRY(check_product(&plan->problem, &up_names, &call));
    return launch(plan, &call, args->workspace_size, stream);
}

nvfp4_status nvfp4_run_quantize(const nvfp4_plan *plan, const nvfp4_quantize_args *args, nvfp4_stream stream)
{
    NV4_TRY(nv4_check_plan(plan, NV4_OP_QUANTIZE));
    READ_ARGS(nvfp4_quantize_args, args)
    const nvfp4_problem *problem = &plan->problem;
    nv4_call call = {
        .tokens = args->m,
        .input = args->input,
        .input_global_scale = args->output_global_scale,
        .output = args->output,
        .output_scales = args->output_scales,
    };
    NV4_TRY(nv4_check_tokens(problem, "m", &call.tokens));
    if (call.tokens == 0)
        return NVFP4_OK;
    NV4_TRY(nv4_check_pointer("input", call.input, problem->alignment, "alignment"));
    NV4_TRY(nv4_check_pointer("output", call.output, problem->alignment, "alignment"));
    NV4_TRY(nv4_check_pointer("output_scales", call.output_scales, problem->scale_alignment, "scale_alignment"));
    NV4_TRY(nv4_check_global_scale("output_global_scale", &args->output_global_scale));
    if (!args->output_global_scale.device && args->output_global_scale.value <= 0)
        return nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT, "output_global_scale.value is %g; it must be above 0",
                        args->output_global_scale.value);
    return launch(plan, &call, 0, stream);
}
