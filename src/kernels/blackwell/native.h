/* What the Blackwell families share. Each starts from a portable family's recipe, and changes its main kernel. */
#ifndef NV4_KERNELS_BLACKWELL_NATIVE_H
#define NV4_KERNELS_BLACKWELL_NATIVE_H

#include "kernels/product/pipeline.h"

/* Whether the "a" target's instructions may be used, and of which kind of Blackwell. */
static inline bool nv4_has_tcgen05(const nv4_target *target)
{
    return target->specific && target->arch / 10 == 10;
}

static inline bool nv4_has_mma_fp4(const nv4_target *target)
{
    return target->specific && target->arch / 10 == 12;
}

/* Each returns NULL for yes, or else the rule. */
const char *nv4_takes_cvt(const nv4_target *target);
const char *nv4_takes_block_scaled(const nvfp4_problem *problem, const nv4_target *target);

/* No GPU has timed these, so it comes from data sheets, and only orders the tuner's first tries. */
double nv4_block_scaled_estimate_us(const nvfp4_problem *problem, const nv4_target *target, const nv4_tiling *tiling);

/* Returns the main kernel, whose sums come from exact operands and so need no correction. */
nv4_kernel_spec *nv4_block_scaled_prepare(nv4_recipe *recipe, const nv4_tiling *tiling, const char *name,
                                          const char *template_path);

#endif
