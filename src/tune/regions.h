/* The buffers of a workload, and how large each is for a problem. */
#ifndef NV4_TUNE_REGIONS_H
#define NV4_TUNE_REGIONS_H

#include "problem/operands.h"

/* An operand's name, or one of these. The ids and the offsets have a copy for each call. */
typedef int nv4_region;

enum {
    NV4_REGION_GUARD = NV4_OPERAND_NAMES, /* lies just before the output */
    NV4_REGION_EXPECTED, /* pairs of a value and a bound; for the quantiser, an image of both outputs */
    NV4_REGION_EXPECTED_SCALES,
    NV4_REGION_EXPANDED_OUTPUT, /* a product's NVFP4 one, as floats */
    NV4_REGION_NORMALIZED_PAIRS,
    NV4_REGION_QUANTIZED_PAIRS, /* a row for each slot */
    NV4_REGION_GATE_PAIRS,
    NV4_REGION_INTERMEDIATE_PAIRS,
    NV4_REGION_EXPERT_OUTPUT_PAIRS,
    NV4_REGION_SORTED_START, /* the first call's slots, sorted by expert: where each expert's begin, */
    NV4_REGION_SORTED_SLOT,  /* which each is, */
    NV4_REGION_SORTED_PLACE, /* and where each slot went */
    NV4_REGION_TALLY,
    NV4_REGION_FLUSH,
    NV4_REGIONS
};

enum { NV4_PAIR_BYTES = 8, NV4_POISON = 0xFF /* NaN in every type */ };

typedef struct nv4_region_size {
    int64_t bytes;    /* from the first byte of one copy to its last. 0 if the part has no such buffer */
    int misalignment; /* so that it is no better aligned than was promised */
} nv4_region_size;

void nv4_measure_regions(const nvfp4_problem *part, nv4_region_size sizes[NV4_REGIONS]);

/* Where the reference keeps a step's input or output. */
nv4_region nv4_pairs_region(const nv4_matrix *matrix);

/* Whether calls take turns among copies of it: the weights and their scales, or else the input. */
bool nv4_region_rotates(const nvfp4_problem *problem, nv4_region region);

/* Whether the output is held to the reference's very bits. */
static inline bool nv4_expects_image(const nvfp4_problem *problem)
{
    return problem->steps->kind == NV4_CONVERT;
}

#endif
