#include "model/shard.h"

#include "base/arith.h"
#include "format/scales.h"

#include <inttypes.h>

enum { MOST_RANKS_SUGGESTED = 16 };

static nvfp4_status divide(const nv4_layer *layer, const char *what, int64_t count, int64_t ranks, int64_t *share)
{
    if (count % ranks != 0)
        return nv4_refuse("%s: %s has %" PRId64 " %s, which %" PRId64 " ranks cannot share evenly; choose a --tp "
                          "that divides them",
                          layer->values->path, layer->name, count, what, ranks);
    *share = count / ranks;
    return NVFP4_OK;
}

/* With more ranks than heads, each head is copied to several ranks. */
static nvfp4_status divide_or_copy(const nv4_layer *layer, const char *what, int64_t count, int64_t ranks,
                                   int64_t *share)
{
    *share = 1;
    return ranks % count == 0 ? NVFP4_OK : divide(layer, what, count, ranks, share);
}

static nvfp4_status head_size(const nv4_config *config, const nv4_layer *layer, int64_t heads, int64_t *size)
{
    if (layer->rows % heads != 0)
        return nv4_refuse("%s: %s has %" PRId64 " rows, which do not make the %" PRId64 " heads that %s states",
                          layer->values->path, layer->name, layer->rows, heads, config->path);
    *size = layer->rows / heads;
    return NVFP4_OK;
}

static nvfp4_status attention_rows(const nv4_config *config, const nv4_layer *layer, int64_t ranks, int64_t *rows)
{
    int64_t heads = 0, kv_heads = 0, local_heads = 0, local_kv_heads = 0, size = 0;
    NV4_TRY(nv4_config_get(config, NV4_SETTING_HEADS, 0, layer->name, &heads));
    NV4_TRY(nv4_config_get(config, NV4_SETTING_KV_HEADS, heads, layer->name, &kv_heads));
    int64_t global_kv_heads = nv4_config_number(config, NV4_SETTING_GLOBAL_KV_HEADS);
    if (layer->rows == global_kv_heads * nv4_config_number(config, NV4_SETTING_GLOBAL_HEAD_DIM))
        kv_heads = global_kv_heads;

    int64_t queries = layer->role == NV4_ROLE_QUERY || layer->role == NV4_ROLE_QKV;
    int64_t keys_and_values = layer->role == NV4_ROLE_QKV ? 2 : !queries;
    NV4_TRY(head_size(config, layer, queries * heads + keys_and_values * kv_heads, &size));
    if (queries)
        NV4_TRY(divide(layer, "heads", heads, ranks, &local_heads));
    if (keys_and_values)
        NV4_TRY(divide_or_copy(layer, "KV heads", kv_heads, ranks, &local_kv_heads));
    *rows = (local_heads + keys_and_values * local_kv_heads) * size;
    return NVFP4_OK;
}

/* Mamba-2's B and C come in groups, which are shared out as KV heads are. */
static nvfp4_status mamba_rows(const nv4_config *config, const nv4_layer *layer, int64_t ranks, int64_t *rows)
{
    int64_t groups = nv4_config_number(config, NV4_SETTING_MAMBA_GROUPS), local_groups = 0;
    int64_t group_rows = 2 * nv4_config_number(config, NV4_SETTING_MAMBA_STATE);
    if (groups * group_rows == 0 || groups * group_rows >= layer->rows)
        return divide(layer, "rows", layer->rows, ranks, rows);
    NV4_TRY(divide_or_copy(layer, "groups", groups, ranks, &local_groups));
    NV4_TRY(divide(layer, "rows beside B and C", layer->rows - groups * group_rows, ranks, rows));
    *rows += local_groups * group_rows;
    return NVFP4_OK;
}

static nvfp4_status divide_k(const nv4_layer *layer, int64_t ranks, int64_t *k)
{
    if (layer->k % (ranks * NV4_SCALE_BLOCK) == 0) {
        *k = layer->k / ranks;
        return NVFP4_OK;
    }
    char accepted[4 * MOST_RANKS_SUGGESTED] = "1";
    size_t length = 1;
    for (int64_t other = 2; other <= MOST_RANKS_SUGGESTED; other++)
        if (layer->k % (other * NV4_SCALE_BLOCK) == 0)
            length += (size_t)snprintf(accepted + length, sizeof accepted - length, ", %d", (int)other);
    return nv4_refuse("%s: splitting K = %" PRId64 " of %s %" PRId64 " ways gives %g, which cuts a scale block of "
                      "%d; for this layer --tp may be %s%s",
                      layer->values->path, layer->k, layer->name, ranks, (double)layer->k / (double)ranks,
                      NV4_SCALE_BLOCK, accepted, layer->experts ? ", or keep the experts whole with --ep" : "");
}

nvfp4_status nv4_shard_layer(const nv4_config *config, const nv4_layer *layer, int64_t ranks, nv4_shard *shard)
{
    *shard = (nv4_shard){.rows = layer->rows, .k = layer->k, .has_bias = layer->has_bias};
    if (layer->role == NV4_ROLE_GATE_UP && layer->rows % 2 != 0)
        return nv4_refuse("%s: %s has %" PRId64 " rows; a fused gate and up needs an even number", layer->values->path,
                          layer->name, layer->rows);
    if (ranks == 1 || layer->is_beside)
        return NVFP4_OK;
    switch (layer->role) {
    case NV4_ROLE_QUERY:
    case NV4_ROLE_KEY:
    case NV4_ROLE_VALUE:
    case NV4_ROLE_QKV:
        return attention_rows(config, layer, ranks, &shard->rows);
    case NV4_ROLE_GATE:
    case NV4_ROLE_UP:
    case NV4_ROLE_SPLIT_ROWS:
    case NV4_ROLE_DELTA_QKV:
    case NV4_ROLE_DELTA_Z:
    case NV4_ROLE_DELTA_B:
    case NV4_ROLE_DELTA_A:
        return divide(layer, "rows", layer->rows, ranks, &shard->rows);
    case NV4_ROLE_GATE_UP:
        NV4_TRY(divide(layer, "rows in each half", layer->rows / 2, ranks, &shard->rows));
        shard->rows *= 2;
        return NVFP4_OK;
    case NV4_ROLE_MAMBA_IN:
        return mamba_rows(config, layer, ranks, &shard->rows);
    case NV4_ROLE_VOCABULARY:
        return divide(layer, "rows",
                      layer->rows % ranks ? nv4_round_up(layer->rows, NV4_VOCABULARY_PADDING) : layer->rows, ranks,
                      &shard->rows);
    case NV4_ROLE_DOWN:
        shard->has_bias = false; /* it is added once, after the all-reduce */
        return divide_k(layer, ranks, &shard->k);
    default:
        return NVFP4_OK;
    }
}
