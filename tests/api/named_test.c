/* nvfp4_run, and what a problem says of its operands. */
#include "fixture.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static const nv4_sim *sim;
static nvfp4_context *context;
static nvfp4_plan *plan;
static nv4_operands *valid;
static nvfp4_operand *named, *end;

static void set_up(void)
{
    sim = nv4_simulate("sm_90a");
    context = nv4_open_context(nv4_options_for(""));
}

static void drop_plan(void)
{
    free(named);
    nv4_operands_destroy(valid);
    nvfp4_plan_destroy(plan);
    named = NULL;
    valid = NULL;
    plan = NULL;
}

static void tear_down(void)
{
    drop_plan();
    nvfp4_context_destroy(context);
}

TestSuite(named, .init = set_up, .fini = tear_down);

static void use_pinned(const char *problem, const char *pin, int64_t tokens)
{
    drop_plan();
    ASSERT_OK(nv4_try_plan(context, problem, pin, NVFP4_EFFORT_DEFAULT, &plan));
    valid = nv4_ready_operands(context, plan, tokens);
    named = nv4_operands_by_name(valid);
    for (end = named; end->name;)
        end++;
}

static void use(const char *problem)
{
    use_pinned(problem, NULL, 0);
}

/* With one more entry, which replaces any of its name. */
static nvfp4_status run_with(nvfp4_operand extra)
{
    *end = extra;
    sim->reset_calls();
    nvfp4_status status = nvfp4_run(plan, named, NULL);
    *end = (nvfp4_operand){0};
    cr_expect(status == NVFP4_OK || sim->calls(NULL) == 0, "the driver was called: %s", nvfp4_last_error());
    return status;
}

static void expect_every_tensor_needed_whole(void)
{
    for (const nvfp4_operand *operand = named; operand < end; operand++) {
        if (!operand->device || operand->name == NVFP4_OPERAND_WORKSPACE)
            continue;
        char words[96];
        nvfp4_operand changed = *operand;
        changed.size--;
        snprintf(words, sizeof words, "%s has %zu bytes", nv4_fields[operand->name].text, changed.size);
        EXPECT_INVALID(run_with(changed), words);
        if (nv4_fields[operand->name].kind == NVFP4_KIND_TENSOR && operand->name != NVFP4_OPERAND_COUNTERS)
            EXPECT_INVALID(run_with((nvfp4_operand){operand->name, .index = operand->index}), " is NULL");
    }
    ASSERT_OK(nvfp4_run(plan, named, NULL));
    cr_expect(nv4_output_is_right(valid, NULL));
}

Test(named, runs_every_operation_and_refuses_a_tensor_that_is_one_byte_short)
{
    for (int op = 0; op < NV4_SAMPLE_COUNT; op++) {
        use(nv4_samples[op]);
        expect_every_tensor_needed_whole();
    }
}

Test(named, sizes_follow_the_runs_tokens)
{
    const int64_t counts[] = {127, 128, 129};
    for (int i = 0; i < NV4_COUNT(counts); i++) {
        use_pinned("gemm:m=127..130,n=8,k=32,l=2,input_scales=swizzled,output_row_stride=48", NULL, counts[i]);
        expect_every_tensor_needed_whole();
    }
}

Test(named, refuses_what_the_plan_would_ignore)
{
    use("gemm:m=2,n=16,k=32,input=bf16");
    const void *pointer = valid->device.output;
    EXPECT_INVALID(run_with((nvfp4_operand){NVFP4_OPERAND_BIAS, .device = pointer}),
                   "bias is not an operand of this plan, which takes: m workspace input output weights weight_scales");
    EXPECT_INVALID(run_with((nvfp4_operand){NVFP4_OPERAND_UP_WEIGHTS, .device = pointer}), "up_weights is not");
    EXPECT_INVALID(run_with((nvfp4_operand){NVFP4_OPERAND_INPUT_GLOBAL_SCALE, .value = 2}),
                   "input_global_scale is not");
    EXPECT_INVALID(run_with((nvfp4_operand){NVFP4_OPERAND_CLAMP_LIMIT, .value = 7}), "clamp_limit is not");
    EXPECT_INVALID(run_with((nvfp4_operand){NVFP4_OPERAND_TOKENS, .value = 0}), "tokens is not");
    EXPECT_INVALID(run_with((nvfp4_operand){NVFP4_OPERAND_WEIGHT_GLOBAL_SCALE, 1, .value = 2}), "has index 1");
    EXPECT_INVALID(run_with((nvfp4_operand){NVFP4_OPERAND_INPUT, -1, .device = pointer}), "has index -1");
    ASSERT_OK(run_with((nvfp4_operand){.name = NVFP4_OPERAND_BIAS}));
    ASSERT_OK(run_with((nvfp4_operand){NVFP4_OPERAND_INPUT_GLOBAL_SCALE, .value = 1}));
    ASSERT_OK(run_with((nvfp4_operand){.name = NVFP4_OPERAND_CLAMP_LIMIT}));
}

Test(named, refuses_entries_that_make_no_sense)
{
    use("gemm:m=2,n=16,k=32,input=bf16");
    const double counts[] = {1.5, NAN, INFINITY, 1e300};
    for (int i = 0; i < NV4_COUNT(counts); i++)
        EXPECT_INVALID(run_with((nvfp4_operand){NVFP4_OPERAND_M, .value = counts[i]}), "must be a count of tokens");
    EXPECT_INVALID(run_with((nvfp4_operand){NVFP4_OPERAND_M, .value = 3}), "this plan takes exactly 2");
    EXPECT_INVALID(run_with((nvfp4_operand){NVFP4_OPERAND_WEIGHT_GLOBAL_SCALE, .value = 1e300}), "must be finite");
    EXPECT_INVALID(run_with((nvfp4_operand){NVFP4_OPERAND_M, .value = 2, .reserved = 1}), "reserved is 1");
    EXPECT_ERROR(run_with((nvfp4_operand){.name = (nvfp4_operand_name)1000}), NVFP4_ERROR_UNSUPPORTED, "is 1000");
    EXPECT_INVALID(nvfp4_run(plan, NULL, NULL), "operands is NULL");
    EXPECT_INVALID(nvfp4_run(NULL, named, NULL), "plan is NULL");
    ASSERT_OK(run_with((nvfp4_operand){.name = NVFP4_OPERAND_M}));
    cr_expect_eq(sim->calls(NULL), 0);
}

Test(named, a_run_needs_only_its_own_workspace)
{
    use_pinned("moe:tokens=1..40,hidden=64,inter=32,experts=3,topk=2", NULL, 1);
    size_t needed = nvfp4_plan_workspace_size_for(plan, 1);
    cr_expect_lt(needed, nvfp4_plan_workspace_size(plan));
    cr_expect_eq(nvfp4_plan_workspace_size_for(plan, 0), 0);
    cr_expect_eq(nvfp4_plan_workspace_size_for(plan, 41), nvfp4_plan_workspace_size(plan));
    nvfp4_operand workspace = {NVFP4_OPERAND_WORKSPACE, .device = valid->device.workspace, .size = needed};
    ASSERT_OK(run_with(workspace));
    cr_expect(nv4_output_is_right(valid, NULL));
    EXPECT_INVALID(run_with((nvfp4_operand){NVFP4_OPERAND_COUNTERS, .device = (char *)valid->device.counters + 16}),
                   "it must be aligned to 256");
    workspace.size--;
    EXPECT_INVALID(run_with(workspace), "this plan needs at least");
}

static void expect_operands(const char *text, int64_t tokens, const char *expected)
{
    nvfp4_problem *problem;
    ASSERT_OK(nvfp4_problem_parse(text, &problem));
    nv4_text listed = {0};
    nvfp4_operand_info info;
    nvfp4_operand_info_init(&info);
    int32_t count = nvfp4_problem_operand_count(problem);
    for (int32_t i = 0; i < count; i++) {
        ASSERT_OK(nvfp4_problem_get_operand(problem, i, tokens, &info));
        nv4_text_printf(&listed, "%s.%d", info.text, info.index);
        if (info.kind != NVFP4_KIND_NUMBER)
            nv4_text_printf(&listed, " %s %dx%dx%d %zu", nv4_type_name(info.type), (int)info.batches, (int)info.rows,
                            (int)info.columns, info.bytes);
        nv4_text_printf(&listed, "%s%s%s; ", info.has_tokens ? " t" : "", info.is_swizzled ? " s" : "",
                        info.is_written ? " w" : "");
    }
    cr_expect_str_eq(listed.data, expected, "%s has: %s", text, listed.data);
    EXPECT_INVALID(nvfp4_problem_get_operand(problem, count, tokens, &info), "counted from 0");
    EXPECT_INVALID(nvfp4_problem_get_operand(problem, 0, 1000, &info), "m is 1000");
    nv4_text_free(&listed);
    nvfp4_problem_destroy(problem);
}

Test(operands, a_problem_describes_each)
{
    expect_operands("gemm:m=1..9,n=6,k=32,input_scales=swizzled,segments=2+4,output_row_stride=20", 3,
                    "m.0; weights.0 fp4 1x6x32 96; weight_scales.0 e4m3 1x6x2 12; weight_global_scale.0 fp32 1x1x1 4; "
                    "weight_global_scale.1 fp32 1x1x1 4; input.0 fp4 1x3x32 48 t; input_scales.0 e4m3 1x3x2 512 t s; "
                    "input_global_scale.0 fp32 1x1x1 4; output.0 fp16 1x3x6 52 t w; ");
    expect_operands("grouped:m=2+5,n=3+4,k=16,input=bf16", NVFP4_PLANNED_M,
                    "m.0; weights.0 fp4 1x3x16 24; weight_scales.0 e4m3 1x3x1 3; weight_global_scale.0 fp32 1x1x1 4; "
                    "input.0 bf16 1x2x16 64 t; output.0 bf16 1x2x3 12 t w; "
                    "m.1; weights.1 fp4 1x4x16 32; weight_scales.1 e4m3 1x4x1 4; weight_global_scale.1 fp32 1x1x1 4; "
                    "input.1 bf16 1x5x16 160 t; output.1 bf16 1x5x4 40 t w; ");
    expect_operands("moe:tokens=2,hidden=32,inter=16,experts=3,topk=2,output=fp32,activation=swiglu_oai,bias=1,"
                    "interleaved=1,global_experts=7",
                    NVFP4_PLANNED_M,
                    "tokens.0; up_weights.0 fp4 3x32x32 1536; up_scales.0 e4m3 3x32x2 192; "
                    "up_global_scale.0 fp32 1x1x3 12; up_bias.0 bf16 3x1x32 192; gate_weights.0 fp4 3x32x32 1536; "
                    "gate_scales.0 e4m3 3x32x2 192; gate_global_scale.0 fp32 1x1x3 12; gate_bias.0 bf16 3x1x32 192; "
                    "input.0 bf16 1x2x32 128 t; clamp_limit.0; alpha.0; down_weights.0 fp4 3x32x16 768; "
                    "down_scales.0 e4m3 3x32x1 96; down_global_scale.0 fp32 1x1x3 12; down_bias.0 bf16 3x1x32 192; "
                    "output.0 fp32 1x2x32 256 t w; ids.0 int32 1x2x2 16 t; route_weights.0 fp32 1x2x2 16 t; "
                    "expert_map.0 int32 1x1x7 28; ");
}
