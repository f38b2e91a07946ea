/* Stands in for a slow producer in front of a call with constant_weights=1. */
#ifndef NV4_SUPPORT_LATE_H
#define NV4_SUPPORT_LATE_H

#include "support/device.h"
#include "support/operands.h"

/* Launches two kernels. The first garbles every uploaded operand but the weights and their scales. The second
 * lets the next kernel start at once, and only then, after a pause, puts them right. So a call that touches
 * any of them before its wait goes wrong on a GPU, and is a fault in the simulator. Before sm_90
 * nothing overlaps, and this does nothing. */
void nv4_write_operands_late(const nv4_test_device *device, const nv4_operands *operands, nvfp4_stream stream);

#endif
