/* Parameter blocks. A plan makes each one ready: it writes what it knows, and binds every other field
 * to its place in an nv4_call. A run copies the block, and patches those fields. */
#ifndef NV4_KERNELS_PARAMS_H
#define NV4_KERNELS_PARAMS_H

#include "kernels/spec.h"

/* From one list, `#define FIELDS(F) F(type, name) ...`, this defines
 *   name                        the struct
 *   name_offsets(values, base)  which tells a template where each field is, as at_<field>
 *   name_of(kernel)             which makes it the kernel's parameters, and returns the ready block */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names that it declares */
#define NV4_PARAMS(name, FIELDS)                                                               \
    typedef struct name {                                                                      \
        FIELDS(NV4_DECLARE_FIELD)                                                              \
    } name;                                                                                    \
    _Static_assert(sizeof(name) <= NV4_READY_BYTES, #name " must fit in a recipe");            \
    __attribute__((unused)) static inline void name##_offsets(nv4_values *values, size_t base) \
    {                                                                                          \
        typedef name block;                                                                    \
        FIELDS(NV4_SET_OFFSET)                                                                 \
    }                                                                                          \
    __attribute__((unused)) static inline struct name *name##_of(nv4_kernel_spec *kernel)      \
    {                                                                                          \
        name##_offsets(&kernel->values, 0);                                                    \
        nv4_set_param_bytes(kernel, sizeof(name));                                             \
        return (void *)kernel->ready;                                                          \
    }
#define NV4_DECLARE_FIELD(type, field) __typeof__(type) field;
/* NOLINTEND(bugprone-macro-parentheses) */
#define NV4_SET_OFFSET(type, field) nv4_set_ambient(values, "at_" #field, (int64_t)(base + offsetof(block, field)));

void nv4_set_param_bytes(nv4_kernel_spec *kernel, size_t bytes);

/* In each of these, `field` is in the kernel's ready block. What the step lacks stays NULL. */
static inline size_t nv4_offset_in(const nv4_kernel_spec *kernel, const void *field)
{
    return (size_t)((const unsigned char *)field - kernel->ready);
}

/* To the 8 bytes at `from` in the call, plus `addend`. */
void nv4_bind(nv4_kernel_spec *kernel, void *field, size_t from, size_t addend);
void nv4_bind_array(nv4_kernel_spec *kernel, void *field, const nv4_array *array);
/* Wherever the matrix is: in the workspace too. */
void nv4_bind_values(const nv4_recipe *recipe, nv4_kernel_spec *kernel, void *field, const nv4_matrix *matrix);
void nv4_bind_scales(const nv4_recipe *recipe, nv4_kernel_spec *kernel, void *field, const nv4_matrix *matrix);
void nv4_bind_workspace(nv4_kernel_spec *kernel, void *field, size_t offset);
void nv4_bind_global_scales(nv4_kernel_spec *kernel, nvfp4_global_scale *field, const nv4_matrix *matrix, int count);

/* Writes the first NV4_READY_BYTES of a run's parameters, or all of them if they are shorter. */
void nv4_fill_params(const nv4_kernel_spec *kernel, const nv4_call *call, void *params);

static inline nvfp4_status nv4_launch_filled(const nv4_recipe *recipe, int kernel, const void *params,
                                             const nv4_launcher *launcher, int64_t grid_x, int64_t grid_y)
{
    nv4_launch launch = {kernel, {(uint32_t)grid_x, (uint32_t)grid_y, 1}, params, recipe->kernels[kernel].follows, 0};
    return launcher->launch(launcher, &launch);
}

/* Both of those, for a kernel whose every field is ready or bound. */
nvfp4_status nv4_launch_bound(const nv4_recipe *recipe, int kernel, const nv4_call *call, const nv4_launcher *launcher,
                              int64_t grid_x, int64_t grid_y);

#endif
