#include "machine/access.h"

#include <inttypes.h>

/* Shared memory is watched in granules. Each remembers its latest writer and two readers, which never gives a false
 * alarm, and misses a race only when more warps than that touch the granule. */
enum { GRANULE = 16 };

typedef struct touch {
    uint32_t epoch, line;
    uint16_t warp, bytes;
} touch;

typedef struct granule {
    uint16_t written, in_flight; /* a bit for each byte */
    uint16_t async_readers;
    uint32_t unfenced_era; /* 1 + the block's count of proxy fences at the latest ordinary store */
    touch writer, readers[2];
} granule;

size_t shadow_bytes(uint32_t shared_bytes)
{
    return (shared_bytes / GRANULE + 1) * sizeof(granule);
}

void fault_misaligned(const warp *w, uint32_t lane, uint64_t address, uint32_t alignment)
{
    char place[160] = "not in global memory";
    if (memory_find(address, 1))
        memory_describe(address, place, sizeof place);
    fault(w, lane, MISALIGNED, "misaligned address 0x%" PRIx64 " (%s): it must be a multiple of %u", address, place,
          alignment);
}

static _Noreturn void fault_global(const warp *w, uint32_t lane, outcome kind, const char *what, uint64_t address,
                                   size_t size)
{
    char place[160];
    memory_describe(address, place, sizeof place);
    fault(w, lane, kind, "%s: %zu bytes at 0x%" PRIx64 ", %s", what, size, address, place);
}

uint8_t *global_access(warp *w, uint32_t lane, uint64_t address, size_t size, bool write)
{
    cluster *c = w->cluster;
    if (!allocation_holds(&c->recent, address, size)) {
        const allocation *found = memory_find(address, size);
        if (!found)
            fault_global(w, lane, BAD_ADDRESS, write ? "out-of-bounds global write" : "out-of-bounds global read",
                         address, size);
        if (found->device != c->launch->device)
            fault_global(w, lane, BAD_ADDRESS, "access to another device's memory", address, size);
        c->recent = *found;
    }
    if (!w->clock[c->warp_count] && (write || byte_set_overlaps(c->previous, address, size)))
        fault_global(w, lane, HAZARD,
                     write ? "write before griddepcontrol.wait, while the previous kernel may still run"
                           : "read of the previous kernel's output before griddepcontrol.wait",
                     address, size);
    if (write)
        byte_set_add(&c->report->written, address, size);
    return c->recent.bytes + (address - c->recent.address);
}

shared_place shared_in_rank(const warp *w, uint32_t lane, uint32_t rank, uint32_t offset)
{
    if (rank >= w->cluster->block_count)
        fault(w, lane, BAD_ADDRESS, "out-of-bounds shared address: it names rank %u in a cluster of %u", rank,
              w->cluster->block_count);
    block *b = &w->cluster->blocks[rank];
    if (!b->live_warps)
        fault(w, lane, BAD_ADDRESS, "access to the shared memory of rank %u, which has exited", rank);
    return (shared_place){b, offset};
}

shared_place shared_locate(const warp *w, uint32_t lane, space where, uint64_t address)
{
    if (where == GENERIC && (address -= SHARED_WINDOW) > UINT32_MAX)
        fault(w, lane, BAD_ADDRESS, "0x%" PRIx64 " is not a generic address of shared memory", address + SHARED_WINDOW);
    uint32_t rank = (uint32_t)address >> RANK_SHIFT;
    uint32_t offset = (uint32_t)(address & low_bits(RANK_SHIFT)) - SHARED_BASE;
    if (rank == w->block->rank)
        return (shared_place){w->block, offset};
    if (where == SHARED)
        fault(w, lane, BAD_ADDRESS, "out-of-bounds shared address 0x%x: it lies outside this block", (uint32_t)address);
    return shared_in_rank(w, lane, rank, offset);
}

INLINE bool races(const warp *w, const touch *t, uint16_t bytes)
{
    return (t->bytes & bytes) && t->epoch > w->clock[t->warp];
}

static _Noreturn void fault_race(const warp *w, uint32_t lane, uint32_t offset, const char *verb, const touch *other,
                                 const char *other_verb)
{
    const warp *rival = &w->cluster->warps[other->warp];
    fault(
        w, lane, HAZARD,
        "race on shared memory: this %s offset %u, which warp %u of rank %u %s at PTX line %u, with no barrier between",
        verb, offset, rival->index, rival->block->rank, other_verb, other->line);
}

INLINE void note_touch(touch *t, touch now)
{
    if (t->warp == now.warp && t->epoch == now.epoch)
        now.bytes |= t->bytes;
    *t = now;
}

INLINE void note_read(granule *g, const warp *w, touch now)
{
    if (races(w, &g->readers[0], UINT16_MAX))
        g->readers[1] = g->readers[0];
    note_touch(&g->readers[0], now);
}

INLINE uint16_t bytes_in_granule(uint32_t offset, uint32_t end)
{
    return (uint16_t)((end - offset >= GRANULE ? 0xFFFFu : (1u << (end - offset)) - 1) << offset % GRANULE);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is declared */
#define FOR_GRANULES(at, place, size) \
    for (uint32_t at = (place).offset, end = at + (size); at < end; at = (at | (GRANULE - 1)) + 1)
/* NOLINTEND(bugprone-macro-parentheses) */

INLINE void watch_read(warp *w, uint32_t lane, const block *b, uint32_t at, touch now, access how)
{
    granule *g = &b->shadow[at / GRANULE];
    if (now.bytes & ~g->written)
        fault(w, lane, HAZARD, "read of unwritten shared memory at offset %u",
              at / GRANULE * GRANULE + first_lane(now.bytes & ~(uint32_t)g->written));
    if (how == ATOMIC_READ)
        return;
    if (races(w, &g->writer, now.bytes))
        fault_race(w, lane, at, "reads", &g->writer, "wrote");
    if (how == READ)
        note_read(g, w, now);
    if (how != ASYNC_READ)
        return;
    if (g->unfenced_era == b->proxy_fences + 1)
        fault(w, lane, HAZARD,
              "asynchronous read of shared offset %u, stored at PTX line %u with no fence.proxy.async since", at,
              g->writer.line);
    g->async_readers++;
}

INLINE void watch_write(warp *w, uint32_t lane, const block *b, uint32_t at, touch now, access how)
{
    granule *g = &b->shadow[at / GRANULE];
    g->written |= now.bytes;
    if (g->async_readers)
        fault(w, lane, HAZARD,
              "write to shared offset %u, which an asynchronous operation may still read: a wait is missing", at);
    if (how == ATOMIC_WRITE)
        return;
    if (races(w, &g->writer, now.bytes))
        fault_race(w, lane, at, "writes", &g->writer, "wrote");
    for (int i = 0; i < 2; i++)
        if (races(w, &g->readers[i], now.bytes))
            fault_race(w, lane, at, "writes", &g->readers[i], "read");
    note_touch(&g->writer, now);
    g->unfenced_era = how == WRITE ? b->proxy_fences + 1 : 0;
    if (how == ASYNC_WRITE)
        g->in_flight |= now.bytes;
}

uint8_t *shared_access(warp *w, uint32_t lane, shared_place place, uint32_t size, access how)
{
    uint32_t limit = w->cluster->launch->shared_bytes;
    if (place.offset > limit || size > limit - place.offset)
        fault(w, lane, BAD_ADDRESS, "out-of-bounds shared access: %u bytes at offset %d, and the block has %u", size,
              (int32_t)place.offset, limit);
    FOR_GRANULES (at, place, size) {
        const granule *g = &place.block->shadow[at / GRANULE];
        touch now = {w->clock[w->id], w->at->line, (uint16_t)w->id, bytes_in_granule(at, end)};
        if (g->in_flight & now.bytes)
            fault(w, lane, HAZARD,
                  "access to shared offset %u while the copy from PTX line %u is in flight: a wait is missing", at,
                  g->writer.line);
        if (how == WRITE || how == ATOMIC_WRITE || how == ASYNC_WRITE)
            watch_write(w, lane, place.block, at, now, how);
        else
            watch_read(w, lane, place.block, at, now, how);
    }
    return place.block->shared + place.offset;
}

void shared_write_lands(shared_place place, uint32_t size, const warp *writer, uint32_t epoch)
{
    FOR_GRANULES (at, place, size) {
        granule *g = &place.block->shadow[at / GRANULE];
        uint16_t bytes = bytes_in_granule(at, end);
        g->in_flight &= (uint16_t)~bytes;
        note_touch(&g->writer, (touch){epoch, g->writer.line, (uint16_t)writer->id, bytes});
    }
}

void shared_read_ends(shared_place place, uint32_t size, const warp *reader, uint32_t epoch, const instruction *origin)
{
    FOR_GRANULES (at, place, size) {
        granule *g = &place.block->shadow[at / GRANULE];
        g->async_readers--;
        note_read(g, reader, (touch){epoch, origin->line, (uint16_t)reader->id, bytes_in_granule(at, end)});
    }
}

uint8_t *any_access(warp *w, uint32_t lane, space where, uint64_t address, uint32_t size, access how)
{
    const launch *l = w->cluster->launch;
    bool write = how == WRITE || how == ATOMIC_WRITE;
    check_alignment(w, lane, address, size);
    if (where >= SHARED || (where == GENERIC && address - SHARED_WINDOW <= UINT32_MAX))
        return shared_access(w, lane, shared_locate(w, lane, where, address), size, how);
    if (where == GENERIC && address - PARAMETER_WINDOW <= UINT32_MAX)
        address -= PARAMETER_WINDOW;
    else if (where != PARAMETER)
        return global_access(w, lane, address, size, write);
    if (write || address > MAX_PARAMETER_BYTES || address + size > l->program->parameter_bytes)
        fault(w, lane, BAD_ADDRESS,
              "out-of-bounds parameter access: %u bytes at offset %" PRId64 " of %u, which are read-only", size,
              (int64_t)address, l->program->parameter_bytes);
    return l->parameters + address;
}
