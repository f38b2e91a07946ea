#include "model/names.h"

#include "model/layers.h"
#include "model/vocabulary.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_DIGITS = 9 };

/* The last part of a layer's name, between spaces. The vocabulary has those that experts share with MLPs. */
static const char *const role_names[NV4_ROLE_COUNT] = {
    [NV4_ROLE_ROUTER] = " gate router shared_expert_gate ",
    [NV4_ROLE_WHOLE] = " fc1_latent_proj fc2_latent_proj ",
    [NV4_ROLE_QUERY] = " q_proj q_b_proj kv_b_proj wq query q to_q wq_du ",
    [NV4_ROLE_KEY] = " k_proj wk key k to_k wk_dv ",
    [NV4_ROLE_VALUE] = " v_proj wv value v to_v wv_dv ",
    [NV4_ROLE_QKV] = " qkv_proj query_key_value ",
    [NV4_ROLE_GATE] = " wi_0 c_fc_0 ",
    [NV4_ROLE_UP] = " fc1 dense_h_to_4h wi_1 c_fc_1 ",
    [NV4_ROLE_GATE_UP] = " input_linear ",
    [NV4_ROLE_DOWN] = " fc2 dense_4h_to_h o_proj out_proj wo dense output_linear ",
    [NV4_ROLE_MAMBA_IN] = " in_proj ",
    [NV4_ROLE_VOCABULARY] = " lm_head ",
    [NV4_ROLE_SPLIT_ROWS] = " in_proj_qkvz in_proj_ba ",
    [NV4_ROLE_LATENT_QUERY] = " q_a_proj ",
    [NV4_ROLE_LATENT_KV] = " kv_a_proj_with_mqa ",
    [NV4_ROLE_DELTA_QKV] = " in_proj_qkv ",
    [NV4_ROLE_DELTA_Z] = " in_proj_z ",
    [NV4_ROLE_DELTA_B] = " in_proj_b ",
    [NV4_ROLE_DELTA_A] = " in_proj_a ",
};

static const char *const expert_parts[NV4_ROLE_COUNT] = {
    [NV4_ROLE_GATE] = "gate", [NV4_ROLE_UP] = "up", [NV4_ROLE_GATE_UP] = "gate_up", [NV4_ROLE_DOWN] = "down"};

static nv4_role role_of(const char *leaf)
{
    char word[NV4_MAX_TENSOR_NAME + 3];
    snprintf(word, sizeof word, " %s ", leaf);
    for (int role = 0; role < NV4_ROLE_COUNT; role++)
        if ((role_names[role] && strstr(role_names[role], word)) ||
            (expert_parts[role] && nv4_names_expert_projection(expert_parts[role], leaf)))
            return (nv4_role)role;
    return NV4_ROLE_UNKNOWN;
}

/* Cuts the last part off a dotted name, and returns it. */
static const char *take_last(char *name)
{
    char *dot = strrchr(name, '.');
    if (!dot)
        return "";
    *dot = '\0';
    return dot + 1;
}

static const char *last_part(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

static int64_t number_plus_one(const char *part)
{
    size_t digits = strspn(part, "0123456789");
    return digits >= 1 && digits <= MOST_DIGITS && !part[digits] ? strtol(part, NULL, 10) + 1 : 0;
}

void nv4_interpret_name(nv4_layer *layer)
{
    const char *name = layer->name, *leaf = last_part(name);
    layer->role = role_of(leaf);
    layer->group_length = leaf == name ? 0 : (size_t)(leaf - 1 - name);
    layer->is_beside = nv4_is_one_of("side_modules", name);

    /* An expert's number comes before or after its projection. */
    char block[NV4_MAX_TENSOR_NAME + 1];
    snprintf(block, sizeof block, "%s", name);
    const char *second = take_last(block), *first = take_last(block);
    int64_t before = number_plus_one(first), after = number_plus_one(second);
    if ((before || after) && (strcmp(last_part(block), "experts") == 0 || strcmp(last_part(block), "moe") == 0)) {
        layer->role = role_of(before ? second : first);
        layer->experts = before ? before : after;
        layer->group_length = strlen(block);
    }
}
