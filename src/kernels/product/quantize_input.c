/* templates/quantize_input.ptx */
#include "kernels/product/launches.h"

enum { THREADS = 128, BLOCKS_PER_SM = 10 };

#define SOURCE_FIELDS(F)                \
    F(const void *, input)              \
    F(nvfp4_global_scale, global_scale) \
    F(uint32_t, tokens)                 \
    F(uint32_t, first_token)            \
    F(uint32_t, k)
NV4_PARAMS(source, SOURCE_FIELDS)

#define FIELDS(F)                  \
    F(nv4_id_params, ids)          \
    F(const void *, slot_rows)     \
    F(void *, values)              \
    F(void *, scales)              \
    F(int64_t, input_batch_stride) \
    F(source, sources) /* a list's others follow */
NV4_PARAMS(kernel_params, FIELDS)

nv4_matrix nv4_prepared_input(const nvfp4_problem *problem, const nv4_step *step)
{
    nv4_matrix input = nv4_normed_input(step);
    if (step->quantizes_input) {
        input.rows_per_token = (int)nv4_max(problem->topk, 1);
        input.rows *= input.rows_per_token;
        nv4_place_as_fp4(&input, NV4_IN_QUANTIZED);
    }
    return input;
}

void nv4_add_input_quantizer(nv4_recipe *recipe)
{
    const nvfp4_problem *problem = &recipe->problem;
    const nv4_pipeline *pipeline = nv4_pipeline_of(recipe);
    const nv4_phase *phase = pipeline->phases;
    nv4_matrix input = nv4_normed_input(problem->steps);
    nv4_strides strides = nv4_kernel_strides(&phase->product, &input, &input.values, problem->tokens);
    nv4_kernel_spec *kernel = nv4_add_kernel(recipe, "nvfp4_quantize_input", "quantize_input.ptx");
    kernel->threads = THREADS;
    kernel->min_blocks = BLOCKS_PER_SM;

    nv4_values *values = &kernel->values;
    nv4_set_number(values, "columns", input.columns / NV4_SCALE_BLOCK);
    nv4_set_number(values, "value_pitch", phase->source.values.strides.row);
    nv4_set_number(values, "scale_pitch", phase->source.scales.strides.row);
    nv4_set_number(values, "is_list", phase->product.schedule == NV4_LIST);
    nv4_set_number(values, "source_bytes", sizeof(source));
    nv4_set_number(values, "is_routed", problem->experts > 0);
    nv4_set_number(values, "is_sorted", pipeline->routes && problem->topk);
    nv4_set_number(values, "topk", problem->topk);
    nv4_set_word(values, "input_type", input.format->name);
    nv4_set_number(values, "input_unit", nv4_row_alignment(input.values.alignment, strides));
    nv4_set_number(values, "input_row_stride", strides.row);

    kernel_params *ready = kernel_params_of(kernel);
    source_offsets(values, 0);
    nv4_set_param_bytes(kernel, sizeof *ready + (size_t)(nv4_part_count(problem) - 1) * sizeof(source));
    nv4_describe_ids(kernel, &ready->ids, problem);
    nv4_bind_workspace(kernel, &ready->slot_rows, pipeline->slot_rows_at);
    nv4_bind_values(recipe, kernel, &ready->values, &phase->source);
    nv4_bind_scales(recipe, kernel, &ready->scales, &phase->source);
    ready->sources.k = (uint32_t)input.columns;
    nv4_bind_values(recipe, kernel, &ready->sources.input, &input);
    nv4_bind_global_scales(kernel, &ready->sources.global_scale, &input, 1);
}

nvfp4_status nv4_launch_input_quantizer(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher)
{
    const nvfp4_problem *problem = &recipe->problem;
    int kernel = nv4_pipeline_of(recipe)->phases->stage_kernel - 1;
    union {
        kernel_params head;
        char bytes[sizeof(kernel_params) + NVFP4_MAX_GROUPS * sizeof(source) + sizeof(nv4_tensor_map)];
    } params;
    nv4_fill_params(&recipe->kernels[kernel], call, &params);
    int64_t most_rows = problem->group_count ? 0 : call->tokens * nv4_max(problem->topk, 1);
    params.head.sources.tokens = (uint32_t)most_rows;
    if (problem->batches > 1) {
        nv4_matrix input = nv4_normed_input(problem->steps);
        params.head.input_batch_stride = nv4_strides_for(&input, &input.values, call->tokens).batch;
    }
    source *sources = (void *)(params.bytes + offsetof(kernel_params, sources));
    uint32_t first_token = 0;
    for (int i = 0; i < problem->group_count; i++) {
        const nvfp4_group_args *group = &call->groups[i];
        sources[i] = (source){group->input, group->input_global_scale, (uint32_t)group->m, first_token,
                              (uint32_t)problem->groups[i].k};
        first_token += (uint32_t)group->m;
        most_rows = nv4_max(most_rows, group->m);
    }
    int64_t blocks = nv4_ceil_div(most_rows * (problem->k / NV4_SCALE_BLOCK), THREADS);
    return nv4_launch_filled(recipe, kernel, &params, launcher, blocks, nv4_part_count(problem) * problem->batches);
}
