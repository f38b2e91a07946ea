/* A list of cases, which is run on every core. */
#ifndef NV4_TESTS_BATCH_H
#define NV4_TESTS_BATCH_H

#include "kernels/variant.h"
#include "support/harness.h"

/* A device at one feature level. */
typedef struct nv4_setting {
    const nv4_test_device *device;
    const char *features; /* NULL for its own */
    nv4_target target;
} nv4_setting;

/* NULL past the last. Each device's own level comes before the older ones. */
const nv4_setting *nv4_setting_at(int index);

/* Whether there is time for sizes that only a real GPU runs quickly. NVFP4_TEST_LARGE=1 says so too. */
bool nv4_runs_large(void);

/* The family's variants that are legal for every bucket of the problem, cheapest first. Returns how
 * many; free() the array. */
int nv4_family_variants(const nv4_family *family, const nvfp4_problem *problem, const nv4_target *target,
                        nv4_candidate **candidates);

/* Aborts on a text that is not a problem. */
nvfp4_problem nv4_parsed(const char *text);

typedef struct nv4_batch {
    struct nv4_batch_entry *entries;
    int count;
    int refused; /* problems that nothing took */
} nv4_batch;

/* Copies the case's problem and pin, and fills in its device and features. Consecutive cases that
 * share a kernel run on one thread, so that none waits for another's compile. */
void nv4_batch_add(nv4_batch *batch, const nv4_setting *setting, nv4_case test);

/* The same, unless the setting cannot run the case's pin. */
void nv4_batch_add_if_legal(nv4_batch *batch, const nv4_setting *setting, nv4_case test);

/* Adds the case for every family that takes it, with the family's own choice of variant, at every
 * setting. A real GPU, where compiling takes the time, gets its own level and the oldest. */
void nv4_batch_add_families(nv4_batch *batch, nv4_case test);

/* The same for one variant each: the cheapest with the largest legal value of the knob whose name
 * contains `word`. Families with no such knob are left out. */
void nv4_batch_add_largest(nv4_batch *batch, nv4_case test, const char *word);

/* Empties the batch, and returns how many cases failed or were refused. */
int nv4_batch_run(nv4_batch *batch, const char *title);

#endif
