/* Timing by graph replays between events. */
#ifndef NV4_TUNE_TIMING_H
#define NV4_TUNE_TIMING_H

#include "tune/check.h"

enum { NV4_FULL_REPLAYS = 15 };

typedef struct nv4_contender {
    nv4_run *run;
    void *user;
    int calls;                  /* in its pass */
    bool rewarms;               /* replays once more before each turn, so that it runs on its own heat */
    double median_us, least_us; /* results, for one call */
} nv4_contender;

/* Captures a pass of each contender, replays each once to warm it, and then times `replays` rounds in which
 * they take turns. At most NV4_FULL_REPLAYS. */
nvfp4_status nv4_time(nv4_workload *workload, nv4_contender *contenders, int count, int replays);

/* The calls of a pass that is only to rank contenders: a whole pass, unless calls of `call_us` make that long. */
int nv4_screening_calls(int calls, double call_us);

double nv4_median(double *values, int count); /* sorts them */

/* The least time in which a kernel only reads `bytes`, from rotating places in the workload's weights. */
typedef struct nv4_reader {
    nv4_workload *workload;
    nv4_buffer source;
    size_t bytes;
    int copies, kernel;
} nv4_reader;

/* A contender's `run`, on an nv4_reader. */
nvfp4_status nv4_reader_run(void *user, int call);

/* Tries each reading kernel, and makes a contender of the fastest. */
nvfp4_status nv4_reader_choose(nv4_workload *workload, double bytes, nv4_reader *reader, nv4_contender *contender);

#endif
