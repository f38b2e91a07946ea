/* Where kernels and choices come from, on the simulated GPU. */
#include "jit/parallel.h"
#include "toy.h"

#include "base/arith.h"
#include "cache/shortcuts.h"
#include "jit/choice.h"
#include "jit/source.h"
#include "kernels/variant.h"
#include "sim/sim.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const nv4_sim *sim;
static const char *root;
static nv4_jit *jit;

static void reopen(const char *arch, nvfp4_compiler compiler)
{
    nv4_jit_destroy(jit);
    jit = open_jit(arch, root, compiler);
}

static void set_up(void)
{
    unsetenv("NVFP4_COMPILER_PATH");
    sim = nv4_sim_load();
    cr_assert(sim && sim->set_devices("sm_90a"));
    sim->set_quiet(true);
    root = nv4_test_folder();
    reopen(NULL, NVFP4_COMPILER_AUTO);
}

static void tear_down(void)
{
    nv4_jit_destroy(jit);
    cr_expect(sim->usage().modules == 0 && sim->usage().contexts == 0);
}

TestSuite(jit, .init = set_up, .fini = tear_down, .timeout = 60);

static nvfp4_status load(const nv4_recipe *recipe, nv4_load_mode mode)
{
    nv4_program *program;
    nvfp4_status status = nv4_program_create(jit, recipe, mode, &program);
    nv4_program_destroy(program);
    return status;
}

#define expect_counts(from_memory, from_disk, compiled)                                                                \
    do {                                                                                                               \
        nv4_jit_counters n = nv4_jit_get_counters(jit);                                                                \
        cr_expect(n.memory_hits == (from_memory) && n.disk_hits == (from_disk) && n.compiles == (compiled),            \
                  "%d memory hits, %d disk hits, %d compiles", (int)n.memory_hits, (int)n.disk_hits, (int)n.compiles); \
    } while (0)

static int cubins_on_disk(void)
{
    return count_files(join(root, "kernels"));
}

Test(jit, memory_then_disk_then_the_compiler)
{
    cr_expect_eq(load(toy_recipe(jit, 1), NV4_LOAD_CACHE_ONLY), NVFP4_ERROR_CACHE_MISS);
    assert_ok(load(toy_recipe(jit, 1), NV4_LOAD_COMPILE));
    assert_ok(load(toy_recipe(jit, 1), NV4_LOAD_CACHE_ONLY));
    expect_counts(1, 0, 1);
    cr_expect_eq(sim->usage().modules, 1);
    reopen(NULL, NVFP4_COMPILER_AUTO);
    assert_ok(load(toy_recipe(jit, 1), NV4_LOAD_COMPILE));
    expect_counts(0, 1, 0);
    cr_expect_eq(sim->compiles(), 1);
}

Test(jit, a_cache_filled_with_no_gpu_serves_one)
{
    reopen("sm_90a", NVFP4_COMPILER_AUTO);
    sim->reset_calls();
    nv4_program *program;
    assert_ok(nv4_program_create(jit, toy_recipe(jit, 1), NV4_LOAD_COMPILE, &program));
    cr_expect_eq(nv4_program_run(program, &(nv4_call){0}, NULL), NVFP4_ERROR_NO_DEVICE);
    nv4_program_destroy(program);
    cr_expect_eq(sim->calls(NULL), 0);
    reopen(NULL, NVFP4_COMPILER_AUTO);
    assert_ok(load(toy_recipe(jit, 1), NV4_LOAD_CACHE_ONLY));
}

Test(jit, whatever_alters_the_code_misses)
{
    reopen("sm_90a", NVFP4_COMPILER_AUTO);
    assert_ok(load(toy_recipe(jit, 1), NV4_LOAD_COMPILE));
    reopen("sm_90a", NVFP4_COMPILER_AUTO);
    nv4_recipe *changed;
#define EXPECT_MISS(change)       \
    changed = toy_recipe(jit, 1); \
    change;                       \
    cr_expect_eq(load(changed, NV4_LOAD_CACHE_ONLY), NVFP4_ERROR_CACHE_MISS, #change)
    EXPECT_MISS(changed->kernels->name = "other");
    EXPECT_MISS(nv4_set_number(&changed->kernels->values, "value", 2));
    EXPECT_MISS(changed->kernels->threads = 2);
    EXPECT_MISS(changed->kernels->min_blocks = 2);
    EXPECT_MISS(changed->kernels->cluster = 2);
    EXPECT_MISS(changed->kernels->shared_bytes = 16);
    EXPECT_MISS(changed->kernels->param_bytes = 16);
    EXPECT_MISS(changed->kernels->needs_nvrtc = true);
    EXPECT_MISS(changed->target.name[5] = '\0');
    EXPECT_MISS(changed->kernels->template_path = "idle.ptx");
    EXPECT_MISS(changed->target.features = 80);
    changed = toy_recipe(jit, 1);
    nv4_set_word(&changed->kernels->values, "value", "1");
    cr_expect_eq(load(changed, NV4_LOAD_CACHE_ONLY), NVFP4_ERROR_INTERNAL, "a word must not find a number's kernel");
    changed = toy_recipe(jit, 1);
    nv4_set_ambient(&changed->kernels->values, "unused", 1);
    assert_ok(load(changed, NV4_LOAD_CACHE_ONLY));
    toy_comment[3] = 'b';
    reopen("sm_90a", NVFP4_COMPILER_AUTO);
    cr_expect_eq(load(toy_recipe(jit, 1), NV4_LOAD_CACHE_ONLY), NVFP4_ERROR_CACHE_MISS);
}

Test(jit, a_warm_cache_saves_rendering_and_a_damaged_shortcut_costs_only_that)
{
    assert_ok(load(toy_recipe(jit, 1), NV4_LOAD_COMPILE));
    nv4_hash inputs;
    assert_ok(nv4_inputs_hash(nv4_templates_hash(), toy_recipe(jit, 1)->kernels, nv4_jit_target(jit), &inputs));
    const char *path = shelf_path(root, &nv4_shortcut_shelf, inputs);
    nv4_text good = read_file(path);
    for (size_t at = 0; at < good.length; at++) {
        good.data[at] ^= 1;
        write_file(path, good.data, good.length);
        good.data[at] ^= 1;
        toy_renders = 0;
        for (int pass = 0; pass < 2; pass++) {
            reopen(NULL, NVFP4_COMPILER_AUTO);
            assert_ok(load(toy_recipe(jit, 1), NV4_LOAD_COMPILE));
        }
        cr_assert_eq(toy_renders, 1);
    }
    cr_expect(sim->compiles() == 1 && warnings == 0);
    nv4_text_free(&good);
}

Test(jit, a_selected_compiler_takes_the_others_cubin_only_when_cache_only)
{
    assert_ok(load(toy_recipe(jit, 1), NV4_LOAD_COMPILE));
    reopen(NULL, NVFP4_COMPILER_NVRTC);
    assert_ok(load(toy_recipe(jit, 1), NV4_LOAD_CACHE_ONLY));
    reopen(NULL, NVFP4_COMPILER_NVRTC);
    assert_ok(load(toy_recipe(jit, 1), NV4_LOAD_COMPILE));
    expect_counts(0, 0, 1);
    reopen(NULL, NVFP4_COMPILER_AUTO);
    assert_ok(load(toy_recipe(jit, 1), NV4_LOAD_COMPILE));
    expect_counts(0, 1, 0);
    cr_expect(nv4_jit_has_nvrtc(jit));
    reopen(NULL, NVFP4_COMPILER_NVJITLINK);
    cr_expect_not(nv4_jit_has_nvrtc(jit));
    cr_expect_eq(load(toy_recipe(jit, 3), NV4_LOAD_COMPILE), NVFP4_ERROR_UNSUPPORTED);
}

static void replace_the_cubin_with_nonsense(void)
{
    DIR *listing = opendir(join(root, "kernels"));
    cr_assert(listing);
    for (const struct dirent *file; (file = readdir(listing));) {
        nv4_cached_cubin cubin;
        if (nv4_cubin_read(nv4_jit_cache(jit), file->d_name, &cubin) == NV4_FILE_GOOD) {
            memset(cubin.bytes, 'x', cubin.size);
            cr_expect(nv4_cubin_store(nv4_jit_cache(jit), &cubin));
            free(cubin.bytes);
        }
    }
    closedir(listing);
}

Test(jit, a_cubin_that_the_driver_rejects_is_rebuilt)
{
    assert_ok(load(toy_recipe(jit, 1), NV4_LOAD_COMPILE));
    replace_the_cubin_with_nonsense();
    reopen(NULL, NVFP4_COMPILER_AUTO);
    cr_expect_eq(load(toy_recipe(jit, 1), NV4_LOAD_CACHE_ONLY), NVFP4_ERROR_CACHE_MISS);
    expect_contains(nvfp4_last_error(), "rejects a cached cubin");
    assert_ok(load(toy_recipe(jit, 1), NV4_LOAD_COMPILE));
    expect_counts(0, 0, 1);
    reopen(NULL, NVFP4_COMPILER_AUTO);
    assert_ok(load(toy_recipe(jit, 1), NV4_LOAD_CACHE_ONLY));
}

Test(jit, an_old_driver_is_not_given_large_parameters)
{
    nv4_recipe *large = toy_recipe(jit, 1), *small = toy_recipe(jit, 2);
    large->kernels->param_bytes = NV4_SMALL_PARAM_BYTES + 128;
    small->kernels->param_bytes = NV4_SMALL_PARAM_BYTES;
    assert_ok(load(large, NV4_LOAD_COMPILE));
    assert_ok(load(small, NV4_LOAD_COMPILE));
    nv4_driver *driver = (nv4_driver *)nv4_jit_device(jit)->driver;
    driver->version = 12000;
    assert_ok(load(small, NV4_LOAD_CACHE_ONLY));
    cr_expect_eq(load(large, NV4_LOAD_CACHE_ONLY), NVFP4_ERROR_UNSUPPORTED);
    expect_contains(nvfp4_last_error(), "driver 530 or later, or split the list");
    driver->version = 12010;
    assert_ok(load(large, NV4_LOAD_CACHE_ONLY));
}

Test(jit, blackwell_maps_over_small_tensors_lose_bit_85)
{
    nv4_jit_destroy(jit);
    cr_assert(sim->set_devices("sm_100a"));
    jit = open_jit(NULL, root, NVFP4_COMPILER_AUTO);
    nv4_program *program;
    assert_ok(nv4_program_create(jit, toy_recipe(jit, 1), NV4_LOAD_COMPILE, &program));
    /* Two rows span the stride and one row more. */
    for (uint64_t spanned = (128 << 10) - 16; spanned <= 128 << 10; spanned += 16) {
        const nv4_tensor_view view = {.base = (void *)256,
                                      .element_bytes = 2,
                                      .rank = 2,
                                      .sizes = {32, 2},
                                      .strides = {spanned - 64},
                                      .box = {32, 2}};
        nv4_tensor_map map;
        assert_ok(nv4_program_encode(program, &view, &map));
        uint64_t words[2];
        memcpy(words, &map, sizeof words);
        cr_expect_eq(words[1] >> 21 & 1, spanned == 128 << 10, "%d bytes", (int)spanned);
    }
    nv4_program_destroy(program);
}

Test(jit, only_the_trial_that_is_kept_remains)
{
    nv4_program *programs[4];
    const nv4_program_request requests[] = {{toy_recipe(jit, 1), &programs[0]},
                                            {toy_recipe(jit, 2), &programs[1]},
                                            {toy_recipe(jit, 2), &programs[2]},
                                            {toy_recipe(jit, 3), &programs[3]}};
    assert_ok(nv4_program_create_many(jit, requests, NV4_COUNT(requests), NV4_LOAD_TRIAL));
    cr_expect_eq(sim->usage().modules, 3);
    cr_expect_eq(count_files(root), 0);
    nv4_program_keep(programs[1]);
    for (int i = 0; i < NV4_COUNT(requests); i++)
        nv4_program_destroy(programs[i]);
    cr_expect_eq(sim->usage().modules, 1);
    cr_expect_eq(cubins_on_disk(), 1);
    assert_ok(load(toy_recipe(jit, 2), NV4_LOAD_COMPILE));
    expect_counts(2, 0, 3);
}

Test(jit, requests_fail_one_by_one_and_the_first_failure_is_told)
{
    nv4_recipe *broken = toy_recipe(jit, 2), *later = toy_recipe(jit, 3);
    broken->kernels[broken->kernel_count] = broken->kernels[0];
    broken->kernels[broken->kernel_count++].template_path = "absent.ptx";
    later->kernels[0].template_path = "missing.ptx";
    nv4_program *programs[3];
    const nv4_program_request requests[] = {
        {broken, &programs[0]}, {later, &programs[1]}, {toy_recipe(jit, 1), &programs[2]}};
    cr_expect_neq(nv4_program_create_many(jit, requests, NV4_COUNT(requests), NV4_LOAD_TRIAL), NVFP4_OK);
    expect_contains(nvfp4_last_error(), "absent.ptx");
    cr_expect(!programs[0] && !programs[1] && programs[2]);
    cr_expect_eq(sim->usage().modules, 1);
    nv4_program_destroy(programs[2]);
}

/* Logging a compile returns only once two threads are at it. */
static void meet(void *arrivals, nvfp4_log_level level, const char *message)
{
    (void)level;
    if (strncmp(message, "compiled ", strlen("compiled ")) != 0)
        return;
    atomic_fetch_add((atomic_int *)arrivals, 1);
    while (atomic_load((atomic_int *)arrivals) < 2)
        usleep(1000);
}

Test(jit, requests_are_served_by_several_threads)
{
    if (nv4_usable_cores() < 2)
        cr_skip_test("needs two cores");
    atomic_int arrivals = 0;
    nvfp4_context_options options;
    nvfp4_context_options_init(&options);
    options.cache_dir = "";
    options.log = meet;
    options.log_user = &arrivals;
    nv4_jit *own;
    assert_ok(nv4_jit_create(&options, &own));
    nv4_program *programs[2];
    const nv4_program_request requests[] = {{toy_recipe(own, 1), &programs[0]}, {toy_recipe(own, 2), &programs[1]}};
    assert_ok(nv4_program_create_many(own, requests, NV4_COUNT(requests), NV4_LOAD_COMPILE));
    cr_expect_eq(arrivals, 2);
    nv4_program_destroy(programs[0]);
    nv4_program_destroy(programs[1]);
    nv4_jit_destroy(own);
}

static void *load_all_values(void *failures)
{
    for (int value = 1; value <= 3; value++)
        if (load(toy_recipe(jit, value), NV4_LOAD_COMPILE) != NVFP4_OK)
            atomic_fetch_add((atomic_int *)failures, 1);
    return NULL;
}

Test(jit, sixteen_threads_compile_each_kernel_once)
{
    atomic_int failures = 0;
    pthread_t threads[16];
    for (int i = 0; i < NV4_COUNT(threads); i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, load_all_values, &failures), 0);
    for (int i = 0; i < NV4_COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    cr_expect_eq(failures, 0);
    expect_counts(45, 0, 3);
}

static int fill_as_a_rank(const char *folder)
{
    jit = open_jit("sm_90a", folder, NVFP4_COMPILER_AUTO);
    atomic_int failures = 0;
    load_all_values(&failures);
    return failures + warnings;
}

Test(jit, sixteen_processes_start_on_one_empty_cache)
{
    pid_t ranks[16];
    for (int i = 0; i < NV4_COUNT(ranks); i++)
        ranks[i] = start_child(fill_as_a_rank, root);
    for (int i = 0; i < NV4_COUNT(ranks); i++)
        cr_expect_eq(wait_for_child(ranks[i]), 0);
    cr_expect_eq(cubins_on_disk(), 3);
    for (int value = 1; value <= 3; value++)
        assert_ok(load(toy_recipe(jit, value), NV4_LOAD_CACHE_ONLY));
}

Test(jit, an_unwritable_cache_runs_from_memory_with_one_warning)
{
    write_file(join(root, "file"), "", 0);
    root = join(root, "file/cache");
    reopen(NULL, NVFP4_COMPILER_AUTO);
    for (int i = 0; i < 4; i++)
        assert_ok(load(toy_recipe(jit, 1 + i % 2), NV4_LOAD_COMPILE));
    expect_counts(2, 0, 2);
    cr_expect_eq(warnings, 1);
}

/* ---- Choices ----------------------------------------------------------------------------------- */

static void store(const nv4_family *family, int value, double microseconds)
{
    const nvfp4_problem problem = toy_problem();
    assert_ok(nv4_choice_store(jit, &problem, &(nv4_choice){{family, {value}}, microseconds}));
}

/* The variant's value, or 0 for a miss. */
static int found(nv4_choice_source source)
{
    const nvfp4_problem problem = toy_problem();
    nv4_choice choice;
    nvfp4_status status = nv4_choice_find(jit, source, 0, &problem, nv4_jit_target(jit), &choice);
    cr_assert(status == NVFP4_OK || status == NVFP4_ERROR_CACHE_MISS);
    return status == NVFP4_OK ? choice.variant.knobs[0] : 0;
}

Test(jit, an_untimed_choice_serves_the_architecture_and_a_timed_one_the_model)
{
    store(&toy_family, 1, 4.5);
    reopen("sm_90a", NVFP4_COMPILER_AUTO);
    cr_expect_eq(found(NV4_CHOICE_STORED), 0);
    store(&toy_family, 2, 0);
    reopen("sm_80", NVFP4_COMPILER_AUTO);
    cr_expect_eq(found(NV4_CHOICE_UNTIMED), 0);
    reopen(NULL, NVFP4_COMPILER_AUTO);
    cr_expect_eq(found(NV4_CHOICE_STORED), 1);
    cr_expect_eq(found(NV4_CHOICE_UNTIMED), 2);
}

Test(jit, an_unproven_family_needs_a_timed_record)
{
    store(&risky_family, 1, 0);
    cr_expect_eq(found(NV4_CHOICE_UNTIMED), 0);
    store(&risky_family, 1, 4.5);
    cr_expect_eq(found(NV4_CHOICE_STORED), 1);
}

static void upgrade(void)
{
    toy_comment[3]++;
    reopen(NULL, NVFP4_COMPILER_AUTO);
}

Test(jit, a_proven_record_outlives_its_code)
{
    store(&toy_family, 2, 4.5);
    upgrade();
    cr_expect_eq(found(NV4_CHOICE_STORED), 2);
    cr_expect_eq(warnings, 0);
}

Test(jit, an_unproven_record_vouches_only_for_the_code_that_was_checked)
{
    assert_ok(load(toy_recipe(jit, 2), NV4_LOAD_COMPILE));
    store(&risky_family, 2, 4.5);
    reopen(NULL, NVFP4_COMPILER_AUTO);
    toy_renders = 0;
    cr_expect_eq(found(NV4_CHOICE_STORED), 2);
    cr_expect_eq(toy_renders, 0);

    upgrade();
    cr_expect_eq(found(NV4_CHOICE_STORED), 0);
    expect_contains(last_warning, "its code has changed since it was checked; run nvfp4-tune");
    cr_expect_eq(count_files(join(root, "records")), 1);

    store(&risky_family, 2, 4.5);
    cr_expect_eq(found(NV4_CHOICE_STORED), 2);
    cr_expect_eq(count_files(join(root, "records")), 2);
}

Test(jit, a_record_that_is_not_legal_is_logged_and_kept)
{
    store(&toy_family, 3, 4.5);
    reopen(NULL, NVFP4_COMPILER_NVJITLINK);
    cr_expect_eq(found(NV4_CHOICE_STORED), 0);
    expect_contains(last_warning, "value 3 needs NVRTC");
    cr_expect_eq(count_files(join(root, "records")), 1);
    store(&toy_family, 1, 6);
    cr_expect_eq(found(NV4_CHOICE_STORED), 1);
    cr_expect_eq(count_files(join(root, "records")), 2);

    const nv4_family retired = {.name = "retired"};
    store(&retired, 0, 1);
    cr_expect_eq(found(NV4_CHOICE_STORED), 0);
    expect_contains(last_warning, "family=retired");
}
