/* What nvJitLink and NVRTC have in common. */
#ifndef NV4_COMPILE_BACKEND_H
#define NV4_COMPILE_BACKEND_H

#include "compile/compile.h"

enum { NV4_COMPILER_PATH_CAPACITY = 4096 };

typedef struct nv4_nvjitlink_api {
    int (*create)(void **link, uint32_t option_count, const char **options);
    int (*destroy)(void **link);
    int (*add_data)(void *link, int kind, const void *data, size_t size, const char *name);
    int (*complete)(void *link);
    int (*cubin_size)(void *link, size_t *size);
    int (*cubin)(void *link, void *cubin);
    int (*error_log_size)(void *link, size_t *size);
    int (*error_log)(void *link, void *log);
    int (*info_log_size)(void *link, size_t *size);
    int (*info_log)(void *link, void *log);
} nv4_nvjitlink_api;

typedef struct nv4_nvrtc_api {
    int (*create)(void **program, const char *source, const char *name, int header_count, const char *const *headers,
                  const char *const *header_names);
    int (*destroy)(void **program);
    int (*compile)(void *program, int option_count, const char *const *options);
    int (*cubin_size)(void *program, size_t *size);
    int (*cubin)(void *program, void *cubin);
    int (*log_size)(void *program, size_t *size);
    int (*log)(void *program, void *log);
} nv4_nvrtc_api;

typedef struct nv4_compiler_library {
    void *handle; /* never closed: the compilers register exit handlers */
    char path[NV4_COMPILER_PATH_CAPACITY];
    int version; /* 13000 is 13.0 */
    union {
        nv4_nvjitlink_api nvjitlink;
        nv4_nvrtc_api nvrtc;
    } api;
} nv4_compiler_library;

typedef struct nv4_backend {
    const char *title;  /* "NVRTC" */
    const char *soname; /* without its version */
    /* Fills in the rest of a library from its handle. `version` starts as the soname's. */
    bool (*bind)(nv4_compiler_library *library);
    void (*wrap)(const nv4_source *source, nv4_text *text);
    /* Sets the cubin's bytes and size. NVFP4_ERROR_COMPILE leaves its reason in `log`. */
    nvfp4_status (*compile)(const nv4_compiler_library *library, const char *target, const nv4_text *input,
                            nv4_cubin *cubin, nv4_text *log);
} nv4_backend;

extern const nv4_backend nv4_nvjitlink_backend, nv4_nvrtc_backend;

/* Searches as docs/compilers.md says, for a library of at most that major version. */
bool nv4_compiler_open(const nv4_backend *backend, const char *path, int newest_major, const nv4_log *log,
                       nv4_compiler_library *library);

/* Stores a symbol in the function pointer at `function`, and notes which file it came from. */
bool nv4_compiler_bind(nv4_compiler_library *library, const char *name, void *function);

/* Both compilers hand over each result through a call for its size and one for its bytes. */
typedef int (*nv4_size_getter)(void *job, size_t *size);
typedef int (*nv4_bytes_getter)(void *job, void *bytes);
nvfp4_status nv4_fetch_cubin(void *job, nv4_size_getter get_size, nv4_bytes_getter get_bytes, nv4_cubin *cubin);
void nv4_fetch_log(void *job, nv4_size_getter get_size, nv4_bytes_getter get_bytes, nv4_text *log);

#endif
