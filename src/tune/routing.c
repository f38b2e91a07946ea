#include "tune/routing.h"

#include <stdlib.h>
#include <string.h>

typedef struct router {
    const nvfp4_problem *problem;
    int64_t topk, slots, id_count;
    uint64_t random;
    int32_t *ids, *sorted_slots, *places; /* one for each slot */
    int32_t *deck, *experts;              /* one for each id */
    int32_t *starts;                      /* one for each expert, and one more */
} router;

static uint32_t random_below(router *r, int64_t limit)
{
    r->random = r->random * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((r->random >> 32) * (uint64_t)limit >> 32);
}

static int32_t expert_of(const router *r, int64_t slot)
{
    return r->ids[slot] < 0 ? -1 : r->experts[r->ids[slot]];
}

/* A token's ids are distinct. Slots beyond the number of ids go to other ranks, as -1. */
static void draw(router *r)
{
    memset(r->starts, 0, sizeof *r->starts * (size_t)(r->problem->experts + 1));
    for (int64_t slot = 0; slot < r->slots; slot++) {
        int64_t dealt = slot % r->topk;
        r->ids[slot] = -1;
        if (dealt >= r->id_count)
            continue;
        int32_t *card = &r->deck[dealt + random_below(r, r->id_count - dealt)];
        r->ids[slot] = *card;
        *card = r->deck[dealt];
        r->deck[dealt] = r->ids[slot];
        if (expert_of(r, slot) >= 0)
            r->starts[expert_of(r, slot) + 1]++;
    }
    for (int64_t expert = 0; expert < r->problem->experts; expert++)
        r->starts[expert + 1] += r->starts[expert];
}

static void write_set(const router *r, char *set)
{
    const nv4_router *routing = &r->problem->routing;
    if (routing->grouping == NV4_BY_OFFSETS) {
        memcpy(set, r->starts, sizeof *r->starts * (size_t)(r->problem->experts + 1));
    } else if (routing->table.format->type == NVFP4_TYPE_INT32) {
        memcpy(set, r->ids, sizeof *r->ids * (size_t)r->slots);
    } else {
        for (int64_t slot = 0; slot < r->slots; slot++)
            memcpy(set + 8 * slot, &(int64_t){r->ids[slot]}, 8);
    }
}

/* Does nothing if the workload has no such buffer. */
static nvfp4_status upload(nv4_workload *workload, nv4_region region, const int32_t *numbers, int64_t count)
{
    CUdeviceptr to = nv4_workload_address(workload, region, 0, 0);
    return to ? nv4_rig_upload(workload->rig, to, numbers, sizeof *numbers * (size_t)count) : NVFP4_OK;
}

/* For the reference. Uses up r->starts. */
static nvfp4_status describe_first_call(nv4_workload *workload, router *r)
{
    workload->routed_rows = r->starts[r->problem->experts];
    workload->busiest_expert_rows = 0;
    for (int64_t expert = 0; expert < r->problem->experts; expert++)
        workload->busiest_expert_rows =
            nv4_max(workload->busiest_expert_rows, r->starts[expert + 1] - r->starts[expert]);
    NV4_TRY(upload(workload, NV4_REGION_SORTED_START, r->starts, r->problem->experts + 1));
    for (int64_t slot = 0; slot < r->slots; slot++) {
        r->places[slot] = expert_of(r, slot) < 0 ? -1 : r->starts[expert_of(r, slot)]++;
        if (r->places[slot] >= 0)
            r->sorted_slots[r->places[slot]] = (int32_t)slot;
    }
    NV4_TRY(upload(workload, NV4_REGION_SORTED_SLOT, r->sorted_slots, r->slots));
    return upload(workload, NV4_REGION_SORTED_PLACE, r->places, r->slots);
}

/* A map takes the last ids, backwards, so that a kernel which ignores it is wrong. */
static nvfp4_status map_experts(nv4_workload *workload, router *r)
{
    for (int32_t id = 0; id < r->id_count; id++) {
        int32_t expert = r->problem->global_experts ? (int32_t)r->id_count - 1 - id : id;
        r->deck[id] = id;
        r->experts[id] = expert < r->problem->experts ? expert : -1;
    }
    return upload(workload, NVFP4_OPERAND_EXPERT_MAP, r->experts, r->id_count);
}

static nvfp4_status fill_sets(nv4_workload *workload, router *r, char *sets, double *experts_hit)
{
    nv4_region table = (nv4_region)r->problem->routing.table.values.name;
    nv4_buffer all = nv4_workload_span(workload, table, table);
    NV4_TRY(map_experts(workload, r));
    int64_t hits = 0;
    for (int set = 0; set < workload->routing_sets; set++) {
        do /* the first call is the one that is checked, so it must have work */
            draw(r);
        while (set == 0 && r->slots > 0 && r->starts[r->problem->experts] == 0);
        write_set(r, sets + (nv4_workload_address(workload, table, 0, set) - all.address));
        for (int64_t expert = 0; expert < r->problem->experts; expert++)
            hits += r->starts[expert + 1] > r->starts[expert];
        if (set == 0)
            NV4_TRY(describe_first_call(workload, r));
    }
    *experts_hit = (double)hits / workload->routing_sets;
    return nv4_rig_upload(workload->rig, all.address, sets, all.bytes);
}

nvfp4_status nv4_routing_fill(nv4_workload *workload, double *experts_hit)
{
    const nvfp4_problem *problem = &workload->problem;
    router r = {.problem = problem, .topk = nv4_max(problem->topk, 1), .id_count = nv4_id_count(problem), .random = 1};
    r.slots = problem->tokens * r.topk;
    int32_t *numbers = calloc((size_t)(3 * r.slots + 2 * r.id_count + problem->experts + 1), sizeof *numbers);
    char *sets = calloc((size_t)workload->regions[problem->routing.table.values.name].bytes, 1);
    nvfp4_status status;
    if (numbers && sets) {
        r.ids = numbers;
        r.sorted_slots = r.ids + r.slots;
        r.places = r.sorted_slots + r.slots;
        r.deck = r.places + r.slots;
        r.experts = r.deck + r.id_count;
        r.starts = r.experts + r.id_count;
        status = fill_sets(workload, &r, sets, experts_hit);
    } else {
        status = nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for %lld routes", (long long)r.slots);
    }
    free(numbers);
    free(sets);
    return status;
}
