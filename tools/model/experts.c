/* The problems of a block of experts. */
#include "base/arith.h"
#include "format/scales.h"
#include "model/deriver.h"

#include <inttypes.h>

/* Why one MoE call cannot run these experts, or NULL if it can. */
static const char *moe_obstacle(const nv4_layer_group *group, nv4_mlp_input input)
{
    const nv4_layer *down = group->by_role[NV4_ROLE_DOWN];
    for (const nv4_layer *layer = group->layers; layer < group->end; layer++) {
        const nv4_layer *like = group->by_role[layer->role];
        if (layer->role == NV4_ROLE_ROUTER) /* some models keep it among the stacks */
            continue;
        if (!nv4_is_nvfp4(layer))
            return "only some of the experts' projections are NVFP4";
        if (layer->role < NV4_ROLE_GATE || layer->role > NV4_ROLE_DOWN)
            return "the experts have a projection that is neither gate, up nor down";
        if (layer->has_bias != down->has_bias)
            return "only some of the experts' projections have biases";
        if (layer->rows != like->rows || layer->k != like->k)
            return "the experts differ in shape";
    }
    if (down->rows != input.layer->k || down->k * (input.layer->role == NV4_ROLE_GATE_UP ? 2 : 1) != input.layer->rows)
        return "the experts' up and down projections do not fit each other";
    return NULL;
}

static nvfp4_status count_experts(nv4_deriver *self, const nv4_layer_group *group, int64_t *experts)
{
    int64_t stored = 0, stated = 0;
    for (const nv4_layer *layer = group->layers; layer < group->end; layer++)
        stored = nv4_max(stored, layer->experts);
    NV4_TRY(nv4_config_get(self->config, NV4_SETTING_EXPERTS, stored, group->name, &stated));
    /* A stack's shape is certain, but separate experts may lie in a shard that is not here. */
    *experts = group->by_role[NV4_ROLE_DOWN]->values->rank == 3 ? stored : nv4_max(stored, stated);
    if (stored == stated)
        return NVFP4_OK;
    return nv4_findings_add(self->findings, NV4_FINDING_NOTE, group->name,
                            "the headers hold %" PRId64 " experts and the config states %" PRId64 "; taking %" PRId64,
                            stored, stated, *experts);
}

/* vLLM holds gate and up in one tensor, and maps the ids if it has only some of the experts. */
static void lay_out_as_vllm(int64_t global_experts, nvfp4_problem *problem)
{
    problem->global_experts = global_experts;
    if (!problem->gated || problem->interleaved)
        return;
    problem->strides.weights.batch = 2 * problem->rows * (problem->k / 2);
    problem->strides.weight_scales.batch = 2 * problem->rows * (problem->k / NV4_SCALE_BLOCK);
    nv4_align_to_second_half(problem);
}

nvfp4_status nv4_add_experts(nv4_deriver *self, const nv4_layer_group *group)
{
    nv4_mlp_input input = nv4_find_mlp_input(self, group);
    if (!input.layer || !group->by_role[NV4_ROLE_DOWN])
        return nv4_findings_add(self->findings, NV4_FINDING_LEFT_OUT, group->name,
                                "the experts lack a matching gate and up, or a down projection, in NVFP4");
    const char *obstacle = moe_obstacle(group, input);
    if (obstacle)
        return nv4_findings_add(self->findings, NV4_FINDING_LEFT_OUT, group->name, "%s", obstacle);
    if (input.activation == NVFP4_ACTIVATION_NONE)
        return nv4_findings_add(self->findings, NV4_FINDING_LEFT_OUT, group->name,
                                "no kernel has the config's activation (%s)", input.activation_name);

    int64_t ep = self->options->ep, ranks = nv4_max(1, self->options->tp / ep), experts = 0, topk = 0;
    NV4_TRY(nv4_config_get(self->config, NV4_SETTING_TOPK, 0, group->name, &topk));
    NV4_TRY(count_experts(self, group, &experts));
    if (experts < ep)
        return nv4_refuse("%s: %s has %" PRId64 " experts; --ep %" PRId64 " would leave ranks with none",
                          input.layer->values->path, group->name, experts, ep);
    nv4_shard down;
    NV4_TRY(nv4_shard_layer(self->config, group->by_role[NV4_ROLE_DOWN], ranks, &down));

    /* Where the experts do not divide evenly, some ranks hold one more. */
    for (int64_t local = experts / ep; local <= nv4_ceil_div(experts, ep); local++) {
        nvfp4_problem problem;
        NV4_TRY(nv4_start_mlp_problem(self, NV4_OP_MOE, input, ranks, &problem));
        problem.experts = local;
        problem.topk = topk;
        problem.interleaved = input.gated && self->config->interleaves_experts;
        problem.route_weights_on_input = self->config->routes_on_input;
        NV4_TRY(nv4_add_problem(self, &problem, NV4_BY_OTHERS | NV4_BY_TRANSFORMERS, input.layer, "MoE layer"));
        lay_out_as_vllm(ep > 1 ? experts : 0, &problem);
        NV4_TRY(nv4_add_problem(self, &problem, NV4_BY_VLLM, input.layer, "MoE layer"));
    }
    return NVFP4_OK;
}
