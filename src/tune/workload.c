#include "tune/workload.h"

#include "tune/reference.h"
#include "tune/routing.h"

#include <math.h>
#include <stdlib.h>

#define MIB (INT64_C(1) << 20)

enum { BUFFER_ALIGNMENT = 256 };

static const int64_t MAX_ROUTING_BYTES = 32 * MIB;

/* ---- Where things go -------------------------------------------------------------------------- */

int64_t nv4_rotation_bytes(const nv4_device *device)
{
    int64_t l2_bytes = nv4_max(device->l2_bytes, 1);
    return nv4_max(5 * l2_bytes, nv4_min(256 * MIB, 8 * l2_bytes));
}

int nv4_calls_for(int copies)
{
    return (int)nv4_round_up(NV4_MIN_CALLS, copies);
}

static void measure_parts(nv4_workload *workload)
{
    for (int i = 0; i < nv4_part_count(&workload->problem); i++) {
        nvfp4_problem part;
        nv4_problem_part(&workload->problem, i, &part);
        for (nv4_region region = 0; region < NV4_REGIONS; region++) {
            int64_t bytes = nv4_region_bytes(&part, region);
            int64_t *used = &workload->regions[region].copy_bytes;
            workload->part_starts[i][region] = bytes ? *used + nv4_region_misalignment(&part, region) : -1;
            /* The slack after an output is its guard. */
            if (bytes)
                *used += nv4_round_up(bytes + 32, BUFFER_ALIGNMENT);
        }
    }
}

static double total_bytes(const nvfp4_problem *problem, double experts_hit)
{
    nv4_work work = nv4_work_of(problem, experts_hit);
    return fmax(work.bytes[0] + work.bytes[1], 1);
}

/* Experts that a call does not hit rotate as copies do. */
static double copy_bytes(const nvfp4_problem *problem)
{
    return total_bytes(problem, (double)nv4_max(problem->experts, 1));
}

static int times_to_rotate(const nv4_workload *workload, double bytes)
{
    return (int)fmin(ceil((double)nv4_rotation_bytes(workload->rig->device) / bytes), NV4_MAX_COPIES);
}

/* Returns the arena's size. */
static int64_t arrange(nv4_workload *workload, int copies, bool may_flush)
{
    const nvfp4_problem *problem = &workload->problem;
    int needed_calls = times_to_rotate(workload, total_bytes(problem, nv4_expected_experts(problem)));
    workload->copies = copies;
    workload->calls = (int)nv4_round_up(nv4_max(NV4_MIN_CALLS, problem->experts ? needed_calls : 1), copies);
    int64_t set_bytes = nv4_max(workload->regions[NV4_REGION_ROUTING].copy_bytes, 1);
    workload->routing_sets = (int)nv4_min(workload->calls, nv4_max(2, MAX_ROUTING_BYTES / set_bytes));

    /* Rotation alone is not enough: a kernel whose lines leave L2 first would keep hitting what a rival left. */
    int64_t flush_bytes = nv4_round_up(2 * (int64_t)workload->rig->device->l2_bytes, BUFFER_ALIGNMENT);
    workload->regions[NV4_REGION_FLUSH].copy_bytes = may_flush ? flush_bytes : 0;

    int64_t used = 0;
    for (nv4_region region = 0; region < NV4_REGIONS; region++) {
        int count = nv4_region_rotates(problem, region) ? copies : 1;
        if (region == NV4_REGION_ROUTING)
            count = workload->routing_sets;
        workload->regions[region].start = used;
        workload->regions[region].bytes = count * workload->regions[region].copy_bytes;
        used += workload->regions[region].bytes;
    }
    return used;
}

/* Leaves a quarter of what is free, for workspaces, kernels and the host. */
static nvfp4_status allocate(nv4_workload *workload)
{
    nv4_rig *rig = workload->rig;
    size_t free_bytes = 0, device_bytes = 0;
    NV4_TRY(NV4_CU(rig->driver, cuMemGetInfo, &free_bytes, &device_bytes));
    int64_t available = (int64_t)(free_bytes + rig->arena.bytes);
    int64_t comfortable = nv4_max(available - available / 4, (int64_t)rig->arena.bytes);
    int wanted = times_to_rotate(workload, copy_bytes(&workload->problem));
    int copies = wanted;
    for (; copies > 0; copies -= 1 + copies / 8) {
        int64_t bytes = arrange(workload, copies, true);
        nvfp4_status status =
            bytes > comfortable ? NVFP4_ERROR_OUT_OF_MEMORY : nv4_rig_reserve(rig, &rig->arena, (size_t)bytes);
        if (status == NVFP4_OK)
            break;
        if (status != NVFP4_ERROR_OUT_OF_MEMORY)
            return status;
    }
    if (copies == 0) {
        int64_t bytes = arrange(workload, 1, false);
        nvfp4_status status = nv4_rig_reserve(rig, &rig->arena, (size_t)bytes);
        if (status == NVFP4_ERROR_OUT_OF_MEMORY)
            return nv4_fail(status,
                            "timing this problem needs %lld KiB of GPU memory, and %lld KiB are free; free some, or "
                            "plan it without tuning",
                            (long long)nv4_ceil_div(bytes, 1024), (long long)(available / 1024));
        NV4_TRY(status);
    }
    if (workload->copies < wanted)
        nv4_log_message(nv4_jit_log(rig->jit), NVFP4_LOG_WARNING,
                        "GPU memory is short: timing with %d of %d copies of the weights, so some come from L2",
                        workload->copies, wanted);
    return NVFP4_OK;
}

CUdeviceptr nv4_workload_address(const nv4_workload *workload, nv4_region region, int part, int call)
{
    if (workload->part_starts[part][region] < 0)
        return 0;
    int64_t copy_start = call * workload->regions[region].copy_bytes % workload->regions[region].bytes;
    return workload->rig->arena.address +
           (CUdeviceptr)(workload->regions[region].start + copy_start + workload->part_starts[part][region]);
}

nv4_buffer nv4_workload_span(const nv4_workload *workload, nv4_region first, nv4_region last)
{
    int64_t start = workload->regions[first].start;
    int64_t end = workload->regions[last].start + workload->regions[last].bytes;
    return (nv4_buffer){workload->rig->arena.address + (CUdeviceptr)start, (size_t)(end - start)};
}

/* ---- What is in them -------------------------------------------------------------------------- */

typedef struct pattern {
    uint32_t keep, force, nonzero;
} pattern;

/* Magnitudes from 0.5 to 2 keep every slice of K far above the tolerance. */
static const pattern SCALES = {0x0F0F0F0F, 0x30303030, 0};
static const pattern POSITIVE_FLOATS = {0x00FFFFFF, 0x3F000000, 0};
static const pattern SIGNED[] = {
    [NVFP4_TYPE_FP4] = {0xFFFFFFFF, 0, 0x11111111},
    [NVFP4_TYPE_FP16] = {0x87FF87FF, 0x38003800, 0},
    [NVFP4_TYPE_BF16] = {0x80FF80FF, 0x3F003F00, 0},
    [NVFP4_TYPE_FP32] = {0x80FFFFFF, 0x3F000000, 0},
};

/* A power of two that brings a sum of k weights times about 1 to where activations bend. */
static float unit_scale(int64_t k)
{
    return ldexpf(1, -1 - ilogb(sqrt((double)k)));
}

static nvfp4_status fill_words(nv4_rig *rig, nv4_buffer buffer, uint64_t seed, pattern bits)
{
    int64_t words = (int64_t)buffer.bytes / 4;
    return nv4_rig_for_each(rig, NV4_RIG_FILL, words,
                            &(nv4_slots){{buffer.address, words, seed, bits.keep, bits.force, bits.nonzero}});
}

nvfp4_status nv4_fill_signed(nv4_rig *rig, nv4_buffer buffer, nvfp4_type type)
{
    return fill_words(rig, buffer, 0, SIGNED[type]);
}

static nvfp4_status fill_factors(nv4_workload *workload)
{
    const nvfp4_problem *problem = &workload->problem;
    for (int i = 0; i < 3 && problem->experts; i++) {
        size_t bytes = 4 * (size_t)problem->experts;
        nv4_buffer factors = {nv4_workload_address(workload, NV4_REGION_FACTORS, 0, 0) + i * bytes, bytes};
        float least = i < 2 ? unit_scale(problem->k) / 2 : unit_scale(problem->rows) / 8;
        NV4_TRY(fill_words(workload->rig, factors, NV4_REGIONS + i, (pattern){0x007FFFFF, nv4_float_slot(least), 0}));
    }
    return NVFP4_OK;
}

nvfp4_status nv4_workload_fill(nv4_workload *workload)
{
    const nvfp4_problem *problem = &workload->problem;
    const pattern patterns[NV4_REGIONS] = {
        [NV4_REGION_WEIGHTS] = SIGNED[NVFP4_TYPE_FP4],    [NV4_REGION_WEIGHT_SCALES] = SCALES,
        [NV4_REGION_GATE] = SIGNED[NVFP4_TYPE_FP4],       [NV4_REGION_GATE_SCALES] = SCALES,
        [NV4_REGION_DOWN] = SIGNED[NVFP4_TYPE_FP4],       [NV4_REGION_DOWN_SCALES] = SCALES,
        [NV4_REGION_INPUT] = SIGNED[problem->input_type], [NV4_REGION_INPUT_SCALES] = SCALES,
        [NV4_REGION_BIAS] = SIGNED[problem->output_type], [NV4_REGION_GATE_BIAS] = SIGNED[problem->output_type],
        [NV4_REGION_ROUTE_WEIGHTS] = POSITIVE_FLOATS,     [NV4_REGION_FLUSH] = SIGNED[NVFP4_TYPE_FP4],
    };
    for (nv4_region region = 0; region < NV4_REGIONS; region++)
        if (patterns[region].keep)
            NV4_TRY(
                fill_words(workload->rig, nv4_workload_span(workload, region, region), region + 1, patterns[region]));
    NV4_TRY(fill_factors(workload));
    double experts_hit = 1;
    if (problem->experts)
        NV4_TRY(nv4_routing_fill(workload, &experts_hit));
    workload->work = nv4_work_of(problem, experts_hit);
    return nv4_reference_launch(workload);
}

nvfp4_status nv4_workload_create(nv4_rig *rig, const nvfp4_problem *problem, nv4_workload **created)
{
    nv4_workload *workload = calloc(1, sizeof *workload);
    if (!workload)
        return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for the tuner's operands");
    workload->rig = rig;
    workload->problem = *problem;
    measure_parts(workload);
    nvfp4_status status = allocate(workload);
    if (status == NVFP4_OK)
        status = nv4_workload_fill(workload);
    if (status == NVFP4_OK)
        status = nv4_rig_wait(rig);
    if (status != NVFP4_OK) {
        free(workload);
        return status;
    }
    *created = workload;
    return NVFP4_OK;
}

void nv4_workload_destroy(nv4_workload *workload)
{
    free(workload);
}

/* ---- Calls ------------------------------------------------------------------------------------ */

/* Every segment, group and projection gets a scale of its own, so that a mix-up shows. */
static nv4_weights weights_of(const nv4_workload *workload, int projection, int part, int call)
{
    static const nv4_region regions[][3] = {
        {NV4_REGION_WEIGHTS, NV4_REGION_WEIGHT_SCALES, NV4_REGION_BIAS},
        {NV4_REGION_GATE, NV4_REGION_GATE_SCALES, NV4_REGION_GATE_BIAS},
        {NV4_REGION_DOWN, NV4_REGION_DOWN_SCALES, NV4_REGION_BIAS},
    };
    const nvfp4_problem *problem = &workload->problem;
    nv4_weights weights = {
        .values = nv4_device_pointer(nv4_workload_address(workload, regions[projection][0], part, call)),
        .scales = nv4_device_pointer(nv4_workload_address(workload, regions[projection][1], part, call)),
        .bias = nv4_device_pointer(nv4_workload_address(workload, regions[projection][2], part, call)),
    };
    for (int i = 0; i < NVFP4_MAX_SEGMENTS; i++)
        weights.global_scale[i].value = 1;
    if (!weights.values)
        return weights;
    if (problem->experts) {
        CUdeviceptr factors = nv4_workload_address(workload, NV4_REGION_FACTORS, 0, 0);
        weights.global_scale[0].device = nv4_device_pointer(factors + (CUdeviceptr)(problem->experts * 4 * projection));
        return weights;
    }
    for (int i = 0; i < problem->segment_count; i++)
        weights.global_scale[i].value = unit_scale(problem->k) * (0.55F + 0.07F * (float)((i + part + projection) % 8));
    return weights;
}

nv4_call nv4_workload_part_call(const nv4_workload *workload, int part, int call)
{
    const nvfp4_problem *problem = &workload->problem;
    float input_scale = problem->input_type == NVFP4_TYPE_FP4 ? 0.3F : 1;
    return (nv4_call){
        .tokens = problem->op == NV4_OP_GROUPED ? problem->groups[part].tokens : problem->tokens,
        .weights = weights_of(workload, 0, part, call),
        .gate = weights_of(workload, 1, part, call),
        .down = weights_of(workload, 2, part, call),
        .input = nv4_device_pointer(nv4_workload_address(workload, NV4_REGION_INPUT, part, call)),
        .input_scales = nv4_device_pointer(nv4_workload_address(workload, NV4_REGION_INPUT_SCALES, part, call)),
        .input_global_scale = {.value = problem->op == NV4_OP_QUANTIZE ? 0x1p-8F : input_scale},
        .output = nv4_device_pointer(nv4_workload_address(workload, NV4_REGION_OUTPUT, part, call)),
        .output_scales = nv4_device_pointer(nv4_workload_address(workload, NV4_REGION_OUTPUT_SCALES, part, call)),
        .routing = nv4_device_pointer(nv4_workload_address(workload, NV4_REGION_ROUTING, part, call)),
        .route_weights = nv4_device_pointer(nv4_workload_address(workload, NV4_REGION_ROUTE_WEIGHTS, part, call)),
        .clamp_limit = problem->activation == NVFP4_ACTIVATION_SILU_CLAMP ? 1.5F : 0,
        .workspace = nv4_device_pointer(workload->rig->workspace.address),
    };
}

nv4_call nv4_workload_call(nv4_workload *workload, int call)
{
    if (workload->problem.op != NV4_OP_GROUPED)
        return nv4_workload_part_call(workload, 0, call);
    for (int i = 0; i < workload->problem.group_count; i++) {
        nv4_call part = nv4_workload_part_call(workload, i, call);
        workload->groups[i] = nv4_call_as_group(&part);
    }
    return (nv4_call){.tokens = workload->problem.tokens,
                      .groups = workload->groups,
                      .workspace = nv4_device_pointer(workload->rig->workspace.address)};
}
