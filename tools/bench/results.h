/* What nvfp4-bench measured for each exact problem. */
#ifndef NV4_BENCH_RESULTS_H
#define NV4_BENCH_RESULTS_H

#include "cli/options.h"
#include "kernels/family.h"

/* The dense fp16 rate that floors rest on. */
typedef struct nv4_peak {
    double tflops;
    enum { NV4_PEAK_STATED, NV4_PEAK_GIVEN, NV4_PEAK_CUBLAS } source;
    bool settled; /* given, or measuring was tried */
} nv4_peak;

typedef struct nv4_overheads {
    double cold_plan_ms, warm_plan_ms;
    double run_us, launches_us; /* on the host, for one call */
} nv4_overheads;

typedef struct nv4_result {
    int problem; /* in the list */
    int64_t tokens;
    char variant[NV4_VARIANT_TEXT_CAPACITY];
    nvfp4_origin origin;
    double us, floor_us, error; /* us is 0 until it is measured */
    nv4_overheads overheads;
    char failure[1024];
} nv4_result;

/* In shared memory. */
typedef struct nv4_results {
    char gpu[128];
    nv4_peak peak;
    bool with_overheads;
    int count, done;
    nv4_result items[];
} nv4_results;

nvfp4_problem nv4_result_problem(const nv4_options *options, const nv4_result *result);

void nv4_results_print(const nv4_options *options, const nv4_results *results);
/* Only the problems, before any is measured. */
void nv4_results_list(const nv4_options *options, const nv4_results *results);

#endif
