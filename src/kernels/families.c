#include "kernels/families.h"

#include "base/arith.h"

static const nv4_family *const families[] = {
    &nv4_gemv_family,
    &nv4_few_token_family,
    &nv4_tiled_family,
    &nv4_wgmma_family,
    &nv4_quantize_family,
    &nv4_gemv_cvt_family,
    &nv4_mma_cvt_family,
    &nv4_mma_fp4_family,
    &nv4_tcgen05_family,
    &nv4_one_token_family,
    &nv4_measure_family,
    &nv4_wgmma_fp8_family,
    &nv4_one_token_staged_family,
};

const nv4_family *nv4_family_at(int index)
{
    return index >= 0 && index < NV4_COUNT(families) ? families[index] : NULL;
}
