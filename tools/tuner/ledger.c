#include "tuner/ledger.h"

#include "cache/files.h"
#include "cli/output.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

static const char *const OUTCOME_NAMES[] = {
    [NV4_OUTCOME_SCREENED] = "screened", [NV4_OUTCOME_FINAL] = "final",     [NV4_OUTCOME_WRONG] = "wrong",
    [NV4_OUTCOME_UNUSABLE] = "unusable", [NV4_OUTCOME_CRASHED] = "crashed",
};

nv4_ledger *nv4_ledger_create(const nv4_settings *settings)
{
    nv4_ledger *ledger = nv4_shared_create(sizeof *ledger);
    ledger->settings = settings;
    return ledger;
}

/* ---- Trials ----------------------------------------------------------------------------------- */

/* One write, so that jobs can share a file. */
static nvfp4_status append_to_trials(const nv4_ledger *ledger, const char *bytes, size_t length)
{
    const char *path = ledger->settings->trials;
    int file NV4_CLEANUP(nv4_close) = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (file < 0 || write(file, bytes, length) != (ssize_t)length)
        return nv4_fail(NVFP4_ERROR_IO, "cannot write --trials %s: %s", path, strerror(errno));
    return NVFP4_OK;
}

nvfp4_status nv4_ledger_check_trials(const nv4_ledger *ledger)
{
    return ledger->settings->trials ? append_to_trials(ledger, "", 0) : NVFP4_OK;
}

static void write_trial(nv4_ledger *ledger, const char *problem, const char *variant, const nv4_trial *trial)
{
    json_object *json = nv4_json_object();
    nv4_json_text(json, "problem", problem);
    nv4_json_text(json, "variant", variant);
    nv4_json_text(json, "target", ledger->target.name);
    nv4_json_count(json, "features", ledger->target.features);
    nv4_json_text(json, "outcome", OUTCOME_NAMES[trial->outcome]);
    nv4_json_measure(json, "estimate_us", trial->candidate.estimate_us);
    nv4_json_measure(json, "us", trial->outcome <= NV4_OUTCOME_FINAL ? trial->us : 0);
    nv4_json_measure(json, "registers", trial->registers);
    nv4_json_count(json, "spills", trial->spill_bytes);
    nv4_json_measure(json, "compile_seconds", trial->compile_seconds);
    nv4_json_text(json, "rejected", trial->reason);
    nv4_text line NV4_CLEANUP(nv4_text_free) = {0};
    nv4_text_printf(&line, "%s\n", nv4_json_line(json));
    json_object_put(json);
    if (append_to_trials(ledger, nv4_needed(line.data), line.length) != NVFP4_OK && !ledger->trials_lost) {
        ledger->trials_lost = true;
        nv4_say("%s", nvfp4_last_error());
    }
}

static void record(nv4_ledger *ledger, const nv4_trial *trial)
{
    if (ledger->trial_count < NV4_LEDGER_TRIALS)
        ledger->trials[ledger->trial_count++] = *trial;
    else if (trial->outcome == NV4_OUTCOME_CRASHED)
        snprintf(ledger->failure, sizeof ledger->failure, "%s", trial->reason);

    char *problem NV4_FREED = nv4_problem_text(&ledger->problem);
    char variant[NV4_VARIANT_TEXT_CAPACITY];
    nv4_variant_format(&trial->candidate.variant, variant);
    if (ledger->settings->trials)
        write_trial(ledger, problem, variant, trial);
    if (trial->outcome > NV4_OUTCOME_FINAL) {
        nv4_say("%s: rejected %s: %s", problem, variant, trial->reason);
    } else {
        if (ledger->settings->shared.verbose)
            nv4_say("%s: %s %s: %.2f us", problem, OUTCOME_NAMES[trial->outcome], variant, trial->us);
        if (ledger->best_us == 0 || trial->us < ledger->best_us)
            ledger->best_us = trial->us;
    }
    nv4_progress("%s %d tried, best %.2f us: %s", ledger->label, ledger->trial_count, ledger->best_us, problem);
}

/* ---- In the child ----------------------------------------------------------------------------- */

static bool is_interrupted(void *user)
{
    nv4_ledger *ledger = user;
    return ledger->watchdog.interrupted;
}

static void report(void *user, const nv4_trial *trial)
{
    nv4_ledger *ledger = user;
    ledger->spent_seconds = nv4_seconds() - ledger->start;
    record(ledger, trial);
    if (trial->outcome == NV4_OUTCOME_CRASHED) {
        ledger->running = false;
        nv4_worker_restart();
    }
}

static void watch(void *user, const nv4_candidate *candidate, double seconds)
{
    nv4_ledger *ledger = user;
    if (candidate)
        ledger->suspect = *candidate;
    ledger->has_suspect = candidate != NULL;
    nv4_watchdog_arm(&ledger->watchdog, seconds);
}

static void begin(nv4_ledger *ledger, nv4_rig *rig, const nvfp4_problem *problem)
{
    ledger->problem = *problem;
    ledger->target = *nv4_jit_target(rig->jit);
    ledger->spent_seconds = ledger->best_us = 0;
    ledger->trial_count = 0;
    ledger->failure[0] = '\0';
    ledger->searching = true;
}

nvfp4_status nv4_ledger_search(nv4_ledger *ledger, nv4_rig *rig, nv4_search search, nv4_tune_result *results)
{
    if (!ledger->searching)
        begin(ledger, rig, search.problem);
    ledger->start = nv4_seconds() - ledger->spent_seconds;
    search.budget_seconds -= ledger->spent_seconds;
    search.unproven = true;
    search.history = ledger->trials;
    search.history_count = ledger->trial_count;
    search.user = ledger;
    search.stop = is_interrupted;
    search.report = report;
    search.watch = watch;

    nvfp4_status status;
    if (ledger->failure[0]) {
        status = nv4_fail(NVFP4_ERROR_DRIVER, "%s", ledger->failure);
    } else {
        ledger->has_suspect = false;
        ledger->running = true;
        status = nv4_search_run(rig, &search, results);
        ledger->running = false;
    }
    if (status == NVFP4_ERROR_DRIVER && !ledger->failure[0] && rig->driver->cuStreamSynchronize(rig->stream)) {
        snprintf(ledger->failure, sizeof ledger->failure, "%s", nvfp4_last_error());
        nv4_worker_restart();
    }
    ledger->searching = false;
    return status;
}

/* ---- In the parent ---------------------------------------------------------------------------- */

static bool recover(void *user, const char *why)
{
    nv4_ledger *ledger = user;
    if (!ledger->running)
        return false;
    ledger->running = false;
    if (!ledger->has_suspect) {
        snprintf(ledger->failure, sizeof ledger->failure, "the search stopped: %s", why);
        return true;
    }
    nv4_trial trial = {.candidate = ledger->suspect, .outcome = NV4_OUTCOME_CRASHED};
    snprintf(trial.reason, sizeof trial.reason, "%s", why);
    record(ledger, &trial);
    return true;
}

int nv4_ledger_supervise(nv4_ledger *ledger, nvfp4_status (*work)(void *user, nv4_gpu *gpu), void *user)
{
    int status =
        nv4_worker_run(&(nv4_worker){&ledger->watchdog, &ledger->settings->shared, work, user, recover, ledger});
    return status == NV4_EXIT_OK && ledger->trials_lost ? NV4_EXIT_FAILED : status;
}
