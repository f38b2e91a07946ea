/* A device, a cache, the compilers and the loaded kernels: what a context is made of. */
#ifndef NV4_JIT_JIT_H
#define NV4_JIT_JIT_H

#include "cache/cache.h"
#include "compile/compile.h"
#include "cuda/device.h"
#include "kernels/family.h"

/* Any number of threads may share one. */
typedef struct nv4_jit nv4_jit;

/* Takes options of this build's size, and copies what it needs; `effort` is the caller's business.
 * Opens the device unless `arch` is set. Opens no compiler, and writes nothing. */
nvfp4_status nv4_jit_create(const nvfp4_context_options *options, nv4_jit **jit);
/* Unloads every kernel. Destroy its programs first. NULL is fine. */
void nv4_jit_destroy(nv4_jit *jit);

const nv4_device *nv4_jit_device(const nv4_jit *jit); /* NULL with no GPU */
nv4_cache *nv4_jit_cache(const nv4_jit *jit);
const nv4_log *nv4_jit_log(const nv4_jit *jit);

/* With the features and the GPU's SM count applied. lacks_nvrtc is set only if nvJitLink was selected. */
const nv4_target *nv4_jit_target(const nv4_jit *jit);

/* Whether a kernel that needs NVRTC could be compiled. It opens NVRTC, so ask only when a compile
 * is coming anyway. */
bool nv4_jit_has_nvrtc(nv4_jit *jit);

/* Puts the card's counts of resident clusters in a copy of the jit's target, where it can tell them. The first call
 * compiles, so ask only when a compile is coming anyway. */
void nv4_jit_count_clusters(nv4_jit *jit, nv4_target *target);

typedef struct nv4_jit_counters {
    uint64_t memory_hits, disk_hits, compiles;
} nv4_jit_counters;

nv4_jit_counters nv4_jit_get_counters(const nv4_jit *jit);

/* Appends a kernel's whole PTX module. */
nvfp4_status nv4_kernel_ptx(const nv4_kernel_spec *kernel, const nv4_target *target, nv4_text *ptx);

#endif
