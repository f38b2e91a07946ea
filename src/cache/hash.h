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

/* The first member of whatever a map holds. */
typedef struct nv4_map_item {
    nv4_hash key;
    struct nv4_map_item *next;
} nv4_map_item;

/* Start from {0}. The caller locks. */
typedef struct nv4_map {
    nv4_map_item **buckets;
    size_t bucket_count, item_count;
} nv4_map;

void *nv4_map_find(const nv4_map *map, nv4_hash key);
/* The key must be new. */
nvfp4_status nv4_map_add(nv4_map *map, nv4_map_item *item);
void nv4_map_remove(nv4_map *map, nv4_map_item *item);
void nv4_map_clear(nv4_map *map, void (*free_item)(void *item));

#endif
