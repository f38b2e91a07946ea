/* A problem's operands as its caller sees them: what the steps read and write, by name. */
#ifndef NV4_PROBLEM_OPERANDS_H
#define NV4_PROBLEM_OPERANDS_H

#include "problem/problem.h"

typedef struct nv4_operand_list {
    int count;
    nvfp4_operand_info at[NV4_OPERAND_NAMES + NVFP4_MAX_SEGMENTS];
} nv4_operand_list;

/* For a run with this many tokens. The order and the count do not depend on them. A list has these for
 * each of its groups: see nv4_problem_part. */
void nv4_list_operands(const nvfp4_problem *problem, int64_t tokens, nv4_operand_list *list);

static inline int64_t nv4_operand_row_bytes(const nvfp4_operand_info *operand)
{
    return operand->columns * nv4_type_bits(operand->type) / 8;
}

/* Interleaved rows make a gate's operand the same tensor as another. Gives that one's name, or 0. */
nvfp4_operand_name nv4_operand_twin(const nvfp4_problem *problem, nvfp4_operand_name name);

#endif
