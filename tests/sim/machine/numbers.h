/* Floating-point formats of 32 bits or fewer, converted through double. Free of branches, so that lanes vectorise. */
#ifndef SIM_MACHINE_NUMBERS_H
#define SIM_MACHINE_NUMBERS_H

#include "util.h"

#include <math.h>

INLINE float bits_float(uint32_t bits)
{
    return (union {
               uint32_t bits;
               float value;
           }){bits}
        .value;
}

INLINE uint32_t float_bits(float value)
{
    return (union {
               float value;
               uint32_t bits;
           }){value}
        .bits;
}

INLINE double bits_double(uint64_t bits)
{
    return (union {
               uint64_t bits;
               double value;
           }){bits}
        .value;
}

INLINE uint64_t double_bits(double value)
{
    return (union {
               double value;
               uint64_t bits;
           }){value}
        .bits;
}

INLINE uint64_t low_bits(uint32_t count)
{
    return count >= 64 ? UINT64_MAX : (1ull << count) - 1;
}

INLINE int64_t sign_extend(uint64_t value, uint32_t bits)
{
    return (int64_t)(value << (64 - bits)) >> (64 - bits);
}

/* A GPU's arithmetic gives only one NaN. */
INLINE uint32_t float_result(float value)
{
    return value != value ? 0x7FFFFFFF : float_bits(value);
}

typedef struct number_format {
    int exponent_bits, fraction_bits;
    uint32_t largest; /* the code of the largest finite value */
    bool has_infinity;
} number_format;

#define FORMAT_F32 ((number_format){8, 23, 0x7F7FFFFF, true})
#define FORMAT_F16 ((number_format){5, 10, 0x7BFF, true})
#define FORMAT_BF16 ((number_format){8, 7, 0x7F7F, true})
#define FORMAT_E5M2 ((number_format){5, 2, 0x7B, true})
#define FORMAT_E4M3 ((number_format){4, 3, 0x7E, false})
#define FORMAT_E2M1 ((number_format){2, 1, 0x7, false})

/* In the order of PTX's .rn .rz .rm .rp. */
typedef enum rounding { TO_NEAREST, TO_ZERO, DOWNWARD, UPWARD } rounding;

INLINE double power_of_two(int exponent)
{
    return bits_double((uint64_t)(uint32_t)(exponent + 1023) << 52);
}

INLINE double round_to_integer(double value, rounding mode)
{
    return mode == TO_NEAREST ? rint(value)
           : mode == TO_ZERO  ? trunc(value)
           : mode == UPWARD   ? ceil(value)
                              : floor(value);
}

/* Bits above the format's width are ignored. */
INLINE double decode_number(uint32_t code, number_format f)
{
    int width = f.exponent_bits + f.fraction_bits, bias = (1 << (f.exponent_bits - 1)) - 1;
    uint32_t magnitude = code & ((1u << width) - 1);
    int exponent = (int)(magnitude >> f.fraction_bits);
    exponent += !exponent;
    int steps = (int)magnitude - ((exponent - 1) << f.fraction_bits);
    double value = steps * power_of_two(exponent - bias - f.fraction_bits);
    double beyond = f.has_infinity && magnitude == f.largest + 1 ? (double)INFINITY : (double)NAN;
    value = magnitude > f.largest ? beyond : value;
    return bits_double(double_bits(value) | (uint64_t)(code >> width) << 63);
}

INLINE uint32_t encode_number(double value, number_format f, rounding mode, bool saturate)
{
    int width = f.exponent_bits + f.fraction_bits, bias = (1 << (f.exponent_bits - 1)) - 1;
    uint32_t negative = (uint32_t)(double_bits(value) >> 63);
    double ceiling = power_of_two(bias + 2), magnitude = fabs(value) < ceiling ? fabs(value) : ceiling;
    int exponent = (int)(double_bits(magnitude) >> 52) - 1023;
    exponent = exponent > 1 - bias ? exponent : 1 - bias;
    if (mode >= DOWNWARD)
        mode = (mode == DOWNWARD) == negative ? UPWARD : TO_ZERO;
    int steps = (int)round_to_integer(magnitude * power_of_two(f.fraction_bits - exponent), mode);
    uint32_t code = ((uint32_t)(exponent + bias - 1) << f.fraction_bits) + (uint32_t)steps;
    uint32_t limit = f.largest + !(saturate || (mode == TO_ZERO && !isinf(value)));
    code = (code < limit ? code : limit) | negative << width;
    return value != value ? (1u << width) - 1 : code;
}

#endif
