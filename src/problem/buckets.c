#include "problem/buckets.h"

#include "base/arith.h"

/* Each list ends with 0. Records are stored by edge, so none may ever be taken out. */
static const int64_t *edges_of(const nvfp4_problem *problem)
{
    /* A dense product's best tiling changes each time that its tiles fill another wave, and a layer's each time that
     * its experts' tokens outgrow a band. */
    static const int64_t dense[] = {1,   8,   16,  32,  48,  64,   96,   128,  160,  192, 256,
                                    320, 384, 512, 640, 768, 1024, 1536, 2048, 4096, 0};
    static const int64_t layer[] = {1, 4, 8, 16, 32, 64, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 0};
    static const int64_t experts[] = {1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 0};
    static const int64_t none[] = {0};
    if (problem->steps->kind != NV4_PRODUCT || problem->routing.grouping == NV4_BY_LIST)
        return none;
    return problem->op == NV4_OP_MOE ? layer : problem->experts ? experts : dense;
}

int nv4_problem_buckets(const nvfp4_problem *problem, int64_t tokens[NV4_MAX_BUCKETS])
{
    int count = 0;
    for (const int64_t *edge = edges_of(problem); *edge; edge++)
        if (*edge >= problem->min_tokens && *edge < problem->tokens)
            tokens[count++] = *edge;
    tokens[count++] = problem->tokens;
    return count;
}

nv4_counts nv4_bucket_around(const nvfp4_problem *problem)
{
    int64_t least = 1;
    const int64_t *edge = edges_of(problem);
    for (; *edge && *edge < problem->tokens; edge++)
        least = *edge + 1;
    return (nv4_counts){least, *edge ? *edge : NV4_MAX_TOKENS};
}

int nv4_judged_counts(const nvfp4_problem *problem, int64_t min_tokens, int64_t counts[NV4_MAX_JUDGED_COUNTS])
{
    int64_t most = problem->tokens, least = nv4_max(nv4_bucket_around(problem).least, min_tokens);
    int count = 0;
    counts[count++] = most;
    if (problem->routing.grouping == NV4_BY_LIST)
        return count;
    if (most - least >= 4)
        counts[count++] = (least + most) / 2 | 1;
    if (least < most)
        counts[count++] = least;
    return count;
}
