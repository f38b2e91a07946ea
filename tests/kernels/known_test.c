/* Inputs with known answers, each from a kind of fault that NVFP4 kernels are prone to. */
#include "base/arith.h"
#include "batch.h"
#include "format/numbers.h"
#include "support/buffer.h"

#include <criterion/criterion.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define ANY_INPUT ",input=fp4", ",input=fp16", ",input=bf16"

/* What differs from packed operands full of ones. Zero leaves a field as it is. */
typedef struct known {
    float weight, weight_scale, input, input_scale;
    bool scale_is_row;     /* row r has the scale byte r, and the result is multiplied by that scale */
    bool first_input_only; /* x = (1, 0, 0, ...) */
    float wide_input;      /* every element of a 16-bit input */
    float outlier;         /* its last element, whose weights are 0 */
    float globals[3], gate_global, limit;
    double results[3], tolerance; /* for each segment */
} known;

static void fill_values(const void *values, int64_t count, float value)
{
    if (value != 0)
        memset((void *)values, nv4_e2m1_encode(value) * 0x11, (size_t)count / 2);
}

static void fill_scales(const void *scales, int64_t count, float value)
{
    if (value != 0)
        memset((void *)scales, nv4_e4m3_encode(value), (size_t)count / 16);
}

static void edit(nv4_operands *operands)
{
    const known *row = operands->data.user;
    const nvfp4_problem *problem = &operands->problem;
    nv4_call *call = &operands->host;
    fill_values(call->weights.values, problem->rows * problem->k, row->weight);
    fill_scales(call->weights.scales, problem->rows * problem->k, row->weight_scale);
    fill_values(call->input, call->tokens * problem->k, row->input);
    fill_scales(call->input_scales, call->tokens * problem->k, row->input_scale);
    for (int64_t r = 0; row->scale_is_row && r < problem->rows; r++)
        memset((uint8_t *)call->weights.scales + r * problem->k / 16, (int)r, (size_t)problem->k / 16);
    int64_t input_bytes = problem->k * nv4_type_bits(problem->input_type) / 8;
    for (int64_t token = 0; row->first_input_only && token < call->tokens; token++) {
        uint8_t *input = (uint8_t *)call->input + token * input_bytes;
        memset(input, 0, (size_t)input_bytes);
        if (problem->input_type == NVFP4_TYPE_FP4)
            input[0] = nv4_e2m1_encode(1);
        else
            nv4_float_store(input, problem->input_type, 0, 1);
    }
    for (int64_t i = 0; row->wide_input != 0 && i < call->tokens * problem->k; i++)
        nv4_float_store((void *)call->input, problem->input_type, i,
                        row->outlier != 0 && (i + 1) % problem->k == 0 ? row->outlier : row->wide_input);
    for (int64_t r = 1; row->outlier != 0 && r <= problem->rows; r++)
        ((uint8_t *)call->weights.values)[r * problem->k / 2 - 1] &= 0x0F;
    for (int segment = 0; segment < NV4_COUNT(row->globals) && row->globals[segment] != 0; segment++)
        call->weights.global_scale[segment].value = row->globals[segment];
    if (row->gate_global != 0)
        call->gate.global_scale[0].value = row->gate_global;
    call->clamp_limit = row->limit;
}

static bool inspect(const nv4_operands *operands, nv4_text *report)
{
    const known *row = operands->data.user;
    const nvfp4_problem *problem = &operands->problem;
    int64_t column = 0;
    for (int segment = 0; segment < problem->segment_count; segment++) {
        for (int64_t end = column + problem->segment_widths[segment]; column < end; column++) {
            double wanted = row->results[segment] * (row->scale_is_row ? nv4_e4m3_decode((uint8_t)column) : 1);
            for (int64_t token = 0; token < operands->host.tokens; token++) {
                double got = nv4_operands_output(operands, 0, token, column);
                if (got == wanted || fabs(got - wanted) <= row->tolerance)
                    continue;
                nv4_text_printf(report, "column %" PRId64 " is %.9g; the known answer is %.9g\n", column, got, wanted);
                return false;
            }
        }
    }
    return true;
}

/* `endings` is a list that ends with NULL. The output is fp32 unless an ending says otherwise. */
static void add_known(nv4_batch *batch, const char *problem, const known *row, const char *const *endings)
{
    for (; *endings; endings++) {
        char text[256];
        snprintf(text, sizeof text, "%s%s%s", problem, *endings, strstr(*endings, "output=") ? "" : ",output=fp32");
        nv4_case test = {.problem = text, .once = true, .edit = edit, .inspect = inspect};
        test.data = (nv4_data){.pattern = NV4_PATTERN_ONES, .user = row};
        nv4_batch_add_families(batch, test);
        if (nv4_parsed(text).k >= 4096)
            nv4_batch_add_largest(batch, test, "split");
    }
}

#define ADD(batch, problem, row, ...) add_known(batch, problem, row, (const char *const[]){__VA_ARGS__, NULL})

Test(known, sums_and_scales_keep_their_range)
{
    static const known wide_sum = {.weight = 6, .weight_scale = 448, .globals = {0x1p-12F}, .results = {2688}};
    static const known overflow = {
        .weight = -6, .weight_scale = 2, .input = -6, .input_scale = 2, .results = {INFINITY}};
    static const known no_overflow = {
        .weight = -6, .weight_scale = 2, .input = -6, .input_scale = 2, .results = {1032192}};
    static const known every_scale = {.scale_is_row = true, .results = {64}};
    static const known two_scales = {.weight_scale = 448, .input_scale = 448, .globals = {0x1p-12F}, .results = {784}};
    nv4_batch batch = {0};
    ADD(&batch, "gemm:m=1,n=16,k=4096", &wide_sum, ",input=fp4", ",input=fp16,output=fp16", ",input=bf16");
    ADD(&batch, "gemm:m=1,n=16,k=7168", &overflow, ",output=fp16");
    ADD(&batch, "gemm:m=1,n=16,k=7168", &no_overflow, "");
    ADD(&batch, "gemm:m=1,n=127,k=64", &every_scale, ANY_INPUT);
    ADD(&batch, "gemm:m=1,n=16,k=16", &two_scales, "");
    cr_expect_eq(nv4_batch_run(&batch, "range"), 0);
}

Test(known, bf16_inputs_keep_their_range)
{
    static const known tiny = {.wide_input = 0x1p-100F, .results = {2336 * 0x1p-100}};
    static const known first_too_large = {.wide_input = 0x1p16F, .results = {2336 * 0x1p16}};
    static const known huge = {.wide_input = 0x1p110F, .results = {2336 * 0x1p110}};
    static const known both = {.wide_input = 0x1p-100F, .outlier = 0x1p127F, .results = {2335 * 0x1p-100}};
    static const known infinite = {.wide_input = -INFINITY, .results = {-INFINITY}};
    const known *const rows[] = {&tiny, &first_too_large, &huge, &both, &infinite};
    nv4_batch batch = {0};
    for (int i = 0; i < NV4_COUNT(rows); i++)
        ADD(&batch, "gemm:m=1,n=20,k=2336,input=bf16", rows[i], "", ",constant_weights=1");
    static const known normed = {.wide_input = 0x1p40F, .results = {2336}, .tolerance = 1e-3};
    ADD(&batch, "gemm:m=1,n=20,k=2336,input=bf16", &normed, ",norm=rms");
    cr_expect_eq(nv4_batch_run(&batch, "bf16's range"), 0);
}

Test(known, epilogues)
{
    static const known own_globals = {.first_input_only = true, .globals = {4}, .results = {2.9242}, .tolerance = 1e-4};
    static const known segments = {.first_input_only = true, .globals = {1, 2, 4}, .results = {1, 2, 4}};
    static const known silu = {
        .first_input_only = true, .gate_global = -1, .globals = {2}, .results = {-0.5379}, .tolerance = 1e-4};
    static const known gelu = {
        .first_input_only = true, .gate_global = -1, .globals = {2}, .results = {-0.3176}, .tolerance = 1e-4};
    static const known clamped = {.first_input_only = true,
                                  .gate_global = 16,
                                  .globals = {-16},
                                  .limit = 10,
                                  .results = {-99.995},
                                  .tolerance = 1e-3};
    nv4_batch batch = {0};
    ADD(&batch, "dual:m=2,n=16,k=16", &own_globals, ",input=fp4", ",input=bf16");
    ADD(&batch, "dual:m=2,n=16,k=16", &silu, ",input=fp4");
    ADD(&batch, "dual:m=2,n=16,k=16,activation=gelu_tanh", &gelu, ",input=fp16");
    ADD(&batch, "dual:m=2,n=16,k=16,activation=silu_clamp", &clamped, ",input=bf16");
    ADD(&batch, "gemm:m=2,n=80,k=16,segments=48+16+16", &segments, ",input=fp4", ",input=bf16");
    cr_expect_eq(nv4_batch_run(&batch, "epilogues"), 0);
}

/* The harness poisons the padding, the output and the workspace, and requires the exact bits. */
Test(known, padding_and_shards)
{
    static const known k176 = {.results = {176}};
    static const known k464 = {.results = {464}};
    static const known k2688 = {.results = {2688}};
    nv4_batch batch = {0};
    const char *const padded[] = {"gemm:m=3,n=130,k=80,weight_scales=swizzled,input_scales=swizzled",
                                  "gemm:m=3,n=130,k=80,input=bf16,weight_scales=swizzled",
                                  "gemm:m=3,n=130,k=80,weight_row_stride=64,weight_scale_row_stride=16",
                                  "gemv:m=130,k=80,weight_scales=swizzled,input_scales=swizzled"};
    for (int i = 0; i < NV4_COUNT(padded); i++)
        nv4_batch_add_families(&batch, (nv4_case){.problem = padded[i], .data.pattern = NV4_PATTERN_EXACT});
    ADD(&batch, "gemm:m=1,n=464,k=2688", &k2688, "");
    ADD(&batch, "gemm:m=1,n=2688,k=464", &k464, "");
    ADD(&batch, "gemm:m=1,n=2816,k=176", &k176, "");
    cr_expect_eq(nv4_batch_run(&batch, "shards"), 0);

    nvfp4_problem *problem = NULL;
    cr_expect_eq(nvfp4_problem_parse("gemm:m=1,n=2688,k=232", &problem), NVFP4_ERROR_INVALID_ARGUMENT);
    cr_expect_not_null(strstr(nvfp4_last_error(), "multiple of 16"), "%s", nvfp4_last_error());
}

static void remove_tokens(nv4_operands *operands)
{
    nv4_call *call = &operands->host;
    call->tokens = 0;
    call->weights.values = call->weights.scales = call->input = call->input_scales = call->output = NULL;
}

static bool output_is_untouched(const nv4_operands *operands, nv4_text *report)
{
    for (const nv4_buffer *buffer = operands->buffers; buffer; buffer = buffer->next) {
        nv4_buffer no_rows = *buffer;
        no_rows.extent.count = 0;
        if (buffer->role == NV4_ROLE_OUTPUT && !nv4_buffer_intact(&no_rows, report))
            return false;
    }
    return true;
}

Test(known, no_tokens)
{
    static const int64_t some[] = {0, 5, 0, 0, 1, 0};
    static const int64_t none[7] = {0};
    static const int64_t offsets[] = {0, 0, 5, 5, 5, 6, 6};
    const char *list = "grouped:m=8+8+8+8+8+8,n=40,k=64";
    const char *experts = "experts:m=6,n=40,k=64,experts=6,input=bf16";
    nv4_batch batch = {0};
    nv4_batch_add_families(&batch, (nv4_case){.problem = "gemm:m=1,n=40,k=64",
                                              .once = true,
                                              .edit = remove_tokens,
                                              .inspect = output_is_untouched});
    nv4_batch_add_families(&batch, (nv4_case){.problem = list, .data = {NV4_PATTERN_EXACT, .routes = some}});
    nv4_batch_add_families(&batch, (nv4_case){.problem = list, .data.routes = none, .once = true});
    nv4_batch_add_families(&batch, (nv4_case){.problem = experts, .data = {NV4_PATTERN_EXACT, .routes = offsets}});
    nv4_batch_add_families(&batch, (nv4_case){.problem = experts, .data.routes = none, .inspect = output_is_untouched});
    cr_expect_eq(nv4_batch_run(&batch, "no tokens"), 0);
}

Test(known, every_code_and_scale)
{
    const char *const problems[] = {"gemm:m=1,n=171,k=96,output=fp32", "gemm:m=9,n=171,k=96,input=fp16,output=fp32",
                                    "gemm:m=9,n=171,k=96,input=bf16,output=fp32", "gemm:m=171,n=9,k=96,output=fp32"};
    const nv4_pattern patterns[] = {NV4_PATTERN_FULL_RANGE, NV4_PATTERN_SIGNED, NV4_PATTERN_NAN};
    nv4_batch batch = {0};
    for (int i = 0; i < NV4_COUNT(problems); i++)
        for (int j = 0; j < NV4_COUNT(patterns); j++)
            nv4_batch_add_families(&batch,
                                   (nv4_case){.problem = problems[i], .data.pattern = patterns[j], .once = true});
    cr_expect_eq(nv4_batch_run(&batch, "codes and scales"), 0);
}
