/* Listing and pinning, over made-up families: this file's table stands in for the library's. */
#include "base/arith.h"
#include "kernels/params.h"
#include "kernels/variant.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

static const int tiles[] = {32, 8, 16}, unrolls[] = {1, 2, 4}, stage_counts[] = {2, 3};
static const nv4_knob plain_knobs[] = {{"tile", tiles, 3}, {"unroll", unrolls, 3}};
static const nv4_knob staged_knobs[] = {{"tile", tiles, 3}, {"stages", stage_counts, 2}};

static const char *takes_short_k(const nvfp4_problem *problem, const nv4_target *target)
{
    (void)target;
    return problem->k > 1024 ? "K must be at most 1024" : NULL;
}

static const char *takes_hopper(const nvfp4_problem *problem, const nv4_target *target)
{
    (void)problem;
    return target->arch < 90 ? "it needs sm_90a" : NULL;
}

static const char *check_knobs(const nvfp4_problem *problem, const nv4_target *target, const int *knobs)
{
    (void)target;
    if (knobs[1] * 16 > problem->k)
        return "the second knob must fit K";
    if (problem->tokens * knobs[1] > 1 << 20)
        return "there are too many tokens";
    return knobs[0] > problem->rows ? "tile must be at most the rows" : NULL;
}

/* The tile makes no difference, so there are ties. */
static double estimate(const nvfp4_problem *problem, const nv4_target *target, const int *knobs)
{
    (void)problem;
    (void)target;
    return 12.0 / knobs[1];
}

static void prepare(nv4_recipe *recipe)
{
    recipe->kernel_count += 1;
}

static const nv4_family families[] = {
    {"plain", plain_knobs, 2, false, NVFP4_COMPUTE_EXACT, takes_short_k, check_knobs, estimate, prepare, NULL},
    {"staged", staged_knobs, 2, false, NVFP4_COMPUTE_EXACT, takes_hopper, check_knobs, estimate, prepare, NULL},
    {"novel", plain_knobs, 2, true, NVFP4_COMPUTE_EXACT, takes_hopper, check_knobs, estimate, prepare, NULL},
};

const nv4_family *nv4_family_at(int index)
{
    return index < NV4_COUNT(families) ? &families[index] : NULL;
}

static const nv4_target ampere = {.name = "sm_80", .arch = 80}, hopper = {.name = "sm_90a", .arch = 90};
static const nvfp4_problem roomy = {.rows = 64, .k = 256}, tight = {.rows = 16, .k = 16};

static void expect_choice(const nv4_target *target, const char *pin, const char *expected)
{
    nv4_variant variant;
    char text[NV4_VARIANT_TEXT_CAPACITY];
    cr_assert_eq(nv4_variant_choose(&roomy, target, pin, &variant), NVFP4_OK, "%s", nvfp4_last_error());
    nv4_variant_format(&variant, text);
    cr_expect_str_eq(text, expected);
}

static void expect_refusal(const nvfp4_problem *problem, const nv4_target *target, const char *pin, nvfp4_status status,
                           const char *words)
{
    nv4_variant variant;
    cr_expect_eq(nv4_variant_choose(problem, target, pin, &variant), status, "%s", pin ? pin : "no pin");
    cr_expect(strstr(nvfp4_last_error(), words), "\"%s\" is not in: %s", words, nvfp4_last_error());
}

static int count_listed(const char *pin, bool unproven)
{
    nv4_candidate *candidates;
    int count;
    cr_assert_eq(nv4_variant_list(&roomy, &hopper, pin, unproven, &candidates, &count), NVFP4_OK);
    free(candidates);
    return count;
}

Test(variant, lists_cheapest_first_and_ties_in_table_order)
{
    static const char *const expected[] = {
        "family=plain,tile=32,unroll=4",  "family=plain,tile=8,unroll=4",  "family=plain,tile=16,unroll=4",
        "family=staged,tile=32,stages=3", "family=staged,tile=8,stages=3", "family=staged,tile=16,stages=3",
        "family=plain,tile=32,unroll=2",  "family=plain,tile=8,unroll=2",  "family=plain,tile=16,unroll=2",
        "family=staged,tile=32,stages=2",
    };
    nv4_candidate *candidates;
    int count;
    cr_assert_eq(nv4_variant_list(&roomy, &hopper, NULL, false, &candidates, &count), NVFP4_OK);
    cr_assert_eq(count, 15);
    for (int i = 0; i < NV4_COUNT(expected); i++) {
        char text[NV4_VARIANT_TEXT_CAPACITY];
        nv4_variant_format(&candidates[i].variant, text);
        cr_expect_str_eq(text, expected[i]);
        expect_choice(&hopper, text, text);
    }
    free(candidates);
    expect_choice(&hopper, NULL, expected[0]);
}

Test(variant, a_pin_ignores_case_and_spaces_and_implies_its_families)
{
    expect_choice(&hopper, " Tile = 8 ,\tUNROLL=2, ", "family=plain,tile=8,unroll=2");
    expect_choice(&hopper, "stages=2", "family=staged,tile=32,stages=2");
    cr_expect_eq(count_listed("tile=8", false), 5);
    cr_expect_eq(count_listed("", false), 15);
}

Test(variant, an_unproven_family_must_be_asked_for)
{
    cr_expect_eq(count_listed("unroll=1", false), 3);
    cr_expect_eq(count_listed("unroll=1", true), 6);
    expect_choice(&hopper, "family=novel", "family=novel,tile=32,unroll=4");
    const nvfp4_problem long_k = {.rows = 64, .k = 2048};
    expect_refusal(&long_k, &hopper, "unroll=1", NVFP4_ERROR_UNSUPPORTED, "family novel: it has never run");
}

Test(variant, malformed_pins_say_what_is_accepted)
{
    static const char *const cases[][2] = {
        {"family=fast", "unknown family \"fast\"; the families are plain, staged, novel"},
        {"tiles=8", "unknown knob \"tiles\"; family plain has tile, unroll; family staged has tile, stages"},
        {"family=plain,stages=2", "stages is a knob of another family; family plain has tile, unroll"},
        {"unroll=1,stages=2", "no one family has all of these knobs"},
        {"tile=12", "tile is 12; in family plain it must be one of 32, 8, 16"},
        {"tile=8x", "tile is \"8x\"; it must be a whole number"},
        {"tile=4294967304", "it must be a whole number"},
        {"tile=", "it must be a whole number"},
        {"tile", "\"tile\" has no value"},
        {"tile=8,tile=16", "tile is given twice"},
        {"family=plain,family=staged", "family is given twice"},
    };
    for (int i = 0; i < NV4_COUNT(cases); i++)
        expect_refusal(&roomy, &hopper, cases[i][0], NVFP4_ERROR_INVALID_ARGUMENT, cases[i][1]);
    char endless[4096] = {0};
    memset(endless, 'a', sizeof endless - 1);
    expect_refusal(&roomy, &hopper, endless, NVFP4_ERROR_INVALID_ARGUMENT, "limit of 255 bytes");
}

Test(variant, an_illegal_pin_is_blamed_on_its_own_knob)
{
    /* Two of the three combinations with this tile fail first on the other knob. */
    expect_refusal(&tight, &hopper, "tile=32", NVFP4_ERROR_INVALID_ARGUMENT,
                   "tile must be at most the rows. The nearest legal one is family=plain,tile=8,unroll=1");
}

Test(variant, says_why_each_family_declines)
{
    expect_refusal(&roomy, &ampere, "family=staged", NVFP4_ERROR_UNSUPPORTED,
                   "on sm_80; family staged: it needs sm_90a");
    expect_refusal(&tight, &hopper, "family=staged", NVFP4_ERROR_UNSUPPORTED, "the second knob must fit K");
    const nvfp4_problem long_k = {.rows = 64, .k = 2048};
    expect_refusal(&long_k, &ampere, NULL, NVFP4_ERROR_UNSUPPORTED,
                   "family plain: K must be at most 1024; family staged: it needs sm_90a");
}

Test(variant, a_problem_that_is_too_large_is_blamed_on_its_size)
{
    /* Two combinations in three fail first on their unroll, as they would at any size. */
    const nvfp4_problem huge = {.tokens = 1 << 24, .rows = 16, .k = 16};
    expect_refusal(&huge, &ampere, NULL, NVFP4_ERROR_UNSUPPORTED, "family plain: there are too many tokens");
    expect_refusal(&huge, &ampere, "tile=8", NVFP4_ERROR_UNSUPPORTED, "family plain: there are too many tokens");
}

Test(variant, a_recipe_starts_zeroed)
{
    static nv4_recipe recipe;
    memset(&recipe, 0xFF, sizeof recipe);
    nv4_recipe_prepare(&roomy, &hopper, &(nv4_variant){&families[0], {8, 2}}, &recipe);
    cr_expect_eq(recipe.kernel_count, 1);
    cr_expect_eq(recipe.workspace_bytes, 0);
    cr_expect_eq(recipe.problem.k, roomy.k);
    cr_expect_eq(recipe.variant.knobs[1], 2);
}

static void expect_too_large(const nv4_kernel_spec *kernel)
{
    nv4_text body = {0};
    cr_expect_eq(nv4_kernel_render(kernel, &(nv4_target){.arch = 90}, &body), NVFP4_ERROR_INTERNAL);
    cr_expect_not_null(strstr(nvfp4_last_error(), "does not fit in a recipe"), "%s", nvfp4_last_error());
}

Test(recipe, too_many_kernels_or_bound_fields_fail)
{
    static nv4_recipe recipe;
    for (int i = 0; i < NV4_MAX_KERNELS; i++)
        cr_expect_not(nv4_add_kernel(&recipe, "fits", "gemv.ptx")->values.overflowed);
    expect_too_large(nv4_add_kernel(&recipe, "extra", "gemv.ptx"));
    cr_expect_eq(recipe.kernel_count, NV4_MAX_KERNELS);

    for (int i = 0; i <= NV4_MAX_PATCHES; i++)
        nv4_bind_workspace(recipe.kernels, recipe.kernels->ready, 0);
    expect_too_large(recipe.kernels);
}
