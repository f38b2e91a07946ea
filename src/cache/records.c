#include "cache/records.h"

#include "cache/record_files.h"
#include "cache/record_text.h"

#include <limits.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

typedef struct held_record {
    nv4_hash key;
    nv4_record record;
} held_record;

static bool recall(const nv4_map *map, nv4_hash key, nv4_record *record)
{
    const held_record *held = nv4_map_find(map, key);
    if (held)
        *record = held->record;
    return held != NULL;
}

static nvfp4_status hold_if_new(nv4_map *map, nv4_hash key, const nv4_record *record)
{
    if (nv4_map_find(map, key) || nv4_map_add(map, &(held_record){key, *record}, sizeof(held_record)))
        return NVFP4_OK;
    return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for a record");
}

static void forget(nv4_map *map, nv4_hash key)
{
    held_record *held = nv4_map_find(map, key);
    nv4_map_remove(map, key);
    free(held);
}

bool nv4_record_find(nv4_cache *cache, const nv4_record_key *key, nv4_record *record)
{
    nv4_hash hash = nv4_record_hash(key);
    pthread_mutex_lock(&cache->lock);
    bool in_memory = recall(&cache->unwritten_records, hash, record);
    pthread_mutex_unlock(&cache->lock);
    if (in_memory)
        return true;

    char name[NV4_FILE_NAME_CAPACITY];
    nv4_shelf_name(&nv4_record_shelf, hash, name);
    nv4_record_file file;
    nv4_file_state state = nv4_record_file_read(cache, name, &file);
    nv4_shelf_report(cache, &nv4_record_shelf, name, state);
    if (state == NV4_FILE_GOOD)
        *record = file.record;
    nv4_text_free(&file.text);
    return state == NV4_FILE_GOOD;
}

nvfp4_status nv4_record_store(nv4_cache *cache, const nv4_record_key *key, const nv4_record *record)
{
    NV4_TRY(nv4_record_check(key, record));
    bool written = nv4_record_file_write(cache, key, record);
    nv4_hash hash = nv4_record_hash(key);
    pthread_mutex_lock(&cache->lock);
    forget(&cache->unwritten_records, hash);
    nvfp4_status status = written ? NVFP4_OK : hold_if_new(&cache->unwritten_records, hash, record);
    pthread_mutex_unlock(&cache->lock);
    return status;
}

static nv4_hash shipped_hash(const nv4_record_key *key, int index)
{
    nv4_hash hash = nv4_record_hash(key);
    hash.bytes[sizeof hash.bytes - 1] ^= (unsigned char)index;
    return hash;
}

static nvfp4_status index_record(void *map, const nv4_record_key *key, const nv4_record *record)
{
    nv4_record_key any_gpu = *key;
    any_gpu.gpu = NULL;
    int index = 0;
    while (index < UCHAR_MAX && nv4_map_find(map, shipped_hash(&any_gpu, index)))
        index++;
    NV4_TRY(hold_if_new(map, shipped_hash(&any_gpu, index), record));
    return hold_if_new(map, shipped_hash(key, 0), record);
}

/* False if memory ran out, and a later lookup should try again. */
static bool index_shipped(nv4_cache *cache)
{
    for (const nv4_file *file = cache->shipped_files ? cache->shipped_files : nv4_shipped_record_files; file->path;
         file++) {
        nv4_text copy NV4_CLEANUP(nv4_text_free) = {0};
        nv4_text_append(&copy, file->text, strlen(file->text));
        nvfp4_status status = nv4_text_status(&copy);
        if (status == NVFP4_OK)
            status = nv4_records_parse(copy.data, index_record, &cache->shipped_records);
        if (status != NVFP4_OK)
            nv4_log_message(&cache->log, NVFP4_LOG_WARNING, "shipped records %s: %s", file->path, nvfp4_last_error());
        if (status == NVFP4_ERROR_OUT_OF_MEMORY) {
            tdestroy(cache->shipped_records, free);
            cache->shipped_records = NULL;
            return false;
        }
    }
    return true;
}

bool nv4_record_find_shipped(nv4_cache *cache, const nv4_record_key *key, int index, nv4_record *record)
{
    pthread_mutex_lock(&cache->lock);
    if (!cache->shipped_indexed)
        cache->shipped_indexed = index_shipped(cache);
    bool found = index <= UCHAR_MAX && recall(&cache->shipped_records, shipped_hash(key, index), record);
    pthread_mutex_unlock(&cache->lock);
    return found;
}
