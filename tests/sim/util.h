/* Small helpers. The simulator is for tests, so it aborts when the host runs out of memory. */
#ifndef SIM_UTIL_H
#define SIM_UTIL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF(text, first) __attribute__((format(printf, text, first)))
#define EXPORT __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))

enum { MESSAGE_SIZE = 4096 };

static inline void *checked(void *memory)
{
    if (!memory)
        abort();
    return memory;
}

static inline void *zeroed(size_t count, size_t size)
{
    return checked(calloc(count ? count : 1, size));
}

#define LIST(type)              \
    struct {                    \
        type *items;            \
        size_t count, capacity; \
    }

static inline void *list_grow(void *items, size_t count, size_t *capacity, size_t size)
{
    if (count < *capacity)
        return items;
    *capacity = count ? 2 * count : 8;
    return checked(realloc(items, *capacity * size));
}

/* Adds an uninitialised item and gives its address. */
#define APPEND(list)                                                                                           \
    ((list).items =                                                                                            \
         list_grow((void *)(list).items, (list).count, &(list).capacity, sizeof(__typeof__((list).items[0]))), \
     &(list).items[(list).count++])

#define DROP_FIRST(list, n)                                                                                  \
    do {                                                                                                     \
        size_t dropped = (n);                                                                                \
        if (dropped)                                                                                         \
            memmove((list).items, (list).items + dropped, ((list).count -= dropped) * sizeof *(list).items); \
    } while (0)

static inline uint64_t scramble(uint64_t x)
{
    x = (x ^ x >> 32) * 0x9E3779B97F4A7C15u;
    x = (x ^ x >> 29) * 0xD6E8FEB86659FD93u;
    return x ^ x >> 32;
}

static inline uint32_t hash_bytes(const char *bytes, size_t size)
{
    uint32_t hash = 5381;
    for (size_t i = 0; i < size; i++)
        hash = hash * 33 + (unsigned char)bytes[i];
    return hash;
}

static inline uint64_t align_up(uint64_t value, uint64_t step)
{
    return (value + step - 1) / step * step;
}

#endif
