/* The names, types and shapes in a checkpoint's safetensors headers. */
#ifndef NV4_MODEL_TENSORS_H
#define NV4_MODEL_TENSORS_H

#include "model/json_file.h"

enum { NV4_MAX_TENSOR_NAME = 512, NV4_KEPT_DIMENSIONS = 3 };

typedef struct nv4_tensor {
    char *name;
    const char *path;
    char dtype[16];
    size_t rank;
    int64_t shape[NV4_KEPT_DIMENSIONS]; /* the first ones */
} nv4_tensor;

typedef struct nv4_tensors {
    nv4_tensor *items;
    size_t count;
    char **paths;
    size_t path_count;
    const char *short_path; /* a file whose header is whole and whose data is not */
} nv4_tensors;

/* Adds one file's tensors. Start from {0}, and call nv4_tensors_sort after the last file. */
nvfp4_status nv4_tensors_add_file(nv4_tensors *tensors, const nv4_model_file *file);
nvfp4_status nv4_tensors_sort(nv4_tensors *tensors);

/* The tensor named stem + suffix, or NULL. */
const nv4_tensor *nv4_tensors_find(const nv4_tensors *tensors, const char *stem, const char *suffix);
/* The first tensor whose name does not sort before this one, or the end. */
const nv4_tensor *nv4_tensors_from(const nv4_tensors *tensors, const char *name);
void nv4_tensors_free(nv4_tensors *tensors);

#endif
