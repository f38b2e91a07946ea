#include "trials.h"

#include "cli/output.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static nvfp4_status find_problem(trial_set *set, const char *text, timed_problem **found)
{
    for (int i = 0; i < set->problem_count; i++) {
        *found = &set->problems[i];
        if (strcmp((*found)->text, text) == 0)
            return NVFP4_OK;
    }
    set->problems = nv4_needed(realloc(set->problems, (size_t)(set->problem_count + 1) * sizeof *set->problems));
    *found = &set->problems[set->problem_count++];
    **found = (timed_problem){.text = nv4_needed(strdup(text))};
    return nv4_problem_parse(text, &(*found)->problem);
}

/* The survey says how many clusters its card held. */
static void read_clusters(const json_object *counts, nv4_target *target)
{
    size_t length = json_object_is_type(counts, json_type_array) ? json_object_array_length(counts) : 0;
    for (size_t i = 0; i < length && i < (size_t)NV4_MAX_BLOCKS_PER_SM * NV4_MAX_CLUSTER; i++)
        target->resident_clusters[i / NV4_MAX_CLUSTER][i % NV4_MAX_CLUSTER + 1] =
            (short)json_object_get_int(json_object_array_get_idx(counts, i));
}

static nvfp4_status add_trial(trial_set *set, nv4_target *target, const json_object *json, const char *line)
{
    const char *text = json_object_get_string(json_object_object_get(json, "problem"));
    const char *pin = json_object_get_string(json_object_object_get(json, "variant"));
    if (!text || !pin)
        return nv4_fail(NVFP4_ERROR_IO, "this is not a line from nvfp4-tune --trials: %.60s", line);
    timed_variant timed = {.us = json_object_get_double(json_object_object_get(json, "us"))};
    if (timed.us <= 0)
        return NVFP4_OK;
    read_clusters(json_object_object_get(json, "resident_clusters"), target);
    timed_problem *problem = NULL;
    NV4_TRY(find_problem(set, text, &problem));
    if (nv4_variant_choose(&problem->problem, target, pin, &timed.variant) != NVFP4_OK)
        return NVFP4_OK;

    /* A finalist's second line is from another method, under more load, so it would skew the ranking. */
    for (int i = 0; i < problem->count; i++)
        if (problem->variants[i].variant.family == timed.variant.family &&
            memcmp(problem->variants[i].variant.knobs, timed.variant.knobs, sizeof timed.variant.knobs) == 0)
            return NVFP4_OK;
    problem->variants = nv4_needed(realloc(problem->variants, (size_t)(problem->count + 1) * sizeof timed));
    if (problem->count == 0 || timed.us < problem->best_us)
        problem->best_us = timed.us;
    problem->variants[problem->count++] = timed;
    set->variant_count++;
    return NVFP4_OK;
}

nvfp4_status read_trials(const char *path, nv4_target *target, trial_set *set)
{
    FILE *file = fopen(path, "r");
    if (!file)
        return nv4_fail(NVFP4_ERROR_IO, "cannot read %s: %s", path, strerror(errno));
    char *line NV4_FREED = NULL;
    size_t capacity = 0;
    nvfp4_status status = NVFP4_OK;
    while (status == NVFP4_OK && getline(&line, &capacity, file) > 0) {
        json_object *json = json_tokener_parse(line);
        status = add_trial(set, target, json, line);
        json_object_put(json);
    }
    fclose(file);
    if (status == NVFP4_OK && set->variant_count == 0)
        return nv4_fail(NVFP4_ERROR_IO, "%s holds no timed variant", path);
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
