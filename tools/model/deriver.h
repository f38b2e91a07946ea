/* What dense.c and experts.c share as they turn a group of layers into problems. */
#ifndef NV4_MODEL_DERIVER_H
#define NV4_MODEL_DERIVER_H

#include "model/findings.h"
#include "model/shard.h"
#include "problem/problem.h"

typedef struct nv4_deriver {
    const nv4_config *config;
    const nv4_model_options *options;
    nv4_findings *findings;
} nv4_deriver;

/* One attention block, MLP or set of experts. */
typedef struct nv4_layer_group {
    const nv4_layer *layers, *end;
    const nv4_layer *by_role[NV4_ROLE_COUNT]; /* NULL where the group has none */
    char name[NV4_MAX_TENSOR_NAME + 1];
} nv4_layer_group;

/* The first half of an MLP: a gate and an up projection, stored apart or fused, or an up projection alone. */
typedef struct nv4_mlp_input {
    const nv4_layer *layer; /* NULL if the group has no such half in NVFP4 */
    bool gated;
    nvfp4_activation activation; /* NONE if no kernel has it */
    const char *activation_name;
} nv4_mlp_input;

static inline bool nv4_is_nvfp4(const nv4_layer *layer)
{
    return layer && !layer->other_format;
}

void nv4_start_problem(const nv4_deriver *self, nv4_op op, const nv4_shard *shard, nvfp4_problem *problem);

/* Who runs a problem. Other engines get it as it is. */
enum { NV4_BY_OTHERS = 1 << NV4_ANY_ENGINE, NV4_BY_TRANSFORMERS = 1 << NV4_TRANSFORMERS, NV4_BY_VLLM = 1 << NV4_VLLM };

/* Adds it in each form that a served one of `users` plans. `part` says what it does in the group, or is NULL for a
 * single projection. */
nvfp4_status nv4_add_problem(nv4_deriver *self, const nvfp4_problem *problem, int users, const nv4_layer *layer,
                             const char *part);

nv4_mlp_input nv4_find_mlp_input(const nv4_deriver *self, const nv4_layer_group *group);
nvfp4_status nv4_start_mlp_problem(const nv4_deriver *self, nv4_op op, nv4_mlp_input input, int64_t ranks,
                                   nvfp4_problem *problem);
/* For up's scales, which follow gate's in one tensor. */
void nv4_align_to_second_half(nvfp4_problem *problem);

nvfp4_status nv4_add_dense(nv4_deriver *self, const nv4_layer_group *group);
nvfp4_status nv4_add_experts(nv4_deriver *self, const nv4_layer_group *group);

#endif
