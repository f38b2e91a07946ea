/* nvfp4-fit: fits the cost models to a tuning run, by damped least squares on logarithms. */
#include "base/arith.h"
#include "cli/flags.h"
#include "cli/output.h"
#include "kernels/coefficients.h"
#include "trials.h"

#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char nv4_tool_name[] = "nvfp4-fit";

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

enum { COUNT = NV4_COUNT(coefficients), ITERATIONS = 14, ATTEMPTS = 6 };

/* Only the order within a problem picks a variant, so most of a problem's common error is forgiven. */
static const double FORGIVEN = 0.8;
/* Holds a coefficient that the trials say little about near where it started. */
static const double PRIOR = 0.06;

typedef struct fitting {
    trial_set set, held_out;
    nv4_target target;
    double logs[COUNT]; /* of each coefficient over its start */
    bool is_free[COUNT];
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

static void apply(const double *logs)
{
    for (int i = 0; i < COUNT; i++)
        *coefficients[i].value = coefficients[i].start * exp(logs[i]);
}

/* Returns their sum of squares. */
static double residuals(const fitting *fit, const double *logs, double *out)
{
    apply(logs);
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

/* Takes the least damped step that lowers the error, if there is one. Returns the damping to try next. */
static double improve(fitting *fit, double damping)
{
    const double nudge = 1e-4;
    double *base = fit->table + COUNT * fit->rows, before = residuals(fit, fit->logs, base);
    for (int i = 0; i < COUNT; i++) {
        double *slopes = fit->table + i * fit->rows;
        if (!fit->is_free[i])
            continue;
        fit->logs[i] += nudge;
        residuals(fit, fit->logs, slopes);
        fit->logs[i] -= nudge;
        for (size_t row = 0; row < fit->rows; row++)
            slopes[row] = (slopes[row] - base[row]) / nudge;
    }
    double normal[COUNT][COUNT + 1] = {{0}}, system[COUNT][COUNT + 1], logs[COUNT];
    for (int i = 0; i < COUNT; i++)
        for (int j = 0; j <= COUNT; j++)
            for (size_t row = 0; row < fit->rows; row++)
                normal[i][j] += fit->table[i * fit->rows + row] * fit->table[j * fit->rows + row];
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        memcpy(system, normal, sizeof system);
        for (int i = 0; i < COUNT; i++)
            system[i][i] += damping;
        solve(system);
        for (int i = 0; i < COUNT; i++)
            logs[i] = fit->logs[i] - system[i][COUNT];
        if (residuals(fit, logs, base) < before) {
            memcpy(fit->logs, logs, sizeof logs);
            return damping / 3;
        }
        damping *= 4;
    }
    return damping;
}

/* How much slower than the best is the variant that the model would pick from those timed? */
static void report(const fitting *fit, const trial_set *set, const char *when)
{
    const double worth_naming = 1.08;
    apply(fit->logs);
    double log_sum = 0, worst = 1;
    int counted = 0;
    for (const timed_problem *problem = set->problems; problem < set->problems + set->problem_count; problem++) {
        if (problem->count == 0)
            continue;
        int pick = 0;
        for (int i = 1; i < problem->count; i++)
            pick = estimate(fit, problem, i) < estimate(fit, problem, pick) ? i : pick;
        double ratio = problem->variants[pick].us / problem->best_us;
        char variant[NV4_VARIANT_TEXT_CAPACITY];
        nv4_variant_format(&problem->variants[pick].variant, variant);
        if (ratio > worth_naming && fit->table)
            fprintf(stderr, "%.3f  %s  %s\n", ratio, problem->text, variant);
        log_sum += log(ratio);
        worst = fmax(worst, ratio);
        counted++;
    }
    if (counted > 0)
        fprintf(stderr, "%s: the model's pick takes %.3f x the best time, and %.3f at worst, over %d problems\n", when,
                exp(log_sum / counted), worst, counted);
}

static nvfp4_status fit_and_print(fitting *fit, const char *path, const char *held_out_path)
{
    apply(fit->logs);
    if (held_out_path)
        NV4_TRY(read_trials(held_out_path, &fit->target, &fit->held_out));
    NV4_TRY(read_trials(path, &fit->target, &fit->set));
    report(fit, &fit->set, "before");
    report(fit, &fit->held_out, "held out, before");
    fit->rows = (size_t)fit->set.variant_count + COUNT;
    fit->table = nv4_needed(calloc((COUNT + 1) * fit->rows, sizeof(double)));

    double damping = 0.1;
    for (int i = 0; i < ITERATIONS; i++)
        damping = improve(fit, damping);
    report(fit, &fit->set, "after");
    report(fit, &fit->held_out, "held out, after");
    printf("/* Microseconds or plain factors, written by nvfp4-fit. */\n");
    for (int i = 0; i < COUNT; i++)
        printf("COEFFICIENT(%s, %.3g)\n", coefficients[i].name, *coefficients[i].value);
    return NVFP4_OK;
}

/* Trials from another card than the rest were fitted on should move only the terms that they alone have. */
static nvfp4_status choose_free(fitting *fit, const char *pattern)
{
    regex_t names;
    if (regcomp(&names, pattern, REG_EXTENDED | REG_NOSUB) != 0)
        return nv4_refuse("--only is \"%s\", which is not a regular expression", pattern);
    for (int i = 0; i < COUNT; i++)
        fit->is_free[i] = regexec(&names, coefficients[i].name, 0, NULL, 0) == 0;
    regfree(&names);
    return NVFP4_OK;
}

int main(int argc, char **argv)
{
    const char *only = NULL;
    double memory = 0;
    const nv4_flag flags[] = {
        {"--only", "REGEX", "Fit only the coefficients whose names match", .text = &only},
        {"--memory", "RATIO", "The card's memory rate over that of ARCH's usual card", .measure = &memory},
        {0},
    };
    const nv4_command command = {"Takes ARCH TRIALS.jsonl [HELD-OUT.jsonl], and prints coefficients.inc.", {flags}};
    fitting fit = {0};
    nv4_strings given = {0};
    nvfp4_status status = nv4_flags_parse(&command, argc, argv, &given);
    if (status == NVFP4_OK && given.count != 2 && given.count != 3)
        status = nv4_refuse("give an architecture and one or two files; see --help");
    if (status == NVFP4_OK)
        status = choose_free(&fit, only ? only : ".");
    if (status == NVFP4_OK)
        status = nv4_target_by_name(given.items[0], &fit.target);
    fit.target.bytes_per_us *= memory > 0 ? memory : 1;
    if (status == NVFP4_OK)
        status = fit_and_print(&fit, given.items[1], given.count == 3 ? given.items[2] : NULL);
    int exit_status = nv4_exit_status(status);
    nv4_strings_free(&given);
    free(fit.table);
    free_trials(&fit.set);
    free_trials(&fit.held_out);
    return nv4_close_output(exit_status);
}
