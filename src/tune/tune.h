/* The autotuner: compiles, checks and times variants on buffers of its own, and records the winner. */
#ifndef NV4_TUNE_TUNE_H
#define NV4_TUNE_TUNE_H

#include "kernels/variant.h"

struct nv4_jit;

#define NV4_DEFAULT_BUDGET_SECONDS 10.0

typedef struct nv4_tune_result {
    nv4_variant variant;
    double us;
    double untuned_us; /* the cost model's choice, timed alongside; 0 if it failed its check */
    int wrong;         /* how many variants */
} nv4_tune_result;

/* Tunes one bucket of a range that starts at `min_tokens`, among the proven variants that agree with `pin`, which may
 * be NULL. Only with no pin is the winner stored. It does not look for a record first. A budget of 0 is the default.
 * The jit must have a device; the calling thread's CUDA context is left as it was. */
nvfp4_status nv4_tune(struct nv4_jit *jit, const nvfp4_problem *problem, int64_t min_tokens, const char *pin,
                      double budget_seconds, nv4_tune_result *result);

#endif
