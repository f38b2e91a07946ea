#include "batch.h"

#include "base/arith.h"
#include "support/host.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SETTINGS = 24, GPU_SETTINGS_PER_FAMILY = 2 };

typedef struct nv4_batch_entry {
    nv4_case test;
    char *problem, *pin;
} entry;

static int list_settings(nv4_setting *settings)
{
    static const struct {
        const char *name;
        int arch;
    } older[] = {{"sm_80", 80}, {"sm_89", 89}};
    int count = 0;
    for (int i = 0; i < nv4_test_device_count(); i++)
        settings[count++] = (nv4_setting){nv4_test_device_at(i), NULL, nv4_test_device_at(i)->target};
    for (int level = 0; level < NV4_COUNT(older); level++) {
        const nv4_test_device *newer = NULL;
        bool present = false;
        for (int i = nv4_test_device_count() - 1; i >= 0; i--) {
            present |= nv4_test_device_at(i)->target.arch == older[level].arch;
            if (nv4_test_device_at(i)->target.arch > older[level].arch)
                newer = nv4_test_device_at(i);
        }
        if (present || !newer)
            continue;
        settings[count] = (nv4_setting){newer, older[level].name, newer->target};
        if (nv4_target_restrict(&settings[count++].target, older[level].name) != NVFP4_OK)
            nv4_test_abort("%s", nvfp4_last_error());
    }
    return count;
}

const nv4_setting *nv4_setting_at(int index)
{
    static nv4_setting settings[MAX_SETTINGS];
    static int count;
    if (count == 0)
        count = list_settings(settings);
    return index < count ? &settings[index] : NULL;
}

bool nv4_runs_large(void)
{
    return !nv4_test_sim() || nv4_test_switch("NVFP4_TEST_LARGE");
}

nvfp4_problem nv4_parsed(const char *text)
{
    nvfp4_problem problem;
    if (nv4_problem_parse(text, &problem) != NVFP4_OK)
        nv4_test_abort("%s: %s", text, nvfp4_last_error());
    return problem;
}

int nv4_family_variants(const nv4_family *family, const nvfp4_problem *problem, const nv4_target *target,
                        nv4_candidate **candidates)
{
    int64_t buckets[NV4_MAX_BUCKETS];
    nvfp4_problem exact;
    char pin[NV4_VARIANT_TEXT_CAPACITY];
    snprintf(pin, sizeof pin, "family=%s", family->name);
    int count = 0;
    *candidates = NULL;
    for (int bucket = nv4_problem_buckets(problem, buckets) - 1; bucket >= 0; bucket--) {
        nv4_problem_with_tokens(problem, buckets[bucket], &exact);
        if (family->takes(&exact, target))
            return 0;
        if (!*candidates && nv4_variant_list(&exact, target, pin, true, candidates, &count) != NVFP4_OK)
            return 0;
        int kept = 0;
        for (int i = 0; i < count; i++)
            if (!family->check(&exact, target, (*candidates)[i].variant.knobs))
                (*candidates)[kept++] = (*candidates)[i];
        count = kept;
    }
    return count;
}

void nv4_batch_add(nv4_batch *batch, const nv4_setting *setting, nv4_case test)
{
    batch->entries = realloc(batch->entries, (size_t)nv4_round_up(batch->count + 1, 256) * sizeof(entry));
    if (!batch->entries)
        nv4_test_abort("out of memory");
    entry *added = &batch->entries[batch->count++];
    *added = (entry){test, strdup(test.problem), strdup(test.pin ? test.pin : "")};
    added->test.device = setting->device;
    added->test.features = setting->features;
    added->test.problem = added->problem;
    added->test.pin = test.pin ? added->pin : NULL;
}

void nv4_batch_add_if_legal(nv4_batch *batch, const nv4_setting *setting, nv4_case test)
{
    nvfp4_problem problem = nv4_parsed(test.problem);
    nv4_variant variant;
    if (nv4_variant_choose(&problem, &setting->target, test.pin, &variant) == NVFP4_OK)
        nv4_batch_add(batch, setting, test);
}

/* False if the family has no such knob. */
static bool pin_largest(const nv4_candidate *candidates, int count, const char *word, char *pin)
{
    const nv4_family *family = candidates->variant.family;
    for (int knob = 0; knob < family->knob_count; knob++) {
        if (!strstr(family->knobs[knob].name, word))
            continue;
        const nv4_variant *largest = &candidates->variant;
        for (int i = 1; i < count; i++)
            if (candidates[i].variant.knobs[knob] > largest->knobs[knob])
                largest = &candidates[i].variant;
        nv4_variant_format(largest, pin);
        return true;
    }
    return false;
}

void nv4_batch_add_largest(nv4_batch *batch, nv4_case test, const char *word)
{
    nvfp4_problem problem = nv4_parsed(test.problem);
    char pin[NV4_VARIANT_TEXT_CAPACITY];
    test.pin = pin;
    bool taken = false;
    int most = nv4_test_sim() ? MAX_SETTINGS : GPU_SETTINGS_PER_FAMILY;
    const nv4_family *family;
    for (int index = 0; (family = nv4_family_at(index)); index++) {
        snprintf(pin, sizeof pin, "family=%s", family->name);
        const nv4_setting *setting;
        for (int at = 0, used = 0; used < most && (setting = nv4_setting_at(at)); at++) {
            nv4_candidate *candidates;
            int count = nv4_family_variants(family, &problem, &setting->target, &candidates);
            if (count > 0 && (!word || pin_largest(candidates, count, word, pin)))
                nv4_batch_add(batch, setting, test);
            used += count > 0;
            taken |= count > 0;
            free(candidates);
        }
    }
    if (!taken) {
        fprintf(stderr, "FAILED: no family takes %s\n", test.problem);
        batch->refused++;
    }
}

void nv4_batch_add_families(nv4_batch *batch, nv4_case test)
{
    nv4_batch_add_largest(batch, test, NULL);
}

typedef struct progress {
    const nv4_batch *batch;
    atomic_int failures;
} progress;

static bool continues(const nv4_batch *batch, int64_t index)
{
    if (index == 0 || index == batch->count)
        return false;
    const entry *a = &batch->entries[index - 1];
    const entry *b = &batch->entries[index];
    return a->test.device == b->test.device && a->test.features == b->test.features &&
           a->test.compiler == b->test.compiler && strcmp(a->problem, b->problem) == 0 && strcmp(a->pin, b->pin) == 0;
}

static void run_from(void *user, int64_t index)
{
    progress *state = user;
    if (continues(state->batch, index))
        return;
    bool passed;
    do
        passed = nv4_case_check(&state->batch->entries[index].test);
    while (passed && continues(state->batch, ++index));
    state->failures += !passed;
}

int nv4_batch_run(nv4_batch *batch, const char *title)
{
    progress state = {batch, batch->refused};
    if (nv4_test_sim())
        nv4_test_sim()->set_quiet(true);
    nv4_test_parallel(batch->count, run_from, &state);
    fprintf(stderr, "%s: %d cases, %d failed\n", title, batch->count, state.failures);
    for (int i = 0; i < batch->count; i++) {
        free(batch->entries[i].problem);
        free(batch->entries[i].pin);
    }
    free(batch->entries);
    *batch = (nv4_batch){0};
    return state.failures;
}
