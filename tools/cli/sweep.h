/* The sweep: real models' layers that were never tuned, at whatever counts of tokens a server may meet. */
#ifndef NV4_CLI_SWEEP_H
#define NV4_CLI_SWEEP_H

#include "cli/problems.h"

#define NV4_SWEEP "sweep"

enum { NV4_SWEEP_COUNTS = 18, NV4_SWEEP_DEFAULT_SEED = 1 };

/* Adds the layers that the seed draws, each as one range of tokens. */
nvfp4_status nv4_sweep_add(nv4_problems *problems, int64_t seed);

/* Whether any seed could draw a layer with the sizes in this text. */
bool nv4_sweep_holds(const char *problem);

/* The counts at which the seed runs one of those layers, in rising order. They follow from its text. */
void nv4_sweep_counts(const char *layer, int64_t seed, int64_t tokens[NV4_SWEEP_COUNTS]);

#endif
