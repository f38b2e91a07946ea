#include "kernels/experts.h"

enum { EXPERTS_PER_LONE_SLOT = 8 };

void nv4_describe_ids(nv4_kernel_spec *kernel, nv4_id_params *ready, const nvfp4_problem *problem)
{
    const nv4_router *routing = &problem->routing;
    nv4_values *values = &kernel->values;
    nv4_set_number(values, "experts", problem->experts);
    nv4_set_number(values, "id_bytes", nv4_has(&routing->table) ? routing->table.format->bits / 8 : 0);
    nv4_set_number(values, "mapped_ids", routing->expert_map.columns);
    nv4_id_params_offsets(values, nv4_offset_in(kernel, ready));
    nv4_bind_array(kernel, &ready->routing, &routing->table.values);
    nv4_bind_array(kernel, &ready->expert_map, &routing->expert_map.values);
}

bool nv4_runs_slot_by_slot(const nvfp4_problem *problem)
{
    return problem->routing.grouping == NV4_BY_IDS &&
           (problem->tokens == 1 || problem->tokens * problem->topk * EXPERTS_PER_LONE_SLOT <= nv4_id_count(problem));
}
