/* The families in the table of families.c. */
#ifndef NV4_KERNELS_FAMILIES_H
#define NV4_KERNELS_FAMILIES_H

#include "kernels/family.h"

extern const nv4_family nv4_gemv_family;
extern const nv4_family nv4_one_token_family;
extern const nv4_family nv4_one_token_staged_family;
extern const nv4_family nv4_few_token_family;
extern const nv4_family nv4_tiled_family;
extern const nv4_family nv4_wgmma_family;
extern const nv4_family nv4_wgmma_fp8_family;
extern const nv4_family nv4_quantize_family;
extern const nv4_family nv4_measure_family;
extern const nv4_family nv4_gemv_cvt_family;
extern const nv4_family nv4_mma_cvt_family;
extern const nv4_family nv4_mma_fp4_family;
extern const nv4_family nv4_tcgen05_family;

#endif
