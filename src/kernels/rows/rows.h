/* What the families on templates/gemv/rows.ptx share. They have the same four knobs, in this order. */
#ifndef NV4_KERNELS_ROWS_ROWS_H
#define NV4_KERNELS_ROWS_ROWS_H

#include "kernels/experts.h"
#include "kernels/finish.h"
#include "kernels/norm.h"

enum { NV4_ROWS_TILE, NV4_ROWS_THREADS_PER_ROW, NV4_ROWS_PER_THREAD, NV4_ROWS_UNROLL };

/* How one launch's blocks cut a step's stack of matrices. */
typedef struct nv4_cut {
    const nv4_step *step;
    int64_t batches;
    bool gated, swizzled, fp4_input, starts_early;
    bool staged;      /* each warp arranges its part of the input in shared memory */
    int chunk_blocks; /* the scale blocks that a thread can load at once */
    int tile;         /* weight rows of a block, the gate's included */
    int threads_per_row, rows_per_thread, unroll;
    int groups; /* of threads_per_row threads, in a block */
} nv4_cut;

#define NV4_ROWS_FIELDS(F)                    \
    F(const void *, weights)                  \
    F(const void *, weight_scales)            \
    F(const void *, input)                    \
    F(const void *, input_scales)             \
    F(void *, output)                         \
    F(nvfp4_global_scale, input_global_scale) \
    F(nv4_finish_params, finish)              \
    F(const void *, gate_weights)             \
    F(const void *, gate_scales)              \
    F(nv4_norm_params, norm)                  \
    F(nv4_id_params, ids)
NV4_PARAMS(nv4_rows_params, NV4_ROWS_FIELDS)

nv4_cut nv4_cut_of(const nvfp4_problem *problem, const nv4_step *step, const int *knobs);

/* NULL, or the rule that the knobs break. */
const char *nv4_check_cut(const nv4_cut *cut, const nv4_target *target);
const char *nv4_rows_check(const nvfp4_problem *problem, const nv4_target *target, const int *knobs);
double nv4_rows_estimate_us(const nv4_cut *cut, const nv4_target *target);

/* Gives the recipe's newest kernel its launch bounds, and all that rows.ptx and store.ptx take but
 * output_batch_stride. Returns its ready block. */
nv4_rows_params *nv4_rows_describe(nv4_recipe *recipe, const nv4_cut *cut);
nvfp4_status nv4_rows_launch(const nv4_recipe *recipe, int kernel, const nv4_call *call, const nv4_launcher *launcher,
                             int64_t batches);

#endif
