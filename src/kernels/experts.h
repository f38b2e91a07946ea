/* What the families that follow a router share. */
#ifndef NV4_KERNELS_EXPERTS_H
#define NV4_KERNELS_EXPERTS_H

#include "kernels/params.h"

/* For templates/lib/experts.ptx. */
#define NV4_ID_FIELDS(F)                          \
    F(const void *, routing) /* ids or offsets */ \
    F(const int32_t *, expert_map)
NV4_PARAMS(nv4_id_params, NV4_ID_FIELDS)

/* `ready` is a part of the kernel's ready block. */
void nv4_describe_ids(nv4_kernel_spec *kernel, nv4_id_params *ready, const nvfp4_problem *problem);

/* With so few slots, hardly any two share an expert, and sorting them would only cost a launch. */
bool nv4_runs_slot_by_slot(const nvfp4_problem *problem);

#endif
