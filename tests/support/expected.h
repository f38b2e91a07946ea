/* Numbers with a bound on a kernel's error, and what each step of an epilogue does to both.
 * docs/formats.md states the bounds. */
#ifndef NV4_SUPPORT_EXPECTED_H
#define NV4_SUPPORT_EXPECTED_H

#include "problem/call.h"

#define NV4_FP32_ROUNDOFF 0x1p-24

typedef struct nv4_expected {
    double value; /* before the rounding to the output's type */
    double bound; /* how far the fp32 result may be from it. Negative: the element is not written */
} nv4_expected;

/* Both are done in fp32. */
nv4_expected nv4_expected_times(nv4_expected a, nv4_expected b);
nv4_expected nv4_expected_plus(nv4_expected x, double term);

/* With the call's limit and alpha. `gate` is NULL if there is none. */
nv4_expected nv4_expected_activated(const nv4_activation *activation, const nv4_call *call, const nv4_expected *gate,
                                    nv4_expected up);

double nv4_float_round(nvfp4_type type, double value);
nv4_expected nv4_expected_rounded(nvfp4_type type, nv4_expected x);

/* Rounds a block of 16 to NVFP4, as far as the bounds decide. The results are codes times the block's scale, without
 * the global one, which is on the host. An epilogue does not divide as the quantiser does, and so has more room. */
void nv4_expected_quantize(nv4_expected *block, nvfp4_global_scale global, bool in_epilogue);

/* Whether some number within the bound rounds to `got`. NaN agrees with NaN only. */
bool nv4_expected_accepts(nv4_expected expected, nvfp4_type output_type, double got);

#endif
