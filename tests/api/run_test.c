/* What a run refuses, and what it asks of the driver. */
#include "fixture.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdio.h>

static const nv4_sim *sim;
static nvfp4_context *context;
static nvfp4_plan *plan;
static nv4_operands *valid;
static nv4_operands changed; /* a shallow copy of `valid`, for one bad call */

static void set_up(void)
{
    sim = nv4_simulate("sm_90a");
    context = nv4_open_context(nv4_options_for(""));
}

static void drop_plan(void)
{
    nv4_operands_destroy(valid);
    nvfp4_plan_destroy(plan);
    valid = NULL;
    plan = NULL;
}

static void tear_down(void)
{
    drop_plan();
    nvfp4_context_destroy(context);
}

TestSuite(run, .init = set_up, .fini = tear_down);

static void use_pinned(const char *problem, const char *pin)
{
    drop_plan();
    ASSERT_OK(nv4_try_plan(context, problem, pin, NVFP4_EFFORT_DEFAULT, &plan));
    valid = nv4_ready_operands(context, plan, 0);
    changed = *valid;
}

static void use(const char *problem)
{
    use_pinned(problem, NULL);
}

static void expect_refused(const char *words)
{
    sim->reset_calls();
    EXPECT_INVALID(nv4_operands_run(&changed, plan, NULL), words);
    cr_expect_eq(sim->calls(NULL), 0, "the driver was called, for \"%s\"", words);
    changed = *valid;
}

static void expect_idle(void)
{
    sim->reset_calls();
    ASSERT_OK(nv4_operands_run(&changed, plan, NULL));
    cr_expect_eq(sim->calls(NULL), 0);
    changed = *valid;
}

/* `field` is a pointer of any type, in `changed`. */
static void expect_pointer_checked(const char *name, void *field, int alignment)
{
    char words[96];
    const char *pointer, *bad = NULL;
    memcpy(&pointer, field, sizeof pointer);
    if (!pointer)
        return;
    memcpy(field, &bad, sizeof bad);
    snprintf(words, sizeof words, "%s is NULL", name);
    expect_refused(words);

    bad = pointer + alignment / 2;
    memcpy(field, &bad, sizeof bad);
    snprintf(words, sizeof words, "%s is %p; it must be aligned to %d bytes", name, (const void *)bad, alignment);
    expect_refused(words);
    memcpy(field, &pointer, sizeof pointer);
}

static void expect_weights_checked(const char *prefix, nv4_weights *weights)
{
    char name[64];
    snprintf(name, sizeof name, "%sweights", prefix);
    expect_pointer_checked(name, &weights->values, 16);
    snprintf(name, sizeof name, "%sscales", *prefix ? prefix : "weight_");
    expect_pointer_checked(name, &weights->scales, 16);
    snprintf(name, sizeof name, "%sbias", prefix);
    expect_pointer_checked(name, &weights->bias, 2);
    if (!weights->values)
        return;
    weights->global_scale[0] = (nvfp4_global_scale){.value = NAN};
    snprintf(name, sizeof name, "%sglobal_scale.value is nan", *prefix ? prefix : "weight_");
    expect_refused(name);
}

Test(run, checks_every_pointer_of_every_operation)
{
    nv4_call *call = &changed.device;
    for (int op = 0; op < NV4_SAMPLE_COUNT; op++) {
        use(nv4_samples[op]);
        expect_weights_checked(op == NV4_OP_DUAL || op == NV4_OP_MOE ? "up_" : "", &call->weights);
        expect_weights_checked("gate_", &call->gate);
        expect_weights_checked("down_", &call->down);
        expect_pointer_checked("input", &call->input, 16);
        expect_pointer_checked("input_scales", &call->input_scales, 16);
        expect_pointer_checked("output", &call->output, 16);
        expect_pointer_checked("output_scales", &call->output_scales, 16);
        expect_pointer_checked(op == NV4_OP_MOE ? "ids" : "offsets", &call->routing, op == NV4_OP_MOE ? 8 : 4);
        expect_pointer_checked("route_weights", &call->route_weights, 4);
        expect_pointer_checked("workspace", &call->workspace, 256);
        if (op == NV4_OP_GROUPED) {
            nvfp4_group_args *group = &valid->device_groups[1];
            expect_pointer_checked("groups[1]: weights", &group->weights, 16);
            expect_pointer_checked("groups[1]: weight_scales", &group->weight_scales, 16);
            expect_pointer_checked("groups[1]: input", &group->input, 16);
            expect_pointer_checked("groups[1]: input_scales", &group->input_scales, 16);
            expect_pointer_checked("groups[1]: output", &group->output, 16);
        }
        ASSERT_OK(nv4_operands_run(valid, plan, NULL));
        cr_expect(nv4_output_is_right(valid, NULL), "%s", nv4_samples[op]);
    }
}

Test(run, asks_the_driver_only_to_launch_and_encode)
{
    for (int op = 0; op < NV4_SAMPLE_COUNT; op++) {
        use(nv4_samples[op]);
        sim->reset_calls();
        ASSERT_OK(nv4_operands_run(valid, plan, NULL));
        long launches = sim->calls("cuLaunchKernel") + sim->calls("cuLaunchKernelEx");
        cr_expect_gt(launches, 0);
        cr_expect_eq(sim->calls(NULL), launches + sim->calls("cuTensorMapEncodeTiled"), "%s", nv4_samples[op]);
    }
}

Test(run, refuses_a_plan_that_cannot_serve)
{
    use(nv4_samples[NV4_OP_GEMV]);
    for (int op = NV4_OP_GEMM; op < NV4_SAMPLE_COUNT; op++) {
        changed.problem.op = (nv4_op)op;
        expect_refused("run it with nvfp4_run_gemv");
    }
    nvfp4_plan *untyped = nv4_must_plan(context, "global_scale:m=1,k=16");
    EXPECT_INVALID(nv4_operands_run(valid, untyped, NULL), "plan is for global_scale");
    cr_expect_null(strstr(nvfp4_last_error(), "nvfp4_run_global_scale"));
    nvfp4_plan_destroy(untyped);
    sim->reset_calls();
    EXPECT_INVALID(nv4_operands_run(valid, NULL, NULL), "plan is NULL");
    EXPECT_INVALID(nvfp4_run_gemv(plan, NULL, NULL), "nvfp4_gemv_args is NULL");

    nvfp4_context_options options = nv4_options_for("");
    options.arch = "sm_90a";
    nvfp4_context *offline = nv4_open_context(options);
    nvfp4_plan *filled = nv4_must_plan(offline, nv4_samples[NV4_OP_GEMV]);
    EXPECT_ERROR(nv4_operands_run(valid, filled, NULL), NVFP4_ERROR_NO_DEVICE, "arch sm_90a, with no GPU");
    EXPECT_ERROR(nvfp4_workspace_init(offline, valid->device.output, 16, NULL), NVFP4_ERROR_NO_DEVICE, "no GPU");
    cr_expect_eq(sim->calls(NULL), 0);
    nvfp4_plan_destroy(filled);
    nvfp4_context_destroy(offline);
}

Test(run, refuses_operands_that_the_plan_would_ignore)
{
    nv4_call *call = &changed.device;
    use("gemm:m=2,n=16,k=32,input=bf16");
    call->input_scales = call->weights.scales;
    expect_refused("it must be NULL, because the plan's input_type is a 16-bit one");
    call->input_global_scale.value = 0.5f;
    expect_refused("input_global_scale.value is 0.5; it must be 1");
    call->input_global_scale.device = call->output;
    expect_refused("input_global_scale.device is");
    call->weights.bias = call->output;
    expect_refused("made without has_bias");
    call->clamp_limit = 7;
    expect_refused("clamp_limit is 7; it must be 0");

    use("experts:m=2,n=16,k=32,experts=2");
    call->gate.values = call->weights.values;
    expect_refused("the plan is not gated");
}

Test(run, refuses_the_scales_of_segments_that_were_not_planned)
{
    use("gemm:m=2,n=16,k=32,segments=8+8");
    changed.problem.segment_count = 3;
    changed.device.weights.global_scale[2] = (nvfp4_global_scale){.value = 4};
    expect_refused("weight_global_scale[2] has value 4");
    changed.problem.segment_count = 3;
    changed.device.weights.global_scale[2] = (nvfp4_global_scale){.device = changed.device.output, .value = 1};
    expect_refused("this plan reads only the first 2");
}

Test(run, refuses_numbers_that_make_no_sense)
{
    nv4_call *call = &changed.device;
    use(nv4_samples[NV4_OP_DUAL]);
    const float limits[] = {0, -1, NAN};
    for (int i = 0; i < NV4_COUNT(limits); i++) {
        call->clamp_limit = limits[i];
        expect_refused("it must be above 0");
    }
    call->gate.global_scale[0] = (nvfp4_global_scale){.value = 0, .reciprocal = 1};
    expect_refused("its reciprocal must be finite");
    call->gate.global_scale[0].device = (const void *)((const char *)call->input + 2);
    expect_refused("it must be aligned to 4 bytes");

    use(nv4_samples[NV4_OP_GEMM]);
    call->weights.global_scale[1] = (nvfp4_global_scale){.value = INFINITY};
    expect_refused("segment 1: weight_global_scale.value is inf");

    use(nv4_samples[NV4_OP_QUANTIZE]);
    call->output_global_scale = (nvfp4_global_scale){.value = 0};
    expect_refused("output_global_scale.value is 0; it must be above 0");
}

Test(run, checks_the_operands_of_a_layers_options)
{
    nv4_call *call = &changed.device;
    use("moe:tokens=2,hidden=32,inter=16,experts=3,topk=2,activation=swiglu_oai,bias=1,interleaved=1,global_experts=5,"
        "residual=1,norm=rms");
    const float alphas[] = {0, -1, NAN, INFINITY};
    for (int i = 0; i < NV4_COUNT(alphas); i++) {
        call->alpha = alphas[i];
        expect_refused("alpha is ");
        call->norm_eps = alphas[i];
        expect_refused("norm_eps is ");
    }
    call->gate.values = call->down.values;
    expect_refused("they must be the same tensor, because the plan is interleaved");
    call->gate.scales = call->down.scales;
    expect_refused("and up_scales is");
    call->gate.bias = call->down.bias;
    expect_refused("and up_bias is");
    expect_pointer_checked("down_bias", &call->down.bias, 2);
    expect_pointer_checked("norm_weight", &call->norm_weight, 16);
    expect_pointer_checked("residual", &call->residual, 16);
    expect_pointer_checked("expert_map", &call->expert_map, 4);

    use("moe:tokens=2,hidden=32,inter=16,experts=3,topk=2,activation=swiglustep");
    call->alpha = 1;
    expect_refused("alpha is 1; it must be 0, because the plan's activation is swiglustep");
    call->clamp_limit = 0;
    expect_refused("clamp_limit is 0; it must be above 0");
    call->norm_weight = call->input;
    expect_refused("made without a norm");
    call->norm_eps = 1;
    expect_refused("norm_eps is 1; it must be 0");
    call->residual = call->output;
    expect_refused("made without has_residual");
    call->expert_map = call->routing;
    expect_refused("made without global_experts");
    call->weights.bias = call->output;
    expect_refused("up_bias is 0x");
    call->down.bias = call->output;
    expect_refused("down_bias is 0x");
}

Test(run, takes_only_the_planned_tokens_or_none)
{
    for (int op = NV4_OP_GEMM; op < NV4_SAMPLE_COUNT; op++) {
        if (op == NV4_OP_GROUPED)
            continue;
        use(nv4_samples[op]);
        const int64_t wrong[] = {valid->problem.tokens + 1, valid->problem.tokens - 1, -2, INT64_MAX};
        for (int i = 0; i < NV4_COUNT(wrong); i++) {
            changed.device.tokens = wrong[i];
            expect_refused("this plan takes exactly");
        }
        changed.device = (nv4_call){0};
        expect_idle();
    }
    changed.device.tokens = NVFP4_PLANNED_M;
    ASSERT_OK(nv4_operands_run(&changed, plan, NULL));
    cr_expect(nv4_output_is_right(valid, NULL));
}

Test(run, a_range_serves_each_m_within_it)
{
    use("gemm:m=3..20,n=16,k=32");
    const int64_t wrong[] = {2, 21, NVFP4_PLANNED_M};
    for (int i = 0; i < NV4_COUNT(wrong); i++) {
        changed.device.tokens = wrong[i];
        expect_refused("this plan takes from 3 to 20, or 0");
    }
    long compiles = sim->compiles();
    const int64_t edges[] = {3, 8, 9, 16, 17, 20};
    for (int i = 0; i < NV4_COUNT(edges); i++)
        cr_expect(nv4_plan_is_right(context, plan, edges[i]), "m=%d", (int)edges[i]);
    cr_expect_eq(sim->compiles(), compiles);
}

Test(run, a_plan_for_no_tokens_has_no_kernels)
{
    const char *const problems[] = {"gemm:m=0,n=16,k=32", "grouped:m=0+0,n=16,k=32"};
    for (int i = 0; i < NV4_COUNT(problems); i++) {
        use(problems[i]);
        cr_expect_eq(nvfp4_plan_choice_count(plan), 0);
        expect_idle();
    }
    cr_expect_eq(sim->compiles(), 0);
}

Test(run, checks_each_group_of_a_list)
{
    use(nv4_samples[NV4_OP_GROUPED]);
    nvfp4_group_args *groups = valid->device_groups;
    changed.problem.group_count = 1;
    expect_refused("group_count is 1; this plan takes exactly 2");
    changed.device.groups = NULL;
    expect_refused("groups is NULL");
    groups[1].m = 6;
    expect_refused("groups[1]: m is 6; this plan takes from 0 to 5");
    groups[1].size = 0;
    expect_refused("groups[1]: size is 0");
    groups[0].size = 0;
    expect_refused("groups[0]: nvfp4_group_args.size is 0");
    groups[0] = groups[1] = (nvfp4_group_args){.size = sizeof *groups};
    expect_idle();
}

Test(run, steps_through_groups_of_a_newer_size)
{
    use(nv4_samples[NV4_OP_GROUPED]);
    struct {
        nvfp4_group_args known;
        int64_t added;
    } groups[2] = {{valid->device_groups[0], 0}, {valid->device_groups[1], 0}};
    groups[0].known.size = groups[1].known.size = sizeof *groups;
    groups[1].known.m = NVFP4_PLANNED_M;
    changed.device.groups = &groups->known;
    ASSERT_OK(nv4_operands_run(&changed, plan, NULL));
    cr_expect(nv4_output_is_right(valid, NULL));
    groups[1].added = 1;
    EXPECT_ERROR(nv4_operands_run(&changed, plan, NULL), NVFP4_ERROR_UNSUPPORTED, "groups[1]: nvfp4_group_args sets");
}

Test(run, checks_the_workspace)
{
    use(nv4_samples[NV4_OP_MOE]);
    cr_assert_gt(valid->workspace_size, 0);
    changed.workspace_size--;
    expect_refused("this plan needs at least");
    EXPECT_INVALID(nvfp4_workspace_init(context, NULL, 256, NULL), "workspace is NULL");
    EXPECT_INVALID(nvfp4_workspace_init(context, (char *)valid->device.workspace + 16, 256, NULL), "aligned to 256");
    ASSERT_OK(nvfp4_workspace_init(context, NULL, 0, NULL));
    cr_expect_eq(sim->calls(NULL), 0);
}

Test(run, a_graph_outlives_its_plan_and_a_plan_its_context)
{
    use(nv4_samples[NV4_OP_GEMV]);
    nvfp4_plan *keeper = nv4_must_plan(context, nv4_samples[NV4_OP_QUANTIZE]);
    nvfp4_context_destroy(context);
    context = NULL;
    nvfp4_stream stream = nv4_test_stream_create();
    nv4_test_capture_begin(stream);
    ASSERT_OK(nv4_operands_run(valid, plan, stream));
    nv4_test_graph graph = nv4_test_capture_end(stream, NULL);
    nvfp4_plan_destroy(plan);
    plan = NULL;

    cr_expect(nv4_test_graph_launch(graph, stream) && nv4_output_is_right(valid, stream));
    nv4_test_graph_destroy(graph);
    nv4_test_stream_destroy(stream);
    cr_expect_gt(sim->usage().modules, 0);
    nvfp4_plan_destroy(keeper);
    cr_expect_eq(sim->usage().modules, 0);
}
