#include "fit/picks.h"

#include "cli/output.h"
#include "kernels/pin.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LEADERS = 10, FEW_TOKENS = 64 };
static const double MARGIN = 1.15, FEW_TOKENS_MARGIN = 1.4;

/* Whether two variants differ only in knobs that leave the division of work alone. */
static bool are_alike(const nv4_variant *a, const nv4_variant *b)
{
    static const char *const names[] = {"tile", "tokens", "split", "team", "staged", "threads_per_row"};
    bool alike = a->family == b->family;
    for (int i = 0; alike && i < NV4_COUNT(names); i++) {
        int knob = nv4_knob_index(a->family, names[i]);
        alike = knob < 0 || a->knobs[knob] == b->knobs[knob];
    }
    return alike;
}

static void pick(picks *chosen, const nv4_candidate *candidate, bool may_be_alike)
{
    for (int i = 0; i < chosen->count; i++) {
        const nv4_variant *a = &chosen->candidates[i].variant, *b = &candidate->variant;
        if (are_alike(a, b) && (!may_be_alike || memcmp(a->knobs, b->knobs, sizeof a->knobs) == 0))
            return;
    }
    chosen->candidates[chosen->count++] = *candidate;
}

/* The cheapest of several unlike kinds, and then any that the model takes to be close. */
nvfp4_status pick_variants(draw_state state, const nv4_target *target, picks *chosen)
{
    nv4_candidate *candidates NV4_FREED = NULL;
    int count, close = 0;
    NV4_TRY(nv4_variant_list(&chosen->problem, target, NULL, false, &candidates, &count));
    bool is_cheap = chosen->problem.tokens <= FEW_TOKENS; /* to compile and to time */
    double limit_us = candidates[0].estimate_us * (is_cheap ? FEW_TOKENS_MARGIN : MARGIN);
    chosen->count = 0;
    for (; close < count && candidates[close].estimate_us < limit_us; close++)
        if (chosen->count < LEADERS)
            pick(chosen, &candidates[close], false);
    for (int i = 0; i < (MOST_PICKS - LEADERS) / (is_cheap ? 1 : 8); i++)
        pick(chosen, &candidates[(int)(close * pow(erand48(state), 2))], true);
    return NVFP4_OK;
}

void print_trial(const nv4_target *target, const picks *chosen, int pick, double us)
{
    char *problem NV4_FREED = nv4_problem_text(&chosen->problem), variant[NV4_VARIANT_TEXT_CAPACITY];
    nv4_variant_format(&chosen->candidates[pick].variant, variant);
    json_object *json = nv4_json_object(), *clusters = json_object_new_array();
    for (int per_sm = 1; per_sm <= NV4_MAX_BLOCKS_PER_SM; per_sm++)
        for (int size = 1; size <= NV4_MAX_CLUSTER; size++)
            json_object_array_add(clusters, json_object_new_int(nv4_resident_clusters(target, size, per_sm)));
    nv4_json_text(json, "problem", problem);
    nv4_json_text(json, "variant", variant);
    nv4_json_measure(json, "us", us);
    json_object_object_add(json, "resident_clusters", clusters);
    puts(nv4_json_line(json));
    json_object_put(json);
}
