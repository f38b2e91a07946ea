/* templates/stage.ptx */
#include "kernels/product/launches.h"

enum { THREADS = 128, BYTES_PER_THREAD = 64 };

typedef struct source {
    const void *input, *input_scales;
    uint32_t tokens, first_token, k;
} source;

typedef struct stage_params {
    void *staged;
    const void *row_tokens;
    int64_t input_batch_stride, input_scale_batch_stride;
    source sources[NVFP4_MAX_GROUPS];
} stage_params;

void nv4_add_stage(nv4_recipe *recipe, const nv4_phase *step)
{
    const nvfp4_problem *problem = &recipe->problem;
    nv4_operand input = step->operands.source;
    nv4_kernel_spec *kernel = nv4_add_kernel(recipe, "nvfp4_stage", "stage.ptx");
    kernel->threads = THREADS;
    kernel->min_blocks = 8;
    kernel->shared_bytes = THREADS * BYTES_PER_THREAD;
    nv4_set_param_bytes(kernel,
                        offsetof(stage_params, sources) + (size_t)nv4_max(problem->group_count, 1) * sizeof(source));

    nv4_values *values = &kernel->values;
    nv4_set_number(values, "pitch", step->staged_pitch);
    nv4_set_number(values, "permutes", nv4_pipeline_of(recipe)->tiling.wgmma);
    nv4_set_number(values, "gathers", problem->op == NV4_OP_MOE && !step->product.is_down);
    nv4_set_number(values, "is_list", step->product.schedule == NV4_LIST);
    nv4_set_word(values, "input_type", nv4_type_name(input.type));
    nv4_set_number(values, "input_unit", nv4_row_alignment(input.alignment, input.strides));
    nv4_set_number(values, "input_swizzled", problem->input_scale_layout == NVFP4_SCALES_SWIZZLED);
    nv4_set_number(values, "input_row_stride", input.strides.row);
    nv4_set_number(values, "input_scale_row_stride", input.scale_strides.row);
    nv4_set_number(values, "source_bytes", sizeof(source));
    NV4_SET_OFFSET(values, stage_params, staged);
    NV4_SET_OFFSET(values, stage_params, row_tokens);
    NV4_SET_OFFSET(values, stage_params, input_batch_stride);
    NV4_SET_OFFSET(values, stage_params, input_scale_batch_stride);
    NV4_SET_OFFSET(values, stage_params, sources);
    NV4_SET_OFFSET(values, source, input);
    NV4_SET_OFFSET(values, source, input_scales);
    NV4_SET_OFFSET(values, source, tokens);
    NV4_SET_OFFSET(values, source, first_token);
    NV4_SET_OFFSET(values, source, k);
}

nvfp4_status nv4_launch_stage(const nv4_recipe *recipe, const nv4_phase *step, const nv4_call *call,
                              const nv4_launcher *launcher)
{
    const nvfp4_problem *problem = &recipe->problem;
    const nv4_pipeline *pipeline = nv4_pipeline_of(recipe);
    nv4_operand input = nv4_call_operands(problem, step, call).source;
    stage_params params; /* not cleared: most of it is past the kernel's end */
    params.staged = nv4_in_workspace(call, pipeline->staged_at);
    params.row_tokens = nv4_in_workspace(call, pipeline->row_tokens_at);
    params.input_batch_stride = input.strides.batch;
    params.input_scale_batch_stride = input.scale_strides.batch;

    int64_t most_tokens = 0, outer = problem->batches;
    if (step->product.schedule == NV4_LIST) {
        uint32_t first_token = 0;
        for (int i = 0; i < problem->group_count; i++) {
            const nvfp4_group_args *group = &call->groups[i];
            params.sources[i] = (source){group->input, group->input_scales, (uint32_t)group->m, first_token,
                                         (uint32_t)problem->groups[i].k};
            first_token += (uint32_t)group->m;
            most_tokens = nv4_max(most_tokens, group->m);
        }
        outer = problem->group_count;
    } else {
        most_tokens = nv4_step_tokens(problem, step, call->tokens);
        params.sources[0] = (source){nv4_step_input_pointer(pipeline, step, call), call->input_scales,
                                     (uint32_t)most_tokens, 0, (uint32_t)step->product.k};
    }
    int64_t blocks = nv4_ceil_div(most_tokens * (step->staged_pitch / BYTES_PER_THREAD), THREADS);
    return nv4_launch_in_order(recipe, launcher, step->stage_kernel, blocks, outer, &params);
}
