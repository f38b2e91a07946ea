#include "compile/backend.h"

#include "base/arith.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NEWEST_MAJOR = 13, OLDEST_MAJOR = 12 };

typedef struct search {
    const nv4_backend *backend;
    int newest_major;
    const nv4_log *log;
    nv4_compiler_library *library;
} search;

static bool try_file(const search *s, const char *file, int major)
{
    bool has_folder = strchr(file, '/') != NULL;
    if (has_folder && access(file, F_OK) != 0)
        return false;
    *s->library = (nv4_compiler_library){.handle = dlopen(file, RTLD_NOW | RTLD_LOCAL), .version = major * 1000};
    if (!s->library->handle) {
        nv4_log_message(s->log, has_folder ? NVFP4_LOG_WARNING : NVFP4_LOG_DEBUG, "cannot load %s", dlerror());
        return false;
    }
    if (s->backend->bind(s->library))
        return true;
    nv4_log_message(s->log, NVFP4_LOG_WARNING, "%s lacks some of %s's functions", file, s->backend->title);
    dlclose(s->library->handle);
    s->library->handle = NULL;
    return false;
}

/* An empty folder and tail leave the search to the dynamic loader. */
static bool try_folder(const search *s, const char *folder, size_t length, const char *tail)
{
    for (int major = s->newest_major; major >= OLDEST_MAJOR; major--) {
        char file[NV4_COMPILER_PATH_CAPACITY];
        int needed = snprintf(file, sizeof file, "%.*s%s%s.%d", (int)length, folder, tail, s->backend->soname, major);
        if (needed < (int)sizeof file && try_file(s, file, major))
            return true;
    }
    return false;
}

static bool try_list(const search *s, const char *folders)
{
    while (folders && *folders) {
        size_t length = strcspn(folders, ":");
        if (length > 0 && try_folder(s, folders, length, "/"))
            return true;
        folders += length + (folders[length] == ':');
    }
    return false;
}

static bool try_toolkit(const search *s, const char *root)
{
    return root && *root &&
           (try_folder(s, root, strlen(root), "/lib64/") || try_folder(s, root, strlen(root), "/lib/"));
}

bool nv4_compiler_open(const nv4_backend *backend, const char *path, int newest_major, const nv4_log *log,
                       nv4_compiler_library *library)
{
    const search s = {backend, (int)nv4_min(newest_major, NEWEST_MAJOR), log, library};
    return try_list(&s, path) || try_list(&s, secure_getenv("NVFP4_COMPILER_PATH")) || try_folder(&s, "", 0, "") ||
           try_toolkit(&s, secure_getenv("CUDA_HOME")) || try_toolkit(&s, secure_getenv("CUDA_PATH")) ||
           try_toolkit(&s, secure_getenv("CONDA_PREFIX")) || try_toolkit(&s, "/usr/local/cuda") ||
           try_toolkit(&s, "/opt/cuda");
}

bool nv4_compiler_bind(nv4_compiler_library *library, const char *name, void *function)
{
    void *symbol = dlsym(library->handle, name);
    if (!symbol)
        return false;
    memcpy(function, (const void *)&symbol, sizeof symbol);
    Dl_info origin;
    if (!library->path[0] && dladdr(symbol, &origin))
        snprintf(library->path, sizeof library->path, "%s", origin.dli_fname);
    return true;
}

static nvfp4_status fetch_cubin(void *job, nv4_getter get, nv4_cubin *cubin)
{
    if (get.size(job, &cubin->size) != 0 || cubin->size == 0)
        return NVFP4_ERROR_COMPILE;
    cubin->bytes = calloc(1, cubin->size + 1);
    if (!cubin->bytes)
        return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for a cubin of %zu bytes", cubin->size);
    return get.bytes(job, cubin->bytes) == 0 ? NVFP4_OK : NVFP4_ERROR_COMPILE;
}

static void fetch_log(void *job, nv4_getter get, nv4_text *log)
{
    size_t size = 0;
    if (!get.size || get.size(job, &size) != 0 || size == 0)
        return;
    char *bytes NV4_FREED = calloc(1, size + 1);
    if (!bytes)
        log->failed = true;
    else if (get.bytes(job, bytes) == 0)
        nv4_text_append(log, bytes, strlen(bytes));
}

nvfp4_status nv4_finish_job(const nv4_compiler_library *library, void *job, int result, nv4_cubin *cubin, nv4_text *log)
{
    nvfp4_status status = NVFP4_ERROR_COMPILE;
    if (result == 0)
        status = fetch_cubin(job, library->cubin, cubin);
    else
        nv4_text_printf(log, "error %d\n", result);
    if (job) {
        fetch_log(job, library->log, log);
        fetch_log(job, library->info_log, log);
        library->destroy(&job);
    }
    return status;
}
