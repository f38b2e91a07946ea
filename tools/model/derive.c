#include "model/derive.h"

#include "base/arith.h"
#include "model/findings.h"
#include "model/shard.h"
#include "problem/problem.h"

#include <inttypes.h>

typedef struct deriver {
    const nv4_config *config;
    const nv4_model_options *options;
    nv4_findings findings;
} deriver;

/* One attention block, MLP or set of experts. */
typedef struct layer_group {
    const nv4_layer *layers, *end;
    const nv4_layer *by_role[NV4_ROLE_COUNT]; /* NULL where the group has none */
    char name[NV4_MAX_TENSOR_NAME + 1];
} layer_group;

static bool is_nvfp4(const nv4_layer *layer)
{
    return layer && !layer->other_format;
}

static void start_problem(const deriver *self, nv4_op op, const nv4_shard *shard, nvfp4_problem *problem)
{
    nv4_problem_init(problem, op);
    problem->min_tokens = 1;
    problem->tokens = self->options->max_tokens;
    problem->input_type = problem->output_type = self->config->type;
    problem->rows = shard->rows;
    problem->k = shard->k;
    problem->has_bias = shard->has_bias;
}

/* `part` says what the problem does in the group, or is NULL for a single projection. */
static nvfp4_status add_problem(deriver *self, nvfp4_problem *problem, const nv4_layer *layer, const char *part)
{
    char label[NV4_MAX_TENSOR_NAME + 64];
    if (part)
        snprintf(label, sizeof label, "%.*s (%s)", (int)layer->group_length, layer->name, part);
    else
        snprintf(label, sizeof label, "%s", layer->name);
    nvfp4_status status = nv4_problem_finish(problem);
    if (status != NVFP4_OK)
        return nv4_fail(status, "%s: %s: %s", layer->values->path, label, nvfp4_last_error());

    nv4_text text = {0};
    nv4_problem_format(problem, &text);
    status = nv4_text_status(&text);
    if (status == NVFP4_OK)
        status = nv4_findings_add(&self->findings, NV4_FINDING_PROBLEM, label, "%s", text.data);
    nv4_text_free(&text);
    return status;
}

static nvfp4_status add_single(deriver *self, const nv4_layer *layer)
{
    nv4_shard shard;
    nvfp4_problem problem;
    NV4_TRY(nv4_shard_layer(self->config, layer, self->options->tp, &shard));
    if (layer->role == NV4_ROLE_UNKNOWN && self->options->tp > 1)
        NV4_TRY(nv4_findings_add(&self->findings, NV4_FINDING_NOTE, layer->name,
                                 "kept whole, since the name does not tell how --tp splits it"));
    start_problem(self, NV4_OP_GEMM, &shard, &problem);
    return add_problem(self, &problem, layer, NULL);
}

static nvfp4_status add_fused_qkv(deriver *self, const layer_group *group)
{
    const nv4_layer *parts[] = {group->by_role[NV4_ROLE_QUERY], group->by_role[NV4_ROLE_KEY],
                                group->by_role[NV4_ROLE_VALUE]};
    int count = parts[2] ? 3 : 2; /* some layers use their keys as values */
    for (int i = 0; i < count; i++)
        if (!is_nvfp4(parts[i]) || parts[i]->k != parts[0]->k)
            return NVFP4_OK;

    nvfp4_problem problem;
    start_problem(self, NV4_OP_GEMM, &(nv4_shard){.k = parts[0]->k}, &problem);
    problem.segment_count = count;
    for (int i = 0; i < count; i++) {
        nv4_shard shard;
        NV4_TRY(nv4_shard_layer(self->config, parts[i], self->options->tp, &shard));
        problem.segment_widths[i] = shard.rows;
        problem.rows += shard.rows;
        problem.has_bias |= shard.has_bias;
    }
    return add_problem(self, &problem, parts[0], count == 3 ? "fused QKV" : "fused QK");
}

/* The first half of an MLP: a gate and an up projection, stored apart or fused, or an up projection alone. */
typedef struct mlp_input {
    const nv4_layer *layer; /* NULL if the group has no such half in NVFP4 */
    bool gated;
} mlp_input;

static mlp_input find_mlp_input(const layer_group *group)
{
    const nv4_layer *gate = group->by_role[NV4_ROLE_GATE], *up = group->by_role[NV4_ROLE_UP];
    const nv4_layer *both = group->by_role[NV4_ROLE_GATE_UP];
    if (is_nvfp4(both))
        return (mlp_input){both, true};
    if (is_nvfp4(gate) && is_nvfp4(up) && gate->rows == up->rows && gate->k == up->k)
        return (mlp_input){up, true};
    const nv4_layer *only = gate && up ? NULL : gate ? gate : up;
    return (mlp_input){is_nvfp4(only) ? only : NULL, false};
}

static nvfp4_status start_mlp_problem(const deriver *self, nv4_op op, mlp_input input, int64_t ranks,
                                      nvfp4_problem *problem)
{
    nv4_shard shard;
    NV4_TRY(nv4_shard_layer(self->config, input.layer, ranks, &shard));
    if (input.layer->role == NV4_ROLE_GATE_UP)
        shard.rows /= 2;
    start_problem(self, op, &shard, problem);
    problem->gated = input.gated;
    problem->activation = self->config->activation;
    return NVFP4_OK;
}

static bool has_activation(const deriver *self, mlp_input input)
{
    nvfp4_activation activation = self->config->activation;
    return activation != NVFP4_ACTIVATION_NONE && (input.gated || activation != NVFP4_ACTIVATION_SILU_CLAMP);
}

static nvfp4_status add_fused_mlp(deriver *self, const layer_group *group)
{
    mlp_input input = find_mlp_input(group);
    if (!input.layer)
        return NVFP4_OK;
    if (!has_activation(self, input))
        return nv4_findings_add(&self->findings, NV4_FINDING_NOTE, group->name,
                                "not fused, since no kernel has the config's activation (%s)",
                                self->config->activation_name);
    nvfp4_problem problem;
    NV4_TRY(start_mlp_problem(self, input.gated ? NV4_OP_DUAL : NV4_OP_GEMM, input, self->options->tp, &problem));
    return add_problem(self, &problem, input.layer, input.gated ? "gate and up" : "up and activation");
}

/* Why one MoE call cannot run these experts, or NULL if it can. */
static const char *moe_obstacle(const layer_group *group, mlp_input input)
{
    const nv4_layer *down = group->by_role[NV4_ROLE_DOWN];
    for (const nv4_layer *layer = group->layers; layer < group->end; layer++) {
        const nv4_layer *like = group->by_role[layer->role];
        if (!is_nvfp4(layer))
            return "only some of the experts' projections are NVFP4";
        if (layer->has_bias)
            return "the experts have biases, which the MoE layer does not take";
        if (layer->rows != like->rows || layer->k != like->k)
            return "the experts differ in shape";
    }
    if (down->rows != input.layer->k || down->k * (input.layer->role == NV4_ROLE_GATE_UP ? 2 : 1) != input.layer->rows)
        return "the experts' up and down projections do not fit each other";
    return NULL;
}

static nvfp4_status count_experts(deriver *self, const layer_group *group, int64_t *experts)
{
    int64_t stored = 0, stated = 0;
    for (const nv4_layer *layer = group->layers; layer < group->end; layer++)
        stored = nv4_max(stored, layer->experts);
    NV4_TRY(nv4_config_get(self->config, NV4_SETTING_EXPERTS, stored, group->name, &stated));
    /* A stack's shape is certain, but separate experts may lie in a shard that is not here. */
    *experts = group->layers->values->rank == 3 ? stored : nv4_max(stored, stated);
    if (stored == stated)
        return NVFP4_OK;
    return nv4_findings_add(&self->findings, NV4_FINDING_NOTE, group->name,
                            "the headers hold %" PRId64 " experts and the config states %" PRId64 "; taking %" PRId64,
                            stored, stated, *experts);
}

static nvfp4_status add_moe(deriver *self, const layer_group *group)
{
    mlp_input input = find_mlp_input(group);
    if (!input.layer || !group->by_role[NV4_ROLE_DOWN])
        return nv4_findings_add(&self->findings, NV4_FINDING_SKIPPED, group->name,
                                "the experts lack a matching gate and up, or a down projection, in NVFP4");
    const char *obstacle = moe_obstacle(group, input);
    if (obstacle)
        return nv4_findings_add(&self->findings, NV4_FINDING_SKIPPED, group->name, "%s", obstacle);
    if (!has_activation(self, input))
        return nv4_findings_add(&self->findings, NV4_FINDING_SKIPPED, group->name,
                                "no kernel has the config's activation (%s)", self->config->activation_name);

    int64_t ep = self->options->ep, ranks = nv4_max(1, self->options->tp / ep), experts = 0, topk = 0;
    NV4_TRY(nv4_config_get(self->config, NV4_SETTING_TOPK, 0, group->name, &topk));
    NV4_TRY(count_experts(self, group, &experts));
    if (experts < ep)
        return nv4_model_bad("%s: %s has %" PRId64 " experts; --ep %" PRId64 " would leave ranks with none",
                             input.layer->values->path, group->name, experts, ep);
    nv4_shard down;
    NV4_TRY(nv4_shard_layer(self->config, group->by_role[NV4_ROLE_DOWN], ranks, &down));

    /* Where the experts do not divide evenly, some ranks hold one more. */
    for (int64_t local = experts / ep; local <= nv4_ceil_div(experts, ep); local++) {
        nvfp4_problem problem;
        NV4_TRY(start_mlp_problem(self, NV4_OP_MOE, input, ranks, &problem));
        problem.experts = local;
        problem.topk = topk;
        NV4_TRY(add_problem(self, &problem, input.layer, "MoE layer"));
    }
    return NVFP4_OK;
}

static nvfp4_status add_group(deriver *self, layer_group *group)
{
    bool has_experts = false;
    snprintf(group->name, sizeof group->name, "%.*s", (int)group->layers->group_length, group->layers->name);
    for (const nv4_layer *layer = group->layers; layer < group->end; layer++) {
        group->by_role[layer->role] = layer;
        if (!is_nvfp4(layer))
            NV4_TRY(nv4_findings_add(&self->findings, NV4_FINDING_SKIPPED, layer->name, "%s (%s)", layer->other_format,
                                     layer->values->dtype));
        else if (layer->experts)
            has_experts = true;
        else
            NV4_TRY(add_single(self, layer));
    }
    if (has_experts)
        return add_moe(self, group);
    NV4_TRY(add_fused_qkv(self, group));
    return add_fused_mlp(self, group);
}

static nvfp4_status add_layers(deriver *self, const nv4_layers *layers)
{
    const nv4_layer *end = layers->items + layers->count;
    for (const nv4_layer *first = layers->items; first < end;) {
        layer_group group = {.layers = first, .end = first + 1};
        while (group.end < end && nv4_layers_share_group(first, group.end))
            group.end++;
        NV4_TRY(add_group(self, &group));
        first = group.end;
    }
    return NVFP4_OK;
}

nvfp4_status nv4_model_derive(const nv4_config *config, const nv4_tensors *tensors, const nv4_model_options *options,
                              nv4_model *model)
{
    deriver self = {.config = config, .options = options};
    nv4_layers layers;
    nvfp4_status status = nv4_layers_find(tensors, &layers);
    if (status == NVFP4_OK)
        status = add_layers(&self, &layers);
    if (status == NVFP4_OK)
        status = nv4_findings_to_model(&self.findings, model);
    if (status == NVFP4_OK && model->problem_count == 0)
        status =
            nv4_fail(NVFP4_ERROR_UNSUPPORTED, "%s: every layer was skipped\n%s", tensors->paths[0], model->report.data);
    if (status == NVFP4_OK && tensors->short_path) {
        nv4_text_printf(&model->report, "note: %s ends before its weights do; tuning needs only the header\n",
                        tensors->short_path);
        status = nv4_text_status(&model->report);
    }
    nv4_findings_free(&self.findings);
    nv4_layers_free(&layers);
    return status;
}
