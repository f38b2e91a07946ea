/* From tensors to layers: which weights are NVFP4, their sizes, and the part that each plays. */
#ifndef NV4_MODEL_LAYERS_H
#define NV4_MODEL_LAYERS_H

#include "model/names.h"
#include "model/tensors.h"

typedef struct nv4_layer {
    char *name;
    size_t group_length; /* this much of the name is shared by one attention block, MLP or set of experts */
    const nv4_tensor *values;
    const char *other_format; /* NULL for NVFP4 */
    bool quantised, has_bias;
    bool is_beside;    /* in a part that the language model's heads do not describe, such as a vision tower */
    bool may_be_nvfp4; /* bytes with no scales that are known */
    nv4_role role;
    int64_t rows, k;
    int64_t experts; /* a stack's size, or a separate expert's number + 1; 0 for a dense layer */
} nv4_layer;

typedef struct nv4_layers {
    nv4_layer *items; /* each group's layers are adjacent */
    size_t count;
} nv4_layers;

/* Fails unless at least one layer is NVFP4. Free the layers after a failure too. */
nvfp4_status nv4_layers_find(const nv4_tensors *tensors, nv4_layers *layers);
bool nv4_layers_share_group(const nv4_layer *a, const nv4_layer *b);
void nv4_layers_free(nv4_layers *layers);

#endif
