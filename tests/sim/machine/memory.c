#include "machine/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>

enum { GARBAGE_LIMIT = 4 << 20, LINE_BYTES = 64, MAX_LINES = 1 << 20 };

static LIST(allocation) allocations; /* in rising order */

/* Each allocation straddles a multiple of 4 GiB, which shows address arithmetic that drops a carry. */
static uint64_t next_boundary = 1ull << 48;

uint64_t memory_allocate(size_t size, int device, const void *owner)
{
    uint8_t *bytes;
    if (size <= GARBAGE_LIMIT) {
        bytes = malloc(size);
        if (!bytes)
            return 0;
        memset(bytes, 0xFF, size); /* NaN in every format that has one */
    } else {
        bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (bytes == MAP_FAILED)
            return 0;
    }
    uint64_t address = next_boundary - 512;
    next_boundary += align_up(size, 1ull << 32) + (2ull << 32);
    *APPEND(allocations) = (allocation){address, size, bytes, device, owner};
    return address;
}

void memory_free(const allocation *a)
{
    if (a->size <= GARBAGE_LIMIT)
        free(a->bytes);
    else
        munmap(a->bytes, a->size);
    size_t index = (size_t)(a - allocations.items);
    memmove(&allocations.items[index], a + 1, (--allocations.count - index) * sizeof *a);
}

const allocation *memory_at(size_t index)
{
    return index < allocations.count ? &allocations.items[index] : NULL;
}

static size_t count_starting_by(uint64_t address)
{
    size_t low = 0, high = allocations.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (allocations.items[middle].address <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const allocation *memory_find(uint64_t address, size_t size)
{
    const allocation *a = memory_at(count_starting_by(address) - 1);
    return a && allocation_holds(a, address, size) ? a : NULL;
}

void memory_describe(uint64_t address, char *text, size_t capacity)
{
    size_t index = count_starting_by(address);
    const allocation *a = memory_at(index - 1), *above = memory_at(index);
    if (!a || (above && !allocation_holds(a, address, 1) && above->address - address < address - a->address - a->size))
        a = above;
    if (a)
        snprintf(text, capacity, "offset %" PRId64 " of the nearest allocation, which has %zu bytes at 0x%" PRIx64,
                 (int64_t)(address - a->address), a->size, a->address);
    else
        snprintf(text, capacity, "nothing is allocated");
}

typedef struct byte_line {
    uint64_t number, bytes;
} byte_line;

static byte_line *find_line(const byte_set *set, uint64_t number)
{
    size_t index = scramble(number) & (set->capacity - 1);
    while (set->lines[index].number && set->lines[index].number != number)
        index = (index + 1) & (set->capacity - 1);
    return &set->lines[index];
}

static void grow(byte_set *set)
{
    byte_set old = *set;
    set->capacity = old.capacity ? 4 * old.capacity : 128;
    set->lines = zeroed(set->capacity, sizeof *set->lines);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.lines[i].number)
            *find_line(set, old.lines[i].number) = old.lines[i];
    free(old.lines);
}

static uint64_t bytes_in_line(uint64_t address, uint64_t end)
{
    uint64_t run = end - address >= LINE_BYTES ? UINT64_MAX : (1ull << (end - address)) - 1;
    return run << address % LINE_BYTES;
}

static void add_line(byte_set *set, byte_line added)
{
    if (set->count >= MAX_LINES)
        return;
    if (2 * set->count >= set->capacity)
        grow(set);
    byte_line *line = find_line(set, added.number);
    set->count += !line->number;
    line->number = added.number;
    line->bytes |= added.bytes;
}

void byte_set_add(byte_set *set, uint64_t address, size_t size)
{
    for (uint64_t end = address + size; address < end; address = (address | (LINE_BYTES - 1)) + 1)
        add_line(set, (byte_line){.number = address / LINE_BYTES, .bytes = bytes_in_line(address, end)});
}

void byte_set_merge(byte_set *set, const byte_set *other)
{
    for (size_t i = 0; i < other->capacity; i++)
        if (other->lines[i].number)
            add_line(set, other->lines[i]);
}

bool byte_set_overlaps(const byte_set *set, uint64_t address, size_t size)
{
    for (uint64_t end = address + size; address < end && set->count; address = (address | (LINE_BYTES - 1)) + 1)
        if (find_line(set, address / LINE_BYTES)->bytes & bytes_in_line(address, end))
            return true;
    return false;
}

void byte_set_clear(byte_set *set)
{
    free(set->lines);
    *set = (byte_set){0};
}
