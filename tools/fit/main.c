/* nvfp4-fit: fits the cost models to a tuning run, by damped least squares on logarithms. */
#include "base/arith.h"
#include "kernels/coefficients.h"
#include "trials.h"

#include <stdio.h>
#include <stdlib.h>

static nv4_coefficients current;
const nv4_coefficients *const nv4_fit = &current;

static const struct coefficient {
    const char *name;
    double *value, start;
} coefficients[] = {
#define COEFFICIENT(name, value) {#name, &current.name, (value)},
#include "kernels/coefficients.inc"
#undef COEFFICIENT
};

enum { COUNT = NV4_COUNT(coefficients), ITERATIONS = 40 };

/* Only the order within a problem picks a variant, so most of a problem's common error is forgiven. */
static const double FORGIVEN = 0.8;
/* Holds a coefficient that the trials say little about near where it started. */
static const double PRIOR = 0.02;

typedef struct fitting {
    trial_set set;
    nv4_target target;
    double logs[COUNT]; /* of each coefficient over its start */
    size_t rows;
    double *table; /* a row of residuals for each coefficient, and one as they stand */
} fitting;

static double estimate(const fitting *fit, const timed_problem *problem, int i)
{
    const nv4_variant *variant = &problem->variants[i].variant;
    return variant->family->estimate_us(&problem->problem, &fit->target, variant->knobs);
}

/* Slow variants count for little, unless the model takes them for fast ones. */
static double weight(const timed_problem *problem, int i, double error)
{
    double behind = log(problem->variants[i].us / problem->best_us) + fmin(error, 0);
    return 0.1 + exp(-8 * fmax(behind, 0));
}

/* Returns their sum of squares. */
static double residuals(const fitting *fit, const double *logs, double *out)
{
    for (int i = 0; i < COUNT; i++)
        *coefficients[i].value = coefficients[i].start * exp(logs[i]);
    double *row = out, squares = 0;
    for (const timed_problem *problem = fit->set.problems; problem < fit->set.problems + fit->set.problem_count;
         problem++) {
        double common = 0, total = 1e-9;
        for (int i = 0; i < problem->count; i++) {
            row[i] = log(estimate(fit, problem, i) / problem->variants[i].us);
            common += weight(problem, i, 0) * row[i];
            total += weight(problem, i, 0);
        }
        for (int i = 0; i < problem->count; i++) {
            row[i] -= FORGIVEN * common / total;
            row[i] *= weight(problem, i, row[i]) * sqrt(10 / total);
        }
        row += problem->count;
    }
    for (int i = 0; i < COUNT; i++)
        row[i] = PRIOR * logs[i];
    for (size_t i = 0; i < fit->rows; i++)
        squares += out[i] * out[i];
    return squares;
}

/* The matrix is positive definite, so elimination needs no pivoting. The answer is the last column. */
static void solve(double system[COUNT][COUNT + 1])
{
    for (int pivot = 0; pivot < COUNT; pivot++) {
        for (int column = COUNT; column >= pivot; column--)
            system[pivot][column] /= system[pivot][pivot];
        for (int row = 0; row < COUNT; row++)
            for (int column = COUNT; row != pivot && column >= pivot; column--)
                system[row][column] -= system[row][pivot] * system[pivot][column];
    }
}

/* Takes one step, if that lowers the error. */
static bool improve(fitting *fit, double damping)
{
    const double nudge = 1e-4;
    double *base = fit->table + COUNT * fit->rows, before = residuals(fit, fit->logs, base);
    for (int i = 0; i < COUNT; i++) {
        double *slopes = fit->table + i * fit->rows;
        fit->logs[i] += nudge;
        residuals(fit, fit->logs, slopes);
        fit->logs[i] -= nudge;
        for (size_t row = 0; row < fit->rows; row++)
            slopes[row] = (slopes[row] - base[row]) / nudge;
    }
    double system[COUNT][COUNT + 1] = {{0}}, logs[COUNT];
    for (int i = 0; i < COUNT; i++) {
        for (int j = 0; j <= COUNT; j++)
            for (size_t row = 0; row < fit->rows; row++)
                system[i][j] += fit->table[i * fit->rows + row] * fit->table[j * fit->rows + row];
        system[i][i] += damping;
    }
    solve(system);
    for (int i = 0; i < COUNT; i++)
        logs[i] = fit->logs[i] - system[i][COUNT];
    if (!(residuals(fit, logs, base) < before))
        return false;
    for (int i = 0; i < COUNT; i++)
        fit->logs[i] = logs[i];
    return true;
}

/* How much slower than the best is the variant that the model would pick from those timed? */
static void report(const fitting *fit, const char *when, bool each)
{
    residuals(fit, fit->logs, fit->table);
    double log_sum = 0;
    int counted = 0;
    for (const timed_problem *problem = fit->set.problems; problem < fit->set.problems + fit->set.problem_count;
         problem++) {
        if (problem->count == 0)
            continue;
        int pick = 0;
        for (int i = 1; i < problem->count; i++)
            pick = estimate(fit, problem, i) < estimate(fit, problem, pick) ? i : pick;
        double ratio = problem->variants[pick].us / problem->best_us;
        if (each)
            fprintf(stderr, "%.3f  %s\n", ratio, problem->text);
        log_sum += log(ratio);
        counted++;
    }
    fprintf(stderr, "%s: the model's pick takes %.3f x the best time, over %d problems\n", when, exp(log_sum / counted),
            counted);
}

static nvfp4_status fit_and_print(fitting *fit, const char *arch, const char *path)
{
    NV4_TRY(nv4_target_by_name(arch, &fit->target));
    for (int i = 0; i < COUNT; i++)
        *coefficients[i].value = coefficients[i].start;
    NV4_TRY(read_trials(path, &fit->target, &fit->set));
    fit->rows = (size_t)fit->set.variant_count + COUNT;
    fit->table = calloc((COUNT + 1) * fit->rows, sizeof(double));
    if (!fit->table)
        return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of memory for %d trials", fit->set.variant_count);

    report(fit, "before", false);
    double damping = 0.1;
    for (int i = 0; i < ITERATIONS; i++)
        damping *= improve(fit, damping) ? 0.5 : 4;
    report(fit, "after", true);
    printf("/* Microseconds or plain factors, written by nvfp4-fit. */\n");
    for (int i = 0; i < COUNT; i++)
        printf("COEFFICIENT(%s, %.3g)\n", coefficients[i].name, *coefficients[i].value);
    return NVFP4_OK;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: nvfp4-fit ARCH TRIALS.jsonl > coefficients.inc\n");
        return 2;
    }
    fitting fit = {0};
    nvfp4_status status = fit_and_print(&fit, argv[1], argv[2]);
    if (status != NVFP4_OK)
        fprintf(stderr, "nvfp4-fit: %s\n", nvfp4_last_error());
    free(fit.table);
    free_trials(&fit.set);
    return status != NVFP4_OK;
}
