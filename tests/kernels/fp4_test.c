/* What docs/fp4.md promises of compute=fp4 and output=fp4, beyond the spread's agreement with the reference. */
#include "base/arith.h"
#include "batch.h"
#include "format/numbers.h"
#include "support/host.h"
#include "support/reference.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

static void check_families(const char *title, const nv4_case *cases, int count)
{
    nv4_batch batch = {0};
    for (int i = 0; i < count; i++)
        nv4_batch_add_families(&batch, cases[i]);
    cr_expect_eq(nv4_batch_run(&batch, title), 0);
}

/* With a largest element of 12 and a global scale of 0.5, the block scale is 4 and a code of 1 is worth 2. */
static const double ELEMENTS[NV4_SCALE_BLOCK] = {12, 0.5,  0.625, 1.5,  2.5, 3.5, 5,  7,
                                                 10, 10.5, -0.5,  -1.5, -7,  -10, 4.5};
static const double ROUNDED[NV4_SCALE_BLOCK] = {12, 0, 1, 2, 2, 4, 4, 8, 8, 12, 0, -2, -8, -8, 4};

/* Row r of the weights picks element r, so that the product is its input. */
static void make_identity(nv4_operands *operands)
{
    const nvfp4_problem *problem = &operands->problem;
    uint8_t *weights = memset((void *)operands->host.weights.values, 0, (size_t)(problem->rows * problem->k / 2));
    for (int64_t row = 0; row < problem->rows; row++)
        weights[(row * problem->k + row) / 2] = row % 2 ? 0x20 : 0x02;
    for (int64_t i = 0; i < problem->tokens * problem->k; i++)
        nv4_float_store((void *)operands->host.input, problem->input_type, i,
                        ELEMENTS[(i + i / problem->k) % NV4_SCALE_BLOCK]);
    nvfp4_global_scale half =
        problem->tokens % 2 ? (nvfp4_global_scale){NULL, 2, 1} : (nvfp4_global_scale){.value = 0.5F};
    if (problem->compute == NVFP4_COMPUTE_FP4)
        operands->host.input_global_scale = half;
    if (problem->output_type == NVFP4_TYPE_FP4)
        operands->host.output_global_scale = half;
}

static bool has_rounded_elements(const nv4_operands *operands, nv4_text *report)
{
    const nvfp4_problem *problem = &operands->problem;
    for (int64_t i = 0; i < problem->tokens * problem->rows; i++) {
        int64_t token = i / problem->rows, column = i % problem->rows;
        double got = nv4_operands_output(operands, 0, token, column) / (problem->output_type == NVFP4_TYPE_FP4 ? 2 : 1);
        if (got != ROUNDED[(token + column) % NV4_SCALE_BLOCK]) {
            nv4_text_printf(report, "%g became %g\n", ELEMENTS[(token + column) % NV4_SCALE_BLOCK], got);
            return false;
        }
    }
    return true;
}

Test(fp4, inputs_and_outputs_round_to_even_under_either_convention)
{
    static const char *const problems[] = {
        "gemm:m=1,n=64,k=64,input=bf16,compute=fp4", "gemm:m=18,n=64,k=64,input=fp16,compute=fp4",
        "gemm:m=17,n=64,k=64,input=bf16,output=fp4", "gemm:m=2,n=64,k=64,input=fp16,compute=fp4,output=fp4"};
    nv4_case cases[NV4_COUNT(problems)];
    for (int i = 0; i < NV4_COUNT(problems); i++)
        cases[i] = (nv4_case){.problem = problems[i],
                              .data.pattern = NV4_PATTERN_ONES,
                              .once = true,
                              .edit = make_identity,
                              .inspect = has_rounded_elements};
    check_families("fp4 rounding", cases, NV4_COUNT(cases));
}

/* Checkpoints have such scales for experts that calibration never reached. */
static void spoil_scales(nv4_operands *operands)
{
    static const float input[] = {0, INFINITY, NAN, -1, 0x1p-140F, 0.25F}, down[] = {0.5F, -0.0F, 3e38F, NAN, 2, 0};
    operands->host.input_global_scale.device = nv4_operands_add(operands, input, sizeof input);
    operands->host.down_input_global_scale.device = nv4_operands_add(operands, down, sizeof down);
}

static bool is_finite_and_not_zero(const nv4_operands *operands, nv4_text *report)
{
    for (int64_t token = 0; token < operands->problem.tokens; token++) {
        double sum = 0;
        for (int64_t column = 0; column < operands->problem.k; column++)
            sum += fabs(nv4_operands_output(operands, 0, token, column));
        if (!(sum > 0 && isfinite(sum))) {
            nv4_text_printf(report, "token %d has a size of %g\n", (int)token, sum);
            return false;
        }
    }
    return true;
}

Test(fp4, an_unusable_scale_on_the_device_counts_as_one)
{
    static const int64_t ids[] = {0, 1, 2, 3, 4, 5};
    nv4_case test = {.problem = "moe:tokens=6,hidden=64,inter=32,experts=6,topk=1,compute=fp4",
                     .data.routes = ids,
                     .once = true,
                     .edit = spoil_scales,
                     .inspect = is_finite_and_not_zero};
    check_families("fp4 scales", &test, 1);
}

static void set_scale(nv4_operands *operands)
{
    const nvfp4_global_scale *scale = operands->data.user;
    bool is_output = operands->problem.output_type == NVFP4_TYPE_FP4;
    *(is_output ? &operands->host.output_global_scale : &operands->host.input_global_scale) = *scale;
}

Test(fp4, an_unusable_scale_on_the_host_is_refused)
{
    static const char *const problems[] = {"gemm:m=2,n=16,k=16,input=bf16,compute=fp4", "dual:m=2,n=16,k=16,output=fp4",
                                           "moe:tokens=1,hidden=16,inter=16,experts=2,topk=1,compute=fp4"};
    static const nvfp4_global_scale scales[] = {{.value = 0},         {.value = -1},
                                                {.value = INFINITY},  {.value = NAN},
                                                {.value = 0x1p-140F}, {.value = 0x1p127F, .reciprocal = 1}};
    for (int i = 0; i < NV4_COUNT(problems) * NV4_COUNT(scales); i++) {
        nv4_outcome outcome = nv4_case_run(&(nv4_case){.device = nv4_test_device_at(0),
                                                       .problem = problems[i / NV4_COUNT(scales)],
                                                       .data.user = &scales[i % NV4_COUNT(scales)],
                                                       .edit = set_scale});
        cr_expect_eq(outcome.status, NVFP4_ERROR_INVALID_ARGUMENT, "case %d", i);
        cr_expect(outcome.report.data && strstr(outcome.report.data, "put_global_scale.value is"), "case %d", i);
        nv4_text_free(&outcome.report);
    }
}

static void spoil_output_scale(nv4_operands *operands)
{
    operands->host.output_global_scale.device = nv4_operands_add(operands, &(float){0}, sizeof(float));
}

static bool starts_with_nan(const nv4_operands *operands, nv4_text *report)
{
    nv4_text_printf(report, "the first element is %g\n", nv4_operands_output(operands, 0, 0, 0));
    return isnan(nv4_operands_output(operands, 0, 0, 0));
}

Test(fp4, an_output_under_an_unusable_scale_is_nan)
{
    nv4_case test = {.problem = "gemm:m=3,n=32,k=64,output=fp4",
                     .once = true,
                     .edit = spoil_output_scale,
                     .inspect = starts_with_nan};
    check_families("fp4 output's scale", &test, 1);
}

Test(fp4, every_operation_runs_on_every_family_that_takes_fp4)
{
    static const char *const problems[] = {
        "gemm:m=33,n=130,k=288,l=2,input=bf16,compute=fp4,norm=rms,residual=1",
        "dual:m=40,n=144,k=288,input=bf16,compute=fp4,output=fp4,weight_scales=swizzled",
        "grouped:m=5+0+40,n=72,k=96+64+160,input=fp16,compute=fp4",
        "experts:m=50,n=48,k=96,experts=5,input=bf16,gated=1,compute=fp4,output=fp4",
        "moe:tokens=1,hidden=96,inter=160,experts=8,topk=3,compute=fp4",
        "moe:tokens=40,hidden=160,inter=96,experts=5,topk=2,compute=fp4,bias=1,global_experts=8",
    };
    nv4_batch batch = {0};
    for (int i = 0; i < NV4_COUNT(problems); i++) {
        nvfp4_problem problem = nv4_parsed(problems[i]);
        for (int generation = 0; generation < 2; generation++) {
            nv4_target target;
            nv4_variant variant;
            cr_assert_eq(nv4_target_by_name(generation ? "sm_120a" : "sm_100a", &target), NVFP4_OK);
            cr_expect_eq(
                nv4_variant_choose(&problem, &target, generation ? "family=mma-fp4" : "family=tcgen05", &variant),
                NVFP4_OK, "%s: %s", problems[i], nvfp4_last_error());
        }
        nv4_batch_add_families(&batch, (nv4_case){.problem = problems[i], .data.seed = (uint64_t)i, .once = true});
    }
    cr_expect_eq(nv4_batch_run(&batch, "fp4 operations"), 0);
}
