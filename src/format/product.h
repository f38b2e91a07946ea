/* The inner part of the reference: exact dot products of the rows of two matrices. */
#ifndef NV4_FORMAT_PRODUCT_H
#define NV4_FORMAT_PRODUCT_H

#include <nvfp4.h>

/* Some rows of a matrix of any type. */
typedef struct nv4_rows {
    nvfp4_type type;
    nvfp4_scale_layout scale_layout;
    const uint8_t *values, *scales;
    int64_t stride, scale_stride;
    int64_t first, count, k;
} nv4_rows;

typedef struct nv4_dot {
    double sum, magnitude; /* of a b, and of |a b| */
} nv4_dot;

/* Fills dots[input->count][weights->count]. */
nvfp4_status nv4_dot_rows(const nv4_rows *input, const nv4_rows *weights, nv4_dot *dots);

#endif
