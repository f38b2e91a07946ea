/* How much work one call of an exact problem is. */
#ifndef NV4_TUNE_WORK_H
#define NV4_TUNE_WORK_H

#include "problem/problem.h"

/* An MoE layer has two stages, the second being its down projection. The rest have one. */
enum { NV4_MAX_STAGES = 2 };

typedef struct nv4_work {
    double bytes[NV4_MAX_STAGES]; /* the weights and scales that must be read; a quantiser's input */
    double flops[NV4_MAX_STAGES];
} nv4_work;

/* How many experts uniform routing hits, on average. 1 where there are no experts. */
double nv4_expected_experts(const nvfp4_problem *problem);

nv4_work nv4_work_of(const nvfp4_problem *problem, double experts_hit);

#endif
