/* Global memory. Device addresses are not valid on the host, are never reused, and have wide gaps between them. */
#ifndef SIM_MACHINE_MEMORY_H
#define SIM_MACHINE_MEMORY_H

#include "util.h"

typedef struct allocation {
    uint64_t address;
    size_t size;
    uint8_t *bytes;
    int device;
    const void *owner;
} allocation;

/* 0 if the host cannot map it. */
uint64_t memory_allocate(size_t size, int device, const void *owner);
void memory_free(const allocation *a);
/* These pointers last until the next allocation or free. NULL past the last. */
const allocation *memory_at(size_t index);
const allocation *memory_find(uint64_t address, size_t size);
/* Says where an address lies with respect to the nearest allocation. */
void memory_describe(uint64_t address, char *text, size_t capacity);

static inline bool allocation_holds(const allocation *a, uint64_t address, size_t size)
{
    return address - a->address < a->size && size <= a->size - (address - a->address);
}

/* The bytes that a kernel wrote. It forgets what does not fit in a few tens of MiB. */
typedef struct byte_set {
    struct byte_line *lines;
    size_t count, capacity;
} byte_set;

void byte_set_add(byte_set *set, uint64_t address, size_t size);
void byte_set_merge(byte_set *set, const byte_set *other);
bool byte_set_overlaps(const byte_set *set, uint64_t address, size_t size);
void byte_set_clear(byte_set *set);

#endif
