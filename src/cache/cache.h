/* A cache folder. Nothing that is in it, or wrong with it, can stop a run. docs/cache.md has the formats. */
#ifndef NV4_CACHE_CACHE_H
#define NV4_CACHE_CACHE_H

#include "base/log.h"

#include <stdbool.h>

/* Threads and processes may share a folder. */
typedef struct nv4_cache nv4_cache;

/* `folder` is as nvfp4_context_options.cache_dir. It is made at the first write. `log` may be NULL. */
nvfp4_status nv4_cache_open(const char *folder, bool trust_shared, const nv4_log *log, nv4_cache **cache);
void nv4_cache_close(nv4_cache *cache);

/* An absolute path, or NULL for memory only. */
const char *nv4_cache_folder(const nv4_cache *cache);

/* Makes the folder and tries a write, for callers whose whole purpose is to fill it. */
nvfp4_status nv4_cache_check_writable(nv4_cache *cache);

/* How many cubins and records could not be written to the folder. */
uint64_t nv4_cache_failed_writes(const nv4_cache *cache);

#endif
