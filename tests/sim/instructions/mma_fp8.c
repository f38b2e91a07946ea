/* Hopper's short FP8 sums, which the PTX ISA does not specify. The 32 products and the old sum are aligned to the
 * largest exponent among them, and cut off 13 bits below it. A product's exponent is the sum of its factors'. They are
 * then added exactly, and the result is cut to 13 bits of fraction too. */
#include "instructions/matrix.h"

enum { DEPTH = 32, MAX_COLUMNS = 256, KEPT_BITS = 13, FRACTION_BITS = 23, EXPONENT_MASK = 0x7F800000 };

/* `power` is 2 to the value's exponent, or 0 for a zero. */
INLINE void unpack(uint32_t code, float *value, float *power)
{
    uint32_t magnitude = code & 0x7F, normal = (magnitude << 20) + (120u << FRACTION_BITS);
    float size = magnitude < 8 ? (float)(int)magnitude * 0x1p-9f : magnitude == 0x7F ? NAN : bits_float(normal);
    *value = bits_float(float_bits(size) | (code & 0x80) << 24);
    *power = magnitude == 0 ? 0 : magnitude < 8 ? 0x1p-6f : bits_float(normal & EXPONENT_MASK);
}

typedef struct unpacked {
    float values[DEPTH][MAX_COLUMNS], powers[DEPTH][MAX_COLUMNS];
} unpacked;

static void multiply_row(const float *values, const float *powers, const unpacked *b, size_t columns,
                         float *restrict sums)
{
    float largest[MAX_COLUMNS], stretch[MAX_COLUMNS];
    for (size_t n = 0; n < columns; n++)
        largest[n] = fabsf(sums[n]) < 0x1p-64f ? 0x1p-64f : bits_float(float_bits(sums[n]) & EXPONENT_MASK);
    for (size_t k = 0; k < DEPTH; k++) {
        for (size_t n = 0; n < columns; n++) {
            float power = powers[k] * b->powers[k][n];
            largest[n] = power > largest[n] ? power : largest[n];
        }
    }
    for (size_t n = 0; n < columns; n++) {
        stretch[n] = (1 << KEPT_BITS) / largest[n];
        sums[n] = truncf(sums[n] * stretch[n]);
    }
    for (size_t k = 0; k < DEPTH; k++)
        for (size_t n = 0; n < columns; n++)
            sums[n] += truncf(values[k] * b->values[k][n] * stretch[n]);
    for (size_t n = 0; n < columns; n++)
        sums[n] = bits_float(float_bits(sums[n] / stretch[n]) & UINT32_MAX << (FRACTION_BITS - KEPT_BITS));
}

/* PTX ISA, "Register Fragments" for m64nNk32: lane 4g + t holds columns 4t .. of rows g and g + 8, and 16 further. */
void multiply_e4m3(warp *w, const operand *sums, bool accumulate, bool negate, const operand *a, const uint32_t *b,
                   size_t columns)
{
    unpacked right;
    for (size_t k = 0; k < DEPTH; k++)
        for (size_t n = 0; n < columns; n++)
            unpack(b[k / 4 * columns + n] >> k % 4 * 8, &right.values[k][n], &right.powers[k][n]);
    for (size_t row = 0; row < 16; row++) {
        float values[DEPTH], powers[DEPTH], line[MAX_COLUMNS] = {0};
        size_t first_lane = row % 8 * 4;
        for (size_t k = 0; k < DEPTH; k++) {
            uint32_t codes = narrow(w, &a[row / 8 + k / 16 * 2])[first_lane + k % 16 / 4];
            unpack((codes >> k % 4 * 8) ^ (uint32_t)negate << 7, &values[k], &powers[k]);
        }
        for (size_t n = 0; accumulate && n < columns; n++)
            line[n] = bits_float(narrow(w, &sums[n / 8 * 4 + row / 8 * 2 + n % 2])[first_lane + n % 8 / 2]);
        multiply_row(values, powers, &right, columns, line);
        for (size_t n = 0; n < columns; n++)
            narrow(w, &sums[n / 8 * 4 + row / 8 * 2 + n % 2])[first_lane + n % 8 / 2] = float_result(line[n]);
    }
}
