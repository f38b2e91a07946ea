/* The device quantiser, where the spread is unlikely to look. The harness requires the host's bits. */
#include "base/arith.h"
#include "batch.h"
#include "format/numbers.h"

#include <criterion/criterion.h>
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
    operands->host.input_global_scale = *(const nvfp4_global_scale *)operands->data.user;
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
