/* From a caller's descriptor to a checked problem. */
#ifndef NV4_API_DESCRIPTORS_H
#define NV4_API_DESCRIPTORS_H

#include "problem/problem.h"

/* `given` is the operation's descriptor, of any release's size. */
nvfp4_status nv4_read_desc(nv4_op op, const void *given, nvfp4_problem *problem);

#endif
