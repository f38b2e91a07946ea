/* The expected output of a workload's first call, worked out on the device by plain kernels. */
#ifndef NV4_TUNE_REFERENCE_H
#define NV4_TUNE_REFERENCE_H

#include "tune/arena.h"

/* Fills NV4_REGION_EXPECTED. */
nvfp4_status nv4_reference_launch(nv4_workload *workload);

#endif
