#include "cache/hash.h"

#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

static nv4_hash canonical(XXH128_hash_t value)
{
    XXH128_canonical_t digest;
    XXH128_canonicalFromHash(&digest, value);
    nv4_hash hash;
    memcpy(hash.bytes, digest.digest, sizeof hash.bytes);
    return hash;
}

nv4_hash nv4_hash_of(const void *bytes, size_t size)
{
    return canonical(XXH3_128bits(bytes, size));
}

nv4_hash nv4_hash_lines(const char *const *lines, int count)
{
    XXH3_state_t state = {0};
    XXH3_128bits_reset(&state);
    for (int i = 0; i < count; i++) {
        XXH3_128bits_update(&state, lines[i], strlen(lines[i]));
        XXH3_128bits_update(&state, "\n", 1);
    }
    return canonical(XXH3_128bits_digest(&state));
}

bool nv4_hash_equal(nv4_hash a, nv4_hash b)
{
    return memcmp(a.bytes, b.bytes, sizeof a.bytes) == 0;
}

void nv4_hash_format(nv4_hash hash, char text[NV4_HASH_TEXT_CAPACITY])
{
    static const char digits[] = "0123456789abcdef";
    for (size_t i = 0; i < sizeof hash.bytes; i++) {
        *text++ = digits[hash.bytes[i] >> 4];
        *text++ = digits[hash.bytes[i] & 15];
    }
    *text = '\0';
}

static nv4_map_item **bucket_of(const nv4_map *map, nv4_hash key)
{
    size_t bits;
    memcpy(&bits, key.bytes, sizeof bits);
    return &map->buckets[bits & (map->bucket_count - 1)];
}

void *nv4_map_find(const nv4_map *map, nv4_hash key)
{
    nv4_map_item *item = map->buckets ? *bucket_of(map, key) : NULL;
    while (item && !nv4_hash_equal(item->key, key))
        item = item->next;
    return item;
}

static void link_item(nv4_map *map, nv4_map_item *item)
{
    nv4_map_item **bucket = bucket_of(map, item->key);
    item->next = *bucket;
    *bucket = item;
    map->item_count++;
}

static nvfp4_status grow(nv4_map *map)
{
    nv4_map grown = {.bucket_count = map->bucket_count ? 2 * map->bucket_count : 64};
    grown.buckets = (nv4_map_item **)calloc(grown.bucket_count, sizeof(nv4_map_item *));
    if (!grown.buckets)
        return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for a map of %zu entries", grown.bucket_count);
    for (size_t i = 0; i < map->bucket_count; i++)
        while (map->buckets[i]) {
            nv4_map_item *item = map->buckets[i];
            map->buckets[i] = item->next;
            link_item(&grown, item);
        }
    free((void *)map->buckets);
    *map = grown;
    return NVFP4_OK;
}

nvfp4_status nv4_map_add(nv4_map *map, nv4_map_item *item)
{
    if (map->item_count == map->bucket_count)
        NV4_TRY(grow(map));
    link_item(map, item);
    return NVFP4_OK;
}

void nv4_map_remove(nv4_map *map, nv4_map_item *item)
{
    nv4_map_item **link = bucket_of(map, item->key);
    while (*link != item)
        link = &(*link)->next;
    *link = item->next;
    map->item_count--;
}

void nv4_map_clear(nv4_map *map, void (*free_item)(void *item))
{
    for (size_t i = 0; i < map->bucket_count; i++)
        while (map->buckets[i]) {
            nv4_map_item *item = map->buckets[i];
            map->buckets[i] = item->next;
            free_item(item);
        }
    free((void *)map->buckets);
    *map = (nv4_map){0};
}
