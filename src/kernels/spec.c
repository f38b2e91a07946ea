#include "kernels/spec.h"

nv4_kernel_spec *nv4_add_kernel(nv4_recipe *recipe, const char *name, const char *template_path)
{
    bool is_full = recipe->kernel_count == NV4_MAX_KERNELS;
    recipe->kernel_count += !is_full;
    nv4_kernel_spec *kernel = &recipe->kernels[recipe->kernel_count - 1];
    kernel->name = name;
    kernel->template_path = template_path;
    kernel->values.overflowed = is_full;
    return kernel;
}

void nv4_order_kernels(nv4_recipe *recipe)
{
    bool overlaps = recipe->target.features >= 90,
         starts_early = overlaps && recipe->problem.steps->weights.is_constant;
    for (int i = 0; i < recipe->kernel_count; i++) {
        nv4_kernel_spec *kernel = &recipe->kernels[i];
        kernel->follows = starts_early || (overlaps && i > 0);
        nv4_set_ambient(&kernel->values, "follows", kernel->follows);
        nv4_set_ambient(&kernel->values, "leads", starts_early || (overlaps && i < recipe->kernel_count - 1));
        nv4_set_ambient(&kernel->values, "starts_early", starts_early && i == 0);
        nv4_set_ambient(&kernel->values, "call_starts_early", starts_early);
    }
}

size_t nv4_reserve(nv4_recipe *recipe, int64_t bytes)
{
    size_t start = recipe->workspace_bytes ? recipe->workspace_bytes : NV4_COUNTER_BYTES;
    if (bytes > 0)
        recipe->workspace_bytes = start + (size_t)nv4_round_up(bytes, NV4_WORKSPACE_ALIGNMENT);
    return start;
}

void nv4_reserve_matrix(nv4_recipe *recipe, const nv4_matrix *matrix)
{
    int64_t batch_bytes = matrix->values.strides.batch + matrix->scales.strides.batch;
    if (matrix->place != NV4_IN_CALL)
        recipe->placed_at[matrix->place] = nv4_reserve(recipe, matrix->batches * batch_bytes);
}

void nv4_describe_weights(nv4_values *values, const nv4_matrix *weights)
{
    nv4_set_number(values, "rows", weights->rows);
    nv4_set_number(values, "k", weights->columns);
    nv4_set_number(values, "row_step", weights->row_step);
    nv4_set_number(values, "weight_row_stride", weights->values.strides.row);
    nv4_set_number(values, "weight_batch_stride", weights->values.strides.batch);
    nv4_set_number(values, "weights_swizzled", weights->scale_layout == NVFP4_SCALES_SWIZZLED);
    nv4_set_number(values, "scale_row_stride", weights->scales.strides.row);
    nv4_set_number(values, "scale_batch_stride", weights->scales.strides.batch);
}
