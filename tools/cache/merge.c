#include "commands.h"
#include "inventory.h"

#include "cache/record_text.h"
#include "cli/output.h"
#include "cli/text_file.h"
#include "jit/choice.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { EXPORTED_DECIMALS = 3 };

typedef struct merging {
    nv4_cache *cache;
    size_t records, kernels, already_there;
} merging;

static bool is_faster(const nv4_record *record, const nv4_record *than)
{
    return record->microseconds > 0 && (than->microseconds == 0 || record->microseconds < than->microseconds);
}

static nvfp4_status fail_to_store(const merging *m)
{
    return nv4_fail(NVFP4_ERROR_IO, "cannot merge into %s: %s", m->cache->folder, nvfp4_last_error());
}

static nvfp4_status merge_record(void *user, const nv4_record_key *key, const nv4_record *record)
{
    merging *m = user;
    nv4_record old;
    if (nv4_record_find(m->cache, key, &old)) {
        /* However fast, an outdated record must not keep out one that can be used. */
        bool old_is_outdated = nv4_record_is_outdated(key, &old);
        bool replaces =
            old_is_outdated == nv4_record_is_outdated(key, record) ? is_faster(record, &old) : old_is_outdated;
        if (!replaces) {
            m->already_there++;
            return NVFP4_OK;
        }
        if (old_is_outdated)
            nv4_record_set_aside(m->cache, key);
    }
    if (!nv4_record_file_write(m->cache, key, record))
        return fail_to_store(m);
    m->records++;
    return NVFP4_OK;
}

static nvfp4_status merge_kernel(merging *m, const nv4_cache *source, const char *name)
{
    nv4_cached_cubin cubin;
    nv4_file_state state = nv4_cubin_read(m->cache, name, &cubin);
    free(cubin.bytes);
    if (state == NV4_FILE_GOOD || state == NV4_FILE_NEWER) {
        m->already_there++;
        return NVFP4_OK;
    }
    if (nv4_cubin_read(source, name, &cubin) != NV4_FILE_GOOD)
        return nv4_fail(NVFP4_ERROR_IO, "%s in %s changed during the merge; run it again", name, source->folder);
    bool written = nv4_cubin_store(m->cache, &cubin);
    free(cubin.bytes);
    m->kernels += written;
    return written ? NVFP4_OK : fail_to_store(m);
}

static nvfp4_status merge_cache(merging *m, const nv4_cache *source)
{
    nv4_inventory inventory NV4_CLEANUP(nv4_inventory_free) = {0};
    NV4_TRY(nv4_inventory_take(source, true, &inventory));
    if (inventory.count == 0)
        fprintf(stderr, "%s holds no stored records or kernels; to merge exported records, name their file\n",
                source->folder);
    nv4_inventory_remark(source, &inventory);
    NV4_TRY(nv4_cache_check_writable(m->cache));
    /* Kernels first, so that a cache-only reader never finds a record without them. */
    for (size_t i = 0; i < inventory.count; i++) {
        if (nv4_entry_is_good(&inventory.entries[i], NV4_ENTRY_KERNEL))
            NV4_TRY(merge_kernel(m, source, inventory.entries[i].name));
        if (nv4_entry_is_good(&inventory.entries[i], NV4_ENTRY_SHORTCUT))
            nv4_shortcut_store(m->cache, inventory.entries[i].shortcut);
    }
    for (size_t i = 0; i < inventory.count; i++)
        if (nv4_entry_is_good(&inventory.entries[i], NV4_ENTRY_RECORD))
            NV4_TRY(merge_record(m, &inventory.entries[i].record.key, &inventory.entries[i].record.record));
    return NVFP4_OK;
}

static nvfp4_status merge_folder(merging *m, const char *from, bool trust_shared)
{
    nv4_cache *source = NULL;
    NV4_TRY(nv4_cache_open(from, trust_shared, NULL, &source));
    nvfp4_status status = merge_cache(m, source);
    nv4_cache_close(source);
    return status;
}

/* A cut inside the last time would pass for a faster record. A cut anywhere else in a record does not parse. */
static bool ends_inside_a_time(const char *text)
{
    const char *end = text + strlen(text), *number = end, *line = strrchr(text, '\n');
    while (number > text && strchr("0123456789.", number[-1]))
        number--;
    const char *point = strchr(number, '.');
    bool is_a_word = line && number < end && strchr(" \t", number[-1]);
    return is_a_word && !strchr(line, '#') && (!point || strlen(point + 1) < EXPORTED_DECIMALS);
}

/* The whole file is checked before any of it is stored. */
static nvfp4_status read_export(const char *path, nv4_text *text)
{
    NV4_TRY(nv4_text_read(path, text));
    if (ends_inside_a_time(text->data))
        return nv4_refuse("its last time may be cut short; if it is whole, end the file with a newline");
    char *copy NV4_FREED = nv4_needed(strdup(text->data));
    return nv4_records_parse(copy, NULL, NULL);
}

static nvfp4_status merge_export(merging *m, const char *path)
{
    nv4_text text NV4_CLEANUP(nv4_text_free) = {0};
    NV4_TRY_IN(read_export(path, &text), "cannot merge %s", path);
    NV4_TRY(nv4_cache_check_writable(m->cache));
    return nv4_records_parse(text.data, merge_record, m);
}

nvfp4_status nv4_cache_merge(nv4_cache *cache, const char *from, bool trust_shared, FILE *out)
{
    struct stat facts;
    if (stat(from, &facts) != 0)
        return nv4_fail(NVFP4_ERROR_IO, "cannot merge \"%s\": %s; name a cache folder or a file of exported records",
                        from, strerror(errno));
    merging m = {.cache = cache};
    NV4_TRY(S_ISDIR(facts.st_mode) ? merge_folder(&m, from, trust_shared) : merge_export(&m, from));
    fprintf(out, "%s: merged %zu record%s and %zu kernel%s; %zu already there\n", from, m.records,
            m.records == 1 ? "" : "s", m.kernels, m.kernels == 1 ? "" : "s", m.already_there);
    return NVFP4_OK;
}
