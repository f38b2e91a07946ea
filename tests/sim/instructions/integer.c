/* Integer arithmetic, logic and shifts. Built with -fwrapv. */
#include "instructions/lanewise.h"

__extension__ typedef __int128 int128;
__extension__ typedef unsigned __int128 uint128;

/* Defines name[], with a handler for each of u16, u32, u64, s16, s32 and s64. FORM gets the type and its double. */
#define EACH_TYPE(FORM, name, expression)            \
    FORM(name##_u16, uint16_t, uint32_t, expression) \
    FORM(name##_u32, uint32_t, uint64_t, expression) \
    FORM(name##_u64, uint64_t, uint128, expression)  \
    FORM(name##_s16, int16_t, int32_t, expression)   \
    FORM(name##_s32, int32_t, int64_t, expression)   \
    FORM(name##_s64, int64_t, int128, expression)    \
    static handler *const name[] = {name##_u16, name##_u32, name##_u64, name##_s16, name##_s32, name##_s64};

/* The same, where the sign makes no difference. */
#define EACH_WIDTH(FORM, name, expression)          \
    FORM(name##_16, uint16_t, uint32_t, expression) \
    FORM(name##_32, uint32_t, uint64_t, expression) \
    FORM(name##_64, uint64_t, uint128, expression)  \
    static handler *const name[] = {name##_16, name##_32, name##_64, name##_16, name##_32, name##_64};

#define ALIKE(name, T, W, expression) LANEWISE(name, T, T, T, T, expression)
#define SHIFT(name, T, W, expression) LANEWISE(name, T, T, uint32_t, uint32_t, expression)
#define COUNTING(name, T, W, expression) LANEWISE(name, uint32_t, T, T, T, expression)
#define HIGH(name, T, W, unused) LANEWISE(name, T, T, T, T, (T)((W)a * (W)b >> WIDTH) + c)
#define WIDTH (8 * (uint32_t)sizeof a)
#define SIGNED ((__typeof__(a))-1 < 1)

INLINE uint64_t extract_field(uint64_t value, uint32_t start, uint32_t length, uint32_t width, bool extend)
{
    uint32_t kept = start >= width ? 0 : length < width - start ? length : width - start;
    uint32_t top = start + length - 1 < width ? start + length - 1 : width - 1;
    uint64_t field = value >> (start & 63) & low_bits(kept);
    return extend && length && (value >> top & 1) ? field | ~low_bits(kept) : field;
}

INLINE uint64_t insert_field(uint64_t field, uint64_t into, uint32_t start, uint32_t length)
{
    uint64_t place = start < 64 ? low_bits(length) << start : 0;
    return (into & ~place) | (field << (start & 63) & place);
}

INLINE uint64_t reverse_bits(uint64_t value, uint32_t width)
{
    uint64_t result = 0;
    for (uint32_t bit = 0; bit < width; bit++)
        result = result << 1 | (value >> bit & 1);
    return result;
}

INLINE uint32_t bit_length(uint64_t value)
{
    return value ? 64 - (uint32_t)__builtin_clzll(value) : 0;
}

INLINE uint32_t permute_byte(uint32_t a, uint32_t b, uint32_t selector)
{
    uint32_t byte = (selector & 4 ? b : a) >> (selector & 3) * 8 & 0xFF;
    return selector & 8 ? (0 - (byte >> 7)) & 0xFF : byte;
}

INLINE uint32_t look_up(uint32_t a, uint32_t b, uint32_t c, uint32_t table)
{
    uint32_t result = 0;
#pragma GCC unroll 8
    for (uint32_t row = 0; row < 8; row++)
        result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c) & (0 - (table >> row & 1));
    return result;
}

/* A sign is 0x80 for signed bytes, else 0. */
INLINE uint32_t byte_product(uint32_t a, uint32_t b, uint32_t shift, uint32_t a_sign, uint32_t b_sign)
{
    return (((a >> shift & 0xFF) ^ a_sign) - a_sign) * (((b >> shift & 0xFF) ^ b_sign) - b_sign);
}

EACH_WIDTH(ALIKE, add, a + b)
EACH_WIDTH(ALIKE, subtract, a - b)
EACH_WIDTH(ALIKE, multiply_low, 1u * a * b + c)
EACH_TYPE(HIGH, multiply_high, 0)
EACH_TYPE(ALIKE, divide, !b ? (__typeof__(a))-1 : SIGNED && b == (__typeof__(b))-1 ? 0 - a : a / b)
EACH_TYPE(ALIKE, modulo, !b ? (__typeof__(a))-1 : SIGNED && b == (__typeof__(b))-1 ? 0 : a % b)
EACH_TYPE(ALIKE, minimum, a < b ? a : b)
EACH_TYPE(ALIKE, maximum, a > b ? a : b)
EACH_TYPE(ALIKE, absolute, a > 0 ? a : 0 - a)
EACH_WIDTH(ALIKE, negate, 0 - a)
EACH_WIDTH(ALIKE, bit_and, a &b)
EACH_WIDTH(ALIKE, bit_or, a | b)
EACH_WIDTH(ALIKE, bit_xor, a ^ b)
EACH_WIDTH(ALIKE, bit_not, ~a)
EACH_WIDTH(ALIKE, logical_not, !a)
EACH_WIDTH(ALIKE, reverse, reverse_bits(a, WIDTH))
EACH_WIDTH(SHIFT, shift_left, b < WIDTH ? a << b : 0)
EACH_TYPE(SHIFT, shift_right, b < WIDTH ? a >> b : SIGNED ? a >> (WIDTH - 1) : 0)
EACH_TYPE(SHIFT, extract, extract_field((uint64_t)a, b & 0xFF, c & 0xFF, WIDTH, SIGNED))
EACH_WIDTH(COUNTING, population, __builtin_popcountll(a))
EACH_WIDTH(COUNTING, leading_zeros, WIDTH - bit_length(a))
EACH_TYPE(COUNTING, find_top, bit_length((uint64_t)(SIGNED &&a >> (WIDTH - 1) ? ~a : a)) - 1)
LANEWISE(multiply_wide_u16, uint32_t, uint16_t, uint16_t, uint32_t, (uint32_t)a *b + c)
LANEWISE(multiply_wide_s16, int32_t, int16_t, int16_t, int32_t, a *b + c)
LANEWISE(multiply_wide_u32, uint64_t, uint32_t, uint32_t, uint64_t, (uint64_t)a *b + c)
LANEWISE(multiply_wide_s32, int64_t, int32_t, int32_t, int64_t, (int64_t)a *b + c)
LANEWISE32(insert_32, insert_field(a, b, c & 0xFF, e & 0xFF))
LANEWISE(insert_64, uint64_t, uint64_t, uint64_t, uint32_t, insert_field(a, b, c & 0xFF, e & 0xFF))
LANEWISE32(predicate_not, ~a & 1)
LANEWISE32(funnel_left, ((uint64_t)b << 32 | a) << (flags ? (c < 32 ? c : 32) : c & 31) >> 32)
LANEWISE32(funnel_right, ((uint64_t)b << 32 | a) >> (flags ? (c < 32 ? c : 32) : c & 31))
LANEWISE32(permute, permute_byte(a, b, c) | permute_byte(a, b, c >> 4) << 8 | permute_byte(a, b, c >> 8) << 16 |
                        permute_byte(a, b, c >> 12) << 24)
LANEWISE32(logic3, look_up(a, b, c, mode))
LANEWISE32(dot4, c + byte_product(a, b, 0, mode, flags) + byte_product(a, b, 8, mode, flags) +
                     byte_product(a, b, 16, mode, flags) + byte_product(a, b, 24, mode, flags))

static handler *for_type(handler *const *handlers, type t)
{
    if (t == PRED)
        return handlers[1];
    return is_integer(t) && type_bits(t) > 8 ? handlers[3 * is_signed(t) + t % 4 - 1] : NULL;
}

static void decode_multiply(decoder *d, type t)
{
    static handler *const multiply_wide[] = {multiply_wide_u16, multiply_wide_u32, NULL,
                                             multiply_wide_s16, multiply_wide_s32, NULL};
    int part = need_choice(d, "lo hi wide");
    type result = part == 2 ? t + 1 : t;
    d->in->run = for_type(part == 0 ? multiply_low : part == 1 ? multiply_high : multiply_wide, t);
    bind_all(d, word_is(d->name, "mad") ? 4 : 3, (type[]){result, t, t, result});
}

static void decode_arithmetic(decoder *d)
{
    static handler *const *const handlers[] = {absolute, negate, add, subtract, divide, modulo, minimum, maximum};
    type t = need_type(d);
    int index = word_index(d->name, "abs neg add sub div rem min max");
    if (!is_integer(t)) {
        decode_float_arithmetic(d, t);
    } else if (t < U8) {
        reject(d, "arithmetic needs a signed or unsigned type");
    } else if (index < 0) {
        decode_multiply(d, t);
    } else {
        d->in->run = for_type(handlers[index], t);
        bind_alike(d, index < 2 ? 2 : 3, t);
    }
}

static void decode_logic(decoder *d)
{
    static handler *const *const handlers[] = {bit_and, bit_or, bit_xor, bit_not, logical_not, reverse};
    type t = need_type(d);
    int index = word_index(d->name, "and or xor not cnot brev");
    bind_alike(d, index < 3 ? 3 : 2, t);
    if (d->in->op[1].negated || d->in->op[2].negated)
        d->in->run = NULL;
    else
        d->in->run = t == PRED && index == 3 ? predicate_not : for_type(handlers[index], t);
}

static void decode_shift(decoder *d)
{
    type t = need_type(d);
    d->in->run = for_type(word_is(d->name, "shl") ? shift_left : shift_right, t);
    BIND(d, t, t, U32);
}

static void decode_count(decoder *d)
{
    static handler *const *const handlers[] = {population, leading_zeros, find_top};
    type t = need_type(d);
    d->in->run = for_type(handlers[word_index(d->name, "popc clz bfind")], t);
    BIND(d, U32, t);
}

static void decode_bfe(decoder *d)
{
    type t = need_type(d);
    d->in->run = for_type(extract, t);
    BIND(d, t, t, U32, U32);
}

static void decode_bfi(decoder *d)
{
    type t = need_choice(d, "b32 b64") ? B64 : B32;
    d->in->run = t == B64 ? insert_64 : insert_32;
    BIND(d, t, t, t, U32, U32);
}

static void decode_shf(decoder *d)
{
    d->in->run = need_choice(d, "l r") ? funnel_right : funnel_left;
    d->in->flags = (uint8_t)need_choice(d, "wrap clamp");
    need(d, "b32");
    bind_alike(d, 4, B32);
}

static void decode_prmt(decoder *d)
{
    need(d, "b32");
    d->in->run = permute;
    bind_alike(d, 4, B32);
}

static void decode_lop3(decoder *d)
{
    need(d, "b32");
    d->in->run = logic3;
    bind_alike(d, 5, B32);
    d->in->mode = (uint8_t)need_constant(d, &d->in->op[4]);
}

static void decode_dp4a(decoder *d)
{
    d->in->mode = need_choice(d, "u32 s32") ? 0x80 : 0;
    d->in->flags = need_choice(d, "u32 s32") ? 0x80 : 0;
    d->in->run = dot4;
    bind_alike(d, 4, B32);
}

const opcode integer_opcodes[] = {
    {"add mul sub mad min max div rem abs neg", decode_arithmetic},
    {"and or xor not cnot brev", decode_logic},
    {"shl shr", decode_shift},
    {"prmt", decode_prmt},
    {"lop3", decode_lop3},
    {"dp4a", decode_dp4a},
    {"popc clz bfind", decode_count},
    {"bfe", decode_bfe},
    {"bfi", decode_bfi},
    {"shf", decode_shf},
    {0},
};
