/* The few facts of config.json, or Mistral's params.json, that tensor shapes cannot tell. */
#ifndef NV4_MODEL_CONFIG_H
#define NV4_MODEL_CONFIG_H

#include "model/json_file.h"

typedef enum nv4_setting {
    NV4_SETTING_TOPK,
    NV4_SETTING_EXPERTS,
    NV4_SETTING_HEADS,
    NV4_SETTING_KV_HEADS,
    NV4_SETTING_GLOBAL_KV_HEADS, /* of the full-attention layers, where they differ from the rest */
    NV4_SETTING_GLOBAL_HEAD_DIM,
    NV4_SETTING_MAMBA_GROUPS,
    NV4_SETTING_MAMBA_STATE,
    NV4_SETTING_COUNT
} nv4_setting;

typedef struct nv4_config {
    const char *path;
    json_object *root; /* NULL if the checkpoint has no config */
    nvfp4_type type;   /* of the activations */
    nvfp4_norm norm;   /* if it has an RMSNorm */
    bool interleaves_experts, routes_on_input;
    bool joins_gate_and_up; /* transformers makes one linear layer of them */
} nv4_config;

/* With no file, every setting is absent. Free the config after a failure too. */
nvfp4_status nv4_config_read(const nv4_model_file *file, const char *path, nv4_config *config);
void nv4_config_free(nv4_config *config);

/* 0 if it is absent, or not a usable number. */
int64_t nv4_config_number(const nv4_config *config, nv4_setting setting);
/* A setting that `layer` needs. If it is absent, a nonzero fallback stands in. */
nvfp4_status nv4_config_get(const nv4_config *config, nv4_setting setting, int64_t fallback, const char *layer,
                            int64_t *value);

/* The activation that follows this layer, or NONE if no kernel has it. `written` is the config's word for it. */
nvfp4_activation nv4_config_activation(const nv4_config *config, const char *layer, bool is_expert, bool is_gated,
                                       const char **written);

#endif
