#include "cache/files.h"

#include <limits.h>
#include <search.h>
#include <stdlib.h>
#include <unistd.h>

static const char *setting(const char *name)
{
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

/* Appends nothing if the user has no home. */
static void append_default_folder(nv4_text *path)
{
    const char *xdg = setting("XDG_CACHE_HOME");
    const char *home = setting("HOME");
    if (xdg && xdg[0] == '/')
        nv4_text_printf(path, "%s/nvfp4", xdg);
    else if (home && home[0] == '/')
        nv4_text_printf(path, "%s/.cache/nvfp4", home);
}

/* Absolute, so that the host may change directory later. */
static void append_absolute(nv4_text *path, const char *folder)
{
    char current[PATH_MAX];
    if (folder[0] != '/' && getcwd(current, sizeof current))
        nv4_text_printf(path, "%s/", current);
    nv4_text_printf(path, "%s", folder);
}

nvfp4_status nv4_cache_open(const char *folder, bool trust_shared, const nv4_log *log, nv4_cache **cache)
{
    *cache = NULL;
    if (!folder)
        folder = setting("NVFP4_CACHE_DIR");
    nv4_text path = {0};
    if (!folder)
        append_default_folder(&path);
    else if (*folder)
        append_absolute(&path, folder);

    nv4_cache *made = path.failed ? NULL : calloc(1, sizeof *made);
    if (!made) {
        nv4_text_free(&path);
        return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for the cache");
    }
    made->folder = path.data;
    made->homeless = !folder && !path.data;
    made->trust_shared = trust_shared;
    if (log)
        made->log = *log;
    pthread_mutex_init(&made->lock, NULL);
    *cache = made;
    return NVFP4_OK;
}

void nv4_cache_close(nv4_cache *cache)
{
    if (!cache)
        return;
    tdestroy(cache->unwritten_records, free);
    tdestroy(cache->shipped_records, free);
    pthread_mutex_destroy(&cache->lock);
    free(cache->folder);
    free(cache);
}

const char *nv4_cache_folder(const nv4_cache *cache)
{
    return cache->folder;
}

uint64_t nv4_cache_failed_writes(const nv4_cache *cache)
{
    return atomic_load(&cache->failed_writes);
}
