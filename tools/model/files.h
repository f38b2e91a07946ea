/* Finds a checkpoint's files as transformers does, and reads their configs and headers. */
#ifndef NV4_MODEL_FILES_H
#define NV4_MODEL_FILES_H

#include "model/config.h"
#include "model/tensors.h"

#include <limits.h>

typedef struct nv4_checkpoint {
    char config_path[PATH_MAX];
    nv4_config config;
    nv4_tensors tensors; /* sorted */
} nv4_checkpoint;

/* `path` is a folder or one safetensors file. Free the checkpoint after a failure too. */
nvfp4_status nv4_checkpoint_read(const char *path, nv4_checkpoint *checkpoint);
void nv4_checkpoint_free(nv4_checkpoint *checkpoint);

#endif
