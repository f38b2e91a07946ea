/* wgmma (PTX ISA, "Asynchronous Warpgroup Level Matrix Multiply-Accumulate Instructions"). Each warp queues its
 * instructions, and the first warp to wait for one carries it out for all four. */
#include "instructions/matrix.h"

enum { GROUP_WARPS = 4, MAX_COLUMNS = 256, NEGATE = 1 };

static warp *warpgroup_of(const warp *w)
{
    if ((w->index | (GROUP_WARPS - 1)) >= w->cluster->warps_per_block)
        fault(w, NO_LANE, BAD_INSTRUCTION, "the warp is not part of a whole warpgroup");
    return &w->block->warps[w->index & ~(GROUP_WARPS - 1u)];
}

static register_state *state_of(const warp *w, const operand *op)
{
    return &w->register_states[op->at / SLOT_BYTES];
}

static void check_operand(warp *w, const operand *op, bool written)
{
    for (int i = 0; i < op->count; i++)
        check_operand(w, &op->items[i], written && op->kind != ADDRESS);
    if (!op->in_wgmma)
        return;
    if (state_of(w, op)->users)
        fault(
            w, NO_LANE, HAZARD,
            "a register is touched while a wgmma uses it (the oldest in flight is from PTX line %u): a wait is missing",
            w->wgmmas.items[0].origin->line);
    if (written)
        state_of(w, op)->written_era = w->wgmma_era + 1;
}

void wgmma_check_registers(warp *w, const instruction *in)
{
    for (int i = 0; i < in->count; i++)
        check_operand(w, &in->op[i], i == 0);
}

/* PTX ISA, "Matrix Descriptor Format". */
static shared_matrix read_descriptor(const warp *w, uint64_t descriptor)
{
    static const uint32_t swizzles[] = {0, 128, 64, 32};
    if (descriptor >> 49 & 7)
        fault(w, NO_LANE, BAD_INSTRUCTION, "a descriptor's base offset is not simulated");
    return shared_matrix_at(descriptor, swizzles[descriptor >> 62]);
}

static void begin_reading(warp *w, uint64_t descriptor, uint32_t first_row, uint32_t rows)
{
    shared_matrix m = read_descriptor(w, descriptor);
    for (uint32_t i = 0; i < 2 * rows; i++)
        shared_access(w, NO_LANE, matrix_chunk(w->block, &m, first_row + i / 2, i % 2), 16, ASYNC_READ);
}

/* Ends the reads in the name of the warp that waits, so that the others are ordered after them only by their own waits.
 * Puts word i of each row in words[i * stride + row]. */
static void finish_reading(warp *w, const instruction *in, uint64_t descriptor, uint32_t first_row, uint32_t rows,
                           uint32_t *words, size_t stride)
{
    shared_matrix m = read_descriptor(w, descriptor);
    for (uint32_t i = 0; i < 2 * rows; i++) {
        shared_place place = matrix_chunk(w->block, &m, first_row + i / 2, i % 2);
        shared_read_ends(place, 16, w, w->clock[w->id], in);
        for (size_t j = 0; j < 4; j++)
            memcpy(&words[(i % 2 * 4 + j) * stride + i / 2], w->block->shared + place.offset + 4 * j, 4);
    }
}

static void count_users(warp *w, const instruction *in, int change)
{
    for (int i = 0; i < 2; i++)
        for (int j = 0; j < in->op[i].count; j++)
            if (in->op[i].items[j].in_wgmma)
                state_of(w, &in->op[i].items[j])->users += (uint32_t)change;
}

static void issue(warp *w, const instruction *in, uint32_t mask)
{
    need_whole_warp(w, mask);
    warpgroup_of(w);
    for (int i = 0; i < 2; i++)
        for (int j = 0; j < in->op[i].count; j++)
            if (!w->wgmma_era ||
                (in->op[i].items[j].in_wgmma && state_of(w, &in->op[i].items[j])->written_era > w->wgmma_era))
                fault(w, NO_LANE, HAZARD, "no wgmma.fence lies between this and the latest write to its %s registers",
                      i ? "A" : "accumulator");
    queued_wgmma q = {.origin = in, .group = w->wgmma_groups, .b_descriptor = get_uniform(w, &in->op[2], mask)};
    q.accumulate = (get_uniform(w, &in->op[3], mask) & 1) != in->op[3].negated;
    /* Each warp checks, and holds, a quarter of B. */
    begin_reading(w, q.b_descriptor, w->index % GROUP_WARPS * in->size / GROUP_WARPS, in->size / GROUP_WARPS);
    if (in->op[1].kind != VECTOR) {
        q.a_descriptor = get_uniform(w, &in->op[1], mask);
        begin_reading(w, q.a_descriptor, w->index % GROUP_WARPS * 16, 16);
    }
    clock_release(w, w->block->warpgroup_clocks[w->index / GROUP_WARPS]);
    count_users(w, in, 1);
    *APPEND(w->wgmmas) = q;
}

static void read_a(warp *waiter, const warp *w, const queued_wgmma *q, float a[16][16])
{
    const instruction *in = q->origin;
    if (in->op[1].kind == VECTOR) {
        read_a_fragment(w, in->op[1].items, in->type == BF16, a);
    } else {
        uint32_t words[8 * 16];
        finish_reading(waiter, in, q->a_descriptor, w->index % GROUP_WARPS * 16, 16, words, 16);
        for (size_t i = 0; i < COUNT(words); i++)
            unpack_halves(&words[i], 1, in->type == BF16, &a[i % 16][i / 16 * 2], &a[i % 16][i / 16 * 2 + 1]);
    }
    for (size_t i = 0; (in->flags & NEGATE) && i < 256; i++)
        a[i / 16][i % 16] *= -1;
}

static void retire_oldest(warp *waiter, warp *group)
{
    const queued_wgmma first = group->wgmmas.items[0];
    const instruction *in = first.origin;
    uint32_t columns = in->size, quarter = columns / GROUP_WARPS, words[8 * MAX_COLUMNS];
    float a[16][16], b[16 * MAX_COLUMNS];
    for (uint32_t i = 0; i < GROUP_WARPS; i++) {
        const queued_wgmma *q = group[i].wgmmas.items;
        if (q->origin != in || q->b_descriptor != first.b_descriptor) {
            group[i].at = q->origin;
            fault(&group[i], NO_LANE, BAD_INSTRUCTION,
                  "the warps of a warpgroup differ in their wgmma or its descriptor");
        }
        finish_reading(waiter, in, q->b_descriptor, i * quarter, quarter, &words[(size_t)i * quarter], columns);
    }
    bool is_e4m3 = in->type == E4M3X2;
    for (size_t pair = 0; !is_e4m3 && pair < 8; pair++)
        unpack_halves(&words[pair * columns], columns, in->type == BF16, &b[2 * pair * columns],
                      &b[(2 * pair + 1) * columns]);
    for (warp *w = group; w < group + GROUP_WARPS; w++) {
        const queued_wgmma *q = w->wgmmas.items;
        if (is_e4m3)
            multiply_e4m3(w, in->op[0].items, q->accumulate, in->flags & NEGATE, in->op[1].items, words, columns);
        else
            read_a(waiter, w, q, a);
        for (size_t column = 0; !is_e4m3 && column < columns; column += 8) {
            const operand *sums = &in->op[0].items[column / 2];
            multiply_tile(w, sums, q->accumulate ? sums : NULL, (const float *)a, &b[column], 16, columns);
        }
        count_users(w, in, -1);
        DROP_FIRST(w->wgmmas, 1);
    }
}

static void wait_group(warp *w, const instruction *in, uint32_t mask)
{
    need_whole_warp(w, mask);
    warp *group = warpgroup_of(w);
    while (w->wgmmas.count && w->wgmma_groups - w->wgmmas.items[0].group > in->size) {
        for (int i = 0; i < GROUP_WARPS; i++)
            w->stalled |= !group[i].wgmmas.count;
        if (w->stalled)
            return;
        retire_oldest(w, group);
        clock_release(w, w->block->warpgroup_clocks[w->index / GROUP_WARPS]);
        w->cluster->progress++;
    }
    clock_acquire(w, w->block->warpgroup_clocks[w->index / GROUP_WARPS]);
}

static void commit_group(warp *w, const instruction *in, uint32_t mask)
{
    (void)in, (void)mask;
    w->wgmma_groups++;
}

static void fence(warp *w, const instruction *in, uint32_t mask)
{
    (void)in, (void)mask;
    w->wgmma_era++;
}

static void decode_multiply(decoder *d)
{
    instruction *in = d->in;
    static const type types[] = {F16, BF16, E4M3X2};
    static const char *const names[] = {"f16", "bf16", "e4m3"};
    int kind = need_choice(d, "f16 bf16 e4m3");
    bool is_e4m3 = types[kind] == E4M3X2, in_registers = in->op[1].kind == VECTOR;
    int columns = take_number(d, "m64n", is_e4m3 ? "k32" : "k16");
    if (columns < 8 || columns > MAX_COLUMNS || columns % 8)
        reject(d, "unknown instruction: the shape must be m64nNk16 (k32 for e4m3), with N a multiple of 8 up to 256");
    in->size = (uint16_t)columns;
    need(d, "f32");
    in->type = (uint8_t)types[kind];
    need(d, names[kind]);
    if (is_e4m3 && !in_registers)
        reject(d, "unknown instruction: an e4m3 A in shared memory is not simulated");
    need_operands(d, is_e4m3 ? 6 : in_registers ? 7 : 8);
    bind_vector(d, in->op, columns / 2, F32);
    if (in_registers)
        bind_vector(d, &in->op[1], 4, B32);
    else
        bind(d, &in->op[1], B64);
    bind(d, &in->op[2], B64);
    bind(d, &in->op[3], PRED);
    in->flags = need_constant(d, &in->op[4]) * need_constant(d, &in->op[5]) < 0 ? NEGATE : 0;
    for (int i = 6; i < in->count; i++)
        if (need_constant(d, &in->op[i]))
            reject(d, "unknown instruction: a transposed operand is not simulated");
    in->touches_wgmma_registers = false;
    in->run = issue;
}

static void decode_wgmma(decoder *d)
{
    static handler *const handlers[] = {fence, commit_group, wait_group, issue};
    if (d->program->target.number != 90 || d->program->target.suffix != 'a')
        reject(d, "wgmma needs the target sm_90a");
    d->in->run = handlers[need_choice(d, "fence commit_group wait_group mma_async")];
    d->in->flow = FLOW_ALIGNED;
    need(d, "sync aligned");
    if (d->in->run == issue) {
        decode_multiply(d);
        return;
    }
    need_operands(d, d->in->run == wait_group);
    d->in->size = (uint16_t)need_constant(d, d->in->op);
}

const opcode wgmma_opcodes[] = {{"wgmma", decode_wgmma}, {0}};
