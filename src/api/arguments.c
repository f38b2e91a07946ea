#include "api/arguments.h"

#include "api/sized.h"

#include <inttypes.h>
#include <math.h>

#define refuse(...) nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT, __VA_ARGS__)

nvfp4_status nv4_check_plan(const nvfp4_plan *plan, nv4_op op)
{
    NV4_TRY(nv4_require(plan, "plan"));
    if (plan->problem.op != op)
        return refuse("plan is for %s, and was given to nvfp4_run_%s; run it with nvfp4_run_%s",
                      nv4_op_name(plan->problem.op), nv4_op_name(op), nv4_op_name(plan->problem.op));
    if (!plan->has_gpu)
        return nv4_fail(NVFP4_ERROR_NO_DEVICE,
                        "plan was made for arch %s, with no GPU, and only fills the cache; to run, plan on a context "
                        "made without arch",
                        nv4_jit_target(plan->context->jit)->name);
    return NVFP4_OK;
}

nvfp4_status nv4_check_tokens(const nvfp4_problem *problem, const char *name, int64_t *tokens)
{
    bool exact = problem->min_tokens == problem->tokens;
    if (*tokens == NVFP4_PLANNED_M && exact)
        *tokens = problem->tokens;
    if (*tokens == 0 || (*tokens >= problem->min_tokens && *tokens <= problem->tokens))
        return NVFP4_OK;
    if (exact)
        return refuse("%s is %" PRId64 "; this plan takes exactly %" PRId64 ", or 0. To plan for a range, set min_%s",
                      name, *tokens, problem->tokens, name);
    return refuse("%s is %" PRId64 "%s; this plan takes from %" PRId64 " to %" PRId64 ", or 0", name, *tokens,
                  *tokens == NVFP4_PLANNED_M ? " (NVFP4_PLANNED_M, which a range has no value for)" : "",
                  problem->min_tokens, problem->tokens);
}

nvfp4_status nv4_check_pointer(const char *name, const void *pointer, int alignment, const char *field)
{
    if (!pointer)
        return refuse("%s is NULL; it must be a device pointer", name);
    if (((uintptr_t)pointer & (uintptr_t)(alignment - 1)) == 0)
        return NVFP4_OK;
    if (field)
        return refuse("%s is %p; it must be aligned to %d bytes, as the descriptor's %s promises", name, pointer,
                      alignment, field);
    return refuse("%s is %p; it must be aligned to %d bytes", name, pointer, alignment);
}

nvfp4_status nv4_check_absent(const char *name, const void *pointer, const char *because)
{
    return pointer ? refuse("%s is %p; it must be NULL, because %s", name, pointer, because) : NVFP4_OK;
}

nvfp4_status nv4_check_global_scale(const char *name, const nvfp4_global_scale *scale)
{
    if (scale->device && (uintptr_t)scale->device % sizeof(float) != 0)
        return refuse("%s.device is %p; it must be aligned to 4 bytes", name, (const void *)scale->device);
    if (scale->device)
        return NVFP4_OK;
    if (!isfinite(scale->value))
        return refuse("%s.value is %g; it must be finite", name, scale->value);
    if (scale->reciprocal && !isfinite(1.0f / scale->value))
        return refuse("%s.value is %g, with reciprocal set; its reciprocal must be finite", name, scale->value);
    return NVFP4_OK;
}

nvfp4_status nv4_check_weights(const nvfp4_problem *problem, const nv4_weight_names *names, const nv4_weights *weights)
{
    NV4_TRY(nv4_check_pointer(names->values, weights->values, problem->alignment, "alignment"));
    NV4_TRY(nv4_check_pointer(names->scales, weights->scales, problem->scale_alignment, "scale_alignment"));
    if (!problem->has_bias)
        NV4_TRY(nv4_check_absent(names->bias, weights->bias, "the plan was made without has_bias"));
    else if (!weights->bias)
        return refuse("%s is NULL; it must be a device pointer, because the plan was made with has_bias", names->bias);
    else
        NV4_TRY(nv4_check_pointer(names->bias, weights->bias, nv4_type_bits(problem->output_type) / 8, NULL));
    for (int i = 0; i < problem->segment_count; i++) {
        nvfp4_status status = nv4_check_global_scale(names->global_scale, &weights->global_scale[i]);
        if (status != NVFP4_OK)
            return problem->segment_count == 1 ? status : nv4_fail(status, "segment %d: %s", i, nvfp4_last_error());
    }
    return NVFP4_OK;
}

nvfp4_status nv4_check_spare_segments(const nvfp4_problem *problem, const nvfp4_global_scale *scales)
{
    for (int i = problem->segment_count; i < NVFP4_MAX_SEGMENTS; i++)
        if (scales[i].device || scales[i].value != 1.0f)
            return refuse("weight_global_scale[%d] has value %g and device %p, and this plan reads only the first %d; "
                          "leave it at 1 and NULL, or plan with segment_count and segment_widths",
                          i, scales[i].value, (const void *)scales[i].device, problem->segment_count);
    return NVFP4_OK;
}

nvfp4_status nv4_check_input_and_output(const nvfp4_problem *problem, const nv4_call *call)
{
    const nvfp4_global_scale *scale = &call->input_global_scale;
    NV4_TRY(nv4_check_pointer("input", call->input, problem->alignment, "alignment"));
    if (problem->input_type == NVFP4_TYPE_FP4) {
        NV4_TRY(nv4_check_pointer("input_scales", call->input_scales, problem->scale_alignment, "scale_alignment"));
        NV4_TRY(nv4_check_global_scale("input_global_scale", scale));
    } else {
        /* A checkpoint's input scale is for quantising the input. Applying it here would be wrong. */
        static const char because[] = "the plan's input_type is a 16-bit one, which takes no scale";
        NV4_TRY(nv4_check_absent("input_scales", call->input_scales, because));
        NV4_TRY(nv4_check_absent("input_global_scale.device", scale->device, because));
        if (scale->value != 1.0f)
            return refuse("input_global_scale.value is %g; it must be 1, because %s", scale->value, because);
    }
    return nv4_check_pointer("output", call->output, problem->output_alignment, "output_alignment");
}

nvfp4_status nv4_check_clamp_limit(const nvfp4_problem *problem, float clamp_limit)
{
    if (problem->activation == NVFP4_ACTIVATION_SILU_CLAMP && !(clamp_limit > 0))
        return refuse("clamp_limit is %g; it must be above 0, because the plan's activation is silu_clamp",
                      clamp_limit);
    if (problem->activation != NVFP4_ACTIVATION_SILU_CLAMP && clamp_limit != 0)
        return refuse("clamp_limit is %g; it must be 0, because the plan's activation is %s, not silu_clamp",
                      clamp_limit, nv4_activation_name(problem->activation));
    return NVFP4_OK;
}

nvfp4_status nv4_check_workspace(const nvfp4_plan *plan, const void *workspace, size_t size)
{
    if (plan->workspace_bytes == 0)
        return NVFP4_OK;
    if (size < plan->workspace_bytes)
        return refuse("workspace_size is %zu; this plan needs at least %zu bytes (nvfp4_plan_workspace_size)", size,
                      plan->workspace_bytes);
    return nv4_check_pointer("workspace", workspace, NV4_WORKSPACE_ALIGNMENT, NULL);
}
