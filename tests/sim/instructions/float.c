/* Floating-point arithmetic, rounded to nearest. The approximate instructions are as exact as the host's libm. */
#include "instructions/lanewise.h"

enum { FLUSH = 1, SATURATE = 2, KEEP_NAN = 4 };

INLINE double pick(double x, double y, bool larger, uint32_t flags)
{
    if (x != x || y != y)
        return flags & KEEP_NAN ? x + y : x != x ? y : x;
    return (x == y ? !signbit(x) : x > y) == larger ? x : y;
}

INLINE float flushed(float x, uint32_t flags)
{
    return (flags & FLUSH) && fabsf(x) < 0x1p-126f ? copysignf(0, x) : x;
}

INLINE uint32_t finish(float x, uint32_t flags)
{
    return float_result(flags & SATURATE ? (x > 1 ? 1 : x > 0 ? x : 0) : flushed(x, flags));
}

/* Products of 16-bit values are exact in double, so these round once. */
#define HALF(name, f, shift)                                                                                         \
    encode_number(                                                                                                   \
        name(decode_number(a >> (shift), f), decode_number(b >> (shift), f), decode_number(c >> (shift), f), flags), \
        f, TO_NEAREST, false)

typedef struct operation {
    int operands;
    handler *single, *modified_single, *twice, *half, *brain;
} operation;

#define SINGLE(name, expression)                                                                                  \
    INLINE float name##_float(float x, float y, float z, uint32_t flags)                                          \
    {                                                                                                             \
        (void)y, (void)z, (void)flags;                                                                            \
        return (float)(expression);                                                                               \
    }                                                                                                             \
    LANEWISE32(name##_f32, float_result(name##_float(bits_float(a), bits_float(b), bits_float(c), flags)))        \
    LANEWISE32(name##_modified, finish(name##_float(flushed(bits_float(a), flags), flushed(bits_float(b), flags), \
                                                    flushed(bits_float(c), flags), flags),                        \
                                       flags))

#define DOUBLE(name, expression)                                              \
    INLINE double name##_double(double x, double y, double z, uint32_t flags) \
    {                                                                         \
        (void)y, (void)z, (void)flags;                                        \
        return (expression);                                                  \
    }                                                                         \
    LANEWISE64(name##_f64, double_bits(name##_double(bits_double(a), bits_double(b), bits_double(c), flags)))

/* `mode` is 1 for a packed pair. */
#define HALVES(name, suffix, f) \
    LANEWISE32(name##suffix, HALF(name##_double, f, 0) | ((HALF(name##_double, f, 16) << 16) & (0 - mode)))

#define EVERY_TYPE(name, operands, single, twice) \
    SINGLE(name, single)                          \
    DOUBLE(name, twice)                           \
    HALVES(name, _f16, FORMAT_F16)                \
    HALVES(name, _bf16, FORMAT_BF16)              \
    static const operation name = {operands, name##_f32, name##_modified, name##_f64, name##_f16, name##_bf16};

#define WIDE_TYPES(name, operands, expression) \
    SINGLE(name, expression)                   \
    DOUBLE(name, expression)                   \
    static const operation name = {operands, name##_f32, name##_modified, name##_f64, NULL, NULL};

EVERY_TYPE(add, 3, x + y, x + y)
EVERY_TYPE(subtract, 3, x - y, x - y)
EVERY_TYPE(multiply, 3, x *y, x *y)
EVERY_TYPE(fused, 4, fmaf(x, y, z), fma(x, y, z))
EVERY_TYPE(minimum, 3, pick(x, y, false, flags), pick(x, y, false, flags))
EVERY_TYPE(maximum, 3, pick(x, y, true, flags), pick(x, y, true, flags))
EVERY_TYPE(absolute, 2, fabsf(x), fabs(x))
EVERY_TYPE(negate, 2, -x, -x)
WIDE_TYPES(divide, 3, x / y)
WIDE_TYPES(reciprocal, 2, 1 / x)
WIDE_TYPES(root, 2, sqrt((double)x))
WIDE_TYPES(reciprocal_root, 2, 1 / sqrt((double)x))
WIDE_TYPES(exponential, 2, exp2((double)x))
WIDE_TYPES(logarithm, 2, log2((double)x))
WIDE_TYPES(hyperbolic_tangent, 2, tanh((double)x))
WIDE_TYPES(copy_sign, 3, copysign((double)y, (double)x))

void decode_float_arithmetic(decoder *d, type t)
{
    static const operation *const operations[] = {
        &add,      &subtract, &multiply,   &fused, &fused,           &minimum,     &maximum,   &absolute,
        &negate,   &divide,   &reciprocal, &root,  &reciprocal_root, &exponential, &logarithm, &hyperbolic_tangent,
        &copy_sign};
    int index = word_index(d->name, "add sub mul fma mad min max abs neg div rcp sqrt rsqrt ex2 lg2 tanh copysign");
    if (index < 0)
        return;
    const operation *chosen = operations[index];
    instruction *in = d->in;
    take(d, "rn approx full");
    in->flags = take(d, "NaN") ? KEEP_NAN : 0;
    in->mode = t == F16X2 || t == BF16X2;
    if (t == F32) {
        in->flags |= (take(d, "ftz") ? FLUSH : 0) | (take(d, "sat") ? SATURATE : 0);
        in->run = in->flags & (FLUSH | SATURATE) ? chosen->modified_single : chosen->single;
    } else if (t == F64) {
        in->run = chosen->twice;
    } else if (t == F16 || t == F16X2) {
        in->run = chosen->half;
    } else if (t == BF16 || t == BF16X2) {
        need_architecture(d, chosen == &add || chosen == &subtract || chosen == &multiply ? 90 : 80);
        in->run = chosen->brain;
    }
    bind_alike(d, chosen->operands, t);
}

static void decode_float_only(decoder *d)
{
    decode_float_arithmetic(d, need_type(d));
}

const opcode float_opcodes[] = {{"fma rcp sqrt rsqrt ex2 lg2 tanh copysign", decode_float_only}, {0}};
