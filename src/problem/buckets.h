/* Where a range of token counts is cut. */
#ifndef NV4_PROBLEM_BUCKETS_H
#define NV4_PROBLEM_BUCKETS_H

#include "problem/problem.h"

typedef struct nv4_counts {
    int64_t least, most;
} nv4_counts;

/* The counts between the two edges around the problem's tokens. Past the last edge, all larger ones. */
nv4_counts nv4_bucket_around(const nvfp4_problem *problem);

/* The counts that a variant is judged at, falling: the most, the least, and a ragged one between. */
enum { NV4_MAX_JUDGED_COUNTS = 3 };
int nv4_judged_counts(nv4_counts served, int64_t counts[NV4_MAX_JUDGED_COUNTS]);

#endif
