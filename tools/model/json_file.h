/* Opening a checkpoint's files, and parsing the JSON in them. */
#ifndef NV4_MODEL_JSON_FILE_H
#define NV4_MODEL_JSON_FILE_H

#include "base/text.h"

#include <json.h>
#include <stdio.h>

/* The safetensors format's own limit on a header. It serves for configs and indexes too. */
#define NV4_MAX_JSON_BYTES INT64_C(100000000)

typedef struct nv4_model_file {
    const char *path;
    FILE *stream;
    int64_t size;
} nv4_model_file;

/* Refuses what is not a regular file, and a Git LFS pointer. Start from {0}, and close it after a failure too. */
nvfp4_status nv4_model_file_open(const char *path, nv4_model_file *file);
void nv4_model_file_close(nv4_model_file *file);

/* Parses the next `length` bytes as one JSON object. The caller releases it with json_object_put. */
nvfp4_status nv4_model_file_json(const nv4_model_file *file, int64_t length, json_object **object);

/* The member if it has this type, else NULL. `object` may be NULL. */
json_object *nv4_json_member(json_object *object, const char *key, json_type type);

/* For NV4_CLEANUP. */
static inline void nv4_json_release(json_object **object)
{
    json_object_put(*object);
}

#endif
