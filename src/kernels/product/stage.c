/* templates/stage.ptx and templates/fp8/stage.ptx */
#include "kernels/product/launches.h"

enum { THREADS = 128, BYTES_PER_THREAD = 64 };

#define SOURCE_FIELDS(F)          \
    F(const void *, input)        \
    F(const void *, input_scales) \
    F(uint32_t, tokens)           \
    F(uint32_t, first_token)      \
    F(uint32_t, k)
NV4_PARAMS(source, SOURCE_FIELDS)

#define STAGE_FIELDS(F)                  \
    F(void *, staged)                    \
    F(int64_t, input_batch_stride)       \
    F(int64_t, input_scale_batch_stride) \
    F(source, sources) /* a list's others follow */
NV4_PARAMS(stage_params, STAGE_FIELDS)

static nv4_kernel_spec *add_copier(nv4_recipe *recipe, const nv4_phase *phase, const nv4_matrix *input,
                                   nv4_strides strides)
{
    nv4_strides scale_strides = nv4_kernel_strides(&phase->product, input, &input->scales, recipe->problem.tokens);
    nv4_kernel_spec *kernel = nv4_add_kernel(recipe, "nvfp4_stage", "stage.ptx");
    kernel->threads = THREADS;
    kernel->min_blocks = 8;
    kernel->shared_bytes = THREADS * BYTES_PER_THREAD;

    nv4_values *values = &kernel->values;
    nv4_set_number(values, "is_routed", nv4_pipeline_of(recipe)->routes);
    nv4_set_number(values, "permutes", nv4_pipeline_of(recipe)->tiling.wgmma);
    nv4_set_number(values, "input_unit", nv4_row_alignment(input->values.alignment, strides));
    nv4_set_number(values, "input_swizzled", nv4_is_swizzled(input, &input->scales));
    nv4_set_number(values, "input_scale_row_stride", scale_strides.row);
    return kernel;
}

/* A thread holds a few chunks of 16 elements. Small blocks keep more rows in flight on an SM. */
static nv4_kernel_spec *add_rounder(nv4_recipe *recipe, const nv4_phase *phase)
{
    enum { CHUNK = 16, MOST_CHUNKS = 4, MOST_THREADS = 1024 };
    int64_t row_chunks = phase->input.columns / CHUNK;
    int64_t chunks = nv4_min(nv4_ceil_div(row_chunks, THREADS), MOST_CHUNKS);
    nv4_kernel_spec *kernel = nv4_add_kernel(recipe, "nvfp4_stage_fp8", "fp8/stage.ptx");
    kernel->threads = (int)nv4_min(nv4_round_up(nv4_ceil_div(row_chunks, chunks), NV4_WARP), MOST_THREADS);
    kernel->min_blocks = MOST_THREADS / kernel->threads;
    kernel->shared_bytes = NV4_WARP * sizeof(uint32_t);
    nv4_set_number(&kernel->values, "chunks", chunks);
    nv4_set_number(&kernel->values, "decode_exponent", NV4_DECODE_EXPONENT);
    return kernel;
}

void nv4_add_stage(nv4_recipe *recipe, const nv4_phase *phase)
{
    const nvfp4_problem *problem = &recipe->problem;
    const nv4_pipeline *pipeline = nv4_pipeline_of(recipe);
    const nv4_matrix *input = &phase->source;
    nv4_strides strides = nv4_kernel_strides(&phase->product, input, &input->values, problem->tokens);
    nv4_kernel_spec *kernel =
        pipeline->tiling.fp8 ? add_rounder(recipe, phase) : add_copier(recipe, phase, input, strides);

    nv4_values *values = &kernel->values;
    nv4_set_number(values, "pitch", phase->input.values.strides.row);
    nv4_set_number(values, "is_list", phase->product.schedule == NV4_LIST);
    nv4_set_word(values, "input_type", input->format->name);
    nv4_set_number(values, "input_row_stride", strides.row);
    nv4_set_number(values, "source_bytes", sizeof(source));

    stage_params *ready = stage_params_of(kernel);
    source_offsets(values, 0);
    nv4_set_param_bytes(kernel, sizeof *ready + (size_t)(nv4_part_count(problem) - 1) * sizeof(source));
    if (pipeline->tiling.fp8)
        nv4_set_number(values, "scales_after", (int64_t)(pipeline->staged_scales_at - pipeline->staged_at));
    ready->sources.k = (uint32_t)input->columns;
    nv4_bind_workspace(kernel, &ready->staged, pipeline->staged_at);
    nv4_bind_values(recipe, kernel, &ready->sources.input, input);
    nv4_bind_scales(recipe, kernel, &ready->sources.input_scales, input);
}

/* Returns the most tokens of any group. */
static int64_t list_sources(const nv4_recipe *recipe, const nv4_phase *phase, const nv4_call *call, source *sources)
{
    const nvfp4_problem *problem = &recipe->problem;
    int64_t most_tokens = 0;
    uint32_t first_token = 0;
    for (int i = 0; i < problem->group_count; i++) {
        const nvfp4_group_args *group = &call->groups[i];
        nv4_group_input input = nv4_group_input_of(recipe, &phase->source, call, i, first_token);
        sources[i] =
            (source){input.values, input.scales, (uint32_t)group->m, first_token, (uint32_t)problem->groups[i].k};
        first_token += (uint32_t)group->m;
        most_tokens = nv4_max(most_tokens, group->m);
    }
    return most_tokens;
}

nvfp4_status nv4_launch_stage(const nv4_recipe *recipe, const nv4_phase *phase, const nv4_call *call,
                              const nv4_launcher *launcher)
{
    const nvfp4_problem *problem = &recipe->problem;
    union {
        stage_params head;
        char bytes[sizeof(stage_params) + NVFP4_MAX_GROUPS * sizeof(source) + sizeof(nv4_tensor_map)];
    } params;
    nv4_fill_params(&recipe->kernels[phase->stage_kernel], call, &params);
    int64_t tokens = phase->product.gathers ? call->tokens : nv4_phase_tokens(problem, phase, call->tokens);
    int64_t outer = phase->product.batches;
    params.head.sources.tokens = (uint32_t)tokens;
    if (phase->product.schedule == NV4_LIST) {
        tokens = list_sources(recipe, phase, call, (void *)(params.bytes + offsetof(stage_params, sources)));
        outer = problem->group_count;
    } else if (outer > 1) {
        const nv4_matrix *input = &phase->source;
        params.head.input_batch_stride = nv4_strides_for(input, &input->values, call->tokens).batch;
        params.head.input_scale_batch_stride = nv4_strides_for(input, &input->scales, call->tokens).batch;
    }
    int64_t blocks = nv4_pipeline_of(recipe)->tiling.fp8
                         ? tokens
                         : nv4_ceil_div(tokens * (phase->input.values.strides.row / BYTES_PER_THREAD), THREADS);
    return nv4_launch_filled(recipe, phase->stage_kernel, &params, launcher, blocks, outer);
}
