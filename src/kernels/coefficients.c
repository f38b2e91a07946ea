#include "kernels/coefficients.h"

static const nv4_coefficients fitted = {
#define COEFFICIENT(name, value) .name = (value),
#include "kernels/coefficients.inc"
#undef COEFFICIENT
};

const nv4_coefficients *const nv4_fit = &fitted;
