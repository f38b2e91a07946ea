/* The search for one exact problem's fastest variant, with everything that the tools control. */
#ifndef NV4_TUNE_SEARCH_H
#define NV4_TUNE_SEARCH_H

#include "tune/rig.h"
#include "tune/tune.h"

typedef enum nv4_outcome {
    NV4_OUTCOME_SCREENED, /* right, and timed by the least of a few replays */
    NV4_OUTCOME_FINAL,    /* right, and timed by the full method */
    NV4_OUTCOME_WRONG,
    NV4_OUTCOME_UNUSABLE, /* it did not compile, load or launch, or its workspace did not fit */
    NV4_OUTCOME_CRASHED   /* it faulted or hung, which leaves the CUDA context unusable */
} nv4_outcome;

typedef struct nv4_trial {
    nv4_candidate candidate;
    nv4_outcome outcome;
    double us, compile_seconds;
    int registers, spill_bytes; /* the most of any of its kernels */
    char reason[256];           /* why it failed */
} nv4_trial;

typedef struct nv4_search {
    const nvfp4_problem *problem;
    int64_t min_tokens;      /* of the range that it is a bucket of; 0 times it at its own count alone */
    const char *const *pins; /* each gets a search and a result of its own; a NULL pin takes every variant */
    int pin_count;
    double budget_seconds;    /* passed only to find a right variant for each pin, and to time it in full */
    bool exhaustive;          /* every variant, with no budget */
    bool unproven;            /* set only where a fault or a hang does no harm */
    bool with_untuned;        /* time the cost model's choice too, whatever the pins */
    bool check_only;          /* only check a few variants of each pin and report them; there are no results */
    const nv4_trial *history; /* of a search that crashed, which is taken up again */
    int history_count;

    /* Each may be NULL. They are called on the searching thread. */
    void *user;
    bool (*stop)(void *user);
    void (*report)(void *user, const nv4_trial *trial);
    /* The GPU now runs this candidate, or several if NULL, for about that long. A negative time ends that. */
    void (*watch)(void *user, const nv4_candidate *candidate, double seconds);
} nv4_search;

/* Fills a result for each pin, with no family in its variant if none was right, and keeps the winners'
 * kernels. It stores no record. It fails if no pin has a winner, or a variant crashed. */
nvfp4_status nv4_search_run(nv4_rig *rig, const nv4_search *search, nv4_tune_result *results);

/* The jit's target, less what its compilers cannot build. */
nv4_target nv4_search_target(nv4_jit *jit);

/* The untuned choice wins while its time is below this many times the best. An early start is timed behind itself, and
 * at one token a small gain there is a loss among a model's unlike products. */
double nv4_untuned_allowance(const nvfp4_problem *problem);

#endif
