/* The rules for stated strides. */
#ifndef NV4_PROBLEM_LAYOUT_H
#define NV4_PROBLEM_LAYOUT_H

#include "problem/problem.h"

/* Checks the strides and the operands' sizes of a lowered problem, and brings the strides to one form. */
nvfp4_status nv4_problem_finish_layout(nvfp4_problem *problem);

#endif
