/* The order of the search, and tuning inside a host's process. */
#include "api/internal.h"
#include "kernels/families.h"
#include "plant.h"
#include "support/device.h"
#include "support/host.h"
#include "tune/explorer.h"
#include "tune/search.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#define ASSERT_OK(call) cr_assert_eq(call, NVFP4_OK, "%s", nvfp4_last_error())

/* ---- The explorer, on made-up families whose estimate is blind to the best variant ---- */

enum { SIDE = 8, SPACE = SIDE * SIDE * SIDE };

static const nv4_family toys[] = {{.name = "near", .knob_count = 3}, {.name = "far", .knob_count = 3}};

static nv4_explorer toy_explorer(void)
{
    static nv4_candidate candidates[2 * SPACE];
    for (int i = 0; i < 2 * SPACE; i++)
        candidates[i] = (nv4_candidate){{&toys[i / SPACE], {i % SIDE, i / SIDE % SIDE, i / SIDE / SIDE % SIDE}},
                                        .estimate_us = (i < SPACE ? 10 : 100) + 0.1 * (i % SPACE)};
    nv4_explorer explorer = {0};
    ASSERT_OK(nv4_explorer_add(&explorer, 0, candidates, 2 * SPACE));
    return explorer;
}

static double toy_us(const nv4_variant *v)
{
    return (v->family == toys ? 10 : 100) + abs(v->knobs[0] - 5) + abs(v->knobs[1] - 2) + abs(v->knobs[2] - 7);
}

static void explore(nv4_explorer *explorer, const nv4_family *crashing)
{
    for (int entry; (entry = nv4_explorer_propose(explorer, false)) != NV4_NO_ENTRY;) {
        const nv4_variant *variant = &explorer->entries[entry].candidate.variant;
        cr_assert_eq(explorer->entries[entry].state, NV4_ENTRY_UNTRIED);
        nv4_explorer_pick(explorer, entry);
        if (variant->family == crashing)
            nv4_explorer_failed(explorer, entry, true);
        else
            nv4_explorer_timed(explorer, entry, toy_us(variant));
    }
}

static double winning_us(nv4_explorer *explorer)
{
    int leaders[NV4_MAX_LEADERS];
    cr_assert_eq(nv4_explorer_leaders(explorer, 0, 1.001, leaders), 1);
    double us = explorer->entries[leaders[0]].us;
    nv4_explorer_free(explorer);
    return us;
}

Test(explorer, climbs_to_the_best_and_samples_every_family)
{
    nv4_explorer explorer = toy_explorer();
    cr_assert_eq(nv4_explorer_propose_essential(&explorer), 0);
    explore(&explorer, NULL);
    cr_assert_lt(explorer.picked, SPACE / 2);
    cr_assert_eq(explorer.lanes[1].picked, 3);
    cr_assert_eq(nv4_explorer_propose_essential(&explorer), NV4_NO_ENTRY);
    cr_assert_eq(winning_us(&explorer), 10);
}

Test(explorer, exhaustive_tries_everything)
{
    nv4_explorer explorer = toy_explorer();
    explorer.exhaustive = true;
    explore(&explorer, NULL);
    cr_assert_eq(explorer.picked, 2 * SPACE);
    cr_assert_eq(winning_us(&explorer), 10);
}

Test(explorer, gives_up_a_family_that_only_crashes)
{
    nv4_explorer explorer = toy_explorer();
    explore(&explorer, &toys[0]);
    cr_assert_eq(explorer.lanes[0].picked, 3);
    cr_assert_eq(winning_us(&explorer), 100);
}

Test(search, only_an_early_one_token_product_needs_a_clear_gain)
{
    static const char *const texts[] = {"gemm:m=1,n=64,k=64,constant_weights=1", "gemm:m=1,n=64,k=64",
                                        "gemm:m=2,n=64,k=64,constant_weights=1",
                                        "moe:tokens=1,hidden=64,inter=64,experts=4,topk=2,constant_weights=1"};
    for (int i = 0; i < NV4_COUNT(texts); i++) {
        nvfp4_problem problem;
        ASSERT_OK(nv4_problem_parse(texts[i], &problem));
        cr_expect_eq(nv4_untuned_allowance(&problem), i == 0 ? 1.05 : 1, "%s", texts[i]);
    }
}

/* ---- nv4_tune, on the simulator ---- */

static bool gemv_is_unproven;
static const nv4_family *real_few_token; /* if set, the family skips a last token that is odd */

static nvfp4_status run_even_tokens(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher)
{
    nv4_call shortened = *call;
    shortened.tokens -= call->tokens % 2;
    return real_few_token->run(recipe, &shortened, launcher);
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names for a wrapped function */
const nv4_family *__real_nv4_family_at(int index);
const nv4_family *__wrap_nv4_family_at(int index);

const nv4_family *__wrap_nv4_family_at(int index)
{
    static nv4_family unproven;
    const nv4_family *family = __real_nv4_family_at(index);
    if (family && family == real_few_token) {
        static nv4_family careless;
        careless = *family;
        careless.run = run_even_tokens;
        return &careless;
    }
    if (!gemv_is_unproven || !family || strcmp(family->name, "gemv") != 0)
        return family;
    if (!unproven.name) {
        unproven = *family;
        unproven.unproven = true;
    }
    return &unproven;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static const nv4_sim *sim;
static nvfp4_context *context;
static nvfp4_problem problem;
static nv4_tune_result result;
static nv4_text warnings;

static void keep_warnings(void *user, nvfp4_log_level level, const char *message)
{
    if (level == NVFP4_LOG_WARNING)
        nv4_text_printf(user, "%s\n", message);
}

static void open_context(void)
{
    setenv("NVFP4_TEST_DEVICES", "sm_80", 1);
    sim = nv4_test_sim();
    sim->set_quiet(true);
    nvfp4_context_options options;
    nvfp4_context_options_init(&options);
    options.cache_dir = "";
    options.log = keep_warnings;
    options.log_user = &warnings;
    nv4_text_append(&warnings, "", 0);
    ASSERT_OK(nvfp4_context_create(&options, &context));
    ASSERT_OK(nv4_problem_parse("gemv:m=4,k=32", &problem));
}

static void close_context(void)
{
    nvfp4_context_destroy(context);
    nv4_text_free(&warnings);
}

TestSuite(tune, .init = open_context, .fini = close_context, .timeout = 150);

static nvfp4_status tune(const char *pin)
{
    return nv4_tune(nv4_context_jit(context), &problem, 0, pin, 0.001, &result);
}

static const char *recorded_family(void)
{
    nv4_jit *jit = nv4_context_jit(context);
    nv4_choice choice;
    nvfp4_status status = nv4_choice_find(jit, NV4_CHOICE_STORED, 0, &problem, nv4_jit_target(jit), &choice);
    return status == NVFP4_OK ? choice.variant.family->name : "none";
}

Test(tune, a_measured_plan_is_recorded_and_leaves_nothing_behind)
{
    nv4_sim_usage before = sim->usage();
    nvfp4_plan_options options;
    nvfp4_plan_options_init(&options);
    options.effort = NVFP4_EFFORT_MEASURE;
    options.budget_seconds = 0.001;
    nvfp4_plan *plan;
    ASSERT_OK(nvfp4_plan_create(context, &problem, &options, &plan));
    nvfp4_choice_info choice;
    nvfp4_choice_info_init(&choice);
    ASSERT_OK(nvfp4_plan_get_choice(plan, 0, &choice));
    cr_assert(choice.origin == NVFP4_ORIGIN_MEASURED && choice.microseconds > 0);
    cr_assert_str_neq(recorded_family(), "none");
    nvfp4_plan_destroy(plan);

    nv4_sim_usage after = sim->usage();
    cr_assert(after.allocations == before.allocations && after.streams == before.streams &&
              after.events == before.events && after.graphs == before.graphs);
    cr_assert_eq(after.modules - before.modules, NV4_RIG_KERNELS + 1);
    cr_assert_str_empty(warnings.data);
}

Test(tune, a_wrong_variant_loses_however_fast_it_is)
{
    sim->set_rewrite(nv4_plant, "wrong:nvfp4_gemv");
    ASSERT_OK(tune(NULL));
    cr_assert_str_neq(result.variant.family->name, "gemv");
    cr_assert_str_eq(recorded_family(), result.variant.family->name);
    cr_assert(result.wrong > 0 && result.untuned_us == 0);
    cr_assert(strstr(warnings.data, "rejected family=gemv"), "%s", warnings.data);
}

Test(tune, nothing_is_stored_if_every_variant_is_wrong)
{
    sim->set_rewrite(nv4_plant, "wrong:");
    cr_assert_eq(tune(NULL), NVFP4_ERROR_WRONG_RESULT);
    cr_assert(strstr(nvfp4_last_error(), "4 elements differ"), "%s", nvfp4_last_error());
    cr_assert_str_eq(recorded_family(), "none");
}

Test(tune, a_variant_that_is_wrong_only_at_a_ragged_count_is_rejected)
{
    real_few_token = &nv4_few_token_family;
    sim->set_free_memory(64 << 10);
    ASSERT_OK(nv4_problem_parse("gemm:m=16,n=16,k=64,input=fp16", &problem));
    cr_assert_eq(tune("family=few-token"), NVFP4_ERROR_WRONG_RESULT, "%s", nvfp4_last_error());
    cr_assert(strstr(nvfp4_last_error(), "16 elements differ"), "%s", nvfp4_last_error());
}

Test(tune, a_fault_names_its_variant)
{
    sim->set_rewrite(nv4_plant, "fault:nvfp4_gemv");
    cr_assert_eq(tune("family=gemv"), NVFP4_ERROR_DRIVER);
    cr_assert(strstr(nvfp4_last_error(), "variant family=gemv"), "%s", nvfp4_last_error());
    cr_assert_eq(sim->usage().allocations, 0);
}

Test(tune, an_unproven_family_never_runs_in_the_host)
{
    gemv_is_unproven = true;
    sim->set_rewrite(nv4_plant, "fault:nvfp4_gemv");
    cr_assert_eq(tune("family=gemv"), NVFP4_ERROR_UNSUPPORTED);
    cr_assert(strstr(nvfp4_last_error(), "nvfp4-tune"));
    sim->set_free_memory(16 << 10); /* few copies, since the other families are slow to simulate */
    ASSERT_OK(tune(NULL));
    cr_assert_str_neq(recorded_family(), "gemv");
}

Test(tune, little_memory_means_fewer_copies_and_none_an_error)
{
    sim->set_free_memory(1 << 10);
    cr_assert_eq(tune(NULL), NVFP4_ERROR_OUT_OF_MEMORY);
    cr_assert(strstr(nvfp4_last_error(), "KiB of GPU memory"), "%s", nvfp4_last_error());
    sim->set_free_memory(16 << 10);
    ASSERT_OK(tune("family=gemv"));
    cr_assert(strstr(warnings.data, "memory is short"), "%s", warnings.data);
    cr_assert_str_eq(recorded_family(), "none", "a pinned search is not recorded");
}

/* ---- The card's count of clusters ---- */

static int questions;

static CUresult only_one_cluster(int *clusters, CUfunction function, const CUlaunchConfig *config)
{
    *clusters = function && config->attrs->value.clusterDim.x > 2;
    questions++;
    return CUDA_SUCCESS;
}

/* The blocks that split K in the untuned choice, for a layer with too few tiles to fill the GPU. */
static int planned_split(const char *folder, nvfp4_effort effort)
{
    nvfp4_context_options options;
    nvfp4_context_options_init(&options);
    options.cache_dir = folder;
    options.effort = effort;
    ASSERT_OK(nvfp4_context_create(&options, &context));
    ASSERT_OK(nv4_problem_parse("gemm:m=64,n=1536,k=8192,input=bf16", &problem));
    nvfp4_plan *plan;
    ASSERT_OK(nvfp4_plan_create(context, &problem, NULL, &plan));
    nvfp4_choice_info choice;
    nvfp4_choice_info_init(&choice);
    ASSERT_OK(nvfp4_plan_get_choice(plan, 0, &choice));
    int split = (int)strtol(strstr(choice.variant, "split=") + strlen("split="), NULL, 10);
    nvfp4_plan_destroy(plan);
    nvfp4_context_destroy(context);
    cr_assert_eq(sim->usage().modules, 0);
    return split;
}

Test(clusters, a_cold_plan_asks_the_card_and_a_warm_one_does_not)
{
    setenv("NVFP4_TEST_DEVICES", "sm_90a:132", 1);
    sim = nv4_test_sim();
    cr_assert_gt(planned_split("", NVFP4_EFFORT_ESTIMATE), 2);
    sim->fail_call("cuOccupancyMaxActiveClusters", 2);
    cr_assert_gt(planned_split("", NVFP4_EFFORT_ESTIMATE), 2, "a card that will not say leaves the guess");
    cr_assert_not_null(sim->failed_call());

    const nv4_driver *driver;
    ASSERT_OK(nv4_driver_get(&driver));
    ((nv4_driver *)driver)->cuOccupancyMaxActiveClusters = only_one_cluster;
    const char *folder = nv4_test_folder();
    int split = planned_split(folder, NVFP4_EFFORT_ESTIMATE);
    cr_assert_leq(split, 2);
    long compiles = sim->compiles();
    cr_assert_eq(planned_split(folder, NVFP4_EFFORT_ESTIMATE), split);
    cr_assert_eq(planned_split(folder, NVFP4_EFFORT_CACHE_ONLY), split);
    cr_assert(questions == NV4_MAX_BLOCKS_PER_SM * (NV4_MAX_CLUSTER - 2) && sim->compiles() == compiles);
}
