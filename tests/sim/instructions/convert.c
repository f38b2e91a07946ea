/* cvt (PTX ISA, "Data Movement and Conversion Instructions: cvt"). */
#include "instructions/lanewise.h"

enum { SATURATE = 1, FINITE = 2, RELU = 4, FLUSH = 8, TO_INTEGER = 16 };

static number_format format_of(type t)
{
    return t == F16 || t == F16X2     ? FORMAT_F16
           : t == BF16 || t == BF16X2 ? FORMAT_BF16
           : t == E4M3X2              ? FORMAT_E4M3
           : t == E5M2X2              ? FORMAT_E5M2
           : t == E2M1X2              ? FORMAT_E2M1
                                      : FORMAT_F32;
}

static bool is_pair(type t)
{
    return t == F16X2 || t == BF16X2 || (t >= E4M3X2 && t <= E2M1X2);
}

static uint64_t extend(uint64_t value, type t)
{
    return is_signed(t) ? (uint64_t)sign_extend(value, type_bits(t)) : value & low_bits(type_bits(t));
}

static uint64_t clamp(long double value, type t)
{
    uint64_t top = low_bits(type_bits(t) - is_signed(t));
    int64_t bottom = is_signed(t) ? -(int64_t)top - 1 : 0;
    return value >= top      ? top
           : value <= bottom ? (uint64_t)bottom
           : value < 0       ? (uint64_t)(int64_t)value
                             : (uint64_t)value;
}

static void integer_to_integer(warp *w, const instruction *in, uint32_t mask)
{
    FOR_LANES (lane, mask) {
        uint64_t value = extend(get(w, &in->op[1], lane), in->source_type);
        if (in->flags & SATURATE)
            value = clamp(is_signed(in->source_type) ? (long double)(int64_t)value : (long double)value, in->type);
        put(w, &in->op[0], lane, extend(value, in->type));
    }
}

/* Keeps a sticky bit for what a double cannot hold, so that rounding it again to a narrower format is right. */
static double integer_value(uint64_t bits, type from, type to)
{
    bool negative = is_signed(from) && (int64_t)bits < 0;
    uint64_t magnitude = negative ? 0 - bits : bits;
    if (to != F64 && magnitude >> 53 && (magnitude & 0x7FF))
        magnitude = (magnitude & ~0x7FFull) | 0x800;
    return negative ? -(double)magnitude : (double)magnitude;
}

static double source_value(const instruction *in, uint64_t bits)
{
    type t = in->source_type;
    if (is_integer(t))
        return integer_value(extend(bits, t), t, in->type);
    double value = t == F64 ? bits_double(bits) : decode_number((uint32_t)bits, format_of(t));
    return t == F32 && (in->flags & FLUSH) && fabs(value) < 0x1p-126 ? copysign(0, value) : value;
}

static uint64_t result_bits(const instruction *in, double value)
{
    if (in->flags & TO_INTEGER)
        value = round_to_integer(value, in->mode);
    if (is_integer(in->type))
        return value != value ? 0 : clamp(value, in->type);
    if (in->flags & SATURATE)
        value = value > 1 ? 1 : value > 0 ? value : 0;
    if ((in->flags & RELU) && value <= 0)
        value = 0;
    return in->type == F64 ? double_bits(value)
                           : encode_number(value, format_of(in->type), in->mode, in->flags & FINITE);
}

static void convert_any(warp *w, const instruction *in, uint32_t mask)
{
    uint32_t half = type_bits(in->type) / 2, source_half = type_bits(in->source_type) / 2;
    FOR_LANES (lane, mask) {
        uint64_t a = get(w, &in->op[1], lane), result;
        if (is_pair(in->type)) {
            uint64_t high = in->count == 3 ? a : a >> source_half, low = in->count == 3 ? get(w, &in->op[2], lane) : a;
            result = result_bits(in, source_value(in, high)) << half | result_bits(in, source_value(in, low));
        } else {
            result = result_bits(in, source_value(in, a));
        }
        put(w, &in->op[0], lane, result);
    }
}

/* The conversions of inner loops, with their formats known to the compiler. */
#define RECODE(code, from, to) encode_number(decode_number(code, from), to, TO_NEAREST, false)
#define FROM_SINGLE(bits, to) encode_number(bits_float(bits), to, TO_NEAREST, false)
LANEWISE(u64_from_u32, uint64_t, uint32_t, uint32_t, uint32_t, a)
LANEWISE(s64_from_s32, int64_t, int32_t, int32_t, int32_t, a)
LANEWISE32(f32_from_s32, float_bits((float)(int32_t)a))
LANEWISE32(f32_from_f16, float_result((float)decode_number(a, FORMAT_F16)))
LANEWISE32(f16x2_from_f32, FROM_SINGLE(a, FORMAT_F16) << 16 | FROM_SINGLE(b, FORMAT_F16))
LANEWISE32(bf16x2_from_f32, FROM_SINGLE(a, FORMAT_BF16) << 16 | FROM_SINGLE(b, FORMAT_BF16))
LANEWISE32(f16x2_from_e4m3x2, RECODE(a >> 8, FORMAT_E4M3, FORMAT_F16) << 16 | RECODE(a, FORMAT_E4M3, FORMAT_F16))
LANEWISE32(f16x2_from_e2m1x2, RECODE(a >> 4, FORMAT_E2M1, FORMAT_F16) << 16 | RECODE(a, FORMAT_E2M1, FORMAT_F16))

static handler *choose_handler(const instruction *in)
{
    static const struct {
        type to, from;
        handler *run;
    } common[] = {
        {U64, U32, u64_from_u32},           {S64, S32, s64_from_s32},           {F32, S32, f32_from_s32},
        {F32, F16, f32_from_f16},           {F16X2, F32, f16x2_from_f32},       {BF16X2, F32, bf16x2_from_f32},
        {F16X2, E4M3X2, f16x2_from_e4m3x2}, {F16X2, E2M1X2, f16x2_from_e2m1x2},
    };
    bool plain = !in->flags && in->mode == TO_NEAREST && in->op[0].bits == type_bits(in->type) && in->op[1].bits != 64;
    for (size_t i = 0; plain && i < COUNT(common); i++)
        if (common[i].to == in->type && common[i].from == in->source_type)
            return common[i].run;
    return is_integer(in->type) && is_integer(in->source_type) ? integer_to_integer : convert_any;
}

static void decode_cvt(decoder *d)
{
    instruction *in = d->in;
    int mode = take_choice(d, "rn rz rm rp rni rzi rmi rpi");
    in->mode = mode < 0 ? TO_NEAREST : (uint8_t)(mode % 4);
    in->flags = (mode >= 4 ? TO_INTEGER : 0) | (take(d, "sat") ? SATURATE : 0) | (take(d, "satfinite") ? FINITE : 0) |
                (take(d, "relu") ? RELU : 0) | (take(d, "ftz") ? FLUSH : 0);
    type to = need_type(d), from = need_type(d);
    in->type = (uint8_t)to;
    in->source_type = (uint8_t)from;
    if (to >= E4M3X2 || from >= E4M3X2)
        need_architecture(d, 89);
    if ((to == E2M1X2 || from == E2M1X2) && (d->program->target.number < 100 || !d->program->target.suffix))
        reject(d, "e2m1x2 needs an \"a\" or \"f\" target of sm_100 or later");
    if ((to == BF16 || from == BF16) && to != F32 && from != F32)
        need_architecture(d, 90);
    if (to >= E4M3X2 && !(in->flags & FINITE))
        reject(d, "a conversion to this type needs .satfinite");
    if (is_integer(to) && !is_integer(from) && mode < 4)
        reject(d, "a conversion to an integer needs .rni, .rzi, .rmi or .rpi");
    need_operands(d, is_pair(to) && !is_pair(from) ? 3 : 2);
    for (int i = 0; i < in->count; i++)
        bind_loosely(d, &in->op[i], i ? from : to);
    if (in->op[0].kind == REGISTER)
        in->run = choose_handler(in);
}

const opcode convert_opcodes[] = {{"cvt", decode_cvt}, {0}};
