#include "format/numbers.h"
#include "format/scales.h"
#include "support/expected.h"

#include <criterion/criterion.h>
#include <float.h>
#include <math.h>
#include <string.h>

static const nvfp4_global_scale unit = {.value = 1};

static void expect_refusal(nvfp4_status status, const char *words)
{
    cr_expect_eq(status, NVFP4_ERROR_INVALID_ARGUMENT);
    cr_expect_not_null(strstr(nvfp4_last_error(), words), "\"%s\" lacks \"%s\"", nvfp4_last_error(), words);
}

Test(numbers, known_values)
{
    const float magnitudes[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    for (unsigned code = 0; code < 16; code++) {
        cr_expect_eq(fabsf(nv4_e2m1_decode(code)), magnitudes[code % 8]);
        cr_expect_eq(signbit(nv4_e2m1_decode(code)) != 0, code >= 8);
    }
    cr_expect_eq(nv4_e4m3_decode(0x01), 0x1p-9F);
    cr_expect_eq(nv4_e4m3_decode(0x08), 0x1p-6F);
    cr_expect_eq(nv4_e4m3_decode(0x38), 1);
    cr_expect_eq(nv4_e4m3_decode(0x7E), 448);
    cr_expect_eq(nv4_e4m3_decode(0xB9), 1.125F);
    cr_expect(isnan(nv4_e4m3_decode(0x7F)) && isnan(nv4_e4m3_decode(0xFF)));
    cr_expect_eq(nv4_fp16_decode(0x0001), 0x1p-24F);
    cr_expect_eq(nv4_fp16_decode(0xC100), -2.5F);
    cr_expect_eq(nv4_fp16_decode(0x7BFF), 65504);
    cr_expect_eq(nv4_fp16_decode(0xFC00), -INFINITY);
    cr_expect(isnan(nv4_fp16_decode(0x7C01)));
    cr_expect_eq(nv4_bf16_decode(0x3FC0), 1.5F);
}

static double decode_as(int format, unsigned code)
{
    if (format < 2)
        return format ? nv4_e4m3_decode((uint8_t)code) : nv4_e2m1_decode(code);
    return format == 2 ? nv4_fp16_decode((uint16_t)code) : nv4_bf16_decode((uint16_t)code);
}

static unsigned encode_as(int format, double value)
{
    if (format < 2)
        return format ? nv4_e4m3_encode((float)value) : nv4_e2m1_encode((float)value);
    return format == 2 ? nv4_fp16_encode(value) : nv4_bf16_encode(value);
}

Test(numbers, every_midpoint_rounds_to_even)
{
    const unsigned largest[] = {7, NV4_E4M3_MAX, 0x7BFF, 0x7F7F};
    for (int format = 0; format < NV4_COUNT(largest); format++) {
        /* The 16-bit encoders take a double, and must not round it to a float first. */
        double nudge = format < 2 ? 0x1p-23 : 0x1p-50;
        int wrong = 0;
        for (unsigned code = 0; code < largest[format]; code++) {
            double middle = (decode_as(format, code) + decode_as(format, code + 1)) / 2;
            wrong += encode_as(format, decode_as(format, code)) != code;
            wrong += encode_as(format, middle * (1 - nudge)) != code;
            wrong += encode_as(format, middle) != code + code % 2;
            wrong += encode_as(format, middle * (1 + nudge)) != code + 1;
        }
        cr_expect_eq(wrong, 0, "format %d has %d wrong roundings", format, wrong);
    }
}

Test(numbers, ends_of_the_range)
{
    cr_expect_eq(nv4_e2m1_encode(INFINITY), 7);
    cr_expect_eq(nv4_e2m1_encode(-100), 15);
    cr_expect_eq(nv4_e2m1_encode(-1e-40F), 8);
    cr_expect_eq(nv4_e2m1_encode(NAN), 0);
    cr_expect_eq(nv4_e4m3_encode(480), NV4_E4M3_MAX);
    cr_expect_eq(nv4_e4m3_encode(INFINITY), NV4_E4M3_MAX);
    cr_expect_eq(nv4_e4m3_encode(NAN), NV4_E4M3_NAN);
    cr_expect_eq(nv4_fp16_encode(65519.99), 0x7BFF);
    cr_expect_eq(nv4_fp16_encode(-65520), 0xFC00);
    cr_expect_eq(nv4_bf16_encode(FLT_MAX), 0x7F80);
    cr_expect_eq(nv4_bf16_encode(-1e-300), 0x8000);
    cr_expect(isnan(nv4_float_round(NVFP4_TYPE_FP16, NAN)) && isnan(nv4_float_round(NVFP4_TYPE_BF16, NAN)));
}

Test(scales, offsets_and_sizes)
{
    cr_expect_eq(nv4_swizzled_offset(1, 0, 5), 16);
    cr_expect_eq(nv4_swizzled_offset(32, 0, 5), 4);
    cr_expect_eq(nv4_swizzled_offset(0, 4, 5), 512);
    cr_expect_eq(nv4_swizzled_offset(128, 4, 5), 1536);
    cr_expect_eq(nvfp4_scales_size(130, 80, NVFP4_SCALES_ROW_MAJOR), 650);
    cr_expect_eq(nvfp4_scales_size(130, 80, NVFP4_SCALES_SWIZZLED), 2048);
    cr_expect_eq(nvfp4_scales_size(1, 100, NVFP4_SCALES_ROW_MAJOR), 0);
    cr_expect_eq(nvfp4_scales_size(-1, 16, NVFP4_SCALES_ROW_MAJOR), 0);
    cr_expect_eq(nvfp4_scales_size(INT64_MAX, 16, NVFP4_SCALES_SWIZZLED), 0);
    cr_expect_eq(nvfp4_scales_size(1, 16, (nvfp4_scale_layout)2), 0);
}

Test(scales, conversion_is_lossless_and_pads_with_zeros)
{
    uint8_t plain[650];
    uint8_t back[650];
    uint8_t swizzled[2048];
    for (int i = 0; i < NV4_COUNT(plain); i++)
        plain[i] = (uint8_t)(1 + i % 251);
    memset(swizzled, 0xFF, sizeof swizzled);
    cr_assert_eq(nvfp4_host_convert_scales(plain, NVFP4_SCALES_ROW_MAJOR, 130, 80, NVFP4_SCALES_SWIZZLED, swizzled), 0);
    cr_expect_eq(swizzled[1536], plain[128 * 5 + 4]);
    int zeros = 0;
    for (int i = 0; i < NV4_COUNT(swizzled); i++)
        zeros += swizzled[i] == 0;
    cr_expect_eq(zeros, 2048 - 650);
    cr_assert_eq(nvfp4_host_convert_scales(swizzled, NVFP4_SCALES_SWIZZLED, 130, 80, NVFP4_SCALES_ROW_MAJOR, back), 0);
    cr_expect_arr_eq(back, plain, sizeof plain);
    expect_refusal(
        nvfp4_host_convert_scales(swizzled, NVFP4_SCALES_SWIZZLED, 130, 80, NVFP4_SCALES_ROW_MAJOR, swizzled + 2000),
        "overlaps");
}

Test(scales, the_validator_counts_and_ignores_padding)
{
    uint8_t scales[512];
    memset(scales, 0xFF, sizeof scales);
    scales[0] = scales[1] = scales[16] = scales[17] = NV4_E4M3_MAX;
    cr_expect_eq(nvfp4_host_validate_scales(scales, NVFP4_SCALES_SWIZZLED, 2, 32), NVFP4_OK);
    scales[16] = 0xB8;
    scales[17] = 0xFF;
    expect_refusal(nvfp4_host_validate_scales(scales, NVFP4_SCALES_SWIZZLED, 2, 32),
                   "1 NaN and 2 with the sign bit set; the first is 0xB8, in row 1, block 0");
}

static void expect_block(const float *block, nvfp4_global_scale global, uint8_t scale, const char *pairs)
{
    uint8_t values[8];
    uint8_t got;
    cr_assert_eq(nvfp4_host_quantize(block, NVFP4_TYPE_FP32, 1, 16, global, NVFP4_SCALES_ROW_MAJOR, values, &got), 0);
    cr_expect_eq(got, scale, "the block that starts with %g has scale 0x%02X", block[0], got);
    cr_expect_arr_eq(values, pairs, sizeof values, "the block that starts with %g has other codes", block[0]);
}

Test(quantizer, rules)
{
    const float ties[16] = {6, 0.25F, 0.75F, 1.25F, 1.75F, 2.5F, 3.5F, 5, -6, -0.25F, -0.75F, -0.0F, 0.26F, 5.01F};
    const char *tie_codes = "\x07\x22\x44\x66\x8F\x8A\x71\x00";
    expect_block(ties, unit, NV4_E4M3_ONE, tie_codes);
    expect_block(ties, (nvfp4_global_scale){.value = 4}, 0x28, tie_codes);
    expect_block(ties, (nvfp4_global_scale){.value = 4, .reciprocal = 1}, 0x48, tie_codes);
    /* 6.3 / 6 rounds to 1, and 5.1 is then nearer to 6. With the unrounded scale it would become 4. */
    expect_block((float[16]){6.3F, 5.1F}, unit, NV4_E4M3_ONE, "\x77\0\0\0\0\0\0");
    expect_block((float[16]){1e4F, -1e4F}, unit, NV4_E4M3_MAX, "\xF7\0\0\0\0\0\0");
    expect_block((float[16]){-INFINITY, 448}, unit, NV4_E4M3_MAX, "\x2F\0\0\0\0\0\0");
    expect_block((float[16]){1, NAN, 2}, unit, NV4_E4M3_NAN, "\0\0\0\0\0\0\0");
    expect_block((float[16]){-0.0F}, unit, 0, "\0\0\0\0\0\0\0");
    expect_block((float[16]){-1e-3F}, unit, 0, "\0\0\0\0\0\0\0");
}

Test(quantizer, representable_values_survive_a_round_trip)
{
    enum { ROWS = 126, K = 32 };
    static uint16_t input[ROWS * K];
    static uint16_t output[ROWS * K];
    static uint8_t values[ROWS * K / 2];
    uint8_t scales[512];
    for (nvfp4_type type = NVFP4_TYPE_FP16; type <= NVFP4_TYPE_BF16; type++) {
        for (int i = 0; i < ROWS * K; i++)
            nv4_float_store(input, type, i, 2 * nv4_e2m1_decode((unsigned)i) * nv4_e4m3_decode((uint8_t)(1 + i / K)));
        nvfp4_global_scale global = {0};
        cr_assert_eq(nvfp4_host_global_scale(input, type, NV4_COUNT(input), &global.value), NVFP4_OK);
        cr_expect_eq(global.value, 2);
        memset(scales, 0xFF, sizeof scales);
        cr_assert_eq(nvfp4_host_quantize(input, type, ROWS, K, global, NVFP4_SCALES_SWIZZLED, values, scales), 0);
        cr_expect(scales[17] == 2 && scales[18] == 0);
        global = (nvfp4_global_scale){.value = 0.5F, .reciprocal = 1};
        cr_assert_eq(nvfp4_host_dequantize(values, scales, NVFP4_SCALES_SWIZZLED, ROWS, K, global, type, output), 0);
        cr_expect_arr_eq(output, input, sizeof input);
    }
}

Test(quantizer, the_global_scale_is_always_usable)
{
    float scale = 0;
    nvfp4_host_global_scale((float[]){NAN, -5376, INFINITY}, NVFP4_TYPE_FP32, 3, &scale);
    cr_expect_eq(scale, 2);
    nvfp4_host_global_scale((float[]){0, -0.0F}, NVFP4_TYPE_FP32, 2, &scale);
    cr_expect_eq(scale, 1);
    nvfp4_host_global_scale((float[]){1e-44F}, NVFP4_TYPE_FP32, 1, &scale);
    cr_expect_eq(scale, FLT_MIN);
}

Test(quantizer, bad_arguments_are_named_and_nothing_is_written)
{
    const nvfp4_scale_layout plain = NVFP4_SCALES_ROW_MAJOR;
    const nvfp4_type fp32 = NVFP4_TYPE_FP32;
    float input[16] = {1};
    uint8_t out[9] = "untouched";
    expect_refusal(nvfp4_host_quantize(input, fp32, 1, 100, unit, plain, out, out + 8), "k is 100");
    expect_refusal(nvfp4_host_quantize(input, fp32, -1, 16, unit, plain, out, out + 8), "rows is -1");
    expect_refusal(nvfp4_host_quantize(input, NVFP4_TYPE_FP4, 1, 16, unit, plain, out, out + 8), "input_type is 0");
    expect_refusal(nvfp4_host_quantize(input, fp32, 1, 16, unit, (nvfp4_scale_layout)7, out, out + 8), "layout is 7");
    expect_refusal(nvfp4_host_quantize(input, fp32, 1, 16, unit, plain, NULL, out + 8), "values is NULL");
    expect_refusal(nvfp4_host_quantize(input, fp32, 1, 16, (nvfp4_global_scale){0}, plain, out, out + 8), "value is 0");
    expect_refusal(nvfp4_host_dequantize(out, out, plain, 1, 16, (nvfp4_global_scale){input, 1, 0}, fp32, input),
                   "global_scale.device");
    expect_refusal(nvfp4_host_global_scale(input, fp32, -1, input), "count is -1");
    cr_expect_arr_eq(out, "untouched", sizeof out);
    cr_expect_eq(nvfp4_host_quantize(NULL, fp32, 0, 16, unit, plain, NULL, NULL), NVFP4_OK);
}
