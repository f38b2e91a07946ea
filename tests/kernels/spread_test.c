/* Every family, on a seeded spread. NVFP4_TEST_SEED draws another, NVFP4_TEST_ROUNDS a longer one, and
 * NVFP4_TEST_FAMILY names the only family to run. */
#include "spread.h"

#include <criterion/criterion.h>
#include <criterion/parameterized.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_FAMILIES = 32, SIMULATOR_ROUNDS = 6, GPU_ROUNDS = 8, GPU_OLDER_LEVEL_ROUNDS = 3 };

static long from_environment(const char *name, long otherwise)
{
    const char *text = getenv(name);
    return text && *text ? strtol(text, NULL, 10) : otherwise;
}

ParameterizedTestParameters(spread, family)
{
    static int indices[MAX_FAMILIES];
    const char *only = getenv("NVFP4_TEST_FAMILY");
    int count = 0;
    for (int index = 0; nv4_family_at(index); index++)
        if (!only || strcmp(only, nv4_family_at(index)->name) == 0)
            indices[count++] = index;
    return cr_make_param_array(int, indices, count);
}

ParameterizedTest(int *index, spread, family)
{
    nv4_coverage coverage = {.family = nv4_family_at(*index)};
    bool large = nv4_runs_large();
    nv4_batch batch = {0};
    const nv4_setting *setting;
    for (int at = 0; (setting = nv4_setting_at(at)); at++) {
        int rounds = large ? GPU_ROUNDS : SIMULATOR_ROUNDS;
        if (large && setting->features)
            rounds = GPU_OLDER_LEVEL_ROUNDS;
        nv4_spread spread = {.state = (uint64_t)(from_environment("NVFP4_TEST_SEED", 0) << 16 | *index << 8 | at),
                             .work = large ? 4e8 : 1e7,
                             .rounds = (int)from_environment("NVFP4_TEST_ROUNDS", rounds),
                             .complete = true};
        nv4_batch_add_spread(&batch, setting, &coverage, spread, large);
    }
    if (batch.count == 0)
        cr_skip_test("no device here runs the family %s", coverage.family->name);

    /* The assemble test fails on a value that no target allows. */
    nv4_text missing = {0};
    if (nv4_coverage_missing(&coverage, &missing))
        fprintf(stderr, "%s: these devices do not allow%s\n", coverage.family->name, missing.data);
    nv4_text_free(&missing);
    cr_expect_eq(nv4_batch_run(&batch, coverage.family->name), 0, "the family %s failed", coverage.family->name);
}
