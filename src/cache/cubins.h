/* Cubins on disk, each under the hash of what it was compiled from. */
#ifndef NV4_CACHE_CUBINS_H
#define NV4_CACHE_CUBINS_H

#include "cache/files.h"

typedef struct nv4_cached_cubin {
    nv4_hash key;
    void *bytes; /* free() it */
    size_t size;
    nvfp4_compiler compiler;
    int compiler_version;
    char target[16], name[72]; /* only for listing */
} nv4_cached_cubin;

extern const nv4_shelf nv4_cubin_shelf;

/* Anything but a sound file is a miss, and is logged. */
bool nv4_cubin_find(nv4_cache *cache, nv4_hash key, nv4_cached_cubin *cubin);

/* False if it was not written. A file in a later format is left alone. */
bool nv4_cubin_store(nv4_cache *cache, const nv4_cached_cubin *cubin);

/* Reads a file by name, without logging or marking it as used. Only a good one has bytes. */
nv4_file_state nv4_cubin_read(const nv4_cache *cache, const char *name, nv4_cached_cubin *cubin);

#endif
