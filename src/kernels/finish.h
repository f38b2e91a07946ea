/* What templates/lib/finish.ptx takes: every family turns a product's sums into results with it. */
#ifndef NV4_KERNELS_FINISH_H
#define NV4_KERNELS_FINISH_H

#include "kernels/params.h"

#define NV4_FINISH_FIELDS(F)                                                             \
    F(nvfp4_global_scale[NVFP4_MAX_SEGMENTS], segment_scales)                            \
    F(uint32_t[NVFP4_MAX_SEGMENTS], segment_ends)                                        \
    F(nvfp4_global_scale, gate_scale)                                                    \
    F(const void *, bias)                                                                \
    F(const void *, gate_bias)                                                           \
    F(const void *, residual)                                                            \
    F(const float *, row_weights) /* a route weight for each row; the family binds it */ \
    F(float, clamp_limit)                                                                \
    F(float, alpha)
NV4_PARAMS(nv4_finish_params, NV4_FINISH_FIELDS)

/* `ready` is a part of the kernel's ready block. */
void nv4_describe_finish(nv4_kernel_spec *kernel, nv4_finish_params *ready, const nv4_step *step);

#endif
