/* The host quantiser. templates/quantize.ptx gives the same bits, so change both or neither. */
#include "base/error.h"
#include "format/numbers.h"
#include "format/scales.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

static nvfp4_status check_float_type(const char *name, nvfp4_type type)
{
    if (nv4_float_bytes(type) == 0)
        return nv4_refuse("%s is %d; it must be NVFP4_TYPE_FP16, _BF16 or _FP32", name, (int)type);
    return NVFP4_OK;
}

static nvfp4_status check_global_scale(nvfp4_global_scale scale)
{
    if (scale.device)
        return nv4_refuse(
            "global_scale.device is %p; on the host it must be NULL, with the scale in global_scale.value",
            (const void *)scale.device);
    if (!(scale.value > 0 && scale.value <= FLT_MAX))
        return nv4_refuse("global_scale.value is %g; it must be positive and finite", (double)scale.value);
    return NVFP4_OK;
}

/* What a code of 1 is worth. Here and below, each convention keeps its producer's order of operations. */
static float block_step(uint8_t scale, nvfp4_global_scale global)
{
    return global.reciprocal ? nv4_e4m3_decode(scale) / global.value : nv4_e4m3_decode(scale) * global.value;
}

static uint8_t quantize_block(const float *block, nvfp4_global_scale global, uint8_t *pairs)
{
    float largest = 0;
    for (int i = 0; i < NV4_SCALE_BLOCK; i++)
        if (fabsf(block[i]) > largest || isnan(block[i]))
            largest = fabsf(block[i]);
    uint8_t scale = nv4_e4m3_encode(global.reciprocal ? largest / 6 * global.value : largest / (6 * global.value));
    float step = block_step(scale, global);
    bool usable = step > 0 && step <= FLT_MAX;
    for (int i = 0; i < NV4_SCALE_BLOCK; i += 2)
        pairs[i / 2] =
            usable ? (uint8_t)(nv4_e2m1_encode(block[i] / step) | nv4_e2m1_encode(block[i + 1] / step) << 4) : 0;
    return scale;
}

nvfp4_status nvfp4_host_global_scale(const void *input, nvfp4_type input_type, int64_t count, float *scale)
{
    NV4_TRY(check_float_type("input_type", input_type));
    NV4_TRY(nv4_check_host_pointer("scale", scale));
    if (count < 0 || count > 2 * NV4_MAX_OPERAND_BYTES)
        return nv4_refuse("count is %" PRId64 "; it must be from 0 to %" PRId64, count, 2 * NV4_MAX_OPERAND_BYTES);
    if (count > 0)
        NV4_TRY(nv4_check_host_pointer("input", input));

    float largest = 0;
    for (int64_t i = 0; i < count; i++) {
        float magnitude = fabsf(nv4_float_load(input, input_type, i));
        if (magnitude > largest && magnitude <= FLT_MAX)
            largest = magnitude;
    }
    /* The floor keeps a tensor of tiny numbers from getting a scale of zero. */
    *scale = largest > 0 ? fmaxf(largest / (6 * 448), FLT_MIN) : 1;
    return NVFP4_OK;
}

nvfp4_status nvfp4_host_quantize(const void *input, nvfp4_type input_type, int64_t rows, int64_t k,
                                 nvfp4_global_scale global_scale, nvfp4_scale_layout layout, void *values, void *scales)
{
    NV4_TRY(check_float_type("input_type", input_type));
    NV4_TRY(nv4_check_matrix(rows, k, "layout", layout));
    NV4_TRY(check_global_scale(global_scale));
    if (rows == 0)
        return NVFP4_OK;
    NV4_TRY(nv4_check_host_pointer("input", input));
    NV4_TRY(nv4_check_host_pointer("values", values));
    NV4_TRY(nv4_check_host_pointer("scales", scales));

    memset(scales, 0, nvfp4_scales_size(rows, k, layout));
    int64_t columns = k / NV4_SCALE_BLOCK;
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column++) {
            int64_t first = row * k + column * NV4_SCALE_BLOCK;
            float block[NV4_SCALE_BLOCK];
            for (int i = 0; i < NV4_SCALE_BLOCK; i++)
                block[i] = nv4_float_load(input, input_type, first + i);
            ((uint8_t *)scales)[nv4_scale_offset(layout, row, column, columns, columns)] =
                quantize_block(block, global_scale, (uint8_t *)values + first / 2);
        }
    }
    return NVFP4_OK;
}

nvfp4_status nvfp4_host_dequantize(const void *values, const void *scales, nvfp4_scale_layout layout, int64_t rows,
                                   int64_t k, nvfp4_global_scale global_scale, nvfp4_type output_type, void *output)
{
    NV4_TRY(check_float_type("output_type", output_type));
    NV4_TRY(nv4_check_matrix(rows, k, "layout", layout));
    NV4_TRY(check_global_scale(global_scale));
    if (rows == 0)
        return NVFP4_OK;
    NV4_TRY(nv4_check_host_pointer("values", values));
    NV4_TRY(nv4_check_host_pointer("scales", scales));
    NV4_TRY(nv4_check_host_pointer("output", output));

    int64_t columns = k / NV4_SCALE_BLOCK;
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column++) {
            uint8_t scale = ((const uint8_t *)scales)[nv4_scale_offset(layout, row, column, columns, columns)];
            float step = block_step(scale, global_scale);
            int64_t first = row * k + column * NV4_SCALE_BLOCK;
            for (int64_t i = first; i < first + NV4_SCALE_BLOCK; i++) {
                float value = nv4_e2m1_decode((unsigned)((const uint8_t *)values)[i / 2] >> i % 2 * 4) * step;
                nv4_float_store(output, output_type, i, value);
            }
        }
    }
    return NVFP4_OK;
}
