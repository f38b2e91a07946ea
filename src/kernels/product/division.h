/* How a call's work is divided among blocks, for templates/product/schedule.ptx. A team counts as one block. */
#ifndef NV4_KERNELS_PRODUCT_DIVISION_H
#define NV4_KERNELS_PRODUCT_DIVISION_H

#include "kernels/product/tiling.h"

/* One group's tokens. The first band is the short one. */
typedef struct nv4_bands {
    int64_t count;
    int width;
} nv4_bands;

typedef struct nv4_division {
    int64_t blocks, whole_tiles, line_length;
    int64_t quota;   /* ragged: each block's length of the line */
    int64_t sharers; /* dense: the blocks that share the line evenly */
    nv4_bands bands; /* dense */
} nv4_division;

/* The fewest bands, as templates/lib/bands.ptx cuts them. */
nv4_bands nv4_cut_into_bands(const nv4_geometry *geometry, int64_t tokens);

/* A ragged group's length on the schedule's line: its steps' cost, or its tiles if they stay whole. */
int64_t nv4_group_length(const nv4_tiling *tiling, const nv4_geometry *geometry, nv4_group_shape group,
                         nv4_bands bands);
int64_t nv4_resident_blocks(const nv4_geometry *geometry, const nv4_target *target);

/* With stream-K, it shares the tiles of the last wave in whichever way ends the call soonest. */
nv4_division nv4_divide_dense(const nv4_product *product, const nv4_tiling *tiling, const nv4_geometry *geometry,
                              const nv4_target *target, int64_t tokens, int64_t batches);
nv4_division nv4_divide_ragged(const nv4_product *product, const nv4_tiling *tiling, const nv4_geometry *geometry,
                               const nv4_target *target, int64_t line_length);

#endif
