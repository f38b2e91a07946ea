/* What tests need from the host: temporary folders, threads and seeded numbers. */
#ifndef NV4_SUPPORT_HOST_H
#define NV4_SUPPORT_HOST_H

#include "base/error.h"

#include <stdbool.h>

/* For a failure of the test's own set-up. */
_Noreturn void nv4_test_abort(const char *format, ...) NV4_PRINTF(1);
void *nv4_test_calloc(size_t count, size_t size);

/* Whether the environment variable is set, to anything but "" or "0". */
bool nv4_test_switch(const char *name);

/* A new, empty, private folder under $TMPDIR. It is removed, and the string freed, at exit. */
const char *nv4_test_folder(void);

/* Calls work(user, 0..count-1), in rising order, from as many threads as there are cores. A call
 * from inside another borrows the cores that are idle. */
void nv4_test_parallel(int64_t count, void (*work)(void *user, int64_t index), void *user);

/* SplitMix64. Any state will do. */
static inline uint64_t nv4_random(uint64_t *state)
{
    uint64_t bits = *state += UINT64_C(0x9E3779B97F4A7C15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94D049BB133111EB);
    return bits ^ bits >> 31;
}

static inline int64_t nv4_random_below(uint64_t *state, int64_t limit)
{
    return (int64_t)(nv4_random(state) % (uint64_t)limit);
}

/* In [0, 1). */
static inline double nv4_random_unit(uint64_t *state)
{
    return (double)(nv4_random(state) >> 11) * 0x1p-53;
}

#endif
