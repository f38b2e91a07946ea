/* From the one form of a call to each operation's public arguments. The tests use it too. */
#ifndef NV4_BENCH_PUBLIC_CALL_H
#define NV4_BENCH_PUBLIC_CALL_H

#include "problem/problem.h"

typedef struct nv4_public_call {
    const nvfp4_plan *plan;
    const nvfp4_problem *problem; /* says which nvfp4_run_* to call */
    const nv4_call *call;
    size_t workspace_size;
    nvfp4_stream stream;
} nv4_public_call;

nvfp4_status nv4_public_call_run(const nv4_public_call *run);

#endif
