#include "problem/activations.h"

#include "base/arith.h"

static const nv4_activation activations[] = {
    {"none", .kind = NVFP4_ACTIVATION_NONE},
    {"silu", .kind = NVFP4_ACTIVATION_SILU},
    {"gelu_tanh", .kind = NVFP4_ACTIVATION_GELU_TANH},
    {"relu2", .kind = NVFP4_ACTIVATION_RELU2},
    {"silu_clamp", .kind = NVFP4_ACTIVATION_SILU_CLAMP, .takes_limit = true},
    {"gelu", .kind = NVFP4_ACTIVATION_GELU},
    {"swiglu_oai", .kind = NVFP4_ACTIVATION_SWIGLU_OAI, .takes_limit = true, .takes_alpha = true, .needs_gate = true},
    {"swiglustep", .kind = NVFP4_ACTIVATION_SWIGLUSTEP, .takes_limit = true, .needs_gate = true},
};

const nv4_activation *nv4_activation_of(nvfp4_activation kind)
{
    return (unsigned)kind < NV4_COUNT(activations) ? &activations[kind] : NULL;
}
