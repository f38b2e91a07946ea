#include "format/numbers.h"
#include "support/operands.h"
#include "support/reference.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>

static nv4_operands *build(const char *text, nv4_data data)
{
    nvfp4_problem problem;
    cr_assert_eq(nv4_problem_parse(text, &problem), NVFP4_OK, "%s", nvfp4_last_error());
    return nv4_operands_create(&problem, &data);
}

static nv4_expected element(const nv4_operands *operands, int64_t part, int64_t token, int64_t column)
{
    nv4_expected expected;
    nv4_tile tile = {part, token, 1, column, 1};
    nv4_reference_compute(&operands->problem, &operands->host, &tile, &expected);
    return expected;
}

static double factor(nvfp4_global_scale scale)
{
    return pow(scale.device ? *scale.device : scale.value, scale.reciprocal ? -1 : 1);
}

Test(reference, agrees_with_a_plain_loop_over_dequantised_operands)
{
    enum { M = 5, N = 133, K = 176 };
    nv4_operands *operands = build("gemm:m=5,n=133,k=176,l=2,weight_scales=swizzled,segments=33+100",
                                   (nv4_data){.pattern = NV4_PATTERN_FULL_RANGE, .seed = 3});
    const nv4_call *call = &operands->host;
    static float weights[N][K];
    static float input[M][K];
    static nv4_expected expected[M][N];
    const nvfp4_global_scale unit = {.value = 1};
    nvfp4_host_dequantize((const char *)call->weights.values + N * K / 2,
                          (const char *)call->weights.scales + nvfp4_scales_size(N, K, NVFP4_SCALES_SWIZZLED),
                          NVFP4_SCALES_SWIZZLED, N, K, unit, NVFP4_TYPE_FP32, weights);
    nvfp4_host_dequantize((const char *)call->input + M * K / 2, (const char *)call->input_scales + M * K / 16,
                          NVFP4_SCALES_ROW_MAJOR, M, K, unit, NVFP4_TYPE_FP32, input);
    nv4_tile whole = nv4_reference_whole(&operands->problem, call, 1);
    nv4_reference_compute(&operands->problem, call, &whole, expected[0]);

    for (int i = 0; i < M * N; i++) {
        int token = i / N;
        int row = i % N;
        double global = factor(call->weights.global_scale[row >= 33]) * factor(call->input_global_scale);
        double sum = 0;
        double magnitude = 0;
        for (int k = 0; k < K; k++) {
            sum += global * input[token][k] * weights[row][k];
            magnitude += fabs(global * input[token][k] * weights[row][k]);
        }
        cr_assert_leq(fabs(expected[token][row].value - sum), 1e-13 * magnitude);
        cr_assert_leq(fabs(expected[token][row].bound - (K + 128) * 0x1p-24 * magnitude), 1e-18 * magnitude);
    }
    cr_expect_eq(element(operands, 1, 3, 130).value, expected[3][130].value);
    nv4_operands_destroy(operands);
}

Test(reference, activations)
{
    const struct {
        const char *problem;
        float gate, up, limit;
        double value;
    } cases[] = {
        {"dual:m=1,n=1,k=16,input=fp16", 1, 4, 0, 2.924234},
        {"dual:m=1,n=1,k=16,input=bf16", -1, 2, 0, -0.537883},
        {"dual:m=1,n=1,k=16,activation=gelu_tanh", -1, 2, 0, -0.317616},
        {"dual:m=1,n=1,k=16,activation=silu_clamp", 16, -16, 10, -99.99546},
        {"dual:m=1,n=1,k=16,activation=relu2,bias=1", 2, 4, 0, 45},
        {"dual:m=1,n=1,k=16,activation=gelu", -1, 2, 0, -0.317311},
        {"dual:m=1,n=1,k=16,activation=swiglu_oai", 9, -8, 2, -1.925345}, /* alpha is 1.625 */
        {"dual:m=1,n=1,k=16,activation=swiglustep", 9, -8, 2, -4},
        {"dual:m=1,n=1,k=16,activation=swiglustep", 1, 1.5F, 2, 1.096588},
        {"gemm:m=1,n=1,k=16,activation=relu2", 0, -3, 0, 0},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        nv4_operands *operands = build(cases[i].problem, (nv4_data){.pattern = NV4_PATTERN_ONES});
        operands->host.gate.global_scale[0].value = cases[i].gate / 16;
        operands->host.weights.global_scale[0].value = cases[i].up / 16;
        operands->host.clamp_limit = cases[i].limit;
        nv4_expected expected = element(operands, 0, 0, 0);
        cr_expect_leq(fabs(expected.value - cases[i].value), 1e-5, "%s: %g", cases[i].problem, expected.value);
        cr_expect(expected.bound > 0 && expected.bound < 1e-4 * (1 + fabs(expected.value)), "%s", cases[i].problem);
        nv4_operands_destroy(operands);
    }
}

Test(reference, a_norm_rounds_its_factor_only_in_fp16)
{
    /* Every x and weight is 1, and eps is 8, so the factor is a third. */
    const struct {
        const char *problem;
        double value;
    } cases[] = {
        {"gemm:m=2,n=1,k=16,input=bf16,norm=rms", 16.0 / 3},
        {"gemm:m=2,n=1,k=16,input=fp16,norm=rms", 16 * 0.333251953125},
        {"gemm:m=2,n=1,k=16,input=bf16,norm=rms_plus_one", 32.0 / 3},
    };
    for (int i = 0; i < NV4_COUNT(cases); i++) {
        nv4_operands *operands = build(cases[i].problem, (nv4_data){.pattern = NV4_PATTERN_ONES});
        operands->host.norm_eps = 8;
        cr_expect_float_eq(element(operands, 0, 1, 0).value, cases[i].value, 1e-12, "%s", cases[i].problem);
        cr_expect_lt(element(operands, 0, 1, 0).bound, 1e-3);
        nv4_operands_destroy(operands);
    }
}

Test(reference, offsets_never_fall_back)
{
    nv4_operands *operands = build("experts:m=6,n=1,k=16,experts=4",
                                   (nv4_data){.pattern = NV4_PATTERN_ONES, .routes = (int64_t[]){1, 3, -5, 5, 2}});
    operands->host.weights.global_scale[0].device = (float[]){1, 2, 3, 4};
    const double values[] = {0, 16, 16, 48, 48, 0};
    for (int token = 0; token < 6; token++) {
        cr_expect_eq(element(operands, 0, token, 0).value, values[token]);
        cr_expect_eq(element(operands, 0, token, 0).bound < 0, values[token] == 0);
    }
    nv4_operands_destroy(operands);
}

Test(reference, a_layer_rounds_twice_and_skips_bad_ids)
{
    nv4_operands *operands = build("moe:tokens=2,hidden=16,inter=16,experts=2,topk=3,gated=0,activation=none",
                                   (nv4_data){.pattern = NV4_PATTERN_ONES, .routes = (int64_t[]){1, 2, 1, -1, -1, 9}});
    /* In bf16, 16.05 becomes 16, and then 259.2 becomes 260. */
    operands->host.weights.global_scale[0].value = 16.05F / 16;
    operands->host.down.global_scale[0].value = 259.2F / 256;
    cr_expect_eq(element(operands, 0, 0, 5).value, 520);
    cr_expect_lt(element(operands, 0, 0, 5).bound, 1e-3);
    operands->host.down.global_scale[0].value = 260.5F / 256; /* 261.3 without the first rounding, which gives 262 */
    cr_expect_eq(element(operands, 0, 0, 5).value, 520);
    cr_expect(element(operands, 0, 1, 5).value == 0 && element(operands, 0, 1, 5).bound == 0);
    nv4_operands_destroy(operands);
}

Test(reference, what_is_accepted)
{
    const nvfp4_type fp16 = NVFP4_TYPE_FP16;
    cr_expect(nv4_expected_accepts((nv4_expected){2049, 0}, fp16, 2048));
    cr_expect_not(nv4_expected_accepts((nv4_expected){2049, 0}, fp16, 2050));
    cr_expect(nv4_expected_accepts((nv4_expected){2049, 0.01}, fp16, 2050));
    cr_expect(nv4_expected_accepts((nv4_expected){1e6, 10}, fp16, INFINITY));
    cr_expect_not(nv4_expected_accepts((nv4_expected){1e6, 10}, fp16, 65504));
    cr_expect_not(nv4_expected_accepts((nv4_expected){1, 10}, fp16, NAN));
    cr_expect_not(nv4_expected_accepts((nv4_expected){NAN, NAN}, fp16, 0));
    cr_expect(nv4_expected_accepts((nv4_expected){NAN, NAN}, fp16, NAN));
}
