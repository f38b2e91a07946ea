#include "jit/source.h"
#include "jit/state.h"

#include <stdlib.h>

static nvfp4_status open_target(nv4_jit *jit, const nvfp4_context_options *options)
{
    if (options->arch) {
        NV4_TRY(nv4_target_by_name(options->arch, &jit->target));
    } else {
        NV4_TRY(nv4_device_open(options->device, &jit->device));
        NV4_TRY(nv4_target_by_capability(jit->device.major, jit->device.minor, &jit->target));
        jit->target.sm_count = jit->device.sm_count;
    }
    if (options->features)
        NV4_TRY(nv4_target_restrict(&jit->target, options->features));
    jit->target.lacks_nvrtc = options->compiler == NVFP4_COMPILER_NVJITLINK;
    return NVFP4_OK;
}

static nvfp4_status open_parts(nv4_jit *jit, const nvfp4_context_options *options)
{
    NV4_TRY(open_target(jit, options));
    NV4_TRY(nv4_cache_open(options->cache_dir, options->trust_shared_cache != 0, &jit->log, &jit->cache));
    int driver_version = jit->device.driver ? jit->device.driver->version : 0;
    return nv4_compilers_create(options->compiler_path, driver_version, &jit->log, &jit->compilers);
}

nvfp4_status nv4_jit_create(const nvfp4_context_options *options, nv4_jit **jit)
{
    *jit = NULL;
    nv4_jit *made = calloc(1, sizeof *made);
    if (!made)
        return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for a context");
    pthread_mutex_init(&made->lock, NULL);
    pthread_mutex_init(&made->census.lock, NULL);
    pthread_cond_init(&made->kernel_settled, NULL);
    made->log = (nv4_log){options->log, options->log_user};
    made->compiler = options->compiler;
    made->templates = nv4_templates_hash();
    nvfp4_status status = open_parts(made, options);
    if (status == NVFP4_OK)
        *jit = made;
    else
        nv4_jit_destroy(made);
    return status;
}

void nv4_jit_destroy(nv4_jit *jit)
{
    if (!jit)
        return;
    nv4_kernels_unload_all(jit);
    nv4_compilers_destroy(jit->compilers);
    nv4_cache_close(jit->cache);
    nv4_device_close(&jit->device);
    pthread_cond_destroy(&jit->kernel_settled);
    pthread_mutex_destroy(&jit->census.lock);
    pthread_mutex_destroy(&jit->lock);
    free(jit);
}

const nv4_device *nv4_jit_device(const nv4_jit *jit)
{
    return jit->device.driver ? &jit->device : NULL;
}

nv4_cache *nv4_jit_cache(const nv4_jit *jit)
{
    return jit->cache;
}

const nv4_log *nv4_jit_log(const nv4_jit *jit)
{
    return &jit->log;
}

const nv4_target *nv4_jit_target(const nv4_jit *jit)
{
    return &jit->target;
}

bool nv4_jit_has_nvrtc(nv4_jit *jit)
{
    return jit->compiler != NVFP4_COMPILER_NVJITLINK && nv4_compiler_available(jit->compilers, NVFP4_COMPILER_NVRTC);
}

nv4_jit_counters nv4_jit_get_counters(const nv4_jit *jit)
{
    return (nv4_jit_counters){atomic_load(&jit->memory_hits), atomic_load(&jit->disk_hits),
                              atomic_load(&jit->compiles)};
}
