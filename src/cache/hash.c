#include "cache/hash.h"

#include <search.h>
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

static int compare_keys(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(nv4_hash));
}

void *nv4_map_find(const nv4_map *map, nv4_hash key)
{
    void **node = tfind(&key, map, compare_keys);
    return node ? *node : NULL;
}

void *nv4_map_add(nv4_map *map, const void *item, size_t size)
{
    void *copy = malloc(size);
    if (copy && tsearch(memcpy(copy, item, size), map, compare_keys))
        return copy;
    free(copy);
    return NULL;
}

void nv4_map_remove(nv4_map *map, nv4_hash key)
{
    tdelete(&key, map, compare_keys);
}

void *nv4_map_pop(nv4_map *map)
{
    nv4_hash *item = *map ? *(nv4_hash **)*map : NULL;
    if (item)
        nv4_map_remove(map, *item);
    return item;
}
