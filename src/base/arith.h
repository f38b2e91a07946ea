/* Small integer helpers. */
#ifndef NV4_BASE_ARITH_H
#define NV4_BASE_ARITH_H

#include <stdbool.h>
#include <stdint.h>

#define NV4_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

static inline int64_t nv4_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t nv4_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t nv4_ceil_div(int64_t a, int64_t b)
{
    return (a + b - 1) / b;
}

static inline int64_t nv4_round_up(int64_t a, int64_t b)
{
    return nv4_ceil_div(a, b) * b;
}

/* The alignment that is left after stepping by any multiple of `stride`. */
static inline int nv4_alignment_after(int alignment, int64_t stride)
{
    while (stride % alignment != 0)
        alignment /= 2;
    return alignment;
}

#endif
