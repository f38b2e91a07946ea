/* A family's seeded spread of problems, variants and data, as cases. */
#ifndef NV4_TESTS_SPREAD_H
#define NV4_TESTS_SPREAD_H

#include "draw.h"

/* The spread's state is its seed; its visitor is set here. `thorough` gives every kernel several
 * patterns, and every case a second run and a replay. */
void nv4_batch_add_spread(nv4_batch *batch, const nv4_setting *setting, nv4_coverage *coverage, nv4_spread spread,
                          bool thorough);

#endif
