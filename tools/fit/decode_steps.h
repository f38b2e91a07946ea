/* Trials of products that start early, timed among unlike neighbours as a decode step has them. */
#ifndef NV4_FIT_DECODE_STEPS_H
#define NV4_FIT_DECODE_STEPS_H

#include "fit/draw.h"
#include "tune/rig.h"

/* Draws one layer, and prints the trials of its four products. */
nvfp4_status survey_decode_step(draw_state state, nvfp4_context *context, nv4_rig *rig);

#endif
