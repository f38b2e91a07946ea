/* Tuning records, as text. jit/choice.h turns them into variants. */
#ifndef NV4_CACHE_RECORDS_H
#define NV4_CACHE_RECORDS_H

#include "cache/cache.h"
#include "cache/hash.h"

enum { NV4_RECORD_VARIANT_CAPACITY = 256 };

typedef struct nv4_record_key {
    const char *gpu;      /* "NVIDIA H100 80GB HBM3". NULL: untimed, for any GPU of the target */
    const char *target;   /* "sm_90a" */
    const char *features; /* "sm_90a", or an older target */
    const char *problem;
} nv4_record_key;

typedef struct nv4_record {
    char variant[NV4_RECORD_VARIANT_CAPACITY];
    double microseconds;               /* 0 if untimed */
    char code[NV4_HASH_TEXT_CAPACITY]; /* of the kernels that were checked; "" unless the family is unproven */
} nv4_record;

bool nv4_record_find(nv4_cache *cache, const nv4_record_key *key, nv4_record *record);

/* With a NULL gpu, `index` counts through the GPUs that have the rest of the key. Otherwise it is 0. */
bool nv4_record_find_shipped(nv4_cache *cache, const nv4_record_key *key, int index, nv4_record *record);

/* Replaces any record with that key. If the folder cannot take it, it lasts as long as `cache`. */
nvfp4_status nv4_record_store(nv4_cache *cache, const nv4_record_key *key, const nv4_record *record);

/* Keeps a copy of a stored record under a name that no lookup finds, before it is replaced. */
void nv4_record_set_aside(nv4_cache *cache, const nv4_record_key *key);

#endif
