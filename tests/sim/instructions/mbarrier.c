/* mbarrier (PTX ISA, "Parallel Synchronization and Communication Instructions: mbarrier"). The object in shared memory
 * holds a tag and an index into the block's list. */
#include "instructions/spaces.h"

enum { TAG = 0x6D626172, COUNT_LIMIT = (1 << 20) - 1 };

void mbarriers_clear(block *b)
{
    for (size_t i = 0; i < b->mbarriers.count; i++) {
        free(b->mbarriers.items[i]->completions.items);
        free(b->mbarriers.items[i]->arrived);
        free(b->mbarriers.items[i]);
    }
    b->mbarriers.count = 0;
}

mbarrier *mbarrier_find(warp *w, uint32_t lane, shared_place place)
{
    uint32_t object[2];
    check_alignment(w, lane, place.offset, sizeof object);
    memcpy(object, shared_access(w, lane, place, sizeof object, INSPECT), sizeof object);
    if (object[0] != TAG || object[1] >= place.block->mbarriers.count)
        fault(w, lane, HAZARD, "shared offset %u holds no initialised mbarrier", place.offset);
    return place.block->mbarriers.items[object[1]];
}

void mbarrier_adjust(const warp *w, mbarrier *barrier, int32_t arrivals, int32_t bytes)
{
    barrier->pending += arrivals;
    barrier->bytes += bytes;
    w->cluster->progress++;
    if (barrier->pending < 0 || barrier->pending > COUNT_LIMIT || abs(barrier->bytes) > COUNT_LIMIT)
        fault(w, NO_LANE, HAZARD,
              "the mbarrier at offset %u overflows in phase %u: it lacks %d of %d arrivals, and %d bytes",
              barrier->offset, barrier->phase, barrier->pending, barrier->expected, barrier->bytes);
    if (barrier->pending || barrier->bytes)
        return;
    barrier->phase++;
    barrier->pending = barrier->expected;
    clock_join(w->cluster, barrier->completed, barrier->arrived);
}

void mbarrier_defer(warp *w, mbarrier *barrier, completion work)
{
    work.issuer = w;
    work.origin = w->at;
    work.epoch = clock_release(w, barrier->arrived);
    *APPEND(barrier->completions) = work;
}

static shared_place place_of(const warp *w, const instruction *in, int index, uint32_t lane)
{
    return shared_locate(w, lane, in->space, address_of(w, &in->op[index], lane));
}

static void initialise(warp *w, const instruction *in, uint32_t mask)
{
    FOR_LANES (lane, mask) {
        shared_place place = place_of(w, in, 0, lane);
        int32_t count = (int32_t)get(w, &in->op[1], lane);
        if (count < 1 || count > COUNT_LIMIT)
            fault(w, lane, BAD_INSTRUCTION, "an mbarrier cannot count %d arrivals", count);
        uint32_t object[2] = {TAG, (uint32_t)place.block->mbarriers.count};
        check_alignment(w, lane, place.offset, sizeof object);
        memcpy(shared_access(w, lane, place, sizeof object, WRITE), object, sizeof object);
        size_t entries = w->cluster->warp_count + 1;
        mbarrier *barrier = zeroed(1, sizeof *barrier);
        *barrier = (mbarrier){.block = place.block, .offset = place.offset, .expected = count, .pending = count};
        barrier->arrived = zeroed(2 * entries, sizeof *barrier->arrived);
        barrier->completed = barrier->arrived + entries;
        *APPEND(place.block->mbarriers) = barrier;
    }
}

static void invalidate(warp *w, const instruction *in, uint32_t mask)
{
    FOR_LANES (lane, mask)
        memset(shared_access(w, lane, place_of(w, in, 0, lane), 8, WRITE), 0, 8);
}

static void expect_bytes(warp *w, const instruction *in, uint32_t mask)
{
    FOR_LANES (lane, mask)
        mbarrier_adjust(w, mbarrier_find(w, lane, place_of(w, in, 0, lane)), 0, (int32_t)get(w, &in->op[1], lane));
}

/* `flags` says that the third operand is bytes to expect, rather than a count of arrivals. */
static void arrive(warp *w, const instruction *in, uint32_t mask)
{
    FOR_LANES (lane, mask) {
        mbarrier *barrier = mbarrier_find(w, lane, place_of(w, in, 1, lane));
        int32_t amount = in->count == 3 ? (int32_t)get(w, &in->op[2], lane) : 1;
        put(w, in->op, lane, barrier->phase);
        clock_release(w, barrier->arrived);
        mbarrier_adjust(w, barrier, in->flags ? -1 : -amount, in->flags ? amount : 0);
    }
}

static void land_completions(mbarrier *barrier)
{
    size_t landed = 0;
    for (uint32_t phase = barrier->phase; landed < barrier->completions.count && barrier->phase == phase; landed++)
        barrier->completions.items[landed].land(barrier, &barrier->completions.items[landed]);
    DROP_FIRST(barrier->completions, landed);
}

/* A test that fails is what makes pending work land; the next test sees it. `flags` is set for .parity. */
static void test(warp *w, const instruction *in, uint32_t mask)
{
    mbarrier *barrier = NULL;
    uint64_t previous = 0;
    uint32_t phase = 0;
    bool acquired = false;
    w->awaited = NULL;
    FOR_LANES (lane, mask) {
        uint64_t address = address_of(w, &in->op[1], lane), asked = get(w, &in->op[2], lane);
        if (!barrier || address != previous) {
            barrier = mbarrier_find(w, lane, place_of(w, in, 1, lane));
            previous = address;
            phase = barrier->phase;
            acquired = false;
        }
        if (in->flags && asked > 1)
            fault(w, lane, BAD_INSTRUCTION, "a phase's parity is 0 or 1, not %u", (uint32_t)asked);
        bool complete = (asked ^ phase) & 1;
        put(w, in->op, lane, complete);
        if (complete && !acquired) {
            clock_acquire(w, barrier->completed);
            acquired = true;
        } else if (!complete && barrier->phase == phase) {
            w->polled = true;
            w->awaited = barrier;
            land_completions(barrier);
        }
    }
}

enum { INIT, INVAL, ARRIVE, TEST_WAIT, TRY_WAIT, EXPECT_TX };

static void decode_mbarrier(decoder *d)
{
    static handler *const handlers[] = {initialise, invalidate, arrive, test, test, expect_bytes};
    instruction *in = d->in;
    int action = need_choice(d, "init inval arrive test_wait try_wait expect_tx");
    in->run = handlers[action];
    in->space = (uint8_t)take_space(d);
    in->flags = take(d, action == ARRIVE ? "expect_tx" : "parity");
    take(d, "release acquire relaxed");
    take_scope(d);
    need(d, "b64");
    if (action >= TRY_WAIT || (action == ARRIVE && in->count == 3))
        need_architecture(d, 90);
    if (action == ARRIVE) {
        need_operands(d, in->flags || in->count == 3 ? 3 : 2);
        bind_result(d, in->op, B64);
        bind(d, &in->op[2], U32);
    } else if (action == TEST_WAIT || action == TRY_WAIT) {
        need_operands(d, action == TRY_WAIT && in->count == 4 ? 4 : 3);
        bind_result(d, in->op, PRED);
        bind(d, &in->op[2], in->flags ? U32 : B64);
    } else {
        need_operands(d, action == INVAL ? 1 : 2);
        bind(d, &in->op[1], U32);
    }
    bind_address(d, &in->op[action >= ARRIVE && action <= TRY_WAIT]);
}

const opcode mbarrier_opcodes[] = {{"mbarrier", decode_mbarrier}, {0}};
