/* What the tests of the cache and its users share. */
#ifndef NV4_TESTS_RUNTIME_FIXTURE_H
#define NV4_TESTS_RUNTIME_FIXTURE_H

#include "cache/cubins.h"
#include "cache/record_files.h"
#include "support/host.h"

#include <criterion/criterion.h>
#include <string.h>
#include <sys/types.h>

#define assert_ok(call) cr_assert_eq(call, NVFP4_OK, "%s", nvfp4_last_error())
#define expect_contains(text, part) cr_expect(strstr(text, part), "\"%s\" lacks \"%s\"", text, part)

/* Counts warnings, and keeps the latest. */
extern const nv4_log test_log;
extern atomic_int warnings;
extern char last_warning[4096];

nv4_cache *open_cache(const char *folder);

/* Strings from these last for the next 15 calls. */
const char *join(const char *folder, const char *name);
const char *shelf_path(const char *folder, const nv4_shelf *shelf, nv4_hash key);

nv4_text read_file(const char *path);
void write_file(const char *path, const void *bytes, size_t size);
int count_files(const char *folder);

/* Cubin `number` is SAMPLE_CUBIN_BYTES bytes that follow from the number. */
enum { SAMPLE_CUBIN_BYTES = 200 };
nv4_hash cubin_key(int number);
bool store_cubin(nv4_cache *cache, int number);
/* Aborts if the cache gives other bytes. */
bool has_cubin(nv4_cache *cache, int number);

extern const nv4_record_key h100_key;
void store_record(nv4_cache *cache, const nv4_record_key *key, const char *variant, double microseconds);
/* The variant, or "" for a miss. */
const char *stored_variant(nv4_cache *cache, const nv4_record_key *key);

/* The child's exit status is what `work` returns. */
pid_t start_child(int (*work)(const char *folder), const char *folder);
/* The exit status, or minus the signal that ended or stopped it. */
int wait_for_child(pid_t child);

#endif
