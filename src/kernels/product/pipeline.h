/* What the tensor-core families share: every operation, as a sequence of kernels around product.ptx. */
#ifndef NV4_KERNELS_PRODUCT_PIPELINE_H
#define NV4_KERNELS_PRODUCT_PIPELINE_H

#include "kernels/product/tiling.h"

const char *nv4_pipeline_takes(const nvfp4_problem *problem, const nv4_target *target);

/* NULL, or the rule that the tiling breaks. `token_knob` lists the family's values of tokens. */
const char *nv4_pipeline_check(const nvfp4_problem *problem, const nv4_target *target, const nv4_tiling *tiling,
                               const nv4_knob *token_knob);

double nv4_pipeline_estimate_us(const nvfp4_problem *problem, const nv4_target *target, const nv4_tiling *tiling);
void nv4_pipeline_prepare(nv4_recipe *recipe, const nv4_tiling *tiling);
nvfp4_status nv4_pipeline_run(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher);

/* Completes a family whose file defines knobs, tiling_of, takes and check. It may be given further fields. */
#define NV4_DEFINE_TENSOR_FAMILY(symbol, family_name) \
    NV4_DEFINE_PIPELINE_FAMILY(symbol, family_name, nv4_pipeline_estimate_us, .unproven = false)
#define NV4_DEFINE_PIPELINE_FAMILY(symbol, family_name, estimator, ...)                                \
    static double estimate_us(const nvfp4_problem *problem, const nv4_target *target, const int *knob) \
    {                                                                                                  \
        nv4_tiling tiling = tiling_of(problem, knob);                                                  \
        return estimator(problem, target, &tiling);                                                    \
    }                                                                                                  \
    static void prepare(nv4_recipe *recipe)                                                            \
    {                                                                                                  \
        nv4_tiling tiling = tiling_of(&recipe->problem, recipe->variant.knobs);                        \
        nv4_pipeline_prepare(recipe, &tiling);                                                         \
    }                                                                                                  \
    const nv4_family symbol = {.name = (family_name),                                                  \
                               .knobs = knobs,                                                         \
                               .knob_count = NV4_COUNT(knobs),                                         \
                               __VA_ARGS__,                                                            \
                               .takes = takes,                                                         \
                               .check = check,                                                         \
                               .estimate_us = estimate_us,                                             \
                               .prepare = prepare,                                                     \
                               .run = nv4_pipeline_run}

#endif
