/* tcgen05 with cta_group::1: allocation, loads, stores and ordering. Section numbers are the PTX ISA's. */
#include "instructions/matrix.h"
#include "machine/tensor_memory.h"

/* 9.7.16.7.1 */
static uint32_t units_of(const warp *w, const operand *op, uint32_t mask)
{
    need_whole_warp(w, mask);
    uint32_t columns = (uint32_t)get_uniform(w, op, mask);
    if (columns < COLUMN_UNIT || columns > TENSOR_COLUMNS || (columns & (columns - 1)))
        fault(w, NO_LANE, BAD_INSTRUCTION, "%u columns: the count must be a power of two from 32 to 512", columns);
    return columns / COLUMN_UNIT;
}

/* Takes the highest columns that are free, which shows a kernel that assumes address 0. */
static void allocate(warp *w, const instruction *in, uint32_t mask)
{
    tensor_memory *memory = tensor_memory_of(w->block);
    uint32_t units = units_of(w, &in->op[1], mask), wanted = (uint32_t)low_bits(units);
    if (memory->relinquished || (memory->latest_size && units > memory->latest_size))
        fault(w, NO_LANE, BAD_INSTRUCTION, "an allocation must not follow relinquish_alloc_permit, or a smaller one");
    int first = TENSOR_COLUMNS / COLUMN_UNIT - (int)units;
    while (first >= 0 && (memory->allocated >> first & wanted))
        first -= (int)units;
    w->stalled = first < 0;
    if (w->stalled)
        return;
    memory->allocated |= wanted << first;
    memory->latest_size = units;
    memory->allocator = in;
    uint32_t address = (uint32_t)first * COLUMN_UNIT;
    memcpy(any_access(w, 0, in->space, address_of(w, in->op, 0), sizeof address, WRITE), &address, sizeof address);
}

static void deallocate(warp *w, const instruction *in, uint32_t mask)
{
    uint32_t units = units_of(w, &in->op[1], mask), first = (uint32_t)get_uniform(w, in->op, mask);
    if (first % COLUMN_UNIT)
        fault(w, NO_LANE, BAD_ADDRESS, "0x%x starts no allocation of tensor memory", first);
    for (uint32_t i = 0; i < units * COLUMN_UNIT * QUARTERS; i++)
        tensor_access(w, first + i / QUARTERS, i % QUARTERS, ALL_LANES, true, RELEASING);
    tensor_memory_of(w->block)->allocated &= ~((uint32_t)low_bits(units) << first / COLUMN_UNIT);
    w->cluster->progress++;
}

static void relinquish(warp *w, const instruction *in, uint32_t mask)
{
    (void)in;
    need_whole_warp(w, mask);
    tensor_memory_of(w->block)->relinquished = true;
}

enum { SHAPE_32X32, SHAPE_16X64, SHAPE_16X128, SHAPE_16X256 };

typedef struct cell {
    uint32_t lane, column;
} cell;

/* Where a thread's register lies (9.7.16.2.3.1). The ISA gives these as figures; they agree with the layouts of
 * SM100_TMEM_LOAD_* in CUTLASS's copy_traits_sm100.hpp. */
static cell cell_of(int shape, uint32_t thread, uint32_t index)
{
    switch (shape) {
    case SHAPE_32X32: return (cell){thread, index};
    case SHAPE_16X64: return (cell){thread / 4 + thread % 2 * 8, 2 * index + thread / 2 % 2};
    case SHAPE_16X128: return (cell){thread / 4 + index % 2 * 8, index / 2 * 4 + thread % 4};
    default: return (cell){thread / 4 + index / 2 % 2 * 8, index / 4 * 8 + thread % 4 * 2 + index % 2};
    }
}

/* 9.7.16.8. `flags` is 1 to store. A load's registers are usable at once, as 9.7.16.6.4.5 promises. */
static void move_registers(warp *w, const instruction *in, uint32_t mask)
{
    need_whole_warp(w, mask);
    const operand *registers = &in->op[in->flags], *place = &in->op[!in->flags];
    uint32_t address = (uint32_t)get_uniform(w, place->items, mask) + (uint32_t)place->value;
    uint32_t lane = address >> 16, column = address & 0xFFFF, height = in->mode == SHAPE_32X32 ? 32 : 16,
             quarter = w->index % QUARTERS;
    if (lane / LANES != quarter || lane % height)
        fault(w, NO_LANE, BAD_ADDRESS, "out-of-bounds tensor memory: lanes %u to %u, and this warp has %u to %u", lane,
              lane + height - 1, quarter * LANES, quarter * LANES + LANES - 1);

    for (uint32_t i = 0; i < registers->count * LANES / height; i++)
        tensor_access(w, column + i, quarter, (uint32_t)low_bits(height) << lane % LANES, in->flags,
                      in->flags ? STORING : LOADING);
    for (uint32_t i = 0; i < registers->count; i++) {
        uint32_t *held = narrow(w, &registers->items[i]);
        for (uint32_t thread = 0; thread < LANES; thread++) {
            cell at = cell_of(in->mode, thread, i);
            uint32_t *stored = &w->block->tensor_memory->cells[column + at.column][lane + at.lane];
            *(in->flags ? stored : &held[thread]) = in->flags ? held[thread] : *stored;
        }
    }
}

static void advance(warp *w, const instruction *in, uint32_t mask)
{
    (void)mask;
    tensor_advance(w, in->mode, in->mode == WAITED ? FENCED : WAITED);
}

/* 9.7.16.6.3 */
static void fence_after_sync(warp *w, const instruction *in, uint32_t mask)
{
    (void)in, (void)mask;
    clock_join(w->cluster, w->tensor_clock, w->clock);
}

static void decode_allocation(decoder *d, int action)
{
    static handler *const handlers[] = {allocate, deallocate, relinquish};
    instruction *in = d->in;
    in->run = handlers[action];
    need(d, "cta_group::1");
    need_operands(d, in->run == relinquish ? 0 : 2);
    if (in->run == relinquish)
        return;
    need(d, "b32");
    bind(d, &in->op[1], U32);
    if (in->run == deallocate) {
        bind(d, in->op, B32);
        return;
    }
    in->space = take(d, "shared::cta") ? SHARED : GENERIC;
    bind_address(d, in->op);
}

static void decode_move(decoder *d, bool stores)
{
    instruction *in = d->in;
    in->flags = stores;
    in->mode = (uint8_t)need_choice(d, "32x32b 16x64b 16x128b 16x256b");
    int count = 1 << need_choice(d, "x1 x2 x4 x8 x16 x32 x64 x128") << (in->mode ? in->mode - 1 : 0);
    need(d, "b32");
    need_operands(d, 2);
    bind_vector(d, &in->op[stores], count, B32);
    bind_address(d, &in->op[!stores]);
    in->run = move_registers;
}

static void decode_tcgen05(decoder *d)
{
    instruction *in = d->in;
    architecture target = d->program->target;
    if (target.number < 100 || target.number > 110 || !target.suffix)
        reject(d, "tcgen05 needs an \"a\" or \"f\" target of the sm_100 or sm_110 family");
    int action = take_choice(d, "alloc dealloc relinquish_alloc_permit ld st wait::ld wait::st");
    if (action >= 0) {
        need(d, "sync aligned");
        in->flow = FLOW_ALIGNED;
    }
    if (action >= 5) {
        in->mode = action == 5 ? LOADING : STORING;
        in->run = advance;
    } else if (action >= 3) {
        decode_move(d, action == 4);
    } else if (action >= 0) {
        decode_allocation(d, action);
    } else if (take(d, "fence::before_thread_sync")) {
        in->mode = WAITED;
        in->run = advance;
    } else if (take(d, "fence::after_thread_sync")) {
        in->run = fence_after_sync;
    } else {
        decode_tensor_work(d);
    }
}

const opcode tcgen05_opcodes[] = {{"tcgen05", decode_tcgen05}, {0}};
