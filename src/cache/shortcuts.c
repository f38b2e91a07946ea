#include "cache/shortcuts.h"

#include <string.h>

/* The folder's name holds the format's version. */
const nv4_shelf nv4_shortcut_shelf = {"shortcuts-1", ".key", 64};

typedef struct shortcut_file {
    nv4_shortcut shortcut;
    nv4_hash checksum;
} shortcut_file;

nv4_file_state nv4_shortcut_read(const nv4_cache *cache, const char *name, nv4_shortcut *shortcut)
{
    nv4_text bytes NV4_CLEANUP(nv4_text_free) = {0};
    nv4_file_state state = nv4_shelf_read(cache, &nv4_shortcut_shelf, name, false, &bytes);
    if (state != NV4_FILE_GOOD)
        return state;
    shortcut_file file;
    if (bytes.length != sizeof file)
        return nv4_file_fault(NV4_FILE_DAMAGED, "it has %zu bytes in place of %zu", bytes.length, sizeof file);
    memcpy(&file, bytes.data, sizeof file);
    char proper_name[NV4_FILE_NAME_CAPACITY];
    nv4_shelf_name(&nv4_shortcut_shelf, file.shortcut.inputs, proper_name);
    if (!nv4_hash_equal(file.checksum, nv4_hash_of(&file.shortcut, sizeof file.shortcut)) ||
        strcmp(name, proper_name) != 0)
        return nv4_file_fault(NV4_FILE_DAMAGED, "its checksum or its name is wrong");
    *shortcut = file.shortcut;
    return NV4_FILE_GOOD;
}

bool nv4_shortcut_find(const nv4_cache *cache, nv4_hash inputs, nv4_hash *key)
{
    char name[NV4_FILE_NAME_CAPACITY];
    nv4_shelf_name(&nv4_shortcut_shelf, inputs, name);
    nv4_shortcut shortcut = {0};
    bool found = nv4_shortcut_read(cache, name, &shortcut) == NV4_FILE_GOOD;
    *key = shortcut.key;
    return found;
}

void nv4_shortcut_store(nv4_cache *cache, nv4_shortcut shortcut)
{
    nv4_hash known;
    if (nv4_shortcut_find(cache, shortcut.inputs, &known) && nv4_hash_equal(known, shortcut.key))
        return;
    char name[NV4_FILE_NAME_CAPACITY];
    nv4_shelf_name(&nv4_shortcut_shelf, shortcut.inputs, name);
    shortcut_file file = {shortcut, nv4_hash_of(&shortcut, sizeof shortcut)};
    nv4_shelf_try_write(cache, &nv4_shortcut_shelf, name, &(nv4_text){.data = (char *)&file, .length = sizeof file},
                        false);
}
