/* Seeded random operands for one exact problem, in a rig's arena. A rig holds one at a time. */
#ifndef NV4_TUNE_WORKLOAD_H
#define NV4_TUNE_WORKLOAD_H

#include "tune/regions.h"
#include "tune/rig.h"
#include "tune/work.h"

typedef struct nv4_workload {
    nv4_rig *rig;
    nvfp4_problem problem;
    int copies;       /* of the weights */
    int calls;        /* in one pass */
    int routing_sets; /* call i takes set i, as far as they go */
    nv4_work work;    /* of one call, averaged over a pass */
    struct {
        int64_t start; /* in the arena */
        int64_t copy_bytes, bytes;
    } regions[NV4_REGIONS];
    int64_t part_starts[NVFP4_MAX_GROUPS][NV4_REGIONS]; /* within a copy; negative if it has no such buffer */
    int64_t busiest_expert_rows;                        /* in the first call */
    nvfp4_group_args groups[NVFP4_MAX_GROUPS];
} nv4_workload;

/* Takes fewer copies of the weights where memory is short. The first call's expected output is ready. */
nvfp4_status nv4_workload_create(nv4_rig *rig, const nvfp4_problem *problem, nv4_workload **created);
void nv4_workload_destroy(nv4_workload *workload); /* NULL is fine */

/* Writes the operands and the expected output again, after a kernel that may have damaged them. */
nvfp4_status nv4_workload_fill(nv4_workload *workload);

/* Random numbers of either sign, and none zero. */
nvfp4_status nv4_fill_signed(nv4_rig *rig, nv4_buffer buffer, nvfp4_type type);

/* 0 if the part has no such buffer. */
CUdeviceptr nv4_workload_address(const nv4_workload *workload, nv4_region region, int part, int call);

/* All copies and parts of a run of regions. */
nv4_buffer nv4_workload_span(const nv4_workload *workload, nv4_region first, nv4_region last);

/* One part's arguments, as a problem of its own. */
nv4_call nv4_workload_part_call(const nv4_workload *workload, int part, int call);

/* The arguments of a call, with the rig's workspace. Its groups last until the next of these. */
nv4_call nv4_workload_call(nv4_workload *workload, int call);

/* How many bytes must go by before a copy is read again, for none of it to be left in L2. */
int64_t nv4_rotation_bytes(const nv4_device *device);

/* How many calls make a pass that takes each copy equally often. */
int nv4_calls_for(int copies);

enum { NV4_MIN_CALLS = 16, NV4_MAX_COPIES = 256 };

#endif
