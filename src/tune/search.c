#include "tune/search.h"

#include "jit/choice.h"
#include "problem/buckets.h"
#include "tune/explorer.h"
#include "tune/trial.h"

#include <math.h>
#include <stdlib.h>

enum { CHECKS_PER_PIN = 3 };

static const double FINALS_SHARE = 0.3;  /* of the budget, at most */
static const double ROAMING_SHARE = 0.4; /* after this much, the search ends when the leaders have no new neighbours */
static const double FINALIST_MARGIN = 1.06;

typedef struct searcher {
    const nv4_search *search;
    nv4_rig *rig;
    nv4_target target;
    nv4_explorer explorer;
    nv4_entrant **entrants; /* for each entry, once it is picked */
    nv4_workload *workload;
    nv4_builders *builders;
    int untuned; /* an entry */
    int building;
    double start, compile_seconds;
    const nv4_entrant *fastest, *first_failed;
    int wrong;
} searcher;

static nvfp4_status out_of_memory(void)
{
    return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for the tuner's search");
}

nv4_target nv4_search_target(nv4_jit *jit)
{
    nv4_target target = *nv4_jit_target(jit);
    target.lacks_nvrtc = target.lacks_nvrtc || !nv4_jit_has_nvrtc(jit);
    return target;
}

/* ---- What may be tried ------------------------------------------------------------------------ */

static nvfp4_status list_pin(searcher *s, int pin)
{
    const nv4_search *search = s->search;
    nv4_candidate *candidates NV4_FREED = NULL;
    int count, kept = 0;
    NV4_TRY(nv4_variant_list(search->problem, &s->target, search->pins[pin], search->unproven, &candidates, &count));
    for (int i = 0; i < count; i++)
        if (search->unproven || !candidates[i].variant.family->unproven)
            candidates[kept++] = candidates[i];
    if (kept)
        return nv4_explorer_add(&s->explorer, pin, candidates, kept);
    return nv4_fail(NVFP4_ERROR_UNSUPPORTED,
                    "variant \"%s\" is of a family that has never run on real hardware, and a fault would end this "
                    "process; tune it with nvfp4-tune",
                    search->pins[pin]);
}

static nvfp4_status list_untuned(searcher *s)
{
    nv4_candidate untuned = {0};
    NV4_TRY(nv4_variant_choose(s->search->problem, &s->target, NULL, &untuned.variant));
    s->untuned = nv4_explorer_find(&s->explorer, &untuned.variant, 0);
    if (s->untuned != NV4_NO_ENTRY)
        return NVFP4_OK;
    s->untuned = s->explorer.entry_count;
    untuned.estimate_us = untuned.variant.family->estimate_us(s->search->problem, &s->target, untuned.variant.knobs);
    return nv4_explorer_add(&s->explorer, NV4_NO_PIN, &untuned, 1);
}

/* ---- One variant's way through ---------------------------------------------------------------- */

static nvfp4_status enter(searcher *s, int entry)
{
    nv4_entrant *entrant = calloc(1, sizeof *entrant);
    if (!entrant)
        return out_of_memory();
    entrant->search = s->search;
    entrant->trial.candidate = s->explorer.entries[entry].candidate;
    s->entrants[entry] = entrant;
    nv4_explorer_pick(&s->explorer, entry);
    return NVFP4_OK;
}

static nvfp4_status try_entry(searcher *s, int entry)
{
    if (entry == NV4_NO_ENTRY || s->entrants[entry])
        return NVFP4_OK;
    NV4_TRY(enter(s, entry));
    nv4_build *build = calloc(1, sizeof *build);
    if (!build)
        return out_of_memory();
    build->tag = entry;
    nv4_recipe_prepare(s->search->problem, &s->target, &s->explorer.entries[entry].candidate.variant, &build->recipe);
    nv4_builders_submit(s->builders, build);
    s->building++;
    return NVFP4_OK;
}

static void count_outcome(searcher *s, int entry)
{
    const nv4_entrant *entrant = s->entrants[entry];
    const nv4_trial *trial = &entrant->trial;
    if (trial->outcome <= NV4_OUTCOME_FINAL) {
        nv4_explorer_timed(&s->explorer, entry, trial->us);
        if (!s->fastest || trial->us < s->fastest->trial.us)
            s->fastest = entrant;
        return;
    }
    nv4_explorer_failed(&s->explorer, entry, trial->outcome == NV4_OUTCOME_CRASHED);
    s->wrong += trial->outcome != NV4_OUTCOME_UNUSABLE;
    if (!s->first_failed)
        s->first_failed = entrant;
}

static nvfp4_status announce(const searcher *s, const nv4_entrant *entrant)
{
    const nv4_trial *trial = &entrant->trial;
    char variant[NV4_VARIANT_TEXT_CAPACITY];
    nv4_variant_format(&trial->candidate.variant, variant);
    if (entrant->failure == NVFP4_ERROR_NO_COMPILER)
        return nv4_fail(entrant->failure, "%s", trial->reason);
    if (s->search->report)
        s->search->report(s->search->user, trial);
    else if (trial->outcome > NV4_OUTCOME_FINAL)
        nv4_log_message(nv4_jit_log(s->rig->jit), NVFP4_LOG_WARNING, "tuning rejected %s: %s", variant, trial->reason);
    if (trial->outcome == NV4_OUTCOME_CRASHED)
        return nv4_fail(NVFP4_ERROR_DRIVER, "variant %s faulted: %s", variant, trial->reason);
    return NVFP4_OK;
}

static nvfp4_status screen(searcher *s, nv4_build *build)
{
    nv4_entrant *entrant = s->entrants[build->tag];
    entrant->workload = s->workload;
    s->compile_seconds = s->compile_seconds > 0 ? 0.8 * s->compile_seconds + 0.2 * build->seconds : build->seconds;
    if (nv4_entrant_adopt(entrant, build) && nv4_entrant_check(entrant) && !s->search->check_only)
        nv4_entrant_screen(entrant, s->fastest ? s->fastest->trial.us : entrant->trial.candidate.estimate_us);
    count_outcome(s, build->tag);
    return announce(s, entrant);
}

/* A later trial of a variant overrules an earlier one. */
static nvfp4_status recall_history(searcher *s)
{
    for (int i = s->search->history_count - 1; i >= 0; i--) {
        const nv4_trial *trial = &s->search->history[i];
        int entry = NV4_NO_ENTRY;
        while ((entry = nv4_explorer_find(&s->explorer, &trial->candidate.variant, entry + 1)) != NV4_NO_ENTRY) {
            if (s->entrants[entry])
                continue;
            NV4_TRY(enter(s, entry));
            s->entrants[entry]->trial = *trial;
            count_outcome(s, entry);
        }
    }
    return NVFP4_OK;
}

/* ---- Screening -------------------------------------------------------------------------------- */

/* The seconds that one finalist takes. */
static double finalist_seconds(const searcher *s)
{
    if (!s->fastest || !s->workload)
        return 0;
    return (NV4_FULL_REPLAYS + 1) * s->workload->calls * fmax(s->fastest->call_seconds, 1e-6 * s->fastest->trial.us);
}

static int finalists_per_pin(const searcher *s)
{
    double affordable = FINALS_SHARE * s->search->budget_seconds / s->search->pin_count / finalist_seconds(s);
    return s->search->exhaustive ? NV4_MAX_LEADERS : (int)fmax(1, fmin(affordable, NV4_MAX_LEADERS));
}

static double seconds_left(const searcher *s)
{
    if (s->search->exhaustive || s->search->check_only)
        return HUGE_VAL;
    int finalists = finalists_per_pin(s) * s->search->pin_count + s->search->with_untuned;
    return s->start + s->search->budget_seconds - finalists * finalist_seconds(s) - nv4_seconds();
}

/* A few more than there are threads, so that none idles while the GPU is busy. */
static nvfp4_status keep_builders_busy(searcher *s)
{
    for (int entry; (entry = nv4_explorer_propose_essential(&s->explorer)) != NV4_NO_ENTRY;)
        NV4_TRY(try_entry(s, entry));
    int width = nv4_builders_width(s->builders);
    while (s->building <= width + width / 4 && seconds_left(s) > s->compile_seconds) {
        if (s->search->check_only && s->explorer.picked >= CHECKS_PER_PIN * s->search->pin_count)
            break;
        bool roam = nv4_seconds() - s->start < ROAMING_SHARE * s->search->budget_seconds;
        int entry = nv4_explorer_propose(&s->explorer, roam);
        if (entry == NV4_NO_ENTRY)
            break;
        NV4_TRY(try_entry(s, entry));
    }
    return NVFP4_OK;
}

/* Whether the search must go on, whatever the budget. */
static bool awaits_essentials(const searcher *s)
{
    int leaders[NV4_MAX_LEADERS];
    for (int pin = 0; pin < s->search->pin_count; pin++)
        if (nv4_explorer_leaders(&s->explorer, pin, 1, leaders) == 0)
            return true;
    return s->untuned != NV4_NO_ENTRY && s->explorer.entries[s->untuned].state == NV4_ENTRY_PICKED;
}

static nvfp4_status check_not_stopped(const searcher *s)
{
    if (s->search->stop && s->search->stop(s->search->user))
        return nv4_fail(NVFP4_ERROR_INTERRUPTED, "tuning was interrupted");
    return NVFP4_OK;
}

static nvfp4_status screen_all(searcher *s)
{
    while (s->building > 0 && (seconds_left(s) > 0 || awaits_essentials(s))) {
        NV4_TRY(check_not_stopped(s));
        nv4_build *build NV4_FREED = nv4_builders_take(s->builders);
        if (!build)
            continue;
        s->building--;
        NV4_TRY(screen(s, build));
        NV4_TRY(keep_builders_busy(s));
    }
    nv4_builders_cancel(s->builders);
    return NVFP4_OK;
}

/* ---- The finals ------------------------------------------------------------------------------- */

/* A record also serves the counts below its own, whatever it was timed at. */
static int64_t ragged_count(const nvfp4_problem *problem)
{
    int64_t counts[NV4_MAX_JUDGED_COUNTS];
    return counts[nv4_judged_counts(problem, 1, counts) > 1];
}

/* A second check, for a result that is right only some of the time or at some counts. One recalled from
 * history is built again. */
static nvfp4_status confirm(searcher *s, int entry, bool *passed)
{
    nv4_entrant *entrant = s->entrants[entry];
    entrant->workload = s->workload;
    *passed = true;
    if (!entrant->program) {
        nv4_build *build NV4_FREED = calloc(1, sizeof *build);
        if (!build)
            return out_of_memory();
        nv4_recipe_prepare(s->search->problem, &s->target, &entrant->trial.candidate.variant, &build->recipe);
        nv4_build_run(s->rig->jit, build);
        *passed = nv4_entrant_adopt(entrant, build);
    }
    *passed = *passed && nv4_entrant_check(entrant);
    if (*passed)
        return NVFP4_OK;
    count_outcome(s, entry);
    return announce(s, entrant);
}

/* Appends a pin's finalists, and starts over if one of them fails. */
static nvfp4_status add_finalists(searcher *s, int pin, nv4_entrant **finalists, int *count)
{
    int leaders[NV4_MAX_LEADERS], found = 0;
    for (bool passed = false; !passed;) {
        found = (int)nv4_min(nv4_explorer_leaders(&s->explorer, pin, FINALIST_MARGIN, leaders), finalists_per_pin(s));
        passed = true;
        for (int i = 0; i < found && passed; i++)
            NV4_TRY(confirm(s, leaders[i], &passed));
    }
    for (int i = 0; i < found; i++)
        finalists[(*count)++] = s->entrants[leaders[i]];
    return NVFP4_OK;
}

static nvfp4_status add_untuned(searcher *s, nv4_entrant **finalists, int *count)
{
    if (s->untuned == NV4_NO_ENTRY || s->explorer.entries[s->untuned].state != NV4_ENTRY_TIMED)
        return NVFP4_OK;
    for (int i = 0; i < *count; i++)
        if (finalists[i] == s->entrants[s->untuned])
            return NVFP4_OK;
    bool passed;
    NV4_TRY(confirm(s, s->untuned, &passed));
    if (passed)
        finalists[(*count)++] = s->entrants[s->untuned];
    return NVFP4_OK;
}

static nvfp4_status hold_finals(searcher *s, nv4_entrant **finalists)
{
    const nvfp4_problem *problem = s->search->problem;
    int64_t ragged = ragged_count(problem);
    if (ragged < problem->tokens)
        NV4_TRY(nv4_workload_set_tokens(s->workload, ragged));
    int count = 0;
    for (int pin = 0; pin < s->search->pin_count; pin++)
        NV4_TRY(add_finalists(s, pin, finalists, &count));
    if (count == 0)
        return NVFP4_OK;
    NV4_TRY(add_untuned(s, finalists, &count));
    NV4_TRY(check_not_stopped(s));
    if (ragged < problem->tokens)
        NV4_TRY(nv4_workload_set_tokens(s->workload, problem->tokens));
    NV4_TRY(nv4_entrants_time(finalists, count));
    for (int i = 0; i < count; i++) {
        finalists[i]->is_finalist = true;
        NV4_TRY(announce(s, finalists[i]));
    }
    return NVFP4_OK;
}

static nvfp4_status fail_without_winner(const searcher *s)
{
    if (!s->first_failed)
        return nv4_fail(NVFP4_ERROR_INTERNAL, "the tuner tried no variant");
    char variant[NV4_VARIANT_TEXT_CAPACITY];
    nv4_variant_format(&s->first_failed->trial.candidate.variant, variant);
    nvfp4_status status = s->wrong || !s->first_failed->failure ? NVFP4_ERROR_WRONG_RESULT : s->first_failed->failure;
    return nv4_fail(status, "no variant passed the tuner's check; the first, %s: %s", variant,
                    s->first_failed->trial.reason);
}

double nv4_untuned_allowance(const nvfp4_problem *problem)
{
    return problem->constant_weights && problem->tokens == 1 && !problem->experts ? 1.05 : 1;
}

static nvfp4_status declare_winners(const searcher *s, nv4_tune_result *results)
{
    const nv4_entrant *untuned = s->untuned == NV4_NO_ENTRY ? NULL : s->entrants[s->untuned];
    bool any = false;
    for (int pin = 0; pin < s->search->pin_count; pin++) {
        const nv4_entrant *winner = NULL;
        for (int i = 0; i < s->explorer.entry_count; i++) {
            const nv4_entrant *entrant = s->entrants[i];
            if (entrant && entrant->is_finalist && nv4_explorer_pin_of(&s->explorer, i) == pin &&
                (!winner || entrant->trial.us < winner->trial.us))
                winner = entrant;
        }
        results[pin] =
            (nv4_tune_result){.untuned_us = untuned && untuned->is_finalist ? untuned->trial.us : 0, .wrong = s->wrong};
        if (!winner)
            continue;
        if (untuned && results[pin].untuned_us > 0 && nv4_explorer_pin_of(&s->explorer, s->untuned) == pin &&
            results[pin].untuned_us < winner->trial.us * nv4_untuned_allowance(s->search->problem))
            winner = untuned;
        results[pin].variant = winner->trial.candidate.variant;
        results[pin].us = winner->trial.us;
        nv4_program_keep(winner->program);
        any = true;
    }
    return any ? NVFP4_OK : fail_without_winner(s);
}

/* ---- The whole search ------------------------------------------------------------------------- */

/* Earlier winners compete again, so that a new record is never worse than the one it replaces. */
static nvfp4_status try_recorded(searcher *s, nv4_choice_source source)
{
    nv4_choice choice;
    if (s->search->check_only || nv4_choice_find(s->rig->jit, source, 0, s->search->problem, &s->target, &choice))
        return NVFP4_OK;
    return try_entry(s, nv4_explorer_find(&s->explorer, &choice.variant, 0));
}

static nvfp4_status search_with(searcher *s, nv4_tune_result *results)
{
    for (int pin = 0; pin < s->search->pin_count; pin++)
        NV4_TRY(list_pin(s, pin));
    if (s->search->with_untuned)
        NV4_TRY(list_untuned(s));
    if (!s->explorer.entries)
        return nv4_fail(NVFP4_ERROR_INTERNAL, "the tuner was given no pin to search");
    /* The finalists' list follows the entrants. */
    s->entrants = (nv4_entrant **)calloc(2 * (size_t)s->explorer.entry_count + 1, sizeof(nv4_entrant *));
    if (!s->entrants)
        return out_of_memory();
    NV4_TRY(recall_history(s));

    /* The first compiles run while the operands are made. */
    NV4_TRY(nv4_builders_create(s->rig->jit, &s->builders));
    NV4_TRY(try_entry(s, s->untuned));
    NV4_TRY(try_recorded(s, NV4_CHOICE_STORED));
    NV4_TRY(try_recorded(s, NV4_CHOICE_SHIPPED));
    NV4_TRY(keep_builders_busy(s));
    NV4_TRY(nv4_workload_create(s->rig, s->search->problem, &s->workload));

    NV4_TRY(screen_all(s));
    if (s->search->check_only)
        return NVFP4_OK;
    NV4_TRY(hold_finals(s, s->entrants + s->explorer.entry_count));
    return declare_winners(s, results);
}

nvfp4_status nv4_search_run(nv4_rig *rig, const nv4_search *search, nv4_tune_result *results)
{
    searcher s = {.search = search, .rig = rig, .untuned = NV4_NO_ENTRY, .start = nv4_seconds()};
    s.target = nv4_search_target(rig->jit);
    nv4_jit_count_clusters(rig->jit, &s.target);
    s.explorer.exhaustive = search->exhaustive || search->check_only;
    nvfp4_status status = search_with(&s, results);

    rig->driver->cuStreamSynchronize(rig->stream);
    nv4_builders_destroy(s.builders);
    for (int i = 0; s.entrants && i < s.explorer.entry_count; i++) {
        if (s.entrants[i])
            nv4_program_destroy(s.entrants[i]->program);
        free(s.entrants[i]);
    }
    free((void *)s.entrants);
    free(s.workload);
    nv4_explorer_free(&s.explorer);
    return status;
}
