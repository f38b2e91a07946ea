#include "tune/tune.h"

#include "jit/choice.h"
#include "tune/search.h"

nvfp4_status nv4_tune(nv4_jit *jit, const nvfp4_problem *problem, int64_t min_tokens, const char *pin,
                      double budget_seconds, nv4_tune_result *result)
{
    double deadline = nv4_seconds() + (budget_seconds > 0 ? budget_seconds : NV4_DEFAULT_BUDGET_SECONDS);
    nv4_rig *rig;
    NV4_TRY(nv4_rig_create(jit, &rig));
    nv4_search search = {.problem = problem,
                         .min_tokens = min_tokens,
                         .pins = &pin,
                         .pin_count = 1,
                         .budget_seconds = deadline - nv4_seconds(),
                         .with_untuned = !pin};
    nvfp4_status status = nv4_search_run(rig, &search, result);
    nv4_rig_destroy(rig);
    if (status != NVFP4_OK || pin)
        return status;
    return nv4_choice_store(jit, problem, &(nv4_choice){result->variant, result->us});
}
