/* mma.sync, ldmatrix and stmatrix. Lane 4g + t holds parts of rows g and g + 8, from column 2t on. */
#include "instructions/matrix.h"

typedef float eight_floats __attribute__((vector_size(32), aligned(4)));

void need_whole_warp(const warp *w, uint32_t mask)
{
    if (mask != ALL_LANES)
        fault(w, NO_LANE, BAD_INSTRUCTION, "this instruction needs all 32 lanes, and has %08x", mask);
}

INLINE float half_value(uint32_t code)
{
    uint32_t magnitude = code & 0x7FFF;
    uint32_t normal = (magnitude << 13) + (magnitude >= 0x7C00 ? 224u << 23 : 112u << 23);
    return bits_float((magnitude < 0x400 ? float_bits((float)(int)magnitude * 0x1p-24f) : normal) | (code & 0x8000)
                                                                                                        << 16);
}

void unpack_halves(const uint32_t *restrict words, size_t count, bool brain, float *restrict low, float *restrict high)
{
    for (size_t i = 0; brain && i < count; i++) {
        low[i] = bits_float(words[i] << 16);
        high[i] = bits_float(words[i] & 0xFFFF0000);
    }
    for (size_t i = 0; !brain && i < count; i++) {
        low[i] = half_value(words[i]);
        high[i] = half_value(words[i] >> 16);
    }
}

void read_a_fragment(const warp *w, const operand *registers, bool brain, float a[16][16])
{
    for (size_t i = 0; i < 4; i++) {
        float low[LANES], high[LANES];
        unpack_halves(narrow(w, &registers[i]), LANES, brain, low, high);
        float rows[2 * LANES];
        for (size_t lane = 0; lane < LANES; lane++) {
            rows[2 * lane] = low[lane];
            rows[2 * lane + 1] = high[lane];
        }
        for (size_t row = 0; row < 8; row++)
            memcpy(&a[row + i % 2 * 8][i / 2 * 8], &rows[8 * row], 8 * sizeof(float));
    }
}

void multiply_tile(warp *w, const operand *d, const operand *c, const float *a, const float *b, size_t depth,
                   size_t b_stride)
{
    float sums[2][2 * LANES] = {0}; /* 16 rows of 8 */
    for (size_t half = 0; c && half < 2; half++) {
        const uint32_t *even = narrow(w, &c[2 * half]), *odd = narrow(w, &c[2 * half + 1]);
        for (size_t lane = 0; lane < LANES; lane++) {
            sums[half][2 * lane] = bits_float(even[lane]);
            sums[half][2 * lane + 1] = bits_float(odd[lane]);
        }
    }
    for (size_t half = 0; half < 2; half++) {
        eight_floats rows[8];
        memcpy(rows, sums[half], sizeof rows);
        for (size_t k = 0; k < depth; k++) {
            eight_floats column = *(const eight_floats *)&b[k * b_stride];
#pragma GCC unroll 8
            for (size_t row = 0; row < 8; row++)
                rows[row] += a[(8 * half + row) * depth + k] * column;
        }
        memcpy(sums[half], rows, sizeof rows);
        uint32_t *restrict even = narrow(w, &d[2 * half]), *restrict odd = narrow(w, &d[2 * half + 1]);
        for (size_t lane = 0; lane < LANES; lane++) {
            even[lane] = float_result(sums[half][2 * lane]);
            odd[lane] = float_result(sums[half][2 * lane + 1]);
        }
    }
}

static void multiply_halves(warp *w, const instruction *in, uint32_t mask)
{
    need_whole_warp(w, mask);
    float a[16][16], b[16][8];
    read_a_fragment(w, in->op[1].items, in->type == BF16, a);
    for (size_t i = 0; i < 2; i++) {
        float low[LANES], high[LANES];
        unpack_halves(narrow(w, &in->op[2].items[i]), LANES, in->type == BF16, low, high);
        for (size_t column = 0; column < 8; column++) {
            for (size_t t = 0; t < 4; t++) {
                b[8 * i + 2 * t][column] = low[4 * column + t];
                b[8 * i + 2 * t + 1][column] = high[4 * column + t];
            }
        }
    }
    multiply_tile(w, in->op[0].items, in->op[3].items, (const float *)a, (const float *)b, 16, 8);
}

void unpack_fp4(uint32_t codes, uint32_t scale, float *values, size_t stride)
{
    static const float e2m1[] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6, -0.0f, -0.5f, -1, -1.5f, -2, -3, -4, -6};
    float factor = scale & 0x80 ? NAN : (float)decode_number(scale & 0x7F, FORMAT_E4M3);
    for (size_t i = 0; i < 8; i++)
        values[i * stride] = e2m1[codes >> 4 * i & 15] * factor;
}

/* Fragments are in PTX ISA 9.7.14.5.11, and the threads that give the scales in 9.7.14.3. Which of a pair gives row
 * g + 8 is only in a figure there; this follows SFALayout in CUTLASS's mma_traits_sm120.hpp. */
static void multiply_fp4(warp *w, const instruction *in, uint32_t mask)
{
    need_whole_warp(w, mask);
    uint64_t a_pair = get_uniform(w, &in->op[5].items[1], mask), b_thread = get_uniform(w, &in->op[7].items[1], mask);
    if (a_pair > 1 || b_thread > 3 || get_uniform(w, in->op[5].items, mask) || get_uniform(w, in->op[7].items, mask))
        fault(w, NO_LANE, BAD_INSTRUCTION,
              "with four scales a byte id is 0, and a thread id at most 1 for A and 3 for B");
    const uint32_t *a_scales = narrow(w, &in->op[4]), *b_scales = narrow(w, &in->op[6]);
    float a[16 * 64], b[64 * 8];
    for (size_t lane = 0; lane < LANES; lane++) {
        size_t group = lane / 4;
        for (size_t half = 0; half < 2; half++) {
            size_t k = lane % 4 * 8 + half * 32, shift = k / 16 * 8;
            for (size_t lower = 0; lower < 2; lower++)
                unpack_fp4(narrow(w, &in->op[1].items[2 * half + lower])[lane],
                           a_scales[4 * group + 2 * a_pair + lower] >> shift, &a[(group + 8 * lower) * 64 + k], 1);
            unpack_fp4(narrow(w, &in->op[2].items[half])[lane], b_scales[4 * group + b_thread] >> shift,
                       &b[k * 8 + group], 8);
        }
    }
    multiply_tile(w, in->op[0].items, in->op[3].items, a, b, 64, 8);
}

static void decode_block_scaled(decoder *d)
{
    if (d->program->target.number / 10 != 12 || !d->program->target.suffix)
        reject(d, "block-scaled mma needs an \"a\" or \"f\" target of the sm_120 family");
    need(d, "m16n8k64 kind::mxf4nvf4 scale_vec::4X e2m1 e2m1 ue4m3");
    need_operands(d, 8);
    for (int i = 4; i < 8; i += 2) {
        bind(d, &d->in->op[i], B32);
        bind_vector(d, &d->in->op[i + 1], 2, U16);
    }
    d->in->run = multiply_fp4;
}

static void decode_mma(decoder *d)
{
    instruction *in = d->in;
    need(d, "sync aligned row col f32 f32");
    if (take(d, "block_scale")) {
        decode_block_scaled(d);
    } else {
        need(d, "m16n8k16");
        in->type = need_choice(d, "f16 bf16") ? BF16 : F16;
        need(d, in->type == BF16 ? "bf16" : "f16");
        need_operands(d, 4);
        in->run = multiply_halves;
    }
    bind_vector(d, &in->op[0], 4, F32);
    bind_vector(d, &in->op[1], 4, B32);
    bind_vector(d, &in->op[2], 2, B32);
    bind_vector(d, &in->op[3], 4, F32);
    in->flow = FLOW_ALIGNED;
}

/* Lane 8i + r gives the address of row r of matrix i. `mode` is 1 to store, and `flags` is set for .trans. */
static void move_matrices(warp *w, const instruction *in, uint32_t mask)
{
    need_whole_warp(w, mask);
    const operand *registers = &in->op[in->mode];
    uint8_t *rows[LANES];
    const uint32_t count = 8u * registers->count;
    for (uint32_t lane = 0; lane < count; lane++) {
        shared_place place = shared_locate(w, lane, in->space, address_of(w, &in->op[!in->mode], lane));
        check_alignment(w, lane, place.offset, 16);
        rows[lane] = shared_access(w, lane, place, 16, in->mode ? WRITE : READ);
    }
    for (uint32_t lane = 0; lane < count; lane++) {
        uint8_t *held = (uint8_t *)narrow(w, &registers->items[lane / 8]), *shared = rows[lane];
        size_t row = lane % 8;
        if (!in->flags)
            memcpy(in->mode ? shared : held + 16 * row, in->mode ? held + 16 * row : shared, 16);
        for (size_t column = 0; in->flags && column < 8; column++) {
            uint8_t *element = held + 16 * column + 2 * row;
            memcpy(in->mode ? shared + 2 * column : element, in->mode ? element : shared + 2 * column, 2);
        }
    }
}

static void decode_move_matrices(decoder *d)
{
    instruction *in = d->in;
    in->mode = word_is(d->name, "stmatrix");
    need_architecture(d, in->mode ? 90 : 75);
    need(d, "sync aligned m8n8 b16");
    in->flags = take(d, "trans");
    in->space = (uint8_t)take_space(d);
    need_operands(d, 2);
    bind_vector(d, &in->op[in->mode], 1 << need_choice(d, "x1 x2 x4"), B32);
    bind_address(d, &in->op[!in->mode]);
    in->flow = FLOW_ALIGNED;
    in->run = move_matrices;
}

const opcode mma_opcodes[] = {{"mma", decode_mma}, {"ldmatrix stmatrix", decode_move_matrices}, {0}};
