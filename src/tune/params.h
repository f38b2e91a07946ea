/* The parameter blocks of templates/tune. Addresses are those of the device. */
#ifndef NV4_TUNE_PARAMS_H
#define NV4_TUNE_PARAMS_H

#include "cuda/types.h"
#include "kernels/params.h"

/* clang-format off */
#define NV4_FILL_FIELDS(F) \
    F(CUdeviceptr, data) F(int64_t, words) F(uint32_t, seed) F(uint32_t, keep) F(uint32_t, force) F(uint32_t, nonzero)
NV4_PARAMS(nv4_fill_block, NV4_FILL_FIELDS)

/* One side of a product, as it is stored. */
#define NV4_SIDE_FIELDS(F) \
    F(CUdeviceptr, values) F(int64_t, row_stride) F(int64_t, batch_stride) \
    F(CUdeviceptr, scales) F(int64_t, scale_row_stride) F(int64_t, scale_batch_stride) \
    F(uint32_t, layout) F(uint32_t, type)
NV4_PARAMS(nv4_side_block, NV4_SIDE_FIELDS)

/* Output row r is stored row r * row_step + row_phase, of the weights and of the bias. With `offsets`, a
 * batch is an expert, and `tokens` is the most that one has. `slots` then gathers them, unless it is 0. */
#define NV4_MULTIPLY_FIELDS(F) \
    F(nv4_side_block, weight) F(nv4_side_block, input) F(CUdeviceptr, pairs) \
    F(int64_t, tokens) F(int64_t, rows) F(int64_t, columns) F(int64_t, first_row) F(int64_t, end_row) \
    F(CUdeviceptr, offsets) F(CUdeviceptr, slots) F(CUdeviceptr, route_weights) F(CUdeviceptr, factors) \
    F(CUdeviceptr, bias) F(int64_t, bias_batch_stride) F(uint32_t, bias_type) \
    F(uint32_t, row_step) F(uint32_t, row_phase) F(uint32_t, row_tiles) F(uint32_t, topk) \
    F(float, factor) F(float, tolerance) F(uint32_t, is_fp8)
NV4_PARAMS(nv4_multiply_block, NV4_MULTIPLY_FIELDS)

#define NV4_NORMALIZE_FIELDS(F) \
    F(CUdeviceptr, pairs) F(CUdeviceptr, input) F(CUdeviceptr, weights) F(int64_t, count) F(int64_t, tokens) \
    F(int64_t, k) F(int64_t, row_stride) F(int64_t, batch_stride) F(uint32_t, type) F(uint32_t, scales_sums) \
    F(float, addend) F(float, eps) F(float, margin)
NV4_PARAMS(nv4_normalize_block, NV4_NORMALIZE_FIELDS)

#define NV4_ACTIVATE_FIELDS(F) \
    F(CUdeviceptr, pairs) F(CUdeviceptr, gate_pairs) F(int64_t, count) \
    F(uint32_t, activation) F(float, limit) F(float, alpha) F(uint32_t, rounding)
NV4_PARAMS(nv4_activate_block, NV4_ACTIVATE_FIELDS)

#define NV4_GATHER_FIELDS(F) \
    F(CUdeviceptr, pairs) F(CUdeviceptr, expert_pairs) F(CUdeviceptr, places) F(CUdeviceptr, route_weights) \
    F(int64_t, count) F(int64_t, columns) F(int64_t, topk) F(uint32_t, is_fp8)
NV4_PARAMS(nv4_gather_block, NV4_GATHER_FIELDS)

#define NV4_CONVERT_FIELDS(F) \
    F(CUdeviceptr, input) F(int64_t, row_stride) F(int64_t, count) F(int64_t, columns) \
    F(CUdeviceptr, values) F(CUdeviceptr, scales) F(uint32_t, input_type) F(uint32_t, layout) F(float, global_scale)
NV4_PARAMS(nv4_convert_block, NV4_CONVERT_FIELDS)

#define NV4_ROUND_FIELDS(F) \
    F(nv4_side_block, input) F(CUdeviceptr, pairs) F(int64_t, count) F(int64_t, tokens) F(int64_t, columns) \
    F(CUdeviceptr, offsets) F(CUdeviceptr, slots) F(CUdeviceptr, factors) F(uint32_t, topk) F(float, factor) \
    F(float, slack)
NV4_PARAMS(nv4_round_block, NV4_ROUND_FIELDS)

#define NV4_EXPAND_FIELDS(F) \
    F(nv4_side_block, output) F(CUdeviceptr, floats) F(int64_t, count) F(int64_t, tokens) F(int64_t, columns) \
    F(float, factor)
NV4_PARAMS(nv4_expand_block, NV4_EXPAND_FIELDS)

#define NV4_COMPARE_FIELDS(F) \
    F(CUdeviceptr, pairs) F(CUdeviceptr, output) F(CUdeviceptr, tally) F(int64_t, count) F(int64_t, tokens) \
    F(int64_t, columns) F(int64_t, row_stride) F(int64_t, batch_stride) F(CUdeviceptr, residual) \
    F(uint32_t, output_type)
NV4_PARAMS(nv4_compare_block, NV4_COMPARE_FIELDS)

/* What the comparing kernels count. */
#define NV4_TALLY_FIELDS(F) \
    F(uint32_t, wrong) F(uint32_t, stray) F(uint32_t, uncleared) F(uint32_t, sink) \
    F(float, largest_error) F(float, largest_value) F(float, wrong_got) F(float, wrong_value) F(uint64_t, wrong_index)
NV4_PARAMS(nv4_tally, NV4_TALLY_FIELDS)

#define NV4_DIFFER_FIELDS(F) \
    F(CUdeviceptr, data) F(CUdeviceptr, expected) F(int64_t, words) F(CUdeviceptr, counter) F(uint32_t, constant)
NV4_PARAMS(nv4_differ_block, NV4_DIFFER_FIELDS)

#define NV4_READ_FIELDS(F) F(CUdeviceptr, data) F(int64_t, vectors) F(CUdeviceptr, sink)
NV4_PARAMS(nv4_read_block, NV4_READ_FIELDS)
/* clang-format on */

#endif
