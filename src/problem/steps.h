/* A problem, lowered: a few steps over described matrices. Families, the tuner, the references and the
 * argument checks read these, and none asks which operation it serves.
 *
 *   gemv, gemm, dual, grouped, experts   product
 *   moe                                  product, product, combine
 *   quantize                             convert
 *   global_scale                         measure
 */
#ifndef NV4_PROBLEM_STEPS_H
#define NV4_PROBLEM_STEPS_H

#include "format/scales.h"
#include "problem/activations.h"

/* In bytes. For stacked weights, `batch` steps from one expert to the next. */
typedef struct nv4_strides {
    int64_t row, batch;
} nv4_strides;

/* Where a matrix's values, or its scales, lie. */
typedef struct nv4_array {
    nvfp4_operand_name name; /* 0 if it is not the caller's */
    int pointer_alignment;   /* as promised */
    int alignment;           /* of its first row */
    int64_t offset;          /* of its first row, from the caller's pointer: interleaved up rows start at the second */
    nv4_strides strides;     /* at the problem's own tokens. Swizzled scales have row stride 0 */
    bool follows_tokens;     /* its batches are packed, so a run with fewer tokens has them closer: nv4_strides_for */
} nv4_array;

typedef enum nv4_place {
    NV4_NOWHERE, /* the step has no such matrix */
    NV4_IN_CALL,
    /* No step has these two. They are for a family that writes a normalised or quantised input to the workspace. */
    NV4_IN_NORMED,
    NV4_IN_QUANTIZED,
    /* In the workspace, wherever a family puts them, with a packed row for each slot in the family's order. */
    NV4_IN_INTERMEDIATE,
    NV4_IN_EXPERT_OUTPUTS
} nv4_place;

/* [batches, rows, columns] elements. In a list these are the largest, and each group's rows are packed. */
typedef struct nv4_matrix {
    nv4_place place;
    const nv4_format *format;
    int64_t batches, rows, columns;
    int rows_per_token; /* 0 if its rows are not tokens; topk where they are slots */
    int row_step;       /* 2 if it is every other row of the stored tensor, else 1. Row strides allow for it */
    nv4_array values, scales;
    nvfp4_scale_layout scale_layout;
    nvfp4_operand_name global_scale; /* 0 if it has none. In an MoE layer, there is one for each expert */
    bool is_constant;                /* earlier work on the stream writes neither its values nor its block scales */
} nv4_matrix;

/* Which weights a row of the input meets. */
typedef enum nv4_grouping {
    NV4_BY_BATCH,   /* batch i of the input meets batch i of the weights */
    NV4_BY_LIST,    /* each of the problem's groups has its own matrices */
    NV4_BY_OFFSETS, /* rows are sorted by expert */
    NV4_BY_IDS      /* a token has topk slots, and each names an expert */
} nv4_grouping;

typedef struct nv4_router {
    nv4_grouping grouping;
    nv4_matrix table;         /* offsets [experts + 1], or ids [tokens, topk] */
    nv4_matrix expert_map;    /* [global experts]: an id names an entry, and the entry names the expert */
    nv4_matrix route_weights; /* [tokens, topk] */
} nv4_router;

typedef enum nv4_step_kind {
    NV4_PRODUCT, /* output = activation(finish(input gate^T)) * finish(input weights^T), or with no gate
                  * activation(finish(input weights^T)); finish(x) = x * global scales [* route weight] + bias */
    NV4_COMBINE, /* output[token] = the sum over its slots of input[slot] [* route weight] */
    NV4_CONVERT, /* output = input / the output's global scale, in the output's format */
    NV4_MEASURE  /* output = nvfp4_host_global_scale of the input */
} nv4_step_kind;

/* A row x of the input becomes x r weights, where r = 1 / sqrt(mean(x^2) + norm_eps). That is rounded once, to
 * the input's format. */
typedef struct nv4_norm {
    nv4_matrix weights; /* [1, K]; absent if there is no norm */
    bool adds_one;      /* to each weight */
    bool scales_sums;   /* x weights is rounded, and r multiplies the sums. In fp16 that could overflow */
} nv4_norm;

/* Sums are fp32, and are rounded once, to the output's format. */
typedef struct nv4_step {
    nv4_step_kind kind;
    nv4_matrix input, output;
    nv4_norm norm;
    bool quantizes_input;       /* to NVFP4 under the input's global scale, after any norm */
    nv4_matrix weights, gate;   /* [batches or experts, N, K]; both have the same strides */
    nv4_matrix bias, gate_bias; /* [1 or experts, N, 1]: the row stride leads from one output's to the next's */
    nv4_matrix residual;        /* added last. It is laid out as the output, and may be the output */
    bool applies_route_weights;
    const nv4_activation *activation;
    int segment_count; /* parts of N with a global scale each; at least 1 in a product */
    int64_t segment_ends[NVFP4_MAX_SEGMENTS];
} nv4_step;

enum { NV4_MAX_STEPS = 3 };

static inline bool nv4_has(const nv4_matrix *matrix)
{
    return matrix->place != NV4_NOWHERE;
}

static inline int64_t nv4_rows_for(const nv4_matrix *matrix, int64_t tokens)
{
    return matrix->rows_per_token ? tokens * matrix->rows_per_token : matrix->rows;
}

/* Makes a matrix NVFP4 in the workspace, with rows that TMA can read. Its scales follow its values. */
void nv4_place_as_fp4(nv4_matrix *matrix, nv4_place place);

/* In each of these, `array` is &matrix->values or &matrix->scales. */
static inline bool nv4_is_swizzled(const nv4_matrix *matrix, const nv4_array *array)
{
    return array == &matrix->scales && matrix->scale_layout == NVFP4_SCALES_SWIZZLED;
}

static inline int64_t nv4_row_bytes(const nv4_matrix *matrix, const nv4_array *array)
{
    const nv4_format *format = matrix->format;
    return array == &matrix->scales ? matrix->columns / format->block : matrix->columns * format->bits / 8;
}

static inline int64_t nv4_packed_batch_stride(const nv4_matrix *matrix, const nv4_array *array, int64_t rows)
{
    return nv4_is_swizzled(matrix, array) ? nv4_swizzled_bytes(rows, nv4_row_bytes(matrix, array))
                                          : rows * array->strides.row;
}

/* In a run with this many tokens. */
static inline nv4_strides nv4_strides_for(const nv4_matrix *matrix, const nv4_array *array, int64_t tokens)
{
    nv4_strides strides = array->strides;
    if (array->follows_tokens)
        strides.batch = nv4_packed_batch_stride(matrix, array, nv4_rows_for(matrix, tokens));
    return strides;
}

#endif
