#include "tune/workload.h"

#include "tune/reference.h"
#include "tune/routing.h"

#include <stdlib.h>
#include <string.h>

typedef struct pattern {
    uint32_t keep, force, nonzero;
} pattern;

static const pattern POSITIVE_FLOATS = {0x00FFFFFF, 0x3F000000, 0};
/* Magnitudes from 0.5 to 2 keep every slice of K far above the tolerance. Scales have no sign. */
static const pattern SIGNED[] = {
    [NVFP4_TYPE_FP4] = {0xFFFFFFFF, 0, 0x11111111},  [NVFP4_TYPE_FP16] = {0x87FF87FF, 0x38003800, 0},
    [NVFP4_TYPE_BF16] = {0x80FF80FF, 0x3F003F00, 0}, [NVFP4_TYPE_FP32] = {0x80FFFFFF, 0x3F000000, 0},
    [NVFP4_TYPE_E4M3] = {0x0F0F0F0F, 0x30303030, 0},
};

static nvfp4_status fill_words(nv4_rig *rig, nv4_buffer buffer, uint32_t seed, pattern bits)
{
    nv4_fill_block p = {buffer.address, (int64_t)buffer.bytes / 4, seed, bits.keep, bits.force, bits.nonzero};
    return nv4_rig_for_each(rig, NV4_RIG_FILL, p.words, &p, sizeof p);
}

nvfp4_status nv4_fill_signed(nv4_rig *rig, nv4_buffer buffer, nvfp4_type type)
{
    return fill_words(rig, buffer, 0, SIGNED[type]);
}

static nvfp4_status fill_region(nv4_workload *workload, nv4_region region, pattern bits)
{
    return fill_words(workload->rig, nv4_workload_span(workload, region, region), (uint32_t)region, bits);
}

/* The experts' global scales. An input that a step made is larger than the caller's. */
static nvfp4_status fill_factors(nv4_workload *workload, const nv4_step *step, const nv4_matrix *weights)
{
    if (!nv4_has(weights))
        return NVFP4_OK;
    pattern factors = {.keep = 0x007FFFFF};
    float least = nv4_unit_scale(weights->columns) / (step->input.place == NV4_IN_CALL ? 2 : 8);
    memcpy(&factors.force, &least, sizeof least);
    return fill_region(workload, (nv4_region)weights->global_scale, factors);
}

/* Everything that depends on the count of tokens. */
static nvfp4_status route_and_expect(nv4_workload *workload)
{
    double experts_hit = 1;
    if (workload->problem.experts)
        NV4_TRY(nv4_routing_fill(workload, &experts_hit));
    workload->work = nv4_work_of(&workload->problem, experts_hit);
    return nv4_reference_launch(workload);
}

nvfp4_status nv4_workload_fill(nv4_workload *workload)
{
    const nvfp4_problem *problem = &workload->problem;
    nv4_operand_list list;
    nv4_list_operands(problem, problem->tokens, &list);
    for (const nvfp4_operand_info *o = list.at; o < list.at + list.count; o++) {
        pattern bits = o->name == NVFP4_OPERAND_ROUTE_WEIGHTS ? POSITIVE_FLOATS : SIGNED[o->type];
        if (o->kind == NVFP4_KIND_TENSOR && !o->is_written && bits.keep)
            NV4_TRY(fill_region(workload, (nv4_region)o->name, bits));
    }
    for (const nv4_step *step = problem->steps; step < problem->steps + problem->step_count; step++) {
        NV4_TRY(fill_factors(workload, step, &step->weights));
        NV4_TRY(fill_factors(workload, step, &step->gate));
        if (step->input.global_scale)
            NV4_TRY(fill_region(workload, (nv4_region)step->input.global_scale, POSITIVE_FLOATS));
    }
    NV4_TRY(fill_region(workload, NV4_REGION_FLUSH, SIGNED[NVFP4_TYPE_FP4]));
    return route_and_expect(workload);
}

nvfp4_status nv4_workload_set_tokens(nv4_workload *workload, int64_t tokens)
{
    const nvfp4_problem *largest = &workload->largest;
    nvfp4_problem *problem = &workload->problem;
    if (tokens < 1 || tokens > largest->tokens)
        return nv4_fail(NVFP4_ERROR_INTERNAL, "a workload for %lld tokens was asked for %lld",
                        (long long)largest->tokens, (long long)tokens);
    if (tokens == problem->tokens)
        return NVFP4_OK;
    nv4_problem_with_tokens(largest, tokens, problem);
    for (int i = 0; i < problem->group_count; i++)
        problem->groups[i].tokens = (int32_t)nv4_ceil_div(largest->groups[i].tokens * tokens, largest->tokens);
    if (problem->group_count)
        NV4_TRY(nv4_problem_finish(problem));
    NV4_TRY(route_and_expect(workload));
    return nv4_rig_wait(workload->rig);
}

nvfp4_status nv4_workload_expect(nv4_workload *workload, nvfp4_compute compute)
{
    if (compute == workload->compute)
        return NVFP4_OK;
    workload->compute = compute;
    NV4_TRY(nv4_reference_launch(workload));
    return nv4_rig_wait(workload->rig);
}

nvfp4_status nv4_workload_create(nv4_rig *rig, const nvfp4_problem *problem, nv4_workload **created)
{
    nv4_workload *workload NV4_FREED = calloc(1, sizeof *workload);
    if (!workload)
        return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for the tuner's operands");
    workload->rig = rig;
    workload->problem = workload->largest = *problem;
    NV4_TRY(nv4_arena_allocate(workload));
    NV4_TRY(nv4_workload_fill(workload));
    NV4_TRY(nv4_rig_wait(rig));
    *created = workload;
    workload = NULL;
    return NVFP4_OK;
}
