#include "kernels/variant.h"

#include "base/arith.h"
#include "kernels/pin.h"
#include "kernels/spec.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char nv4_needless[] = "another variant does as well";

typedef struct query {
    const nvfp4_problem *problem;
    const nv4_target *target;
    nv4_pin pin;
    bool unproven, needless;
} query;

/* ---- Stepping through a family's combinations, like an odometer ------------------------------ */

typedef struct walk {
    nv4_variant variant;
    int positions[NV4_MAX_KNOBS];
    bool fixed[NV4_MAX_KNOBS];
} walk;

/* The pin must match the family, or be NULL. False if a pinned value is not one of its knob's. */
static bool walk_start(walk *at, const nv4_family *family, const nv4_pin *pin)
{
    *at = (walk){.variant.family = family};
    for (int i = 0; i < family->knob_count; i++)
        at->variant.knobs[i] = family->knobs[i].values[0];
    for (int i = 0; pin && i < pin->knob_count; i++) {
        int index = nv4_knob_index(family, pin->knobs[i].name);
        if (!nv4_knob_has_value(&family->knobs[index], pin->knobs[i].value))
            return false;
        at->variant.knobs[index] = pin->knobs[i].value;
        at->fixed[index] = true;
    }
    return true;
}

static bool walk_next(walk *at)
{
    const nv4_family *family = at->variant.family;
    for (int i = family->knob_count - 1; i >= 0; i--) {
        if (at->fixed[i])
            continue;
        if (++at->positions[i] == family->knobs[i].value_count)
            at->positions[i] = 0;
        at->variant.knobs[i] = family->knobs[i].values[at->positions[i]];
        if (at->positions[i] != 0)
            return true;
    }
    return false;
}

static const char *broken_rule(const query *q, const nv4_variant *variant)
{
    const char *rule = variant->family->check(q->problem, q->target, variant->knobs);
    return rule == nv4_needless && q->needless ? NULL : rule;
}

/* Never NaN, which would break the ordering. */
static double estimate(const query *q, const nv4_variant *variant)
{
    double us = variant->family->estimate_us(q->problem, q->target, variant->knobs);
    return isnan(us) ? HUGE_VAL : us;
}

static bool is_allowed(const query *q, const nv4_family *family)
{
    return !family->unproven || q->unproven || q->pin.family == family;
}

static bool is_eligible(const query *q, const nv4_family *family)
{
    return nv4_pin_matches(&q->pin, family) && is_allowed(q, family) && !family->takes(q->problem, q->target);
}

/* ---- Saying why nothing is left --------------------------------------------------------------- */

enum { MAX_RULES = 64 };

typedef struct rule_tally {
    const char *rules[MAX_RULES];
    int counts[MAX_RULES];
    int commonest;
} rule_tally;

static void tally_rule(rule_tally *tally, const char *rule)
{
    for (int i = 0; i < MAX_RULES; i++) {
        if (tally->rules[i] && tally->rules[i] != rule)
            continue;
        tally->rules[i] = rule;
        if (++tally->counts[i] > tally->counts[tally->commonest])
            tally->commonest = i;
        return;
    }
}

typedef struct near_miss {
    const char *rule;
    nv4_candidate nearest; /* the legal variant that changes the fewest pinned knobs, if there is one */
    int changes;
} near_miss;

/* Large enough for every tile, and far below every limit. */
static void shrink(nvfp4_problem *problem)
{
    enum { MODEST = 4096 };
    problem->tokens = problem->min_tokens = nv4_min(problem->tokens, MODEST);
    problem->rows = nv4_min(problem->rows, MODEST);
    problem->k = nv4_min(problem->k, MODEST);
    problem->batches = nv4_min(problem->batches, 1);
    problem->group_count = (int)nv4_min(problem->group_count, 1);
    nv4_problem_lower(problem);
}

/* For a family with no legal variant. A combination that would not take a modest problem either
 * says nothing about this one, so it counts only if they all are like that. */
static const char *blame_problem(const query *q, const nv4_family *family)
{
    nvfp4_problem modest = *q->problem;
    shrink(&modest);
    rule_tally by_size = {0}, by_anything = {0};
    walk at;
    walk_start(&at, family, NULL);
    do {
        bool takes_modest = !family->check(&modest, q->target, at.variant.knobs);
        tally_rule(takes_modest ? &by_size : &by_anything, broken_rule(q, &at.variant));
    } while (walk_next(&at));
    const rule_tally *tally = by_size.rules[0] ? &by_size : &by_anything;
    return tally->rules[tally->commonest];
}

/* Most combinations break some rule through knobs that the caller never named. So the pin is laid
 * over each legal variant, and blamed for the rule that this breaks most often. */
static near_miss find_near_miss(const query *q, const walk *pinned)
{
    const nv4_family *family = pinned->variant.family;
    near_miss miss = {.changes = NV4_MAX_KNOBS + 1};
    rule_tally by_pin = {0};
    walk at;
    walk_start(&at, family, NULL);
    do {
        if (broken_rule(q, &at.variant))
            continue;
        nv4_variant overlaid = at.variant;
        int changes = 0;
        for (int i = 0; i < family->knob_count; i++) {
            if (pinned->fixed[i] && overlaid.knobs[i] != pinned->variant.knobs[i]) {
                overlaid.knobs[i] = pinned->variant.knobs[i];
                changes++;
            }
        }
        tally_rule(&by_pin, broken_rule(q, &overlaid));
        double us = estimate(q, &at.variant);
        if (changes < miss.changes || (changes == miss.changes && us < miss.nearest.estimate_us)) {
            miss.nearest = (nv4_candidate){at.variant, .estimate_us = us};
            miss.changes = changes;
        }
    } while (walk_next(&at));
    miss.rule = miss.nearest.variant.family ? by_pin.rules[by_pin.commonest] : blame_problem(q, family);
    return miss;
}

static nvfp4_status fail_near_miss(const query *q, const near_miss *miss)
{
    char nearest[NV4_VARIANT_TEXT_CAPACITY];
    nv4_variant_format(&miss->nearest.variant, nearest);
    return nv4_refuse("variant \"%s\" is not legal for this problem on %s: %s. The nearest legal one is %s",
                      q->pin.text, q->target->name, miss->rule, nearest);
}

static nvfp4_status fail_with_each_family(const query *q)
{
    if (q->pin.text[0])
        nv4_set_error("variant \"%s\" has no kernel for this problem on %s", q->pin.text, q->target->name);
    else
        nv4_set_error("no kernel takes this problem on %s", q->target->name);
    const nv4_family *family;
    for (int i = 0; (family = nv4_family_at(i)); i++) {
        if (!nv4_pin_matches(&q->pin, family))
            continue;
        walk pinned;
        const char *rule = family->takes(q->problem, q->target);
        if (!rule && !is_allowed(q, family))
            rule = "it has never run on real hardware, so a variant must name it with family=";
        if (!rule && walk_start(&pinned, family, &q->pin))
            rule = find_near_miss(q, &pinned).rule;
        if (rule)
            nv4_set_error("%s; family %s: %s", nvfp4_last_error(), family->name, rule);
    }
    return NVFP4_ERROR_UNSUPPORTED;
}

/* Reports on the family that came closest. */
static nvfp4_status explain(const query *q)
{
    near_miss best = {.changes = NV4_MAX_KNOBS + 1};
    const nv4_family *family, *lacks_value = NULL;
    for (int i = 0; (family = nv4_family_at(i)); i++) {
        if (!is_eligible(q, family))
            continue;
        walk pinned;
        if (!walk_start(&pinned, family, &q->pin)) {
            lacks_value = lacks_value ? lacks_value : family;
            continue;
        }
        near_miss miss = find_near_miss(q, &pinned);
        if (miss.changes < best.changes)
            best = miss;
    }
    if (best.nearest.variant.family)
        return fail_near_miss(q, &best);
    if (lacks_value)
        NV4_TRY(nv4_pin_check_values(&q->pin, lacks_value));
    return fail_with_each_family(q);
}

/* ---- Listing and choosing --------------------------------------------------------------------- */

typedef nvfp4_status (*visitor)(void *state, const nv4_candidate *candidate);

/* In the order of the family table, then of each knob's values. */
static nvfp4_status visit_each(const query *q, visitor visit, void *state, bool *found)
{
    const nv4_family *family;
    for (int i = 0; (family = nv4_family_at(i)); i++) {
        walk at;
        if (!is_eligible(q, family) || !walk_start(&at, family, &q->pin))
            continue;
        do {
            if (broken_rule(q, &at.variant))
                continue;
            *found = true;
            NV4_TRY(visit(state, &(nv4_candidate){at.variant, .estimate_us = estimate(q, &at.variant)}));
        } while (walk_next(&at));
    }
    return NVFP4_OK;
}

/* Fails if there is none. */
static nvfp4_status visit_legal(query *q, const char *pin, visitor visit, void *state)
{
    NV4_TRY(nv4_pin_parse(pin, &q->pin));
    bool found = false;
    NV4_TRY(visit_each(q, visit, state, &found));
    q->needless = !found;
    if (!found)
        NV4_TRY(visit_each(q, visit, state, &found));
    return found ? NVFP4_OK : explain(q);
}

typedef struct candidate_list {
    nv4_candidate *items;
    int count, capacity;
} candidate_list;

static nvfp4_status append_candidate(void *state, const nv4_candidate *candidate)
{
    candidate_list *list = state;
    if (list->count == list->capacity) {
        int capacity = 2 * list->capacity + 256;
        nv4_candidate *items = realloc(list->items, (size_t)capacity * sizeof *items);
        if (!items)
            return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for a list of %d variants", capacity);
        list->items = items;
        list->capacity = capacity;
    }
    list->items[list->count] = (nv4_candidate){candidate->variant, candidate->estimate_us, list->count};
    list->count++;
    return NVFP4_OK;
}

/* Ties keep the order of visit_legal, which qsort alone does not promise. */
static int compare_candidates(const void *left, const void *right)
{
    const nv4_candidate *a = left, *b = right;
    if (a->estimate_us != b->estimate_us)
        return a->estimate_us < b->estimate_us ? -1 : 1;
    return a->order - b->order;
}

nvfp4_status nv4_variant_list(const nvfp4_problem *problem, const nv4_target *target, const char *pin, bool unproven,
                              nv4_candidate **candidates, int *count)
{
    query q = {.problem = problem, .target = target, .unproven = unproven};
    candidate_list list = {0};
    nvfp4_status status = visit_legal(&q, pin, append_candidate, &list);
    if (status == NVFP4_OK && list.items) {
        qsort(list.items, (size_t)list.count, sizeof *list.items, compare_candidates);
    } else {
        free(list.items);
        list = (candidate_list){0};
    }
    *candidates = list.items;
    *count = list.count;
    return status;
}

static nvfp4_status keep_cheapest(void *state, const nv4_candidate *candidate)
{
    nv4_candidate *best = state;
    if (!best->variant.family || candidate->estimate_us < best->estimate_us)
        *best = *candidate;
    return NVFP4_OK;
}

nvfp4_status nv4_variant_choose(const nvfp4_problem *problem, const nv4_target *target, const char *pin,
                                nv4_variant *variant)
{
    query q = {.problem = problem, .target = target};
    nv4_candidate best = {0};
    NV4_TRY(visit_legal(&q, pin, keep_cheapest, &best));
    *variant = best.variant;
    return NVFP4_OK;
}

void nv4_variant_format(const nv4_variant *variant, char text[NV4_VARIANT_TEXT_CAPACITY])
{
    const nv4_family *family = variant->family;
    int length = snprintf(text, NV4_VARIANT_TEXT_CAPACITY, "family=%s", family->name);
    for (int i = 0; i < family->knob_count && length < NV4_VARIANT_TEXT_CAPACITY; i++)
        length += snprintf(text + length, (size_t)(NV4_VARIANT_TEXT_CAPACITY - length), ",%s=%d", family->knobs[i].name,
                           variant->knobs[i]);
}

/* ---- From a variant to kernels ---------------------------------------------------------------- */

void nv4_recipe_prepare(const nvfp4_problem *problem, const nv4_target *target, const nv4_variant *variant,
                        nv4_recipe *recipe)
{
    memset(recipe, 0, sizeof *recipe);
    recipe->problem = *problem;
    recipe->target = *target;
    recipe->variant = *variant;
    variant->family->prepare(recipe);
    nv4_order_kernels(recipe);
}

nvfp4_status nv4_kernel_render(const nv4_kernel_spec *kernel, const nv4_target *target, nv4_text *body)
{
    char params[128];
    if (snprintf(params, sizeof params, "%s_param_0", kernel->name) >= (int)sizeof params)
        return nv4_fail(NVFP4_ERROR_INTERNAL, "the kernel name %s is too long", kernel->name);
    if (kernel->values.overflowed)
        return nv4_fail(NVFP4_ERROR_INTERNAL,
                        "%s does not fit in a recipe, which holds %d kernels with %d values and %d bound fields each",
                        kernel->name, NV4_MAX_KERNELS, NV4_MAX_VALUES, NV4_MAX_PATCHES);
    nv4_values values = kernel->values;
    nv4_set_value(&values, (nv4_value){.name = "params", .word = params, .is_ambient = true});
    nv4_set_ambient(&values, "threads", kernel->threads);
    nv4_set_ambient(&values, "arch", target->arch);
    nv4_set_ambient(&values, "features", target->features);
    return nv4_template_render(nv4_template_files, kernel->template_path, &values, body);
}
