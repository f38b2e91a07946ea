#include "model/layers.h"

#include "base/arith.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The last part of a layer's name, between spaces. */
static const char *const role_names[NV4_ROLE_COUNT] = {
    [NV4_ROLE_WHOLE] = " q_a_proj kv_a_proj_with_mqa fc1_latent_proj fc2_latent_proj gate router shared_expert_gate ",
    [NV4_ROLE_QUERY] = " q_proj q_b_proj kv_b_proj wq ",
    [NV4_ROLE_KEY] = " k_proj wk ",
    [NV4_ROLE_VALUE] = " v_proj wv ",
    [NV4_ROLE_QKV] = " qkv_proj query_key_value ",
    [NV4_ROLE_GATE] = " gate_proj w1 ",
    [NV4_ROLE_UP] = " up_proj w3 fc1 dense_h_to_4h ",
    [NV4_ROLE_GATE_UP] = " gate_up_proj w13 ",
    [NV4_ROLE_DOWN] = " down_proj w2 fc2 dense_4h_to_h o_proj out_proj wo dense ",
    [NV4_ROLE_MAMBA_IN] = " in_proj ",
    [NV4_ROLE_VOCABULARY] = " lm_head ",
    [NV4_ROLE_SPLIT_ROWS] = " in_proj_qkvz in_proj_qkv in_proj_z in_proj_ba in_proj_a in_proj_b ",
};

/* Parts that the language model's heads and activation do not describe. */
static const char *const side_modules[] = {"vision", "visual", "audio", "projector", ".indexer."};

static const char *const refused_tensors[] = {"pre_quant_scale", "svdquant_lora_", "weight_g_idx"};

static bool ends_with(const char *text, const char *end)
{
    size_t length = strlen(text), end_length = strlen(end);
    return length >= end_length && strcmp(text + length - end_length, end) == 0;
}

static bool has_type(const nv4_tensor *tensor, const char *dtype)
{
    return strcmp(tensor->dtype, dtype) == 0;
}

static bool is_weight(const nv4_tensor *tensor)
{
    static const char *const companions[] = {"scale", "scale_2", "scale_inv", "scales",
                                             "bias",  "biases",  "qzeros",    "zero_point"};
    for (int i = 0; i < NV4_COUNT(companions); i++)
        if (ends_with(tensor->name, companions[i]))
            return false;
    return tensor->rank >= 2;
}

static size_t stem_length(const char *name)
{
    static const char *const ends[] = {".weight", "_weight", ".weight_packed", "_weight_packed", ".qweight", "_blocks"};
    for (int i = 0; i < NV4_COUNT(ends); i++)
        if (ends_with(name, ends[i]))
            return strlen(name) - strlen(ends[i]);
    return strlen(name);
}

/* A module's tensors follow its name after a dot, and a bare parameter's after an underscore. */
static const nv4_tensor *companion(const nv4_tensors *tensors, const nv4_layer *layer, const char *name)
{
    char suffix[32];
    snprintf(suffix, sizeof suffix, ".%s", name);
    const nv4_tensor *found = nv4_tensors_find(tensors, layer->name, suffix);
    suffix[0] = '_';
    return found ? found : nv4_tensors_find(tensors, layer->name, suffix);
}

static const char *other_format(const nv4_tensor *values, const nv4_tensor *scales, bool has_global_scale)
{
    if (ends_with(values->name, ".qweight"))
        return "GPTQ or AWQ";
    if (strncmp(values->dtype, "F8", 2) == 0)
        return "FP8";
    if (!has_type(values, "U8"))
        return "another format";
    if (has_global_scale || (scales && has_type(scales, "F8_E4M3")))
        return NULL;
    if (ends_with(values->name, "_blocks") || (scales && (has_type(scales, "U8") || has_type(scales, "F8_E8M0"))))
        return "MXFP4";
    return "another format";
}

static nvfp4_status read_sizes(nv4_layer *layer, const nv4_tensor *scales)
{
    const nv4_tensor *values = layer->values;
    if (values->rank > 3 || scales->rank != values->rank || (values->rank == 3 && scales->shape[0] != values->shape[0]))
        return nv4_model_bad("%s: %s and its scales must both be one matrix, or equal stacks of matrices", values->path,
                             values->name);
    const int64_t *bytes = values->shape + values->rank - 2, *blocks = scales->shape + scales->rank - 2;
    bool plain = blocks[0] == bytes[0] && blocks[1] * 8 == bytes[1];
    /* Some stacks are saved as [E, K/2, N], and engines transpose them as they load. */
    bool transposed = values->rank == 3 && blocks[1] == bytes[1] && blocks[0] * 8 == bytes[0];
    if (!has_type(scales, "F8_E4M3") || (!plain && !transposed))
        return nv4_model_bad("%s: %s is %s [%" PRId64 ", %" PRId64 "] for values of [%" PRId64 ", %" PRId64
                             "] bytes; NVFP4 has one F8_E4M3 scale for every 8 bytes of a row",
                             scales->path, scales->name, scales->dtype, blocks[0], blocks[1], bytes[0], bytes[1]);
    if (bytes[0] == 0 || bytes[1] == 0 || values->shape[0] == 0)
        return nv4_model_bad("%s: %s is empty", values->path, values->name);
    layer->rows = bytes[plain ? 0 : 1];
    layer->k = 2 * bytes[plain ? 1 : 0];
    if (values->rank == 3)
        layer->experts = values->shape[0];
    return NVFP4_OK;
}

static nv4_role role_of(const char *name, const char *leaf)
{
    for (int i = 0; i < NV4_COUNT(side_modules); i++)
        if (strstr(name, side_modules[i]))
            return NV4_ROLE_WHOLE;
    char word[NV4_MAX_TENSOR_NAME + 3];
    snprintf(word, sizeof word, " %s ", leaf);
    for (int role = NV4_ROLE_WHOLE; role < NV4_ROLE_COUNT; role++)
        if (strstr(role_names[role], word))
            return (nv4_role)role;
    return NV4_ROLE_UNKNOWN;
}

static void read_name(nv4_layer *layer)
{
    static const char marker[] = ".experts.";
    const char *dot = strrchr(layer->name, '.');
    layer->role = role_of(layer->name, dot ? dot + 1 : layer->name);
    layer->group_length = dot ? (size_t)(dot - layer->name) : 0;

    const char *experts = strstr(layer->name, marker);
    if (!experts)
        return;
    const char *number = experts + strlen(marker);
    size_t digits = strspn(number, "0123456789");
    if (digits >= 1 && digits <= 9 && number[digits] == '.') {
        layer->experts = strtol(number, NULL, 10) + 1;
        layer->group_length = (size_t)(number - 1 - layer->name);
    }
}

static nvfp4_status read_layer(const nv4_tensors *tensors, const nv4_tensor *values, nv4_layer *layer)
{
    *layer = (nv4_layer){.name = strndup(values->name, stem_length(values->name)), .values = values};
    if (!layer->name)
        return nv4_model_no_memory();
    read_name(layer);
    layer->quantised = !has_type(values, "BF16") && !has_type(values, "F16") && !has_type(values, "F32");
    if (!layer->quantised) {
        layer->other_format = "not quantised";
        return NVFP4_OK;
    }

    const nv4_tensor *scales = companion(tensors, layer, "weight_scale");
    bool has_global_scale =
        companion(tensors, layer, "weight_scale_2") || companion(tensors, layer, "weight_global_scale");
    layer->other_format = other_format(values, scales, has_global_scale);
    if (layer->other_format)
        return NVFP4_OK;
    if (!scales || !has_global_scale)
        return nv4_model_bad("%s: %s has no %s; is a shard missing?", values->path, layer->name,
                             scales ? "weight_scale_2 or weight_global_scale" : "weight_scale");
    layer->has_bias = companion(tensors, layer, "bias") != NULL;
    return read_sizes(layer, scales);
}

static int compare_groups(const nv4_layer *a, const nv4_layer *b)
{
    int order = strncmp(a->name, b->name, a->group_length < b->group_length ? a->group_length : b->group_length);
    return order ? order : (a->group_length > b->group_length) - (a->group_length < b->group_length);
}

static int compare_layers(const void *first, const void *second)
{
    const nv4_layer *a = first, *b = second;
    int order = compare_groups(a, b);
    return order ? order : strcmp(a->values->name, b->values->name);
}

bool nv4_layers_share_group(const nv4_layer *a, const nv4_layer *b)
{
    return compare_groups(a, b) == 0;
}

static nvfp4_status require_nvfp4(const nv4_tensors *tensors, const nv4_layers *layers)
{
    const nv4_layer *example = NULL;
    for (size_t i = 0; i < layers->count; i++) {
        const nv4_layer *layer = &layers->items[i];
        if (!layer->other_format)
            return NVFP4_OK;
        if (!example || (layer->quantised && !example->quantised))
            example = layer;
    }
    if (!example)
        return nv4_model_bad("%s: it holds no weight matrix", tensors->paths[0]);
    return nv4_fail(NVFP4_ERROR_UNSUPPORTED,
                    "%s: %s is %s (%s), and no layer is NVFP4; use an NVFP4 checkpoint from ModelOpt or "
                    "compressed-tensors",
                    example->values->path, example->name, example->other_format, example->values->dtype);
}

nvfp4_status nv4_layers_find(const nv4_tensors *tensors, nv4_layers *layers)
{
    *layers = (nv4_layers){.items = calloc(tensors->count + 1, sizeof *layers->items)};
    if (!layers->items)
        return nv4_model_no_memory();
    for (size_t i = 0; i < tensors->count; i++) {
        const nv4_tensor *tensor = &tensors->items[i];
        for (int j = 0; j < NV4_COUNT(refused_tensors); j++)
            if (strstr(tensor->name, refused_tensors[j]))
                return nv4_fail(NVFP4_ERROR_UNSUPPORTED,
                                "%s: it holds %s, so a plain product with these weights would be wrong; use a "
                                "checkpoint quantised without AWQ, SVDQuant or reordering",
                                tensor->path, tensor->name);
        if (is_weight(tensor))
            NV4_TRY(read_layer(tensors, tensor, &layers->items[layers->count++]));
    }
    qsort(layers->items, layers->count, sizeof *layers->items, compare_layers);
    return require_nvfp4(tensors, layers);
}

void nv4_layers_free(nv4_layers *layers)
{
    for (size_t i = 0; i < layers->count; i++)
        free(layers->items[i].name);
    free(layers->items);
    *layers = (nv4_layers){0};
}
