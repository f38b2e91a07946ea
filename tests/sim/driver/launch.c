#include "driver/state.h"

enum { LAUNCH_NS = 2000, PORTABLE_CLUSTER = 8 };

CUresult launch_task_run(stream *s, const task *t)
{
    static const CUresult errors[] = {
        [BAD_ADDRESS] = CUDA_ERROR_ILLEGAL_ADDRESS,
        [MISALIGNED] = CUDA_ERROR_MISALIGNED_ADDRESS,
        [BAD_INSTRUCTION] = CUDA_ERROR_ILLEGAL_INSTRUCTION,
        [HAZARD] = CUDA_ERROR_LAUNCH_FAILED,
        [DEADLOCK] = CUDA_ERROR_LAUNCH_TIMEOUT,
    };
    context *c = s->base.context;
    if (!object_find(MODULE, t->handle))
        return report(CUDA_ERROR_INVALID_HANDLE, "a graph launches a kernel whose module was unloaded");
    launch_report run = {0};
    outcome ending = launch_run(&t->launch, &s->last_written, &run);
    if (t->launch.overlaps && !run.holds_successor)
        byte_set_merge(&run.written, &s->last_written);
    byte_set_clear(&s->last_written);
    s->last_written = run.written;
    driver.launches++;
    /* Not a model of any GPU: it only has to be repeatable, and to grow with the work. */
    c->now += LAUNCH_NS + run.instructions / (uint64_t)t->launch.sm_count;
    if (ending != FINISHED)
        c->fault = report(errors[ending], "%s", run.message);
    return CUDA_SUCCESS;
}

uint32_t most_threads(const program *p)
{
    return p->required_threads[0] ? volume(p->required_threads) : p->max_threads[0] ? volume(p->max_threads) : 1024;
}

CUresult read_attributes(const CUlaunchConfig *config, const program *p, launch *l)
{
    for (int axis = 0; axis < 3; axis++)
        l->cluster[axis] = p->required_cluster[0] ? p->required_cluster[axis] : 1;
    for (const CUlaunchAttribute *a = config->attrs; config->numAttrs && a < config->attrs + config->numAttrs; a++) {
        if (a->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) {
            l->overlaps = a->value.programmaticStreamSerializationAllowed && p->target.number >= 90;
        } else if (a->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
            uint32_t sides[3] = {a->value.clusterDim.x, a->value.clusterDim.y, a->value.clusterDim.z};
            REQUIRE(volume(sides) && (p->target.number >= 90 || volume(sides) == 1), INVALID_CLUSTER_SIZE);
            REQUIRE(!p->required_cluster[0] || !memcmp(sides, l->cluster, sizeof sides), INVALID_CLUSTER_SIZE);
            memcpy(l->cluster, sides, sizeof sides);
        } else if (a->id != CU_LAUNCH_ATTRIBUTE_IGNORE) {
            return report(CUDA_ERROR_INVALID_VALUE, "launch attribute %d is not simulated", a->id);
        }
    }
    return CUDA_SUCCESS;
}

static CUresult check_geometry(const module *m, const launch *l)
{
    const program *p = m->program;
    if (!l->grid[0] || !l->grid[1] || !l->grid[2] || l->grid[0] > INT32_MAX || l->grid[1] > 65535 || l->grid[2] > 65535)
        return report(CUDA_ERROR_INVALID_VALUE, "%s cannot have a grid of (%u, %u, %u)", p->name, l->grid[0],
                      l->grid[1], l->grid[2]);
    if (l->block[0] > 1024 || l->block[1] > 1024 || l->block[2] > 64 || !volume(l->block) ||
        volume(l->block) > most_threads(p) ||
        (p->required_threads[0] && memcmp(l->block, p->required_threads, sizeof l->block) != 0))
        return report(CUDA_ERROR_INVALID_VALUE, "%s is built for %u threads, not (%u, %u, %u)", p->name,
                      most_threads(p), l->block[0], l->block[1], l->block[2]);
    if (l->shared_bytes > (uint32_t)m->shared_limit)
        return report(CUDA_ERROR_INVALID_VALUE,
                      "%s is launched with %u bytes of shared memory, and its limit is set to %d", p->name,
                      l->shared_bytes, m->shared_limit);
    for (int axis = 0; axis < 3; axis++)
        if (l->grid[axis] % l->cluster[axis] || volume(l->cluster) > (1u + m->large_clusters) * PORTABLE_CLUSTER)
            return report(CUDA_ERROR_INVALID_CLUSTER_SIZE, "%s cannot have clusters of %u in a grid of %u", p->name,
                          l->cluster[axis], l->grid[axis]);
    return CUDA_SUCCESS;
}

static CUresult read_parameters(launch *l, void **parameters, void **extra)
{
    const program *p = l->program;
    if (extra) {
        REQUIRE(!parameters && extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER && extra[2] == CU_LAUNCH_PARAM_BUFFER_SIZE,
                INVALID_VALUE);
        REQUIRE(*(size_t *)extra[3] >= p->parameter_bytes, INVALID_VALUE);
        memcpy(l->parameters, extra[1], p->parameter_bytes);
        return CUDA_SUCCESS;
    }
    for (size_t i = 0; i < p->parameters.count; i++) {
        REQUIRE(parameters && parameters[i], INVALID_VALUE);
        memcpy(l->parameters + p->parameters.items[i].offset, parameters[i], p->parameters.items[i].size);
    }
    return CUDA_SUCCESS;
}

static CUresult launch_kernel(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra)
{
    context *c;
    stream *s;
    TRY(current_context(&c));
    TRY(find_stream(config->hStream, &s));
    const module *m = object_find(MODULE, function);
    REQUIRE(m && m->base.context == c && s->base.context == c, INVALID_HANDLE);
    uint8_t bytes[MAX_PARAMETER_BYTES];
    memset(bytes, 0, m->program->parameter_bytes);
    task t = {.kind = TASK_LAUNCH,
              .handle = function,
              .bytes = m->program->parameter_bytes,
              .launch = {.program = m->program,
                         .grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
                         .block = {config->blockDimX, config->blockDimY, config->blockDimZ},
                         .shared_bytes = config->sharedMemBytes,
                         .device = c->device,
                         .sm_count = driver.devices[c->device].sm_count,
                         .seed = driver.seed,
                         .parameters = bytes}};
    TRY(read_attributes(config, m->program, &t.launch));
    TRY(check_geometry(m, &t.launch));
    TRY(read_parameters(&t.launch, parameters, extra));
    return submit(config->hStream, &t);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra)
{
    ENTER();
    return launch_kernel(config, function, parameters, extra);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream handle, void **parameters,
                        void **extra)
{
    ENTER();
    CUlaunchConfig config = {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, handle, NULL, 0};
    return launch_kernel(&config, function, parameters, extra);
}
