#include "machine/tensor_memory.h"

tensor_memory *tensor_memory_of(block *b)
{
    if (!b->tensor_memory)
        b->tensor_memory = *APPEND(b->cluster->owned) = zeroed(1, sizeof *b->tensor_memory);
    return b->tensor_memory;
}

/* What is missing between an earlier use and this one, or NULL.
 *
 * The ISA lists mma -> mma and cp -> mma as pipelined. CUTLASS also overwrites scales with a cp straight after the mma
 * that reads them, so all of one warp's mma and cp are taken to run in order. */
static const char *missing_order(const warp *w, const tensor_touch *earlier, tensor_stage how)
{
    bool own = earlier->warp == w->id;
    switch (earlier->stage) {
    case UNTOUCHED: return NULL;
    case LOADING: return "its tcgen05.wait::ld";
    case STORING: return "its tcgen05.wait::st";
    case WAITED: return own ? NULL : "its tcgen05.fence::before_thread_sync";
    case PIPELINED:
        if (own && how == PIPELINED)
            return NULL;
        if (earlier->sequence >= w->cluster->warps[earlier->warp].tensor_work_landed)
            return "a wait for its tcgen05.commit";
        break;
    default:
        if (own)
            return NULL;
    }
    if (earlier->epoch > w->clock[earlier->warp])
        return "a barrier";
    return how != RELEASING && earlier->epoch > w->tensor_clock[earlier->warp] ? "tcgen05.fence::after_thread_sync"
                                                                               : NULL;
}

static void check_order(const warp *w, uint32_t column, const tensor_touch *earlier, tensor_stage how)
{
    const char *missing = missing_order(w, earlier, how);
    if (missing)
        fault(w, NO_LANE, HAZARD, "race on tensor memory: warp %u used column %u at PTX line %u, and %s is missing",
              w->cluster->warps[earlier->warp].index, column, earlier->line, missing);
}

uint32_t *tensor_access(warp *w, uint32_t column, uint32_t quarter, uint32_t lanes, bool write, tensor_stage how)
{
    tensor_memory *memory = tensor_memory_of(w->block);
    if (column >= TENSOR_COLUMNS || !(memory->allocated >> column / COLUMN_UNIT & 1))
        fault(w, NO_LANE, BAD_ADDRESS, "out-of-bounds tensor memory: column %u is not allocated", column);
    struct tensor_strip *strip = &memory->strips[quarter][column];
    tensor_touch now = {how, w->id, w->clock[w->id], w->at->line, w->tensor_work_landed + w->tensor_work.count};
    /* A warp's two halves of a quarter do not overlap, and may be stored with one wait. */
    bool other_half =
        how == STORING && strip->writer.warp == w->id && strip->writer.stage == STORING && lanes != ALL_LANES;
    if (!other_half)
        check_order(w, column, &strip->writer, how);
    if (write) {
        check_order(w, column, &strip->reader, how);
        strip->written |= lanes;
        strip->writer = now;
    } else {
        if (lanes & ~strip->written)
            fault(w, NO_LANE, HAZARD, "read of unwritten tensor memory at lane %u of column %u",
                  quarter * LANES + first_lane(lanes & ~strip->written), column);
        /* Of two readers that are not ordered, the earlier is kept. */
        if (strip->reader.warp == w->id || !missing_order(w, &strip->reader, how))
            strip->reader = now;
    }
    if (how == RELEASING)
        *strip = (struct tensor_strip){0};
    return &memory->cells[column][(size_t)quarter * LANES];
}

void tensor_advance(warp *w, tensor_stage from, tensor_stage to)
{
    struct tensor_strip *strips = tensor_memory_of(w->block)->strips[w->index % QUARTERS];
    for (size_t i = 0; i < 2 * (size_t)TENSOR_COLUMNS; i++) {
        tensor_touch *t = i % 2 ? &strips[i / 2].writer : &strips[i / 2].reader;
        if (t->stage == from && t->warp == w->id) {
            t->stage = to;
            t->epoch = w->clock[w->id];
        }
    }
}

void tensor_memory_finish(block *b)
{
    tensor_memory *memory = b->tensor_memory;
    if (!memory)
        return;
    if (memory->allocated) {
        b->warps->at = memory->allocator;
        fault(b->warps, NO_LANE, HAZARD, "the block exits with this tensor memory still allocated");
    }
    memory->latest_size = 0;
    memory->relinquished = false;
}
