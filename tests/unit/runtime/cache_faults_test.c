/* Whatever has happened to a cache, a run goes on. */
#include "fixture.h"

#include "base/arith.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

TestSuite(cache_faults, .timeout = 60);

/* The linker sends the library's writes here. An armed one stops half way. */
static int signal_mid_write;
static bool disk_is_full;

ssize_t __real_write(int file, const void *bytes, size_t size);
ssize_t __wrap_write(int file, const void *bytes, size_t size);
ssize_t __wrap_write(int file, const void *bytes, size_t size)
{
    if (!signal_mid_write && !disk_is_full)
        return __real_write(file, bytes, size);
    ssize_t written = __real_write(file, bytes, size / 2);
    if (disk_is_full) {
        errno = ENOSPC;
        return -1;
    }
    raise(signal_mid_write);
    signal_mid_write = 0;
    return written;
}

static bool has_record(nv4_cache *cache)
{
    return strcmp(stored_variant(cache, &h100_key), "family=a,tile=8") == 0;
}

static void fill(nv4_cache *cache)
{
    store_cubin(cache, 1);
    store_record(cache, &h100_key, "family=a,tile=8", 12.5);
}

static const char *filled_folder(void)
{
    const char *root = nv4_test_folder();
    nv4_cache *cache = open_cache(root);
    fill(cache);
    nv4_cache_close(cache);
    return root;
}

static const char *cubin_path(const char *root)
{
    return shelf_path(root, &nv4_cubin_shelf, cubin_key(1));
}

static const char *record_path(const char *root)
{
    return shelf_path(root, &nv4_record_shelf, nv4_record_hash(&h100_key));
}

/* ---- Damage ------------------------------------------------------------------------------------ */

Test(cache_faults, every_cut_and_flipped_byte_of_a_cubin_is_a_miss_and_is_repaired)
{
    const char *root = filled_folder();
    nv4_cache *cache = open_cache(root);
    nv4_text good = read_file(cubin_path(root));
    for (size_t at = 0; at < good.length; at++) {
        write_file(cubin_path(root), good.data, at);
        bool cut_hits = has_cubin(cache, 1);
        good.data[at] ^= (char)(1 << at % 8);
        write_file(cubin_path(root), good.data, good.length);
        good.data[at] ^= (char)(1 << at % 8);
        cr_assert(!cut_hits && !has_cubin(cache, 1) && store_cubin(cache, 1) && has_cubin(cache, 1), "byte %zu", at);
    }
    cr_expect_eq((size_t)warnings, 2 * good.length);
    nv4_text_free(&good);
    nv4_cache_close(cache);
}

Test(cache_faults, every_cut_and_flipped_bit_of_a_record_is_a_miss)
{
    const char *root = filled_folder();
    nv4_cache *cache = open_cache(root);
    nv4_text good = read_file(record_path(root));
    nv4_record record;
    for (size_t at = 0; at < good.length; at++) {
        write_file(record_path(root), good.data, at);
        int hits = nv4_record_find(cache, &h100_key, &record);
        for (int bit = 0; bit < 8; bit++) {
            good.data[at] ^= (char)(1 << bit);
            write_file(record_path(root), good.data, good.length);
            good.data[at] ^= (char)(1 << bit);
            hits += nv4_record_find(cache, &h100_key, &record);
        }
        cr_assert_eq(hits, 0, "byte %zu", at);
    }
    fill(cache);
    cr_expect(has_record(cache));
    cr_expect_eq(count_files(join(root, "records")), 2, "the damaged record is kept beside the new one");
    nv4_text_free(&good);
    nv4_cache_close(cache);
}

Test(cache_faults, a_sound_file_under_another_name_is_a_miss)
{
    const char *root = filled_folder();
    nv4_record_key other = h100_key;
    other.gpu = "NVIDIA H200";
    cr_assert_eq(rename(cubin_path(root), shelf_path(root, &nv4_cubin_shelf, cubin_key(2))), 0);
    cr_assert_eq(rename(record_path(root), shelf_path(root, &nv4_record_shelf, nv4_record_hash(&other))), 0);
    nv4_cache *cache = open_cache(root);
    cr_expect_not(has_cubin(cache, 2));
    cr_expect_str_eq(stored_variant(cache, &other), "");
    nv4_cache_close(cache);
}

Test(cache_faults, fifos_folders_and_huge_files_are_quick_misses)
{
    const char *root = filled_folder();
    nv4_cache *cache = open_cache(root);
    for (int kind = 0; kind < 3; kind++) {
        const char *const paths[] = {cubin_path(root), record_path(root)};
        for (int i = 0; i < NV4_COUNT(paths); i++) {
            if (kind == 0)
                cr_assert_eq(truncate(paths[i], INT64_C(1) << 36), 0);
            else
                cr_assert(remove(paths[i]) == 0 && (kind == 1 ? mkfifo : mkdir)(paths[i], 0700) == 0);
        }
        cr_expect_not(has_cubin(cache, 1));
        cr_expect_not(has_record(cache));
        expect_contains(last_warning, kind == 0 ? "the limit is" : "not a regular file");
    }
    fill(cache);
    cr_expect(has_record(cache));
    nv4_cache_close(cache);
}

Test(cache_faults, a_newer_format_is_logged_and_never_overwritten)
{
    static const char cubin[] = "NVFP4BIN\2\0\0\0anything";
    static const char record[] = "nvfp4-records 2\nanything\n";
    const char *root = filled_folder();
    write_file(cubin_path(root), cubin, sizeof cubin);
    write_file(record_path(root), record, strlen(record));
    nv4_cache *cache = open_cache(root);
    cr_expect_not(has_cubin(cache, 1));
    expect_contains(last_warning, "it has format 2");
    cr_expect_not(has_record(cache));
    cr_expect_eq(warnings, 2);

    fill(cache);
    cr_expect(has_record(cache), "the new record serves from memory");
    cr_expect_eq(nv4_cache_failed_writes(cache), 2);
    nv4_text after = read_file(cubin_path(root));
    cr_expect(after.length == sizeof cubin && memcmp(after.data, cubin, sizeof cubin) == 0);
    nv4_text_free(&after);
    after = read_file(record_path(root));
    cr_expect_str_eq(after.data, record);
    nv4_text_free(&after);
    nv4_cache_close(cache);
}

/* ---- Other processes --------------------------------------------------------------------------- */

static int race(const char *folder)
{
    nv4_cache *cache = open_cache(folder);
    for (int i = 0; i < 40; i++)
        if (!store_cubin(cache, i % 4) || !has_cubin(cache, i % 4))
            return 1;
    fill(cache);
    return has_record(cache) ? warnings : 1;
}

Test(cache_faults, sixteen_processes_write_the_same_files)
{
    const char *folder = join(nv4_test_folder(), "not/made/yet");
    pid_t children[16];
    for (int i = 0; i < NV4_COUNT(children); i++)
        children[i] = start_child(race, folder);
    for (int i = 0; i < NV4_COUNT(children); i++)
        cr_expect_eq(wait_for_child(children[i]), 0);
    cr_expect_eq(count_files(join(folder, "kernels")), 4);
    cr_expect_eq(count_files(join(folder, "records")), 1);
}

static int child_signal;

static int write_cubin_slowly(const char *folder)
{
    signal_mid_write = child_signal;
    return !store_cubin(open_cache(folder), 1);
}

static int write_record_slowly(const char *folder)
{
    signal_mid_write = child_signal;
    store_record(open_cache(folder), &h100_key, "family=late", 1);
    return warnings;
}

Test(cache_faults, a_writer_killed_half_way_harms_nothing)
{
    child_signal = SIGKILL;
    const char *root = nv4_test_folder();
    nv4_cache *cache = open_cache(root);
    for (int warm = 0; warm < 2; warm++) {
        cr_assert_eq(wait_for_child(start_child(write_cubin_slowly, root)), -SIGKILL);
        cr_assert_eq(wait_for_child(start_child(write_record_slowly, root)), -SIGKILL);
        cr_expect_eq(has_cubin(cache, 1), warm);
        cr_expect_eq(has_record(cache), warm);
        fill(cache);
    }
    cr_expect_eq(warnings, 0);
    nv4_cache_close(cache);
}

Test(cache_faults, a_writer_stopped_half_way_blocks_nobody)
{
    child_signal = SIGSTOP;
    const char *root = nv4_test_folder();
    const pid_t children[] = {start_child(write_cubin_slowly, root), start_child(write_record_slowly, root)};
    for (int i = 0; i < NV4_COUNT(children); i++)
        cr_expect_eq(wait_for_child(children[i]), -SIGSTOP);
    nv4_cache *cache = open_cache(root);
    cr_expect_not(has_cubin(cache, 1));
    fill(cache);
    cr_expect(has_cubin(cache, 1) && has_record(cache));
    for (int i = 0; i < NV4_COUNT(children); i++) {
        kill(children[i], SIGCONT);
        cr_expect_eq(wait_for_child(children[i]), 0);
    }
    cr_expect(has_cubin(cache, 1));
    cr_expect_str_eq(stored_variant(cache, &h100_key), "family=late");
    cr_expect_eq(warnings, 0);
    nv4_cache_close(cache);
}

/* ---- Folders that cannot be written ------------------------------------------------------------ */

/* 0 if a cold cache serves from memory, with one warning that has `reason`. */
static int run_cold(const char *folder, const char *reason)
{
    warnings = 0;
    nv4_cache *cache = open_cache(folder);
    bool missed = !has_cubin(cache, 1) && !has_record(cache);
    fill(cache);
    store_cubin(cache, 2);
    bool served = has_record(cache) && nv4_cache_failed_writes(cache) == 3;
    bool refused = nv4_cache_check_writable(cache) == NVFP4_ERROR_IO;
    nv4_cache_close(cache);
    return !(missed && served && refused && warnings == 1 && strstr(last_warning, reason));
}

Test(cache_faults, no_home)
{
    unsetenv("HOME");
    unsetenv("XDG_CACHE_HOME");
    unsetenv("NVFP4_CACHE_DIR");
    cr_expect_eq(run_cold(NULL, "HOME is not set"), 0, "%s", last_warning);
}

Test(cache_faults, a_file_in_the_folders_place)
{
    const char *root = nv4_test_folder();
    write_file(join(root, "file"), "x", 1);
    cr_expect_eq(run_cold(join(root, "file"), strerror(ENOTDIR)), 0, "%s", last_warning);
    cr_expect_eq(run_cold(join(root, "file/below"), strerror(ENOTDIR)), 0, "%s", last_warning);
}

static int run_on_full_disk(const char *folder)
{
    disk_is_full = true;
    return run_cold(folder, strerror(ENOSPC));
}

static int run_with_file_size_limit(const char *folder)
{
    return setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0}) || run_cold(folder, strerror(EFBIG));
}

Test(cache_faults, a_full_disk)
{
    const char *root = nv4_test_folder();
    cr_expect_eq(wait_for_child(start_child(run_on_full_disk, root)), 0);
    cr_expect_eq(wait_for_child(start_child(run_with_file_size_limit, root)), 0);
    cr_expect_eq(count_files(join(root, "kernels")) + count_files(join(root, "records")), 0);
}

enum { NOBODY = 65534, CANNOT_RUN = 77 };

/* No permission stops root. */
static bool become_unprivileged(const char *folder)
{
    return (geteuid() != 0 || (setgid(NOBODY) == 0 && setuid(NOBODY) == 0)) && access(folder, X_OK) == 0;
}

static int run_cold_unprivileged(const char *folder)
{
    if (!become_unprivileged(folder))
        return CANNOT_RUN;
    return run_cold(folder, strerror(EACCES)) || run_cold(join(folder, "below"), strerror(EACCES));
}

static int run_warm_unprivileged(const char *folder)
{
    if (!become_unprivileged(folder))
        return CANNOT_RUN;
    nv4_cache *cache = open_cache(folder);
    return has_cubin(cache, 1) && has_record(cache) ? warnings : 1;
}

static void expect_read_only_run(int (*run)(const char *folder), const char *root)
{
    const char *const folders[] = {join(root, "kernels"), join(root, "records"), root};
    for (int i = 0; i < NV4_COUNT(folders); i++)
        chmod(folders[i], 0555);
    int status = wait_for_child(start_child(run, root));
    for (int i = 0; i < NV4_COUNT(folders); i++)
        chmod(folders[i], 0700);
    if (status == CANNOT_RUN)
        cr_skip_test("an unprivileged user cannot reach the temporary folder");
    cr_expect_eq(status, 0);
}

Test(cache_faults, a_read_only_folder)
{
    umask(022);
    expect_read_only_run(run_cold_unprivileged, nv4_test_folder());
    expect_read_only_run(run_warm_unprivileged, filled_folder());
}

/* ---- Folders that are shared ------------------------------------------------------------------ */

static mode_t mode_of(const char *path)
{
    struct stat facts;
    cr_assert_eq(stat(path, &facts), 0, "%s", path);
    return facts.st_mode & 0777;
}

/* Only root can try as another user. The modes say the same to anyone else. */
static void expect_for_another_user(int (*run)(const char *folder), const char *folder)
{
    int status = geteuid() == 0 ? wait_for_child(start_child(run, folder)) : CANNOT_RUN;
    cr_expect(status == 0 || status == CANNOT_RUN, "status %d", status);
}

static int add_unprivileged(const char *folder)
{
    if (!become_unprivileged(folder))
        return CANNOT_RUN;
    nv4_cache *cache = open_cache(folder);
    fill(cache);
    return store_cubin(cache, 2) ? warnings : 1;
}

Test(cache_faults, a_groups_folder_is_filled_by_all_its_users)
{
    umask(022);
    const mode_t modes[] = {02775, 0770};
    for (int i = 0; i < NV4_COUNT(modes); i++) {
        const char *root = nv4_test_folder();
        cr_assert(chown(root, geteuid(), geteuid() == 0 ? NOBODY : getegid()) == 0 && chmod(root, modes[i]) == 0);
        nv4_cache *cache = open_cache(root);
        fill(cache);
        nv4_cache_close(cache);
        cr_expect_eq(mode_of(join(root, "kernels")), 0775);
        cr_expect_eq(mode_of(cubin_path(root)), 0664);
        expect_for_another_user(add_unprivileged, root);
    }
}

Test(cache_faults, one_chmod_shares_a_folder_whatever_the_umask)
{
    umask(077);
    const char *root = filled_folder();
    cr_expect_eq(mode_of(root), 0700);
    cr_assert_eq(chmod(root, 0755), 0);
    cr_expect_eq(mode_of(join(root, "records")), 0755);
    cr_expect_eq(mode_of(cubin_path(root)), 0644);
    expect_for_another_user(run_warm_unprivileged, root);
}

/* ---- Folders that anyone can write ------------------------------------------------------------- */

static void expect_needs_trust(const char *folder, const char *reason)
{
    warnings = 0;
    nv4_cache *cache = open_cache(folder);
    cr_expect_not(has_cubin(cache, 1));
    cr_expect_not(has_cubin(cache, 1));
    cr_expect_eq(warnings, 1);
    expect_contains(last_warning, reason);
    expect_contains(last_warning, "trust_shared_cache");
    nv4_cache_close(cache);
    assert_ok(nv4_cache_open(folder, true, NULL, &cache));
    cr_expect(has_cubin(cache, 1));
    nv4_cache_close(cache);
}

Test(cache_faults, what_any_user_can_write_is_loaded_only_on_trust)
{
    const char *root = filled_folder();
    const char *const paths[] = {root, root, join(root, "kernels"), cubin_path(root)};
    const mode_t modes[] = {0777, 01777, 0777, 0666};
    for (int i = 0; i < NV4_COUNT(paths); i++) {
        cr_assert_eq(chmod(paths[i], modes[i]), 0);
        expect_needs_trust(root, "any user can write");
        cr_assert_eq(chmod(paths[i], 0700), 0);
    }
    cr_assert_eq(chmod(root, 0777), 0);
    cr_expect_eq(run_cold(root, "any user can write"), 0, "%s", last_warning);
}

Test(cache_faults, a_strangers_folder_in_a_public_place_is_loaded_only_on_trust)
{
    const char *root = nv4_test_folder();
    nv4_cache *cache = open_cache(join(root, "theirs"));
    fill(cache);
    bool given_away = geteuid() == 0 && chown(join(root, "theirs"), NOBODY, NOBODY) == 0;
    cr_expect(has_cubin(cache, 1));
    nv4_cache_close(cache);
    if (!given_away)
        cr_skip_test("only root can give a folder away");
    cr_assert_eq(chmod(root, 01777), 0);
    expect_needs_trust(join(root, "theirs"), "belongs to user");
}
