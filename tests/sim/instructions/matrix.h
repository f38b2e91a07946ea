/* What the tensor-core instructions share. But for e4m3, they sum in fp32, in order of K, rounding to nearest; hardware
 * keeps more bits and truncates, so the two agree only on inputs whose sums are exact. */
#ifndef SIM_INSTRUCTIONS_MATRIX_H
#define SIM_INSTRUCTIONS_MATRIX_H

#include "instructions/spaces.h"

/* Splits words into their low and high 16-bit values. */
void unpack_halves(const uint32_t *restrict words, size_t count, bool brain, float *restrict low, float *restrict high);

/* Reads the four registers of a 16 x 16 A fragment (PTX ISA, "Matrix Fragments for mma.m16n8k16"). */
void read_a_fragment(const warp *w, const operand *registers, bool brain, float a[16][16]);

/* d = c + a b, for one 16 x 8 tile whose four registers start at `d` and `c`. `c` may be NULL, for zeros. `a` is 16 x
 * depth, and row k of `b` starts at b[k * b_stride]. */
void multiply_tile(warp *w, const operand *d, const operand *c, const float *a, const float *b, size_t depth,
                   size_t b_stride);

/* d = c + a b on e4m3, as wgmma does it for one warp: `a` is its four registers, and word i of column n is
 * b[i * columns + n]. `sums` are the registers of both c and d. */
void multiply_e4m3(warp *w, const operand *sums, bool accumulate, bool negate, const operand *a, const uint32_t *b,
                   size_t columns);

/* Eight e2m1 values times the ue4m3 scale in the low byte, `stride` apart. The ISA requires a scale's top bit to be 0
 * (5.2.3), so one that has it set gives NaN. */
void unpack_fp4(uint32_t codes, uint32_t scale, float *values, size_t stride);

static inline shared_matrix shared_matrix_at(uint64_t descriptor, uint32_t swizzle_bytes)
{
    return (shared_matrix){(uint32_t)(descriptor & 0x3FFF) << 4, (uint32_t)(descriptor >> 16 & 0x3FFF) << 4,
                           (uint32_t)(descriptor >> 32 & 0x3FFF) << 4, swizzle_bytes};
}

/* The place of a row's 16-byte chunk. */
static inline shared_place matrix_chunk(block *b, const shared_matrix *m, uint32_t row, uint32_t chunk)
{
    uint32_t within = m->swizzle_bytes ? row % 8 * m->swizzle_bytes + chunk * 16 : row % 8 * 16 + chunk * m->leading;
    return (shared_place){b, swizzled(m->start + row / 8 * m->stride + within, m->swizzle_bytes) - SHARED_BASE};
}

void need_whole_warp(const warp *w, uint32_t mask);

#endif
