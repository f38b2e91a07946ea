/* The gemv family, for another that differs only in its dot product. */
#ifndef NV4_KERNELS_GEMV_H
#define NV4_KERNELS_GEMV_H

#include "kernels/rows/rows.h"

typedef struct nv4_gemv_dot {
    const char *kernel_name;
    const char *name;   /* in templates/gemv.ptx */
    int blocks_percent; /* of the blocks that fit on an SM with dp4a's registers */
} nv4_gemv_dot;

const char *nv4_gemv_takes(const nvfp4_problem *problem, const nv4_target *target);
double nv4_gemv_estimate_us(const nvfp4_problem *problem, const nv4_target *target, const int *knob);
void nv4_gemv_prepare(nv4_recipe *recipe, const nv4_gemv_dot *dot);
nvfp4_status nv4_gemv_run(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher);

#endif
