#include "api/context.h"

#include "api/sized.h"

#include <stdio.h>
#include <stdlib.h>

nvfp4_status nv4_check_effort(nvfp4_effort effort)
{
    if ((unsigned)effort > NVFP4_EFFORT_CACHE_ONLY)
        return nv4_refuse("effort is %d; it must be NVFP4_EFFORT_DEFAULT, _ESTIMATE, _MEASURE or _CACHE_ONLY",
                          (int)effort);
    return NVFP4_OK;
}

static nvfp4_status read_options(const nvfp4_context_options *given, nvfp4_context_options *options)
{
    nvfp4_context_options_init(options);
    if (given)
        NV4_TRY(nv4_sized_read("nvfp4_context_options", given, options, sizeof *options));
    if (options->device < NVFP4_CURRENT_DEVICE)
        return nv4_refuse("device is %d; it must be a GPU's ordinal or NVFP4_CURRENT_DEVICE", options->device);
    if ((unsigned)options->compiler > NVFP4_COMPILER_NVRTC)
        return nv4_refuse("compiler is %d; it must be NVFP4_COMPILER_AUTO, _NVJITLINK or _NVRTC",
                          (int)options->compiler);
    return nv4_check_effort(options->effort);
}

nvfp4_status nvfp4_context_create(const nvfp4_context_options *options, nvfp4_context **context)
{
    NV4_TRY(nv4_require(context, "the place for the context"));
    *context = NULL;
    nvfp4_context_options own;
    NV4_TRY(read_options(options, &own));

    nvfp4_context *made NV4_FREED = calloc(1, sizeof *made);
    if (!made)
        return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for a context");
    NV4_TRY(nv4_jit_create(&own, &made->jit));
    made->effort = own.effort == NVFP4_EFFORT_DEFAULT ? NVFP4_EFFORT_ESTIMATE : own.effort;
    made->compiler = own.compiler;
    (void)snprintf(made->features, sizeof made->features, "%s", own.features ? own.features : "");
    atomic_init(&made->references, 1);
    pthread_mutex_init(&made->tuning, NULL);
    *context = made;
    made = NULL;
    return NVFP4_OK;
}

void nv4_context_retain(nvfp4_context *context)
{
    atomic_fetch_add(&context->references, 1);
}

void nvfp4_context_destroy(nvfp4_context *context)
{
    if (!context || atomic_fetch_sub(&context->references, 1) > 1)
        return;
    nv4_jit_destroy(context->jit);
    pthread_mutex_destroy(&context->tuning);
    free(context);
}

nv4_jit *nv4_context_jit(const nvfp4_context *context)
{
    return context->jit;
}

nvfp4_status nvfp4_context_get_info(const nvfp4_context *context, nvfp4_context_info *info)
{
    NV4_TRY(nv4_require(context, "context"));
    const nv4_device *device = nv4_jit_device(context->jit);
    nv4_jit_counters counters = nv4_jit_get_counters(context->jit);
    const nvfp4_context_info own = {
        .arch = nv4_jit_target(context->jit)->name,
        .device_name = device ? device->name : NULL,
        .cache_dir = nv4_cache_folder(nv4_jit_cache(context->jit)),
        .memory_hits = counters.memory_hits,
        .disk_hits = counters.disk_hits,
        .compiles = counters.compiles,
    };
    return nv4_sized_write("nvfp4_context_info", info, &own, sizeof own);
}

nvfp4_status nvfp4_workspace_init(nvfp4_context *context, void *workspace, size_t workspace_size, nvfp4_stream stream)
{
    NV4_TRY(nv4_require(context, "context"));
    const nv4_device *device = nv4_jit_device(context->jit);
    if (!device)
        return nv4_fail(NVFP4_ERROR_NO_DEVICE,
                        "the context was made for arch %s, with no GPU; a workspace needs one made without arch",
                        nv4_jit_target(context->jit)->name);
    if (workspace_size == 0)
        return NVFP4_OK;
    NV4_TRY(nv4_require(workspace, "workspace"));
    if ((uintptr_t)workspace % NV4_WORKSPACE_ALIGNMENT != 0)
        return nv4_refuse("workspace is %p; it must be aligned to %d bytes", workspace, NV4_WORKSPACE_ALIGNMENT);

    size_t bytes = workspace_size < NV4_COUNTER_BYTES ? workspace_size : NV4_COUNTER_BYTES;
    nv4_device_scope scope NV4_CLEANUP(nv4_device_leave) = {0};
    NV4_TRY(nv4_device_enter(device, &scope));
    return NV4_CU(device->driver, cuMemsetD8Async, (uintptr_t)workspace, 0, bytes, stream);
}
