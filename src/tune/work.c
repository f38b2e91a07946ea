#include "tune/work.h"

#include "base/arith.h"

#include <math.h>

static const double BYTES_PER_WEIGHT = 9.0 / 16;

static int64_t routes_per_token(const nvfp4_problem *problem)
{
    return problem->op == NV4_OP_MOE ? nv4_min(problem->topk, problem->experts) : 1;
}

double nv4_expected_experts(const nvfp4_problem *problem)
{
    if (problem->experts == 0)
        return 1;
    double experts = (double)problem->experts;
    return experts * (1 - pow(1 - (double)routes_per_token(problem) / experts, (double)problem->tokens));
}

nv4_work nv4_work_of(const nvfp4_problem *problem, double experts_hit)
{
    nv4_work work = {0};
    if (problem->op == NV4_OP_QUANTIZE) {
        work.bytes[0] = 2.0 * (double)problem->tokens * (double)problem->k;
        return work;
    }
    if (problem->op == NV4_OP_GROUPED) {
        for (int i = 0; i < problem->group_count; i++) {
            const nv4_group_shape *group = &problem->groups[i];
            double weights = group->tokens ? (double)group->rows * group->k : 0;
            work.bytes[0] += weights * BYTES_PER_WEIGHT;
            work.flops[0] += 2 * weights * group->tokens;
        }
        return work;
    }
    double weights = (double)problem->rows * (double)problem->k;
    bool shared = nv4_problem_layout(problem, problem->tokens).weights.batch == 0;
    double bytes = weights * BYTES_PER_WEIGHT * (shared ? 1 : experts_hit * (double)problem->batches);
    double flops = 2 * weights * (double)(problem->tokens * routes_per_token(problem)) * (double)problem->batches;
    int matrices = problem->gated ? 2 : 1;
    work.bytes[0] = matrices * bytes;
    work.flops[0] = matrices * flops;
    if (problem->op == NV4_OP_MOE) {
        work.bytes[1] = bytes;
        work.flops[1] = flops;
    }
    return work;
}
