/* Which variants of a problem a survey times, and how it writes their times. */
#ifndef NV4_FIT_PICKS_H
#define NV4_FIT_PICKS_H

#include "fit/draw.h"
#include "kernels/variant.h"

enum { MOST_PICKS = 28 };

typedef struct picks {
    nvfp4_problem problem;
    nv4_candidate candidates[MOST_PICKS]; /* the untuned choice is the first */
    int count;
} picks;

/* For the problem that `chosen` has. */
nvfp4_status pick_variants(draw_state state, const nv4_target *target, picks *chosen);

void print_trial(const nv4_target *target, const picks *chosen, int pick, double us);

#endif
