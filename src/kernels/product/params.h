/* The parameter block of templates/product.ptx. */
#ifndef NV4_KERNELS_PRODUCT_PARAMS_H
#define NV4_KERNELS_PRODUCT_PARAMS_H

#include "kernels/product/launches.h"

typedef struct nv4_product_group {
    nv4_table_entry entry;
    uint32_t rows, k;
    const void *weights, *scales, *input, *input_scales;
    void *output;
    nvfp4_global_scale weight_scale, input_scale;
} nv4_product_group;

typedef struct nv4_product_params {
    nv4_tensor_map input_map;
    nvfp4_global_scale segment_scales[NVFP4_MAX_SEGMENTS];
    uint32_t segment_ends[NVFP4_MAX_SEGMENTS];
    const void *bias, *gate_bias, *gate_weights, *gate_scales;
    nvfp4_global_scale gate_scale;
    const void *table; /* of groups; for slots, the ids */
    const void *row_tokens;
    void *workspace, *counters;
    int64_t input_batch_stride, input_scale_batch_stride, output_batch_stride;
    uint32_t group_count, whole_tiles, line_length, quota, sharers, band_count, band_width;
    uint32_t input_tokens; /* of all groups */
    float clamp_limit;
    /* A list's last entry only marks the end of the line. Other schedules have just the first. */
    nv4_product_group groups[NVFP4_MAX_GROUPS + 1];
} nv4_product_params;

#endif
