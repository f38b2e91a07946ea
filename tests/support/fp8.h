/* The arithmetic of compute=fp8, as docs/fp8.md defines it. */
#ifndef NV4_SUPPORT_FP8_H
#define NV4_SUPPORT_FP8_H

#include "support/dots.h"
#include "support/expected.h"

/* Fills sums[tokens][weights->count]; a bound is on the tensor cores' error. With `has_bounds` the input is a row of
 * values for each token, and then as many rows of their bounds. */
void nv4_fp8_sums(const nv4_row_range *input, bool has_bounds, const nv4_row_range *weights, nv4_expected *sums);

#endif
