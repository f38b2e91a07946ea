/* Uniform random routing for a workload that has experts. */
#ifndef NV4_TUNE_ROUTING_H
#define NV4_TUNE_ROUTING_H

#include "tune/arena.h"

/* Writes every call's routing, and the first call's routes sorted by expert. Gives the mean number of
 * experts that a call hits. */
nvfp4_status nv4_routing_fill(nv4_workload *workload, double *experts_hit);

#endif
