#include "cache/record_files.h"

#include "base/arith.h"
#include "cache/record_text.h"

#include <stdio.h>
#include <string.h>

/* A comment, so that a stored file is also a valid export. */
#define CHECKSUM_PREFIX "# checksum "

enum { CHECKSUM_LINE_BYTES = sizeof CHECKSUM_PREFIX - 1 + NV4_HASH_TEXT_CAPACITY };

const nv4_shelf nv4_record_shelf = {"records", ".txt", (size_t)64 << 10};

nv4_hash nv4_record_hash(const nv4_record_key *key)
{
    const char *const lines[] = {key->gpu ? key->gpu : "", key->target, key->features, key->problem};
    return nv4_hash_lines(lines, NV4_COUNT(lines));
}

static void format_checksum(const char *bytes, size_t length, char line[CHECKSUM_LINE_BYTES + 1])
{
    char hex[NV4_HASH_TEXT_CAPACITY];
    nv4_hash_format(nv4_hash_of(bytes, length), hex);
    snprintf(line, CHECKSUM_LINE_BYTES + 1, CHECKSUM_PREFIX "%s\n", hex);
}

static bool checksum_matches(const nv4_text *text)
{
    if (text->length < CHECKSUM_LINE_BYTES)
        return false;
    size_t covered = text->length - CHECKSUM_LINE_BYTES;
    char line[CHECKSUM_LINE_BYTES + 1];
    format_checksum(text->data, covered, line);
    return memcmp(line, text->data + covered, CHECKSUM_LINE_BYTES) == 0;
}

static nvfp4_status take_record(void *user, const nv4_record_key *key, const nv4_record *record)
{
    nv4_record_file *file = user;
    file->key = *key;
    file->record = *record;
    return NVFP4_OK;
}

nv4_file_state nv4_record_file_read(const nv4_cache *cache, const char *name, nv4_record_file *file)
{
    *file = (nv4_record_file){0};
    nv4_file_state state = nv4_shelf_read(cache, &nv4_record_shelf, name, false, &file->text);
    if (state != NV4_FILE_GOOD)
        return state;
    bool sound = checksum_matches(&file->text);
    nvfp4_status status = nv4_records_parse(file->text.data, take_record, file);
    if (status == NVFP4_ERROR_UNSUPPORTED)
        return NV4_FILE_NEWER;
    if (status != NVFP4_OK)
        return NV4_FILE_DAMAGED;
    if (!sound || !file->key.problem)
        return nv4_file_fault(NV4_FILE_DAMAGED, "its checksum is wrong");
    char proper_name[NV4_FILE_NAME_CAPACITY];
    nv4_shelf_name(&nv4_record_shelf, nv4_record_hash(&file->key), proper_name);
    if (strcmp(name, proper_name) != 0)
        return nv4_file_fault(NV4_FILE_DAMAGED, "it holds another record, %s", proper_name);
    return NV4_FILE_GOOD;
}

void nv4_record_set_aside(nv4_cache *cache, const nv4_record_key *key)
{
    char name[NV4_FILE_NAME_CAPACITY];
    nv4_shelf_name(&nv4_record_shelf, nv4_record_hash(key), name);
    nv4_text text NV4_CLEANUP(nv4_text_free) = {0};
    if (nv4_shelf_read(cache, &nv4_record_shelf, name, false, &text) == NV4_FILE_GOOD && text.length > 0) {
        nv4_shelf aside = nv4_record_shelf;
        aside.suffix = ".kept";
        char copy[NV4_FILE_NAME_CAPACITY];
        nv4_shelf_name(&aside, nv4_hash_of(text.data, text.length), copy);
        if (nv4_shelf_write(cache, &aside, copy, &text, true))
            nv4_log_message(&cache->log, NVFP4_LOG_INFO, "the record that was in %s is kept as %s/%s/%s", name,
                            cache->folder, aside.folder, copy);
    }
}

bool nv4_record_file_write(nv4_cache *cache, const nv4_record_key *key, const nv4_record *record)
{
    char name[NV4_FILE_NAME_CAPACITY];
    nv4_shelf_name(&nv4_record_shelf, nv4_record_hash(key), name);
    nv4_record_file old;
    nv4_file_state state = nv4_record_file_read(cache, name, &old);
    nv4_text_free(&old.text);
    if (state == NV4_FILE_NEWER) {
        nv4_shelf_report(cache, &nv4_record_shelf, name, state);
        atomic_fetch_add(&cache->failed_writes, 1);
        return false;
    }
    if (state == NV4_FILE_DAMAGED)
        nv4_record_set_aside(cache, key);

    nv4_text text NV4_CLEANUP(nv4_text_free) = {0};
    nv4_records_append_header(&text);
    nv4_records_append_section(&text, key);
    nv4_records_append_record(&text, key, record, 0, 0);
    char checksum[CHECKSUM_LINE_BYTES + 1];
    format_checksum(text.data, text.length, checksum);
    nv4_text_append(&text, checksum, CHECKSUM_LINE_BYTES);
    /* Only a timed record costs enough to be worth waiting for the disk. */
    return nv4_shelf_write(cache, &nv4_record_shelf, name, &text, key->gpu != NULL);
}
