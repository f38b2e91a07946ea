/* Running a program. Nothing here allocates or locks. */
#include "jit/state.h"

#include <string.h>

/* The host's work costs several times more between two launches than before them all. So a call of
 * many small launches works out all of their parameters first. */
enum { FEWEST_QUEUED = 3, MAX_QUEUED_BYTES = 1024 };

typedef struct launch_queue {
    int count;
    nv4_launch launches[NV4_MAX_KERNELS];
    _Alignas(128) unsigned char params[NV4_MAX_KERNELS][MAX_QUEUED_BYTES];
} launch_queue;

typedef struct stream_launcher {
    nv4_launcher base;
    const nv4_program *program;
    const nv4_device *device;
    CUstream stream;
    launch_queue *queue; /* NULL unless the call's launches are queued */
} stream_launcher;

typedef CUresult (*driver_call)(const stream_launcher *launcher, const void *argument);

static bool is_default_stream(CUstream stream)
{
    return !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

/* The call is tried first, so a thread that has the right context pays nothing for those that do not. */
static nvfp4_status call_in_context(const stream_launcher *launcher, driver_call call, const void *argument,
                                    const char *name)
{
    const nv4_device *device = launcher->device;
    const nv4_driver *driver = device->driver;
    CUresult result = call(launcher, argument);
    if (result != CUDA_ERROR_INVALID_CONTEXT && result != CUDA_ERROR_INVALID_HANDLE)
        return nv4_driver_status(driver, result, name);

    CUcontext current = NULL;
    NV4_TRY(NV4_CU(driver, cuCtxGetCurrent, &current));
    if (current && current != device->context && is_default_stream(launcher->stream))
        return nv4_refuse("stream is the default stream of another CUDA context than the plan's, which is on GPU %d; "
                          "make the plan's context current, or pass one of its streams",
                          device->handle);
    if (current != device->context) {
        NV4_TRY(NV4_CU(driver, cuCtxPushCurrent, device->context));
        result = call(launcher, argument);
        driver->cuCtxPopCurrent(&current);
    }
    nvfp4_status status = nv4_driver_status(driver, result, name);
    if (result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_INVALID_HANDLE)
        return nv4_fail(status, "%s; stream is %p, and must belong to the plan's CUDA context on GPU %d",
                        nvfp4_last_error(), (void *)launcher->stream, device->handle);
    return status;
}

static CUresult call_launch(const stream_launcher *launcher, const void *argument)
{
    const nv4_launch *launch = argument;
    const nv4_kernel_spec *spec = &launcher->program->recipe.kernels[launch->kernel];
    const nv4_driver *driver = launcher->device->driver;
    CUfunction function = launcher->program->uses[launch->kernel].kernel->function;
    void *params[] = {(void *)launch->params};
    unsigned shared_bytes = (unsigned)(spec->shared_bytes + launch->padding);
    if (!launch->overlaps)
        return driver->cuLaunchKernel(function, launch->grid[0], launch->grid[1], launch->grid[2],
                                      (unsigned)spec->threads, 1, 1, shared_bytes, launcher->stream, params, NULL);
    CUlaunchAttribute overlap = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
    overlap.value.programmaticStreamSerializationAllowed = 1;
    const CUlaunchConfig config = {.gridDimX = launch->grid[0],
                                   .gridDimY = launch->grid[1],
                                   .gridDimZ = launch->grid[2],
                                   .blockDimX = (unsigned)spec->threads,
                                   .blockDimY = 1,
                                   .blockDimZ = 1,
                                   .sharedMemBytes = shared_bytes,
                                   .hStream = launcher->stream,
                                   .attrs = &overlap,
                                   .numAttrs = 1};
    return driver->cuLaunchKernelEx(&config, function, params, NULL);
}

/* For a block that is shorter than what the driver reads of it. */
static CUresult call_padded_launch(const stream_launcher *launcher, const void *argument)
{
    nv4_launch launch = *(const nv4_launch *)argument;
    size_t size = (size_t)launcher->program->recipe.kernels[launch.kernel].param_bytes;
    size_t alignment = (size_t)nv4_param_alignment((int)size);
    _Alignas(128) unsigned char padded[NV4_MAX_PARAM_BYTES];
    if (size > 0)
        memcpy(padded, launch.params, size);
    memset(padded + size, 0, alignment - size % alignment);
    launch.params = padded;
    return call_launch(launcher, &launch);
}

static nvfp4_status launch_kernel(const nv4_launcher *self, const nv4_launch *launch)
{
    const stream_launcher *launcher = (const stream_launcher *)self;
    const nv4_kernel_spec *spec = &launcher->program->recipe.kernels[launch->kernel];
    bool is_whole = spec->param_bytes > 0 && spec->param_bytes % nv4_param_alignment(spec->param_bytes) == 0;
    nvfp4_status status = call_in_context(launcher, is_whole ? call_launch : call_padded_launch, launch,
                                          launch->overlaps ? "cuLaunchKernelEx" : "cuLaunchKernel");
    NV4_TRY_IN(status, "cannot launch %s on a grid of %u x %u x %u", spec->name, launch->grid[0], launch->grid[1],
               launch->grid[2]);
    return NVFP4_OK;
}

typedef struct encoding {
    const nv4_tensor_view *view;
    nv4_tensor_map *map;
} encoding;

static CUresult call_encode(const stream_launcher *launcher, const void *argument)
{
    static const CUtensorMapDataType types[] = {[1] = CU_TENSOR_MAP_DATA_TYPE_UINT8,
                                                [2] = CU_TENSOR_MAP_DATA_TYPE_UINT16,
                                                [4] = CU_TENSOR_MAP_DATA_TYPE_UINT32};
    static const CUtensorMapSwizzle swizzles[] = {[0] = CU_TENSOR_MAP_SWIZZLE_NONE,
                                                  [32] = CU_TENSOR_MAP_SWIZZLE_32B,
                                                  [64] = CU_TENSOR_MAP_SWIZZLE_64B,
                                                  [128] = CU_TENSOR_MAP_SWIZZLE_128B};
    static const uint32_t every_element[] = {1, 1, 1};
    const encoding *e = argument;
    const nv4_tensor_view *view = e->view;
    return launcher->device->driver->cuTensorMapEncodeTiled(
        (CUtensorMap *)e->map, types[view->element_bytes], (uint32_t)view->rank, (void *)view->base, view->sizes,
        view->strides, view->box, every_element, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzles[view->swizzle_bytes],
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

/* On Blackwell the driver marks some maps over less than 128 KiB as large, which causes illegal accesses now and then.
 * NVIDIA's remedy, in the release notes of driver 595.71, is to clear that bit. No driver is known to be free of it. */
static void mend_small_map(const nv4_device *device, const nv4_tensor_view *view, nv4_tensor_map *map)
{
    enum { FIRST_BLACKWELL = 10, LAST_BLACKWELL = 12, LARGE_BYTES = 128 << 10, LARGE_BIT = 85 };
    if (device->major < FIRST_BLACKWELL || device->major > LAST_BLACKWELL)
        return;
    uint64_t spanned = view->sizes[0] * (uint64_t)view->element_bytes;
    for (int axis = 1; axis < view->rank; axis++)
        spanned += (view->sizes[axis] - 1) * view->strides[axis - 1];
    if (spanned < LARGE_BYTES)
        ((unsigned char *)map)[LARGE_BIT / 8] &= (unsigned char)~(1u << LARGE_BIT % 8);
}

static nvfp4_status encode_map(const nv4_launcher *self, const nv4_tensor_view *view, nv4_tensor_map *map)
{
    const encoding e = {view, map};
    nvfp4_status status = call_in_context((const stream_launcher *)self, call_encode, &e, "cuTensorMapEncodeTiled");
    if (status != NVFP4_OK)
        return nv4_fail(status,
                        "%s (base %p, rank %d, sizes %llu x %llu x %llu, strides %llu and %llu, box %u x %u x %u)",
                        nvfp4_last_error(), view->base, view->rank, (unsigned long long)view->sizes[0],
                        (unsigned long long)view->sizes[1], (unsigned long long)view->sizes[2],
                        (unsigned long long)view->strides[0], (unsigned long long)view->strides[1], view->box[0],
                        view->box[1], view->box[2]);
    mend_small_map(((const stream_launcher *)self)->device, view, map);
    return NVFP4_OK;
}

static nvfp4_status start(const nv4_program *program, CUstream stream, stream_launcher *launcher)
{
    *launcher = (stream_launcher){{launch_kernel, encode_map}, program, &program->jit->device, stream, NULL};
    if (!launcher->device->driver)
        return nv4_fail(NVFP4_ERROR_NO_DEVICE,
                        "the plan was made for arch %s with no GPU, and cannot run; use a context without arch",
                        program->recipe.target.name);
    return NVFP4_OK;
}

static nvfp4_status queue_launch(const nv4_launcher *self, const nv4_launch *launch)
{
    const stream_launcher *launcher = (const stream_launcher *)self;
    launch_queue *queue = launcher->queue;
    if (queue->count == NV4_MAX_KERNELS)
        return nv4_fail(NVFP4_ERROR_INTERNAL, "a call has more than %d launches", NV4_MAX_KERNELS);
    size_t bytes = (size_t)launcher->program->recipe.kernels[launch->kernel].param_bytes;
    nv4_launch *queued = &queue->launches[queue->count];
    *queued = *launch;
    queued->params = memcpy(queue->params[queue->count++], launch->params, bytes);
    return NVFP4_OK;
}

static bool is_worth_queueing(const nv4_recipe *recipe)
{
    bool worth = recipe->kernel_count >= FEWEST_QUEUED;
    for (int i = 0; worth && i < recipe->kernel_count; i++)
        worth = recipe->kernels[i].param_bytes <= MAX_QUEUED_BYTES;
    return worth;
}

static nvfp4_status run_queued(stream_launcher launcher, const nv4_call *call)
{
    const nv4_recipe *recipe = &launcher.program->recipe;
    launch_queue queue;
    queue.count = 0;
    launcher.queue = &queue;
    launcher.base.launch = queue_launch;
    NV4_TRY(recipe->variant.family->run(recipe, call, &launcher.base));
    for (int i = 0; i < queue.count; i++)
        NV4_TRY(launch_kernel(&launcher.base, &queue.launches[i]));
    return NVFP4_OK;
}

nvfp4_status nv4_program_run(const nv4_program *program, const nv4_call *call, nvfp4_stream stream)
{
    stream_launcher launcher;
    NV4_TRY(start(program, stream, &launcher));
    if (is_worth_queueing(&program->recipe))
        return run_queued(launcher, call);
    return program->recipe.variant.family->run(&program->recipe, call, &launcher.base);
}

nvfp4_status nv4_program_launch(const nv4_program *program, const nv4_launch *launch, nvfp4_stream stream)
{
    stream_launcher launcher;
    NV4_TRY(start(program, stream, &launcher));
    return launch_kernel(&launcher.base, launch);
}

nvfp4_status nv4_program_encode(const nv4_program *program, const nv4_tensor_view *view, nv4_tensor_map *map)
{
    stream_launcher launcher;
    NV4_TRY(start(program, NULL, &launcher));
    return encode_map(&launcher.base, view, map);
}
