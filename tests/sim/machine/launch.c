/* Sets up each cluster of a grid in turn. */
#include "machine/access.h"
#include "machine/schedule.h"

static void *own(cluster *c, size_t count, size_t size)
{
    return *APPEND(c->owned) = zeroed(count, size);
}

vector_clock clock_new(cluster *c)
{
    return own(c, c->warp_count + 1, sizeof(uint32_t));
}

static void clock_clear(const cluster *c, vector_clock clock)
{
    memset(clock, 0, (c->warp_count + 1) * sizeof *clock);
}

static uint32_t coordinate(uint64_t index, const uint32_t sides[3], int axis)
{
    for (int i = 0; i < axis; i++)
        index /= sides[i];
    return (uint32_t)(index % sides[axis]);
}

static void create_warp(cluster *c, block *b, uint32_t index)
{
    const program *p = c->launch->program;
    warp *w = &b->warps[index];
    *w = (warp){.block = b, .cluster = c, .id = (uint32_t)(w - c->warps), .index = index, .clock = clock_new(c)};
    w->tensor_clock = clock_new(c);
    w->storage[CONSTANT] = (uint8_t *)p->constants.items;
    uint8_t *registers = own(c, p->register_slots + 1, SLOT_BYTES);
    w->storage[REGISTER] = registers + (-(uintptr_t)registers & 63);
    /* Unwritten registers hold a NaN of every format, and a wild address. */
    memset(w->storage[REGISTER], 0xFF, (size_t)p->register_slots * SLOT_BYTES);
    w->register_states = own(c, p->register_slots, sizeof *w->register_states);
}

static void create_cluster(cluster *c)
{
    const launch *l = c->launch;
    c->block_count = volume(l->cluster);
    c->warps_per_block = (volume(l->block) + LANES - 1) / LANES;
    c->warp_count = c->block_count * c->warps_per_block;
    c->blocks = own(c, c->block_count, sizeof *c->blocks);
    c->warps = own(c, c->warp_count, sizeof *c->warps);
    c->barrier_clock = clock_new(c);
    c->barrier_completed = clock_new(c);
    c->atomic_clock = clock_new(c);
    for (uint32_t rank = 0; rank < c->block_count; rank++) {
        block *b = &c->blocks[rank];
        *b = (block){.cluster = c, .rank = rank, .warps = &c->warps[(size_t)rank * c->warps_per_block]};
        b->shared = own(c, l->shared_bytes, 1);
        b->shadow = own(c, shadow_bytes(l->shared_bytes), 1);
        for (int i = 0; i < NAMED_BARRIERS; i++)
            b->barriers[i].clock = clock_new(c);
        for (size_t i = 0; i < COUNT(b->warpgroup_clocks); i++)
            b->warpgroup_clocks[i] = clock_new(c);
        for (uint32_t i = 0; i < c->warps_per_block; i++)
            create_warp(c, b, i);
    }
}

static void destroy_cluster(cluster *c)
{
    for (warp *w = c->warps; w < c->warps + c->warp_count; w++) {
        free(w->copies.items);
        free(w->stores.items);
        free(w->wgmmas.items);
        free(w->tensor_work.items);
    }
    for (block *b = c->blocks; b < c->blocks + c->block_count; b++) {
        mbarriers_clear(b);
        free((void *)b->mbarriers.items);
    }
    for (size_t i = 0; i < c->owned.count; i++)
        free(c->owned.items[i]);
    free((void *)c->owned.items);
}

static uint32_t special_value(const warp *w, uint32_t lane, int which)
{
    const launch *l = w->cluster->launch;
    const block *b = w->block;
    int axis = which % 3;
    switch (which < SPECIAL_CLUSTER_CTARANK ? which - axis : which) {
    case SPECIAL_TID: return coordinate(w->index * LANES + lane, l->block, axis);
    case SPECIAL_NTID: return l->block[axis];
    case SPECIAL_CTAID: return b->position[axis];
    case SPECIAL_NCTAID: return l->grid[axis];
    case SPECIAL_CLUSTERID: return b->position[axis] / l->cluster[axis];
    case SPECIAL_NCLUSTERID: return l->grid[axis] / l->cluster[axis];
    case SPECIAL_CLUSTER_CTAID: return b->position[axis] % l->cluster[axis];
    case SPECIAL_CLUSTER_NCTAID: return l->cluster[axis];
    case SPECIAL_CLUSTER_CTARANK: return b->rank;
    case SPECIAL_CLUSTER_NCTARANK: return w->cluster->block_count;
    case SPECIAL_LANEID: return lane;
    case SPECIAL_WARPID: return w->index;
    case SPECIAL_SMID: return b->position[0] % (uint32_t)l->sm_count;
    case SPECIAL_NSMID: return (uint32_t)l->sm_count;
    case SPECIAL_LANEMASK_EQ: return 1u << lane;
    case SPECIAL_LANEMASK_LT: return (1u << lane) - 1;
    case SPECIAL_LANEMASK_LE: return (2u << lane) - 1;
    case SPECIAL_LANEMASK_GT: return ~((2u << lane) - 1);
    case SPECIAL_LANEMASK_GE: return ~((1u << lane) - 1);
    case SPECIAL_DYNAMIC_SMEM_SIZE: return l->shared_bytes;
    case SPECIAL_SHARED_BASE: return b->rank << RANK_SHIFT | SHARED_BASE;
    default: return 0;
    }
}

static void start_warp(warp *w)
{
    cluster *c = w->cluster;
    const launch *l = c->launch;
    w->live = (uint32_t)low_bits(volume(l->block) - w->index * LANES);
    w->paths[0] = (path){.mask = w->live};
    w->path_count = 1;
    w->barrier = -1;
    w->awaited = NULL;
    w->polled = false;
    w->cluster_arrived = w->cluster_released = 0;
    w->copies.count = w->stores.count = 0;
    w->wgmma_groups = 0;
    w->register_limit = initial_registers(l->program, volume(l->block));
    clock_clear(c, w->clock);
    clock_clear(c, w->tensor_clock);
    w->clock[w->id] = 1;
    w->clock[c->warp_count] = !l->overlaps;
    for (uint64_t used = l->program->specials_used; used; used &= used - 1) {
        int which = __builtin_ctzll(used);
        uint32_t *lanes = narrow(w, &(operand){.kind = REGISTER, .at = (uint32_t)which * SLOT_BYTES});
        for (uint32_t lane = 0; lane < LANES; lane++)
            lanes[lane] = special_value(w, lane, which);
    }
}

static void start_block(block *b, uint64_t cluster_index, const uint32_t clusters[3])
{
    cluster *c = b->cluster;
    const launch *l = c->launch;
    for (int axis = 0; axis < 3; axis++)
        b->position[axis] =
            coordinate(cluster_index, clusters, axis) * l->cluster[axis] + coordinate(b->rank, l->cluster, axis);
    b->live_warps = c->warps_per_block;
    b->spare_registers = 0;
    b->signalled_early = b->waited = false;
    if (cluster_index)
        memset(b->shadow, 0, shadow_bytes(l->shared_bytes));
    for (int i = 0; i < NAMED_BARRIERS; i++) {
        b->barriers[i] = (named_barrier){.clock = b->barriers[i].clock};
        clock_clear(c, b->barriers[i].clock);
    }
    for (size_t i = 0; i < COUNT(b->warpgroup_clocks); i++)
        clock_clear(c, b->warpgroup_clocks[i]);
    mbarriers_clear(b);
    for (uint32_t i = 0; i < c->warps_per_block; i++)
        start_warp(&b->warps[i]);
}

static void run_grid(cluster *c)
{
    const launch *l = c->launch;
    uint32_t clusters[3] = {l->grid[0] / l->cluster[0], l->grid[1] / l->cluster[1], l->grid[2] / l->cluster[2]};
    for (uint64_t index = 0; index < (uint64_t)clusters[0] * clusters[1] * clusters[2]; index++) {
        clock_clear(c, c->barrier_clock);
        clock_clear(c, c->barrier_completed);
        clock_clear(c, c->atomic_clock);
        for (uint32_t rank = 0; rank < c->block_count; rank++)
            start_block(&c->blocks[rank], index, clusters);
        cluster_run(c);
        for (const block *b = c->blocks; b < c->blocks + c->block_count; b++)
            c->report->holds_successor |= b->waited && !b->signalled_early;
    }
    if (l->overlaps && !c->report->waited)
        fault(c->warps, NO_LANE, HAZARD,
              "no griddepcontrol.wait, so the kernel may end before the one that it overlaps");
}

static void run_until_fault(cluster *c)
{
    if (!setjmp(c->escape))
        run_grid(c);
}

outcome launch_run(const launch *l, const byte_set *previous, launch_report *report)
{
    cluster c = {.launch = l, .previous = previous, .report = report, .random = scramble(l->seed)};
    create_cluster(&c);
    run_until_fault(&c);
    destroy_cluster(&c);
    return c.outcome;
}
