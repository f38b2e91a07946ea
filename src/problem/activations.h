/* The one table of activations. */
#ifndef NV4_PROBLEM_ACTIVATIONS_H
#define NV4_PROBLEM_ACTIVATIONS_H

#include <nvfp4.h>
#include <stdbool.h>

typedef struct nv4_activation {
    const char *name; /* as in a problem's text, and in the templates */
    nvfp4_activation kind;
    bool takes_limit, takes_alpha; /* the numbers that a call gives it */
    bool needs_gate;
} nv4_activation;

/* NULL for a number that is no activation. */
const nv4_activation *nv4_activation_of(nvfp4_activation kind);

#endif
