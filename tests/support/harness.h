/* Checks one problem on one device, through the public API: against the reference, and for the same
 * bits on a second run and on a graph's replay. `nvfp4-check` is its command line. */
#ifndef NV4_SUPPORT_HARNESS_H
#define NV4_SUPPORT_HARNESS_H

#include "support/device.h"
#include "support/operands.h"

/* Only `device` and `problem` are needed. */
typedef struct nv4_case {
    const nv4_test_device *device;
    const char *problem, *pin, *features;
    nvfp4_compiler compiler;
    nvfp4_context *context; /* NULL: nv4_test_context's */
    nv4_data data;
    int64_t sample;   /* as nv4_operands_verify's */
    bool once;        /* no second run and no replay */
    int max_launches; /* 0: any number */
    /* Changes the host's operands before the run. */
    void (*edit)(nv4_operands *operands);
    /* A further check, after the run. */
    bool (*inspect)(const nv4_operands *operands, nv4_text *report);
} nv4_case;

typedef struct nv4_outcome {
    bool passed;
    nvfp4_status status; /* of parsing, planning or running */
    char variant[256];   /* the one that served the run */
    uint64_t output_hash;
    nv4_text report; /* why it failed; free it with nv4_text_free */
} nv4_outcome;

/* Any number of threads may call these at once. */
nv4_outcome nv4_case_run(const nv4_case *test);
/* Prints a failure to stderr, with the command that repeats it. */
bool nv4_case_check(const nv4_case *test);

const char *nv4_pattern_name(nv4_pattern pattern);
const char *nv4_routing_name(nv4_routing routing);

#endif
