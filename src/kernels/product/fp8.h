/* What templates/fp8 adds to the product's shared memory and registers. */
#ifndef NV4_KERNELS_PRODUCT_FP8_H
#define NV4_KERNELS_PRODUCT_FP8_H

#include "kernels/spec.h"

/* See templates/fp8/sums.ptx. Offsets are in shared memory. */
typedef struct nv4_fp8_layout {
    int table_at, token_scales_at, token_scale_bytes, carried_at;
    int carry_steps; /* 0 if K is short enough to need no carry */
    int carried_words;
    int registers; /* that a consumer needs beside an exact kernel's */
} nv4_fp8_layout;

struct nv4_geometry;

/* Appends to the geometry's shared memory. `sums` is how many a thread holds. */
void nv4_lay_out_fp8(struct nv4_geometry *geometry, const nv4_target *target, int64_t k, int sums);
void nv4_set_fp8_values(const nv4_fp8_layout *layout, nv4_values *values);

#endif
