/* The GPU's best dense fp16 rate. */
#ifndef NV4_BENCH_PEAK_H
#define NV4_BENCH_PEAK_H

#include "tune/rig.h"

/* What cuBLAS is known to reach on the architecture's best-known GPU, scaled by the count of SMs. */
double nv4_stated_tflops(const nv4_target *target);

/* Times cuBLAS on random data in the rig's arena, which it overwrites. 0 if cuBLAS is absent or fails. */
double nv4_measure_tflops(nv4_rig *rig);

#endif
