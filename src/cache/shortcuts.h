/* A shortcut gives a cubin's key from the inputs of its template, which saves rendering it.
 * Losing one costs only that time, so nothing here warns. */
#ifndef NV4_CACHE_SHORTCUTS_H
#define NV4_CACHE_SHORTCUTS_H

#include "cache/files.h"

typedef struct nv4_shortcut {
    nv4_hash inputs, key;
} nv4_shortcut;

extern const nv4_shelf nv4_shortcut_shelf;

bool nv4_shortcut_find(const nv4_cache *cache, nv4_hash inputs, nv4_hash *key);
/* Writes nothing if it is there already. */
void nv4_shortcut_store(nv4_cache *cache, nv4_shortcut shortcut);

nv4_file_state nv4_shortcut_read(const nv4_cache *cache, const char *name, nv4_shortcut *shortcut);

#endif
