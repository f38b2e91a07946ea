#include "model/layers.h"

#include "base/arith.h"
#include "cli/output.h"
#include "model/vocabulary.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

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
    return tensor->rank >= 2 && !nv4_is_one_of("harmless_tensors", tensor->name);
}

static size_t stem_length(const char *name)
{
    static const char *const ends[] = {".weight", "_weight",  ".weight_packed", "_weight_packed",
                                       "_packed", ".qweight", "_blocks"};
    for (int i = 0; i < NV4_COUNT(ends); i++)
        if (ends_with(name, ends[i]))
            return strlen(name) - strlen(ends[i]);
    return strlen(name);
}

/* A module's tensors follow its name after a dot, and a bare parameter's after an underscore. */
static const nv4_tensor *companion(const nv4_tensors *tensors, const nv4_layer *layer, const char *name)
{
    static const char *const before_scales[] = {".weight_", "_weight_", "_weight_weight_", "_", NULL};
    static const char *const before_bias[] = {".", "_", NULL};
    const nv4_tensor *found = NULL;
    for (const char *const *joint = strcmp(name, "bias") == 0 ? before_bias : before_scales; *joint && !found;
         joint++) {
        char suffix[32];
        snprintf(suffix, sizeof suffix, "%s%s", *joint, name);
        found = nv4_tensors_find(tensors, layer->name, suffix);
    }
    return found;
}

static const char *other_format(const nv4_tensor *values, const nv4_tensor *scales, bool has_global_scale)
{
    if (has_global_scale || (has_type(values, "U8") && scales && has_type(scales, "F8_E4M3")))
        return NULL;
    if (has_type(values, "BF16") || has_type(values, "F16") || has_type(values, "F32"))
        return "not quantised";
    if (ends_with(values->name, ".qweight"))
        return "GPTQ or AWQ";
    if (strncmp(values->dtype, "F8", 2) == 0)
        return "FP8";
    if (!has_type(values, "U8"))
        return "another format";
    if (ends_with(values->name, "_blocks") || (scales && (has_type(scales, "U8") || has_type(scales, "F8_E8M0"))))
        return "MXFP4";
    return "another format";
}

static nvfp4_status read_sizes(nv4_layer *layer, const nv4_tensor *scales)
{
    const nv4_tensor *values = layer->values;
    if (!has_type(values, "U8"))
        return nv4_refuse("%s: %s has %s values and a global scale, so it is not packed NVFP4", values->path,
                          values->name, values->dtype);
    if (values->rank > 3 || scales->rank != values->rank || (values->rank == 3 && scales->shape[0] != values->shape[0]))
        return nv4_refuse("%s: %s and its scales must both be one matrix, or equal stacks of matrices", values->path,
                          values->name);
    const int64_t *bytes = values->shape + values->rank - 2, *blocks = scales->shape + scales->rank - 2;
    bool plain = blocks[0] == bytes[0] && blocks[1] * 8 == bytes[1];
    /* Some stacks are saved as [E, K/2, N], and engines transpose them as they load. */
    bool transposed = values->rank == 3 && blocks[1] == bytes[1] && blocks[0] * 8 == bytes[0];
    if (!has_type(scales, "F8_E4M3") || (!plain && !transposed))
        return nv4_refuse("%s: %s is %s [%" PRId64 ", %" PRId64 "] for values of [%" PRId64 ", %" PRId64
                          "] bytes; NVFP4 has one F8_E4M3 scale for every 8 bytes of a row",
                          scales->path, scales->name, scales->dtype, blocks[0], blocks[1], bytes[0], bytes[1]);
    if (bytes[0] == 0 || bytes[1] == 0 || values->shape[0] == 0)
        return nv4_refuse("%s: %s is empty", values->path, values->name);
    layer->rows = bytes[plain ? 0 : 1];
    layer->k = 2 * bytes[plain ? 1 : 0];
    if (values->rank == 3)
        layer->experts = values->shape[0];
    return NVFP4_OK;
}

static nvfp4_status check_global_scale(const nv4_layer *layer, const nv4_tensor *scale)
{
    double count = scale->rank <= NV4_KEPT_DIMENSIONS;
    for (size_t i = 0; i < scale->rank && i < NV4_KEPT_DIMENSIONS; i++)
        count *= (double)scale->shape[i];
    double each = count / (double)(layer->values->rank == 3 ? layer->experts : 1);
    bool is_pair = each == 2 && layer->role == NV4_ROLE_GATE_UP && scale->shape[scale->rank - 1] == 2;
    bool is_float = scale->dtype[0] == 'B' ? has_type(scale, "BF16") : scale->dtype[0] == 'F' && scale->dtype[1] != '8';
    if (is_float && (count == 1 || each == 1 || is_pair || each == (double)layer->rows))
        return NVFP4_OK;
    return nv4_refuse("%s: %s has %g of %s; it must be one float for the tensor, for each matrix, or for each gate "
                      "and up",
                      scale->path, scale->name, count, scale->dtype);
}

/* Anything else under a quantised layer's name may change what it computes. A router has tensors of its own. */
static nvfp4_status check_side_tensors(const nv4_tensors *tensors, const nv4_layer *layer, const nv4_tensor *scales,
                                       const nv4_tensor *global_scale)
{
    size_t length = strlen(layer->name);
    bool is_bare = layer->values->name[length] != '.';
    const nv4_tensor *bias = companion(tensors, layer, "bias"), *end = tensors->items + tensors->count;
    for (const nv4_tensor *one = nv4_tensors_from(tensors, layer->name);
         one < end && strncmp(one->name, layer->name, length) == 0; one++) {
        const char *rest = one->name + length;
        bool is_own = *rest == '.' || (is_bare && *rest == '_' && !strchr(rest, '.'));
        bool is_known = one == layer->values || one == scales || one == global_scale || one == bias ||
                        (!global_scale && (strcmp(rest, ".scale") == 0 || ends_with(rest, "_scale_inv")));
        if (is_own && !is_known && layer->role != NV4_ROLE_ROUTER && !nv4_is_one_of("harmless_tensors", one->name))
            return nv4_refuse_unknown(one->path, "the tensor %s", one->name);
    }
    return NVFP4_OK;
}

static nvfp4_status read_layer(const nv4_tensors *tensors, const nv4_tensor *values, nv4_layer *layer)
{
    *layer = (nv4_layer){.name = nv4_needed(strndup(values->name, stem_length(values->name))), .values = values};
    nv4_interpret_name(layer);

    const nv4_tensor *scales = companion(tensors, layer, "scale"), *global_scale = companion(tensors, layer, "scale_2");
    global_scale = global_scale ? global_scale : companion(tensors, layer, "global_scale");
    layer->other_format = other_format(values, scales, global_scale);
    layer->quantised = !layer->other_format || strcmp(layer->other_format, "not quantised") != 0;
    if (layer->other_format) {
        layer->may_be_nvfp4 = has_type(values, "U8") && strcmp(layer->other_format, "MXFP4") != 0;
        return strcmp(layer->other_format, "FP8") == 0 ? check_side_tensors(tensors, layer, scales, NULL) : NVFP4_OK;
    }
    if (!scales || !global_scale)
        return nv4_refuse("%s: %s has no %s; is a shard missing?", values->path, layer->name,
                          scales ? "weight_scale_2 or weight_global_scale" : "weight_scale");
    layer->has_bias = companion(tensors, layer, "bias") != NULL;
    NV4_TRY(read_sizes(layer, scales));
    NV4_TRY(check_global_scale(layer, global_scale));
    return check_side_tensors(tensors, layer, scales, global_scale);
}

static nvfp4_status require_weight_for(const nv4_tensors *tensors, const nv4_tensor *tensor)
{
    static const char *const ends[] = {"weight_scale_2", "weight_global_scale"};
    static const char *const spellings[] = {".weight", ".weight_packed", "_weight", "_weight_packed", "_packed", ""};
    for (int i = 0; i < NV4_COUNT(ends); i++) {
        if (!ends_with(tensor->name, ends[i]) || strlen(tensor->name) == strlen(ends[i]))
            continue;
        char stem[NV4_MAX_TENSOR_NAME + 1];
        snprintf(stem, sizeof stem, "%.*s", (int)(strlen(tensor->name) - strlen(ends[i]) - 1), tensor->name);
        for (int j = 0; j < NV4_COUNT(spellings); j++) {
            const nv4_tensor *values = nv4_tensors_find(tensors, stem, spellings[j]);
            if (values && is_weight(values))
                return NVFP4_OK;
        }
        return nv4_refuse("%s: %s has a global scale, but lacks its weight; is a shard missing?", tensor->path, stem);
    }
    return NVFP4_OK;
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
        return nv4_refuse("%s: it holds no weight matrix", tensors->paths[0]);
    return nv4_fail(NVFP4_ERROR_UNSUPPORTED,
                    "%s: %s is %s (%s), and no layer is NVFP4; use an NVFP4 checkpoint from ModelOpt or "
                    "compressed-tensors",
                    example->values->path, example->name, example->other_format, example->values->dtype);
}

nvfp4_status nv4_layers_find(const nv4_tensors *tensors, nv4_layers *layers)
{
    *layers = (nv4_layers){.items = nv4_needed(calloc(tensors->count + 1, sizeof *layers->items))};
    for (size_t i = 0; i < tensors->count; i++) {
        const nv4_tensor *tensor = &tensors->items[i];
        if (nv4_is_one_of("refused_tensors", tensor->name))
            return nv4_fail(NVFP4_ERROR_UNSUPPORTED,
                            "%s: it holds %s, so a plain product with these weights would be wrong; use a "
                            "checkpoint quantised without AWQ, SVDQuant, rotations or reordering",
                            tensor->path, tensor->name);
    }
    for (size_t i = 0; i < tensors->count; i++) {
        const nv4_tensor *tensor = &tensors->items[i];
        NV4_TRY(require_weight_for(tensors, tensor));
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
