/* The part of a layer that one rank holds under tensor parallelism. */
#ifndef NV4_MODEL_SHARD_H
#define NV4_MODEL_SHARD_H

#include "model/config.h"
#include "model/layers.h"

enum { NV4_VOCABULARY_PADDING = 64 };

typedef struct nv4_shard {
    int64_t rows, k;
    bool has_bias;
} nv4_shard;

nvfp4_status nv4_shard_layer(const nv4_config *config, const nv4_layer *layer, int64_t ranks, nv4_shard *shard);

#endif
