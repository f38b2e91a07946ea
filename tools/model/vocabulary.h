/* The config keys, header metadata and side tensors whose meaning is known: python/nvfp4/_loader/vocabulary.json. */
#ifndef NV4_MODEL_VOCABULARY_H
#define NV4_MODEL_VOCABULARY_H

#include "model/json_file.h"

/* A list's word, or NULL past its end. */
const char *nv4_vocabulary_word(const char *list, size_t index);
/* Whether the name matches one of a list's patterns. */
bool nv4_is_one_of(const char *list, const char *name);
/* `part` is gate, up, gate_up or down. */
bool nv4_names_expert_projection(const char *part, const char *word);

/* Refuses what is unknown in a producer's own file, or in each quantisation section of a model's config. */
nvfp4_status nv4_require_known_keys(const char *path, json_object *section);
nvfp4_status nv4_require_known_sections(const char *path, json_object *config);
nvfp4_status nv4_require_known_metadata(const char *path, json_object *metadata);

/* Always fails. */
nvfp4_status nv4_refuse_unknown(const char *path, const char *format, ...) NV4_PRINTF(2);

#endif
