/* What the library costs on the host. */
#ifndef NV4_BENCH_OVERHEADS_H
#define NV4_BENCH_OVERHEADS_H

#include "bench/public_call.h"
#include "bench/results.h"
#include "tune/rig.h"

/* A first plan in a new context with an empty cache folder, then in another with that folder filled. */
nvfp4_status nv4_measure_planning(const nv4_options *options, const nvfp4_problem *problem, nv4_overheads *overheads);

/* A run call, and the same launches from parameter blocks made beforehand. */
nvfp4_status nv4_measure_host_time(nv4_rig *rig, const nv4_public_call *run, int choice, nv4_overheads *overheads);

#endif
