/* Checked access to each state space. Every function faults rather than fail. */
#ifndef SIM_MACHINE_ACCESS_H
#define SIM_MACHINE_ACCESS_H

#include "machine/machine.h"

typedef enum space { GENERIC, GLOBAL, PARAMETER, SHARED, SHARED_CLUSTER } space;

typedef enum access {
    READ,
    WRITE,
    ATOMIC_READ, /* these two race with nothing */
    ATOMIC_WRITE,
    INSPECT,     /* a read that later writes need not be ordered after */
    ASYNC_READ,  /* lasts until shared_read_ends */
    ASYNC_WRITE, /* lasts until shared_write_lands */
} access;

typedef struct shared_place {
    block *block;
    uint32_t offset;
} shared_place;

void fault_misaligned(const warp *w, uint32_t lane, uint64_t address, uint32_t alignment);

INLINE void check_alignment(const warp *w, uint32_t lane, uint64_t address, uint32_t alignment)
{
    if (address & (alignment - 1))
        fault_misaligned(w, lane, address, alignment);
}

uint8_t *global_access(warp *w, uint32_t lane, uint64_t address, size_t size, bool write);
/* The access must be aligned to its size. */
uint8_t *any_access(warp *w, uint32_t lane, space where, uint64_t address, uint32_t size, access how);

shared_place shared_locate(const warp *w, uint32_t lane, space where, uint64_t address);
/* The same offset in another block of the cluster. */
shared_place shared_in_rank(const warp *w, uint32_t lane, uint32_t rank, uint32_t offset);
uint8_t *shared_access(warp *w, uint32_t lane, shared_place place, uint32_t size, access how);
void shared_write_lands(shared_place place, uint32_t size, const warp *writer, uint32_t epoch);
void shared_read_ends(shared_place place, uint32_t size, const warp *reader, uint32_t epoch, const instruction *origin);
size_t shadow_bytes(uint32_t shared_bytes);

/* Where a 16-byte chunk lies under a swizzle of 32, 64 or 128 bytes, or of 0 for none (PTX ISA, "Swizzling Modes"). */
INLINE uint32_t swizzled(uint32_t address, uint32_t span)
{
    return span ? address ^ (address >> 3 & (span - 16)) : address;
}

mbarrier *mbarrier_find(warp *w, uint32_t lane, shared_place place);
/* Adds to the arrivals and the bytes that the phase still needs, and completes it if that leaves none. */
void mbarrier_adjust(const warp *w, mbarrier *barrier, int32_t arrivals, int32_t bytes);
/* Queues the work, and orders whoever sees it complete after what the warp has done. */
void mbarrier_defer(warp *w, mbarrier *barrier, completion work);

#endif
