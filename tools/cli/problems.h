/* The problems that a tool was asked for. */
#ifndef NV4_CLI_PROBLEMS_H
#define NV4_CLI_PROBLEMS_H

#include "problem/problem.h"

typedef struct nv4_listed {
    char *text;        /* in its written form */
    const char *suite; /* or NULL */
} nv4_listed;

/* Start from {0}. It holds each problem once, in the order given. */
typedef struct nv4_problems {
    nv4_listed *items;
    int count;
    void *seen;            /* a search tree of the texts */
    nvfp4_compute compute; /* for each added problem that has the key, and is exact */
} nv4_problems;

nvfp4_status nv4_problems_set_compute(nv4_problems *problems, const char *name);

nvfp4_status nv4_problems_add(nv4_problems *problems, const char *text, const char *suite);
nvfp4_status nv4_problems_add_suite(nv4_problems *problems, const char *name, int64_t seed);
/* One problem a line; "-" is standard input. */
nvfp4_status nv4_problems_add_file(nv4_problems *problems, const char *path);

/* Keeps the share that "I/N" names. Add nothing after this. */
nvfp4_status nv4_problems_shard(nv4_problems *problems, const char *shard);

nvfp4_problem nv4_problems_get(const nv4_problems *problems, int index);
void nv4_problems_free(nv4_problems *problems);

#define NV4_SUITE_NAMES \
    "gemv, gemm, dual, grouped, contest (those four), gemv-swizzled, decode, decode-bf16, prefill, moe, sweep"

#endif
