#include "api/arguments.h"

#include "api/sized.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define COLD __attribute__((cold, noinline))

nvfp4_status nv4_check_runnable(const nvfp4_plan *plan)
{
    NV4_TRY(nv4_require(plan, "plan"));
    if (!plan->has_gpu)
        return nv4_fail(NVFP4_ERROR_NO_DEVICE,
                        "plan was made for arch %s, with no GPU, and only fills the cache; to run, plan on a context "
                        "made without arch",
                        nv4_jit_target(plan->context->jit)->name);
    return NVFP4_OK;
}

static nvfp4_status check_tokens(const nvfp4_problem *problem, int64_t *tokens)
{
    bool exact = problem->min_tokens == problem->tokens;
    if (*tokens == NVFP4_PLANNED_M && exact)
        *tokens = problem->tokens;
    if (*tokens == 0 || (*tokens >= problem->min_tokens && *tokens <= problem->tokens))
        return NVFP4_OK;
    const char *name = nv4_fields[problem->tokens_name].text;
    if (exact)
        return nv4_refuse("%s is %" PRId64 "; this plan takes exactly %" PRId64
                          ", or 0. To plan for a range, set min_%s",
                          name, *tokens, problem->tokens, name);
    return nv4_refuse("%s is %" PRId64 "%s; this plan takes from %" PRId64 " to %" PRId64 ", or 0", name, *tokens,
                      *tokens == NVFP4_PLANNED_M ? " (NVFP4_PLANNED_M, which a range has no value for)" : "",
                      problem->min_tokens, problem->tokens);
}

/* Ends the error with the descriptor's field that sets the operand's alignment, if one does. */
static void blame_promise(const nvfp4_problem *problem, nvfp4_operand_name name)
{
    for (const nv4_step *step = problem->steps;
         step < problem->steps + problem->step_count && step->kind != NV4_MEASURE; step++) {
        const nv4_matrix *matrices[] = {&step->input, &step->weights, &step->gate, &step->output, &step->residual};
        for (int i = 0; i < NV4_COUNT(matrices); i++) {
            bool is_sum = (matrices[i] == &step->output || matrices[i] == &step->residual) && step->kind != NV4_CONVERT;
            const char *field = is_sum ? "output_alignment" : "alignment";
            if (name == matrices[i]->values.name || name == matrices[i]->scales.name)
                nv4_set_error("%s, as the descriptor's %s promises", nvfp4_last_error(),
                              name == matrices[i]->scales.name ? "scale_alignment" : field);
        }
    }
}

COLD static nvfp4_status refuse_pointer(const nvfp4_problem *problem, const nv4_rule *rule, const void *pointer)
{
    const char *name = nv4_fields[rule->name].text;
    if (!rule->is_taken)
        return nv4_refuse("%s is %p; it must be NULL, because %s", name, pointer, nv4_fields[rule->name].why_not_taken);
    if (!pointer)
        return nv4_refuse("%s is NULL; it must be a device pointer%s", name,
                          strstr(name, "bias") ? ", because the plan was made with has_bias" : "");
    nv4_set_error("%s is %p; it must be aligned to %d bytes", name, pointer, (int)rule->clear_bits + 1);
    blame_promise(problem, rule->name);
    return NVFP4_ERROR_INVALID_ARGUMENT;
}

static inline nvfp4_status check_pointer(const nvfp4_problem *problem, const nv4_rule *rule, const void *pointer)
{
    bool is_bad = pointer ? (uintptr_t)pointer & rule->clear_bits : rule->is_taken;
    return is_bad ? refuse_pointer(problem, rule, pointer) : NVFP4_OK;
}

static bool is_for_quantizing(const nvfp4_problem *problem, nvfp4_operand_name name)
{
    const nv4_step *step = problem->steps;
    return name == step->output.global_scale || (name == step->input.global_scale && step->quantizes_input);
}

static nvfp4_status check_global_scale(const nvfp4_problem *problem, const nv4_rule *rule,
                                       const nvfp4_global_scale *scale)
{
    const char *name = nv4_fields[rule->name].text;
    if (scale->device) {
        if (((uintptr_t)scale->device & rule->clear_bits) == 0)
            return NVFP4_OK;
        if (rule->is_taken)
            return nv4_refuse("%s.device is %p; it must be aligned to 4 bytes", name, (const void *)scale->device);
        return nv4_refuse("%s.device is %p; it must be NULL, because %s", name, (const void *)scale->device,
                          nv4_fields[rule->name].why_not_taken);
    }
    if (!rule->is_taken && scale->value != 1.0f)
        return nv4_refuse("%s.value is %g; it must be 1, because %s", name, scale->value,
                          nv4_fields[rule->name].why_not_taken);
    if (!isfinite(scale->value))
        return nv4_refuse("%s.value is %g; it must be finite", name, scale->value);
    if (scale->reciprocal && !isfinite(1.0f / scale->value))
        return nv4_refuse("%s.value is %g, with reciprocal set; its reciprocal must be finite", name, scale->value);
    if (is_for_quantizing(problem, rule->name) && scale->value <= 0)
        return nv4_refuse("%s.value is %g; it must be above 0", name, scale->value);
    if (is_for_quantizing(problem, rule->name) && problem->steps->kind == NV4_PRODUCT &&
        (scale->value < 0x1p-126F || scale->value > 0x1p126F))
        return nv4_refuse("%s.value is %g; it must be from 2^-126 to 2^126", name, scale->value);
    return NVFP4_OK;
}

/* `record` is a call, or a group of a list. */
static inline const void *pointer_at(const void *record, const nv4_rule *rule)
{
    const void *pointer;
    memcpy(&pointer, (const char *)record + rule->offset, sizeof pointer);
    return pointer;
}

COLD static nvfp4_status check_each_rule(const nvfp4_plan *plan, const void *record)
{
    const nv4_rule_list *tensors = &plan->rules->tensors, *scales = &plan->rules->global_scales;
    for (const nv4_rule *rule = tensors->at, *end = rule + tensors->count; rule < end; rule++)
        NV4_TRY(check_pointer(&plan->problem, rule, pointer_at(record, rule)));
    for (const nv4_rule *rule = scales->at, *end = rule + scales->count; rule < end; rule++) {
        nvfp4_status status =
            check_global_scale(&plan->problem, rule, (const void *)((const char *)record + rule->offset));
        if (status != NVFP4_OK)
            return plan->problem.segment_count > 1 && rule->name == NVFP4_OPERAND_WEIGHT_GLOBAL_SCALE
                       ? nv4_fail(status, "segment %d: %s", rule->index, nvfp4_last_error())
                       : status;
    }
    return NVFP4_OK;
}

/* Passes what is plainly right, and leaves the rest to check_each_rule. */
static inline nvfp4_status check_record(const nvfp4_plan *plan, const void *record)
{
    const nv4_rule_list *tensors = &plan->rules->tensors, *scales = &plan->rules->global_scales;
    const nv4_rule *rule = tensors->at;
    uintptr_t doubts = 0;
    for (const nv4_rule *end = tensors->at + tensors->taken_count; rule < end; rule++) {
        if (!pointer_at(record, rule))
            return check_each_rule(plan, record);
        doubts |= (uintptr_t)pointer_at(record, rule) & rule->clear_bits;
    }
    for (const nv4_rule *end = tensors->at + tensors->count; rule < end; rule++)
        doubts |= (uintptr_t)pointer_at(record, rule);
    rule = scales->at;
    for (const nv4_rule *end = scales->at + scales->count; rule < end; rule++) {
        const nvfp4_global_scale *scale = (const void *)((const char *)record + rule->offset);
        doubts |= (uintptr_t)scale->device & rule->clear_bits;
        if (!scale->device &&
            !(rule->is_taken ? scale->value >= 0x1p-126F && scale->value <= 0x1p126F : scale->value == 1))
            doubts = 1;
    }
    return doubts ? check_each_rule(plan, record) : NVFP4_OK;
}

/* `setting` is the plan's `field` that decides whether it takes the number. */
static inline nvfp4_status check_number(const char *name, float number, bool is_taken, const char *field,
                                        const char *setting)
{
    if (is_taken ? number > 0 : number == 0)
        return NVFP4_OK;
    return nv4_refuse("%s is %g; it must be %s, because the plan's %s is %s", name, number, is_taken ? "above 0" : "0",
                      field, setting);
}

static nvfp4_status check_numbers(const nv4_step *step, const nv4_call *call)
{
    const nv4_activation *activation = step->activation;
    bool has_norm = nv4_has(&step->norm.weights);
    NV4_TRY(check_number("clamp_limit", call->clamp_limit, activation->takes_limit, "activation", activation->name));
    NV4_TRY(check_number("alpha", call->alpha, activation->takes_alpha, "activation", activation->name));
    NV4_TRY(check_number("norm_eps", call->norm_eps, has_norm, "norm", has_norm ? "set" : "none"));
    if (isinf(call->alpha) || isinf(call->norm_eps))
        return nv4_refuse("%s is inf; it must be finite", isinf(call->alpha) ? "alpha" : "norm_eps");
    return NVFP4_OK;
}

static nvfp4_status check_twins(const nvfp4_problem *problem, const nv4_call *call)
{
    const nv4_step *step = problem->steps;
    const nvfp4_operand_name names[] = {step->gate.values.name, step->gate.scales.name, step->gate_bias.values.name};
    for (int i = 0; i < NV4_COUNT(names) && names[i]; i++) {
        nvfp4_operand_name twin = nv4_operand_twin(problem, names[i]);
        if (nv4_pointer_in(call, names[i]) != nv4_pointer_in(call, twin))
            return nv4_refuse("%s is %p and %s is %p; they must be the same tensor, because the plan is interleaved",
                              nv4_fields[names[i]].text, nv4_pointer_in(call, names[i]), nv4_fields[twin].text,
                              nv4_pointer_in(call, twin));
    }
    return NVFP4_OK;
}

static nvfp4_status check_group(const nvfp4_plan *plan, int64_t most, nvfp4_group_args *group)
{
    if (group->m == NVFP4_PLANNED_M)
        group->m = most;
    if (group->m < 0 || group->m > most)
        return nv4_refuse("m is %" PRId64 "; this plan takes from 0 to %" PRId64, group->m, most);
    return group->m == 0 ? NVFP4_OK : check_record(plan, group);
}

static nvfp4_status check_list(const nvfp4_plan *plan, nv4_call *call, nvfp4_group_args *groups)
{
    call->groups = groups;
    call->tokens = 0;
    for (int i = 0; i < plan->problem.group_count; i++) {
        NV4_TRY_IN(check_group(plan, plan->problem.groups[i].tokens, &groups[i]), "groups[%d]", i);
        call->tokens += groups[i].m;
    }
    return NVFP4_OK;
}

nvfp4_status nv4_check_call(const nvfp4_plan *plan, nv4_call *call, nvfp4_group_args *groups)
{
    const nvfp4_problem *problem = &plan->problem;
    if (problem->routing.grouping == NV4_BY_LIST)
        return check_list(plan, call, groups);
    NV4_TRY(check_tokens(problem, &call->tokens));
    if (call->tokens == 0)
        return NVFP4_OK;
    NV4_TRY(check_record(plan, call));
    if (problem->steps->gate.row_step == 2)
        NV4_TRY(check_twins(problem, call));
    return check_numbers(problem->steps, call);
}

nvfp4_status nv4_launch_call(const nvfp4_plan *plan, const nv4_call *call, size_t workspace_size, nvfp4_stream stream)
{
    static const nv4_rule workspace = {NVFP4_OPERAND_WORKSPACE, .is_taken = true,
                                       .clear_bits = NV4_WORKSPACE_ALIGNMENT - 1};
    static const nv4_rule counters = {NVFP4_OPERAND_COUNTERS, .is_taken = true,
                                      .clear_bits = NV4_WORKSPACE_ALIGNMENT - 1};
    if (call->tokens == 0)
        return NVFP4_OK;
    const nv4_bucket *bucket = nv4_bucket_for(plan, call->tokens);
    if (workspace_size < bucket->workspace_bytes)
        return nv4_refuse("workspace_size is %zu; this plan needs at least %zu bytes for this run, and %zu for any "
                          "(nvfp4_plan_workspace_size)",
                          workspace_size, bucket->workspace_bytes, plan->workspace_bytes);
    if (bucket->workspace_bytes > 0) {
        NV4_TRY(check_pointer(&plan->problem, &workspace, call->workspace));
        NV4_TRY(check_pointer(&plan->problem, &counters, nv4_counters_in(call)));
    }
    return nv4_program_run(bucket->program, call, stream);
}
