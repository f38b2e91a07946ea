/* Checks and times one exact problem through the public API, in turns with its floor. */
#ifndef NV4_BENCH_MEASURE_H
#define NV4_BENCH_MEASURE_H

#include "bench/results.h"
#include "cli/worker.h"
#include "tune/workload.h"

typedef struct nv4_bench {
    const nv4_options *options;
    nvfp4_effort effort;
    nv4_watchdog *watchdog;
    nv4_results *results;
    nv4_gpu *gpu;
} nv4_bench;

nvfp4_status nv4_bench_measure(nv4_bench *bench, nv4_result *result);

typedef struct nv4_subject {
    const nvfp4_plan *plan;
    nv4_workload *workload;
} nv4_subject;

/* A contender's `run`, on an nv4_subject. */
nvfp4_status nv4_subject_run(void *user, int index);

#endif
