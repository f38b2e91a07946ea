#include "tune/routing.h"

#include <stdlib.h>
#include <string.h>

typedef struct router {
    const nvfp4_problem *problem;
    int64_t topk, routes;
    uint64_t random;
    int32_t *ids, *sorted_tokens, *places; /* one for each route */
    int32_t *starts, *deck;                /* one for each expert, and one more */
} router;

static uint32_t random_below(router *r, int64_t limit)
{
    r->random = r->random * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((r->random >> 32) * (uint64_t)limit >> 32);
}

/* A token's experts are distinct. Routes beyond the number of experts go to other ranks, as -1. */
static void draw(router *r)
{
    int64_t experts = r->problem->experts;
    memset(r->starts, 0, sizeof *r->starts * (size_t)(experts + 1));
    for (int64_t route = 0; route < r->routes; route++) {
        int64_t dealt = route % r->topk;
        r->ids[route] = -1;
        if (dealt >= experts)
            continue;
        int32_t *card = &r->deck[dealt + random_below(r, experts - dealt)];
        r->ids[route] = *card;
        *card = r->deck[dealt];
        r->deck[dealt] = r->ids[route];
        r->starts[r->ids[route] + 1]++;
    }
    for (int64_t expert = 0; expert < experts; expert++)
        r->starts[expert + 1] += r->starts[expert];
}

static void write_set(const router *r, char *set)
{
    if (r->problem->op == NV4_OP_EXPERTS) {
        memcpy(set, r->starts, sizeof *r->starts * (size_t)(r->problem->experts + 1));
    } else if (r->problem->id_type == NVFP4_TYPE_INT32) {
        memcpy(set, r->ids, sizeof *r->ids * (size_t)r->routes);
    } else {
        for (int64_t route = 0; route < r->routes; route++)
            memcpy(set + 8 * route, &(int64_t){r->ids[route]}, 8);
    }
}

static nvfp4_status upload(nv4_workload *workload, nv4_region region, const int32_t *numbers, int64_t count)
{
    return nv4_rig_upload(workload->rig, nv4_workload_address(workload, region, 0, 0), numbers, 4 * (size_t)count);
}

/* Uses up r->starts. */
static nvfp4_status upload_sorted(nv4_workload *workload, router *r)
{
    NV4_TRY(upload(workload, NV4_REGION_SORTED_START, r->starts, r->problem->experts + 1));
    for (int64_t route = 0; route < r->routes; route++) {
        r->places[route] = r->ids[route] < 0 ? -1 : r->starts[r->ids[route]]++;
        if (r->places[route] >= 0)
            r->sorted_tokens[r->places[route]] = (int32_t)(route / r->topk);
    }
    NV4_TRY(upload(workload, NV4_REGION_SORTED_TOKEN, r->sorted_tokens, r->routes));
    return upload(workload, NV4_REGION_SORTED_PLACE, r->places, r->routes);
}

static nvfp4_status fill_sets(nv4_workload *workload, router *r, char *sets, double *experts_hit)
{
    for (int32_t expert = 0; expert < r->problem->experts; expert++)
        r->deck[expert] = expert;
    int64_t hits = 0;
    for (int set = 0; set < workload->routing_sets; set++) {
        draw(r);
        write_set(r, sets + set * workload->regions[NV4_REGION_ROUTING].copy_bytes);
        for (int64_t expert = 0; expert < r->problem->experts; expert++) {
            int64_t rows = r->starts[expert + 1] - r->starts[expert];
            hits += rows > 0;
            if (set == 0)
                workload->busiest_expert_rows = nv4_max(workload->busiest_expert_rows, rows);
        }
        if (set == 0 && r->problem->op == NV4_OP_MOE)
            NV4_TRY(upload_sorted(workload, r));
    }
    *experts_hit = (double)hits / workload->routing_sets;
    nv4_buffer routing = nv4_workload_span(workload, NV4_REGION_ROUTING, NV4_REGION_ROUTING);
    return nv4_rig_upload(workload->rig, routing.address, sets, routing.bytes);
}

nvfp4_status nv4_routing_fill(nv4_workload *workload, double *experts_hit)
{
    const nvfp4_problem *problem = &workload->problem;
    router r = {.problem = problem, .topk = nv4_max(problem->topk, 1), .random = 1};
    r.routes = problem->tokens * r.topk;
    int32_t *numbers = calloc((size_t)(3 * r.routes + 2 * (problem->experts + 1)), sizeof *numbers);
    char *sets = calloc((size_t)workload->regions[NV4_REGION_ROUTING].bytes, 1);
    nvfp4_status status;
    if (numbers && sets) {
        r.ids = numbers;
        r.sorted_tokens = r.ids + r.routes;
        r.places = r.sorted_tokens + r.routes;
        r.starts = r.places + r.routes;
        r.deck = r.starts + problem->experts + 1;
        status = fill_sets(workload, &r, sets, experts_hit);
    } else {
        status = nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for %lld routes", (long long)r.routes);
    }
    free(numbers);
    free(sets);
    return status;
}
