#include "model/deriver.h"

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

nvfp4_status nv4_add_problem(nv4_deriver *self, nvfp4_problem *problem, const nv4_layer *layer, const char *part)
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
    int64_t offset = problem->rows * (problem->k / NV4_SCALE_BLOCK);
    while (offset % problem->scale_alignment != 0)
        problem->scale_alignment /= 2;
    if (problem->rows * (problem->k / 2) % problem->alignment != 0)
        problem->alignment /= 2;
}
