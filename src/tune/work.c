#include "tune/work.h"

#include <math.h>

/* The chance that a token has a slot at a given expert. */
static double share(const nvfp4_problem *problem)
{
    return fmin((double)nv4_max(problem->topk, 1) / (double)nv4_id_count(problem), 1);
}

static double reachable_experts(const nvfp4_problem *problem)
{
    return (double)nv4_min(problem->experts, nv4_id_count(problem));
}

double nv4_expected_experts(const nvfp4_problem *problem)
{
    return problem->experts ? reachable_experts(problem) * (1 - pow(1 - share(problem), (double)problem->tokens)) : 1;
}

/* Of one batch, with its scales. */
static double matrix_bytes(const nv4_matrix *matrix)
{
    int64_t scales = matrix->format->block ? nv4_row_bytes(matrix, &matrix->scales) : 0;
    return (double)matrix->rows * (double)(nv4_row_bytes(matrix, &matrix->values) + scales);
}

static void add_part(const nvfp4_problem *part, double experts_hit, nv4_work *work)
{
    double rows = (double)(part->tokens * part->batches) * (part->experts ? share(part) * reachable_experts(part) : 1);
    for (int i = 0; i < nv4_min(part->step_count, NV4_MAX_STAGES); i++) {
        const nv4_step *step = &part->steps[i];
        const nv4_matrix *weights = &step->weights;
        if (!nv4_has(weights)) {
            work->bytes[i] += matrix_bytes(&step->input);
            continue;
        }
        int projections = nv4_has(&step->gate) ? 2 : 1;
        double read = weights->values.strides.batch == 0 ? 1 : experts_hit * (double)part->batches;
        work->bytes[i] += projections * read * matrix_bytes(weights);
        work->flops[i] += projections * 2 * rows * (double)weights->rows * (double)weights->columns;
    }
}

nv4_work nv4_work_of(const nvfp4_problem *problem, double experts_hit)
{
    nv4_work work = {0};
    for (int i = 0; i < nv4_part_count(problem); i++) {
        nvfp4_problem part;
        nv4_problem_part(problem, i, &part);
        if (part.tokens > 0)
            add_part(&part, experts_hit, &work);
    }
    return work;
}
