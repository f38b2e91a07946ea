#include "inventory.h"

#include "cli/output.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_temporary(const char *name)
{
    return strncmp(name, NV4_TEMPORARY_PREFIX, strlen(NV4_TEMPORARY_PREFIX)) == 0;
}

static bool is_ours(const nv4_shelf *shelf, const char *name)
{
    if (is_temporary(name))
        return strlen(name) < NV4_FILE_NAME_CAPACITY;
    size_t digits = strspn(name, "0123456789abcdef");
    return digits == NV4_HASH_TEXT_CAPACITY - 1 && strcmp(name + digits, shelf->suffix) == 0;
}

static void examine(const nv4_cache *cache, nv4_entry *entry)
{
    if (is_temporary(entry->name)) {
        entry->kind = NV4_ENTRY_TEMPORARY;
    } else if (entry->shelf == &nv4_record_shelf) {
        entry->kind = NV4_ENTRY_RECORD;
        entry->state = nv4_record_file_read(cache, entry->name, &entry->record);
    } else if (entry->shelf == &nv4_shortcut_shelf) {
        entry->kind = NV4_ENTRY_SHORTCUT;
        entry->state = nv4_shortcut_read(cache, entry->name, &entry->shortcut);
    } else {
        entry->kind = NV4_ENTRY_KERNEL;
        entry->state = nv4_cubin_read(cache, entry->name, &entry->cubin);
        free(entry->cubin.bytes);
        entry->cubin.bytes = NULL;
    }
    if (entry->state != NV4_FILE_GOOD && entry->state != NV4_FILE_MISSING)
        entry->fault = nv4_needed(strdup(nvfp4_last_error()));
}

static void add_file(const nv4_cache *cache, const nv4_shelf *shelf, int folder, const char *name,
                     nv4_inventory *inventory)
{
    struct stat facts;
    /* Another process may have just removed it. */
    if (!is_ours(shelf, name) || fstatat(folder, name, &facts, 0) != 0)
        return;
    if (inventory->count == inventory->capacity) {
        inventory->capacity = 2 * inventory->capacity + 64;
        inventory->entries = nv4_needed(realloc(inventory->entries, inventory->capacity * sizeof(nv4_entry)));
    }
    nv4_entry *entry = &inventory->entries[inventory->count++];
    *entry = (nv4_entry){.shelf = shelf, .bytes = (uint64_t)facts.st_size, .used = facts.st_mtime};
    memcpy(entry->name, name, strlen(name) + 1);
    examine(cache, entry);
}

static nvfp4_status add_shelf(const nv4_cache *cache, const nv4_shelf *shelf, nv4_inventory *inventory)
{
    int folder NV4_CLEANUP(nv4_close) = -1;
    nv4_file_state state = nv4_shelf_open(cache, shelf, &folder);
    if (state != NV4_FILE_GOOD)
        return state == NV4_FILE_MISSING ? NVFP4_OK : NVFP4_ERROR_IO;
    DIR *listing = nv4_needed(fdopendir(folder));
    folder = -1; /* the listing owns it now */
    errno = 0;
    for (const struct dirent *file; (file = readdir(listing)); errno = 0)
        add_file(cache, shelf, dirfd(listing), file->d_name, inventory);
    int error = errno;
    closedir(listing);
    if (error)
        return nv4_fail(NVFP4_ERROR_IO, "cannot list %s/%s: %s", cache->folder, shelf->folder, strerror(error));
    return NVFP4_OK;
}

bool nv4_entry_is_good(const nv4_entry *entry, nv4_entry_kind kind)
{
    return entry->kind == kind && entry->state == NV4_FILE_GOOD;
}

int nv4_compare_sections(const nv4_record_key *a, const nv4_record_key *b)
{
    int order = strcmp(a->gpu ? a->gpu : "", b->gpu ? b->gpu : "");
    if (order == 0)
        order = strcmp(a->target, b->target);
    return order != 0 ? order : strcmp(a->features, b->features);
}

static int compare_entries(const void *left, const void *right)
{
    const nv4_entry *a = left;
    const nv4_entry *b = right;
    bool a_is_record = nv4_entry_is_good(a, NV4_ENTRY_RECORD);
    if (a_is_record != nv4_entry_is_good(b, NV4_ENTRY_RECORD))
        return a_is_record ? -1 : 1;
    if (!a_is_record)
        return strcmp(a->name, b->name);
    int order = nv4_compare_sections(&a->record.key, &b->record.key);
    return order != 0 ? order : strverscmp(a->record.key.problem, b->record.key.problem);
}

nvfp4_status nv4_inventory_take(const nv4_cache *cache, bool must_exist, nv4_inventory *inventory)
{
    *inventory = (nv4_inventory){0};
    if (!cache->folder)
        return nv4_refuse("there is no cache folder; name one with --cache-dir");
    if (must_exist && access(cache->folder, F_OK) != 0)
        return nv4_fail(NVFP4_ERROR_IO, "cannot open the cache folder %s: %s", cache->folder, strerror(errno));
    NV4_TRY(add_shelf(cache, &nv4_record_shelf, inventory));
    NV4_TRY(add_shelf(cache, &nv4_cubin_shelf, inventory));
    NV4_TRY(add_shelf(cache, &nv4_shortcut_shelf, inventory));
    if (inventory->entries)
        qsort(inventory->entries, inventory->count, sizeof *inventory->entries, compare_entries);
    return NVFP4_OK;
}

void nv4_inventory_free(nv4_inventory *inventory)
{
    for (size_t i = 0; i < inventory->count; i++) {
        free(inventory->entries[i].fault);
        nv4_text_free(&inventory->entries[i].record.text);
    }
    free(inventory->entries);
    *inventory = (nv4_inventory){0};
}

void nv4_inventory_remark(const nv4_cache *cache, const nv4_inventory *inventory)
{
    for (size_t i = 0; i < inventory->count; i++) {
        const nv4_entry *entry = &inventory->entries[i];
        if (entry->fault)
            fprintf(stderr, "skipped %s/%s/%s: %s\n", cache->folder, entry->shelf->folder, entry->name, entry->fault);
    }
}
