/* The commands that look after a cache folder. Each prints its result to `out`, and remarks to stderr. */
#ifndef NV4_TOOLS_CACHE_COMMANDS_H
#define NV4_TOOLS_CACHE_COMMANDS_H

#include "cache/cache.h"

#include <stdio.h>

nvfp4_status nv4_cache_list(nv4_cache *cache, bool json, FILE *out);

/* NVFP4_ERROR_IO if a file is damaged. Changes nothing. */
nvfp4_status nv4_cache_verify(nv4_cache *cache, FILE *out);

/* Each limit is as typed ("500M", "30d"), or NULL. Removes cubins, never records. */
nvfp4_status nv4_cache_prune(nv4_cache *cache, const char *max_size, const char *max_age, FILE *out);

/* `from` is another cache folder, or a file of exported records. The faster of two records stays. */
nvfp4_status nv4_cache_merge(nv4_cache *cache, const char *from, bool trust_shared, FILE *out);

/* The timed records, sorted, in the form that cache/ holds. */
nvfp4_status nv4_cache_export(nv4_cache *cache, FILE *out);

#endif
