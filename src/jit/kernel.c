/* From a kernel's spec to a loaded function: through memory, the disk or a compiler. */
#include "jit/state.h"

#include "cache/shortcuts.h"
#include "jit/source.h"

#include <stdio.h>
#include <stdlib.h>

enum { PORTABLE_CLUSTER_BLOCKS = 8, FIRST_DRIVER_WITH_LARGE_PARAMS = 12010 };

/* ---- Loading ----------------------------------------------------------------------------------- */

static bool blames_cubin(CUresult result)
{
    return result == CUDA_ERROR_INVALID_IMAGE || result == CUDA_ERROR_NO_BINARY_FOR_GPU ||
           result == CUDA_ERROR_INVALID_PTX || result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION ||
           result == CUDA_ERROR_INVALID_SOURCE || result == CUDA_ERROR_NOT_FOUND;
}

static nvfp4_status configure(const nv4_jit *jit, const nv4_kernel_spec *spec, nv4_kernel *kernel)
{
    const nv4_driver *driver = jit->device.driver;
    CUfunction function = kernel->function;
    int local_bytes = 0;
    NV4_TRY(NV4_CU(driver, cuFuncGetAttribute, &local_bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, function));
    kernel->is_cramped |= local_bytes > 0;
    if (spec->shared_bytes > 0)
        NV4_TRY(NV4_CU(driver, cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                       spec->may_pad ? jit->target.block_shared : spec->shared_bytes));
    if (spec->cluster > PORTABLE_CLUSTER_BLOCKS)
        NV4_TRY(NV4_CU(driver, cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
    return NVFP4_OK;
}

static nvfp4_status load(const nv4_jit *jit, const nv4_kernel_spec *spec, const void *cubin, nv4_kernel *kernel,
                         bool *rejected)
{
    const nv4_driver *driver = jit->device.driver;
    *rejected = false;
    if (!driver)
        return NVFP4_OK;
    nv4_device_scope scope NV4_CLEANUP(nv4_device_leave) = {0};
    NV4_TRY(nv4_device_enter(&jit->device, &scope));
    CUmodule module = NULL;
    CUresult result = driver->cuModuleLoadData(&module, cubin);
    bool has_module = result == CUDA_SUCCESS;
    /* Under lazy loading this is what puts the code on the GPU, so the first launch need not. */
    if (has_module)
        result = driver->cuModuleGetFunction(&kernel->function, module, spec->name);
    *rejected = blames_cubin(result);
    nvfp4_status status = nv4_driver_status(driver, result, has_module ? "cuModuleGetFunction" : "cuModuleLoadData");
    if (status == NVFP4_OK)
        status = configure(jit, spec, kernel);
    if (status == NVFP4_OK)
        kernel->module = module;
    else if (has_module)
        driver->cuModuleUnload(module);
    NV4_TRY_IN(status, "cannot load kernel %s on %s", spec->name, jit->device.name);
    return NVFP4_OK;
}

/* Sets no error message, so a caller's survives. */
static void unload_module(const nv4_jit *jit, CUmodule module)
{
    const nv4_driver *driver = jit->device.driver;
    if (module) {
        CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        bool relaxed = driver->cuThreadExchangeStreamCaptureMode(&mode) == CUDA_SUCCESS;
        CUcontext context = jit->device.context;
        /* If this fails the context is gone, and its modules with it. */
        if (driver->cuCtxPushCurrent(context) == CUDA_SUCCESS) {
            driver->cuModuleUnload(module);
            driver->cuCtxPopCurrent(&context);
        }
        if (relaxed)
            driver->cuThreadExchangeStreamCaptureMode(&mode);
    }
}

static void unload(const nv4_jit *jit, nv4_kernel *kernel)
{
    unload_module(jit, kernel->module);
    free(kernel->unstored.bytes);
    free(kernel);
}

/* ---- Making ------------------------------------------------------------------------------------ */

/* Where a kernel that is not in memory may come from. */
typedef struct order {
    const nv4_kernel_spec *spec;
    const nv4_target *target;
    nv4_load_mode mode;
    bool try_disk;
    const nv4_source *source; /* NULL: do not compile */
} order;

static nvfp4_status load_from_disk(nv4_jit *jit, const order *o, nv4_kernel *kernel)
{
    nv4_cached_cubin cubin;
    if (!nv4_cubin_find(jit->cache, kernel->key, &cubin))
        return nv4_fail(NVFP4_ERROR_CACHE_MISS, "kernel %s for %s is not in the cache", o->spec->name, o->target->name);
    nvfp4_status status = NVFP4_ERROR_CACHE_MISS;
    bool rejected = false;
    if (o->mode == NV4_LOAD_CACHE_ONLY || jit->compiler == NVFP4_COMPILER_AUTO || jit->compiler == cubin.compiler)
        status = load(jit, o->spec, cubin.bytes, kernel, &rejected);
    free(cubin.bytes);
    if (rejected) {
        status = nv4_fail(NVFP4_ERROR_CACHE_MISS, "the driver (CUDA %d.%d) rejects a cached cubin from CUDA %d.%d: %s",
                          jit->device.driver->version / 1000, jit->device.driver->version % 1000 / 10,
                          cubin.compiler_version / 1000, cubin.compiler_version % 1000 / 10, nvfp4_last_error());
        nv4_log_message(&jit->log, NVFP4_LOG_WARNING, "%s", nvfp4_last_error());
    }
    if (status == NVFP4_OK)
        atomic_fetch_add(&jit->disk_hits, 1);
    return status;
}

static nvfp4_status compile_and_load(nv4_jit *jit, const order *o, nv4_kernel *kernel)
{
    nv4_cubin cubin;
    nv4_compile_report report;
    NV4_TRY(nv4_compile(jit->compilers, jit->compiler, o->source, &cubin, &report));
    atomic_fetch_add(&jit->compiles, 1);
    kernel->is_cramped = report.spill_bytes || report.performance_loss[0];
    nvfp4_log_level level = kernel->is_cramped ? NVFP4_LOG_INFO : NVFP4_LOG_DEBUG;
    nv4_log_message(&jit->log, level, "compiled %s for %s with %s: %d registers, %d bytes spilled%s%s", o->spec->name,
                    o->target->name, nv4_compiler_name(cubin.compiler), report.registers, report.spill_bytes,
                    report.performance_loss[0] ? "; " : "", report.performance_loss);
    kernel->unstored = (nv4_cached_cubin){.key = kernel->key,
                                          .bytes = cubin.bytes,
                                          .size = cubin.size,
                                          .compiler = cubin.compiler,
                                          .compiler_version = cubin.compiler_version};
    snprintf(kernel->unstored.target, sizeof kernel->unstored.target, "%s", o->target->name);
    snprintf(kernel->unstored.name, sizeof kernel->unstored.name, "%s", o->spec->name);
    bool rejected = false;
    return load(jit, o->spec, cubin.bytes, kernel, &rejected);
}

/* ---- The table --------------------------------------------------------------------------------- */

/* With the lock held. Gives a kernel that is ready, or a pending one that the caller must make. NULL if memory ran
 * out. */
static nv4_kernel *find_or_claim(nv4_jit *jit, nv4_hash key)
{
    nv4_kernel *kernel;
    while ((kernel = nv4_map_find(&jit->kernels, key)) && kernel->pending)
        pthread_cond_wait(&jit->kernel_settled, &jit->lock);
    if (!kernel)
        return nv4_map_add(&jit->kernels, &(nv4_kernel){key, .pending = true, .users = 1}, sizeof *kernel);
    kernel->users++;
    return kernel;
}

static nvfp4_status acquire(nv4_jit *jit, nv4_hash key, const order *o, nv4_kernel **result)
{
    pthread_mutex_lock(&jit->lock);
    nv4_kernel *kernel = find_or_claim(jit, key);
    bool claimed = kernel && kernel->pending;
    pthread_mutex_unlock(&jit->lock);
    if (!kernel)
        return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for a kernel");
    if (!claimed) {
        atomic_fetch_add(&jit->memory_hits, 1);
        *result = kernel;
        return NVFP4_OK;
    }

    nvfp4_status status = o->try_disk ? load_from_disk(jit, o, kernel) : NVFP4_ERROR_CACHE_MISS;
    if (status == NVFP4_ERROR_CACHE_MISS && o->source)
        status = compile_and_load(jit, o, kernel);
    pthread_mutex_lock(&jit->lock);
    kernel->pending = false;
    if (status != NVFP4_OK)
        nv4_map_remove(&jit->kernels, kernel->key);
    pthread_cond_broadcast(&jit->kernel_settled);
    pthread_mutex_unlock(&jit->lock);
    if (status == NVFP4_OK)
        *result = kernel;
    else
        unload(jit, kernel);
    return status;
}

/* `missed` is a key that the disk is known to lack, or NULL. */
static nvfp4_status render_and_acquire(nv4_jit *jit, order o, const nv4_hash *missed, nv4_kernel **kernel)
{
    nv4_text body NV4_CLEANUP(nv4_text_free) = {0};
    nv4_source source;
    nv4_hash key;
    NV4_TRY(nv4_render(o.spec, o.target, &body, &source, &key));
    o.try_disk = !missed || !nv4_hash_equal(*missed, key);
    o.source = o.mode == NV4_LOAD_CACHE_ONLY ? NULL : &source;
    return acquire(jit, key, &o, kernel);
}

static nvfp4_status check_param_bytes(const nv4_driver *driver, const nv4_kernel_spec *spec)
{
    if (!driver || driver->version >= FIRST_DRIVER_WITH_LARGE_PARAMS || spec->param_bytes <= NV4_SMALL_PARAM_BYTES)
        return NVFP4_OK;
    return nv4_fail(NVFP4_ERROR_UNSUPPORTED,
                    "the list of groups gives kernel %s %d bytes of parameters, and a driver of CUDA %d.%d takes at "
                    "most %d; install driver 530 or later, or split the list",
                    spec->name, spec->param_bytes, driver->version / 1000, driver->version % 1000 / 10,
                    NV4_SMALL_PARAM_BYTES);
}

nvfp4_status nv4_kernel_acquire(nv4_jit *jit, const nv4_kernel_spec *spec, const nv4_target *target, nv4_load_mode mode,
                                nv4_kernel_use *use)
{
    NV4_TRY(check_param_bytes(jit->device.driver, spec));
    NV4_TRY(nv4_inputs_hash(jit->templates, spec, target, &use->inputs));
    const order from_cache = {spec, target, mode, true, NULL};
    nv4_hash key;
    bool has_shortcut = nv4_shortcut_find(jit->cache, use->inputs, &key);
    nvfp4_status status = has_shortcut ? acquire(jit, key, &from_cache, &use->kernel) : NVFP4_ERROR_CACHE_MISS;
    use->lacks_shortcut = status == NVFP4_ERROR_CACHE_MISS;
    if (status == NVFP4_ERROR_CACHE_MISS)
        status = render_and_acquire(jit, from_cache, has_shortcut ? &key : NULL, &use->kernel);
    if (status == NVFP4_OK && mode != NV4_LOAD_TRIAL)
        nv4_kernel_keep(jit, use);
    return status;
}

void nv4_kernel_keep(nv4_jit *jit, const nv4_kernel_use *use)
{
    nv4_kernel *kernel = use->kernel;
    pthread_mutex_lock(&jit->lock);
    nv4_cached_cubin cubin = kernel->unstored;
    kernel->unstored.bytes = NULL;
    kernel->kept = true;
    pthread_mutex_unlock(&jit->lock);
    if (cubin.bytes)
        nv4_cubin_store(jit->cache, &cubin);
    free(cubin.bytes);
    if (use->lacks_shortcut)
        nv4_shortcut_store(jit->cache, (nv4_shortcut){use->inputs, kernel->key});
}

void nv4_kernel_release(nv4_jit *jit, nv4_kernel *kernel)
{
    pthread_mutex_lock(&jit->lock);
    bool is_last = --kernel->users == 0 && !kernel->kept;
    if (is_last)
        nv4_map_remove(&jit->kernels, kernel->key);
    pthread_mutex_unlock(&jit->lock);
    if (is_last)
        unload(jit, kernel);
}

void nv4_kernels_unload_all(nv4_jit *jit)
{
    for (nv4_kernel *kernel; (kernel = nv4_map_pop(&jit->kernels));)
        unload(jit, kernel);
    unload_module(jit, jit->census.module);
}
