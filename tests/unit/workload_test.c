/* The tuner's operands, reference kernels and check, on the test device. */
#include "api/internal.h"
#include "format/numbers.h"
#include "support/device.h"
#include "support/host.h"
#include "support/inspect.h"
#include "support/operands.h"
#include "support/reference.h"
#include "tune/timing.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#define ASSERT_OK(call) cr_assert_eq(call, NVFP4_OK, "%s", nvfp4_last_error())

static nv4_rig *rig;
static nv4_workload *workload;
static char *mirror; /* the arena, on the host */

static void download(void)
{
    size_t bytes = (size_t)workload->regions[NV4_REGION_FLUSH].start;
    free(mirror);
    mirror = nv4_test_calloc(bytes, 1);
    ASSERT_OK(nv4_rig_download(rig, mirror, rig->arena.address, bytes));
}

static void open_workload(const char *text)
{
    if (!rig)
        ASSERT_OK(nv4_rig_create(nv4_context_jit(nv4_test_context(nv4_test_device_at(0), NULL, 0)), &rig));
    nvfp4_problem problem;
    ASSERT_OK(nv4_problem_parse(text, &problem));
    free(workload);
    ASSERT_OK(nv4_workload_create(rig, &problem, &workload));
    download();
}

static void close_workload(void)
{
    free(mirror);
    free(workload);
    nv4_rig_destroy(rig);
}

TestSuite(workload, .fini = close_workload, .timeout = 120);

static void *on_host(const void *device)
{
    return device ? mirror + ((uintptr_t)device - rig->arena.address) : NULL;
}

static void *region_on_host(nv4_region region, int part, int call)
{
    return on_host(nv4_device_pointer(nv4_workload_address(workload, region, part, call)));
}

static void move_to_host(nv4_weights *weights)
{
    weights->values = on_host(weights->values);
    weights->scales = on_host(weights->scales);
    weights->bias = on_host(weights->bias);
    weights->global_scale[0].device = on_host(weights->global_scale[0].device);
}

/* The float64 reference of one part, for all its batches. */
static nv4_expected *host_reference(int index, int64_t *count)
{
    nvfp4_problem part;
    nv4_problem_part(&workload->problem, index, &part);
    nv4_call call = nv4_workload_part_call(workload, index, 0);
    move_to_host(&call.weights);
    move_to_host(&call.gate);
    move_to_host(&call.down);
    call.input = on_host(call.input);
    call.input_scales = on_host(call.input_scales);
    call.input_global_scale.device = on_host(call.input_global_scale.device);
    call.down_input_global_scale.device = on_host(call.down_input_global_scale.device);
    call.routing = on_host(call.routing);
    call.route_weights = on_host(call.route_weights);
    call.norm_weight = on_host(call.norm_weight);
    call.expert_map = on_host(call.expert_map);
    int64_t each = part.tokens * nv4_output_of(&part)->columns;
    *count = part.batches * each;
    nv4_expected *expected = nv4_test_calloc((size_t)*count + 1, sizeof *expected);
    for (int64_t batch = 0; batch < part.batches && each; batch++) {
        nv4_tile tile = nv4_reference_whole(&part, &call, batch);
        nv4_reference_compute(&part, &call, &tile, expected + batch * each);
    }
    return expected;
}

/* The device's values lie well inside its own bounds, and those are small beside the values. */
static void assert_expected(const char *text)
{
    bool rounds_inside = workload->problem.op == NV4_OP_MOE || workload->problem.norm != NVFP4_NORM_NONE;
    for (int part = 0; part < nv4_part_count(&workload->problem); part++) {
        int64_t count;
        nv4_expected *expected = host_reference(part, &count);
        const float(*pairs)[2] = region_on_host(NV4_REGION_EXPECTED, part, 0);
        double values = 0, bounds = 0;
        for (int64_t i = 0; i < count; i++) {
            /* The host has its own doubts about which code an intermediate gets. */
            double doubt = workload->problem.step_count > 1 && workload->problem.compute ? expected[i].bound : 0;
            cr_assert(fabs(pairs[i][0] - expected[i].value) <= pairs[i][1] * (rounds_inside ? 1 : 0.1) + doubt,
                      "%s: element %lld is %.9g within %g, not %.9g", text, (long long)i, pairs[i][0], pairs[i][1],
                      expected[i].value);
            values += fabs(expected[i].value);
            bounds += pairs[i][1];
        }
        cr_assert(count == 0 || (values > 0.05 * (double)count && values < 50 * (double)count), "%s: mean size %g",
                  text, values / (double)count);
        cr_assert(bounds <= values * (rounds_inside ? 2e-2 : 1e-3), "%s: loose bounds, %g", text, bounds / values);
        free(expected);
    }
}

static void assert_reference(const char *text)
{
    open_workload(text);
    assert_expected(text);
    ASSERT_OK(nv4_workload_set_tokens(workload, (workload->problem.tokens + 1) / 2));
    download();
    assert_expected(text);
}

Test(workload, dense_reference_matches_the_host)
{
    static const char *const problems[] = {
        "gemv:m=131,k=80,l=2,weight_scales=swizzled,input_scales=swizzled",
        "gemv:m=5,k=176,l=3,input=bf16,weight_batch_stride=0,weight_scale_batch_stride=0,alignment=8,scale_alignment=1",
        "gemm:m=67,n=70,k=48,input_scales=swizzled,segments=3+66+1,bias=1,output=fp32,activation=gelu_tanh",
        ("gemm:m=3,n=9,k=32,l=2,input=fp16,weight_row_stride=24,weight_scale_row_stride=3,input_row_stride=72,"
         "input_batch_stride=400,output_row_stride=40,output_batch_stride=20,activation=relu2"),
        "gemm:m=4,n=16,k=64,input_scale_row_stride=7,activation=silu_clamp,bias=1,output=bf16",
        "dual:m=6,n=20,k=64,bias=1",
        "dual:m=6,n=20,k=64,input=bf16,activation=silu_clamp",
        "dual:m=6,n=20,k=64,activation=none",
        "gemm:m=4,n=16,k=64,activation=gelu",
        "gemm:m=3,n=9,k=2048,l=2,input=fp16,norm=rms,input_row_stride=4104",
        "dual:m=3,n=9,k=80,input=bf16,norm=rms_plus_one",
        "dual:m=6,n=70,k=48,activation=swiglu_oai,bias=1,interleaved=1,weight_scales=swizzled",
        "dual:m=6,n=20,k=48,l=2,activation=swiglustep,interleaved=1,weight_row_stride=32",
        "grouped:m=5+0+9,n=8+16+70,k=64+16+32,weight_scales=swizzled",
    };
    for (int i = 0; i < NV4_COUNT(problems); i++)
        assert_reference(problems[i]);
}

Test(workload, routed_reference_matches_the_host)
{
    assert_reference("experts:m=9,n=20,k=64,experts=12,input_scales=swizzled,weight_scales=swizzled");
    assert_reference("experts:m=140,n=8,k=32,experts=2,input=bf16,gated=1,activation=silu");
    assert_reference("moe:tokens=5,hidden=80,inter=48,experts=6,topk=2,weight_scales=swizzled,input_row_stride=176");
    assert_reference("moe:tokens=2,hidden=32,inter=32,experts=2,topk=3,gated=0,activation=relu2,input=fp16,ids=int64");
    assert_reference("experts:m=9,n=20,k=64,experts=4,gated=1,activation=gelu,bias=1,output=fp32");
    assert_reference("moe:tokens=5,hidden=80,inter=48,experts=3,topk=2,activation=swiglu_oai,bias=1,interleaved=1");
    assert_reference("moe:tokens=5,hidden=32,inter=32,experts=3,topk=2,bias=1,route_weights=input,global_experts=4");
    assert_reference("moe:tokens=5,hidden=32,inter=32,experts=3,topk=2,norm=rms");
    assert_reference("moe:tokens=1,hidden=32,inter=32,experts=1,topk=1,global_experts=500");
}

/* How many of the host's values are further from the device's than this share of its bounds. */
static int count_outside(double share)
{
    int64_t count;
    int outside = 0;
    nv4_expected *expected = host_reference(0, &count);
    const float(*pairs)[2] = region_on_host(NV4_REGION_EXPECTED, 0, 0);
    for (int64_t i = 0; i < count; i++)
        outside += !(fabs(pairs[i][0] - expected[i].value) <= share * pairs[i][1]);
    free(expected);
    return outside;
}

Test(workload, fp8_reference_matches_the_host_and_notices_a_missing_block)
{
    static const char *const problems[] = {"gemm:m=4,n=16,k=8192,input=bf16,compute=fp8",
                                           "dual:m=5,n=9,k=176,input=fp16,bias=1,compute=fp8",
                                           "moe:tokens=8,hidden=64,inter=512,experts=2,topk=2,compute=fp8"};
    for (int i = 0; i < NV4_COUNT(problems); i++) {
        open_workload(problems[i]);
        cr_expect_gt(count_outside(1), 0, "%s: the exact product must differ", problems[i]);
        ASSERT_OK(nv4_workload_expect(workload, NVFP4_COMPUTE_FP8));
        download();
        cr_expect_eq(count_outside(0.05), 0, "%s", problems[i]);

        const nv4_matrix *weights = &workload->problem.steps[workload->problem.step_count > 1].weights;
        uint8_t *scales = region_on_host((nv4_region)weights->scales.name, 0, 0);
        for (int64_t row = 0; row < weights->batches * weights->rows; row++)
            scales[row * weights->scales.strides.row] = 0;
        cr_expect_gt(count_outside(1), 0, "%s", problems[i]);
    }
}

Test(workload, fp4_reference_matches_the_host)
{
    assert_reference("gemm:m=5,n=9,k=80,l=2,input=bf16,compute=fp4,input_row_stride=176");
    assert_reference("dual:m=3,n=9,k=80,input=fp16,compute=fp4,norm=rms");
    assert_reference("grouped:m=5+0+9,n=8+16+70,k=64+16+32,input=bf16,compute=fp4");
    assert_reference("experts:m=9,n=20,k=64,experts=4,input=bf16,compute=fp4");
    assert_reference("moe:tokens=9,hidden=512,inter=96,experts=5,topk=2,compute=fp4,route_weights=input");
}

Test(workload, quantizer_reference_matches_the_host)
{
    static const char *const problems[] = {"quantize:m=33,k=80,output_scales=swizzled",
                                           "quantize:m=9,k=256,input=bf16"};
    for (int i = 0; i < NV4_COUNT(problems); i++) {
        open_workload(problems[i]);
        const nvfp4_problem *p = &workload->problem;
        nv4_call call = nv4_workload_call(workload, 0);
        uint8_t values[2048], scales[2048];
        ASSERT_OK(nvfp4_host_quantize(on_host(call.input), p->input_type, p->tokens, p->k, call.output_global_scale,
                                      p->output_scale_layout, values, scales));
        cr_assert_arr_eq(region_on_host(NV4_REGION_EXPECTED, 0, 0), values, (size_t)(p->tokens * p->k / 2));
        cr_assert_arr_eq(region_on_host(NV4_REGION_EXPECTED_SCALES, 0, 0), scales,
                         nvfp4_scales_size(p->tokens, p->k, p->output_scale_layout));
    }
}

Test(workload, copies_rotate_and_no_value_is_zero)
{
    open_workload("gemv:m=4096,k=64");
    if (workload->copies == NV4_MAX_COPIES) /* too few for a real card's L2 */
        open_workload("gemv:m=4096,k=1024");
    cr_assert_geq(workload->calls, nv4_max(16, workload->copies));
    cr_assert_geq(workload->copies * workload->work.bytes[0], 5.0 * rig->device->l2_bytes);
    cr_assert_geq(workload->regions[NV4_REGION_FLUSH].bytes, 2 * (int64_t)rig->device->l2_bytes);
    const uint8_t *first = region_on_host(NVFP4_OPERAND_WEIGHTS, 0, 0);
    cr_assert_arr_neq(first, region_on_host(NVFP4_OPERAND_WEIGHTS, 0, 1), 64);
    cr_assert_eq(first, region_on_host(NVFP4_OPERAND_WEIGHTS, 0, workload->copies));
    int codes[16] = {0};
    for (int i = 0; i < 4096; i++)
        codes[first[i / 2] >> i % 2 * 4 & 15]++;
    for (int code = 0; code < 16; code++)
        cr_assert_eq(codes[code] == 0, code % 8 == 0, "code %d occurs %d times", code, codes[code]);
}

Test(workload, a_pass_reads_a_copy_twice_only_after_scales_that_would_fill_l2_twice)
{
    const nv4_device h100 = {.l2_bytes = 50 << 20};
    for (int mib = 1; mib < 4096; mib += 1 + mib / 4) {
        int copies = nv4_copies_for(&h100, mib * 0x1p20);
        cr_assert_geq(copies * mib, 256, "%d MiB", mib);
        cr_assert(copies >= NV4_MIN_CALLS || copies * mib / 9 >= 2 * 50, "%d copies of %d MiB", copies, mib);
        cr_assert_leq((copies - 1) * mib, 1024, "%d MiB", mib);
    }
}

Test(workload, the_flush_loads_with_no_hint_that_lets_other_lines_stay)
{
    static nv4_kernel_spec spec;
    nv4_target target;
    nv4_text ptx = {0};
    ASSERT_OK(nv4_target_by_name("sm_90a", &target));
    nv4_rig_describe(NV4_RIG_READ + NV4_RIG_FLUSHER, &spec);
    ASSERT_OK(nv4_kernel_ptx(&spec, &target, &ptx));
    cr_assert(strstr(ptx.data, "ld.global.ca.v4"));
    cr_assert_null(strstr(ptx.data, "L1::"));
    cr_assert_null(strstr(ptx.data, "L2::"));
    nv4_text_free(&ptx);
}

Test(workload, routing_is_distinct_within_a_token_and_changes_between_calls)
{
    open_workload("moe:tokens=2,hidden=16,inter=16,experts=16,topk=4");
    cr_assert_arr_neq(region_on_host(NVFP4_OPERAND_IDS, 0, 0), region_on_host(NVFP4_OPERAND_IDS, 0, 1), 32);
    unsigned all = 0;
    for (int call = 0; call < workload->calls; call++) {
        const int32_t *ids = region_on_host(NVFP4_OPERAND_IDS, 0, call);
        unsigned hit = 0;
        for (int i = 0; i < 4; i++)
            hit |= 1U << ids[i];
        cr_assert_eq(__builtin_popcount(hit), 4);
        all |= hit;
    }
    cr_assert_eq(all, 0xFFFF);
    cr_assert_float_eq(workload->work.bytes[1] / (16 * 16 * 9 / 16.0), nv4_expected_experts(&workload->problem), 0.5);
}

/* ---- The check, fed by a stand-in for a kernel that copies a prepared output ---- */

enum { ROWS = 3, COLUMNS = 8, PITCH = 10 };

typedef struct answer {
    float output[ROWS][PITCH];
    bool leaves_counter;
} answer;

static nvfp4_status write_answer(void *user, int call)
{
    const answer *a = user;
    NV4_TRY(nv4_rig_set(rig, rig->workspace.address, a->leaves_counter, 4));
    return nv4_rig_upload(rig, nv4_workload_address(workload, NVFP4_OPERAND_OUTPUT, 0, call), a->output,
                          sizeof a->output);
}

static answer host_answer(void)
{
    int64_t count;
    nv4_expected *expected = host_reference(0, &count);
    answer a = {0};
    memset(a.output, NV4_POISON, sizeof a.output);
    for (int i = 0; i < count; i++)
        a.output[i / COLUMNS][i % COLUMNS] = (float)expected[i].value;
    free(expected);
    return a;
}

static void assert_rejected(answer a, const char *words)
{
    double error;
    cr_assert_eq(nv4_check(workload, NV4_COUNTER_BYTES, write_answer, &a, &error), NVFP4_ERROR_WRONG_RESULT);
    cr_assert(strstr(nvfp4_last_error(), words), "%s", nvfp4_last_error());
}

Test(workload, check_catches_each_kind_of_fault)
{
    open_workload("gemm:m=3,n=8,k=2048,output=fp32,output_row_stride=40");
    ASSERT_OK(nv4_rig_reserve(rig, &rig->workspace, NV4_COUNTER_BYTES));
    answer right = host_answer(), wrong = right;
    double error;
    ASSERT_OK(nv4_check(workload, NV4_COUNTER_BYTES, write_answer, &right, &error));
    cr_assert(error > 0 && error < 1e-5, "%g", error);

    memset(&wrong.output[2][7], NV4_POISON, sizeof(float));
    assert_rejected(wrong, "row 2, column 7");
    wrong = right;
    wrong.output[0][COLUMNS] = 0;
    assert_rejected(wrong, "1 words outside the output");
    wrong = right;
    wrong.leaves_counter = true;
    assert_rejected(wrong, "counters");

    /* One block of 16 is left out of one row's sums. */
    *(uint8_t *)region_on_host(NVFP4_OPERAND_WEIGHT_SCALES, 0, 0) = 0;
    assert_rejected(host_answer(), "3 elements differ");
    ASSERT_OK(nv4_check(workload, NV4_COUNTER_BYTES, write_answer, &right, &error));
}

static nvfp4_status run_plan(void *plan, int index)
{
    nv4_call call = nv4_workload_call(workload, index);
    const nv4_operands operands = {workload->largest, .device = call, .workspace_size = rig->workspace.bytes};
    return nv4_operands_run(&operands, plan, rig->stream);
}

Test(workload, a_plan_passes_the_check_with_fewer_tokens_and_then_with_all)
{
    static const char *const problems[] = {
        "gemm:m=1..8,n=24,k=64,l=2,input_scales=swizzled",
        "gemm:m=1..8,n=23,k=64,l=2,residual=1,output_row_stride=52",
        "moe:tokens=1..4,hidden=32,inter=32,experts=3,topk=2,residual=1,output=fp32",
        "grouped:m=8+0+5,n=24,k=64",
        "experts:m=1..8,n=24,k=64,experts=3",
        "moe:tokens=1..4,hidden=32,inter=32,experts=3,topk=2",
        "dual:m=1..9,n=48,k=64,l=2,output=fp4,output_row_stride=32",
        "experts:m=1..8,n=32,k=64,experts=3,input=bf16,compute=fp4,output=fp4",
        "moe:tokens=1..4,hidden=32,inter=32,experts=3,topk=2,compute=fp4",
        "quantize:m=1..200,k=32,output_scales=swizzled",
        "global_scale:m=1..200,k=512,input=bf16",
    };
    for (int i = 0; i < NV4_COUNT(problems); i++) {
        open_workload(problems[i]);
        nvfp4_plan *plan;
        ASSERT_OK(nvfp4_plan_create(nv4_test_context(nv4_test_device_at(0), NULL, 0), &workload->largest, NULL, &plan));
        size_t bytes = nvfp4_plan_workspace_size(plan);
        ASSERT_OK(nv4_rig_reserve(rig, &rig->workspace, bytes));
        const int64_t counts[] = {3, workload->largest.tokens};
        for (int j = 0; j < NV4_COUNT(counts); j++) {
            double error;
            ASSERT_OK(nv4_workload_set_tokens(workload, counts[j]));
            cr_expect_leq(nv4_workload_call(workload, 0).tokens, counts[j] + 1);
            ASSERT_OK(nv4_check(workload, bytes, run_plan, plan, &error));
        }
        nvfp4_plan_destroy(plan);
    }
}

static nvfp4_status run_plan_with_wrong_scale(void *plan, int index)
{
    nv4_operands operands = {workload->largest, .device = nv4_workload_call(workload, index)};
    operands.device.input_global_scale.value *= 1.02F;
    return nv4_operands_run(&operands, plan, rig->stream);
}

Test(workload, check_holds_an_fp4_output_to_its_codes)
{
    open_workload("gemm:m=9,n=48,k=64,output=fp4");
    nvfp4_plan *plan;
    double error;
    ASSERT_OK(nvfp4_plan_create(nv4_test_context(nv4_test_device_at(0), NULL, 0), &workload->largest, NULL, &plan));
    cr_assert_eq(nv4_check(workload, 0, run_plan_with_wrong_scale, plan, &error), NVFP4_ERROR_WRONG_RESULT);
    ASSERT_OK(nv4_check(workload, 0, run_plan, plan, &error));
    nvfp4_plan_destroy(plan);
}

/* With the real compilers, so it must not load the simulator. */
Test(rig_kernels, assemble_without_spills)
{
    static const struct {
        const char *arch;
        nvfp4_compiler compiler;
    } builds[] = {{"sm_80", NVFP4_COMPILER_NVRTC}, {"sm_90a", NVFP4_COMPILER_NVJITLINK}};
    for (int i = 0; i < NV4_COUNT(builds); i++) {
        nvfp4_context_options options;
        nvfp4_context_options_init(&options);
        options.arch = builds[i].arch;
        options.compiler = builds[i].compiler;
        options.cache_dir = "";
        nv4_jit *jit;
        ASSERT_OK(nv4_jit_create(&options, &jit));
        nvfp4_status status = NVFP4_OK;
        for (int kernel = 0; kernel < NV4_RIG_KERNELS && status != NVFP4_ERROR_NO_COMPILER; kernel++) {
            nv4_kernel_spec spec = {0};
            nv4_compile_report report = {0};
            nv4_rig_describe(kernel, &spec);
            status = nv4_kernel_inspect(jit, &spec, nv4_jit_target(jit), &report);
            cr_expect(status == NVFP4_OK || status == NVFP4_ERROR_NO_COMPILER, "%s", nvfp4_last_error());
            cr_expect_eq(report.spill_bytes, 0, "%s spills", spec.name);
        }
        nv4_jit_destroy(jit);
        if (status == NVFP4_ERROR_NO_COMPILER)
            cr_skip_test("%s", nvfp4_last_error());
    }
}
