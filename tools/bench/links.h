/* Layers of plans in which each feeds the next, on weights that no other call reads. */
#ifndef NV4_BENCH_LINKS_H
#define NV4_BENCH_LINKS_H

#include "tune/rig.h"

enum { NV4_MOST_LINKS = 16 };

/* A copy may run other plans of the same problems, if the rig's workspace holds theirs. */
typedef struct nv4_links {
    nv4_rig *rig;
    int64_t layers;
    int count;
    nvfp4_plan *plans[NV4_MOST_LINKS];
    size_t buffer_bytes, layer_bytes;
    nv4_buffer memory; /* the activations' buffers, then every layer's weights */
} nv4_links;

/* `before` is the problem of the link before, or NULL. */
nvfp4_status nv4_links_takes(const nvfp4_problem *problem, const nvfp4_problem *before);
void nv4_links_add(nv4_links *chain, nvfp4_plan *plan);
/* After the last is added. The caller frees `memory`. */
nvfp4_status nv4_links_fill(nv4_links *chain);
nv4_buffer nv4_links_weights(const nv4_links *chain);
/* A contender's `run`, on an nv4_links. */
nvfp4_status nv4_links_run_layer(void *chain, int layer);

#endif
