/* From a kernel's spec to a loaded function: through memory, the disk or a compiler. */
#include "jit/state.h"

#include "base/arith.h"
#include "kernels/variant.h"

#include <stdio.h>
#include <stdlib.h>

enum { PORTABLE_CLUSTER_BLOCKS = 8 };

typedef struct rendering {
    const nv4_kernel_spec *spec;
    nv4_text body; /* free it whatever the result */
    nv4_source source;
} rendering;

static nvfp4_status render(const nv4_kernel_spec *spec, const nv4_target *target, rendering *out)
{
    *out = (rendering){.spec = spec};
    if (spec->param_bytes > NV4_MAX_PARAM_BYTES)
        return nv4_fail(NVFP4_ERROR_INTERNAL, "kernel %s has %d bytes of parameters, and the limit is %d", spec->name,
                        spec->param_bytes, NV4_MAX_PARAM_BYTES);
    NV4_TRY(nv4_kernel_render(spec, target, &out->body));
    out->source = (nv4_source){.name = spec->name,
                               .body = out->body.data ? out->body.data : "",
                               .target = target->name,
                               .ptx_version = (int)nv4_max(spec->ptx_version, target->ptx_version),
                               .threads = spec->threads,
                               .min_blocks = spec->min_blocks,
                               .cluster = spec->cluster,
                               .param_bytes = spec->param_bytes,
                               .needs_nvrtc = spec->needs_nvrtc};
    return nv4_text_status(&out->body);
}

nvfp4_status nv4_kernel_ptx(const nv4_kernel_spec *kernel, const nv4_target *target, nv4_text *ptx)
{
    rendering code;
    nvfp4_status status = render(kernel, target, &code);
    if (status == NVFP4_OK) {
        nv4_source_as_ptx(&code.source, ptx);
        status = nv4_text_status(ptx);
    }
    nv4_text_free(&code.body);
    return status;
}

nvfp4_status nv4_kernel_inspect(nv4_jit *jit, const nv4_kernel_spec *kernel, const nv4_target *target,
                                nv4_compile_report *report)
{
    rendering code;
    nv4_cubin cubin = {0};
    nvfp4_status status = render(kernel, target, &code);
    if (status == NVFP4_OK)
        status = nv4_compile(jit->compilers, jit->compiler, &code.source, &cubin, report);
    free(cubin.bytes);
    nv4_text_free(&code.body);
    return status;
}

/* The shared memory's size is in the key because it is set on the loaded function. */
static nvfp4_status key_of(const rendering *code, nv4_hash *key)
{
    nv4_text identity = {0};
    nv4_text_printf(&identity, "shared %d, ", code->spec->shared_bytes);
    nv4_source_identify(&code->source, &identity);
    nvfp4_status status = nv4_text_status(&identity);
    *key = nv4_hash_of(identity.data, identity.length);
    nv4_text_free(&identity);
    return status;
}

/* ---- Loading ----------------------------------------------------------------------------------- */

static bool blames_cubin(CUresult result)
{
    return result == CUDA_ERROR_INVALID_IMAGE || result == CUDA_ERROR_NO_BINARY_FOR_GPU ||
           result == CUDA_ERROR_INVALID_PTX || result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION ||
           result == CUDA_ERROR_INVALID_SOURCE || result == CUDA_ERROR_NOT_FOUND;
}

static nvfp4_status configure(const nv4_driver *driver, const nv4_kernel_spec *spec, CUfunction function)
{
    if (spec->shared_bytes > 0)
        NV4_TRY(NV4_CU(driver, cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                       spec->shared_bytes));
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
    nv4_device_scope scope;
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
        status = configure(driver, spec, kernel->function);
    if (status == NVFP4_OK)
        kernel->module = module;
    else if (has_module)
        driver->cuModuleUnload(module);
    nv4_device_leave(&scope);
    if (status != NVFP4_OK)
        return nv4_fail(status, "cannot load kernel %s on %s: %s", spec->name, jit->device.name, nvfp4_last_error());
    return NVFP4_OK;
}

/* Sets no error message, so a caller's survives. */
static void unload(const nv4_jit *jit, nv4_kernel *kernel)
{
    const nv4_driver *driver = jit->device.driver;
    if (kernel->module) {
        CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        bool relaxed = driver->cuThreadExchangeStreamCaptureMode(&mode) == CUDA_SUCCESS;
        CUcontext context = jit->device.context;
        /* If this fails the context is gone, and its modules with it. */
        if (driver->cuCtxPushCurrent(context) == CUDA_SUCCESS) {
            driver->cuModuleUnload(kernel->module);
            driver->cuCtxPopCurrent(&context);
        }
        if (relaxed)
            driver->cuThreadExchangeStreamCaptureMode(&mode);
    }
    free(kernel->unstored.bytes);
    free(kernel);
}

/* ---- Making ------------------------------------------------------------------------------------ */

static nvfp4_status load_from_disk(nv4_jit *jit, const rendering *code, nv4_load_mode mode, nv4_kernel *kernel)
{
    nv4_cached_cubin cubin;
    if (!nv4_cubin_find(jit->cache, kernel->item.key, &cubin))
        return nv4_fail(NVFP4_ERROR_CACHE_MISS, "kernel %s for %s is not in the cache", code->spec->name,
                        code->source.target);
    nvfp4_status status = NVFP4_ERROR_CACHE_MISS;
    bool rejected = false;
    if (mode == NV4_LOAD_CACHE_ONLY || jit->compiler == NVFP4_COMPILER_AUTO || jit->compiler == cubin.compiler)
        status = load(jit, code->spec, cubin.bytes, kernel, &rejected);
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

static nvfp4_status compile_and_load(nv4_jit *jit, const rendering *code, nv4_kernel *kernel)
{
    nv4_cubin cubin;
    nv4_compile_report report;
    NV4_TRY(nv4_compile(jit->compilers, jit->compiler, &code->source, &cubin, &report));
    atomic_fetch_add(&jit->compiles, 1);
    nv4_log_message(&jit->log, NVFP4_LOG_DEBUG, "compiled %s for %s with %s: %d registers, %d bytes spilled%s%s",
                    code->spec->name, code->source.target, nv4_compiler_name(cubin.compiler), report.registers,
                    report.spill_bytes, report.performance_loss[0] ? "; " : "", report.performance_loss);
    kernel->unstored = (nv4_cached_cubin){.key = kernel->item.key,
                                          .bytes = cubin.bytes,
                                          .size = cubin.size,
                                          .compiler = cubin.compiler,
                                          .compiler_version = cubin.compiler_version};
    snprintf(kernel->unstored.target, sizeof kernel->unstored.target, "%s", code->source.target);
    snprintf(kernel->unstored.name, sizeof kernel->unstored.name, "%s", code->spec->name);
    bool rejected = false;
    return load(jit, code->spec, cubin.bytes, kernel, &rejected);
}

static nvfp4_status make(nv4_jit *jit, const rendering *code, nv4_load_mode mode, nv4_kernel *kernel)
{
    nvfp4_status status = load_from_disk(jit, code, mode, kernel);
    if (status == NVFP4_ERROR_CACHE_MISS && mode != NV4_LOAD_CACHE_ONLY)
        return compile_and_load(jit, code, kernel);
    return status;
}

/* ---- The table --------------------------------------------------------------------------------- */

/* With the lock held. Gives a kernel that is ready, or a pending one that the caller must make. */
static nvfp4_status find_or_claim(nv4_jit *jit, nv4_hash key, nv4_kernel **kernel)
{
    while ((*kernel = nv4_table_find(&jit->kernels, key)) && (*kernel)->pending)
        pthread_cond_wait(&jit->kernel_settled, &jit->lock);
    if (*kernel) {
        (*kernel)->users++;
        return NVFP4_OK;
    }
    nv4_kernel *made = malloc(sizeof *made);
    if (!made)
        return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for a kernel");
    *made = (nv4_kernel){.item.key = key, .pending = true, .users = 1};
    nvfp4_status status = nv4_table_add(&jit->kernels, &made->item);
    if (status == NVFP4_OK)
        *kernel = made;
    else
        free(made);
    return status;
}

static nvfp4_status acquire(nv4_jit *jit, const rendering *code, nv4_load_mode mode, nv4_kernel **result)
{
    nv4_hash key;
    NV4_TRY(key_of(code, &key));
    nv4_kernel *kernel = NULL;
    pthread_mutex_lock(&jit->lock);
    nvfp4_status status = find_or_claim(jit, key, &kernel);
    bool claimed = kernel && kernel->pending;
    pthread_mutex_unlock(&jit->lock);

    if (claimed) {
        status = make(jit, code, mode, kernel);
        pthread_mutex_lock(&jit->lock);
        kernel->pending = false;
        if (status != NVFP4_OK)
            nv4_table_remove(&jit->kernels, &kernel->item);
        pthread_cond_broadcast(&jit->kernel_settled);
        pthread_mutex_unlock(&jit->lock);
        if (status != NVFP4_OK)
            unload(jit, kernel);
    } else if (kernel) {
        atomic_fetch_add(&jit->memory_hits, 1);
    }
    if (status == NVFP4_OK)
        *result = kernel;
    return status;
}

nvfp4_status nv4_kernel_acquire(nv4_jit *jit, const nv4_kernel_spec *spec, const nv4_target *target, nv4_load_mode mode,
                                nv4_kernel **kernel)
{
    rendering code;
    nvfp4_status status = render(spec, target, &code);
    if (status == NVFP4_OK)
        status = acquire(jit, &code, mode, kernel);
    nv4_text_free(&code.body);
    if (status == NVFP4_OK && mode != NV4_LOAD_TRIAL)
        nv4_kernel_keep(jit, *kernel);
    return status;
}

void nv4_kernel_keep(nv4_jit *jit, nv4_kernel *kernel)
{
    pthread_mutex_lock(&jit->lock);
    nv4_cached_cubin cubin = kernel->unstored;
    kernel->unstored.bytes = NULL;
    kernel->kept = true;
    pthread_mutex_unlock(&jit->lock);
    if (cubin.bytes)
        nv4_cubin_store(jit->cache, &cubin);
    free(cubin.bytes);
}

void nv4_kernel_release(nv4_jit *jit, nv4_kernel *kernel)
{
    pthread_mutex_lock(&jit->lock);
    bool is_last = --kernel->users == 0 && !kernel->kept;
    if (is_last)
        nv4_table_remove(&jit->kernels, &kernel->item);
    pthread_mutex_unlock(&jit->lock);
    if (is_last)
        unload(jit, kernel);
}

void nv4_kernels_unload_all(nv4_jit *jit)
{
    for (size_t i = 0; i < jit->kernels.bucket_count; i++)
        while (jit->kernels.buckets[i]) {
            nv4_table_item *item = jit->kernels.buckets[i];
            nv4_table_remove(&jit->kernels, item);
            unload(jit, (nv4_kernel *)item);
        }
    nv4_table_clear(&jit->kernels, free);
}
