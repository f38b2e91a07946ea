/* Barriers of a block and of a cluster, and the other instructions that wait for neighbours. */
#include "instructions/spaces.h"

enum { SYNC, ARRIVE, POPULATION, ALL, ANY };

static void release_if_full(block *b, int id)
{
    named_barrier *barrier = &b->barriers[id];
    if (!barrier->arrived || barrier->arrived < (barrier->expected ? barrier->expected : b->live_warps * LANES))
        return;
    for (warp *w = b->warps; w < b->warps + b->cluster->warps_per_block; w++) {
        if (w->barrier != id || w->released)
            continue;
        w->released = true;
        w->votes = barrier->votes;
        w->voters = barrier->voters;
        clock_acquire(w, barrier->clock);
    }
    memset(barrier->clock, 0, (b->cluster->warp_count + 1) * sizeof *barrier->clock);
    *barrier = (named_barrier){.clock = barrier->clock};
    b->cluster->progress++;
}

static void arrive(warp *w, const instruction *in, uint32_t mask)
{
    bool reduces = in->mode >= POPULATION;
    const operand *op = &in->op[reduces];
    uint32_t id = (uint32_t)get_uniform(w, op, mask), expected = in->flags ? (uint32_t)get_uniform(w, op + 1, mask) : 0;
    if (id >= NAMED_BARRIERS || expected % LANES || (in->flags && !expected))
        fault(w, NO_LANE, BAD_INSTRUCTION, "barrier %u for %u threads: ids end at 15, and counts are whole warps", id,
              expected);
    named_barrier *barrier = &w->block->barriers[id];
    uint32_t everyone = w->cluster->warps_per_block * LANES;
    if (barrier->arrived && (barrier->expected ? barrier->expected : everyone) != (expected ? expected : everyone))
        fault(w, NO_LANE, HAZARD, "barrier %u is given %u threads here, and %u by a warp that has arrived (0 is all)",
              id, expected, barrier->expected);
    barrier->expected = expected;
    barrier->arrived += LANES;
    if (reduces) {
        barrier->votes += (uint32_t)__builtin_popcount(true_lanes(w, &in->op[in->count - 1]) & mask);
        barrier->voters += (uint32_t)__builtin_popcount(mask);
    }
    clock_release(w, barrier->clock);
    w->barrier = in->mode == ARRIVE ? -1 : (int)id;
    w->released = in->mode == ARRIVE;
    release_if_full(w->block, (int)id);
}

static void block_barrier(warp *w, const instruction *in, uint32_t mask)
{
    if (w->barrier < 0)
        arrive(w, in, mask);
    w->stalled = !w->released;
    if (w->stalled)
        return;
    w->barrier = -1;
    FOR_LANES (lane, in->mode >= POPULATION ? mask : 0)
        put(w, in->op, lane,
            in->mode == POPULATION ? w->votes
            : in->mode == ALL      ? w->votes == w->voters
                                   : w->votes > 0);
}

static void release_cluster_if_full(cluster *c)
{
    uint32_t anyone = 0;
    for (const warp *w = c->warps; w < c->warps + c->warp_count; w++) {
        if (w->live & ~w->cluster_arrived)
            return;
        anyone |= w->cluster_arrived;
    }
    if (!anyone)
        return;
    for (warp *w = c->warps; w < c->warps + c->warp_count; w++) {
        w->cluster_released |= w->cluster_arrived;
        w->cluster_arrived = 0;
    }
    clock_join(c, c->barrier_completed, c->barrier_clock);
    c->progress++;
}

static void cluster_arrive(warp *w, const instruction *in, uint32_t mask)
{
    (void)in;
    if (mask & (w->cluster_arrived | w->cluster_released))
        fault(w, first_lane(mask), HAZARD, "a second arrival at the cluster's barrier, with no wait between");
    w->cluster_arrived |= mask;
    clock_release(w, w->cluster->barrier_clock);
    release_cluster_if_full(w->cluster);
}

static void cluster_wait(warp *w, const instruction *in, uint32_t mask)
{
    (void)in;
    w->stalled = mask & ~w->cluster_released;
    if (w->stalled)
        return;
    w->cluster_released &= ~mask;
    clock_acquire(w, w->cluster->barrier_completed);
}

/* Threads that have exited count as arrived, at barriers that name no count. */
void barriers_notice_exit(warp *w)
{
    if (!w->live && w->wgmmas.count)
        fault(w, NO_LANE, HAZARD, "the warp exits while the wgmma from PTX line %u is in flight",
              w->wgmmas.items[0].origin->line);
    for (int id = 0; !w->live && id < NAMED_BARRIERS; id++)
        release_if_full(w->block, id);
    release_cluster_if_full(w->cluster);
}

static void decode_cluster_barrier(decoder *d)
{
    need_architecture(d, 90);
    d->in->run = need_choice(d, "arrive wait") ? cluster_wait : cluster_arrive;
    take(d, "release relaxed acquire");
    d->in->flow = take(d, "aligned") ? FLOW_ALIGNED : FLOW_MAY_STALL;
    need_operands(d, 0);
}

static void decode_barrier(decoder *d)
{
    instruction *in = d->in;
    if (take(d, "cluster")) {
        decode_cluster_barrier(d);
        return;
    }
    if (take(d, "warp")) {
        need(d, "sync");
        need_operands(d, 1);
        bind(d, in->op, B32);
        in->flow = FLOW_MEMBERS;
        in->run = do_nothing;
        return;
    }
    take_all(d, "cta aligned");
    bool reduces = take(d, "red");
    in->mode = (uint8_t)(reduces ? POPULATION + need_choice(d, "popc and or") : need_choice(d, "sync arrive"));
    in->flags = in->mode == ARRIVE || in->count > 1 + 2 * reduces;
    need_operands(d, 1 + in->flags + 2 * reduces);
    if (reduces) {
        bind_result(d, in->op, need_type(d));
        bind(d, &in->op[in->count - 1], PRED);
    }
    for (int i = 0; i <= in->flags; i++)
        bind(d, &in->op[reduces + i], U32);
    in->flow = FLOW_ALIGNED;
    in->run = block_barrier;
}

static void wait_for_previous_grid(warp *w, const instruction *in, uint32_t mask)
{
    (void)in, (void)mask;
    w->clock[w->cluster->warp_count] = 1;
    w->block->waited = w->cluster->report->waited = true;
}

/* One warp speaks for its block, so the block holds the next kernel back only if none signals before its wait. */
static void signal_next_grid(warp *w, const instruction *in, uint32_t mask)
{
    (void)in, (void)mask;
    w->block->signalled_early |= !w->clock[w->cluster->warp_count];
}

static void decode_griddepcontrol(decoder *d)
{
    need_architecture(d, 90);
    d->in->run = need_choice(d, "launch_dependents wait") ? wait_for_previous_grid : signal_next_grid;
}

static void set_register_limit(warp *w, const instruction *in, uint32_t mask)
{
    (void)mask;
    uint32_t pool = w->block->spare_registers + w->register_limit;
    if (in->flags ? in->size < w->register_limit : in->size > w->register_limit)
        fault(w, NO_LANE, BAD_INSTRUCTION, "setmaxnreg goes the wrong way from %u registers", w->register_limit);
    w->stalled = in->size > pool;
    if (w->stalled)
        return;
    w->block->spare_registers = pool - in->size;
    w->register_limit = in->size;
}

static void decode_setmaxnreg(decoder *d)
{
    if (d->program->target.number < 90 || !d->program->target.suffix)
        reject(d, "setmaxnreg needs an \"a\" or \"f\" target of sm_90 or later");
    d->in->flags = (uint8_t)need_choice(d, "dec inc");
    need(d, "sync aligned u32");
    need_operands(d, 1);
    int64_t count = need_constant(d, d->in->op);
    if (count < 24 || count > 256 || count % 8)
        reject(d, "the count of registers must be a multiple of 8 from 24 to 256");
    d->in->size = (uint16_t)count;
    d->in->flow = FLOW_ALIGNED;
    d->in->run = set_register_limit;
}

const opcode barrier_opcodes[] = {
    {"bar barrier", decode_barrier}, {"griddepcontrol", decode_griddepcontrol}, {"setmaxnreg", decode_setmaxnreg}, {0}};
