/* The buffers of a workload, and how large each is for a problem. */
#ifndef NV4_TUNE_REGIONS_H
#define NV4_TUNE_REGIONS_H

#include "problem/problem.h"

/* In their order in memory. Those that rotate come first, so the floor can read them as one. */
typedef enum nv4_region {
    NV4_REGION_WEIGHTS,
    NV4_REGION_WEIGHT_SCALES,
    NV4_REGION_GATE,
    NV4_REGION_GATE_SCALES,
    NV4_REGION_DOWN,
    NV4_REGION_DOWN_SCALES,
    NV4_REGION_INPUT, /* rotates only for the quantiser */
    NV4_REGION_INPUT_SCALES,
    NV4_REGION_BIAS,
    NV4_REGION_GATE_BIAS,
    NV4_REGION_FACTORS, /* the experts' global scales: up, gate, then down */
    NV4_REGION_ROUTE_WEIGHTS,
    NV4_REGION_ROUTING,      /* one set for each call */
    NV4_REGION_SORTED_START, /* the first call's routes, sorted by expert: where each expert's begin, */
    NV4_REGION_SORTED_TOKEN, /* whose each is, */
    NV4_REGION_SORTED_PLACE, /* and where each route went */
    NV4_REGION_TALLY,
    NV4_REGION_GUARD,
    NV4_REGION_OUTPUT,
    NV4_REGION_OUTPUT_SCALES,
    NV4_REGION_EXPECTED, /* pairs of a value and a bound; for the quantiser, an image of the two above */
    NV4_REGION_EXPECTED_SCALES,
    NV4_REGION_GATE_PAIRS,
    NV4_REGION_INNER_PAIRS,
    NV4_REGION_DOWN_PAIRS,
    NV4_REGION_FLUSH,
    NV4_REGIONS
} nv4_region;

/* What the comparing kernels count. */
typedef struct nv4_tally {
    uint32_t wrong, stray;
    float largest_error, largest_value;
    uint64_t wrong_index;
    float wrong_got, wrong_value;
    uint32_t uncleared, sink;
} nv4_tally;

enum { NV4_PAIR_BYTES = 8, NV4_POISON = 0xFF /* NaN in every type */ };

int64_t nv4_output_columns(const nvfp4_problem *part);

/* From the first byte of one copy to its last. 0 if the part has no such buffer. */
int64_t nv4_region_bytes(const nvfp4_problem *part, nv4_region region);

/* How far past an aligned address the buffer starts, to be no better aligned than was promised. */
int nv4_region_misalignment(const nvfp4_problem *part, nv4_region region);

bool nv4_region_rotates(const nvfp4_problem *problem, nv4_region region);

#endif
