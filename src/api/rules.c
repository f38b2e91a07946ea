#include "api/rules.h"

#include <stdlib.h>

/* A field has one rule, under the first of its names to be added. */
static void add_rule(nv4_rules *rules, bool is_list, nv4_rule rule)
{
    const nv4_field *field = &nv4_fields[rule.name];
    nv4_rule_list *list = field->kind == NVFP4_KIND_TENSOR ? &rules->tensors : &rules->global_scales;
    rule.offset = (is_list ? field->in_group : field->in_call) + rule.index * (int)sizeof(nvfp4_global_scale);
    for (int i = 0; i < list->count; i++)
        if (list->at[i].offset == rule.offset)
            return;
    if (rule.offset == 0 || field->kind == NVFP4_KIND_NUMBER)
        return;
    list->at[list->count++] = rule;
    list->taken_count += rule.is_taken;
}

static void add_rules(nv4_rules *rules, const nvfp4_problem *problem)
{
    bool is_list = problem->routing.grouping == NV4_BY_LIST;
    nv4_operand_list list;
    nv4_list_operands(problem, 1, &list);
    for (const nvfp4_operand_info *o = list.at; o < list.at + list.count; o++) {
        rules->index_counts[o->name] += (uint32_t)nv4_part_count(problem);
        add_rule(rules, is_list,
                 (nv4_rule){o->name, o->index, .is_taken = true, .clear_bits = (uintptr_t)o->alignment - 1});
    }
    nvfp4_operand_name other_bias =
        rules->index_counts[NVFP4_OPERAND_UP_WEIGHTS] ? NVFP4_OPERAND_BIAS : NVFP4_OPERAND_UP_BIAS;
    for (nvfp4_operand_name name = 0; name < (int)NV4_OPERAND_NAMES; name++)
        if (nv4_fields[name].why_not_taken && name != other_bias)
            add_rule(rules, is_list, (nv4_rule){name, .clear_bits = UINTPTR_MAX});
}

static void measure_growths(const nvfp4_problem *part, nv4_growth *growths)
{
    nv4_operand_list one, two, next_tile;
    nv4_list_operands(part, 1, &one);
    nv4_list_operands(part, 2, &two);
    nv4_list_operands(part, 1 + NV4_SWIZZLE_ROWS, &next_tile);
    for (int i = 0; i < one.count; i++) {
        const nvfp4_operand_info *o = &one.at[i];
        size_t grown = o->is_swizzled ? next_tile.at[i].bytes : two.at[i].bytes;
        growths[o->name] =
            (nv4_growth){o->bytes, grown - o->bytes, o->is_swizzled ? __builtin_ctz(NV4_SWIZZLE_ROWS) : 0};
    }
}

nv4_rules *nv4_rules_create(const nvfp4_problem *problem)
{
    nv4_rules *rules = calloc(1, sizeof *rules + (size_t)nv4_part_count(problem) * sizeof *rules->growths);
    if (!rules)
        return NULL;
    rules->blank = nv4_blank_call(NVFP4_PLANNED_M);
    rules->blank_group = nv4_call_as_group(&rules->blank);
    add_rules(rules, problem);
    rules->index_counts[NVFP4_OPERAND_WORKSPACE] = rules->index_counts[NVFP4_OPERAND_COUNTERS] = 1;
    rules->growths[0][NVFP4_OPERAND_COUNTERS].first = NVFP4_COUNTER_BYTES;
    for (int i = 0; i < nv4_part_count(problem); i++) {
        nvfp4_problem part;
        nv4_problem_part(problem, i, &part);
        measure_growths(&part, rules->growths[i]);
    }
    return rules;
}
