/* Moves, comparisons and selection. */
#include "instructions/lanewise.h"

LANEWISE32(move_32, a)
LANEWISE64(move_64, a)
LANEWISE32(select_32, c & 1 ? a : b)
LANEWISE(select_64, uint64_t, uint64_t, uint64_t, uint32_t, c & 1 ? a : b)

static void move_special(warp *w, const instruction *in, uint32_t mask)
{
    const operand *source = &in->op[1];
    bool is_time = source->at == SPECIAL_TIME * SLOT_BYTES;
    /* Time runs fast, so that a kernel that waits for it soon ends. */
    uint64_t now = is_time ? (w->cluster->report->instructions += 1000) : 0;
    FOR_LANES (lane, mask)
        put(w, &in->op[0], lane, is_time ? now : get(w, source, lane) + (uint64_t)source->value);
}

static void pack(warp *w, const instruction *in, uint32_t mask)
{
    FOR_LANES (lane, mask) {
        uint64_t value = 0;
        for (int i = 0; i < in->op[1].count; i++)
            value |= (get(w, &in->op[1].items[i], lane) & low_bits(in->size)) << i * in->size;
        put(w, &in->op[0], lane, value);
    }
}

static void pack_halves(warp *w, const instruction *in, uint32_t mask)
{
    const uint32_t *low = narrow(w, &in->op[1].items[0]), *high = narrow(w, &in->op[1].items[1]);
    uint32_t words[LANES];
    for (uint32_t lane = 0; lane < LANES; lane++)
        words[lane] = (low[lane] & 0xFFFF) | high[lane] << 16;
    write_narrow(narrow(w, in->op), words, mask);
}

static void unpack_word(warp *w, const instruction *in, uint32_t mask)
{
    const uint32_t *words = narrow(w, &in->op[1]), kept = (uint32_t)low_bits(in->size);
    for (uint32_t i = 0; i < in->op[0].count; i++) {
        uint32_t parts[LANES], shift = i * in->size;
        for (uint32_t lane = 0; lane < LANES; lane++)
            parts[lane] = words[lane] >> shift & kept;
        write_narrow(narrow(w, &in->op[0].items[i]), parts, mask);
    }
}

static void unpack(warp *w, const instruction *in, uint32_t mask)
{
    FOR_LANES (lane, mask) {
        uint64_t value = get(w, &in->op[1], lane);
        for (int i = 0; i < in->op[0].count; i++)
            put(w, &in->op[0].items[i], lane, value >> i * in->size);
    }
}

static void decode_mov(decoder *d)
{
    instruction *in = d->in;
    type t = need_type(d);
    need_operands(d, 2);
    bool packs = in->op[1].kind == VECTOR;
    if (packs || in->op[0].kind == VECTOR) {
        operand *parts = &in->op[packs];
        in->size = (uint16_t)(type_bits(t) / parts->count);
        if ((parts->count != 2 && parts->count != 4) || in->size < 8)
            reject(d, "a value splits into 2 or 4 parts of 8 bits or more");
        bind_vector(d, parts, parts->count, in->size == 8 ? B8 : in->size == 16 ? B16 : B32);
        bind(d, &in->op[!packs], t);
        if (packs)
            in->run = type_bits(t) == 32 && parts->count == 2 ? pack_halves : pack;
        else
            in->run = type_bits(t) < 64 ? unpack_word : unpack;
    } else if (in->op[1].any_width) {
        bind_result(d, &in->op[0], t);
        in->run = move_special;
    } else {
        bind_alike(d, 2, t);
        in->run = in->op[1].negated ? NULL : type_bits(t) == 64 ? move_64 : move_32;
    }
}

static void decode_selp(decoder *d)
{
    type t = need_type(d);
    BIND(d, t, t, t, PRED);
    if (d->in->op[3].negated) {
        operand first = d->in->op[1];
        d->in->op[1] = d->in->op[2];
        d->in->op[2] = first;
    }
    d->in->run = type_bits(t) == 64 ? select_64 : select_32;
}

/* A comparison is the set of the relations that satisfy it. */
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };
enum { ALONE, WITH_AND, WITH_OR, WITH_XOR };

#define RELATE(T, convert)                                                                   \
    for (uint32_t lane = 0; lane < LANES; lane++) {                                          \
        __typeof__(convert(LANE(T, as))) x = convert(LANE(T, as)), y = convert(LANE(T, bs)); \
        relations[lane] = x < y ? LESS : x > y ? GREATER : x == y ? EQUAL : UNORDERED;       \
    }                                                                                        \
    break
#define FROM_F16(code) decode_number(code, FORMAT_F16)
#define FROM_BF16(code) decode_number(code, FORMAT_BF16)

static void relate(const warp *w, const instruction *in, uint32_t *restrict relations)
{
    const void *as = narrow(w, &in->op[1]), *bs = narrow(w, &in->op[2]);
    switch (in->type) {
    case B16:
    case U16: RELATE(uint16_t, +);
    case S16: RELATE(int16_t, +);
    case S32: RELATE(int32_t, +);
    case B64:
    case U64: RELATE(uint64_t, +);
    case S64: RELATE(int64_t, +);
    case F16: RELATE(uint32_t, FROM_F16);
    case BF16: RELATE(uint32_t, FROM_BF16);
    case F32: RELATE(uint32_t, bits_float);
    case F64: RELATE(uint64_t, bits_double);
    default: RELATE(uint32_t, +);
    }
}

static void compare(warp *w, const instruction *in, uint32_t mask)
{
    uint32_t relations[LANES], results[2][LANES];
    const uint32_t *others = narrow(w, &in->op[3]), accepted = in->mode, how = in->flags, flip = in->op[3].negated;
    const operand *destinations = in->op[0].kind == PAIR ? in->op[0].items : in->op;
    uint32_t count = in->op[0].kind == PAIR ? 2 : 1;
    relate(w, in, relations);
    for (uint32_t i = 0; i < count; i++) {
        for (uint32_t lane = 0; lane < LANES; lane++) {
            uint32_t holds = ((relations[lane] & accepted) != 0) ^ i, other = (others[lane] & 1) ^ flip;
            results[i][lane] = how == WITH_AND ? holds & other : how == WITH_OR ? holds | other : holds ^ other;
        }
    }
    for (uint32_t i = 0; i < count; i++)
        write_narrow(narrow(w, &destinations[i]), results[i], mask);
}

static void decode_setp(decoder *d)
{
    static const uint8_t unsigned_names[] = {LESS, LESS | EQUAL, GREATER, GREATER | EQUAL};
    instruction *in = d->in;
    int index = need_choice(d, "lt eq le gt ne ge num nan ltu equ leu gtu neu geu lo ls hi hs");
    in->mode = index < 14 ? (uint8_t)(index + 1) : unsigned_names[index - 14];
    in->flags = (uint8_t)(take_choice(d, "and or xor") + 1);
    type t = need_type(d);
    in->type = (uint8_t)t;
    need_operands(d, in->flags ? 4 : 3);
    for (int i = 0; i < (in->op[0].kind == PAIR ? 2 : 1); i++)
        bind_result(d, in->op[0].kind == PAIR ? &in->op[0].items[i] : in->op, PRED);
    bind(d, &in->op[1], t);
    bind(d, &in->op[2], t);
    bind(d, &in->op[3], PRED);
    in->run = type_bits(t) > 8 && t != F16X2 && t != BF16X2 && t <= F64 ? compare : NULL;
}

const opcode move_opcodes[] = {{"mov", decode_mov}, {"setp", decode_setp}, {"selp", decode_selp}, {0}};
