#include "support/expected.h"

#include "format/numbers.h"

#include <math.h>

#define ACTIVATION_ERROR 0x1p-18
/* An exponential that leaves fp32's range turns a result below this fraction of its argument into 0. */
#define ACTIVATION_FLOOR 0x1p-120

nv4_expected nv4_expected_times(nv4_expected a, nv4_expected b)
{
    double value = a.value * b.value;
    double bound = fabs(a.value) * b.bound + a.bound * (fabs(b.value) + b.bound);
    return (nv4_expected){value, bound + NV4_FP32_ROUNDOFF * (fabs(value) + bound)};
}

/* The bound of a sum along K already has room for rounding x once more. */
nv4_expected nv4_expected_plus(nv4_expected x, double term)
{
    return (nv4_expected){x.value + term, x.bound + NV4_FP32_ROUNDOFF * fabs(term)};
}

/* Unlike fmin and fmax, this keeps NaN. */
static double clamp(double x, double low, double high)
{
    if (x < low)
        return low;
    return x > high ? high : x;
}

static double swish(double x, double exponent)
{
    return x / (1 + exp(-exponent));
}

static double curve(nvfp4_activation kind, const nv4_call *call, double x)
{
    double capped = clamp(x, -INFINITY, call->clamp_limit);
    switch (kind) {
    case NVFP4_ACTIVATION_NONE:
        break;
    case NVFP4_ACTIVATION_SILU:
        return swish(x, x);
    case NVFP4_ACTIVATION_GELU_TANH:
        return swish(x, 2 * sqrt(M_2_PI) * (x + 0.044715 * x * x * x));
    case NVFP4_ACTIVATION_RELU2:
        return x < 0 ? 0 : x * x;
    case NVFP4_ACTIVATION_SILU_CLAMP:
        return swish(capped, capped);
    case NVFP4_ACTIVATION_GELU:
        return x * erfc(-x * M_SQRT1_2) / 2;
    case NVFP4_ACTIVATION_SWIGLU_OAI:
        return swish(capped, call->alpha * capped);
    case NVFP4_ACTIVATION_SWIGLUSTEP:
        return clamp(swish(x, x), -INFINITY, call->clamp_limit);
    }
    return x;
}

/* Where the curve has its minimum. It is monotonic on either side. */
static double dip(const nv4_activation *activation, const nv4_call *call)
{
    if (activation->kind == NVFP4_ACTIVATION_GELU_TANH)
        return -0.7524614220710163;
    if (activation->kind == NVFP4_ACTIVATION_GELU)
        return -0.7517915246935645;
    return -1.2784645427610738 / (activation->takes_alpha ? call->alpha : 1);
}

static nv4_expected activate(const nv4_activation *activation, const nv4_call *call, nv4_expected x)
{
    if (activation->kind == NVFP4_ACTIVATION_NONE)
        return x;
    double low = x.value - x.bound;
    double high = x.value + x.bound;
    double extremes[] = {low, high, clamp(dip(activation, call), low, high)};
    nv4_expected y = {curve(activation->kind, call, x.value), 0};
    for (int i = 0; i < NV4_COUNT(extremes); i++)
        y.bound = fmax(y.bound, fabs(curve(activation->kind, call, extremes[i]) - y.value));
    y.bound += ACTIVATION_ERROR * (fabs(y.value) + y.bound) + ACTIVATION_FLOOR * fabs(x.value);
    return y;
}

nv4_expected nv4_expected_activated(const nv4_activation *activation, const nv4_call *call, const nv4_expected *gate,
                                    nv4_expected up)
{
    if (!gate)
        return activate(activation, call, up);
    if (activation->takes_limit)
        up.value = clamp(up.value, -call->clamp_limit, call->clamp_limit);
    if (activation->kind == NVFP4_ACTIVATION_SWIGLU_OAI)
        up = nv4_expected_plus(up, 1);
    return nv4_expected_times(activate(activation, call, *gate), up);
}

double nv4_float_round(nvfp4_type type, double value)
{
    unsigned char element[4];
    nv4_float_store(element, type, 0, value);
    return nv4_float_load(element, type, 0);
}

/* The kernel's number may round either way, if the bound spans a midpoint. */
nv4_expected nv4_expected_rounded(nvfp4_type type, nv4_expected x)
{
    double value = nv4_float_round(type, x.value);
    double above = nv4_float_round(type, x.value + x.bound) - value;
    double below = value - nv4_float_round(type, x.value - x.bound);
    return (nv4_expected){value, fmax(above, below)};
}

static uint8_t scale_for(float largest, nvfp4_global_scale global)
{
    return nv4_e4m3_encode(global.reciprocal ? largest / 6 * global.value : largest / (6 * global.value));
}

static double quantized(double x, uint8_t code, nvfp4_global_scale global)
{
    float scale = nv4_e4m3_decode(code), step = global.reciprocal ? scale / global.value : scale * global.value;
    return step > 0 ? nv4_e2m1_decode(nv4_e2m1_encode((float)x / step)) * scale : 0;
}

void nv4_expected_quantize(nv4_expected *block, nvfp4_global_scale global, bool in_epilogue)
{
    double at_least = 0, at_most = 0;
    bool has_nan = isnan(global.value);
    for (nv4_expected *x = block; x < block + NV4_SCALE_BLOCK; x++) {
        x->bound = isinf(x->value) ? 0 : x->bound + (in_epilogue && x->bound > 0 ? 0x1p-20 * fabs(x->value) : 0);
        at_least = fmax(at_least, fabs(x->value) - x->bound);
        at_most = fmax(at_most, fabs(x->value) + x->bound);
        has_nan |= isnan(x->value);
    }
    uint8_t first = scale_for((float)at_least, global), last = scale_for((float)at_most, global);
    for (nv4_expected *x = block; x < block + NV4_SCALE_BLOCK; x++) {
        double low = INFINITY, high = -INFINITY;
        for (uint8_t code = first; code <= last && !has_nan; code++) {
            low = fmin(low, quantized(x->value - x->bound, code, global));
            high = fmax(high, quantized(x->value + x->bound, code, global));
        }
        *x = has_nan ? (nv4_expected){NAN, 0} : (nv4_expected){(low + high) / 2, (high - low) / 2};
    }
}

bool nv4_expected_accepts(nv4_expected expected, nvfp4_type output_type, double got)
{
    if (isnan(expected.value))
        return isnan(got);
    if (isinf(expected.value))
        return got == expected.value;
    return got >= nv4_float_round(output_type, expected.value - expected.bound) &&
           got <= nv4_float_round(output_type, expected.value + expected.bound);
}
