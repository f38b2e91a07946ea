#include "ptx/decode.h"

#include "machine/numbers.h"

static void remove_modifier(decoder *d, int index)
{
    d->modifier_count--;
    memmove(&d->modifiers[index], &d->modifiers[index + 1], (size_t)(d->modifier_count - index) * sizeof(word));
}

int take_choice(decoder *d, const char *choices)
{
    for (int i = 0; i < d->modifier_count; i++) {
        int index = word_index(d->modifiers[i], choices);
        if (index >= 0) {
            remove_modifier(d, i);
            return index;
        }
    }
    return -1;
}

int need_choice(decoder *d, const char *choices)
{
    int index = take_choice(d, choices);
    if (index < 0)
        reject(d, "unknown instruction: the simulator needs one of these modifiers: %s", choices);
    return index;
}

bool take(decoder *d, const char *choices)
{
    return take_choice(d, choices) >= 0;
}

void take_all(decoder *d, const char *choices)
{
    while (take(d, choices)) {
    }
}

void need(decoder *d, const char *modifiers)
{
    while (*modifiers) {
        char one[32] = {0};
        size_t length = strcspn(modifiers, " ");
        need_choice(d, memcpy(one, modifiers, length));
        modifiers += length + (modifiers[length] == ' ');
    }
}

type need_type(decoder *d)
{
    return (type)need_choice(d, TYPE_NAMES);
}

int take_number(decoder *d, const char *prefix, const char *suffix)
{
    size_t skipped = strlen(prefix);
    for (int i = 0; i < d->modifier_count; i++) {
        word w = d->modifiers[i];
        if (strncmp(w.text, prefix, skipped) != 0)
            continue;
        char *end;
        long number = strtol(w.text + skipped, &end, 10);
        size_t rest = (size_t)(w.text + w.length - end);
        if (end > w.text + skipped && rest == strlen(suffix) && !memcmp(end, suffix, rest)) {
            remove_modifier(d, i);
            return (int)number;
        }
    }
    return -1;
}

void need_architecture(decoder *d, int lowest)
{
    if (d->program->target.number < lowest)
        reject(d, "this instruction needs sm_%d or later, and the target is sm_%d", lowest, d->program->target.number);
}

void need_operands(decoder *d, int count)
{
    if (d->in->count != count)
        reject(d, "this instruction takes %d operands, not %d", count, d->in->count);
}

static uint32_t pool_constant(decoder *d, uint64_t value, bool wide)
{
    uint64_t pattern = wide ? value : (value & UINT32_MAX) * 0x100000001u;
    uint32_t *cached = &d->constant_cache[scramble(pattern) % CONSTANT_CACHE_SIZE];
    if (*cached >= d->program->constants.count || d->program->constants.items[*cached].words[0] != pattern) {
        *cached = (uint32_t)d->program->constants.count;
        for (int half = 0; half < 2; half++) {
            slot *lanes = APPEND(d->program->constants);
            for (size_t i = 0; i < COUNT(lanes->words); i++)
                lanes->words[i] = pattern;
        }
    }
    return *cached * SLOT_BYTES;
}

static void bind_constant(decoder *d, operand *op, type t)
{
    uint64_t value = (uint64_t)op->value;
    uint32_t bits = type_bits(t);
    bool floating = op->is_real || op->is_single;
    if (t > S64 && t != F32 && t != F64 && t != PRED)
        reject(d, "an operand of this type cannot be a constant");
    if (t == F32 || t == F64 ? !floating : floating && t != B32 && t != B64)
        reject(d, "a constant does not suit the instruction's type");
    if (op->is_real && bits == 32)
        value = float_bits((float)bits_double(value));
    else if (op->is_single && bits == 64)
        value = double_bits(bits_float((uint32_t)value));
    op->bits = (uint8_t)bits;
    op->at = pool_constant(d, t == PRED ? value != 0 : value & low_bits(bits), bits == 64);
}

static void bind_width(decoder *d, operand *op, type t, bool loosely)
{
    uint32_t bits = type_bits(t);
    if (op->kind == CONSTANT) {
        bind_constant(d, op, t);
        return;
    }
    if (op->kind != REGISTER || (op->value && !loosely))
        reject(d, "expected a register or a constant");
    if (op->bits != bits && !(loosely && (op->any_width || (op->bits > bits && t != PRED))))
        reject(d, "a register has %d bits where the instruction takes %u (a predicate counts as 1)", op->bits, bits);
}

void bind(decoder *d, operand *op, type t)
{
    bind_width(d, op, t, false);
}

void bind_loosely(decoder *d, operand *op, type t)
{
    bind_width(d, op, t, true);
}

void bind_result(decoder *d, operand *op, type t)
{
    if (op->kind != REGISTER || op->at < SPECIAL_COUNT * SLOT_BYTES)
        reject(d, "a result must go to a register");
    bind_width(d, op, t, op->any_width);
}

void bind_vector(decoder *d, operand *op, int count, type t)
{
    if (op->kind != VECTOR || op->count != count)
        reject(d, "expected a vector of %d elements", count);
    for (int i = 0; i < count; i++)
        bind_width(d, &op->items[i], t, op->items[i].any_width);
}

void bind_address(decoder *d, operand *op)
{
    if (op->kind != ADDRESS)
        reject(d, "expected an address in brackets");
    bind(d, op->items, op->items->kind == REGISTER && op->items->bits == 32 ? U32 : U64);
}

void bind_all(decoder *d, int count, const type *types)
{
    need_operands(d, count);
    bind_result(d, &d->in->op[0], types[0]);
    for (int i = 1; i < count; i++)
        bind(d, &d->in->op[i], types[i]);
}

void bind_alike(decoder *d, int count, type t)
{
    bind_all(d, count, (type[]){t, t, t, t, t});
}

int64_t need_constant(decoder *d, operand *op)
{
    if (op->kind != CONSTANT)
        reject(d, "expected a constant");
    bind(d, op, U32);
    return op->value;
}

static void split_mnemonic(decoder *d)
{
    d->lex->at = d->lex->statement = d->in->text;
    d->lex->line = d->in->line;
    word whole = lex_word(d->lex);
    d->modifier_count = -1;
    for (const char *at = whole.text, *end = at + whole.length; at < end; d->modifier_count++) {
        const char *dot = memchr(at, '.', (size_t)(end - at));
        word part = {at, (int)((dot ? dot : end) - at)};
        if (d->modifier_count == MAX_MODIFIERS)
            reject(d, "too many modifiers");
        *(d->modifier_count < 0 ? &d->name : &d->modifiers[d->modifier_count]) = part;
        at += part.length + 1;
    }
}

static const opcode *find_opcode(decoder *d)
{
    static const opcode *const tables[] = {integer_opcodes,  move_opcodes, memory_opcodes, convert_opcodes,
                                           float_opcodes,    mma_opcodes,  warp_opcodes,   barrier_opcodes,
                                           mbarrier_opcodes, copy_opcodes, wgmma_opcodes,  tcgen05_opcodes};
    for (size_t i = 0; i < COUNT(tables); i++)
        for (const opcode *entry = tables[i]; entry->names; entry++)
            if (word_index(d->name, entry->names) >= 0)
                return entry;
    reject(d, "unknown instruction %.*s", d->name.length, d->name.text);
}

void decode_program(program *p, lexer *l)
{
    decoder d = {.program = p, .lex = l};
    pool_constant(&d, 0, true);
    for (size_t i = 0; i < p->code.count; i++) {
        d.in = &p->code.items[i];
        split_mnemonic(&d);
        if (d.in->guard)
            bind(&d, (operand *)d.in->guard, PRED);
        find_opcode(&d)->decode(&d);
        if (d.modifier_count)
            reject(&d, "unknown instruction: .%.*s is not simulated here", d.modifiers[0].length, d.modifiers[0].text);
        if (!d.in->run && d.in->flow < FLOW_BRANCH)
            reject(&d, "unknown instruction: this form of %.*s is not simulated", d.name.length, d.name.text);
    }
}
