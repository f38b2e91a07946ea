/* What nvfp4-tune was asked to do, and the commands that do it. Each returns an exit status. */
#ifndef NV4_TOOLS_TUNE_SETTINGS_H
#define NV4_TOOLS_TUNE_SETTINGS_H

#include "cli/options.h"

typedef struct nv4_settings {
    nv4_options shared;
    double budget;
    const char *trials;
    bool exhaustive, force, dry_run, emit_ptx, self_test;

    const char *model, *engine;
    int64_t tp, ep, max_tokens;

    bool list, verify, prune, export;
    const char *max_size, *max_age;
    nv4_strings merge;
} nv4_settings;

int nv4_fill_cache(const nv4_settings *settings);
int nv4_list_problems(const nv4_settings *settings);
int nv4_emit_ptx(const nv4_settings *settings);
int nv4_self_test(const nv4_settings *settings);
int nv4_check_edges(const nv4_settings *settings); /* the end of the self-test */
/* Prints cuBLASLt's time for each problem, or why it has none. */
void nv4_time_peer(const nv4_settings *settings);

#endif
