#include "model/config.h"

#include "base/arith.h"
#include "model/vocabulary.h"
#include "problem/activations.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_SETTING = 1 << 20, MAX_KEYS = 10 };

#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* With the names that transformers maps onto each for some architecture. Each list ends in NULL. */
static const char *const setting_keys[NV4_SETTING_COUNT][MAX_KEYS] = {
    [NV4_SETTING_TOPK] = {"num_experts_per_tok", "top_k_experts", "experts_per_token", "num_experts_per_token",
                          "moe_topk", "moe_top_k", "moe_k", "num_selected_experts"},
    [NV4_SETTING_EXPERTS] = {"num_experts", "n_routed_experts", "num_local_experts", "moe_num_experts"},
    [NV4_SETTING_HEADS] = {"num_attention_heads", "n_heads", "n_head", "num_heads", "attention_heads",
                           "decoder_attention_heads", "decoder_num_attention_heads", "encoder_attention_heads"},
    [NV4_SETTING_KV_HEADS] = {"num_key_value_heads", "n_kv_heads", "kv_n_heads", "num_attention_groups",
                              "decoder_num_key_value_heads"},
    [NV4_SETTING_GLOBAL_KV_HEADS] = {"num_global_key_value_heads"},
    [NV4_SETTING_GLOBAL_HEAD_DIM] = {"global_head_dim"},
    [NV4_SETTING_MAMBA_GROUPS] = {"n_groups", "mamba_n_groups"},
    [NV4_SETTING_MAMBA_STATE] = {"ssm_state_size", "mamba_d_state", "state_size"},
};

static const struct {
    const char *name;
    nvfp4_activation activation;
} activations[] = {
    {"silu", NVFP4_ACTIVATION_SILU},
    {"swish", NVFP4_ACTIVATION_SILU},
    {"swiglu", NVFP4_ACTIVATION_SILU},
    {"gelu_pytorch_tanh", NVFP4_ACTIVATION_GELU_TANH},
    {"gelu_new", NVFP4_ACTIVATION_GELU_TANH},
    {"gelu_fast", NVFP4_ACTIVATION_GELU_TANH},
    {"gelu_tanh", NVFP4_ACTIVATION_GELU_TANH},
    {"relu2", NVFP4_ACTIVATION_RELU2},
    {"gelu_accurate", NVFP4_ACTIVATION_GELU_TANH},
    {"gelu_python_tanh", NVFP4_ACTIVATION_GELU_TANH},
    {"gelu", NVFP4_ACTIVATION_GELU},
    {"gelu_python", NVFP4_ACTIVATION_GELU},
    {"swigluoai", NVFP4_ACTIVATION_SWIGLU_OAI},
    {"swiglu_oai", NVFP4_ACTIVATION_SWIGLU_OAI},
    {"swiglustep", NVFP4_ACTIVATION_SWIGLUSTEP},
};

/* The first of the keys that is not null. A multimodal model's language section comes before the top level. */
// NOLINTNEXTLINE(misc-no-recursion)
static json_object *find(json_object *object, const char *const *keys, const char **found_key)
{
    static const char *const before[] = {"thinker_config", "text_config", "llm_config", "language_config"};
    static const char *const after[] = {"decoder", "moe", "ffn_config", "attn_config"};
    json_object *value = NULL;
    for (int i = 0; object && !value && i < NV4_COUNT(before); i++)
        value = find(nv4_json_member(object, before[i], json_type_object), keys, found_key);
    for (const char *const *key = keys; !value && *key; key++)
        if (json_object_object_get_ex(object, *key, &value) && value && found_key)
            *found_key = *key;
    for (int i = 0; object && !value && i < NV4_COUNT(after); i++)
        value = find(nv4_json_member(object, after[i], json_type_object), keys, found_key);
    return value;
}

static const char *find_text(json_object *object, const char *const *keys, const char *fallback)
{
    json_object *value = find(object, keys, NULL);
    return value ? json_object_get_string(value) : fallback;
}

/* Some configs have a list, with a number for each layer. */
static double number_for_layer(json_object *value, size_t layer)
{
    if (json_object_is_type(value, json_type_array))
        value = json_object_array_get_idx(value, layer);
    bool is_number = json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double);
    return is_number ? json_object_get_double(value) : 0;
}

static size_t layer_number(const char *name)
{
    const char *layers = strstr(name, "layers.");
    return layers ? strtoul(layers + strlen("layers."), NULL, 10) : 0;
}

/* The part of the config that describes a layer of a vision or audio tower. */
static json_object *section_for(const nv4_config *config, const char *layer)
{
    json_object *own = NULL;
    if (strstr(layer, "vision") || strstr(layer, "visual"))
        own = find(config->root, KEYS("vision_config"), NULL);
    else if (strstr(layer, "audio"))
        own = find(config->root, KEYS("audio_config"), NULL);
    return own ? own : config->root;
}

static nvfp4_activation with_limit(const nv4_config *config, json_object *section, const char *layer, bool is_expert)
{
    size_t number = layer_number(layer);
    if (config->interleaves_experts || number_for_layer(find(section, KEYS("swiglu_alpha"), NULL), number) > 0)
        return NVFP4_ACTIVATION_SWIGLU_OAI;
    if (number_for_layer(find(section, KEYS(is_expert ? "swiglu_limits" : "swiglu_limits_shared"), NULL), number) > 0)
        return NVFP4_ACTIVATION_SWIGLUSTEP;
    bool is_clamped = number_for_layer(find(section, KEYS("swiglu_limit"), NULL), number) > 0;
    return is_clamped ? NVFP4_ACTIVATION_SILU_CLAMP : NVFP4_ACTIVATION_SILU;
}

nvfp4_activation nv4_config_activation(const nv4_config *config, const char *layer, bool is_expert, bool is_gated,
                                       const char **written)
{
    json_object *section = section_for(config, layer);
    const char *const *keys = KEYS("mlp_hidden_act", "hidden_activation", "hidden_act", "activation_function",
                                   "dense_act_fn", "decoder_hidden_act");
    /* The gated models whose configs name none, Mistral's among them, use SiLU. */
    *written = find_text(section, keys, is_gated ? "silu" : "not stated");
    nvfp4_activation kind = NVFP4_ACTIVATION_NONE;
    for (int i = 0; i < NV4_COUNT(activations); i++)
        if (strcasecmp(*written, activations[i].name) == 0)
            kind = activations[i].activation;
    if (kind == NVFP4_ACTIVATION_SILU)
        kind = with_limit(config, section, layer, is_expert);
    return is_gated || !nv4_activation_of(kind)->needs_gate ? kind : NVFP4_ACTIVATION_NONE;
}

static nvfp4_status read_type(nv4_config *config)
{
    const char *key = NULL;
    json_object *value = find(config->root, KEYS("dtype", "torch_dtype"), &key);
    const char *name = value ? json_object_get_string(value) : "bfloat16";
    if (strncmp(name, "torch.", strlen("torch.")) == 0)
        name += strlen("torch.");
    config->type = strcasecmp(name, "float16") == 0 ? NVFP4_TYPE_FP16 : NVFP4_TYPE_BF16;
    if (config->type == NVFP4_TYPE_BF16 && strcasecmp(name, "bfloat16") != 0 && strcasecmp(name, "float32") != 0)
        return nv4_refuse("%s: %s is \"%.40s\"; it must be bfloat16, float16 or float32", config->path, key, name);
    return NVFP4_OK;
}

static bool starts_with_any(const char *text, const char *const *starts)
{
    for (; *starts; starts++)
        if (strncmp(text, *starts, strlen(*starts)) == 0)
            return true;
    return false;
}

nvfp4_status nv4_config_read(const nv4_model_file *file, const char *path, nv4_config *config)
{
    *config = (nv4_config){.path = path};
    if (file) {
        NV4_TRY(nv4_model_file_json(file, file->size, &config->root));
        NV4_TRY(nv4_require_known_sections(path, config->root));
    }
    const char *architecture = find_text(config->root, KEYS("model_type"), "");
    config->interleaves_experts = strcmp(architecture, "gpt_oss") == 0;
    config->routes_on_input = starts_with_any(architecture, KEYS("llama4"));
    config->joins_gate_and_up = starts_with_any(architecture, KEYS("minimax_m3"));
    bool adds_one = starts_with_any(architecture, KEYS("gemma", "qwen3_next", "qwen3_5", "minimax_m3", "step3p5")) &&
                    !starts_with_any(architecture, KEYS("gemma3n", "gemma4"));
    config->norm = adds_one ? NVFP4_NORM_RMS_PLUS_ONE : NVFP4_NORM_RMS;
    return read_type(config);
}

void nv4_config_free(nv4_config *config)
{
    json_object_put(config->root);
    config->root = NULL;
}

int64_t nv4_config_number(const nv4_config *config, nv4_setting setting)
{
    double number = number_for_layer(find(config->root, setting_keys[setting], NULL), 0);
    return number >= 1 && number <= MAX_SETTING && number == (double)(int64_t)number ? (int64_t)number : 0;
}

nvfp4_status nv4_config_get(const nv4_config *config, nv4_setting setting, int64_t fallback, const char *layer,
                            int64_t *value)
{
    const char *key = NULL;
    json_object *written = find(config->root, setting_keys[setting], &key);
    *value = written ? nv4_config_number(config, setting) : fallback;
    if (*value > 0)
        return NVFP4_OK;
    if (!written)
        return nv4_refuse("%s: %s is missing, and %s needs it", config->path,
                          config->root ? setting_keys[setting][0] : "the file", layer);
    return nv4_refuse("%s: %s is %.40s; %s needs a whole number from 1 to %d", config->path, key,
                      json_object_to_json_string(written), layer, MAX_SETTING);
}
