/* Trials of products that start early, timed among unlike neighbours as a decode step has them. */
#ifndef NV4_FIT_DECODE_STEPS_H
#define NV4_FIT_DECODE_STEPS_H

#include "cli/worker.h"
#include "fit/draw.h"

/* Prints the trials of a layer's products. */
nvfp4_status survey_decode_step(const nvfp4_problem problems[LAYER_PRODUCTS], draw_state state, const nv4_gpu *gpu);

#endif
