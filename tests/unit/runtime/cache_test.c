/* The cache's folder and formats, on a healthy machine. */
#include "fixture.h"

#include "base/arith.h"
#include "cache/record_text.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static void expect_folder(const char *given, const char *expected)
{
    nv4_cache *cache = open_cache(given);
    const char *folder = nv4_cache_folder(cache);
    cr_expect_str_eq(folder ? folder : "memory", expected);
    nv4_cache_close(cache);
}

Test(cache, the_folder_comes_from_the_option_then_the_environment)
{
    setenv("HOME", "/home/u", 1);
    setenv("XDG_CACHE_HOME", "/xdg", 1);
    setenv("NVFP4_CACHE_DIR", "/named", 1);
    expect_folder("/given", "/given");
    expect_folder("", "memory");
    expect_folder(NULL, "/named");
    setenv("NVFP4_CACHE_DIR", "", 1);
    expect_folder(NULL, "/xdg/nvfp4");
    setenv("XDG_CACHE_HOME", "relative", 1);
    expect_folder(NULL, "/home/u/.cache/nvfp4");
    cr_assert_eq(chdir("/usr"), 0);
    expect_folder("here", "/usr/here");
}

Test(cache, the_folder_is_private_and_made_at_the_first_write)
{
    umask(0);
    const char *root = nv4_test_folder();
    nv4_cache *cache = open_cache(join(root, "a/b"));
    cr_expect_not(has_cubin(cache, 1));
    cr_expect_eq(count_files(root), 0);
    cr_assert(store_cubin(cache, 1));
    cr_expect(has_cubin(cache, 1));
    struct stat facts;
    cr_assert_eq(stat(join(root, "a/b"), &facts), 0);
    cr_expect_eq(facts.st_mode & 0777, 0700);
    cr_expect_eq(warnings, 0);
    nv4_cache_close(cache);
}

Test(cache, a_moved_folder_hits)
{
    const char *root = nv4_test_folder();
    nv4_cache *cache = open_cache(join(root, "old"));
    store_cubin(cache, 1);
    store_record(cache, &h100_key, "family=a", 2.5);
    nv4_cache_close(cache);
    cr_assert_eq(rename(join(root, "old"), join(root, "new")), 0);
    cache = open_cache(join(root, "new"));
    cr_expect(has_cubin(cache, 1));
    cr_expect_str_eq(stored_variant(cache, &h100_key), "family=a");
    nv4_cache_close(cache);
}

Test(cache, every_part_of_a_record_key_counts)
{
    const char *const folders[] = {nv4_test_folder(), ""};
    for (int f = 0; f < NV4_COUNT(folders); f++) {
        nv4_cache *cache = open_cache(folders[f]);
        nv4_record_key others[] = {h100_key, h100_key, h100_key, h100_key, h100_key};
        others[0].gpu = "NVIDIA H200";
        others[1].gpu = NULL;
        others[2].target = "sm_100a";
        others[3].features = "sm_80";
        others[4].problem = "gemv:m=7168,k=16384,l=2";
        store_record(cache, &h100_key, "family=first", 9);
        store_record(cache, &h100_key, "family=a", 12.5);
        for (int i = 0; i < NV4_COUNT(others); i++) {
            cr_expect_str_eq(stored_variant(cache, &others[i]), "");
            store_record(cache, &others[i], "family=b", 0);
            cr_expect_str_eq(stored_variant(cache, &others[i]), "family=b");
        }
        cr_expect_str_eq(stored_variant(cache, &h100_key), "family=a");
        nv4_cache_close(cache);
    }
    cr_expect_eq(warnings, 0);
}

Test(cache, memory_holds_many_records)
{
    nv4_cache *cache = open_cache("");
    char problem[32];
    nv4_record_key key = h100_key;
    key.problem = problem;
    for (int pass = 0; pass < 2; pass++)
        for (int i = 0; i < 10000; i++) {
            snprintf(problem, sizeof problem, "gemv:m=%d", i);
            if (pass == 0)
                store_record(cache, &key, problem, 1);
            else if (strcmp(stored_variant(cache, &key), problem) != 0)
                cr_assert_fail("lost %s", problem);
        }
    nv4_cache_close(cache);
}

Test(cache, a_record_that_would_not_read_back_is_refused)
{
    const char *root = nv4_test_folder();
    nv4_cache *cache = open_cache(root);
    const nv4_record bad[] = {
        {"two words", 1, ""}, {"", 1, ""}, {"a=1", -1, ""}, {"a=1", 1e300, ""}, {"a=1", 1, "abc"}};
    for (int i = 0; i < NV4_COUNT(bad); i++)
        cr_expect_eq(nv4_record_store(cache, &h100_key, &bad[i]), NVFP4_ERROR_INVALID_ARGUMENT);
    cr_expect_eq(count_files(root), 0);
    nv4_cache_close(cache);
}

Test(cache, decimal_commas_change_no_record)
{
    if (!setlocale(LC_ALL, "de_DE.UTF-8"))
        cr_skip_test("the locale de_DE.UTF-8 is not installed");
    const char *root = nv4_test_folder();
    nv4_cache *cache = open_cache(root);
    store_record(cache, &h100_key, "family=a", 1234.5);
    nv4_text text = read_file(shelf_path(root, &nv4_record_shelf, nv4_record_hash(&h100_key)));
    expect_contains(text.data, "  1234.500\n");
    nv4_record record;
    cr_assert(nv4_record_find(cache, &h100_key, &record));
    cr_expect_eq(record.microseconds, 1234.5);
    nv4_text_free(&text);
    nv4_cache_close(cache);
}

Test(cache, shipped_records_are_found_by_gpu_or_in_turn)
{
    static const nv4_file files[] = {
        {"a.txt", "# A comment\r\nnvfp4-records 1\r\n[target=sm_90a features=sm_90a gpu=A [1]]\r\n"
                  "p  family=a  1.25  # why\r\n"},
        {"b.txt", "nvfp4-records 1\n[target=sm_90a features=sm_90a gpu=B]\np family=b 2\n"},
        {NULL, NULL}};
    nv4_cache *cache = open_cache("");
    cache->shipped_files = files;
    nv4_record_key key = {"A [1]", "sm_90a", "sm_90a", "p"};
    nv4_record record;
    cr_assert(nv4_record_find_shipped(cache, &key, 0, &record));
    cr_expect_eq(record.microseconds, 1.25);
    key.gpu = "C";
    cr_expect_not(nv4_record_find_shipped(cache, &key, 0, &record));
    key.gpu = NULL;
    cr_assert(nv4_record_find_shipped(cache, &key, 0, &record));
    cr_expect_str_eq(record.variant, "family=a");
    cr_assert(nv4_record_find_shipped(cache, &key, 1, &record));
    cr_expect_str_eq(record.variant, "family=b");
    cr_expect_not(nv4_record_find_shipped(cache, &key, 2, &record));
    nv4_cache_close(cache);
}

Test(cache, a_bad_line_is_named)
{
#define START "nvfp4-records 1\n[target=t features=f]\n"
    const char *const cases[][2] = {
        {"", "it is empty"},
        {"{}\n", "line 1: records start with"},
        {"nvfp4-records 2\n", "line 1: it has format 2"},
        {"nvfp4-records 1\np v 1\n", "line 2: a [target="},
        {"nvfp4-records 1\n[target=t gpu=g]\n", "line 2: a section"},
        {"nvfp4-records 1\n[target=t features=f\n", "line 2: a section"},
        {START "p v\n", "line 3: a record is"},
        {START "p v 1,5\n", "line 3: a record is"},
        {START "p v -1\n", "line 3: a record is"},
        {START "p v nan\n", "line 3: a record is"},
        {START "p v 1 2\n", "line 3: a record is"},
        {START "p v 1 code=\n", "line 3: a record is"},
        {START "p v 1 code=12ab\n", "line 3: a record's code is \"12ab\""},
        {START "p v 1 code=0123456789abcdef0123456789abcdef0\n", "line 3: a record's code"},
        {START "p v 1 code=0123456789abcdef0123456789abcdef 2\n", "line 3: a record is"},
    };
    for (int i = 0; i < NV4_COUNT(cases); i++) {
        char text[128];
        snprintf(text, sizeof text, "%s", cases[i][0]);
        cr_expect_neq(nv4_records_parse(text, NULL, NULL), NVFP4_OK);
        expect_contains(nvfp4_last_error(), cases[i][1]);
    }
}
