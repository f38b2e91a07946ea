#include "api/plan.h"

#include "api/sized.h"
#include "kernels/variant.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static nvfp4_status read_request(const nvfp4_context *context, const nvfp4_problem *problem,
                                 const nvfp4_plan_options *given, nvfp4_plan_options *options)
{
    NV4_TRY(nv4_require(context, "context"));
    NV4_TRY(nv4_require(problem, "problem"));
    nvfp4_plan_options_init(options);
    if (given)
        NV4_TRY(nv4_sized_read("nvfp4_plan_options", given, options, sizeof *options));
    NV4_TRY(nv4_check_reserved("nvfp4_plan_options", options->reserved));
    NV4_TRY(nv4_check_effort(options->effort));
    if (!isfinite(options->budget_seconds) || options->budget_seconds < 0)
        return nv4_refuse("budget_seconds is %g; it must be positive and finite, or 0 for the default",
                          options->budget_seconds);
    if (options->effort == NVFP4_EFFORT_DEFAULT)
        options->effort = context->effort;
    if (options->variant && !options->variant[strspn(options->variant, " \t\r\n,")])
        options->variant = NULL;
    return NVFP4_OK;
}

nvfp4_status nvfp4_plan_create(nvfp4_context *context, const nvfp4_problem *problem, const nvfp4_plan_options *options,
                               nvfp4_plan **plan)
{
    NV4_TRY(nv4_require(plan, "the place for the plan"));
    *plan = NULL;
    nvfp4_plan_options own;
    NV4_TRY(read_request(context, problem, options, &own));

    int64_t tokens[NV4_MAX_BUCKETS];
    int count = nv4_shapes_of(problem, tokens);
    nvfp4_plan *made = calloc(1, sizeof *made + (size_t)count * sizeof *made->buckets);
    if (made)
        made->rules = nv4_rules_create(problem);
    if (!made || !made->rules) {
        free(made);
        return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for a plan");
    }
    nv4_context_retain(context);
    made->context = context;
    made->has_gpu = nv4_jit_device(context->jit) != NULL;
    made->problem = *problem;
    made->bucket_count = count;
    for (int i = 0; i < count; i++)
        made->buckets[i].max_tokens = tokens[i];

    nvfp4_status status = count > 0 ? nv4_plan_fill(made, &own) : NVFP4_OK;
    if (status != NVFP4_OK) {
        nvfp4_plan_destroy(made);
        return status;
    }
    for (int i = 0; i < count; i++) {
        const nv4_recipe *recipe = nv4_program_recipe(made->buckets[i].program);
        nv4_variant_format(&recipe->variant, made->buckets[i].variant);
        made->buckets[i].workspace_bytes = recipe->workspace_bytes;
        if (recipe->workspace_bytes > made->workspace_bytes)
            made->workspace_bytes = recipe->workspace_bytes;
    }
    *plan = made;
    return NVFP4_OK;
}

nvfp4_status nvfp4_supported(nvfp4_context *context, const nvfp4_problem *problem, const nvfp4_plan_options *options)
{
    nvfp4_plan_options own;
    NV4_TRY(read_request(context, problem, options, &own));
    int64_t tokens[NV4_MAX_BUCKETS];
    int count = nv4_shapes_of(problem, tokens);
    for (int i = 0; i < count; i++) {
        nvfp4_problem exact;
        nv4_choice choice;
        nvfp4_origin origin;
        nv4_problem_with_tokens(problem, tokens[i], &exact);
        NV4_TRY(nv4_context_choose(context, &exact, own.variant, &choice, &origin));
    }
    return NVFP4_OK;
}

void nvfp4_plan_destroy(nvfp4_plan *plan)
{
    if (!plan)
        return;
    for (int i = 0; i < plan->bucket_count; i++)
        nv4_program_destroy(plan->buckets[i].program);
    nvfp4_context_destroy(plan->context);
    free(plan->rules);
    free(plan);
}

const nvfp4_problem *nvfp4_plan_problem(const nvfp4_plan *plan)
{
    return plan ? &plan->problem : NULL;
}

size_t nvfp4_plan_workspace_size(const nvfp4_plan *plan)
{
    return plan ? plan->workspace_bytes : 0;
}

size_t nvfp4_plan_workspace_size_for(const nvfp4_plan *plan, int64_t m)
{
    if (!plan || m == 0)
        return 0;
    return m > 0 && m <= plan->problem.tokens ? nv4_bucket_for(plan, m)->workspace_bytes : plan->workspace_bytes;
}

int32_t nvfp4_plan_choice_count(const nvfp4_plan *plan)
{
    return plan ? plan->bucket_count : 0;
}

nvfp4_status nvfp4_plan_get_choice(const nvfp4_plan *plan, int32_t choice, nvfp4_choice_info *info)
{
    NV4_TRY(nv4_require(plan, "plan"));
    NV4_TRY(nv4_check_index("choice", choice, plan->bucket_count));
    const nv4_bucket *bucket = &plan->buckets[choice];
    const nvfp4_choice_info own = {
        .max_m = bucket->max_tokens,
        .variant = bucket->variant,
        .microseconds = bucket->microseconds,
        .origin = bucket->origin,
        .kernel_count = nv4_program_recipe(bucket->program)->kernel_count,
        .compute = plan->problem.compute == NVFP4_COMPUTE_FP4
                       ? NVFP4_COMPUTE_FP4
                       : nv4_program_recipe(bucket->program)->variant.family->compute,
    };
    return nv4_sized_write("nvfp4_choice_info", info, &own, sizeof own);
}

nvfp4_status nvfp4_plan_get_ptx(const nvfp4_plan *plan, int32_t choice, int32_t kernel, char *text, size_t capacity,
                                size_t *length)
{
    NV4_TRY(nv4_require(plan, "plan"));
    NV4_TRY(nv4_check_index("choice", choice, plan->bucket_count));
    const nv4_recipe *recipe = nv4_program_recipe(plan->buckets[choice].program);
    NV4_TRY(nv4_check_index("kernel", kernel, recipe->kernel_count));
    if (!text && capacity > 0)
        return nv4_refuse("text is NULL and capacity is %zu; pass 0 to ask for the length", capacity);

    nv4_text ptx NV4_CLEANUP(nv4_text_free) = {0};
    NV4_TRY(nv4_kernel_ptx(&recipe->kernels[kernel], &recipe->target, &ptx));
    nv4_text_copy_out(&ptx, text, capacity);
    if (length)
        *length = ptx.length;
    return NVFP4_OK;
}
