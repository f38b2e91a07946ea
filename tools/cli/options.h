/* The options that nvfp4-tune and nvfp4-bench share. */
#ifndef NV4_CLI_OPTIONS_H
#define NV4_CLI_OPTIONS_H

#include "cli/flags.h"
#include "cli/problems.h"

typedef struct nv4_options {
    nv4_strings typed, suites, shapes, variants;
    const char *family, *shard, *cache_dir, *compiler, *features, *arch;
    int64_t device, seed;
    double time_limit;
    bool json, verbose, trust_shared_cache;

    /* What nv4_options_resolve makes of them. */
    nv4_problems problems;
    char **pins; /* one for each --variant, with the --family; or just one, which may be NULL */
    int pin_count;
    nvfp4_context_options context;
} nv4_options;

/* Parses with the tool's own flags before the shared ones. */
nvfp4_status nv4_options_parse(nv4_options *options, const char *about, const nv4_flag *flags, int argc, char **argv);

/* Reads the suites and files. Problems already in the list stay first. */
nvfp4_status nv4_options_resolve(nv4_options *options, bool needs_problems);

/* Checks that every problem has a kernel under every pin, so that bad input stops a run before it writes
 * anything. With `lenient`, it is enough that each pin suits some problem. */
nvfp4_status nv4_options_check(const nv4_options *options, nvfp4_context *context, bool lenient);

void nv4_options_free(nv4_options *options);

#endif
