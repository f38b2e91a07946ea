#include "fixture.h"

#include "base/arith.h"
#include "cache/commands.h"
#include "cache/shortcuts.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <utime.h>

const char nv4_tool_name[] = "cache_commands_test";

static const char *root;
static nv4_cache *cache;
static FILE *out;
static char *output;
static size_t output_size;

static void set_up(void)
{
    root = nv4_test_folder();
    cache = open_cache(root);
    out = open_memstream(&output, &output_size);
}

static void tear_down(void)
{
    nv4_cache_close(cache);
    fclose(out);
    free(output);
}

TestSuite(cache_commands, .init = set_up, .fini = tear_down);

/* What was printed since the last call. */
static const char *printed(void)
{
    fputc('\0', out);
    fflush(out);
    rewind(out);
    return output;
}

static const char *sample(const char *name)
{
    const char *samples = getenv("NVFP4_FORMAT_SAMPLES");
    if (!samples)
        cr_skip_test("NVFP4_FORMAT_SAMPLES does not name tests/unit/runtime/samples");
    return join(samples, name);
}

static const nv4_record_key untimed_key = {NULL, "sm_90a", "sm_80", "gemm:m=16,n=4096,k=7168,input=bf16"};

static void fill_like_the_samples(nv4_cache *to)
{
    store_cubin(to, 1);
    nv4_shortcut_store(to, (nv4_shortcut){cubin_key(100), cubin_key(1)});
    store_record(to, &h100_key, "family=gemv,tile=8", 23.412);
    store_record(to, &untimed_key, "family=tiled", 0);
}

static bool has_shortcut(const nv4_cache *in)
{
    nv4_hash key;
    return nv4_shortcut_find(in, cubin_key(100), &key) && nv4_hash_equal(key, cubin_key(1));
}

static void expect_same_file(const char *a, const char *b)
{
    nv4_text first = read_file(a);
    nv4_text second = read_file(b);
    cr_expect(first.length == second.length && memcmp(first.data, second.data, first.length) == 0, "%s", a);
    nv4_text_free(&first);
    nv4_text_free(&second);
}

/* The samples stand for users' caches. Add to them for a new format, and never change them. */
Test(cache_commands, format_1_is_still_read)
{
    nv4_cache *old;
    assert_ok(nv4_cache_open(sample("cache-1"), true, &test_log, &old));
    nv4_record record;
    cr_assert(nv4_record_find(old, &h100_key, &record));
    cr_expect_str_eq(record.variant, "family=gemv,tile=8");
    cr_expect_eq(record.microseconds, 23.412);
    cr_expect_str_eq(stored_variant(old, &untimed_key), "family=tiled");
    cr_expect(has_cubin(old, 1) && has_shortcut(old));
    nv4_cache_close(old);

    assert_ok(nv4_cache_merge(cache, sample("export-1.txt"), false, out));
    cr_expect_str_eq(stored_variant(cache, &h100_key), "family=gemv,tile=8");
    expect_contains(printed(), "merged 3 records");
    assert_ok(nv4_cache_export(cache, out));
    nv4_text original = read_file(sample("export-1.txt"));
    cr_expect_str_eq(printed(), original.data);
    nv4_text_free(&original);
}

Test(cache_commands, a_records_code_survives_merging_and_export)
{
    const char *between = nv4_test_folder();
    nv4_cache *first = open_cache(between);
    assert_ok(nv4_cache_merge(first, sample("export-1-code.txt"), false, out));
    nv4_cache_close(first);
    assert_ok(nv4_cache_merge(cache, between, false, out));
    printed();
    assert_ok(nv4_cache_export(cache, out));
    nv4_text original = read_file(sample("export-1-code.txt"));
    cr_expect_str_eq(printed(), original.data);
    nv4_text_free(&original);
}

Test(cache_commands, format_1_is_what_is_written)
{
    fill_like_the_samples(cache);
    expect_same_file(shelf_path(root, &nv4_cubin_shelf, cubin_key(1)),
                     shelf_path(sample("cache-1"), &nv4_cubin_shelf, cubin_key(1)));
    expect_same_file(shelf_path(root, &nv4_record_shelf, nv4_record_hash(&h100_key)),
                     shelf_path(sample("cache-1"), &nv4_record_shelf, nv4_record_hash(&h100_key)));
}

Test(cache_commands, list_shows_everything_and_export_only_what_was_timed)
{
    fill_like_the_samples(cache);
    assert_ok(nv4_cache_list(cache, false, out));
    const char *text = printed();
    expect_contains(text, "2 records, 1 kernel,");
    expect_contains(text, "family=tiled  untimed");
    expect_contains(text, "nvrtc     13.0");

    assert_ok(nv4_cache_list(cache, true, out));
    text = printed();
    expect_contains(text, "\"gpu\": null, \"target\": \"sm_90a\", \"features\": \"sm_80\", \"us\": null }");
    expect_contains(text, "\"us\": 23.412 },\n  { \"kind\": \"kernel\"");

    assert_ok(nv4_cache_export(cache, out));
    cr_expect_str_eq(printed(), "nvfp4-records 1\n\n[target=sm_90a features=sm_90a gpu=NVIDIA H100 80GB HBM3]\n"
                                "gemv:m=7168,k=16384,l=1  family=gemv,tile=8  23.412\n");
}

Test(cache_commands, verify_names_damage_and_changes_nothing)
{
    fill_like_the_samples(cache);
    assert_ok(nv4_cache_verify(cache, out));
    printed();
    const char *path = shelf_path(root, &nv4_cubin_shelf, cubin_key(1));
    cr_assert_eq(truncate(path, 150), 0);
    cr_expect_eq(nv4_cache_verify(cache, out), NVFP4_ERROR_IO);
    const char *text = printed();
    expect_contains(text, path + strlen(root) + 1);
    cr_expect_eq(access(path, F_OK), 0);

    assert_ok(nv4_cache_prune(cache, NULL, NULL, out));
    assert_ok(nv4_cache_verify(cache, out));

    nv4_cache *absent = open_cache(join(root, "typo"));
    cr_expect_eq(nv4_cache_verify(absent, out), NVFP4_ERROR_IO);
    cr_expect_eq(nv4_cache_export(absent, out), NVFP4_ERROR_IO);
    nv4_cache_close(absent);
}

static void set_age(const char *path, int days)
{
    time_t then = time(NULL) - (time_t)days * 86400;
    cr_assert_eq(utime(path, &(struct utimbuf){then, then}), 0);
}

Test(cache_commands, prune_removes_the_least_recently_used_kernels_and_nothing_else)
{
    fill_like_the_samples(cache);
    for (int i = 1; i <= 5; i++) {
        store_cubin(cache, i);
        set_age(shelf_path(root, &nv4_cubin_shelf, cubin_key(i)), 10 * i);
    }
    cr_assert(has_cubin(cache, 5));
    write_file(join(root, "kernels/.tmp-old"), "x", 1);
    set_age(join(root, "kernels/.tmp-old"), 1);
    write_file(join(root, "kernels/.tmp-in-use"), "x", 1);
    write_file(join(root, "kernels/notes.bin"), "x", 1);
    write_file(shelf_path(root, &nv4_cubin_shelf, cubin_key(9)), "NVFP4BIN\2\0\0\0", 12);

    const char *const bad[][2] = {{"-1", NULL}, {"", NULL}, {"5X", NULL}, {"1e3", NULL}, {"0", "30"}, {NULL, "d"}};
    for (int i = 0; i < NV4_COUNT(bad); i++)
        cr_expect_eq(nv4_cache_prune(cache, bad[i][0], bad[i][1], out), NVFP4_ERROR_INVALID_ARGUMENT);
    cr_expect_eq(count_files(join(root, "kernels")), 9);

    assert_ok(nv4_cache_prune(cache, NULL, "5w", out));
    cr_expect_not(has_cubin(cache, 4));
    cr_expect_eq(count_files(join(root, "kernels")), 7);
    assert_ok(nv4_cache_prune(cache, "0.7K", NULL, out));
    for (int i = 1; i <= 5; i++)
        cr_expect_eq(has_cubin(cache, i), i == 1 || i == 5);
    cr_expect(has_shortcut(cache));
    assert_ok(nv4_cache_prune(cache, "0", "0d", out));
    cr_expect_not(has_shortcut(cache));
    cr_expect_eq(count_files(join(root, "kernels")), 3);
    cr_expect_eq(count_files(join(root, "records")), 2);
}

Test(cache_commands, merge_keeps_the_faster_record_and_skips_damage)
{
    const char *from = nv4_test_folder();
    nv4_cache *source = open_cache(from);
    fill_like_the_samples(source);
    nv4_record_key h200_key = h100_key;
    h200_key.gpu = "NVIDIA H200";
    store_record(source, &h200_key, "family=slower", 30);
    store_cubin(source, 2);
    nv4_cache_close(source);
    cr_assert_eq(truncate(shelf_path(from, &nv4_cubin_shelf, cubin_key(2)), 0), 0);
    store_record(cache, &h100_key, "family=slower", 30);
    store_record(cache, &h200_key, "family=faster", 20);

    assert_ok(nv4_cache_merge(cache, from, false, out));
    cr_expect_str_eq(stored_variant(cache, &h100_key), "family=gemv,tile=8");
    cr_expect_str_eq(stored_variant(cache, &h200_key), "family=faster");
    cr_expect_str_eq(stored_variant(cache, &untimed_key), "family=tiled");
    cr_expect(has_cubin(cache, 1) && has_shortcut(cache));
    cr_expect_eq(count_files(join(root, "kernels")), 1);
    printed();
    assert_ok(nv4_cache_merge(cache, root, false, out));
    const char *text = printed();
    expect_contains(text, "merged 0 records and 0 kernels");

    cr_assert_eq(chmod(from, 0777), 0);
    cr_expect_eq(nv4_cache_merge(cache, from, false, out), NVFP4_ERROR_IO);
    assert_ok(nv4_cache_merge(cache, from, true, out));
}

Test(cache_commands, a_bad_export_is_refused_whole)
{
#define GOOD "nvfp4-records 1\n[target=t features=f gpu=g]\np v 1\n"
    const char *const cases[][2] = {{GOOD "q v\n", "line 4"},
                                    {GOOD "q v 1", "cut short"},
                                    {GOOD "q v 12.34", "cut short"},
                                    {GOOD "q v 12.", "cut short"},
                                    {GOOD "q v 12.345 code=12", "line 4"},
                                    {GOOD "q tile=1", "line 4"},
                                    {GOOD "q v untim", "line 4"},
                                    {GOOD "nvfp4-records 3\n", "format 3"},
                                    {"", "empty"}};
    const char *file = join(nv4_test_folder(), "records.txt");
    for (int i = 0; i < NV4_COUNT(cases); i++) {
        write_file(file, cases[i][0], strlen(cases[i][0]));
        cr_expect_neq(nv4_cache_merge(cache, file, false, out), NVFP4_OK);
        expect_contains(nvfp4_last_error(), cases[i][1]);
        expect_contains(nvfp4_last_error(), file);
    }
    cr_expect_eq(nv4_cache_merge(cache, join(root, "absent"), false, out), NVFP4_ERROR_IO);
    cr_expect_eq(count_files(root), 0);
}

Test(cache_commands, a_whole_last_line_needs_no_newline)
{
    const char *const endings[] = {"q v 12.345", "q v untimed", "q v 1 # edited in 2026",
                                   "q v 1\r",    "q v 1\n# 2",  "q v 1.5 code=01234567890123456789012345678901"};
    for (int i = 0; i < NV4_COUNT(endings); i++) {
        const char *folder = nv4_test_folder();
        char text[256];
        write_file(join(folder, "records.txt"), text, (size_t)sprintf(text, "\xEF\xBB\xBF" GOOD "%s", endings[i]));
        nv4_cache *fresh = open_cache(folder);
        assert_ok(nv4_cache_merge(fresh, join(folder, "records.txt"), false, out));
        cr_expect_str_eq(stored_variant(fresh, &(nv4_record_key){"g", "t", "f", "q"}), "v");
        nv4_cache_close(fresh);
    }
}
