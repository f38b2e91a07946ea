/* How many clusters this very card runs at once. That depends on which of its SMs were fused off. */
#include "jit/state.h"

#include <string.h>

enum { THREADS = 128, FIRST_ASKED = 3 };

static nvfp4_status load_empty_kernel(nv4_jit *jit, CUfunction *function)
{
    const nv4_source source = {.name = "nvfp4_empty",
                               .body = "ret;",
                               .target = jit->target.name,
                               .ptx_version = jit->target.ptx_version,
                               .threads = THREADS,
                               .target_is_unnamed = jit->target.is_unnamed};
    const nv4_driver *driver = jit->device.driver;
    nv4_cubin cubin;
    NV4_TRY(nv4_compile(jit->compilers, jit->compiler, &source, &cubin, NULL));
    void *bytes NV4_FREED = cubin.bytes;
    CUmodule module = NULL;
    NV4_TRY(NV4_CU(driver, cuModuleLoadData, &module, bytes));
    jit->census.module = module;
    NV4_TRY(NV4_CU(driver, cuModuleGetFunction, function, module, source.name));
    return NV4_CU(driver, cuFuncSetAttribute, *function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                  jit->target.block_shared);
}

static nvfp4_status ask_card(nv4_jit *jit)
{
    nv4_device_scope scope NV4_CLEANUP(nv4_device_leave) = {0};
    NV4_TRY(nv4_device_enter(&jit->device, &scope));
    CUfunction function;
    NV4_TRY(load_empty_kernel(jit, &function));
    for (int blocks = 1; blocks <= NV4_MAX_BLOCKS_PER_SM; blocks++) {
        for (unsigned size = FIRST_ASKED; size <= NV4_MAX_CLUSTER; size++) {
            CUlaunchAttribute cluster = {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {size, 1, 1}};
            /* Its shared memory leaves room for just that many blocks on an SM. */
            unsigned shared_bytes = (unsigned)(jit->target.block_shared / blocks * 7 / 8);
            const CUlaunchConfig config = {size, 1, 1, THREADS, 1, 1, shared_bytes, .attrs = &cluster, .numAttrs = 1};
            int count = 0;
            NV4_TRY(NV4_CU(jit->device.driver, cuOccupancyMaxActiveClusters, &count, function, &config));
            jit->census.counts[blocks - 1][size] = (short)count;
        }
    }
    return NVFP4_OK;
}

void nv4_jit_count_clusters(nv4_jit *jit, nv4_target *target)
{
    if (!jit->device.driver || !nv4_has_clusters(target) || target->sm_count < NV4_LARGEST_SM_GROUP)
        return;
    pthread_mutex_lock(&jit->census.lock);
    if (!jit->census.is_taken && ask_card(jit) != NVFP4_OK) {
        nv4_log_message(&jit->log, NVFP4_LOG_INFO, "guessing how many clusters run at once: %s", nvfp4_last_error());
        memset(jit->census.counts, 0, sizeof jit->census.counts);
    }
    jit->census.is_taken = true;
    pthread_mutex_unlock(&jit->census.lock);
    memcpy(target->resident_clusters, jit->census.counts, sizeof target->resident_clusters);
}
