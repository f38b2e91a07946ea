/* Everything in a cache folder, read and checked. */
#ifndef NV4_TOOLS_CACHE_INVENTORY_H
#define NV4_TOOLS_CACHE_INVENTORY_H

#include "cache/cubins.h"
#include "cache/record_files.h"
#include "cache/shortcuts.h"

#include <time.h>

typedef enum nv4_entry_kind {
    NV4_ENTRY_RECORD,
    NV4_ENTRY_KERNEL,
    NV4_ENTRY_SHORTCUT,
    NV4_ENTRY_TEMPORARY
} nv4_entry_kind;

typedef struct nv4_entry {
    nv4_entry_kind kind;
    const nv4_shelf *shelf;
    char name[NV4_FILE_NAME_CAPACITY];
    uint64_t bytes;
    time_t used;
    nv4_file_state state;
    char *fault;            /* why, unless the state is good */
    nv4_record_file record; /* of a good record */
    nv4_cached_cubin cubin; /* of a good kernel, without its bytes */
    nv4_shortcut shortcut;
} nv4_entry;

/* Good records come first, sorted by their keys. Files that the library did not name are left out. */
typedef struct nv4_inventory {
    nv4_entry *entries;
    size_t count, capacity;
} nv4_inventory;

/* A folder that does not exist is empty, unless it `must_exist`. Free the inventory whatever the result. */
nvfp4_status nv4_inventory_take(const nv4_cache *cache, bool must_exist, nv4_inventory *inventory);
void nv4_inventory_free(nv4_inventory *inventory);

bool nv4_entry_is_good(const nv4_entry *entry, nv4_entry_kind kind);

/* Says on stderr which files cannot be used, and why. */
void nv4_inventory_remark(const nv4_cache *cache, const nv4_inventory *inventory);

/* Orders by GPU, target and features. */
int nv4_compare_sections(const nv4_record_key *a, const nv4_record_key *b);

#endif
