#include "fit/decode_steps.h"

#include "api/internal.h"
#include "bench/links.h"
#include "fit/picks.h"
#include "jit/parallel.h"
#include "tune/search.h"
#include "tune/timing.h"
#include "tune/workload.h"

#include <stdlib.h>

enum { ROUNDS = 2, REPLAYS = 3, FEWEST_LAYERS = 4, CHAIN_BYTES = 600 << 20 };

typedef struct step_survey {
    nvfp4_context *context;
    picks products[LAYER_PRODUCTS];
    nvfp4_plan *plans[LAYER_PRODUCTS][MOST_PICKS];
    nv4_links chain; /* with the fastest plans so far */
    nv4_workload *workload;
} step_survey;

static nvfp4_status plan_pick(void *user, int index)
{
    step_survey *s = user;
    int link = index % LAYER_PRODUCTS, pick = index / LAYER_PRODUCTS;
    if (pick >= s->products[link].count)
        return NVFP4_OK;
    char pin[NV4_VARIANT_TEXT_CAPACITY];
    nv4_variant_format(&s->products[link].candidates[pick].variant, pin);
    return nvfp4_plan_create(s->context, &s->products[link].problem, NV4_PLAN_OPTIONS(.variant = pin),
                             &s->plans[link][pick]);
}

/* Times the chain with each of one link's plans, and keeps the fastest. */
static nvfp4_status vary_link(step_survey *s, int link, double *us)
{
    nv4_links chains[MOST_PICKS];
    nv4_contender contenders[MOST_PICKS];
    int count = s->products[link].count, best = 0;
    for (int i = 0; i < count; i++) {
        chains[i] = s->chain;
        chains[i].plans[link] = s->plans[link][i];
        contenders[i] = (nv4_contender){.run = nv4_links_run_layer, .user = &chains[i], .calls = (int)s->chain.layers};
    }
    NV4_TRY(nv4_time(s->workload, contenders, count, REPLAYS));
    for (int i = 0; i < count; i++) {
        us[i] = contenders[i].median_us;
        best = us[i] < us[best] ? i : best;
    }
    s->chain = chains[best];
    return NVFP4_OK;
}

/* A product's time is the layer's, less the others' share of the best layer, by their estimates. */
static void print_link(const step_survey *s, const nv4_target *target, int link, const double *us)
{
    double best_us = us[0], all = 0;
    for (int i = 0; i < s->products[link].count; i++)
        best_us = us[i] < best_us ? us[i] : best_us;
    for (int i = 0; i < LAYER_PRODUCTS; i++)
        all += s->products[i].candidates->estimate_us;
    double others_us = best_us * (1 - s->products[link].candidates->estimate_us / all);
    for (int i = 0; i < s->products[link].count; i++)
        print_trial(target, &s->products[link], i, us[i] - others_us);
}

static nvfp4_status time_step(step_survey *s, const nvfp4_problem *problems, draw_state state)
{
    nv4_rig *rig = s->chain.rig;
    nv4_target target = nv4_search_target(rig->jit);
    for (int link = 0; link < LAYER_PRODUCTS; link++) {
        s->products[link].problem = problems[link];
        NV4_TRY(pick_variants(state, &target, &s->products[link]));
    }
    if (nv4_parallel_for(LAYER_PRODUCTS * MOST_PICKS, plan_pick, s) != NVFP4_OK)
        return nv4_fail(NVFP4_ERROR_INTERNAL, "a legal variant could not be planned: %s", nvfp4_last_error());
    for (int link = 0; link < LAYER_PRODUCTS; link++) {
        for (int i = 0; i < s->products[link].count; i++)
            NV4_TRY(nv4_rig_reserve(rig, &rig->workspace,
                                    nvfp4_plan_workspace_size(s->plans[link][i]) + NV4_COUNTER_BYTES));
        nv4_links_add(&s->chain, s->plans[link][0]);
    }
    s->chain.layers = nv4_max(CHAIN_BYTES / (int64_t)s->chain.layer_bytes, FEWEST_LAYERS);
    NV4_TRY(nv4_workload_create(rig, problems, &s->workload));
    NV4_TRY(nv4_rig_set(rig, rig->workspace.address, 0, NV4_COUNTER_BYTES));
    NV4_TRY(nv4_links_fill(&s->chain));
    for (int turn = 0; turn < ROUNDS * LAYER_PRODUCTS; turn++) {
        double us[MOST_PICKS] = {0};
        NV4_TRY(vary_link(s, turn % LAYER_PRODUCTS, us));
        if (turn / LAYER_PRODUCTS == ROUNDS - 1)
            print_link(s, &target, turn % LAYER_PRODUCTS, us);
    }
    return NVFP4_OK;
}

nvfp4_status survey_decode_step(const nvfp4_problem problems[LAYER_PRODUCTS], draw_state state, const nv4_gpu *gpu)
{
    step_survey s = {.context = gpu->context, .chain.rig = gpu->rig};
    nvfp4_status status = time_step(&s, problems, state);
    free(s.workload);
    nv4_rig_release(gpu->rig, &s.chain.memory);
    for (int i = 0; i < LAYER_PRODUCTS * MOST_PICKS; i++)
        nvfp4_plan_destroy(s.plans[i / MOST_PICKS][i % MOST_PICKS]);
    return status;
}
