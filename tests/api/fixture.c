#include "fixture.h"

#include <stdio.h>
#include <stdlib.h>

const char *const nv4_samples[NV4_SAMPLE_COUNT] = {
    [NV4_OP_GEMV] = "gemv:m=24,k=64,l=2",
    [NV4_OP_GEMM] = "gemm:m=5,n=32,k=64,bias=1,segments=16+16",
    [NV4_OP_DUAL] = "dual:m=5,n=16,k=64,input=bf16,bias=1,activation=silu_clamp",
    [NV4_OP_GROUPED] = "grouped:m=3+5,n=16+32,k=64",
    [NV4_OP_EXPERTS] = "experts:m=5,n=16,k=64,experts=3,gated=1,activation=silu",
    [NV4_OP_MOE] = "moe:tokens=2,hidden=64,inter=32,experts=3,topk=2,ids=int64",
    [NV4_OP_QUANTIZE] = "quantize:m=5,k=64",
};

const nv4_sim *nv4_simulate(const char *devices)
{
    setenv("NVFP4_TEST_DEVICES", devices, 1);
    unsetenv("NVFP4_REQUIRE_GPU");
    nv4_test_use(nv4_test_device_at(0));
    return nv4_test_sim();
}

void nv4_must(nvfp4_status status)
{
    if (status != NVFP4_OK)
        nv4_test_abort("%s: %s", nvfp4_status_name(status), nvfp4_last_error());
}

nvfp4_context_options nv4_options_for(const char *cache_dir)
{
    nvfp4_context_options options;
    nvfp4_context_options_init(&options);
    options.cache_dir = cache_dir;
    return options;
}

nvfp4_context *nv4_open_context(nvfp4_context_options options)
{
    nvfp4_context *context;
    nv4_must(nvfp4_context_create(&options, &context));
    return context;
}

nvfp4_context_info nv4_info_of(const nvfp4_context *context)
{
    nvfp4_context_info info;
    nvfp4_context_info_init(&info);
    nv4_must(nvfp4_context_get_info(context, &info));
    return info;
}

nvfp4_choice_info nv4_choice_of(const nvfp4_plan *plan, int32_t choice)
{
    nvfp4_choice_info info;
    nvfp4_choice_info_init(&info);
    nv4_must(nvfp4_plan_get_choice(plan, choice, &info));
    return info;
}

nvfp4_status nv4_try_plan(nvfp4_context *context, const char *problem, const char *pin, nvfp4_effort effort,
                          nvfp4_plan **plan)
{
    nvfp4_plan_options options;
    nvfp4_plan_options_init(&options);
    options.variant = pin;
    options.effort = effort;
    options.budget_seconds = 0.05;
    nvfp4_problem *parsed;
    *plan = NULL;
    NV4_TRY(nvfp4_problem_parse(problem, &parsed));
    nvfp4_status status = nvfp4_plan_create(context, parsed, &options, plan);
    nvfp4_problem_destroy(parsed);
    return status;
}

nvfp4_plan *nv4_must_plan(nvfp4_context *context, const char *problem)
{
    nvfp4_plan *plan;
    if (nv4_try_plan(context, problem, NULL, NVFP4_EFFORT_DEFAULT, &plan) != NVFP4_OK)
        nv4_test_abort("cannot plan %s: %s", problem, nvfp4_last_error());
    return plan;
}

nv4_operands *nv4_ready_operands(nvfp4_context *context, const nvfp4_plan *plan, int64_t tokens)
{
    nv4_operands *operands = nv4_operands_create(nvfp4_plan_problem(plan), &(nv4_data){.seed = 1, .tokens = tokens});
    size_t workspace_size = nvfp4_plan_workspace_size(plan);
    if (!nv4_operands_upload(operands, workspace_size))
        nv4_test_abort("cannot upload: %s", nv4_test_fault());
    nv4_must(nvfp4_workspace_init(context, operands->device.workspace, workspace_size, NULL));
    if (!nv4_test_synchronize(NULL))
        nv4_test_abort("cannot initialise the workspace: %s", nv4_test_fault());
    return operands;
}

bool nv4_output_is_right(nv4_operands *operands, nvfp4_stream stream)
{
    nv4_text report = {0};
    bool right =
        nv4_test_synchronize(stream) && nv4_operands_download(operands) && nv4_operands_verify(operands, 0, &report);
    if (!right)
        fprintf(stderr, "%s\n", report.data ? report.data : nv4_test_fault());
    nv4_text_free(&report);
    return right;
}

bool nv4_plan_is_right(nvfp4_context *context, const nvfp4_plan *plan, int64_t tokens)
{
    nv4_operands *operands = nv4_ready_operands(context, plan, tokens);
    nv4_must(nv4_operands_run(operands, plan, NULL));
    bool right = nv4_output_is_right(operands, NULL);
    nv4_operands_destroy(operands);
    return right;
}
