/* nvfp4-bench --chain: products that each feed the next, as in a decode step, beside one read of all their weights. */
#ifndef NV4_BENCH_CHAIN_H
#define NV4_BENCH_CHAIN_H

#include "cli/options.h"

/* Times and prints `layers` rounds of the listed problems, or with none listed, Qwen3-8B's. */
nvfp4_status nv4_bench_chains(const nv4_options *options, nvfp4_effort effort, int64_t layers);

#endif
