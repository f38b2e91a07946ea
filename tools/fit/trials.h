/* The timed variants in a file from nvfp4-survey, or from `nvfp4-tune --trials`. */
#ifndef NV4_FIT_TRIALS_H
#define NV4_FIT_TRIALS_H

#include "kernels/variant.h"

typedef struct timed_variant {
    nv4_variant variant;
    double us;
} timed_variant;

typedef struct timed_problem {
    char *text;
    nvfp4_problem problem;
    timed_variant *variants;
    int count;
    double best_us;
} timed_problem;

typedef struct trial_set {
    timed_problem *problems;
    int problem_count, variant_count;
} trial_set;

/* Leaves out rejected variants, and those that are no longer legal. Gives the target the card's clusters. */
nvfp4_status read_trials(const char *path, nv4_target *target, trial_set *set);
void free_trials(trial_set *set);

#endif
