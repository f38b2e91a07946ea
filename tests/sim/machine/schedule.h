#ifndef SIM_MACHINE_SCHEDULE_H
#define SIM_MACHINE_SCHEDULE_H

#include "machine/machine.h"

enum { MAX_CLUSTER_WARPS = 16 * 32 };

/* Runs the warps, in a changing order, until all have exited. */
void cluster_run(cluster *c);

#endif
