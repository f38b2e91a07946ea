/* Seeded random operands for one exact problem, in a rig's arena. A rig holds one at a time. */
#ifndef NV4_TUNE_WORKLOAD_H
#define NV4_TUNE_WORKLOAD_H

#include "tune/arena.h"

/* The first call's expected output is ready. The caller frees it with free(). */
nvfp4_status nv4_workload_create(nv4_rig *rig, const nvfp4_problem *problem, nv4_workload **created);

/* From now on calls have this many tokens, from 1 to as many as it was made with. The routing, the work and
 * the expected output follow, at the cost of one run of the reference. A list's groups all shrink alike. */
nvfp4_status nv4_workload_set_tokens(nv4_workload *workload, int64_t tokens);

/* Makes the expected output that of this arithmetic, if it is not yet. At first it is exact. */
nvfp4_status nv4_workload_expect(nv4_workload *workload, nvfp4_compute compute);

/* Writes the operands and the expected output again, after a kernel that may have damaged them. */
nvfp4_status nv4_workload_fill(nv4_workload *workload);

/* Random numbers of either sign, and none zero. */
nvfp4_status nv4_fill_signed(nv4_rig *rig, nv4_buffer buffer, nvfp4_type type);

#endif
