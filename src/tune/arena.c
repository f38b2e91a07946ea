#include "tune/arena.h"

#include <math.h>

#define MIB (INT64_C(1) << 20)

enum { BUFFER_ALIGNMENT = 256 };

static const int64_t MAX_ROUTING_BYTES = 32 * MIB;

/* Values that are marked to leave L2 first push nothing out of it. So if a pass reads a copy twice, the scales between
 * must do that alone. */
int nv4_copies_for(const nv4_device *device, double bytes)
{
    enum { FOR_SCALES_ALONE = 4 };
    int64_t l2_bytes = nv4_max(device->l2_bytes, 1);
    double turns = (double)nv4_max(5 * l2_bytes, nv4_min(256 * MIB, 8 * l2_bytes)) / bytes;
    return (int)ceil(fmin(fmax(turns, fmin(FOR_SCALES_ALONE * turns, NV4_MIN_CALLS)), NV4_MAX_COPIES));
}

static void measure_parts(nv4_workload *workload)
{
    for (int i = 0; i < nv4_part_count(&workload->problem); i++) {
        nvfp4_problem part;
        nv4_problem_part(&workload->problem, i, &part);
        nv4_region_size sizes[NV4_REGIONS];
        nv4_measure_regions(&part, sizes);
        for (nv4_region region = 0; region < NV4_REGIONS; region++) {
            int64_t bytes = sizes[region].bytes;
            int64_t *used = &workload->regions[region].copy_bytes;
            workload->part_starts[i][region] = bytes ? *used + sizes[region].misalignment : -1;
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

/* `used` is where it starts, and becomes where it ends. */
static void place(nv4_workload *workload, nv4_region region, int copies, int64_t *used)
{
    workload->regions[region].start = *used;
    workload->regions[region].bytes = copies * workload->regions[region].copy_bytes;
    *used += workload->regions[region].bytes;
}

static int64_t place_all(nv4_workload *workload)
{
    const nvfp4_problem *problem = &workload->problem;
    int64_t used = 0;
    for (nv4_region region = 0; region < NV4_OPERAND_NAMES; region++)
        if (nv4_region_rotates(problem, region))
            place(workload, region, workload->copies, &used);
    workload->rotating_bytes = used;
    for (nv4_region region = 0; region < NV4_REGIONS; region++) {
        if (nv4_region_rotates(problem, region) || region == NVFP4_OPERAND_OUTPUT ||
            region == NVFP4_OPERAND_OUTPUT_SCALES)
            continue;
        place(workload, region, region == (int)problem->routing.table.values.name ? workload->routing_sets : 1, &used);
        if (region == NV4_REGION_GUARD) {
            place(workload, NVFP4_OPERAND_OUTPUT, 1, &used);
            place(workload, NVFP4_OPERAND_OUTPUT_SCALES, 1, &used);
        }
    }
    return used;
}

/* Returns the arena's size. */
static int64_t arrange(nv4_workload *workload, int copies, bool may_flush)
{
    const nvfp4_problem *problem = &workload->problem;
    int for_experts = nv4_copies_for(workload->rig->device, total_bytes(problem, nv4_expected_experts(problem)));
    workload->copies = copies;
    workload->calls = (int)nv4_max(NV4_MIN_CALLS, problem->experts ? for_experts : copies);
    int64_t set_bytes = nv4_max(workload->regions[problem->routing.table.values.name].copy_bytes, 1);
    workload->routing_sets = (int)nv4_min(workload->calls, nv4_max(2, MAX_ROUTING_BYTES / set_bytes));

    /* Rotation alone is not enough: a kernel whose lines leave L2 first would keep hitting what a rival left. */
    int64_t flush_bytes = nv4_round_up(2 * (int64_t)workload->rig->device->l2_bytes, BUFFER_ALIGNMENT);
    workload->regions[NV4_REGION_FLUSH].copy_bytes = may_flush ? flush_bytes : 0;
    return place_all(workload);
}

/* Leaves a quarter of what is free, for workspaces, kernels and the host. */
nvfp4_status nv4_arena_allocate(nv4_workload *workload)
{
    measure_parts(workload);
    nv4_rig *rig = workload->rig;
    size_t free_bytes = 0, device_bytes = 0;
    NV4_TRY(NV4_CU(rig->driver, cuMemGetInfo, &free_bytes, &device_bytes));
    int64_t available = (int64_t)(free_bytes + rig->arena.bytes);
    int64_t comfortable = nv4_max(available - available / 4, (int64_t)rig->arena.bytes);
    int wanted = nv4_copies_for(rig->device, copy_bytes(&workload->problem));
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

float nv4_unit_scale(int64_t k)
{
    return ldexpf(1, -1 - ilogb(sqrt((double)k)));
}

/* Every segment, group and projection gets a scale of its own, so that a mix-up shows. */
static void scale_weights(const nv4_workload *workload, const nv4_step *step, const nv4_matrix *weights, int part,
                          nv4_call *call)
{
    if (!nv4_has(weights))
        return;
    nvfp4_global_scale *scales = nv4_field_in(call, weights->global_scale);
    scales->device = nv4_device_pointer(nv4_workload_address(workload, (nv4_region)weights->global_scale, part, 0));
    for (int i = 0; i < step->segment_count && !scales->device; i++)
        scales[i].value =
            nv4_unit_scale(weights->columns) * (0.55F + 0.07F * (float)((i + part + (weights == &step->gate)) % 8));
}

static void set_factor(const nv4_workload *workload, const nv4_matrix *matrix, float value, nv4_call *call)
{
    if (!matrix->global_scale)
        return;
    nvfp4_global_scale *scale = nv4_field_in(call, matrix->global_scale);
    scale->device = nv4_device_pointer(nv4_workload_address(workload, (nv4_region)matrix->global_scale, 0, 0));
    scale->value = scale->device ? 1 : value;
}

nv4_call nv4_workload_part_call(const nv4_workload *workload, int part, int call)
{
    const nvfp4_problem *problem = &workload->problem;
    nv4_call made = nv4_blank_call(problem->group_count ? problem->groups[part].tokens : problem->tokens);
    for (nvfp4_operand_name name = 1; name < (int)NV4_OPERAND_NAMES; name++) {
        nvfp4_operand_name twin = nv4_operand_twin(problem, name);
        CUdeviceptr address = nv4_workload_address(workload, (nv4_region)(twin ? twin : name), part, call);
        if (address && nv4_fields[name].kind == NVFP4_KIND_TENSOR)
            nv4_set_pointer(&made, name, nv4_device_pointer(address));
    }
    for (const nv4_step *step = problem->steps; step < problem->steps + problem->step_count; step++) {
        scale_weights(workload, step, &step->weights, part, &made);
        scale_weights(workload, step, &step->gate, part, &made);
        set_factor(workload, &step->input, 0.3F, &made);
        set_factor(workload, &step->output, 0x1p-5F, &made);
    }
    made.clamp_limit = problem->steps->activation->takes_limit ? 1.5F : 0;
    made.alpha = problem->steps->activation->takes_alpha ? 1.702F : 0;
    made.norm_eps = nv4_has(&problem->steps->norm.weights) ? 0.25F : 0;
    made.workspace = nv4_device_pointer(workload->rig->workspace.address);
    return made;
}

nv4_call nv4_workload_call(nv4_workload *workload, int call)
{
    if (workload->problem.routing.grouping != NV4_BY_LIST)
        return nv4_workload_part_call(workload, 0, call);
    for (int i = 0; i < workload->problem.group_count; i++) {
        nv4_call part = nv4_workload_part_call(workload, i, call);
        workload->groups[i] = nv4_call_as_group(&part);
    }
    return (nv4_call){.tokens = workload->problem.tokens,
                      .groups = workload->groups,
                      .workspace = nv4_device_pointer(workload->rig->workspace.address)};
}
