/* The part of cuBLASLt's interface that an NVFP4 product needs, so that building needs none of its headers. */
#ifndef NV4_TOOLS_CUBLASLT_H
#define NV4_TOOLS_CUBLASLT_H

#include "cuda/driver.h"

#include <stdint.h>

enum { LT_FP32 = 0, LT_FP16 = 2, LT_FP4 = 33, LT_COMPUTE_FP32 = 68 };
enum { LT_TRANSPOSE_A = 3, LT_A_SCALES = 17, LT_B_SCALES = 18, LT_A_SCALE_MODE = 31, LT_B_SCALE_MODE = 32 };
enum { LT_TRANSPOSED = 1, LT_E4M3_FOR_EACH_16 = 1, LT_MOST_WORKSPACE = 1 };

typedef struct lt_choice {
    uint64_t algorithm[8];
    size_t workspace_bytes;
    int state;
    float waves;
    int reserved[4];
} lt_choice;

/* Each is named cublasLt<name>, and returns 0 on success. Matrices are column-major. */
#define LT_FUNCTIONS(X)                                                                                           \
    X(Create, (void **handle))                                                                                    \
    X(Destroy, (void *handle))                                                                                    \
    X(MatmulDescCreate, (void **product, int compute_type, int scale_type))                                       \
    X(MatmulDescSetAttribute, (void *product, int attribute, const void *value, size_t size))                     \
    X(MatmulDescDestroy, (void *product))                                                                         \
    X(MatrixLayoutCreate, (void **layout, int type, uint64_t rows, uint64_t columns, int64_t column_stride))      \
    X(MatrixLayoutDestroy, (void *layout))                                                                        \
    X(MatmulPreferenceCreate, (void **preference))                                                                \
    X(MatmulPreferenceSetAttribute, (void *preference, int attribute, const void *value, size_t size))            \
    X(MatmulPreferenceDestroy, (void *preference))                                                                \
    X(MatmulAlgoGetHeuristic, (void *handle, void *product, void *a, void *b, void *c, void *d, void *preference, \
                               int wanted, lt_choice *choices, int *count))                                       \
    X(Matmul, (void *handle, void *product, const void *alpha, const void *a, void *a_layout, const void *b,      \
               void *b_layout, const void *beta, const void *c, void *c_layout, void *d, void *d_layout,          \
               const void *algorithm, void *workspace, size_t workspace_bytes, CUstream stream))

#endif
