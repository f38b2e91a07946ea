/* What docs/fp8.md promises of compute=fp8, beyond each element's agreement with the reference. */
#include "base/arith.h"
#include "batch.h"
#include "format/numbers.h"
#include "support/host.h"
#include "support/reference.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { SCALE_OF_SIX = 0x4C, BLOCK_BYTES = NV4_SCALE_BLOCK / 2 };

static void add(nv4_batch *batch, nv4_case test)
{
    const nv4_setting *setting;
    for (int at = 0; (setting = nv4_setting_at(at)); at++)
        if (setting->target.features == 90 && setting->target.specific)
            break;
    if (!setting)
        cr_skip_test("needs sm_90a");
    test.pin = test.pin ? test.pin : "family=wgmma-fp8";
    test.once = true;
    nv4_batch_add(batch, setting, test);
}

static void check(nv4_case test)
{
    nv4_batch batch = {0};
    add(&batch, test);
    cr_expect_eq(nv4_batch_run(&batch, "fp8"), 0, "%s", test.problem);
}

static void set_input(nv4_operands *operands, int64_t token, int64_t column, double value)
{
    const nvfp4_problem *problem = &operands->problem;
    nv4_float_store((void *)operands->host.input, problem->input_type, token * problem->k + column, value);
}

/* Row r has the scale byte r and the 16 codes, and token t picks code t. */
static void lay_out_every_weight(nv4_operands *operands)
{
    for (int64_t row = 0; row < operands->problem.rows; row++) {
        memcpy((uint8_t *)operands->host.weights.values + row * BLOCK_BYTES, "\x10\x32\x54\x76\x98\xBA\xDC\xFE", 8);
        ((uint8_t *)operands->host.weights.scales)[row] = (uint8_t)row;
    }
    for (int i = 0; i < 16 * 16; i++)
        set_input(operands, i / 16, i % 16, i / 16 == i % 16);
}

static bool has_every_weight(const nv4_operands *operands, nv4_text *report)
{
    for (int i = 0; i < 256 * 16; i++) {
        double value = nv4_e2m1_decode((unsigned)i % 16), exact = value * nv4_e4m3_decode((uint8_t)(i / 16));
        double got = nv4_operands_output(operands, 0, i % 16, i / 16);
        double allowed = fmod(value, 1.5) == 0 ? 0x1p-22 : 0x1p-4;
        if (isnan(exact) ? !isnan(got) : !(fabs(got - exact) <= allowed * fabs(exact))) {
            nv4_text_printf(report, "code %d at scale byte %d is %g, not %g\n", i % 16, i / 16, got, exact);
            return false;
        }
    }
    return true;
}

Test(fp8, no_weight_vanishes_at_any_scale)
{
    check((nv4_case){.problem = "gemm:m=16,n=256,k=16,input=fp16,output=fp32,compute=fp8",
                     .data.pattern = NV4_PATTERN_ONES,
                     .edit = lay_out_every_weight,
                     .inspect = has_every_weight});
}

/* Nearly all scales become tiny. About half of the rows keep one large one, anywhere along K. */
static void shrink_scales(nv4_operands *operands)
{
    uint64_t state = 1;
    for (const nv4_step *step = operands->problem.steps; step->kind == NV4_PRODUCT && nv4_has(&step->weights); step++) {
        const nv4_matrix *matrices[] = {&step->weights, &step->gate};
        for (int i = 0; i < 1 + nv4_has(&step->gate); i++) {
            uint8_t *scales = (uint8_t *)nv4_pointer_in(&operands->host, matrices[i]->scales.name);
            int64_t columns = matrices[i]->columns / NV4_SCALE_BLOCK;
            for (int64_t at = 0; at < matrices[i]->batches * matrices[i]->scales.strides.batch; at++)
                scales[at] = nv4_random_below(&state, 2 * columns) ? (uint8_t)nv4_random_below(&state, 12) : 0x30;
        }
    }
}

Test(fp8, every_piece_of_a_row_agrees_on_its_boost)
{
    static const char *const cases[][2] = {
        {"gemm:m=9,n=130,k=2064,input=bf16", "split=0"},
        {"gemm:m=9,n=130,k=2080,input=bf16", "split=3,depth=2"},
        {"gemm:m=9,n=70,k=2048,l=2,input=fp16,weight_scales=swizzled", "row_blocks=2"},
        {"dual:m=9,n=70,k=1024,input=bf16,interleaved=1,weight_scales=swizzled,activation=none", "split=2"},
        {"experts:m=20,n=40,k=768,experts=3,input=bf16,gated=1", "split=1"},
    };
    nv4_batch batch = {0};
    for (int i = 0; i < NV4_COUNT(cases); i++) {
        char problem[128], pin[64];
        snprintf(problem, sizeof problem, "%s,output=fp32,compute=fp8", cases[i][0]);
        snprintf(pin, sizeof pin, "family=wgmma-fp8,%s", cases[i][1]);
        add(&batch, (nv4_case){.problem = problem, .pin = pin, .edit = shrink_scales});
    }
    cr_expect_eq(nv4_batch_run(&batch, "fp8"), 0);
}

/* Each is a token's second element, and the others are 0. Every weight is 6 * 2^-20. */
static const struct {
    double element, result;
} odd_tokens[] = {
    {1, 6 * 0x1p-20}, {0, 0},        {INFINITY, NAN},        {-1, -6 * 0x1p-20},       {NAN, NAN},
    {-INFINITY, NAN}, {0x1p-133, 0}, {0x1p127, 6 * 0x1p107}, {0x1p-100, 6 * 0x1p-120},
};

static void lay_out_odd_tokens(nv4_operands *operands)
{
    const nvfp4_problem *problem = &operands->problem;
    memset((void *)operands->host.weights.scales, SCALE_OF_SIX, (size_t)(problem->rows * problem->k / 16));
    operands->host.weights.global_scale[0].value = 0x1p-20F;
    for (int64_t i = 0; i < problem->tokens * problem->k; i++)
        set_input(operands, i / problem->k, i % problem->k,
                  i % problem->k == 1 ? odd_tokens[i / problem->k].element : 0);
}

static bool has_odd_results(const nv4_operands *operands, nv4_text *report)
{
    for (int token = 0; token < NV4_COUNT(odd_tokens); token++) {
        double got = nv4_operands_output(operands, 0, token, 0), wanted = odd_tokens[token].result;
        if (isnan(wanted) ? !isnan(got) : got != wanted) {
            nv4_text_printf(report, "token %d gave %a, not %a\n", token, got, wanted);
            return false;
        }
    }
    return true;
}

Test(fp8, one_bad_token_spoils_no_other)
{
    check((nv4_case){.problem = "gemm:m=9,n=8,k=4112,input=bf16,output=bf16,compute=fp8",
                     .data.pattern = NV4_PATTERN_ONES,
                     .edit = lay_out_odd_tokens,
                     .inspect = has_odd_results});
}

static double half_normal(uint64_t *state)
{
    double radius = sqrt(-2 * log(1 - nv4_random_unit(state)));
    return radius * fabs(cos(2 * M_PI * nv4_random_unit(state)));
}

/* The magnitudes of normal numbers, on both sides. */
static void make_positive(nv4_operands *operands)
{
    const nvfp4_problem *problem = &operands->problem;
    uint64_t state = 1;
    for (int64_t i = 0; i < problem->tokens * problem->k; i++)
        set_input(operands, 0, i, half_normal(&state));
    for (int64_t block = 0; block < problem->rows * problem->k / NV4_SCALE_BLOCK; block++) {
        float values[NV4_SCALE_BLOCK];
        for (int i = 0; i < NV4_SCALE_BLOCK; i++)
            values[i] = (float)(300 * half_normal(&state));
        cr_assert_eq(nvfp4_host_quantize(values, NVFP4_TYPE_FP32, 1, NV4_SCALE_BLOCK, (nvfp4_global_scale){.value = 1},
                                         NVFP4_SCALES_ROW_MAJOR,
                                         (uint8_t *)operands->host.weights.values + block * BLOCK_BYTES,
                                         (uint8_t *)operands->host.weights.scales + block),
                     NVFP4_OK);
    }
}

static bool is_at_most_7_percent_low(const nv4_operands *operands, nv4_text *report)
{
    enum { SIDE = 8 };
    nv4_expected expected[SIDE * SIDE];
    nv4_reference_compute(&operands->problem, &operands->host, &(nv4_tile){0, 0, SIDE, 0, SIDE}, expected);
    double low = 0;
    for (int i = 0; i < SIDE * SIDE; i++)
        low += (1 - nv4_operands_output(operands, 0, i / SIDE, i % SIDE) / expected[i].value) / (SIDE * SIDE);
    fprintf(stderr, "all-positive sums of %d are %.2f%% low\n", (int)operands->problem.k, 100 * low);
    nv4_text_printf(report, "that must be from 0 to 7%%\n");
    return low >= 0 && low <= 0.07;
}

Test(fp8, positive_sums_stay_close_at_any_k)
{
    static const int lengths[] = {1024, 4096, 7168, 28672, 69632};
    nv4_batch batch = {0};
    for (int i = 0; i < NV4_COUNT(lengths); i++) {
        char problem[128];
        snprintf(problem, sizeof problem, "gemm:m=8,n=8,k=%d,input=bf16,output=fp32,compute=fp8", lengths[i]);
        add(&batch, (nv4_case){.problem = problem,
                               .pin = "family=wgmma-fp8,tile=128,split=1",
                               .data.pattern = NV4_PATTERN_ONES,
                               .edit = make_positive,
                               .inspect = is_at_most_7_percent_low});
    }
    cr_expect_eq(nv4_batch_run(&batch, "fp8"), 0);
}

/* Takes a block out of the reference's last weights, after the run. */
static bool notices_a_missing_block(const nv4_operands *operands, nv4_text *report)
{
    const nvfp4_problem *problem = &operands->problem;
    const nv4_matrix *weights = &problem->steps[problem->step_count > 1].weights;
    uint8_t *values = (uint8_t *)nv4_pointer_in(&operands->host, weights->values.name);
    for (int64_t row = 0; row < weights->batches * weights->rows; row++)
        memset(values + row * weights->values.strides.row + BLOCK_BYTES, 0, BLOCK_BYTES);
    nv4_text ignored = {0};
    bool passes = nv4_operands_verify(operands, 0, &ignored);
    nv4_text_free(&ignored);
    nv4_text_printf(report, "the reference must then refuse the result\n");
    return !passes;
}

Test(fp8, the_reference_notices_a_missing_block)
{
    check((nv4_case){.problem = "gemm:m=16,n=64,k=8192,input=bf16,compute=fp8", .inspect = notices_a_missing_block});
    check((nv4_case){.problem = "moe:tokens=16,hidden=128,inter=512,experts=2,topk=2,norm=rms,compute=fp8",
                     .inspect = notices_a_missing_block});
}

static const nv4_family *chosen(const char *text, const char *arch)
{
    nvfp4_problem problem = nv4_parsed(text);
    nv4_target target;
    nv4_variant variant;
    cr_assert_eq(nv4_target_by_name(arch, &target), NVFP4_OK);
    cr_assert_eq(nv4_variant_choose(&problem, &target, NULL, &variant), NVFP4_OK, "%s", nvfp4_last_error());
    return variant.family;
}

Test(fp8, it_is_permitted_and_not_forced)
{
    static const struct {
        const char *problem, *arch;
        nvfp4_compute compute;
    } cases[] = {
        {"gemm:m=2048,n=12288,k=4096,input=bf16,compute=fp8", "sm_90a", NVFP4_COMPUTE_FP8},
        {"moe:tokens=4096,hidden=4096,inter=1536,experts=128,topk=8,compute=fp8", "sm_90a", NVFP4_COMPUTE_FP8},
        {"gemm:m=2048,n=12288,k=4096,input=bf16", "sm_90a", NVFP4_COMPUTE_EXACT},
        {"gemm:m=64,n=12288,k=4096,input=bf16,compute=fp8", "sm_90a", NVFP4_COMPUTE_EXACT},
        {"moe:tokens=64,hidden=4096,inter=1536,experts=128,topk=8,compute=fp8", "sm_90a", NVFP4_COMPUTE_EXACT},
        {"gemm:m=2048,n=12288,k=4096,input=fp4,compute=fp8", "sm_90a", NVFP4_COMPUTE_EXACT},
        {"gemm:m=2048,n=12288,k=4096,input=bf16,compute=fp8", "sm_89", NVFP4_COMPUTE_EXACT},
    };
    for (int i = 0; i < NV4_COUNT(cases); i++) {
        cr_expect_eq(chosen(cases[i].problem, cases[i].arch)->compute, cases[i].compute, "%s on %s", cases[i].problem,
                     cases[i].arch);
    }
}
