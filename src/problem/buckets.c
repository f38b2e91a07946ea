/* Where a range of token counts is cut. */
#include "base/arith.h"
#include "problem/problem.h"

int nv4_problem_buckets(const nvfp4_problem *problem, int64_t tokens[NV4_MAX_BUCKETS])
{
    static const int64_t steps[] = {1, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048};
    int count = 0;
    for (int i = 0; i < NV4_COUNT(steps) && problem->op != NV4_OP_QUANTIZE; i++)
        if (steps[i] >= problem->min_tokens && steps[i] < problem->tokens &&
            (steps[i] != 4 || problem->op == NV4_OP_MOE))
            tokens[count++] = steps[i];
    tokens[count++] = problem->tokens;
    return count;
}
