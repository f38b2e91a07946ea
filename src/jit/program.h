/* Programs: recipes whose kernels are loaded. */
#ifndef NV4_JIT_PROGRAM_H
#define NV4_JIT_PROGRAM_H

#include "jit/jit.h"

typedef enum nv4_load_mode {
    NV4_LOAD_COMPILE,    /* memory, else disk, else compile and store. Loaded while the jit lives */
    NV4_LOAD_CACHE_ONLY, /* the same, but NVFP4_ERROR_CACHE_MISS in place of a compile */
    NV4_LOAD_TRIAL       /* as COMPILE, but not stored, and unloaded with the program unless kept */
} nv4_load_mode;

typedef struct nv4_program nv4_program;

/* Copies the recipe, whose target must have the jit's name. With no GPU it only fills the cache.
 * A recipe that no family made works too, through nv4_program_launch. */
nvfp4_status nv4_program_create(nv4_jit *jit, const nv4_recipe *recipe, nv4_load_mode mode, nv4_program **program);

typedef struct nv4_program_request {
    const nv4_recipe *recipe;
    nv4_program **program; /* set to NULL if it fails */
} nv4_program_request;

/* Compiles on every core. Each request succeeds or fails by itself; the first failure is returned, with its message. */
nvfp4_status nv4_program_create_many(nv4_jit *jit, const nv4_program_request *requests, int count, nv4_load_mode mode);

/* Makes a trial's kernels permanent, in memory and on disk, without compiling again. */
void nv4_program_keep(nv4_program *program);

/* A trial's launches must have finished. NULL is fine. */
void nv4_program_destroy(nv4_program *program);

const nv4_recipe *nv4_program_recipe(const nv4_program *program);
/* The most that the driver reports for any of its kernels. The jit must have a device. */
int nv4_program_attribute(const nv4_program *program, CUfunction_attribute attribute);
/* Whether a kernel spills or serialises wgmma. Of one from the cache, only a device can tell, and only the first. */
bool nv4_program_is_cramped(const nv4_program *program);

/* Neither allocates nor locks. If the jit's CUDA context is current, the only driver calls are
 * launches and tensor-map encoding. Otherwise it is made current for each of those, except that
 * another context's default stream is refused. With no GPU: NVFP4_ERROR_NO_DEVICE. */
nvfp4_status nv4_program_run(const nv4_program *program, const nv4_call *call, nvfp4_stream stream);
nvfp4_status nv4_program_launch(const nv4_program *program, const nv4_launch *launch, nvfp4_stream stream);
nvfp4_status nv4_program_encode(const nv4_program *program, const nv4_tensor_view *view, nv4_tensor_map *map);

#endif
