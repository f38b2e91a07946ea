/* What nvJitLink and NVRTC have in common. */
#ifndef NV4_COMPILE_BACKEND_H
#define NV4_COMPILE_BACKEND_H

#include "compile/compile.h"

enum { NV4_COMPILER_PATH_CAPACITY = 4096 };

typedef struct nv4_nvjitlink_api {
    int (*create)(void **link, uint32_t option_count, const char **options);
    int (*add_data)(void *link, int kind, const void *data, size_t size, const char *name);
    int (*complete)(void *link);
} nv4_nvjitlink_api;

typedef struct nv4_nvrtc_api {
    int (*create)(void **program, const char *source, const char *name, int header_count, const char *const *headers,
                  const char *const *header_names);
    int (*compile)(void *program, int option_count, const char *const *options);
} nv4_nvrtc_api;

/* Both compilers hand over each result through a call for its size and one for its bytes. */
typedef struct nv4_getter {
    int (*size)(void *job, size_t *size);
    int (*bytes)(void *job, void *bytes);
} nv4_getter;

typedef struct nv4_compiler_library {
    void *handle; /* never closed: the compilers register exit handlers */
    char path[NV4_COMPILER_PATH_CAPACITY];
    int version; /* 13000 is 13.0 */
    union {
        nv4_nvjitlink_api nvjitlink;
        nv4_nvrtc_api nvrtc;
    } api;
    nv4_getter cubin, log, info_log; /* NVRTC has only the one log */
    int (*destroy)(void **job);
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

/* Takes what a link or a program made, and destroys it. `result` is its last call's; `job` is NULL if none began. */
nvfp4_status nv4_finish_job(const nv4_compiler_library *library, void *job, int result, nv4_cubin *cubin,
                            nv4_text *log);

#endif
