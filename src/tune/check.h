/* Holds one run's whole output to the reference. */
#ifndef NV4_TUNE_CHECK_H
#define NV4_TUNE_CHECK_H

#include "tune/workload.h"

/* Launches one call of a workload on its rig's stream. */
typedef nvfp4_status nv4_run(void *user, int call);

/* NVFP4_ERROR_WRONG_RESULT if an element is wrong, a byte near the output was written, or the workspace's
 * counters were not left clear; the operands are then filled again. The rig's workspace must already be as
 * large as `workspace_bytes`, and is left ready for more runs. `error` gets the largest difference from the
 * reference over the reference's largest magnitude. */
nvfp4_status nv4_check(nv4_workload *workload, size_t workspace_bytes, nv4_run *run, void *user, double *error);

#endif
