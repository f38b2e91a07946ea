/* The cost models' coefficients. docs/kernels.md says how they are fitted. */
#ifndef NV4_KERNELS_COEFFICIENTS_H
#define NV4_KERNELS_COEFFICIENTS_H

#include <math.h>

typedef struct nv4_coefficients {
#define COEFFICIENT(name, value) double name;
#include "kernels/coefficients.inc"
#undef COEFFICIENT
} nv4_coefficients;

/* A pointer, so that nvfp4-fit can link in a set of its own. */
extern const nv4_coefficients *const nv4_fit;

/* The time of two things that overlap, but not perfectly. */
static inline double nv4_soft_max(double a, double b, double sharpness)
{
    double larger = fmax(a, b);
    return larger * pow(1 + pow(fmin(a, b) / larger, sharpness), 1 / sharpness);
}

#endif
