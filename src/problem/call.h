/* The one form of a run's arguments, and where a step's matrices are in it. */
#ifndef NV4_PROBLEM_CALL_H
#define NV4_PROBLEM_CALL_H

#include "problem/steps.h"

typedef struct nv4_weights {
    const void *values, *scales, *bias;
    nvfp4_global_scale global_scale[NVFP4_MAX_SEGMENTS];
} nv4_weights;

/* As the caller gave them. Those that reach a family are checked, and at least one token has work. */
typedef struct nv4_call {
    int64_t tokens;
    const void *input, *input_scales;
    void *output, *output_scales;
    const void *residual, *norm_weight;
    const void *routing; /* experts: offsets. moe: ids */
    const float *route_weights;
    const int32_t *expert_map;
    float clamp_limit, alpha, norm_eps;
    const nvfp4_group_args *groups; /* of this build's size, with every m resolved */
    void *workspace;
    void *counters; /* see nv4_counters_in */
    nvfp4_global_scale input_global_scale, output_global_scale, down_input_global_scale;
    /* Last, as most of their bytes are the scales of segments that a call does not have, and need not set. */
    nv4_weights weights; /* the up projection, where there is a gate or a down */
    nv4_weights gate, down;
} nv4_call;

enum { NV4_OPERAND_NAMES = NVFP4_OPERAND_DOWN_INPUT_GLOBAL_SCALE + 1 };

/* What a name stands for. Some share a field: up_weights and weights, or ids and offsets. */
typedef struct nv4_field {
    const char *text;
    nvfp4_operand_kind kind;
    uint16_t in_call;  /* offsets, in an nv4_call */
    uint16_t in_group; /* and in an nvfp4_group_args; 0 if a list has no such operand */
    /* Ends "it must be NULL, because". NULL unless only some problems of an operation take the operand. */
    const char *why_not_taken;
} nv4_field;

extern const nv4_field nv4_fields[NV4_OPERAND_NAMES];

static inline void *nv4_field_in(const nv4_call *call, nvfp4_operand_name name)
{
    return (char *)call + nv4_fields[name].in_call;
}

static inline void *nv4_pointer_in(const nv4_call *call, nvfp4_operand_name name)
{
    void *pointer;
    __builtin_memcpy(&pointer, nv4_field_in(call, name), sizeof pointer);
    return pointer;
}

static inline void nv4_set_pointer(nv4_call *call, nvfp4_operand_name name, const void *pointer)
{
    __builtin_memcpy(nv4_field_in(call, name), &pointer, sizeof pointer);
}

/* One for each segment. A matrix that has none gives a 1. */
static inline const nvfp4_global_scale *nv4_global_scales_in(const nv4_call *call, const nv4_matrix *matrix)
{
    static const nvfp4_global_scale unit = {.value = 1};
    return matrix->global_scale ? nv4_field_in(call, matrix->global_scale) : &unit;
}

/* The counters, which every run finds clear and leaves clear. */
static inline void *nv4_counters_in(const nv4_call *call)
{
    return call->counters ? call->counters : call->workspace;
}

/* No pointers, and every global scale 1. */
nv4_call nv4_blank_call(int64_t tokens);

/* A GEMM's call as one group of a list. */
nvfp4_group_args nv4_call_as_group(const nv4_call *call);

#endif
