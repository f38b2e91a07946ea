#include "kernels/params.h"

#include <string.h>

void nv4_set_param_bytes(nv4_kernel_spec *kernel, size_t bytes)
{
    /* The driver reads a block that could hold a tensor map in multiples of that. */
    int64_t unit = bytes < sizeof(nv4_tensor_map) ? sizeof(void *) : sizeof(nv4_tensor_map);
    kernel->param_bytes = (int)nv4_round_up((int64_t)bytes, unit);
}

void nv4_bind(nv4_kernel_spec *kernel, void *field, size_t from, size_t addend)
{
    if (kernel->patch_count == NV4_MAX_PATCHES)
        kernel->values.overflowed = true;
    else
        kernel->patches[kernel->patch_count++] =
            (nv4_patch){(uint32_t)nv4_offset_in(kernel, field), (uint32_t)from, addend};
}

void nv4_bind_array(nv4_kernel_spec *kernel, void *field, const nv4_array *array)
{
    if (array->name)
        nv4_bind(kernel, field, nv4_fields[array->name].in_call, (size_t)array->offset);
}

void nv4_bind_workspace(nv4_kernel_spec *kernel, void *field, size_t offset)
{
    nv4_bind(kernel, field, offsetof(nv4_call, workspace), offset);
}

void nv4_bind_values(const nv4_recipe *recipe, nv4_kernel_spec *kernel, void *field, const nv4_matrix *matrix)
{
    if (matrix->place == NV4_IN_CALL)
        nv4_bind_array(kernel, field, &matrix->values);
    else if (nv4_has(matrix))
        nv4_bind_workspace(kernel, field, recipe->placed_at[matrix->place]);
}

void nv4_bind_scales(const nv4_recipe *recipe, nv4_kernel_spec *kernel, void *field, const nv4_matrix *matrix)
{
    if (matrix->place == NV4_IN_CALL)
        nv4_bind_array(kernel, field, &matrix->scales);
    else if (matrix->scales.alignment)
        nv4_bind_workspace(kernel, field, recipe->placed_at[matrix->place] + (size_t)matrix->scales.offset);
}

void nv4_bind_global_scales(nv4_kernel_spec *kernel, nvfp4_global_scale *field, const nv4_matrix *matrix, int count)
{
    field->value = 1;
    for (size_t at = 0; matrix->global_scale && at < (size_t)count * sizeof *field; at += sizeof(uint64_t))
        nv4_bind(kernel, (char *)field + at, nv4_fields[matrix->global_scale].in_call + at, 0);
}

void nv4_fill_params(const nv4_kernel_spec *kernel, const nv4_call *call, void *params)
{
    memcpy(params, kernel->ready, (size_t)nv4_min(kernel->param_bytes, NV4_READY_BYTES));
    for (const nv4_patch *patch = kernel->patches, *end = patch + kernel->patch_count; patch < end; patch++) {
        uint64_t word;
        memcpy(&word, (const char *)call + patch->from, sizeof word);
        word += patch->addend;
        memcpy((char *)params + patch->to, &word, sizeof word);
    }
}

nvfp4_status nv4_launch_bound(const nv4_recipe *recipe, int kernel, const nv4_call *call, const nv4_launcher *launcher,
                              int64_t grid_x, int64_t grid_y)
{
    _Alignas(max_align_t) unsigned char params[NV4_READY_BYTES];
    nv4_fill_params(&recipe->kernels[kernel], call, params);
    return nv4_launch_filled(recipe, kernel, params, launcher, grid_x, grid_y);
}
