/* A kernel's text, and the two hashes that find its cubin. */
#ifndef NV4_JIT_SOURCE_H
#define NV4_JIT_SOURCE_H

#include "cache/hash.h"
#include "jit/jit.h"

/* Renders into `body`, which `source` points at, and which the caller frees whatever the result. `key` is the cubin's:
 * the hash of that text and whatever else alters the code. It may be NULL. */
nvfp4_status nv4_render(const nv4_kernel_spec *spec, const nv4_target *target, nv4_text *body, nv4_source *source,
                        nv4_hash *key);

/* The hash of everything that the key follows from. It needs no rendering. */
nv4_hash nv4_templates_hash(void);
nvfp4_status nv4_inputs_hash(nv4_hash templates, const nv4_kernel_spec *spec, const nv4_target *target,
                             nv4_hash *inputs);

/* The hash of the keys of all its kernels. `jit` may be NULL; its shortcuts spare the rendering. */
nvfp4_status nv4_recipe_code(const nv4_jit *jit, const nv4_recipe *recipe, char code[NV4_HASH_TEXT_CAPACITY]);

#endif
