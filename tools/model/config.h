/* The few facts of config.json that tensor shapes cannot tell. */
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
    nvfp4_type type;             /* of the activations */
    nvfp4_activation activation; /* NONE if the config names none that the kernels have */
    char activation_name[40];
    struct {
        const char *key;  /* NULL if the config lacks it */
        int64_t value;    /* 0 if it is absent, or not a usable number */
        char written[40]; /* for messages */
    } settings[NV4_SETTING_COUNT];
} nv4_config;

nvfp4_status nv4_config_read(const nv4_model_file *file, nv4_config *config);

/* A setting that `layer` needs. If it is absent, a nonzero fallback stands in. */
nvfp4_status nv4_config_get(const nv4_config *config, nv4_setting setting, int64_t fallback, const char *layer,
                            int64_t *value);

#endif
