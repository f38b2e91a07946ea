/* Which variant a plan takes, and what a filled cache serves. The families are those of toys.h. */
#include "fixture.h"
#include "toys.h"

#include "api/internal.h"
#include "cache/record_text.h"
#include "jit/source.h"
#include "kernels/variant.h"

#include <criterion/criterion.h>
#include <stdio.h>

#define PROBLEM "gemm:m=8,n=16,k=16"
#define SHIPPED_MICROSECONDS 2.5

static const nv4_sim *sim;
static const char *folder;

/* ---- Stand-ins for the shipped records, and for the machine's compilers ------------------------ */

static char shipped_text[2048];
const nv4_file nv4_shipped_record_files[] = {{"toys.txt", shipped_text}, {NULL, NULL}};

static bool hide_nvrtc, hide_nvjitlink;
static _Atomic int compilers_looked_for;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void *__real_dlopen(const char *file, int flags);
void *__wrap_dlopen(const char *file, int flags);

void *__wrap_dlopen(const char *file, int flags)
{
    bool nvrtc = file && strstr(file, "libnvrtc"), nvjitlink = file && strstr(file, "libnvJitLink");
    compilers_looked_for += nvrtc || nvjitlink;
    return __real_dlopen((nvrtc && hide_nvrtc) || (nvjitlink && hide_nvjitlink) ? "libhidden.so" : file, flags);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void vouch_for_code(nv4_record *record)
{
    static nv4_recipe recipe;
    nvfp4_problem problem;
    nv4_target target;
    nv4_variant variant;
    nv4_must(nv4_problem_parse(PROBLEM, &problem));
    nv4_must(nv4_target_by_name("sm_90a", &target));
    nv4_must(nv4_variant_choose(&problem, &target, record->variant, &variant));
    nv4_recipe_prepare(&problem, &target, &variant, &recipe);
    nv4_must(nv4_recipe_code(NULL, &recipe, record->code));
}

static void ship(const char *gpu, const char *variant)
{
    nv4_record_key key = {gpu, "sm_90a", "sm_90a", PROBLEM};
    nv4_record record = {.microseconds = SHIPPED_MICROSECONDS};
    snprintf(record.variant, sizeof record.variant, "%s", variant);
    if (strstr(variant, "novel"))
        vouch_for_code(&record);
    nv4_text text = {0};
    nv4_text_printf(&text, "%s", shipped_text);
    nv4_records_append_section(&text, &key);
    nv4_records_append_record(&text, &key, &record, 0, 0);
    nv4_text_copy_out(&text, shipped_text, sizeof shipped_text);
    nv4_text_free(&text);
}

/* ---- Planning in a context of its own, as a new process would ---------------------------------- */

typedef struct request {
    const char *problem, *pin, *arch;
    nvfp4_effort effort;
    nvfp4_compiler compiler;
    int device;
} request;

typedef struct answer {
    nvfp4_status status;
    char variant[NV4_VARIANT_TEXT_CAPACITY]; /* of the last bucket */
    nvfp4_origin origin;
    double microseconds;
    uint64_t compiles;
} answer;

static nvfp4_context *context_for(request asked)
{
    nvfp4_context_options options = nv4_options_for(folder);
    options.arch = asked.arch;
    options.compiler = asked.compiler;
    options.effort = asked.effort;
    options.device = asked.device;
    return nv4_open_context(options);
}

static answer plan_anew(request asked)
{
    nvfp4_context *context = context_for(asked);
    nvfp4_plan *plan;
    answer got = {.status = nv4_try_plan(context, asked.problem ? asked.problem : PROBLEM, asked.pin,
                                         NVFP4_EFFORT_DEFAULT, &plan)};
    if (plan) {
        nvfp4_choice_info choice = nv4_choice_of(plan, nvfp4_plan_choice_count(plan) - 1);
        snprintf(got.variant, sizeof got.variant, "%s", choice.variant);
        got.origin = choice.origin;
        got.microseconds = choice.microseconds;
    }
    got.compiles = nv4_info_of(context).compiles;
    nvfp4_plan_destroy(plan);
    nvfp4_context_destroy(context);
    return got;
}

#define PLAN(...) plan_anew((request){__VA_ARGS__})
#define OFFLINE .arch = "sm_90a"
#define CACHE_ONLY .effort = NVFP4_EFFORT_CACHE_ONLY
#define USUAL .device = 0

#define EXPECT_PLAN(planned, text, from, compiled)                                       \
    do {                                                                                 \
        answer seen = (planned);                                                         \
        ASSERT_OK(seen.status);                                                          \
        cr_expect_str_eq(seen.variant, text, "the variant is %s", seen.variant);         \
        cr_expect_eq(seen.origin, NVFP4_ORIGIN_##from, "the origin is %d", seen.origin); \
        cr_expect_eq(seen.compiles, compiled, "%d compiles", (int)seen.compiles);        \
    } while (0)

static void ship_for_this_gpu(const char *variant)
{
    nvfp4_context *context = context_for((request){USUAL});
    ship(nv4_info_of(context).device_name, variant);
    nvfp4_context_destroy(context);
}

static void store_timed_for(const char *text, const char *variant)
{
    nvfp4_context *context = context_for((request){USUAL});
    nvfp4_problem problem;
    nv4_choice choice;
    nvfp4_origin origin;
    nv4_must(nv4_problem_parse(text, &problem));
    nv4_must(nv4_context_choose(context, &problem, variant, &choice, &origin));
    choice.microseconds = 1.5;
    nv4_must(nv4_choice_store(nv4_context_jit(context), &problem, &choice));
    nvfp4_context_destroy(context);
}

static void store_timed(const char *variant)
{
    store_timed_for(PROBLEM, variant);
}

static void set_up(void)
{
    sim = nv4_simulate("sm_90a:4,sm_90a:6,sm_80");
    folder = nv4_test_folder();
    nv4_text header = {0};
    nv4_records_append_header(&header);
    nv4_text_copy_out(&header, shipped_text, sizeof shipped_text);
    nv4_text_free(&header);
}

TestSuite(choosing, .init = set_up);

Test(choosing, prefers_a_pin_then_stored_then_shipped_then_the_cost_model)
{
    ship("Another GPU", "family=plain,width=1");
    EXPECT_PLAN(PLAN(USUAL), "family=plain,width=4", COST_MODEL, 1);
    ship_for_this_gpu("family=plain,width=3");
    EXPECT_PLAN(PLAN(USUAL), "family=plain,width=3", SHIPPED_RECORD, 1);
    cr_expect_eq(PLAN(USUAL).microseconds, SHIPPED_MICROSECONDS);
    store_timed("width=2");
    EXPECT_PLAN(PLAN(USUAL), "family=plain,width=2", STORED_RECORD, 1);
    EXPECT_PLAN(PLAN(.pin = "WIDTH = 1"), "family=plain,width=1", PINNED, 1);
    EXPECT_PLAN(PLAN(.pin = " "), "family=plain,width=2", STORED_RECORD, 0);
    EXPECT_PLAN(PLAN(.effort = NVFP4_EFFORT_MEASURE), "family=plain,width=2", STORED_RECORD, 0);
}

static char *spill_from_width(const char *ptx, void *narrowest)
{
    const char *width = ptx;
    for (int value = 0; value < 3; value++) /* a toy's third value */
        width = strstr(width, "value, ") + strlen("value, ");
    nv4_text text = {0};
    nv4_text_printf(&text, "%s%s", ptx, *width >= *(const char *)narrowest ? NV4_SIM_SPILLS : "");
    return text.data;
}

Test(choosing, passes_over_an_untuned_choice_that_spills)
{
    sim->set_rewrite(spill_from_width, "3");
    EXPECT_PLAN(PLAN(USUAL), "family=plain,width=2", COST_MODEL, 3);
    EXPECT_PLAN(PLAN(USUAL), "family=plain,width=2", COST_MODEL, 0);
    EXPECT_PLAN(PLAN(CACHE_ONLY), "family=plain,width=2", COST_MODEL, 0);
    EXPECT_PLAN(PLAN(.pin = "width=4"), "family=plain,width=4", PINNED, 0);
    sim->set_rewrite(spill_from_width, "1");
    EXPECT_PLAN(PLAN(.problem = "gemm:m=8,n=32,k=16"), "family=plain,width=4", COST_MODEL, 4);
}

Test(choosing, an_option_that_leaves_the_main_loop_alone_borrows_the_plain_record)
{
    const char *flagged = PROBLEM ",residual=1";
    ship_for_this_gpu("family=plain,width=3");
    EXPECT_PLAN(PLAN(.problem = flagged), "family=plain,width=3", SHIPPED_RECORD, 1);
    store_timed("width=2");
    EXPECT_PLAN(PLAN(.problem = flagged), "family=plain,width=2", STORED_RECORD, 1);
    cr_expect_eq(PLAN(.problem = flagged).microseconds, 0);
    EXPECT_PLAN(PLAN(.problem = PROBLEM ",bias=1"), "family=plain,width=4", COST_MODEL, 1);
}

Test(choosing, an_early_start_borrows_only_with_many_tokens)
{
    store_timed_for("gemm:m=64,n=16,k=16", "width=2");
    store_timed_for("gemm:m=96,n=16,k=16", "width=2");
    cr_expect_eq(PLAN(.problem = "gemm:m=64,n=16,k=16,constant_weights=1").origin, NVFP4_ORIGIN_COST_MODEL);
    cr_expect_eq(PLAN(.problem = "gemm:m=96,n=16,k=16,constant_weights=1").origin, NVFP4_ORIGIN_STORED_RECORD);
}

Test(choosing, a_warm_plan_opens_no_compiler_and_skips_the_cost_model)
{
    cr_assert_eq(PLAN(.problem = "gemm:m=1..16,n=16,k=16").compiles, 3);
    compilers_looked_for = 0;
    nv4_toy_estimates = 0;
    EXPECT_PLAN(PLAN(.problem = "gemm:m=1..16,n=16,k=16"), "family=plain,width=4", COST_MODEL, 0);
    cr_expect_eq(compilers_looked_for, 0);
    cr_expect_eq(nv4_toy_estimates, 3, "one for each bucket's record, and not %ld", nv4_toy_estimates);
}

Test(choosing, an_untimed_choice_lapses_with_its_kernels)
{
    EXPECT_PLAN(PLAN(OFFLINE, .compiler = NVFP4_COMPILER_NVJITLINK), "family=plain,width=3", COST_MODEL, 1);
    EXPECT_PLAN(PLAN(USUAL), "family=plain,width=3", COST_MODEL, 0);
    nv4_toy_revision++;
    EXPECT_PLAN(PLAN(USUAL), "family=plain,width=4", COST_MODEL, 1);
}

Test(choosing, a_pin_leaves_no_trace_in_other_plans)
{
    EXPECT_PLAN(PLAN(OFFLINE, .pin = "width=1"), "family=plain,width=1", PINNED, 1);
    EXPECT_PLAN(PLAN(CACHE_ONLY, .pin = "width=1"), "family=plain,width=1", PINNED, 0);
    EXPECT_PLAN(PLAN(USUAL), "family=plain,width=4", COST_MODEL, 1);
}

Test(choosing, a_pin_applies_to_each_bucket)
{
    EXPECT_PLAN(PLAN(.problem = "gemm:m=2..32,n=16,k=16", .pin = "width=2"), "family=plain,width=2", PINNED, 3);
    EXPECT_INVALID(PLAN(.problem = "gemm:m=1..32,n=16,k=16", .pin = "width=2").status, "for calls with m up to 1: ");
    cr_expect(strstr(nvfp4_last_error(), "width must be at most m"));
}

Test(choosing, a_miss_gives_the_command_that_fills_it)
{
    char command[512];
    snprintf(command, sizeof command, "run: nvfp4-tune gemm:m=1..9,n=16,k=16 --variant 'width = 1' --cache-dir ");
    EXPECT_ERROR(PLAN(CACHE_ONLY, .problem = "gemm:m=1..9,n=16,k=16", .pin = "width = 1").status,
                 NVFP4_ERROR_CACHE_MISS, command);
    cr_expect(strstr(nvfp4_last_error(), folder));
    folder = "/nonexistent/it's here";
    EXPECT_ERROR(PLAN(CACHE_ONLY, OFFLINE).status, NVFP4_ERROR_CACHE_MISS,
                 "nvfp4-tune " PROBLEM " --arch sm_90a --cache-dir '/nonexistent/it'\\''s here'");
    cr_expect_eq(sim->compiles(), 0);
}

Test(choosing, an_offline_fill_serves_every_gpu_of_the_architecture)
{
    const char *range = "gemm:m=1..16,n=16,k=16";
    EXPECT_PLAN(PLAN(OFFLINE, .problem = range), "family=plain,width=4", COST_MODEL, 3);
    compilers_looked_for = 0;
    for (int device = 0; device < 2; device++) {
        EXPECT_PLAN(PLAN(CACHE_ONLY, .problem = range, .device = device), "family=plain,width=4", COST_MODEL, 0);
        EXPECT_PLAN(PLAN(.problem = range, .device = device), "family=plain,width=4", COST_MODEL, 0);
    }
    cr_expect_eq(compilers_looked_for, 0);
    cr_expect_eq(PLAN(CACHE_ONLY, .problem = range, .device = 2).status, NVFP4_ERROR_CACHE_MISS);
}

Test(choosing, an_offline_fill_holds_each_models_shipped_winner)
{
    ship("Another GPU", "family=plain,width=1");
    ship("A third GPU", "family=retired,width=1");
    EXPECT_PLAN(PLAN(OFFLINE), "family=plain,width=1", SHIPPED_RECORD, 1);
    EXPECT_PLAN(PLAN(CACHE_ONLY), "family=plain,width=1", COST_MODEL, 0);

    /* A record that the fill knew nothing of must not cause a miss. */
    ship_for_this_gpu("family=plain,width=2");
    EXPECT_PLAN(PLAN(CACHE_ONLY), "family=plain,width=1", COST_MODEL, 0);
    EXPECT_PLAN(PLAN(OFFLINE), "family=plain,width=1", SHIPPED_RECORD, 1);
    EXPECT_PLAN(PLAN(CACHE_ONLY), "family=plain,width=2", SHIPPED_RECORD, 0);
    EXPECT_PLAN(PLAN(USUAL), "family=plain,width=2", SHIPPED_RECORD, 1);
}

Test(choosing, a_host_with_only_the_driver_takes_what_is_cached)
{
    EXPECT_PLAN(PLAN(OFFLINE), "family=plain,width=4", COST_MODEL, 1);
    store_timed("width=2");
    hide_nvrtc = hide_nvjitlink = true;
    EXPECT_PLAN(PLAN(USUAL), "family=plain,width=4", COST_MODEL, 0);
    EXPECT_ERROR(PLAN(.problem = "gemm:m=8,n=32,k=16").status, NVFP4_ERROR_NO_COMPILER, "nvJitLink");
}

Test(choosing, without_nvrtc_takes_a_variant_that_needs_none)
{
    ship_for_this_gpu("family=plain,width=4");
    hide_nvrtc = true;
    EXPECT_PLAN(PLAN(USUAL), "family=plain,width=3", COST_MODEL, 1);
    EXPECT_PLAN(PLAN(USUAL), "family=plain,width=3", COST_MODEL, 0);
    EXPECT_PLAN(PLAN(CACHE_ONLY), "family=plain,width=3", COST_MODEL, 0);
    EXPECT_ERROR(PLAN(.pin = "width=4").status, NVFP4_ERROR_NO_COMPILER, "NVRTC");
}

Test(choosing, selecting_nvjitlink_narrows_only_that_context)
{
    EXPECT_PLAN(PLAN(.compiler = NVFP4_COMPILER_NVJITLINK), "family=plain,width=3", COST_MODEL, 1);
    EXPECT_INVALID(PLAN(.compiler = NVFP4_COMPILER_NVJITLINK, .pin = "width=4").status, "needs NVRTC");
    EXPECT_PLAN(PLAN(USUAL), "family=plain,width=4", COST_MODEL, 1);
}

Test(choosing, a_selected_compiler_is_not_served_the_others_cubin)
{
    EXPECT_PLAN(PLAN(.compiler = NVFP4_COMPILER_NVJITLINK, .pin = "width=1"), "family=plain,width=1", PINNED, 1);
    EXPECT_PLAN(PLAN(.compiler = NVFP4_COMPILER_NVRTC, .pin = "width=1"), "family=plain,width=1", PINNED, 1);
    compilers_looked_for = 0;
    EXPECT_PLAN(PLAN(.compiler = NVFP4_COMPILER_NVRTC, .pin = "width=1"), "family=plain,width=1", PINNED, 0);
    EXPECT_PLAN(PLAN(.pin = "width=1"), "family=plain,width=1", PINNED, 0);
    cr_expect_eq(compilers_looked_for, 0);
}

Test(choosing, an_unproven_family_needs_a_pin_or_this_models_record)
{
    ship("Another GPU", "family=novel,width=1");
    EXPECT_PLAN(PLAN(OFFLINE), "family=plain,width=4", COST_MODEL, 2);
    EXPECT_PLAN(PLAN(OFFLINE, .pin = "family=novel"), "family=novel,width=4", PINNED, 1);
    EXPECT_PLAN(PLAN(CACHE_ONLY), "family=plain,width=4", COST_MODEL, 0);
    store_timed("family=novel,width=2");
    EXPECT_PLAN(PLAN(USUAL), "family=novel,width=2", STORED_RECORD, 1);
    nv4_toy_revision++;
    EXPECT_PLAN(PLAN(USUAL), "family=plain,width=4", COST_MODEL, 1);
}

Test(choosing, the_support_query_compiles_and_loads_nothing)
{
    nvfp4_context *context = context_for((request){USUAL});
    nvfp4_problem problem;
    nv4_must(nv4_problem_parse("gemm:m=1..64,n=16,k=16", &problem));
    sim->reset_calls();
    compilers_looked_for = 0;
    ASSERT_OK(nvfp4_supported(context, &problem, NULL));
    nv4_must(nv4_problem_parse("gemv:m=16,k=16", &problem));
    EXPECT_ERROR(nvfp4_supported(context, &problem, NULL), NVFP4_ERROR_UNSUPPORTED, "it takes only a GEMM");
    cr_expect_eq(sim->calls(NULL) + compilers_looked_for, 0);
    nvfp4_context_destroy(context);
}
