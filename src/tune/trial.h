/* Checks and times compiled variants on a workload, and tells a search's hooks about it. */
#ifndef NV4_TUNE_TRIAL_H
#define NV4_TUNE_TRIAL_H

#include "tune/builders.h"
#include "tune/search.h"
#include "tune/timing.h"

typedef struct nv4_entrant {
    const nv4_search *search;
    nv4_workload *workload;
    nv4_program *program; /* owned; NULL until built */
    nv4_trial trial;
    nvfp4_status failure;
    bool is_finalist;
    double call_seconds; /* of the host's clock, with every overhead */
} nv4_entrant;

/* Each of these returns whether the entrant is still in the running, and sets its outcome if not. */
bool nv4_entrant_adopt(nv4_entrant *entrant, nv4_build *build);
bool nv4_entrant_check(nv4_entrant *entrant);
bool nv4_entrant_screen(nv4_entrant *entrant, double expected_us);

/* Times them in turns, by the full method. */
nvfp4_status nv4_entrants_time(nv4_entrant *const *entrants, int count);

#endif
