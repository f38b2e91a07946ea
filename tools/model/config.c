#include "model/config.h"

#include "base/arith.h"

#include <string.h>
#include <strings.h>

enum { MAX_SETTING = 1 << 20, MAX_KEYS = 5 };

/* Each list ends in NULL. */
static const char *const setting_keys[NV4_SETTING_COUNT][MAX_KEYS] = {
    [NV4_SETTING_TOPK] = {"num_experts_per_tok", "top_k_experts", "experts_per_token", "moe_topk"},
    [NV4_SETTING_EXPERTS] = {"num_experts", "n_routed_experts", "num_local_experts"},
    [NV4_SETTING_HEADS] = {"num_attention_heads"},
    [NV4_SETTING_KV_HEADS] = {"num_key_value_heads"},
    [NV4_SETTING_GLOBAL_KV_HEADS] = {"num_global_key_value_heads"},
    [NV4_SETTING_GLOBAL_HEAD_DIM] = {"global_head_dim"},
    [NV4_SETTING_MAMBA_GROUPS] = {"n_groups", "mamba_n_groups"},
    [NV4_SETTING_MAMBA_STATE] = {"ssm_state_size", "mamba_d_state"},
};

static const struct {
    const char *name;
    nvfp4_activation activation;
} activations[] = {
    {"silu", NVFP4_ACTIVATION_SILU},           {"swish", NVFP4_ACTIVATION_SILU},
    {"swiglu", NVFP4_ACTIVATION_SILU},         {"gelu_pytorch_tanh", NVFP4_ACTIVATION_GELU_TANH},
    {"gelu_new", NVFP4_ACTIVATION_GELU_TANH},  {"gelu_fast", NVFP4_ACTIVATION_GELU_TANH},
    {"gelu_tanh", NVFP4_ACTIVATION_GELU_TANH}, {"relu2", NVFP4_ACTIVATION_RELU2},
};

/* The first of the keys that is not null. A multimodal model's language section comes before the top level. */
static json_object *find(json_object *root, const char *const *keys, const char **found_key)
{
    static const char *const sections[] = {"text_config", "llm_config", "language_config"};
    for (int i = 0; i <= NV4_COUNT(sections); i++) {
        json_object *section = i < NV4_COUNT(sections) ? nv4_json_member(root, sections[i], json_type_object) : root;
        for (const char *const *key = keys; *key; key++) {
            json_object *value = NULL;
            if (json_object_object_get_ex(section, *key, &value) && value) {
                if (found_key)
                    *found_key = *key;
                return value;
            }
        }
    }
    return NULL;
}

static double number_or_zero(json_object *value)
{
    bool is_number = json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double);
    return is_number ? json_object_get_double(value) : 0;
}

static void read_settings(json_object *root, nv4_config *config)
{
    for (int i = 0; i < NV4_SETTING_COUNT; i++) {
        json_object *value = find(root, setting_keys[i], &config->settings[i].key);
        double number = number_or_zero(value);
        if (number >= 1 && number <= MAX_SETTING && number == (double)(int64_t)number)
            config->settings[i].value = (int64_t)number;
        snprintf(config->settings[i].written, sizeof config->settings[i].written, "%s",
                 json_object_to_json_string(value));
    }
}

static void read_activation(json_object *root, nv4_config *config)
{
    static const char *const keys[] = {"mlp_hidden_act", "hidden_activation", "hidden_act", "activation_function",
                                       NULL};
    static const char *const limit_keys[] = {"swiglu_limit", NULL};
    json_object *value = find(root, keys, NULL);
    const char *name = value ? json_object_get_string(value) : "not stated";
    snprintf(config->activation_name, sizeof config->activation_name, "%s", name);
    for (int i = 0; i < NV4_COUNT(activations); i++)
        if (strcasecmp(name, activations[i].name) == 0)
            config->activation = activations[i].activation;
    if (config->activation == NVFP4_ACTIVATION_SILU && number_or_zero(find(root, limit_keys, NULL)) > 0)
        config->activation = NVFP4_ACTIVATION_SILU_CLAMP;
}

static nvfp4_status read_type(json_object *root, nv4_config *config)
{
    static const char *const keys[] = {"dtype", "torch_dtype", NULL};
    const char *key = NULL;
    json_object *value = find(root, keys, &key);
    const char *name = value ? json_object_get_string(value) : "bfloat16";
    if (strncmp(name, "torch.", strlen("torch.")) == 0)
        name += strlen("torch.");
    config->type = strcasecmp(name, "float16") == 0 ? NVFP4_TYPE_FP16 : NVFP4_TYPE_BF16;
    if (config->type == NVFP4_TYPE_BF16 && strcasecmp(name, "bfloat16") != 0 && strcasecmp(name, "float32") != 0)
        return nv4_model_bad("%s: %s is \"%.40s\"; it must be bfloat16, float16 or float32", config->path, key, name);
    return NVFP4_OK;
}

static nvfp4_status refuse_transforms(json_object *root, const char *path)
{
    static const char *const keys[] = {"quantization_config", "compression_config", NULL};
    json_object *transforms = nv4_json_member(find(root, keys, NULL), "transform_config", json_type_object);
    if (transforms && json_object_object_length(transforms) > 0)
        return nv4_fail(NVFP4_ERROR_UNSUPPORTED,
                        "%s: transform_config is not empty, so a plain product with these weights would be wrong; "
                        "use a checkpoint quantised without transforms",
                        path);
    return NVFP4_OK;
}

nvfp4_status nv4_config_read(const nv4_model_file *file, nv4_config *config)
{
    json_object *root = NULL;
    NV4_TRY(nv4_model_file_json(file, file->size, &root));
    *config = (nv4_config){.path = file->path};
    read_settings(root, config);
    read_activation(root, config);
    nvfp4_status status = read_type(root, config);
    if (status == NVFP4_OK)
        status = refuse_transforms(root, file->path);
    json_object_put(root);
    return status;
}

nvfp4_status nv4_config_get(const nv4_config *config, nv4_setting setting, int64_t fallback, const char *layer,
                            int64_t *value)
{
    const char *key = config->settings[setting].key;
    *value = key ? config->settings[setting].value : fallback;
    if (*value > 0)
        return NVFP4_OK;
    if (!key)
        return nv4_model_bad("%s: %s is missing, and %s needs it", config->path, setting_keys[setting][0], layer);
    return nv4_model_bad("%s: %s is %s; %s needs a whole number from 1 to %d", config->path, key,
                         config->settings[setting].written, layer, MAX_SETTING);
}
