/* What the files of this folder share. */
#ifndef NV4_JIT_STATE_H
#define NV4_JIT_STATE_H

#include "cache/cubins.h"
#include "jit/program.h"

#include <pthread.h>
#include <stdatomic.h>

struct nv4_jit {
    nv4_device device; /* all zero with no GPU */
    nv4_target target;
    nv4_log log;
    nv4_cache *cache;
    nv4_compilers *compilers;
    nvfp4_compiler compiler;
    nv4_hash templates;
    atomic_uint_least64_t memory_hits, disk_hits, compiles;

    pthread_mutex_t lock; /* of the table and its kernels; never held to compile, load or touch a file */
    pthread_cond_t kernel_settled;
    nv4_map kernels;

    /* The card's count of clusters. The module stays, since unloading may wait for the GPU during a capture. */
    struct {
        pthread_mutex_t lock;
        bool is_taken;
        CUmodule module;
        short counts[NV4_MAX_BLOCKS_PER_SM][NV4_MAX_CLUSTER + 1]; /* as a target's resident_clusters */
    } census;
};

typedef struct nv4_kernel {
    nv4_hash key;
    bool pending; /* one thread is making it, and the others wait */
    bool kept;
    bool is_cramped; /* as far as this process knows, it spills or serialises wgmma */
    int users;
    CUmodule module; /* NULL with no GPU */
    CUfunction function;
    nv4_cached_cubin unstored; /* has bytes from its compile until it is kept */
} nv4_kernel;

/* One program's hold on a kernel, which other inputs may also lead to. */
typedef struct nv4_kernel_use {
    nv4_kernel *kernel;
    nv4_hash inputs;
    bool lacks_shortcut;
} nv4_kernel_use;

struct nv4_program {
    nv4_jit *jit;
    nv4_kernel_use uses[NV4_MAX_KERNELS];
    nv4_recipe recipe;
};

nvfp4_status nv4_kernel_acquire(nv4_jit *jit, const nv4_kernel_spec *spec, const nv4_target *target, nv4_load_mode mode,
                                nv4_kernel_use *use);
void nv4_kernel_keep(nv4_jit *jit, const nv4_kernel_use *use);
void nv4_kernel_release(nv4_jit *jit, nv4_kernel *kernel);
void nv4_kernels_unload_all(nv4_jit *jit);

#endif
