#include "support/fp8.h"

#include "format/numbers.h"
#include "support/host.h"

#include <math.h>
#include <stdlib.h>

#define SHORT_ROUNDOFF 0x1p-13
#define E4M3_ROUNDOFF 0x1p-4
#define LEAST_TOP 0x1p-100

static double e4m3(float x)
{
    return copysignf(nv4_e4m3_decode(nv4_e4m3_encode(x)), x);
}

static double top_of(const double *row, int64_t k)
{
    double top = LEAST_TOP;
    for (int64_t i = 0; i < k; i++) {
        if (!isfinite(row[i]))
            return NAN;
        top = fmax(top, fabs(row[i]));
    }
    return top;
}

static void round_weights(double *row, int64_t k, double largest_scale)
{
    double unit = largest_scale < 0.5 ? 6.0 / 256 : 6;
    for (int64_t i = 0; i < k; i++)
        row[i] = e4m3((float)(row[i] / unit)) * unit;
}

static void round_input(double *row, int64_t k)
{
    double top = top_of(row, k);
    float stretch = 448 / (float)top;
    for (int64_t i = 0; i < k; i++)
        row[i] = e4m3((float)row[i] * stretch) * top / 448;
}

typedef struct moments {
    double sum, magnitude, norm; /* of a b and of |a b|, and the root of that of (a b)^2 */
} moments;

static moments moments_of(const double *a, const double *b, int64_t k)
{
    moments all = {0};
    for (int64_t i = 0; i < k; i++) {
        double product = a[i] * b[i];
        all.sum += product;
        all.magnitude += fabs(product);
        all.norm += product * product;
    }
    all.norm = sqrt(all.norm);
    return all;
}

/* The documented worst case would let a missing block pass. But what the cuts take from a long sum either leans
 * its way, or cancels as noise does. */
static double short_sum_bound(moments all, int64_t k)
{
    double lap = (double)nv4_min(k, NV4_FP8_CARRY);
    double worst = (1.1 * lap + 256 + (double)k / 256) * all.magnitude;
    double likely = 0.55 * lap * fabs(all.sum) + (3 * sqrt(lap) + 32) * all.norm;
    return SHORT_ROUNDOFF * fmin(worst, likely);
}

/* An input that is known only within bounds may round any way, so its rounding joins them. */
static void widen_by_rounding(const double *values, double *bounds, int64_t k)
{
    double subnormal_step = (top_of(values, k) + top_of(bounds, k)) / 448 * 0x1p-9;
    for (int64_t i = 0; i < k; i++)
        bounds[i] += E4M3_ROUNDOFF * (fabs(values[i]) + bounds[i]) + subnormal_step;
}

static bool is_zero(const double *row, int64_t k)
{
    for (int64_t i = 0; i < k; i++)
        if (row[i] != 0)
            return false;
    return true;
}

void nv4_fp8_sums(const nv4_row_range *input, bool has_bounds, const nv4_row_range *weights, nv4_expected *sums)
{
    int64_t k = weights->matrix->columns, tokens = input->count / (has_bounds ? 2 : 1);
    double *row = nv4_test_calloc((size_t)((1 + input->count) * k), sizeof *row);
    double *values = row + k, *bounds = values + tokens * k;
    for (int64_t i = 0; i < input->count; i++)
        nv4_decode_row(input, i, k, values + i * k);
    for (int64_t at = 0; at < tokens * k; at += k) {
        if (!has_bounds || is_zero(bounds + at, k) || isnan(top_of(values + at, k)))
            round_input(values + at, k);
        else
            widen_by_rounding(values + at, bounds + at, k);
    }
    for (int64_t column = 0; column < weights->count; column++) {
        round_weights(row, k, nv4_decode_row(weights, column, k, row));
        for (int64_t token = 0; token < tokens; token++) {
            moments all = moments_of(values + token * k, row, k);
            moments inherited = has_bounds ? moments_of(bounds + token * k, row, k) : (moments){0};
            sums[token * weights->count + column] =
                (nv4_expected){all.sum, short_sum_bound(all, k) + fmin(inherited.magnitude, 2.5 * inherited.norm)};
        }
    }
    free(row);
}
