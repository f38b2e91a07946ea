/* cp.async. The bytes are written at once and marked in flight, so that any use before the wait is a fault. */
#include "instructions/spaces.h"

enum { WHOLE, SOURCE_SIZE, IGNORE_SOURCE };

static void start_copy(warp *w, const instruction *in, uint32_t mask)
{
    small_copy *copy = APPEND(w->copies);
    *copy = (small_copy){.sequence = w->copies_issued++, .lanes = mask, .bytes = in->size};
    FOR_LANES (lane, mask) {
        uint64_t target = address_of(w, &in->op[0], lane), source = address_of(w, &in->op[1], lane);
        uint32_t extra = in->mode == WHOLE ? 0 : (uint32_t)get(w, &in->op[3], lane);
        uint32_t taken = in->mode == SOURCE_SIZE ? extra : (extra & 1) != in->op[3].negated ? 0 : in->size;
        if (taken > in->size)
            fault(w, lane, BAD_INSTRUCTION, "the source size %u exceeds the copy's %u bytes", taken, in->size);
        check_alignment(w, lane, target, in->size);
        shared_place place = shared_locate(w, lane, SHARED, target);
        uint8_t *bytes = shared_access(w, lane, place, in->size, ASYNC_WRITE);
        if (taken) {
            check_alignment(w, lane, source, in->size);
            memcpy(bytes, global_access(w, lane, source, taken, false), taken);
        }
        if (taken < in->size)
            memset(bytes + taken, 0, in->size - taken);
        copy->offset[lane] = place.offset;
        copy->group[lane] = w->copy_groups[lane];
    }
}

static void land_lanes(warp *w, small_copy *copy, uint32_t lanes)
{
    FOR_LANES (lane, copy->lanes & lanes)
        shared_write_lands((shared_place){w->block, copy->offset[lane]}, copy->bytes, w,
                           copy->published[lane] ? copy->published[lane] : w->clock[w->id]);
    copy->lanes &= ~lanes;
}

static void forget_landed(warp *w)
{
    size_t landed = 0;
    while (landed < w->copies.count && !w->copies.items[landed].lanes)
        landed++;
    DROP_FIRST(w->copies, landed);
}

static void commit_group(warp *w, const instruction *in, uint32_t mask)
{
    (void)in;
    FOR_LANES (lane, mask)
        w->copy_groups[lane]++;
}

static void wait_group(warp *w, const instruction *in, uint32_t mask)
{
    if (in->flags)
        commit_group(w, in, mask);
    for (size_t i = 0; i < w->copies.count; i++) {
        small_copy *copy = &w->copies.items[i];
        uint32_t due = 0;
        FOR_LANES (lane, copy->lanes & mask)
            due |= (uint32_t)(w->copy_groups[lane] - copy->group[lane] > in->size) << lane;
        land_lanes(w, copy, due);
    }
    forget_landed(w);
}

static void land_arrival(mbarrier *barrier, const completion *arrival)
{
    warp *w = arrival->issuer;
    for (size_t i = 0; i < w->copies.count && w->copies.items[i].sequence < arrival->sequence; i++)
        land_lanes(w, &w->copies.items[i], arrival->lanes);
    forget_landed(w);
    for (int left = __builtin_popcount(arrival->lanes); left; left--)
        mbarrier_adjust(w, barrier, -1, 0);
}

static void publish(warp *w, uint32_t lanes)
{
    for (size_t i = 0; i < w->copies.count; i++) {
        uint32_t *published = w->copies.items[i].published;
        for (uint32_t lane = 0; lane < LANES; lane++)
            published[lane] = published[lane] || !(lanes >> lane & 1) ? published[lane] : w->clock[w->id];
    }
}

/* `flags` is set for .noinc. */
static void arrive_when_landed(warp *w, const instruction *in, uint32_t mask)
{
    while (mask) {
        uint32_t first = first_lane(mask), alike = 0;
        uint64_t address = address_of(w, in->op, first);
        FOR_LANES (lane, mask)
            alike |= (uint32_t)(address_of(w, in->op, lane) == address) << lane;
        mbarrier *barrier = mbarrier_find(w, first, shared_locate(w, first, in->space, address));
        if (!in->flags)
            mbarrier_adjust(w, barrier, __builtin_popcount(alike), 0);
        publish(w, alike);
        mbarrier_defer(w, barrier, (completion){.land = land_arrival, .sequence = w->copies_issued, .lanes = alike});
        mask &= ~alike;
    }
}

static void decode_start(decoder *d)
{
    instruction *in = d->in;
    bool only_16 = need_choice(d, "ca cg");
    space to = take_space(d), from = take_space(d);
    if (to != SHARED || from != GLOBAL)
        reject(d, "cp.async copies to .shared from .global");
    int count = in->count - take_cache_hints(d);
    if (count != 3 && count != 4)
        reject(d, "cp.async takes two addresses, a size, and perhaps a source size");
    bind_address(d, &in->op[0]);
    bind_address(d, &in->op[1]);
    in->size = (uint16_t)need_constant(d, &in->op[2]);
    if (in->size != 16 && (only_16 || (in->size != 4 && in->size != 8)))
        reject(d, "cp.async.ca copies 4, 8 or 16 bytes, and cp.async.cg 16");
    in->mode = count == 3 ? WHOLE : in->op[3].bits == 1 ? IGNORE_SOURCE : SOURCE_SIZE;
    if (count == 4)
        bind(d, &in->op[3], in->mode == IGNORE_SOURCE ? PRED : U32);
    in->run = start_copy;
}

static void decode_cp(decoder *d)
{
    instruction *in = d->in;
    need(d, "async");
    if (take(d, "bulk")) {
        decode_bulk_copy(d);
    } else if (take(d, "commit_group")) {
        in->run = commit_group;
    } else if (take(d, "wait_all")) {
        in->flags = true;
        in->run = wait_group;
    } else if (take(d, "wait_group")) {
        need_operands(d, 1);
        in->size = (uint16_t)need_constant(d, in->op);
        in->run = wait_group;
    } else if (take(d, "mbarrier")) {
        need(d, "arrive b64");
        in->flags = take(d, "noinc");
        in->space = (uint8_t)take_space(d);
        need_operands(d, 1);
        bind_address(d, in->op);
        in->run = arrive_when_landed;
    } else {
        decode_start(d);
    }
}

const opcode copy_opcodes[] = {{"cp", decode_cp}, {0}};
