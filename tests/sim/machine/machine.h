/* The state of a running cluster. Clusters run one at a time; a block outside any cluster is a cluster of one. */
#ifndef SIM_MACHINE_MACHINE_H
#define SIM_MACHINE_MACHINE_H

#include "machine/launch.h"
#include "machine/numbers.h"

#include <setjmp.h>

#define ALL_LANES UINT32_MAX
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is declared */
#define FOR_LANES(lane, mask) \
    for (uint32_t rest = (mask), lane; rest && (lane = (uint32_t)__builtin_ctz(rest), true); rest &= rest - 1)
/* NOLINTEND(bugprone-macro-parentheses) */

/* A shared address is the block's rank in the top byte, then SHARED_BASE plus an offset, as on an H100. */
enum { SHARED_BASE = 1024, RANK_SHIFT = 24, NAMED_BARRIERS = 16, NO_LANE = LANES };
#define SHARED_WINDOW 0xF00000000000u
#define PARAMETER_WINDOW 0xE00000000000u

typedef struct block block;
typedef struct cluster cluster;

/* A vector clock: for each warp of the cluster, the latest of its epochs that is known to have passed. One more entry
 * says whether griddepcontrol.wait has. */
typedef uint32_t *vector_clock;

/* Lanes at one place in the code. */
typedef struct path {
    uint32_t pc, mask;
    bool resting;
} path;

/* One cp.async instruction whose copies have not all landed. */
typedef struct small_copy {
    uint64_t sequence;
    uint32_t lanes, bytes;
    uint32_t offset[LANES], group[LANES];
    uint32_t published[LANES]; /* the epoch of the first cp.async.mbarrier.arrive that follows it, or 0 */
} small_copy;

typedef struct bulk_store {
    uint32_t lane, group, offset, bytes;
    const instruction *origin;
} bulk_store;

/* Work that completes on an mbarrier, when someone waits for that barrier. */
typedef struct mbarrier mbarrier;
typedef struct completion {
    void (*land)(mbarrier *barrier, const struct completion *self);
    warp *issuer;
    const instruction *origin;
    uint64_t sequence;
    uint32_t epoch, lanes, offset, bytes;
} completion;

struct mbarrier {
    block *block;
    uint32_t offset, phase;
    int32_t expected, pending, bytes;
    vector_clock arrived, completed;
    LIST(completion) completions;
};

typedef struct queued_wgmma {
    const instruction *origin;
    uint64_t a_descriptor, b_descriptor;
    uint32_t group;
    bool accumulate;
} queued_wgmma;

/* A K-major matrix in shared memory, as a descriptor gives it (PTX ISA 9.7.16.3.3; wgmma's is the same). */
typedef struct shared_matrix {
    uint32_t start, leading, stride, swizzle_bytes;
} shared_matrix;

/* A tcgen05.mma or tcgen05.cp in flight, with the shared memory that it reads. */
typedef struct tensor_work {
    const instruction *origin;
    uint32_t lane, epoch, chunks, rows[2];
    shared_matrix sources[2];
} tensor_work;

typedef struct register_state {
    uint32_t users;       /* wgmmas in flight */
    uint32_t written_era; /* the warp's count of wgmma.fence, when another instruction last wrote it */
} register_state;

struct warp {
    uint8_t *storage[2]; /* indexed by CONSTANT and REGISTER */
    const instruction *at;
    block *block;
    cluster *cluster;
    uint32_t id, index; /* in the cluster, and in the block */
    uint32_t live;
    path paths[LANES];
    uint32_t path_count;
    vector_clock clock;

    bool stalled; /* set by a handler, to be called again later */
    bool polled;  /* it looked at something that another warp may change, so its loop gives way */
    const mbarrier *awaited;

    int barrier; /* the named barrier that it has arrived at, or -1 */
    bool released;
    uint32_t votes, voters;
    uint32_t cluster_arrived, cluster_released; /* lanes */

    LIST(small_copy) copies;
    uint64_t copies_issued;
    uint32_t copy_groups[LANES], store_groups[LANES]; /* committed so far */
    LIST(bulk_store) stores;

    LIST(queued_wgmma) wgmmas;
    uint32_t wgmma_groups, wgmma_era;
    register_state *register_states;
    uint32_t register_limit;

    LIST(tensor_work) tensor_work;
    uint64_t tensor_work_landed;
    vector_clock tensor_clock; /* its clock at the latest tcgen05.fence::after_thread_sync */
};

typedef struct named_barrier {
    uint32_t arrived, expected; /* threads; `expected` is 0 for all that are left */
    uint32_t votes, voters;
    vector_clock clock;
} named_barrier;

struct block {
    cluster *cluster;
    uint32_t rank, position[3];
    warp *warps;
    uint32_t live_warps;
    bool waited, signalled_early; /* with griddepcontrol */
    uint8_t *shared;
    struct granule *shadow;
    struct tensor_memory *tensor_memory;
    uint32_t proxy_fences;
    named_barrier barriers[NAMED_BARRIERS];
    LIST(mbarrier *) mbarriers;
    vector_clock warpgroup_clocks[8];
    uint32_t spare_registers; /* given up by setmaxnreg, for one thread of each warp */
};

struct cluster {
    const launch *launch;
    const byte_set *previous;
    launch_report *report;
    block *blocks;
    warp *warps;
    uint32_t block_count, warps_per_block, warp_count;
    vector_clock barrier_clock, barrier_completed, atomic_clock;
    allocation recent; /* the latest global access fell in it */
    uint64_t progress, random;
    LIST(void *) owned;
    outcome outcome;
    jmp_buf escape;
};

/* Ends the launch, and reports the warp's instruction. `lane` may be NO_LANE. */
_Noreturn void fault(const warp *w, uint32_t lane, outcome kind, const char *format, ...) PRINTF(4, 5);
_Noreturn void fault_deadlock(cluster *c, const char *reason);

void barriers_notice_exit(warp *w);
void wgmma_check_registers(warp *w, const instruction *in);
/* Faults if the block leaves work behind that still uses its shared memory. */
void copies_check_finished(block *b);
void mbarriers_clear(block *b);

static inline uint32_t initial_registers(const program *p, uint32_t threads)
{
    uint32_t share = 65536 / ((uint32_t)align_up(threads, 128) * (p->min_blocks ? p->min_blocks : 1)) / 8 * 8;
    return p->max_registers ? p->max_registers : share < 255 ? share : 255;
}

/* Operands */

INLINE uint32_t *narrow(const warp *w, const operand *op)
{
    return (uint32_t *)(void *)(w->storage[op->kind] + op->at);
}

INLINE uint64_t *wide(const warp *w, const operand *op)
{
    return (uint64_t *)(void *)(w->storage[op->kind] + op->at);
}

INLINE uint64_t get(const warp *w, const operand *op, uint32_t lane)
{
    return op->bits == 64 ? wide(w, op)[lane] : narrow(w, op)[lane];
}

INLINE void put(const warp *w, const operand *op, uint32_t lane, uint64_t value)
{
    if (op->bits == 64)
        wide(w, op)[lane] = value;
    else
        narrow(w, op)[lane] = (uint32_t)(value & low_bits(op->bits));
}

INLINE uint32_t first_lane(uint32_t mask)
{
    return (uint32_t)__builtin_ctz(mask);
}

INLINE uint32_t true_lanes(const warp *w, const operand *predicate)
{
    const uint32_t *values = narrow(w, predicate);
    uint32_t mask = 0;
    for (uint32_t lane = 0; lane < LANES; lane++)
        mask |= (values[lane] & 1) << lane;
    return predicate->negated ? ~mask : mask;
}

INLINE uint64_t address_of(const warp *w, const operand *op, uint32_t lane)
{
    uint64_t address = get(w, op->items, lane) + (uint64_t)op->value;
    return op->items->bits == 64 ? address : (uint32_t)address;
}

/* Faults unless the lanes agree. */
uint64_t get_uniform(const warp *w, const operand *op, uint32_t mask);

/* Ordering */

vector_clock clock_new(cluster *c);

static inline void clock_join(const cluster *c, vector_clock into, const uint32_t *from)
{
    for (uint32_t i = 0; i <= c->warp_count; i++)
        into[i] = into[i] > from[i] ? into[i] : from[i];
}

/* Publishes what the warp has done and seen. Returns the epoch that this ends. */
static inline uint32_t clock_release(warp *w, vector_clock into)
{
    clock_join(w->cluster, into, w->clock);
    return w->clock[w->id]++;
}

static inline void clock_acquire(warp *w, const uint32_t *from)
{
    clock_join(w->cluster, w->clock, from);
}

#endif
