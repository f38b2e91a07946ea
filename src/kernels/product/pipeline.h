/* What the tensor-core families share: every operation, as a sequence of kernels around product.ptx. */
#ifndef NV4_KERNELS_PRODUCT_PIPELINE_H
#define NV4_KERNELS_PRODUCT_PIPELINE_H

#include "kernels/product/tiling.h"

const char *nv4_pipeline_takes(const nvfp4_problem *problem, const nv4_target *target);

/* NULL, or the rule that the tiling breaks. `token_knob` lists the family's values of tokens, and `own_rule` is what
 * the family itself says of the tiling. */
const char *nv4_pipeline_check(const nvfp4_problem *problem, const nv4_target *target, const nv4_tiling *tiling,
                               const nv4_knob *token_knob, const char *own_rule);

double nv4_pipeline_estimate_us(const nvfp4_problem *problem, const nv4_target *target, const nv4_tiling *tiling);
void nv4_pipeline_prepare(nv4_recipe *recipe, const nv4_tiling *tiling);
nvfp4_status nv4_pipeline_run(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher);

/* Defines a family, with the given fields, from what its file defines:
 *   KNOBS(K)                   K(name, values...) for each knob, which sets the nv4_tiling's field of that name
 *   complete(problem, tiling)  sets the other fields, and returns NULL or the family's own rule that it breaks */
#define NV4_DEFINE_PIPELINE_FAMILY(symbol, estimator, ...)                                                    \
    enum { KNOBS(NV4_KNOB_PLACE) };                                                                           \
    static const nv4_knob knobs[] = {KNOBS(NV4_KNOB_VALUES)};                                                 \
    static const char *check(const nvfp4_problem *problem, const nv4_target *target, const int *knob)         \
    {                                                                                                         \
        nv4_tiling tiling = {KNOBS(NV4_KNOB_FIELD)};                                                          \
        return nv4_pipeline_check(problem, target, &tiling, &knobs[knob_tokens], complete(problem, &tiling)); \
    }                                                                                                         \
    static double estimate_us(const nvfp4_problem *problem, const nv4_target *target, const int *knob)        \
    {                                                                                                         \
        nv4_tiling tiling = {KNOBS(NV4_KNOB_FIELD)};                                                          \
        complete(problem, &tiling);                                                                           \
        return estimator(problem, target, &tiling);                                                           \
    }                                                                                                         \
    static void prepare(nv4_recipe *recipe)                                                                   \
    {                                                                                                         \
        const int *knob = recipe->variant.knobs;                                                              \
        nv4_tiling tiling = {KNOBS(NV4_KNOB_FIELD)};                                                          \
        complete(&recipe->problem, &tiling);                                                                  \
        nv4_pipeline_prepare(recipe, &tiling);                                                                \
    }                                                                                                         \
    const nv4_family symbol = {__VA_ARGS__,                                                                   \
                               .knobs = knobs,                                                                \
                               .knob_count = NV4_COUNT(knobs),                                                \
                               .check = check,                                                                \
                               .estimate_us = estimate_us,                                                    \
                               .prepare = prepare,                                                            \
                               .run = nv4_pipeline_run}
#define NV4_KNOB_PLACE(name, ...) knob_##name,
#define NV4_KNOB_VALUES(name, ...) NV4_KNOB(#name, __VA_ARGS__),
#define NV4_KNOB_FIELD(name, ...) .name = knob[knob_##name],

#endif
