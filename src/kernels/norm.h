/* RMSNorm on the input of a problem's first product. */
#ifndef NV4_KERNELS_NORM_H
#define NV4_KERNELS_NORM_H

#include "kernels/params.h"

/* For templates/lib/norm.ptx. */
#define NV4_NORM_FIELDS(F)        \
    F(const void *, norm_weights) \
    F(float, norm_eps)
NV4_PARAMS(nv4_norm_params, NV4_NORM_FIELDS)

/* `ready` is a part of the kernel's ready block. */
void nv4_describe_norm(nv4_kernel_spec *kernel, nv4_norm_params *ready, const nv4_step *step);

/* The rest is for templates/norm.ptx, as a recipe's first kernel. */

/* What a product reads behind it: the step's own input, if it has no norm. */
nv4_matrix nv4_normed_input(const nv4_step *step);

/* Whether that product multiplies each row's sums by a factor: a route weight, 1 / rms, or both. */
static inline bool nv4_has_row_factors(const nv4_step *step)
{
    return step->applies_route_weights || step->norm.scales_sums;
}

void nv4_add_norm(nv4_recipe *recipe);
/* Binds a later kernel's field to those factors, which are in the order of the slots. */
void nv4_bind_row_factors(const nv4_recipe *recipe, nv4_kernel_spec *kernel, void *field);
nvfp4_status nv4_launch_norm(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher);

#endif
