/* A search that outlives its process: what it has tried is kept in memory shared with the parent, so the next
 * child takes it up without the variant that faulted or hung. */
#ifndef NV4_TOOLS_TUNE_LEDGER_H
#define NV4_TOOLS_TUNE_LEDGER_H

#include "cli/worker.h"
#include "tune/search.h"
#include "tuner/settings.h"

enum { NV4_LEDGER_TRIALS = 1 << 17 };

typedef struct nv4_ledger {
    nv4_watchdog watchdog;
    const nv4_settings *settings;
    bool trials_lost;
    char label[32]; /* starts the progress line */

    /* The search under way, or the last. */
    bool searching, running; /* the second, only while a child is at it */
    nvfp4_problem problem;
    nv4_target target;
    double start, spent_seconds, best_us;
    bool has_suspect;
    nv4_candidate suspect;
    char failure[512]; /* it lost a process, and no one variant was to blame */
    int trial_count;
    nv4_trial trials[NV4_LEDGER_TRIALS];
} nv4_ledger;

nv4_ledger *nv4_ledger_create(const nv4_settings *settings);

/* Runs `work` in child processes until one finishes. Returns its exit status. */
int nv4_ledger_supervise(nv4_ledger *ledger, nvfp4_status (*work)(void *user, nv4_gpu *gpu), void *user);

/* Whether the --trials file, if there is one, can be written. */
nvfp4_status nv4_ledger_check_trials(const nv4_ledger *ledger);

/* As nv4_search_run, with unproven families, and hooks of its own. After a crash it does not return: the next
 * child must make the same call first. */
nvfp4_status nv4_ledger_search(nv4_ledger *ledger, nv4_rig *rig, nv4_search search, nv4_tune_result *results);

#endif
