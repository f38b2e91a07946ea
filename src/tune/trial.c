#include "tune/trial.h"

#include "problem/buckets.h"

#include <stdio.h>
#include <stdlib.h>

enum { SCREENING_REPLAYS = 3, IDLE = -1 };

static void watch(const nv4_search *search, const nv4_candidate *candidate, double seconds)
{
    if (search->watch)
        search->watch(search->user, candidate, seconds);
}

static bool reject(nv4_entrant *entrant, nv4_outcome outcome, nvfp4_status status, const char *reason)
{
    entrant->failure = status;
    entrant->trial.outcome = outcome;
    snprintf(entrant->trial.reason, sizeof entrant->trial.reason, "%.*s", (int)sizeof entrant->trial.reason - 1,
             reason);
    return false;
}

/* A fault sticks to the context, and a refused launch does not. */
static bool settle(nv4_entrant *entrant, nvfp4_status status)
{
    if (status != NVFP4_OK) {
        reject(entrant, status == NVFP4_ERROR_WRONG_RESULT ? NV4_OUTCOME_WRONG : NV4_OUTCOME_UNUSABLE, status,
               nvfp4_last_error());
        if (nv4_rig_wait(entrant->workload->rig) != NVFP4_OK)
            entrant->trial.outcome = NV4_OUTCOME_CRASHED;
    }
    watch(entrant->search, NULL, IDLE);
    return status == NVFP4_OK;
}

bool nv4_entrant_adopt(nv4_entrant *entrant, nv4_build *build)
{
    entrant->trial.compile_seconds = build->seconds;
    if (build->status != NVFP4_OK)
        return reject(entrant, NV4_OUTCOME_UNUSABLE, build->status, build->error);
    entrant->program = build->program;
    entrant->trial.registers = nv4_program_attribute(entrant->program, CU_FUNC_ATTRIBUTE_NUM_REGS);
    entrant->trial.spill_bytes = nv4_program_attribute(entrant->program, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
    return true;
}

static nvfp4_status run(void *user, int index)
{
    const nv4_entrant *entrant = user;
    nv4_call call = nv4_workload_call(entrant->workload, index);
    return nv4_program_run(entrant->program, &call, entrant->workload->rig->stream);
}

/* Offsets are drawn for one count, and cannot be cut short. */
static int timed_counts(const nv4_search *search, int64_t counts[NV4_MAX_JUDGED_COUNTS])
{
    bool varies = search->min_tokens > 0 && search->problem->routing.grouping != NV4_BY_OFFSETS;
    return nv4_judged_counts(search->problem, varies ? search->min_tokens : search->problem->tokens, counts);
}

static nvfp4_status run_counts_in_turn(void *user, int index)
{
    const nv4_entrant *entrant = user;
    int64_t counts[NV4_MAX_JUDGED_COUNTS];
    nv4_call call = nv4_workload_call(entrant->workload, index);
    int count = timed_counts(entrant->search, counts);
    call.tokens = counts[index % count];
    return nv4_program_run(entrant->program, &call, entrant->workload->rig->stream);
}

static nv4_contender contender_for(nv4_entrant *entrant, int calls)
{
    int64_t counts[NV4_MAX_JUDGED_COUNTS];
    return (nv4_contender){.run = run_counts_in_turn,
                           .user = entrant,
                           .calls = (int)nv4_round_up(calls, timed_counts(entrant->search, counts))};
}

bool nv4_entrant_check(nv4_entrant *entrant)
{
    nv4_rig *rig = entrant->workload->rig;
    size_t workspace_bytes = nv4_program_recipe(entrant->program)->workspace_bytes;
    nvfp4_status status = nv4_workload_expect(entrant->workload, entrant->trial.candidate.variant.family->compute);
    double start = nv4_seconds(), error;
    watch(entrant->search, &entrant->trial.candidate, 1e-6 * entrant->trial.candidate.estimate_us);
    if (status == NVFP4_OK)
        status = nv4_rig_reserve(rig, &rig->workspace, workspace_bytes);
    if (status == NVFP4_OK)
        status = nv4_check(entrant->workload, workspace_bytes, run, entrant, &error);
    if (entrant->call_seconds == 0)
        entrant->call_seconds = nv4_seconds() - start;
    return settle(entrant, status);
}

/* The least, since compiles on the other cores can only ever delay a replay. */
bool nv4_entrant_screen(nv4_entrant *entrant, double expected_us)
{
    const nv4_workload *workload = entrant->workload;
    nv4_contender contender = contender_for(entrant, nv4_screening_calls(workload->calls, expected_us));
    int calls = (SCREENING_REPLAYS + 1) * contender.calls;
    watch(entrant->search, &entrant->trial.candidate, calls * entrant->call_seconds);
    double start = nv4_seconds();
    nvfp4_status status = nv4_time(entrant->workload, &contender, 1, SCREENING_REPLAYS);
    entrant->call_seconds = (nv4_seconds() - start) / calls;
    entrant->trial.outcome = NV4_OUTCOME_SCREENED;
    entrant->trial.us = contender.least_us;
    return settle(entrant, status);
}

nvfp4_status nv4_entrants_time(nv4_entrant *const *entrants, int count)
{
    nv4_contender *contenders NV4_FREED = calloc((size_t)count, sizeof *contenders);
    if (!contenders)
        return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for %d finalists", count);
    nv4_workload *workload = entrants[0]->workload;
    double seconds = 0;
    for (int i = 0; i < count; i++) {
        contenders[i] = contender_for(entrants[i], workload->calls);
        seconds += (NV4_FULL_REPLAYS + 1) * workload->calls * entrants[i]->call_seconds;
    }
    watch(entrants[0]->search, NULL, seconds);
    nvfp4_status status = nv4_time(workload, contenders, count, NV4_FULL_REPLAYS);
    watch(entrants[0]->search, NULL, IDLE);
    for (int i = 0; i < count && status == NVFP4_OK; i++) {
        entrants[i]->trial.outcome = NV4_OUTCOME_FINAL;
        entrants[i]->trial.us = contenders[i].median_us;
    }
    return status;
}
