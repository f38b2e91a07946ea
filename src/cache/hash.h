/* XXH3-128, and a map keyed by it. */
#ifndef NV4_CACHE_HASH_H
#define NV4_CACHE_HASH_H

#include "base/error.h"

#include <stdbool.h>

/* In xxHash's canonical order, so its hex is what `xxhsum -H2` prints. */
typedef struct nv4_hash {
    unsigned char bytes[16];
} nv4_hash;

enum { NV4_HASH_TEXT_CAPACITY = 33 };

nv4_hash nv4_hash_of(const void *bytes, size_t size);
/* The hash of the strings, each followed by a newline. */
nv4_hash nv4_hash_lines(const char *const *lines, int count);
bool nv4_hash_equal(nv4_hash a, nv4_hash b);
void nv4_hash_format(nv4_hash hash, char text[NV4_HASH_TEXT_CAPACITY]);

/* A tree of <search.h>, whose items each start with their nv4_hash. Start from NULL. The caller locks. */
typedef void *nv4_map;

void *nv4_map_find(const nv4_map *map, nv4_hash key);
/* Adds a copy, to free() once it is taken out, and returns it. The key must be new. NULL if memory ran out. */
void *nv4_map_add(nv4_map *map, const void *item, size_t size);
void nv4_map_remove(nv4_map *map, nv4_hash key);
/* Takes out any one item. NULL if there is none. */
void *nv4_map_pop(nv4_map *map);

#endif
