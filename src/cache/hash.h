/* XXH3-128, and a table keyed by it. */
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

/* The first member of whatever a table holds. */
typedef struct nv4_table_item {
    nv4_hash key;
    struct nv4_table_item *next;
} nv4_table_item;

/* Start from {0}. The caller locks. */
typedef struct nv4_table {
    nv4_table_item **buckets;
    size_t bucket_count, item_count;
} nv4_table;

void *nv4_table_find(const nv4_table *table, nv4_hash key);
/* The key must be new. */
nvfp4_status nv4_table_add(nv4_table *table, nv4_table_item *item);
void nv4_table_remove(nv4_table *table, nv4_table_item *item);
void nv4_table_clear(nv4_table *table, void (*free_item)(void *item));

#endif
