/* Where a workload's buffers lie in its rig's arena, and the calls that point at them. */
#ifndef NV4_TUNE_ARENA_H
#define NV4_TUNE_ARENA_H

#include "tune/regions.h"
#include "tune/rig.h"
#include "tune/work.h"

typedef struct nv4_workload {
    nv4_rig *rig;
    nvfp4_problem problem; /* with the tokens that calls have now; the buffers have room for `largest` */
    nvfp4_problem largest;
    nvfp4_compute compute; /* the arithmetic of the expected output */
    int copies;            /* of the weights */
    int calls;             /* in one pass */
    int routing_sets;      /* call i takes set i, as far as they go */
    nv4_work work;         /* of one call, averaged over a pass */
    struct {
        int64_t start; /* in the arena */
        int64_t copy_bytes, bytes;
    } regions[NV4_REGIONS];
    int64_t rotating_bytes;                             /* the regions that rotate come first */
    int64_t part_starts[NVFP4_MAX_GROUPS][NV4_REGIONS]; /* within a copy; negative if it has no such buffer */
    int64_t routed_rows, busiest_expert_rows;           /* in the first call */
    nvfp4_group_args groups[NVFP4_MAX_GROUPS];
} nv4_workload;

/* Given the rig and the problem. Takes fewer copies of the weights where memory is short. */
nvfp4_status nv4_arena_allocate(nv4_workload *workload);

/* 0 if the part has no such buffer. */
CUdeviceptr nv4_workload_address(const nv4_workload *workload, nv4_region region, int part, int call);

/* All copies and parts of the regions from one to another, as they lie in memory. */
nv4_buffer nv4_workload_span(const nv4_workload *workload, nv4_region first, nv4_region last);

/* One part's arguments, as a problem of its own. */
nv4_call nv4_workload_part_call(const nv4_workload *workload, int part, int call);

/* The arguments of a call, with the rig's workspace. Its groups last until the next of these. */
nv4_call nv4_workload_call(nv4_workload *workload, int call);

/* A power of two that brings a sum of k weights times about 1 to where activations bend. */
float nv4_unit_scale(int64_t k);

/* How many copies of `bytes` must take turns, for none of one to be left in L2 when it is read again. */
int nv4_copies_for(const nv4_device *device, double bytes);

enum { NV4_MIN_CALLS = 16, NV4_MAX_COPIES = 256 };

#endif
