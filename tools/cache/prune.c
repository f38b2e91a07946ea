#include "commands.h"
#include "inventory.h"

#include "base/arith.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A younger temporary file may still have a writer. */
enum { ABANDONED_SECONDS = 3600 };

typedef struct unit {
    const char *suffix;
    double factor;
} unit;

static const unit size_units[] = {
    {"", 1},         {"b", 1},      {"k", 0x1p10},  {"kb", 0x1p10},  {"kib", 0x1p10}, {"m", 0x1p20},  {"mb", 0x1p20},
    {"mib", 0x1p20}, {"g", 0x1p30}, {"gb", 0x1p30}, {"gib", 0x1p30}, {"t", 0x1p40},   {"tb", 0x1p40}, {"tib", 0x1p40},
};
static const unit age_units[] = {{"h", 3600}, {"d", 86400}, {"w", 604800}};

static bool parse_quantity(const char *text, const unit *units, int unit_count, double *quantity)
{
    char *end = NULL;
    double number = strtod(text, &end);
    if (end == text || end != text + strspn(text, "0123456789."))
        return false;
    for (int i = 0; i < unit_count; i++)
        if (strcasecmp(end, units[i].suffix) == 0) {
            *quantity = number * units[i].factor;
            return true;
        }
    return false;
}

typedef struct pruning {
    double max_bytes, max_seconds;
    time_t now;
    uint64_t kernel_bytes, freed_bytes;
    size_t removed;
} pruning;

static bool is_litter(const pruning *p, const nv4_entry *entry)
{
    if (entry->kind == NV4_ENTRY_TEMPORARY)
        return difftime(p->now, entry->used) > ABANDONED_SECONDS;
    return entry->kind != NV4_ENTRY_RECORD && entry->state == NV4_FILE_DAMAGED;
}

static bool is_over_limit(const pruning *p, const nv4_entry *entry)
{
    return nv4_entry_is_good(entry, NV4_ENTRY_KERNEL) &&
           ((double)p->kernel_bytes > p->max_bytes || difftime(p->now, entry->used) > p->max_seconds);
}

static bool leads_nowhere(const nv4_cache *cache, const nv4_entry *entry)
{
    int folder NV4_CLEANUP(nv4_close) = -1;
    if (!nv4_entry_is_good(entry, NV4_ENTRY_SHORTCUT))
        return false;
    if (nv4_shelf_open(cache, &nv4_cubin_shelf, &folder) != NV4_FILE_GOOD)
        return true;
    char name[NV4_FILE_NAME_CAPACITY];
    nv4_shelf_name(&nv4_cubin_shelf, entry->shortcut.key, name);
    return faccessat(folder, name, F_OK, 0) != 0;
}

static nvfp4_status remove_entry(const nv4_cache *cache, const nv4_entry *entry, pruning *p)
{
    int folder NV4_CLEANUP(nv4_close) = -1;
    nv4_file_state state = nv4_shelf_open(cache, entry->shelf, &folder);
    if (state != NV4_FILE_GOOD)
        return state == NV4_FILE_MISSING ? NVFP4_OK : NVFP4_ERROR_IO;
    if (unlinkat(folder, entry->name, 0) != 0 && errno != ENOENT)
        return nv4_fail(NVFP4_ERROR_IO, "cannot remove %s/%s/%s: %s", cache->folder, entry->shelf->folder, entry->name,
                        strerror(errno));
    p->removed++;
    p->freed_bytes += entry->bytes;
    if (nv4_entry_is_good(entry, NV4_ENTRY_KERNEL))
        p->kernel_bytes -= entry->bytes;
    return NVFP4_OK;
}

static int oldest_first(const void *left, const void *right)
{
    const nv4_entry *a = left;
    const nv4_entry *b = right;
    if (a->used != b->used)
        return a->used < b->used ? -1 : 1;
    return strcmp(a->name, b->name);
}

static nvfp4_status prune(const nv4_cache *cache, nv4_inventory *inventory, pruning *p)
{
    if (!inventory->entries)
        return NVFP4_OK;
    qsort(inventory->entries, inventory->count, sizeof *inventory->entries, oldest_first);
    const nv4_entry *end = inventory->entries + inventory->count;
    for (const nv4_entry *entry = inventory->entries; entry < end; entry++)
        if (nv4_entry_is_good(entry, NV4_ENTRY_KERNEL))
            p->kernel_bytes += entry->bytes;
    for (const nv4_entry *entry = inventory->entries; entry < end; entry++)
        if (is_litter(p, entry) || is_over_limit(p, entry))
            NV4_TRY(remove_entry(cache, entry, p));
    for (const nv4_entry *entry = inventory->entries; entry < end; entry++)
        if (leads_nowhere(cache, entry))
            NV4_TRY(remove_entry(cache, entry, p));
    return NVFP4_OK;
}

nvfp4_status nv4_cache_prune(nv4_cache *cache, const char *max_size, const char *max_age, FILE *out)
{
    pruning p = {.max_bytes = HUGE_VAL, .max_seconds = HUGE_VAL, .now = time(NULL)};
    if (max_size && !parse_quantity(max_size, size_units, NV4_COUNT(size_units), &p.max_bytes))
        return nv4_refuse("--max-size is \"%s\"; it must be a number of bytes, or one that ends in K, M, G or T",
                          max_size);
    if (max_age && !parse_quantity(max_age, age_units, NV4_COUNT(age_units), &p.max_seconds))
        return nv4_refuse("--max-age is \"%s\"; it must be a number that ends in h, d or w, such as 30d", max_age);
    nv4_inventory inventory NV4_CLEANUP(nv4_inventory_free) = {0};
    NV4_TRY(nv4_inventory_take(cache, false, &inventory));
    NV4_TRY(prune(cache, &inventory, &p));
    fprintf(out, "%s: removed %zu file%s (%llu KiB); %llu KiB of kernels remain\n", cache->folder, p.removed,
            p.removed == 1 ? "" : "s", (unsigned long long)(p.freed_bytes + 1023) / 1024,
            (unsigned long long)(p.kernel_bytes + 1023) / 1024);
    return NVFP4_OK;
}
