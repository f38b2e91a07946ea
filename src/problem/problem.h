/* The one problem type that every descriptor becomes. */
#ifndef NV4_PROBLEM_PROBLEM_H
#define NV4_PROBLEM_PROBLEM_H

#include "base/text.h"
#include "problem/call.h"

/* Limits that keep indices within 32 bits on the device. Byte offsets are 64-bit. */
#define NV4_MAX_TOKENS (INT64_C(1) << 24) /* also of tokens * topk, and of a list's sum */
#define NV4_MAX_ROWS (INT64_C(1) << 24)
#define NV4_MAX_BATCHES INT64_C(65535)
#define NV4_MAX_GLOBAL_EXPERTS INT64_C(65536)
#define NV4_MAX_ROW_STRIDE (INT64_C(1) << 30)

typedef enum nv4_op {
    NV4_OP_GEMV,
    NV4_OP_GEMM,
    NV4_OP_DUAL,
    NV4_OP_GROUPED,
    NV4_OP_EXPERTS,
    NV4_OP_MOE,
    NV4_OP_QUANTIZE,
    NV4_OP_GLOBAL_SCALE /* it has no descriptor, and no typed run call */
} nv4_op;

enum { NV4_OP_COUNT = NV4_OP_GLOBAL_SCALE + 1 };

typedef struct nv4_layout {
    nv4_strides weights, weight_scales; /* of the gate too */
    nv4_strides down, down_scales;      /* MoE only */
    nv4_strides input, input_scales, output;
} nv4_layout;

typedef struct nv4_group_shape {
    int32_t tokens, rows, k;
} nv4_group_shape;

/* output[tokens, rows] = input[tokens, k] weights[rows, k]^T.
 *   gemv                    tokens is 1, rows is M
 *   grouped                 tokens is the sum over `groups`; rows and k are their largest
 *   moe                     rows is inter, k is hidden
 *   quantize, global_scale  rows is 0
 */
struct nvfp4_problem {
    nv4_op op;
    int64_t tokens;
    int64_t min_tokens; /* equal to tokens, unless the problem is a range */
    int64_t rows, k;
    int64_t batches;        /* 1 where the operation has none */
    int64_t experts, topk;  /* 0 where the operation has none */
    int64_t global_experts; /* 0, or the length of the expert map */
    nvfp4_type input_type, output_type, id_type;
    nvfp4_scale_layout weight_scale_layout, input_scale_layout, output_scale_layout;
    nv4_layout strides; /* as stated: NVFP4_PACKED where packed. The steps have them as numbers */
    int alignment, scale_alignment, output_alignment;
    nvfp4_norm norm;
    nvfp4_activation activation;
    nvfp4_compute compute;
    bool gated, has_bias, has_residual, interleaved, route_weights_on_input, constant_weights;
    int segment_count; /* at least 1; the widths sum to rows */
    int64_t segment_widths[NVFP4_MAX_SEGMENTS];
    int group_count;
    nv4_group_shape groups[NVFP4_MAX_GROUPS];

    /* Lowered from all of the above. */
    nvfp4_operand_name tokens_name; /* 0 if a run has no say in it */
    nv4_router routing;
    int step_count;
    nv4_step steps[NV4_MAX_STEPS];
};

/* How many different ids lead anywhere. */
static inline int64_t nv4_id_count(const nvfp4_problem *problem)
{
    return problem->global_experts ? problem->global_experts : problem->experts;
}

static inline const nv4_matrix *nv4_output_of(const nvfp4_problem *problem)
{
    return &problem->steps[problem->step_count - 1].output;
}

/* Sets an operation's defaults. The sizes are left for the caller. */
void nv4_problem_init(nvfp4_problem *problem, nv4_op op);

/* Checks a list's sizes before they are narrowed, and stores them. */
nvfp4_status nv4_problem_set_groups(nvfp4_problem *problem, int64_t count, const int64_t *m, const int64_t *n,
                                    const int64_t *k);

/* Checks every field, and brings equal problems to one form: a stated stride that equals the packed
 * one becomes NVFP4_PACKED (unless the packed one follows the run's tokens), and so on. As in the
 * descriptors, min_tokens and segment_count may be 0. Everything below takes problems that have
 * passed this. */
nvfp4_status nv4_problem_finish(nvfp4_problem *problem);

/* Brings the steps up to date. The calls here do that themselves. */
void nv4_problem_lower(nvfp4_problem *problem);

nvfp4_status nv4_problem_parse(const char *text, nvfp4_problem *problem);
void nv4_problem_format(const nvfp4_problem *problem, nv4_text *text);

/* A list has a part for each group, which is a GEMM. Any other problem is its own only part. */
static inline int nv4_part_count(const nvfp4_problem *problem)
{
    return problem->group_count ? problem->group_count : 1;
}

void nv4_problem_part(const nvfp4_problem *problem, int index, nvfp4_problem *part);

/* A range is served by a few exact problems, each run with any number of tokens up to its own.
 * Writes their token counts in rising order, and returns how many: 1 for an exact problem, even one
 * of 0 tokens. */
enum { NV4_MAX_BUCKETS = 24 };
int nv4_problem_buckets(const nvfp4_problem *problem, int64_t tokens[NV4_MAX_BUCKETS]);
void nv4_problem_with_tokens(const nvfp4_problem *problem, int64_t tokens, nvfp4_problem *exact);

/* The buckets that need kernels: none if the problem has no tokens. */
static inline int nv4_shapes_of(const nvfp4_problem *problem, int64_t tokens[NV4_MAX_BUCKETS])
{
    return problem->tokens ? nv4_problem_buckets(problem, tokens) : 0;
}

/* As in the text form: "gemv". */
const char *nv4_op_name(nv4_op op);

#endif
