/* The problems of an attention block, an MLP, or any other group of linear layers. */
#include "base/arith.h"
#include "model/deriver.h"

/* Layers with one input that an engine may run as one product, with a segment for each. */
static const struct {
    const char *label;
    nv4_role roles[3];
    int users;
} fusions[] = {
    {"fused QKV", {NV4_ROLE_QUERY, NV4_ROLE_KEY, NV4_ROLE_VALUE}, NV4_BY_OTHERS | NV4_BY_TRANSFORMERS | NV4_BY_VLLM},
    {"fused latent Q and KV", {NV4_ROLE_LATENT_QUERY, NV4_ROLE_LATENT_KV}, NV4_BY_VLLM},
    {"fused QKV and Z", {NV4_ROLE_DELTA_QKV, NV4_ROLE_DELTA_Z}, NV4_BY_VLLM},
    {"fused B and A", {NV4_ROLE_DELTA_B, NV4_ROLE_DELTA_A}, NV4_BY_VLLM},
};

static void add_segment(nvfp4_problem *problem, int64_t width)
{
    problem->segment_widths[problem->segment_count++] = width;
}

static bool has_heads_like(const nv4_deriver *self, const nv4_layer *layer, int64_t *heads, int64_t *kv_heads)
{
    *heads = nv4_config_number(self->config, NV4_SETTING_HEADS);
    *kv_heads = nv4_config_number(self->config, NV4_SETTING_KV_HEADS);
    *kv_heads = *kv_heads ? *kv_heads : *heads;
    return *heads && !layer->is_beside && layer->rows % (*heads + 2 * *kv_heads) == 0;
}

/* vLLM gives a segment to each part of a projection that is stored fused. */
static void split_as_vllm(const nv4_deriver *self, const nv4_layer_group *group, const nv4_layer *layer,
                          nvfp4_problem *problem)
{
    int64_t tp = self->options->tp, heads = 0, kv_heads = 0, rows = problem->rows;
    const nv4_layer *down = group->by_role[NV4_ROLE_DOWN];
    int64_t groups = nv4_config_number(self->config, NV4_SETTING_MAMBA_GROUPS);
    int64_t states = groups / tp * nv4_config_number(self->config, NV4_SETTING_MAMBA_STATE);
    problem->segment_count = 0;
    if (layer->role == NV4_ROLE_QKV && has_heads_like(self, layer, &heads, &kv_heads)) {
        int64_t queries = layer->rows / (heads + 2 * kv_heads) * heads / tp;
        add_segment(problem, queries);
        add_segment(problem, (rows - queries) / 2);
        add_segment(problem, (rows - queries) / 2);
    } else if (layer->role == NV4_ROLE_GATE_UP) {
        add_segment(problem, rows / 2);
        add_segment(problem, rows / 2);
    } else if (layer->role == NV4_ROLE_MAMBA_IN && nv4_is_nvfp4(down) && states && down->k >= tp &&
               rows > 2 * (down->k / tp + states)) {
        int64_t widths[] = {down->k / tp, down->k / tp, states, states, rows - 2 * (down->k / tp + states)};
        for (int i = 0; i < NV4_COUNT(widths); i++)
            add_segment(problem, widths[i]);
    }
}

static nvfp4_status add_single(nv4_deriver *self, const nv4_layer_group *group, const nv4_layer *layer,
                               bool vllm_fuses_it)
{
    int64_t tp = self->options->tp;
    nv4_shard shard;
    nvfp4_problem problem;
    NV4_TRY(nv4_shard_layer(self->config, layer, tp, &shard));
    if (layer->role == NV4_ROLE_UNKNOWN && !layer->is_beside && tp > 1)
        NV4_TRY(nv4_findings_add(self->findings, NV4_FINDING_NOTE, layer->name,
                                 "kept whole, since the name does not tell how --tp splits it"));
    nv4_start_problem(self, NV4_OP_GEMM, &shard, &problem);
    NV4_TRY(nv4_add_problem(self, &problem, NV4_BY_OTHERS | NV4_BY_TRANSFORMERS, layer, NULL));
    if (vllm_fuses_it)
        return NVFP4_OK;

    if (layer->role == NV4_ROLE_VOCABULARY)
        shard.rows = nv4_round_up(layer->rows, NV4_VOCABULARY_PADDING) / tp;
    /* Where K is split, the first rank adds the bias. */
    for (int has_bias = shard.has_bias; has_bias <= layer->has_bias; has_bias++) {
        nv4_start_problem(self, NV4_OP_GEMM, &shard, &problem);
        problem.has_bias = has_bias;
        split_as_vllm(self, group, layer, &problem);
        NV4_TRY(nv4_add_problem(self, &problem, NV4_BY_VLLM, layer, NULL));
    }
    return NVFP4_OK;
}

/* Marks the roles that it takes in `fused`. */
static nvfp4_status add_fusion(nv4_deriver *self, const nv4_layer_group *group, int index, bool fused[NV4_ROLE_COUNT])
{
    const nv4_role *roles = fusions[index].roles;
    const nv4_layer *first = group->by_role[roles[0]];
    int count = roles[2] && group->by_role[roles[2]] ? 3 : 2; /* some layers use their keys as values */
    for (int i = 0; i < count; i++)
        if (!nv4_is_nvfp4(group->by_role[roles[i]]) || group->by_role[roles[i]]->k != first->k)
            return NVFP4_OK;

    nvfp4_problem problem;
    nv4_start_problem(self, NV4_OP_GEMM, &(nv4_shard){.k = first->k}, &problem);
    problem.segment_count = 0;
    for (int i = 0; i < count; i++) {
        nv4_shard shard;
        NV4_TRY(nv4_shard_layer(self->config, group->by_role[roles[i]], self->options->tp, &shard));
        add_segment(&problem, shard.rows);
        problem.rows += shard.rows;
        problem.has_bias |= shard.has_bias;
        fused[roles[i]] = true;
    }
    int64_t values = problem.segment_widths[1], keys = problem.segment_widths[0] - values;
    if (roles[0] == NV4_ROLE_DELTA_QKV && keys > 0 && keys % 2 == 0) { /* Z is as wide as V */
        problem.segment_count = 0;
        for (int i = 0; i < 4; i++)
            add_segment(&problem, i < 2 ? keys / 2 : values);
    }
    const char *label = roles[2] && count == 2 ? "fused QK" : fusions[index].label;
    return nv4_add_problem(self, &problem, fusions[index].users, first, label);
}

/* Gate and up as one product, for an engine that applies the activation itself. */
static nvfp4_status add_side_by_side(nv4_deriver *self, nv4_mlp_input input, int users)
{
    nvfp4_problem problem;
    input.activation = NVFP4_ACTIVATION_NONE;
    NV4_TRY(nv4_start_mlp_problem(self, NV4_OP_GEMM, input, self->options->tp, &problem));
    problem.gated = false;
    problem.segment_count = 2;
    problem.segment_widths[0] = problem.segment_widths[1] = problem.rows;
    problem.rows *= 2;
    return nv4_add_problem(self, &problem, users, input.layer, "gate and up");
}

static nvfp4_status add_mlp(nv4_deriver *self, const nv4_layer_group *group, bool fused[NV4_ROLE_COUNT])
{
    nv4_mlp_input input = nv4_find_mlp_input(self, group);
    /* Neither engine fuses a lone projection with its activation, but others may. */
    if (!input.layer || (!input.gated && self->options->engine != NV4_ANY_ENGINE))
        return NVFP4_OK;
    bool is_pair = input.gated && input.layer->role != NV4_ROLE_GATE_UP;
    bool is_joined = is_pair && self->config->joins_gate_and_up;
    bool has_kernel = input.activation != NVFP4_ACTIVATION_NONE;
    fused[NV4_ROLE_GATE] = fused[NV4_ROLE_UP] = input.gated;
    fused[NV4_ROLE_GATE_UP] = has_kernel;
    if (is_pair)
        NV4_TRY(add_side_by_side(self, input, (is_joined ? NV4_BY_TRANSFORMERS : 0) | (has_kernel ? 0 : NV4_BY_VLLM)));
    if (!has_kernel)
        return nv4_findings_add(self->findings, NV4_FINDING_NOTE, group->name,
                                "not fused, since no kernel has the config's activation (%s)", input.activation_name);

    nvfp4_problem problem;
    const char *part = input.gated ? "gate and up" : "up and activation";
    NV4_TRY(nv4_start_mlp_problem(self, input.gated ? NV4_OP_DUAL : NV4_OP_GEMM, input, self->options->tp, &problem));
    int users = NV4_BY_OTHERS | (is_pair && !is_joined ? NV4_BY_TRANSFORMERS : 0);
    NV4_TRY(nv4_add_problem(self, &problem, users, input.layer, part));
    nv4_align_to_second_half(&problem);
    return nv4_add_problem(self, &problem, input.gated ? NV4_BY_VLLM : 0, input.layer, part);
}

nvfp4_status nv4_add_dense(nv4_deriver *self, const nv4_layer_group *group)
{
    /* So that a refusal names the first layer that cannot be split, whichever problems are wanted. */
    for (const nv4_layer *layer = group->layers; layer < group->end; layer++)
        if (nv4_is_nvfp4(layer))
            NV4_TRY(nv4_shard_layer(self->config, layer, self->options->tp, &(nv4_shard){0}));
    bool fused[NV4_ROLE_COUNT] = {false};
    for (int i = 0; i < NV4_COUNT(fusions); i++)
        NV4_TRY(add_fusion(self, group, i, fused));
    NV4_TRY(add_mlp(self, group, fused));
    for (const nv4_layer *layer = group->layers; layer < group->end; layer++)
        if (nv4_is_nvfp4(layer) && !layer->experts)
            NV4_TRY(add_single(self, group, layer, fused[layer->role]));
    return NVFP4_OK;
}
