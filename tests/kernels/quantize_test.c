/* The device quantiser, where the spread is unlikely to look. The harness requires the host's bits. */
#include "base/arith.h"
#include "batch.h"
#include "format/numbers.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

/* Every bit pattern of the type, in blocks of neighbours, then in blocks that span a few binades. */
static void use_every_number(nv4_operands *operands)
{
    uint16_t *input = (uint16_t *)operands->host.input;
    unsigned step = operands->problem.input_type == NVFP4_TYPE_FP16 ? 256 : 32;
    for (unsigned i = 0; i < 0x10000; i++) {
        input[i] = (uint16_t)i;
        input[0x10000 + i] = (uint16_t)(i / (16 * step) * (16 * step) + i % 16 * step + i / 16 % step);
    }
    operands->host.output_global_scale = *(const nvfp4_global_scale *)operands->data.user;
}

Test(quantize, every_number_under_any_global_scale)
{
    static const nvfp4_global_scale globals[] = {
        {.value = 1},      {.value = 0.0123F}, {.value = 37.3F, .reciprocal = 1}, {.value = 1e-43F},
        {.value = 1e-30F}, {.value = 1e36F},   {.value = 3e38F, .reciprocal = 1}, {.value = 1e-37F, .reciprocal = 1},
    };
    nv4_batch batch = {0};
    for (int i = 0; i < NV4_COUNT(globals) + 3; i++) {
        bool narrow = i >= NV4_COUNT(globals);
        nv4_batch_add(&batch, nv4_setting_at(0),
                      (nv4_case){.problem = narrow ? "quantize:m=128,k=1024" : "quantize:m=128,k=1024,input=bf16",
                                 .data = {NV4_PATTERN_ONES, .user = &globals[i % NV4_COUNT(globals)]},
                                 .once = true,
                                 .edit = use_every_number});
    }
    cr_expect_eq(nv4_batch_run(&batch, "every number"), 0);
}

static void use_large_block(nv4_operands *operands)
{
    for (int i = 0; i < 16; i++)
        nv4_float_store((void *)operands->host.input, operands->problem.input_type, i, 1e4);
}

static bool is_saturated(const nv4_operands *operands, nv4_text *report)
{
    bool right = *(const uint8_t *)operands->host.output_scales == NV4_E4M3_MAX &&
                 memcmp(operands->host.output, "\x77\x77\x77\x77\x77\x77\x77\x77", 8) == 0;
    if (!right)
        nv4_text_printf(report, "the scale must be 0x7E, and every code 7\n");
    return right;
}

Test(quantize, saturation_ties_and_padding)
{
    nv4_batch batch = {0};
    nv4_batch_add_families(&batch, (nv4_case){.problem = "quantize:m=1,k=16",
                                              .data.pattern = NV4_PATTERN_ONES,
                                              .edit = use_large_block,
                                              .inspect = is_saturated});
    /* The second range is so long that its threads need 64-bit indices. */
    const char *const ranges[] = {"quantize:m=1..300,k=80,output_scales=swizzled",
                                  "quantize:m=1..16777216,k=2064,input=bf16"};
    for (int i = 0; i < 8; i++)
        nv4_batch_add_families(
            &batch, (nv4_case){.problem = ranges[i / 6],
                               .data = {NV4_PATTERN_FULL_RANGE, .seed = (uint64_t)i, .tokens = 1 + i % 6 * 43}});
    cr_expect_eq(nv4_batch_run(&batch, "quantiser rules"), 0);
}

typedef struct planted {
    int64_t place;
    double value, scale;
} planted;

/* Zeros, but for an infinity, a NaN and the planted value. */
static void plant(nv4_operands *operands)
{
    const planted *row = operands->data.user;
    const nvfp4_problem *problem = &operands->problem;
    void *input = (void *)operands->host.input;
    memset(input, 0, (size_t)(operands->host.tokens * problem->k * nv4_float_bytes(problem->input_type)));
    nv4_float_store(input, problem->input_type, 1, -INFINITY);
    nv4_float_store(input, problem->input_type, 2, NAN);
    nv4_float_store(input, problem->input_type, row->place, row->value);
}

static bool has_planted_scale(const nv4_operands *operands, nv4_text *report)
{
    double got = nv4_operands_output(operands, 0, 0, 0), wanted = ((const planted *)operands->data.user)->scale;
    if (got != wanted)
        nv4_text_printf(report, "the global scale is %a; the known answer is %a\n", got, wanted);
    return got == wanted;
}

Test(quantize, the_global_scale_is_of_the_largest_finite_magnitude)
{
    enum { ELEMENTS = 70 * 1024 };
    static const planted rows[] = {
        {0, 2688, 1}, {3, -21, 0x1p-7}, {ELEMENTS / 2 + 9, 0x15p-24, 0x1p-31}, {ELEMENTS - 1, -5376, 2}, {0, -0.0, 1},
    };
    const char *const problems[] = {"global_scale:m=1..99,k=1024", "global_scale:m=70,k=1024,input=bf16",
                                    "global_scale:m=70,k=1024,input=fp32"};
    nv4_batch batch = {0};
    for (int i = 0; i < NV4_COUNT(problems); i++)
        for (int j = 0; j < NV4_COUNT(rows); j++)
            nv4_batch_add(&batch, nv4_setting_at(0),
                          (nv4_case){.problem = problems[i],
                                     .data = {NV4_PATTERN_ONES, .tokens = 70, .user = &rows[j]},
                                     .edit = plant,
                                     .inspect = has_planted_scale});
    cr_expect_eq(nv4_batch_run(&batch, "global scales"), 0);
}
