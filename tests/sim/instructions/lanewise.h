/* Defines handlers that compute each lane alone. */
#ifndef SIM_INSTRUCTIONS_LANEWISE_H
#define SIM_INSTRUCTIONS_LANEWISE_H

#include "machine/machine.h"
#include "ptx/decode.h"

#define LANE(T, lanes) (sizeof(T) == 8 ? (T)((const uint64_t *)(lanes))[lane] : (T)((const uint32_t *)(lanes))[lane])

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type */
#define DEFINE_WRITE(name, T)                                        \
    INLINE void name(T *destination, const T *values, uint32_t mask) \
    {                                                                \
        if (mask == ALL_LANES)                                       \
            for (uint32_t lane = 0; lane < LANES; lane++)            \
                destination[lane] = values[lane];                    \
        else                                                         \
            FOR_LANES (lane, mask)                                   \
                destination[lane] = values[lane];                    \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
DEFINE_WRITE(write_narrow, uint32_t)
DEFINE_WRITE(write_wide, uint64_t)

/* The result has type R. The expression sees the sources as a, b, c and e, of types A, B, C and uint32_t, and the
 * instruction's `mode` and `flags`. It is evaluated for inactive lanes too, so it must be safe for any value. */
#define LANEWISE(name, R, A, B, C, expression)                                                            \
    static void name(warp *w, const instruction *in, uint32_t mask)                                       \
    {                                                                                                     \
        const void *as = narrow(w, &in->op[1]), *bs = narrow(w, &in->op[2]), *cs = narrow(w, &in->op[3]); \
        const uint32_t *es = narrow(w, &in->op[4]), mode = in->mode, flags = in->flags;                   \
        uint32_t narrows[LANES];                                                                          \
        uint64_t wides[LANES];                                                                            \
        for (uint32_t lane = 0; lane < LANES; lane++) {                                                   \
            A a = LANE(A, as);                                                                            \
            B b = LANE(B, bs);                                                                            \
            C c = LANE(C, cs);                                                                            \
            uint32_t e = es[lane];                                                                        \
            (void)a, (void)b, (void)c, (void)e, (void)mode, (void)flags;                                  \
            R result = (R)(expression);                                                                   \
            if (sizeof(R) == 8)                                                                           \
                wides[lane] = (uint64_t)result;                                                           \
            else                                                                                          \
                narrows[lane] = sizeof(R) == 2 ? (uint16_t)result : (uint32_t)result;                     \
        }                                                                                                 \
        if (sizeof(R) == 8)                                                                               \
            write_wide(wide(w, &in->op[0]), wides, mask);                                                 \
        else                                                                                              \
            write_narrow(narrow(w, &in->op[0]), narrows, mask);                                           \
    }

#define LANEWISE32(name, expression) LANEWISE(name, uint32_t, uint32_t, uint32_t, uint32_t, expression)
#define LANEWISE64(name, expression) LANEWISE(name, uint64_t, uint64_t, uint64_t, uint64_t, expression)

#endif
