/* Modules and their attributes. A module has one kernel, whose handle is the module's. */
#include "compilers/cubin.h"
#include "driver/state.h"

#include <stdio.h>

static CUresult unwrap(const char *image, const char **ptx)
{
    char header[CUBIN_HEADER_BYTES + 1];
    *ptx = image;
    if (strncmp(image, ".version", 8) == 0)
        return CUDA_SUCCESS;
    if (strnlen(image, CUBIN_HEADER_BYTES) < CUBIN_HEADER_BYTES)
        return report(CUDA_ERROR_INVALID_IMAGE, "the image is neither PTX nor a cubin of the simulated compilers");
    *ptx += CUBIN_HEADER_BYTES;
    snprintf(header, sizeof header, CUBIN_MAGIC "%08x", hash_bytes(*ptx, strlen(*ptx)));
    if (memcmp(header, image, CUBIN_HEADER_BYTES) != 0)
        return report(CUDA_ERROR_INVALID_IMAGE, "the image is not an intact cubin of the simulated compilers");
    return CUDA_SUCCESS;
}

static bool runs_on(architecture code, architecture gpu)
{
    return code.suffix == 'a' ? code.number == gpu.number
                              : code.number / 10 == gpu.number / 10 && code.number <= gpu.number;
}

CUresult cuModuleLoadData(CUmodule *handle, const void *image)
{
    ENTER();
    context *c;
    const char *ptx;
    TRY(current_context(&c));
    REQUIRE(image, INVALID_VALUE);
    TRY(unwrap(image, &ptx));
    char error[MESSAGE_SIZE];
    char *rewritten = driver.rewrite ? driver.rewrite(ptx, driver.rewrite_user) : NULL;
    program *p = program_load(rewritten ? rewritten : ptx, error);
    bool spills = rewritten && strstr(rewritten, NV4_SIM_SPILLS);
    free(rewritten);
    if (!p)
        return report(CUDA_ERROR_INVALID_PTX, "%s", error);
    architecture target = p->target, gpu = driver.devices[c->device].architecture;
    if (!runs_on(target, gpu)) {
        program_free(p);
        return report(CUDA_ERROR_NO_BINARY_FOR_GPU, "the module is for sm_%d, and the device is sm_%d", target.number,
                      gpu.number);
    }
    module *m = object_create(MODULE, sizeof *m, c);
    m->program = p;
    m->spills = spills;
    m->shared_limit = DEFAULT_SHARED_LIMIT;
    *handle = m->base.handle;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule handle)
{
    LOCK(__func__);
    object *m = object_find(MODULE, handle);
    REQUIRE(m, INVALID_HANDLE);
    object_destroy(m);
    return planted;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule handle, const char *name)
{
    ENTER();
    const module *m = object_find(MODULE, handle);
    REQUIRE(m, INVALID_HANDLE);
    REQUIRE(strcmp(name, m->program->name) == 0, NOT_FOUND);
    *function = m->base.handle;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function)
{
    ENTER();
    const module *m = object_find(MODULE, function);
    REQUIRE(m, INVALID_HANDLE);
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = (int)most_threads(m->program); break;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: *value = 0; break;
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: *value = m->spills ? 8 : 0; break;
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
        *value = 32;
        break; /* registers are not allocated, so they never limit occupancy */
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: *value = m->shared_limit; break;
    default: return report(CUDA_ERROR_INVALID_VALUE, "function attribute %d is not simulated", attribute);
    }
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value)
{
    ENTER();
    module *m = object_find(MODULE, function);
    REQUIRE(m, INVALID_HANDLE);
    int limit = driver.devices[m->base.context->device].block_shared;
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
        if (value < 0 || value > limit)
            return report(CUDA_ERROR_INVALID_VALUE, "%s asks for %d bytes of shared memory, and a block has %d",
                          m->program->name, value, limit);
        m->shared_limit = value;
    } else if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) {
        m->large_clusters = value;
    } else {
        REQUIRE(attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT && value >= -1 && value <= 100,
                INVALID_VALUE);
    }
    return CUDA_SUCCESS;
}

static CUresult blocks_per_sm(int *blocks, const module *m, int threads, size_t shared_bytes)
{
    REQUIRE(m, INVALID_HANDLE);
    REQUIRE(threads > 0, INVALID_VALUE);
    const device *d = &driver.devices[m->base.context->device];
    int by_threads = d->sm_threads / (int)align_up((uint64_t)threads, LANES);
    int by_shared = shared_bytes > (size_t)m->shared_limit ? 0 : (d->block_shared + 1024) / ((int)shared_bytes + 1024);
    *blocks = by_threads < by_shared ? by_threads : by_shared;
    *blocks = *blocks < d->sm_blocks ? *blocks : d->sm_blocks;
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads, size_t shared_bytes)
{
    ENTER();
    return blocks_per_sm(blocks, object_find(MODULE, function), threads, shared_bytes);
}

CUresult cuOccupancyMaxActiveClusters(int *clusters, CUfunction function, const CUlaunchConfig *config)
{
    ENTER();
    const module *m = object_find(MODULE, function);
    int blocks;
    TRY(blocks_per_sm(&blocks, m, (int)(config->blockDimX * config->blockDimY * config->blockDimZ),
                      config->sharedMemBytes));
    launch l;
    TRY(read_attributes(config, m->program, &l));
    *clusters = blocks * driver.devices[m->base.context->device].sm_count / (int)volume(l.cluster);
    return CUDA_SUCCESS;
}
