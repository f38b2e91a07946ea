/* Loads, stores, atomics, and the instructions that only make addresses or give hints. */
#include "instructions/spaces.h"

space take_space(decoder *d)
{
    static const space spaces[] = {GENERIC, GLOBAL, PARAMETER, PARAMETER, SHARED, SHARED, SHARED_CLUSTER};
    space where = spaces[take_choice(d, "global param param::entry shared shared::cta shared::cluster") + 1];
    if (where == SHARED_CLUSTER)
        need_architecture(d, 90);
    return where;
}

void take_scope(decoder *d)
{
    if (take_choice(d, "cluster cta gpu sys") == 0)
        need_architecture(d, 90);
}

int take_cache_hints(decoder *d)
{
    take_all(d, "nc ca cg cs lu cv wb wt L1::no_allocate L1::evict_normal L1::evict_unchanged L1::evict_first "
                "L1::evict_last L2::64B L2::128B L2::256B");
    if (!take(d, "L2::cache_hint"))
        return 0;
    if (d->in->count)
        bind(d, &d->in->op[d->in->count - 1], B64);
    return 1;
}

void do_nothing(warp *w, const instruction *in, uint32_t mask)
{
    (void)w, (void)in, (void)mask;
}

/* Every strong access is taken to acquire and release, so a missing fence is not noticed. */
static void synchronise(warp *w, bool reads, bool writes)
{
    if (reads)
        clock_acquire(w, w->cluster->atomic_clock);
    if (writes)
        clock_release(w, w->cluster->atomic_clock);
    w->polled |= reads;
}

INLINE uint64_t read_element(const uint8_t *bytes, uint32_t size)
{
    uint64_t value = 0;
    if (size == 4)
        memcpy(&value, bytes, 4);
    else if (size == 8)
        memcpy(&value, bytes, 8);
    else
        value = bytes[0] | (size == 2 ? (uint32_t)bytes[1] << 8 : 0);
    return value;
}

static void load(warp *w, const instruction *in, uint32_t mask)
{
    const operand *values = in->op[0].kind == VECTOR ? in->op[0].items : in->op;
    uint32_t size = type_bits(in->type) / 8, count = in->size / size;
    const uint8_t *sources[LANES];
    if (in->flags)
        synchronise(w, true, false);
    uint64_t previous = 0;
    const uint8_t *source = NULL;
    FOR_LANES (lane, mask) {
        uint64_t address = address_of(w, &in->op[1], lane);
        if (!source || address != previous)
            source = any_access(w, lane, in->space, address, in->size, in->flags ? ATOMIC_READ : READ);
        sources[lane] = source;
        previous = address;
    }
    for (size_t i = 0; i < count; i++) {
        if (size == 4 && values[i].bits == 32) {
            uint32_t *lanes = narrow(w, &values[i]);
            FOR_LANES (lane, mask)
                memcpy(&lanes[lane], sources[lane] + 4 * i, 4);
            continue;
        }
        FOR_LANES (lane, mask) {
            uint64_t value = read_element(sources[lane] + i * size, size);
            put(w, &values[i], lane, is_signed(in->type) ? (uint64_t)sign_extend(value, 8 * size) : value);
        }
    }
}

/* The assembler may move a read-only load above griddepcontrol.wait, so it counts as coming before it. */
static void load_read_only(warp *w, const instruction *in, uint32_t mask)
{
    uint32_t *waited = &w->clock[w->cluster->warp_count], before = *waited;
    *waited = !w->cluster->launch->overlaps;
    load(w, in, mask);
    *waited = before;
}

static void store(warp *w, const instruction *in, uint32_t mask)
{
    const operand *values = in->op[1].kind == VECTOR ? in->op[1].items : &in->op[1];
    uint32_t size = type_bits(in->type) / 8;
    FOR_LANES (lane, mask) {
        uint8_t *bytes =
            any_access(w, lane, in->space, address_of(w, in->op, lane), in->size, in->flags ? ATOMIC_WRITE : WRITE);
        for (size_t i = 0; i < in->size / size; i++) {
            uint64_t value = get(w, &values[i], lane);
            memcpy(bytes + i * size, &value, size);
        }
    }
    if (in->flags)
        synchronise(w, false, true);
    w->cluster->progress++;
}

static void decode_load_store(decoder *d)
{
    instruction *in = d->in;
    bool stores = word_is(d->name, "st");
    if (stores && take(d, "async")) {
        decode_async_store(d);
        return;
    }
    in->space = (uint8_t)take_space(d);
    in->flags = take(d, stores ? "volatile relaxed release" : "volatile relaxed acquire");
    take(d, "weak");
    bool is_read_only = take(d, "nc");
    take_scope(d);
    int count = 1 << (take_choice(d, "v2 v4 v8") + 1);
    type t = need_type(d);
    in->type = (uint8_t)t;
    in->size = (uint16_t)((uint32_t)count * type_bits(t) / 8);
    if (in->size > 16)
        need_architecture(d, 100);
    need_operands(d, 2 + take_cache_hints(d));
    bind_address(d, &in->op[!stores]);
    operand *values = &in->op[stores];
    if ((values->kind == VECTOR ? values->count : 1) != count)
        reject(d, "expected %d values", count);
    values = values->kind == VECTOR ? values->items : values;
    for (int i = 0; i < count; i++) {
        bind_loosely(d, &values[i], t);
        if (!stores && values[i].kind != REGISTER)
            reject(d, "a result must go to a register");
    }
    in->run = t == PRED ? NULL : stores ? store : is_read_only ? load_read_only : load;
}

enum { ADD, AND, OR, XOR, MIN, MAX, INC, DEC, EXCH, CAS };

static uint64_t combine(const instruction *in, uint64_t old, uint64_t b, uint64_t c)
{
    uint32_t bits = type_bits(in->type);
    bool less = is_signed(in->type) ? sign_extend(old, bits) < sign_extend(b, bits) : old < b;
    switch (in->mode) {
    case ADD: return in->type == F32 ? float_result(bits_float((uint32_t)old) + bits_float((uint32_t)b)) : old + b;
    case AND: return old & b;
    case OR: return old | b;
    case XOR: return old ^ b;
    case MIN: return less ? old : b;
    case MAX: return less ? b : old;
    case INC: return old >= b ? 0 : old + 1;
    case DEC: return !old || old > b ? b : old - 1;
    case EXCH: return b;
    default: return old == b ? c : old;
    }
}

/* `flags` is 1 for atom, whose operands follow a result, and 0 for red. */
static void atomic(warp *w, const instruction *in, uint32_t mask)
{
    const operand *op = &in->op[in->flags];
    synchronise(w, true, true);
    FOR_LANES (lane, mask) {
        uint64_t address = address_of(w, op, lane);
        uint64_t old = read_element(any_access(w, lane, in->space, address, in->size, ATOMIC_READ), in->size);
        uint64_t value = combine(in, old, get(w, &op[1], lane), get(w, &op[2], lane));
        memcpy(any_access(w, lane, in->space, address, in->size, ATOMIC_WRITE), &value, in->size);
        w->cluster->progress += value != old;
        if (in->flags)
            put(w, in->op, lane, old);
    }
}

static void decode_atomic(decoder *d)
{
    instruction *in = d->in;
    in->flags = word_is(d->name, "atom");
    in->space = (uint8_t)take_space(d);
    take(d, "relaxed acquire release acq_rel");
    take_scope(d);
    in->mode = (uint8_t)need_choice(d, "add and or xor min max inc dec exch cas");
    type t = need_type(d);
    in->type = (uint8_t)t;
    in->size = (uint16_t)(type_bits(t) / 8);
    need_operands(d, in->flags + 2 + (in->mode == CAS) + take_cache_hints(d));
    if (in->flags)
        bind_result(d, in->op, t);
    bind_address(d, &in->op[in->flags]);
    for (int i = 1; i <= 1 + (in->mode == CAS); i++)
        bind(d, &in->op[in->flags + i], t);
    in->run = is_integer(t) || (t == F32 && in->mode == ADD) ? atomic : NULL;
}

static void convert_address(warp *w, const instruction *in, uint32_t mask)
{
    uint64_t window = in->space == GLOBAL ? 0 : in->space == PARAMETER ? PARAMETER_WINDOW : SHARED_WINDOW;
    uint64_t offset = in->op[1].kind == REGISTER ? (uint64_t)in->op[1].value : 0;
    FOR_LANES (lane, mask)
        put(w, in->op, lane, get(w, &in->op[1], lane) + offset + (in->flags ? 0 - window : window));
}

static void decode_cvta(decoder *d)
{
    d->in->flags = take(d, "to");
    d->in->space = (uint8_t)take_space(d);
    need(d, "u64");
    need_operands(d, 2);
    bind_result(d, d->in->op, U64);
    bind_loosely(d, &d->in->op[1], U64);
    d->in->run = d->in->space == GENERIC ? NULL : convert_address;
}

static void map_address(warp *w, const instruction *in, uint32_t mask)
{
    FOR_LANES (lane, mask) {
        uint64_t address = get(w, &in->op[1], lane) + (uint64_t)in->op[1].value;
        put(w, in->op, lane, (address & ~(0xFFull << RANK_SHIFT)) | (get(w, &in->op[2], lane) & 0xFF) << RANK_SHIFT);
    }
}

static void decode_mapa(decoder *d)
{
    need_architecture(d, 90);
    take(d, "shared::cluster");
    type t = need_type(d);
    need_operands(d, 3);
    bind_result(d, d->in->op, t);
    bind_loosely(d, &d->in->op[1], t);
    bind(d, &d->in->op[2], U32);
    d->in->run = map_address;
}

static void decode_prefetch(decoder *d)
{
    if (take(d, "tensormap"))
        need_architecture(d, 90);
    take_space(d);
    take(d, "L1 L2 L2::evict_last L2::evict_normal");
    need_operands(d, 1);
    bind_address(d, d->in->op);
    d->in->run = do_nothing;
}

static void decode_createpolicy(decoder *d)
{
    need(d, "fractional b64");
    take_all(d, "L2::evict_last L2::evict_normal L2::evict_first L2::evict_unchanged");
    bind_result(d, d->in->op, B64);
    d->in->run = do_nothing;
}

static void fence_async_proxy(warp *w, const instruction *in, uint32_t mask)
{
    (void)in, (void)mask;
    w->block->proxy_fences++;
}

static void decode_fence(decoder *d)
{
    need_operands(d, 0);
    d->in->run = do_nothing;
    if (take(d, "proxy")) {
        need_architecture(d, 90);
        need(d, "async");
        if (take_space(d) != GLOBAL)
            d->in->run = fence_async_proxy;
        return;
    }
    if (take(d, "mbarrier_init"))
        need_architecture(d, 90);
    take(d, "sc acq_rel acquire release gl");
    take_scope(d);
}

const opcode memory_opcodes[] = {
    {"ld st", decode_load_store},   {"atom red", decode_atomic},
    {"cvta", decode_cvta},          {"mapa", decode_mapa},
    {"prefetch", decode_prefetch},  {"createpolicy", decode_createpolicy},
    {"fence membar", decode_fence}, {0},
};
