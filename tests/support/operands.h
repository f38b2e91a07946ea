/* Every operand of one run, on the host and on the device.
 *
 * Each has an allocation of its own that ends at its last byte, and starts at the weakest alignment
 * that the problem allows. Gaps, padding, outputs and the workspace are poisoned with 0xFF, which is
 * NaN as a scale and in every float type. Outputs and the workspace have guard bytes on both sides.
 * Huge strides cost no memory on the host. */
#ifndef NV4_SUPPORT_OPERANDS_H
#define NV4_SUPPORT_OPERANDS_H

#include "problem/problem.h"

typedef enum nv4_pattern {
    NV4_PATTERN_RANDOM,       /* all codes, and scales over a few binades */
    NV4_PATTERN_EXACT,        /* any order of summing gives the same bits, so they are required */
    NV4_PATTERN_ONES,         /* every value, scale and global scale is 1 */
    NV4_PATTERN_FULL_RANGE,   /* all codes and every finite scale */
    NV4_PATTERN_SIGNED,       /* as EXACT, with the sign bit set in half of the scales */
    NV4_PATTERN_NAN,          /* as RANDOM, with a NaN scale in a few rows */
    NV4_PATTERN_CONTEST,      /* the contest's generator for the operation, held to its tolerance too */
    NV4_PATTERN_CONTEST_HUGE, /* its earlier grouped generator, which overflows fp16 */
    NV4_PATTERN_COUNT
} nv4_pattern;

/* For experts and MoE; for a list, how each group's M is drawn. */
typedef enum nv4_routing {
    NV4_ROUTING_UNIFORM, /* a list: every group at its maximum */
    NV4_ROUTING_SKEWED,
    NV4_ROUTING_ALL_TO_ONE,
    NV4_ROUTING_HOSTILE, /* offsets that decrease or pass the ends; ids out of range, and repeated */
    NV4_ROUTING_COUNT
} nv4_routing;

typedef struct nv4_data {
    nv4_pattern pattern;
    nv4_routing routing;
    uint64_t seed;  /* also draws each global scale's kind: host or device, plain or reciprocal. If it is
                     * odd, a residual is added in place */
    int64_t tokens; /* 0: the problem's largest */
    /* Unless NULL, these stand in for the drawn routing: an experts problem's offsets, an MoE layer's
     * ids, or each group's M. */
    const int64_t *routes;
    /* Experts with no tokens get no data, and those at either end of the stack get no memory. */
    bool omit_idle_experts;
    const void *user; /* for a case's edit and inspect */
} nv4_data;

typedef struct nv4_operands {
    nvfp4_problem problem;
    nv4_data data;
    nv4_call host;   /* edit it, or what it points to, before uploading */
    nv4_call device; /* the same call with device pointers, after uploading */
    size_t workspace_size;
    struct nv4_buffer *buffers;
    nvfp4_group_args *host_groups, *device_groups;
} nv4_operands;

/* Touches no device. */
nv4_operands *nv4_operands_create(const nvfp4_problem *problem, const nv4_data *data);
void nv4_operands_destroy(nv4_operands *operands);

/* For an edit that needs a further operand: a host copy of `data`, which is uploaded with the rest. */
void *nv4_operands_add(nv4_operands *operands, const void *data, size_t bytes);

/* These need nv4_test_use, and give false after a fault. Uploading again reuses the device memory,
 * and poisons the outputs. The workspace is poisoned, and still needs nvfp4_workspace_init. */
bool nv4_operands_upload(nv4_operands *operands, size_t workspace_size);
/* Poisons the outputs, and the workspace after its counters. */
bool nv4_operands_poison(nv4_operands *operands);
bool nv4_operands_download(nv4_operands *operands);
void nv4_operands_release_device(nv4_operands *operands);

/* Calls the operation's nvfp4_run_* with the device pointers. */
nvfp4_status nv4_operands_run(const nv4_operands *operands, const nvfp4_plan *plan, nvfp4_stream stream);

/* The same arguments for nvfp4_run, each with its exact size and with counters of their own, and then room
 * for a few more. Free them. */
enum { NV4_SPARE_OPERANDS = 2 };
nvfp4_operand *nv4_operands_by_name(const nv4_operands *operands);
nvfp4_status nv4_operands_run_by_name(const nv4_operands *operands, const nvfp4_plan *plan, nvfp4_stream stream);

/* After a download: one element of the output, before any global scale, and a hash of all of it with its guards. */
double nv4_operands_output(const nv4_operands *operands, int64_t part, int64_t token, int64_t column);
uint64_t nv4_operands_output_hash(const nv4_operands *operands);

/* After a download: holds every element to the reference, and checks that the gaps and guards are
 * intact and the counters clear. If `sample` is not 0, only about that many elements are computed,
 * the corners among them. Appends what is wrong to `report`. */
bool nv4_operands_verify(const nv4_operands *operands, int64_t sample, nv4_text *report);

#endif
