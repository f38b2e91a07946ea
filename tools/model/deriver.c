#include "model/deriver.h"

#include "cli/output.h"
#include "format/scales.h"

void nv4_start_problem(const nv4_deriver *self, nv4_op op, const nv4_shard *shard, nvfp4_problem *problem)
{
    nv4_problem_init(problem, op);
    problem->min_tokens = 1;
    problem->tokens = self->options->max_tokens;
    problem->input_type = problem->output_type = self->config->type;
    problem->rows = shard->rows;
    problem->k = shard->k;
    problem->has_bias = shard->has_bias;
}

static nvfp4_status add_form(nv4_deriver *self, nvfp4_problem *problem, const nv4_layer *layer, const char *part)
{
    char label[NV4_MAX_TENSOR_NAME + 64];
    if (part)
        snprintf(label, sizeof label, "%.*s (%s)", (int)layer->group_length, layer->name, part);
    else
        snprintf(label, sizeof label, "%s", layer->name);
    NV4_TRY_IN(nv4_problem_finish(problem), "%s: %s", layer->values->path, label);

    char *text NV4_FREED = nv4_problem_text(problem);
    return nv4_findings_add(self->findings, NV4_FINDING_PROBLEM, label, "%s", text);
}

/* The rules of python/nvfp4/vllm/_norms.py. An all-reduce keeps a norm apart from the product before it. */
static bool takes_in_a_neighbour(const nv4_deriver *self, const nv4_layer *layer, nvfp4_problem *problem)
{
    if (problem->op == NV4_OP_MOE || layer->is_beside || self->options->tp > 1)
        return false;
    if (problem->op == NV4_OP_DUAL || problem->segment_count > 1)
        problem->norm = self->config->norm;
    else
        problem->has_residual = layer->role == NV4_ROLE_DOWN;
    return problem->norm != NVFP4_NORM_NONE || problem->has_residual;
}

nvfp4_status nv4_add_problem(nv4_deriver *self, const nvfp4_problem *problem, int users, const nv4_layer *layer,
                             const char *part)
{
    nvfp4_problem form = *problem;
    if (self->options->engine != NV4_ANY_ENGINE)
        users &= 1 << self->options->engine;
    if (users & NV4_BY_OTHERS)
        NV4_TRY(add_form(self, &form, layer, part));
    form.constant_weights = true;
    if (users & (NV4_BY_TRANSFORMERS | NV4_BY_VLLM))
        NV4_TRY(add_form(self, &form, layer, part));
    if (users & NV4_BY_VLLM && takes_in_a_neighbour(self, layer, &form))
        NV4_TRY(add_form(self, &form, layer, part));
    return NVFP4_OK;
}

static nv4_mlp_input find_projections(const nv4_layer_group *group)
{
    const nv4_layer *gate = group->by_role[NV4_ROLE_GATE], *up = group->by_role[NV4_ROLE_UP];
    const nv4_layer *both = group->by_role[NV4_ROLE_GATE_UP];
    if (nv4_is_nvfp4(both))
        return (nv4_mlp_input){.layer = both, .gated = true};
    if (nv4_is_nvfp4(gate) && nv4_is_nvfp4(up) && gate->rows == up->rows && gate->k == up->k)
        return (nv4_mlp_input){.layer = up, .gated = true};
    const nv4_layer *only = gate && up ? NULL : gate ? gate : up;
    return (nv4_mlp_input){.layer = nv4_is_nvfp4(only) ? only : NULL};
}

nv4_mlp_input nv4_find_mlp_input(const nv4_deriver *self, const nv4_layer_group *group)
{
    nv4_mlp_input input = find_projections(group);
    if (input.layer)
        input.activation = nv4_config_activation(self->config, input.layer->name, input.layer->experts, input.gated,
                                                 &input.activation_name);
    return input;
}

nvfp4_status nv4_start_mlp_problem(const nv4_deriver *self, nv4_op op, nv4_mlp_input input, int64_t ranks,
                                   nvfp4_problem *problem)
{
    nv4_shard shard;
    NV4_TRY(nv4_shard_layer(self->config, input.layer, ranks, &shard));
    if (input.layer->role == NV4_ROLE_GATE_UP)
        shard.rows /= 2;
    nv4_start_problem(self, op, &shard, problem);
    problem->gated = input.gated;
    problem->activation = input.activation;
    return NVFP4_OK;
}

void nv4_align_to_second_half(nvfp4_problem *problem)
{
    problem->scale_alignment =
        nv4_alignment_after(problem->scale_alignment, problem->rows * (problem->k / NV4_SCALE_BLOCK));
    problem->alignment = nv4_alignment_after(problem->alignment, problem->rows * (problem->k / 2));
}
