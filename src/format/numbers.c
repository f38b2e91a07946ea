#include "format/numbers.h"

#include <math.h>
#include <string.h>

/* A binary format with subnormals. `limit` is the code that larger magnitudes become. */
typedef struct binary_format {
    int mantissa_bits, min_exponent;
    unsigned limit;
} binary_format;

static const binary_format e2m1 = {1, 0, 7};
static const binary_format e4m3 = {3, -6, NV4_E4M3_MAX};
static const binary_format fp16 = {10, -14, 0x7C00};
static const binary_format bf16 = {7, -126, 0x7F80};

static double power_of_two(int exponent)
{
    uint64_t bits = (uint64_t)(exponent + 1023) << 52;
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static float decode_magnitude(binary_format format, unsigned code)
{
    int binade = (int)(code >> format.mantissa_bits);
    int above_lowest = binade > 0 ? binade - 1 : 0;
    unsigned steps = code - ((unsigned)above_lowest << format.mantissa_bits);
    return (float)(steps * power_of_two(format.min_exponent + above_lowest - format.mantissa_bits));
}

/* Rounds with integers, so the host's rounding mode does not matter. */
static unsigned encode_magnitude(binary_format format, double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    int exponent = (int)(bits >> 52 & 0x7FF) - 1023;
    int binade = exponent > format.min_exponent ? exponent : format.min_exponent;
    int dropped = 52 - format.mantissa_bits + binade - exponent;
    if (dropped > 53)
        return 0;
    uint64_t significand = (bits & ((UINT64_C(1) << 52) - 1)) | UINT64_C(1) << 52;
    uint64_t steps = (significand + (UINT64_C(1) << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
    uint64_t code = ((uint64_t)(binade - format.min_exponent) << format.mantissa_bits) + steps;
    return code < format.limit ? (unsigned)code : format.limit;
}

static uint16_t encode_16_bits(binary_format format, double value)
{
    return isnan(value) ? 0x7FFF : (uint16_t)((signbit(value) ? 0x8000U : 0) | encode_magnitude(format, value));
}

float nv4_e2m1_decode(unsigned code)
{
    static const float values[16] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};
    return values[code & 15];
}

uint8_t nv4_e2m1_encode(float value)
{
    return isnan(value) ? 0 : (uint8_t)((signbit(value) ? 8U : 0) | encode_magnitude(e2m1, value));
}

float nv4_e4m3_decode(uint8_t byte)
{
    unsigned code = byte & 0x7FU;
    return code == NV4_E4M3_NAN ? NAN : decode_magnitude(e4m3, code);
}

uint8_t nv4_e4m3_encode(float value)
{
    return isnan(value) ? NV4_E4M3_NAN : (uint8_t)encode_magnitude(e4m3, value);
}

float nv4_fp16_decode(uint16_t bits)
{
    unsigned code = bits & 0x7FFFU;
    if (code > fp16.limit)
        return NAN;
    float magnitude = code == fp16.limit ? INFINITY : decode_magnitude(fp16, code);
    return bits & 0x8000 ? -magnitude : magnitude;
}

uint16_t nv4_fp16_encode(double value)
{
    return encode_16_bits(fp16, value);
}

float nv4_bf16_decode(uint16_t bits)
{
    uint32_t wide = (uint32_t)bits << 16;
    float value;
    memcpy(&value, &wide, sizeof value);
    return value;
}

uint16_t nv4_bf16_encode(double value)
{
    return encode_16_bits(bf16, value);
}

int nv4_float_bytes(nvfp4_type type)
{
    bool is_float = type == NVFP4_TYPE_FP16 || type == NVFP4_TYPE_BF16 || type == NVFP4_TYPE_FP32;
    return is_float ? nv4_type_bits(type) / 8 : 0;
}

float nv4_float_load(const void *array, nvfp4_type type, int64_t index)
{
    if (type == NVFP4_TYPE_FP32) {
        float value;
        memcpy(&value, (const char *)array + index * 4, sizeof value);
        return value;
    }
    uint16_t bits;
    memcpy(&bits, (const char *)array + index * 2, sizeof bits);
    return type == NVFP4_TYPE_FP16 ? nv4_fp16_decode(bits) : nv4_bf16_decode(bits);
}

void nv4_float_store(void *array, nvfp4_type type, int64_t index, double value)
{
    if (type == NVFP4_TYPE_FP32) {
        float narrow = (float)value;
        memcpy((char *)array + index * 4, &narrow, sizeof narrow);
        return;
    }
    uint16_t bits = type == NVFP4_TYPE_FP16 ? nv4_fp16_encode(value) : nv4_bf16_encode(value);
    memcpy((char *)array + index * 2, &bits, sizeof bits);
}
