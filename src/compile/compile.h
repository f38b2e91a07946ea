/* A PTX body to a cubin, through nvJitLink or NVRTC. Needs no GPU. */
#ifndef NV4_COMPILE_COMPILE_H
#define NV4_COMPILE_COMPILE_H

#include "base/log.h"
#include "base/text.h"

/* Everything that decides a kernel's code. The fields mean what nv4_kernel_spec's do. */
typedef struct nv4_source {
    const char *name;
    const char *body;
    const char *target; /* "sm_90a" */
    int ptx_version;    /* 80 is 8.0 */
    int threads, min_blocks, cluster, param_bytes;
    bool needs_nvrtc;
    bool target_is_unnamed; /* its first PTX version is unknown, so a compiler is given its own newest */
} nv4_source;

typedef struct nv4_cubin {
    void *bytes; /* free() it */
    size_t size;
    nvfp4_compiler compiler;
    int compiler_version; /* 13000 is 13.0 */
} nv4_cubin;

/* What the assembler said. */
typedef struct nv4_compile_report {
    int registers;
    int spill_bytes;            /* stores and loads */
    char performance_loss[256]; /* its first "Potential Performance Loss", or "" */
} nv4_compile_report;

/* More than the small limit needs a compiler and a driver of CUDA 12.1. */
enum { NV4_SMALL_PARAM_BYTES = 4096, NV4_MAX_PARAM_BYTES = 32640 };

/* The source's, or more if its parameters need that. */
int nv4_source_ptx_version(const nv4_source *source);

/* NVRTC also pads the block to a multiple of this, and the driver then reads that much. */
int nv4_param_alignment(int param_bytes);

/* Append the whole PTX module that nvJitLink gets, and the CUDA C++ that NVRTC gets. */
void nv4_source_as_ptx(const nv4_source *source, nv4_text *text);
void nv4_source_as_cuda(const nv4_source *source, nv4_text *text);

/* Appends a text that differs whenever the code from either compiler could, their versions apart. */
void nv4_source_identify(const nv4_source *source, nv4_text *text);

/* The compilers of one search path, each opened when first needed. Threads may share them. */
typedef struct nv4_compilers nv4_compilers;

/* `path` is folders separated by ':', or NULL. Compilers too new for `driver_version` are passed
 * over; 0 takes any. `log` may be NULL. */
nvfp4_status nv4_compilers_create(const char *path, int driver_version, const nv4_log *log, nv4_compilers **compilers);
void nv4_compilers_destroy(nv4_compilers *compilers);

/* Opens the compiler to find out. */
bool nv4_compiler_available(nv4_compilers *compilers, nvfp4_compiler compiler);

/* AUTO tries nvJitLink and then NVRTC, unless the source needs NVRTC. `report` may be NULL. */
nvfp4_status nv4_compile(nv4_compilers *compilers, nvfp4_compiler compiler, const nv4_source *source, nv4_cubin *cubin,
                         nv4_compile_report *report);

/* "auto", "nvjitlink", "nvrtc" */
const char *nv4_compiler_name(nvfp4_compiler compiler);

#endif
