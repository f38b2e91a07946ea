#include "kernels/norm.h"

enum { MOST_THREADS = 512, SM_THREADS = 1536, VECTOR_ELEMENTS = 8, VECTOR_BYTES = 16 };

#define FIELDS(F)                   \
    F(nv4_norm_params, norm)        \
    F(const void *, input)          \
    F(int64_t, input_batch_stride)  \
    F(const float *, route_weights) \
    F(void *, output)               \
    F(float *, factors)
NV4_PARAMS(kernel_params, FIELDS)

void nv4_describe_norm(nv4_kernel_spec *kernel, nv4_norm_params *ready, const nv4_step *step)
{
    nv4_set_number(&kernel->values, "norm_adds_one", step->norm.adds_one);
    nv4_norm_params_offsets(&kernel->values, nv4_offset_in(kernel, ready));
    nv4_bind_array(kernel, &ready->norm_weights, &step->norm.weights.values);
    nv4_bind(kernel, &ready->norm_eps, offsetof(nv4_call, norm_eps), 0);
}

nv4_matrix nv4_normed_input(const nv4_step *step)
{
    nv4_matrix normed = step->input;
    if (!nv4_has(&step->norm.weights))
        return normed;
    int64_t row = nv4_row_bytes(&normed, &normed.values);
    normed.place = NV4_IN_NORMED;
    normed.values = (nv4_array){.alignment = VECTOR_BYTES, .strides = {row, normed.rows * row}, .follows_tokens = true};
    return normed;
}

/* The factors follow the normed rows. */
static int64_t normed_bytes(const nv4_step *step)
{
    return step->input.batches * nv4_normed_input(step).values.strides.batch;
}

void nv4_bind_row_factors(const nv4_recipe *recipe, nv4_kernel_spec *kernel, void *field)
{
    const nv4_step *step = recipe->problem.steps;
    if (step->norm.scales_sums)
        nv4_bind_workspace(kernel, field, recipe->placed_at[NV4_IN_NORMED] + (size_t)normed_bytes(step));
    else
        nv4_bind_array(kernel, field, &recipe->problem.routing.route_weights.values);
}

void nv4_add_norm(nv4_recipe *recipe)
{
    const nvfp4_problem *problem = &recipe->problem;
    const nv4_step *step = problem->steps;
    const nv4_matrix *input = &step->input;
    int64_t slots = nv4_max(problem->topk, 1),
            factor_bytes = input->batches * input->rows * slots * (int64_t)sizeof(float);
    recipe->placed_at[NV4_IN_NORMED] = nv4_reserve(recipe, normed_bytes(step) + factor_bytes);

    nv4_kernel_spec *kernel = nv4_add_kernel(recipe, "nvfp4_norm", "norm.ptx");
    kernel->threads = (int)nv4_min(nv4_round_up(input->columns / VECTOR_ELEMENTS, NV4_WARP), MOST_THREADS);
    kernel->min_blocks = SM_THREADS / MOST_THREADS;
    kernel->shared_bytes = kernel->threads / NV4_WARP * (int)sizeof(float);

    nv4_values *values = &kernel->values;
    nv4_set_number(values, "k", input->columns);
    nv4_set_word(values, "input_type", input->format->name);
    nv4_set_number(values, "input_row_stride", input->values.strides.row);
    nv4_set_number(values, "input_unit", nv4_array_alignment(&input->values));
    nv4_set_number(values, "scales_sums", step->norm.scales_sums);
    nv4_set_number(values, "slots", slots);
    nv4_set_number(values, "has_route_weights", step->applies_route_weights);
    nv4_set_number(values, "is_routed", problem->routing.grouping != NV4_BY_BATCH);

    kernel_params *ready = kernel_params_of(kernel);
    nv4_describe_norm(kernel, &ready->norm, step);
    nv4_bind_array(kernel, &ready->input, &input->values);
    nv4_bind_array(kernel, &ready->route_weights, &problem->routing.route_weights.values);
    nv4_bind_workspace(kernel, &ready->output, recipe->placed_at[NV4_IN_NORMED]);
    nv4_bind_row_factors(recipe, kernel, &ready->factors);
}

nvfp4_status nv4_launch_norm(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher)
{
    const nv4_matrix *input = &recipe->problem.steps->input;
    kernel_params params;
    nv4_fill_params(recipe->kernels, call, &params);
    params.input_batch_stride = nv4_strides_for(input, &input->values, call->tokens).batch;
    return nv4_launch_filled(recipe, 0, &params, launcher, call->tokens, input->batches);
}
