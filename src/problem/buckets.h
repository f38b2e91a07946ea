/* Where a range of token counts is cut. */
#ifndef NV4_PROBLEM_BUCKETS_H
#define NV4_PROBLEM_BUCKETS_H

#include "problem/problem.h"

typedef struct nv4_counts {
    int64_t least, most;
} nv4_counts;

/* The counts between the two edges around the problem's tokens. Past the last edge, all larger ones. */
nv4_counts nv4_bucket_around(const nvfp4_problem *problem);

/* The counts that a variant is judged at, as the bucket of a range that starts at `min_tokens`. They fall:
 * the problem's own, a ragged one, and the least that it serves. Returns how many. */
enum { NV4_MAX_JUDGED_COUNTS = 3 };
int nv4_judged_counts(const nvfp4_problem *problem, int64_t min_tokens, int64_t counts[NV4_MAX_JUDGED_COUNTS]);

#endif
