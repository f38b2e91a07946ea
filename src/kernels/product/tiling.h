/* How templates/product.ptx is cut to a problem: tiles, stages, registers and the division of work. */
#ifndef NV4_KERNELS_PRODUCT_TILING_H
#define NV4_KERNELS_PRODUCT_TILING_H

#include "kernels/experts.h"
#include "problem/buckets.h"

enum {
    NV4_SLICE = 128, /* elements along K */
    NV4_BLOCK_ROWS = 16,
    NV4_WARPGROUP_WARPS = 4,
    NV4_PRODUCER_WARPS = 4,
    NV4_MAX_CONSUMER_WARPS = 16,
    NV4_SPLIT_STREAM_K = 0,
    /* A tile's finisher reads its peers' sums one after another, so they must be few. */
    NV4_MAX_BLOCKS_PER_TILE = 8,
};

typedef struct nv4_geometry nv4_geometry;
typedef struct nv4_multiplier nv4_multiplier;

extern const nv4_multiplier nv4_mma_multiplier;

/* A variant's knobs, in the terms that all tensor-core families share. */
typedef struct nv4_tiling {
    const nv4_multiplier *multiplier;
    bool wgmma;
    bool fp8;       /* wgmma on e4m3; it is always staged */
    bool staged;    /* a first kernel writes the input to the workspace */
    int tile;       /* weight rows of a block, the gate's included */
    int row_blocks; /* 16-row blocks of a warp */
    int k_warps, depth;
    int tokens, stages;
    int team;  /* 1, or the blocks of a cluster that share each load of the input; 0 counts as 1 */
    int split; /* NV4_SPLIT_STREAM_K, 1 for whole tiles, or the blocks of a cluster that split K */
    /* For the families in kernels/blackwell. */
    bool fixed_depth; /* no knob sets it, so a stage may be far longer than K */
    bool fixed_width; /* it has one main loop */
    bool bulk_scales, bulk_input_scales;
    void (*reshape)(const struct nv4_tiling *tiling, nv4_geometry *geometry); /* before it is fitted to an SM */
} nv4_tiling;

typedef enum nv4_schedule { NV4_DENSE, NV4_SLOTS, NV4_LIST, NV4_SORTED } nv4_schedule;

/* One launch of product.ptx. There is one for each product step. */
typedef struct nv4_product {
    nv4_schedule schedule;
    int64_t rows, k;    /* of a list, the largest */
    int64_t max_tokens; /* of one group */
    nv4_counts served;  /* dense: the counts that it is cut for. It runs smaller ones too */
    int64_t batches;
    bool gated, staged, has_residual;
    bool gathers;            /* its rows are slots, and its input's are tokens */
    bool fp4_input;          /* as the main kernel finds it */
    bool is_short;           /* a down projection whose K is only a few stages */
    bool has_aligned_scales; /* the weights' lie in rows of whole 16-byte units */
} nv4_product;

static inline bool nv4_is_ragged(const nv4_product *product)
{
    return product->schedule == NV4_LIST || product->schedule == NV4_SORTED;
}

static inline bool nv4_is_by_experts(const nv4_product *product)
{
    return product->schedule == NV4_SLOTS || product->schedule == NV4_SORTED;
}

/* What templates/fp8/sums.ptx adds to the product's registers and shared memory, which the offsets are in. */
typedef struct nv4_fp8_layout {
    int table_at, token_scales_at, token_scale_bytes, carried_at;
    int carry_steps; /* 0 if K is short enough to need no carry */
    int carried_words;
    int registers; /* that a consumer needs beside an exact kernel's */
} nv4_fp8_layout;

struct nv4_geometry {
    int row_warps, consumer_warps, threads;
    int tile_rows, team_rows; /* outputs */
    int slices, cluster, team;
    int tokens, narrowest, width_step; /* the widths that have a main loop, from the widest down */
    int input_rows;                    /* tokens that a stage has room for */
    bool drains;                       /* wgmma's queue runs dry after each stage */
    bool pairs_scales;                 /* a stage of one slice holds the weights' scales of two */
    int least_cost, fixed_cost;
    /* Byte offsets in a stage, which starts with the input. */
    int weights_at, weight_tile_bytes, scales_at, scale_tile_bytes, input_scales_at, stage_bytes;
    int reduce_at, barriers_at, shared_bytes;
    int registers;          /* that a consumer needs */
    int consumer_registers; /* 0, or what setmaxnreg gives it */
    int producer_registers;
    bool early_factors; /* the global scales and biases are made ready before the main loop */
    bool may_spill;     /* it fits narrowly, or adds up very many warps' sums at once */
    nv4_fp8_layout fp8;
    int blocks_per_sm; /* 0: it does not fit */
};

enum { NV4_MAX_PRODUCTS = 2 };
int nv4_products_of(const nvfp4_problem *problem, const nv4_tiling *tiling, nv4_product products[NV4_MAX_PRODUCTS]);
/* An up projection is fastest in low tiles whose warps split K. A short product's warps take more rows instead, in
 * stages of the same size. */
nv4_tiling nv4_tiling_for(const nv4_product *product, const nv4_tiling *knobs);

/* The most tokens that a group is likely to have, which is what a token tile should be chosen for. */
int64_t nv4_likely_tokens(const nvfp4_problem *problem);
/* Whether the smaller value of the knob `tokens` cuts as few bands as the larger. */
bool nv4_does_as_well(const nvfp4_problem *problem, int smaller, int larger);

nv4_geometry nv4_geometry_of(const nv4_product *product, const nv4_tiling *knobs, const nv4_target *target);
/* Appends to the geometry's shared memory. `sums` is how many a thread holds. */
void nv4_lay_out_fp8(nv4_geometry *geometry, const nv4_target *target, int64_t k, int sums);
void nv4_set_fp8_values(const nv4_fp8_layout *layout, nv4_values *values);
/* Blocks that start beside an earlier launch go wherever it has left room, and an SM with more than its share ends
 * last. This much more shared memory for each keeps those out. */
int nv4_even_padding(const nv4_geometry *geometry, const nv4_target *target, int64_t blocks);
const char *nv4_tiling_check(const nvfp4_problem *problem, const nv4_target *target, const nv4_tiling *tiling);

/* What a step of this width takes, in units of 8 tokens. It follows templates/lib/bands.ptx. */
int nv4_step_cost(const nv4_geometry *geometry, int width);
int64_t nv4_steps(const nv4_geometry *geometry, int64_t k);
/* At least one step of any cost, so that every block between a tile's first and last has a piece. */
int64_t nv4_least_quota(const nv4_product *product, const nv4_geometry *geometry);

#endif
