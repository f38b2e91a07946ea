/* The inner part of the reference: exact dot products of the rows of two matrices. */
#ifndef NV4_SUPPORT_DOTS_H
#define NV4_SUPPORT_DOTS_H

#include "problem/call.h"

/* Some rows of one batch of a matrix. */
typedef struct nv4_row_range {
    const nv4_matrix *matrix;
    const uint8_t *values, *scales; /* the batch's, as stored */
    int64_t first, count;
} nv4_row_range;

nv4_row_range nv4_rows_in(const nv4_call *call, const nv4_matrix *matrix, int64_t batch, int64_t first, int64_t count);

/* Writes the k elements of one row of the range. Returns its largest block scale, with NaN as infinity. */
double nv4_decode_row(const nv4_row_range *rows, int64_t row, int64_t k, double *out);

typedef struct nv4_dot {
    double sum, magnitude; /* of a b, and of |a b| */
} nv4_dot;

/* Fills dots[input->count][weights->count]. */
void nv4_dot_rows(const nv4_row_range *input, const nv4_row_range *weights, nv4_dot *dots);

#endif
