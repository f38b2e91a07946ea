#include "trials.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static nvfp4_status out_of_memory(void)
{
    return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of memory for the trials");
}

/* The tuner writes these lines itself, and nothing in the three values that we need is escaped. */
static char *value_of(char *line, const char *quoted_key)
{
    char *key = strstr(line, quoted_key);
    return key ? key + strlen(quoted_key) + strspn(key + strlen(quoted_key), ": \"") : NULL;
}

static nvfp4_status find_problem(trial_set *set, const char *text, timed_problem **found)
{
    for (int i = 0; i < set->problem_count; i++) {
        *found = &set->problems[i];
        if (strcmp((*found)->text, text) == 0)
            return NVFP4_OK;
    }
    timed_problem *problems = realloc(set->problems, (size_t)(set->problem_count + 1) * sizeof *problems);
    if (!problems)
        return out_of_memory();
    set->problems = problems;
    *found = &problems[set->problem_count++];
    **found = (timed_problem){.text = strdup(text)};
    return (*found)->text ? nv4_problem_parse(text, &(*found)->problem) : out_of_memory();
}

static nvfp4_status add_line(trial_set *set, const nv4_target *target, char *line)
{
    char *text = value_of(line, "\"problem\""), *pin = value_of(line, "\"variant\""), *us = value_of(line, "\"us\"");
    if (!text || !pin)
        return nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT, "this is not a line from nvfp4-tune --trials: %.60s", line);
    timed_variant timed = {.us = us ? strtod(us, NULL) : 0};
    if (timed.us <= 0)
        return NVFP4_OK;
    text[strcspn(text, "\"")] = pin[strcspn(pin, "\"")] = '\0';
    timed_problem *problem = NULL;
    NV4_TRY(find_problem(set, text, &problem));
    if (nv4_variant_choose(&problem->problem, target, pin, &timed.variant) != NVFP4_OK)
        return NVFP4_OK;

    /* A finalist's second line is from another method, under more load, so it would skew the ranking. */
    for (int i = 0; i < problem->count; i++)
        if (problem->variants[i].variant.family == timed.variant.family &&
            memcmp(problem->variants[i].variant.knobs, timed.variant.knobs, sizeof timed.variant.knobs) == 0)
            return NVFP4_OK;
    timed_variant *variants = realloc(problem->variants, (size_t)(problem->count + 1) * sizeof *variants);
    if (!variants)
        return out_of_memory();
    problem->variants = variants;
    if (problem->count == 0 || timed.us < problem->best_us)
        problem->best_us = timed.us;
    variants[problem->count++] = timed;
    set->variant_count++;
    return NVFP4_OK;
}

nvfp4_status read_trials(const char *path, const nv4_target *target, trial_set *set)
{
    FILE *file = fopen(path, "r");
    if (!file)
        return nv4_fail(NVFP4_ERROR_IO, "cannot read %s: %s", path, strerror(errno));
    char *line = NULL;
    size_t capacity = 0;
    nvfp4_status status = NVFP4_OK;
    while (status == NVFP4_OK && getline(&line, &capacity, file) > 0)
        status = add_line(set, target, line);
    free(line);
    fclose(file);
    if (status == NVFP4_OK && set->variant_count == 0)
        return nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT, "%s holds no timed variant", path);
    return status;
}

void free_trials(trial_set *set)
{
    for (int i = 0; i < set->problem_count; i++) {
        free(set->problems[i].text);
        free(set->problems[i].variants);
    }
    free(set->problems);
}
