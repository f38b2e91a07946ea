/* What the Blackwell families share. Each gives the portable pipeline a main loop of its own. */
#ifndef NV4_KERNELS_BLACKWELL_NATIVE_H
#define NV4_KERNELS_BLACKWELL_NATIVE_H

#include "kernels/product/params.h"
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
const char *nv4_takes_boxes(const nvfp4_problem *problem);

/* A multiplier's `describe` and `encode`, where TMA brings both operands' values. */
void nv4_describe_maps(const nv4_recipe *recipe, const nv4_phase *phase, nv4_kernel_spec *kernel);
nvfp4_status nv4_encode_maps(const nv4_recipe *recipe, const nv4_phase *phase, nv4_product_params *params,
                             const nv4_launcher *launcher);

/* No GPU has timed these, so it comes from data sheets, and only orders the tuner's first tries. */
double nv4_block_scaled_estimate_us(const nvfp4_problem *problem, const nv4_target *target, const nv4_tiling *tiling);

#endif
