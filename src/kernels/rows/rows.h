/* What the families on templates/gemv/rows.ptx share. They have the same four knobs, in this order. */
#ifndef NV4_KERNELS_ROWS_ROWS_H
#define NV4_KERNELS_ROWS_ROWS_H

#include "kernels/spec.h"

enum { NV4_ROWS_TILE, NV4_ROWS_THREADS_PER_ROW, NV4_ROWS_PER_THREAD, NV4_ROWS_UNROLL };

/* One launch: a stack of matrices, and how its blocks cut them. */
typedef struct nv4_rows {
    int64_t rows, k, batches;
    nv4_strides weights, scales;
    bool gated, swizzled, fp4_input;
    int chunk_blocks;
    int tile; /* weight rows of a block, the gate's included */
    int threads_per_row, rows_per_thread, unroll;
    int groups; /* of threads_per_row threads, in a block */
} nv4_rows;

/* For the problem's first or only product. */
nv4_rows nv4_rows_of(const nvfp4_problem *problem, const int *knobs);

/* The scale blocks that a thread can load at once. */
int nv4_rows_chunk_blocks(const nvfp4_problem *problem, int64_t k, nv4_strides weights);

int64_t nv4_rows_tiles(const nv4_rows *rows);

/* NULL, or the rule that the knobs break. */
const char *nv4_rows_check(const nvfp4_problem *problem, const nv4_target *target, const int *knobs);
double nv4_rows_estimate_us(const nv4_rows *rows, const nv4_target *target);

/* Sets the kernel's launch bounds, and the values that rows.ptx reads, apart from `follows`. */
void nv4_rows_describe(const nv4_rows *rows, const nvfp4_problem *problem, const nv4_target *target,
                       nv4_kernel_spec *kernel);

#endif
