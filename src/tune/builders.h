/* Threads that compile and load variants while their owner times others. */
#ifndef NV4_TUNE_BUILDERS_H
#define NV4_TUNE_BUILDERS_H

#include "jit/program.h"

typedef struct nv4_build {
    int tag; /* the submitter's own */
    nv4_recipe recipe;
    /* Results. */
    nv4_program *program; /* a trial's, which the taker destroys; NULL on failure */
    nvfp4_status status;
    char error[512];
    double seconds;
    struct nv4_build *next;
} nv4_build;

typedef struct nv4_builders nv4_builders;

nvfp4_status nv4_builders_create(nv4_jit *jit, nv4_builders **created);
/* Waits for the compiles under way, and frees every build that was not taken. NULL is fine. */
void nv4_builders_destroy(nv4_builders *builders);

/* How many compile at once: one core is left for the thread that times. */
int nv4_builders_width(const nv4_builders *builders);

/* Takes over a build from calloc. */
void nv4_builders_submit(nv4_builders *builders, nv4_build *build);

/* A finished build, to free(), or NULL if none finishes within a few milliseconds. */
nv4_build *nv4_builders_take(nv4_builders *builders);

/* Drops the builds that have not started. */
void nv4_builders_cancel(nv4_builders *builders);

/* Does one build on the calling thread. */
void nv4_build_run(nv4_jit *jit, nv4_build *build);

#endif
