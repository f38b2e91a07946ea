/* The float64 reference for every product.
 *
 * Every pointer in the call is host memory, the global scales' `device` ones too. The output and the
 * workspace are never touched. The problem's `compute` is taken as the arithmetic, not as a permission.
 * Nothing here has state, so threads may each take their own tiles. */
#ifndef NV4_SUPPORT_REFERENCE_H
#define NV4_SUPPORT_REFERENCE_H

#include "problem/problem.h"
#include "support/expected.h"

/* An output is one matrix for each part: a batch, or a group of a list. Its columns are the weights'
 * rows; for an MoE layer, the hidden size. */
typedef struct nv4_tile {
    int64_t part;
    int64_t first_token, tokens;
    int64_t first_column, columns;
} nv4_tile;

int64_t nv4_reference_parts(const nvfp4_problem *problem);

/* The tile that covers all of one part. */
nv4_tile nv4_reference_whole(const nvfp4_problem *problem, const nv4_call *call, int64_t part);

/* Fills expected[tile->tokens][tile->columns]. It decodes the tile's operands once, so tiles of about
 * 64 by 64 or more are the fastest; an MoE layer wants all its columns at once. */
void nv4_reference_compute(const nvfp4_problem *problem, const nv4_call *call, const nv4_tile *tile,
                           nv4_expected *expected);

/* The matrix's global scale, on the host. One that cannot quantise becomes `replacement`. */
nvfp4_global_scale nv4_quantizing_scale(const nv4_call *call, const nv4_matrix *matrix, int64_t expert,
                                        float replacement);

/* One group of a list, as the call of a GEMM. */
nv4_call nv4_group_as_call(const nvfp4_group_args *group);

/* The expert that an id leads to, or -1. */
int64_t nv4_expert_of(const nvfp4_problem *problem, const int32_t *expert_map, int64_t id);

#endif
