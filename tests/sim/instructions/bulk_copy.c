/* st.async, cp.async.bulk, and cp.async.bulk.tensor in tile mode. `mode` is a tensor's rank, or 0 for a plain run of
 * bytes. */
#include "instructions/spaces.h"

#include <inttypes.h>

enum { CHUNK = 16, MAP_ALIGNMENT = 64 };

/* The global side of a copy. */
typedef struct transfer {
    uint32_t bytes;
    uint64_t address;
    tensor_map map;
    int32_t corner[5];
} transfer;

static tensor_map read_map(warp *w, uint32_t lane, uint64_t address)
{
    uint8_t bytes[2 * MAP_ALIGNMENT];
    tensor_map map;
    uint32_t declared = w->cluster->launch->program->parameter_alignment;
    if (address - PARAMETER_WINDOW <= UINT32_MAX && declared < MAP_ALIGNMENT)
        fault(w, lane, MISALIGNED, "misaligned tensor map: the parameters have .align %u, and it needs 64", declared);
    for (size_t at = 0; at < sizeof bytes; at += MAP_ALIGNMENT)
        memcpy(bytes + at, any_access(w, lane, GENERIC, address + at, MAP_ALIGNMENT, READ), MAP_ALIGNMENT);
    memcpy(&map, bytes, sizeof map);
    if (map.magic != TENSOR_MAP_MAGIC || map.rank != w->at->mode)
        fault(w, lane, BAD_INSTRUCTION, "0x%" PRIx64 " holds no tensor map of rank %d", address, w->at->mode);
    if (map.swizzle_bytes && map.box[0] * map.strides[0] != map.swizzle_bytes)
        fault(w, lane, BAD_INSTRUCTION, "a box narrower than its swizzle is not simulated");
    uint64_t spanned = map.strides[0];
    for (int axis = 0; axis < map.rank; axis++)
        spanned += (map.sizes[axis] - 1) * map.strides[axis];
    if ((map.flags & TENSOR_MAP_IS_LARGE) && spanned < 128 << 10)
        fault(w, lane, BAD_INSTRUCTION, "a tensor map over %" PRIu64 " bytes must have its bit 85 cleared", spanned);
    return map;
}

static transfer describe(warp *w, const instruction *in, uint32_t lane, const operand *global)
{
    transfer t = {.address = address_of(w, global, lane)};
    if (!in->mode) {
        t.bytes = (uint32_t)get(w, &in->op[2], lane);
        if (t.bytes % CHUNK)
            fault(w, lane, MISALIGNED, "a bulk copy of %u bytes: the size must be a multiple of 16", t.bytes);
        check_alignment(w, lane, t.address, CHUNK);
        return t;
    }
    t.map = read_map(w, lane, t.address);
    t.bytes = (uint32_t)t.map.strides[0];
    for (int axis = 0; axis < in->mode; axis++) {
        t.corner[axis] = (int32_t)get(w, &global->items[1].items[axis], lane);
        t.bytes *= t.map.box[axis];
    }
    if (t.corner[0] * (int64_t)t.map.strides[0] % CHUNK)
        fault(w, lane, MISALIGNED, "misaligned box: it starts at element %d of a row, off a 16-byte boundary",
              t.corner[0]);
    return t;
}

/* Elements outside the tensor read as zero, and are not written. */
static void move_box(warp *w, uint32_t lane, const transfer *t, shared_place place, bool to_global)
{
    const tensor_map *map = &t->map;
    uint32_t row_bytes = map->box[0] * (uint32_t)map->strides[0];
    for (uint32_t row = 0; row < t->bytes / row_bytes; row++) {
        uint64_t address = map->address;
        int64_t limit = (int64_t)(map->sizes[0] * map->strides[0]);
        for (uint32_t axis = 1, rest = row; axis < map->rank; rest /= map->box[axis++]) {
            uint64_t position = (uint64_t)((int64_t)t->corner[axis] + rest % map->box[axis]);
            address += position * map->strides[axis];
            limit = position < map->sizes[axis] ? limit : 0;
        }
        for (uint32_t column = 0; column < row_bytes; column += CHUNK) {
            int64_t start = t->corner[0] * (int64_t)map->strides[0] + column;
            size_t inside = start < 0 || start >= limit ? 0 : limit - start < CHUNK ? (size_t)(limit - start) : CHUNK;
            uint8_t *shared =
                place.block->shared + swizzled(place.offset + row * row_bytes + column, map->swizzle_bytes);
            if (!to_global)
                memset(shared, 0, CHUNK);
            if (!inside)
                continue;
            uint8_t *global = global_access(w, lane, address + (uint64_t)start, inside, to_global);
            memcpy(to_global ? global : shared, to_global ? shared : global, inside);
        }
    }
}

static void move(warp *w, uint32_t lane, const transfer *t, shared_place place, bool to_global)
{
    check_alignment(w, lane, place.offset, t->map.rank ? 128 : CHUNK);
    uint8_t *shared = shared_access(w, lane, place, t->bytes, to_global ? ASYNC_READ : ASYNC_WRITE);
    if (t->map.rank) {
        move_box(w, lane, t, place, to_global);
    } else if (t->bytes) {
        uint8_t *global = global_access(w, lane, t->address, t->bytes, to_global);
        memcpy(to_global ? global : shared, to_global ? shared : global, t->bytes);
    }
}

static void land_load(mbarrier *barrier, const completion *load)
{
    shared_write_lands((shared_place){barrier->block, load->offset}, load->bytes, load->issuer, load->epoch);
    mbarrier_adjust(load->issuer, barrier, 0, -(int32_t)load->bytes);
}

static shared_place signal_of(const warp *w, uint32_t lane, const operand *signal, shared_place target)
{
    shared_place place = shared_locate(w, lane, w->at->space, address_of(w, signal, lane));
    if (place.block != target.block)
        fault(w, lane, BAD_ADDRESS, "the mbarrier is in another block than the copy's destination");
    return place;
}

/* `flags` is set for a multicast, whose mask follows the barrier. */
static void start_load(warp *w, const instruction *in, uint32_t mask)
{
    const operand *signal = &in->op[in->mode ? 2 : 3];
    FOR_LANES (lane, mask) {
        transfer t = describe(w, in, lane, &in->op[1]);
        shared_place target = shared_locate(w, lane, in->space, address_of(w, in->op, lane));
        shared_place flag = signal_of(w, lane, signal, target);
        uint32_t ranks = in->flags ? (uint16_t)get(w, signal + 1, lane) : 1u << target.block->rank;
        for (; ranks; ranks &= ranks - 1) {
            shared_place place = shared_in_rank(w, lane, first_lane(ranks), target.offset);
            mbarrier *barrier = mbarrier_find(w, lane, (shared_place){place.block, flag.offset});
            move(w, lane, &t, place, false);
            mbarrier_defer(w, barrier, (completion){.land = land_load, .offset = place.offset, .bytes = t.bytes});
        }
    }
}

static void start_async_store(warp *w, const instruction *in, uint32_t mask)
{
    const operand *values = in->op[1].kind == VECTOR ? in->op[1].items : &in->op[1];
    uint32_t size = type_bits(in->type) / 8;
    FOR_LANES (lane, mask) {
        shared_place target = shared_locate(w, lane, in->space, address_of(w, in->op, lane));
        mbarrier *barrier = mbarrier_find(w, lane, signal_of(w, lane, &in->op[2], target));
        check_alignment(w, lane, target.offset, in->size);
        uint8_t *bytes = shared_access(w, lane, target, in->size, ASYNC_WRITE);
        for (size_t i = 0; i < in->size / size; i++)
            memcpy(bytes + i * size, &(uint64_t){get(w, &values[i], lane)}, size);
        mbarrier_defer(w, barrier, (completion){.land = land_load, .offset = target.offset, .bytes = in->size});
    }
}

void decode_async_store(decoder *d)
{
    instruction *in = d->in;
    need_architecture(d, 90);
    take_all(d, "weak cluster");
    need(d, "mbarrier::complete_tx::bytes");
    in->space = take(d, "shared::cluster") ? SHARED_CLUSTER : GENERIC;
    int count = 1 << (take_choice(d, "v2 v4") + 1);
    type t = need_type(d);
    in->type = (uint8_t)t;
    in->size = (uint16_t)((uint32_t)count * type_bits(t) / 8);
    need_operands(d, 3);
    bind_address(d, &in->op[0]);
    bind_address(d, &in->op[2]);
    if (count > 1)
        bind_vector(d, &in->op[1], count, t);
    else
        bind(d, &in->op[1], t);
    in->run = type_bits(t) >= 32 ? start_async_store : NULL;
}

static void start_store(warp *w, const instruction *in, uint32_t mask)
{
    FOR_LANES (lane, mask) {
        transfer t = describe(w, in, lane, in->op);
        shared_place place = shared_locate(w, lane, SHARED, address_of(w, &in->op[1], lane));
        move(w, lane, &t, place, true);
        *APPEND(w->stores) = (bulk_store){lane, w->store_groups[lane], place.offset, t.bytes, in};
    }
}

static void commit_stores(warp *w, const instruction *in, uint32_t mask)
{
    (void)in;
    FOR_LANES (lane, mask)
        w->store_groups[lane]++;
}

static void wait_for_stores(warp *w, const instruction *in, uint32_t mask)
{
    size_t kept = 0;
    for (size_t i = 0; i < w->stores.count; i++) {
        bulk_store s = w->stores.items[i];
        if ((mask >> s.lane & 1) && w->store_groups[s.lane] - s.group > in->size)
            shared_read_ends((shared_place){w->block, s.offset}, s.bytes, w, w->clock[w->id], s.origin);
        else
            w->stores.items[kept++] = s;
    }
    w->stores.count = kept;
}

static _Noreturn void fault_unfinished(warp *w, const instruction *origin)
{
    w->at = origin;
    fault(w, NO_LANE, HAZARD, "a block exits while this copy still uses its shared memory: a wait is missing");
}

void copies_check_finished(block *b)
{
    for (warp *w = b->warps; w < b->warps + b->cluster->warps_per_block; w++)
        if (w->stores.count)
            fault_unfinished(w, w->stores.items[0].origin);
    for (size_t i = 0; i < b->mbarriers.count; i++) {
        const mbarrier *barrier = b->mbarriers.items[i];
        for (size_t j = 0; j < barrier->completions.count; j++)
            if (barrier->completions.items[j].land == land_load)
                fault_unfinished(barrier->completions.items[j].issuer, barrier->completions.items[j].origin);
    }
}

static void bind_global_side(decoder *d, operand *op)
{
    bind_address(d, op);
    if (op->count != (d->in->mode ? 2 : 1))
        reject(d, "a tensor copy, and no other, takes [map, {coordinates}]");
    if (d->in->mode)
        bind_vector(d, &op->items[1], d->in->mode, S32);
}

static void decode_transfer(decoder *d)
{
    instruction *in = d->in;
    bool prefetches = take(d, "prefetch");
    if (take(d, "tensor")) {
        in->mode = (uint8_t)(need_choice(d, "1d 2d 3d 4d 5d") + 1);
        take(d, "tile");
    }
    int extras = take_cache_hints(d) + !in->mode;
    space to = take_space(d), from = take_space(d);
    if (prefetches) {
        need(d, "L2");
        need_operands(d, 1 + extras);
        bind_global_side(d, in->op);
        in->run = do_nothing;
        return;
    }
    if (to == GLOBAL && from == SHARED) {
        need(d, "bulk_group");
        need_operands(d, 2 + extras);
        in->run = start_store;
    } else if (to >= SHARED && from == GLOBAL) {
        need(d, "mbarrier::complete_tx::bytes");
        if (d->program->target.number >= 100)
            take(d, "cta_group::1");
        in->space = (uint8_t)to;
        in->flags = take(d, "multicast::cluster");
        need_operands(d, 3 + in->flags + extras);
        operand *signal = &in->op[in->mode ? 2 : 3];
        bind_address(d, signal);
        if (in->flags)
            bind(d, signal + 1, B16);
        in->run = start_load;
    } else {
        reject(d, "unknown instruction: only bulk copies between .global and .shared are simulated");
    }
    bind_global_side(d, &in->op[from == GLOBAL]);
    bind_address(d, &in->op[from != GLOBAL]);
    if (!in->mode)
        bind(d, &in->op[2], U32);
}

void decode_bulk_copy(decoder *d)
{
    need_architecture(d, 90);
    if (take(d, "commit_group")) {
        d->in->run = commit_stores;
    } else if (take(d, "wait_group")) {
        take(d, "read");
        need_operands(d, 1);
        d->in->size = (uint16_t)need_constant(d, d->in->op);
        d->in->run = wait_for_stores;
    } else {
        decode_transfer(d);
    }
}
