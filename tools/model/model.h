/* From a checkpoint's folder, or its one file, to the problems that an engine runs on it. */
#ifndef NV4_MODEL_MODEL_H
#define NV4_MODEL_MODEL_H

#include "base/text.h"

#define NV4_MODEL_DEFAULT_MAX_TOKENS 4096

typedef enum nv4_engine { NV4_ANY_ENGINE, NV4_TRANSFORMERS, NV4_VLLM } nv4_engine;

typedef struct nv4_model_options {
    int64_t tp, ep; /* ranks of tensor and expert parallelism; 1 for none */
    int64_t max_tokens;
    nv4_engine engine; /* whose problems to list */
} nv4_model_options;

typedef struct nv4_model {
    char **problems; /* distinct, checked, and in their text form */
    size_t problem_count;
    nv4_text report; /* lines for a person: which layers each problem serves, which were skipped and why */
} nv4_model;

/* NULL is any engine. */
nvfp4_status nv4_engine_parse(const char *name, nv4_engine *engine);

/* Reads headers and configs, never weights. A failure names the file and the cause, and leaves *model empty. */
nvfp4_status nv4_model_read(const char *path, const nv4_model_options *options, nv4_model *model);
void nv4_model_free(nv4_model *model);

#endif
