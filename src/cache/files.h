/* The files of a cache folder: safe to read whatever is there, and written whole or not at all. */
#ifndef NV4_CACHE_FILES_H
#define NV4_CACHE_FILES_H

#include "base/text.h"
#include "cache/cache.h"
#include "cache/hash.h"
#include "template/template.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#define NV4_TEMPORARY_PREFIX ".tmp-"

enum { NV4_FILE_NAME_CAPACITY = 96 };

struct nv4_cache {
    char *folder;
    bool homeless; /* memory only, though nobody asked for that */
    bool trust_shared;
    nv4_log log;
    atomic_bool warned;
    atomic_uint_least64_t failed_writes;

    const nv4_file *shipped_files; /* NULL: the library's own */
    pthread_mutex_t lock;          /* of what follows */
    nv4_map unwritten_records, shipped_records;
    bool shipped_indexed;
};

/* A subfolder, and the kind of file that it holds. */
typedef struct nv4_shelf {
    const char *folder, *suffix;
    size_t max_bytes;
} nv4_shelf;

typedef enum nv4_file_state {
    NV4_FILE_GOOD,
    NV4_FILE_MISSING,
    NV4_FILE_UNREADABLE, /* the error message says why, here and below */
    NV4_FILE_UNTRUSTED,
    NV4_FILE_DAMAGED,
    NV4_FILE_NEWER /* in the format of a later release */
} nv4_file_state;

void nv4_shelf_name(const nv4_shelf *shelf, nv4_hash key, char name[NV4_FILE_NAME_CAPACITY]);

/* For NV4_CLEANUP, of a descriptor that is -1 until it is open. */
static inline void nv4_close(const int *descriptor)
{
    if (*descriptor >= 0)
        close(*descriptor);
}

/* Start `folder` from -1, and close it whatever the result. */
nv4_file_state nv4_shelf_open(const nv4_cache *cache, const nv4_shelf *shelf, int *folder);

/* The bytes end in a NUL. Free them whatever the result. `used` marks the file as recently used. */
nv4_file_state nv4_shelf_read(const nv4_cache *cache, const nv4_shelf *shelf, const char *name, bool used,
                              nv4_text *bytes);

/* Logs why a file that is there was a miss. */
void nv4_shelf_report(nv4_cache *cache, const nv4_shelf *shelf, const char *name, nv4_file_state state);

/* Replaces the file atomically. A `durable` one outlasts a power cut. */
nvfp4_status nv4_shelf_try_write(const nv4_cache *cache, const nv4_shelf *shelf, const char *name,
                                 const nv4_text *bytes, bool durable);

/* The same, but a failure is counted, and the cache's first is logged. */
bool nv4_shelf_write(nv4_cache *cache, const nv4_shelf *shelf, const char *name, const nv4_text *bytes, bool durable);

/* Sets the error message, and gives the state. */
#define nv4_file_fault(state, ...) (nv4_set_error(__VA_ARGS__), (nv4_file_state)(state))

#endif
