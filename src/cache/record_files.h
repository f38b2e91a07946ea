/* Stored records: one checksummed text file each, named by the hash of its key. */
#ifndef NV4_CACHE_RECORD_FILES_H
#define NV4_CACHE_RECORD_FILES_H

#include "cache/files.h"
#include "cache/records.h"

typedef struct nv4_record_file {
    nv4_text text; /* the key points into it; free it whatever the result */
    nv4_record_key key;
    nv4_record record;
} nv4_record_file;

extern const nv4_shelf nv4_record_shelf;

nv4_hash nv4_record_hash(const nv4_record_key *key);

nv4_file_state nv4_record_file_read(const nv4_cache *cache, const char *name, nv4_record_file *file);

/* False if it was not written. A file in a later format is left alone, and a damaged one set aside. */
bool nv4_record_file_write(nv4_cache *cache, const nv4_record_key *key, const nv4_record *record);

#endif
