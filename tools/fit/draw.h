/* Seeded problems for the cost model to learn from. None is a layer of the sweep, which judges it. */
#ifndef NV4_FIT_DRAW_H
#define NV4_FIT_DRAW_H

#include "problem/problem.h"

/* For erand48. */
typedef unsigned short draw_state[3];

nvfp4_status draw_problem(draw_state state, nvfp4_problem *problem);

/* The QKV, output, gated and down products of a made-up model, at a few tokens. They start early. */
enum { LAYER_PRODUCTS = 4 };
nvfp4_status draw_decode_layer(draw_state state, nvfp4_problem problems[LAYER_PRODUCTS]);

#endif
