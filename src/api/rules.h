/* What a run's arguments must be like, worked out from the problem's operands when it is planned. */
#ifndef NV4_API_RULES_H
#define NV4_API_RULES_H

#include "problem/operands.h"

/* One pointer or global scale of a call, or of each group of a list. */
typedef struct nv4_rule {
    nvfp4_operand_name name;
    int index;
    int offset;
    bool is_taken;        /* else it must be NULL, or a plain 1 */
    uintptr_t clear_bits; /* of the pointer */
} nv4_rule;

typedef struct nv4_rule_list {
    int count, taken_count; /* those that are taken come first */
    nv4_rule at[NV4_OPERAND_NAMES];
} nv4_rule_list;

/* An operand's bytes grow with each token, or with each tile of swizzled scales. */
typedef struct nv4_growth {
    size_t first, step;
    int shift;
} nv4_growth;

static inline size_t nv4_bytes_at(const nv4_growth *growth, int64_t tokens)
{
    return growth->first + growth->step * (size_t)((tokens - 1) >> growth->shift);
}

typedef struct nv4_rules {
    nv4_rule_list tensors, global_scales;
    nv4_call blank; /* what nvfp4_run starts from */
    nvfp4_group_args blank_group;
    uint32_t index_counts[NV4_OPERAND_NAMES]; /* 0 for a name that the problem does not take */
    nv4_growth growths[][NV4_OPERAND_NAMES];  /* of each part */
} nv4_rules;

/* NULL if memory ran out. Free it. */
nv4_rules *nv4_rules_create(const nvfp4_problem *problem);

#endif
