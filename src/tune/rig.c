#include "tune/rig.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { THREADS = 256, PRODUCT_SHARED_BYTES = 3 * 16 * 68 * 4, PARAM_BYTES = 256 };

_Static_assert(sizeof(nv4_multiply_block) <= PARAM_BYTES, "the longest block must fit");

#define NAMED(word) "nvfp4_tune_" word, "tune/" word ".ptx"

static const struct {
    const char *name, *template_path;
    void (*offsets[2])(nv4_values *values, size_t base);
} kernels[] = {
    [NV4_RIG_FILL] = {NAMED("fill"), {nv4_fill_block_offsets}},
    [NV4_RIG_NORMALIZE] = {NAMED("normalize"), {nv4_normalize_block_offsets}},
    [NV4_RIG_PRODUCT] = {NAMED("product"), {nv4_multiply_block_offsets, nv4_side_block_offsets}},
    [NV4_RIG_FINISH] = {NAMED("finish"), {nv4_activate_block_offsets}},
    [NV4_RIG_COMBINE] = {NAMED("combine"), {nv4_gather_block_offsets}},
    [NV4_RIG_QUANTIZE] = {NAMED("quantize"), {nv4_convert_block_offsets}},
    [NV4_RIG_ROUND_FP4] = {NAMED("round_fp4"), {nv4_round_block_offsets, nv4_side_block_offsets}},
    [NV4_RIG_EXPAND] = {NAMED("expand"), {nv4_expand_block_offsets, nv4_side_block_offsets}},
    [NV4_RIG_COMPARE] = {NAMED("compare"), {nv4_compare_block_offsets, nv4_tally_offsets}},
    [NV4_RIG_DIFFER] = {NAMED("differ"), {nv4_differ_block_offsets}},
    [NV4_RIG_READ] = {NAMED("read"), {nv4_read_block_offsets}},
};

void nv4_rig_describe(int kernel, nv4_kernel_spec *spec)
{
    int row = (int)nv4_min(kernel, NV4_RIG_READ);
    spec->name = kernels[row].name;
    spec->template_path = kernels[row].template_path;
    for (int i = 0; i < NV4_COUNT(kernels[row].offsets) && kernels[row].offsets[i]; i++)
        kernels[row].offsets[i](&spec->values, 0);
    spec->threads = THREADS;
    spec->param_bytes = PARAM_BYTES;
    if (kernel == NV4_RIG_PRODUCT) {
        spec->shared_bytes = PRODUCT_SHARED_BYTES;
        spec->min_blocks = 2;
    }
    if (kernel >= NV4_RIG_READ) {
        nv4_set_number(&spec->values, "unroll", 1 << (kernel - NV4_RIG_READ));
        nv4_set_number(&spec->values, "flushes", kernel == NV4_RIG_READ + NV4_RIG_FLUSHER);
        spec->min_blocks = 4;
    }
}

static nvfp4_status load_kernels(nv4_rig *rig)
{
    nv4_recipe *recipes NV4_FREED = calloc(NV4_RIG_KERNELS, sizeof *recipes);
    if (!recipes)
        return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for the tuner's kernels");
    nv4_program_request requests[NV4_RIG_KERNELS] = {0};
    for (int i = 0; i < NV4_RIG_KERNELS; i++) {
        recipes[i].target = *nv4_jit_target(rig->jit);
        recipes[i].kernel_count = 1;
        nv4_rig_describe(i, &recipes[i].kernels[0]);
        requests[i] = (nv4_program_request){&recipes[i], &rig->programs[i]};
    }
    return nv4_program_create_many(rig->jit, requests, NV4_RIG_KERNELS, NV4_LOAD_COMPILE);
}

nvfp4_status nv4_rig_create(nv4_jit *jit, nv4_rig **created)
{
    const nv4_device *device = nv4_jit_device(jit);
    if (!device)
        return nv4_fail(NVFP4_ERROR_NO_DEVICE, "timing needs a GPU, and this context was made for %s without one",
                        nv4_jit_target(jit)->name);
    nv4_rig *rig = calloc(1, sizeof *rig);
    if (!rig)
        return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for the tuner");
    rig->jit = jit;
    rig->device = device;
    rig->driver = device->driver;
    nvfp4_status status = nv4_device_enter(device, &rig->scope);
    if (status == NVFP4_OK)
        status = NV4_CU(rig->driver, cuStreamCreate, &rig->stream, CU_STREAM_NON_BLOCKING);
    if (status == NVFP4_OK)
        status = load_kernels(rig);
    if (status != NVFP4_OK) {
        nv4_rig_destroy(rig);
        return status;
    }
    *created = rig;
    return NVFP4_OK;
}

void nv4_rig_release(nv4_rig *rig, nv4_buffer *buffer)
{
    if (buffer->address)
        rig->driver->cuMemFree(buffer->address);
    *buffer = (nv4_buffer){0};
}

void nv4_rig_destroy(nv4_rig *rig)
{
    if (!rig)
        return;
    if (rig->stream) {
        rig->driver->cuStreamSynchronize(rig->stream);
        rig->driver->cuStreamDestroy(rig->stream);
    }
    for (int i = 0; i < rig->event_count; i++)
        rig->driver->cuEventDestroy(rig->events[i]);
    free(rig->events);
    nv4_rig_release(rig, &rig->arena);
    nv4_rig_release(rig, &rig->workspace);
    for (int i = 0; i < NV4_RIG_KERNELS; i++)
        nv4_program_destroy(rig->programs[i]);
    nv4_device_leave(&rig->scope);
    free(rig);
}

nvfp4_status nv4_rig_reserve(nv4_rig *rig, nv4_buffer *buffer, size_t bytes)
{
    if (bytes <= buffer->bytes)
        return NVFP4_OK;
    NV4_TRY(nv4_rig_wait(rig));
    nv4_rig_release(rig, buffer);
    CUdeviceptr address = 0;
    NV4_TRY(NV4_CU(rig->driver, cuMemAlloc, &address, bytes));
    *buffer = (nv4_buffer){address, bytes};
    return NVFP4_OK;
}

nvfp4_status nv4_rig_reserve_events(nv4_rig *rig, int count)
{
    if (count <= rig->event_count)
        return NVFP4_OK;
    CUevent *events = (CUevent *)realloc((void *)rig->events, (size_t)count * sizeof(CUevent));
    if (!events)
        return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for %d events", count);
    rig->events = events;
    for (; rig->event_count < count; rig->event_count++)
        NV4_TRY(NV4_CU(rig->driver, cuEventCreate, &events[rig->event_count], CU_EVENT_DEFAULT));
    return NVFP4_OK;
}

nvfp4_status nv4_rig_launch(nv4_rig *rig, nv4_rig_kernel kernel, int64_t blocks, int64_t batches, const void *block,
                            size_t size)
{
    if (blocks == 0)
        return NVFP4_OK;
    _Alignas(128) unsigned char params[PARAM_BYTES] = {0};
    nv4_launch launch = {.grid = {(uint32_t)blocks, (uint32_t)batches, 1}, .params = memcpy(params, block, size)};
    return nv4_program_launch(rig->programs[kernel], &launch, rig->stream);
}

nvfp4_status nv4_rig_for_each(nv4_rig *rig, nv4_rig_kernel kernel, int64_t count, const void *block, size_t size)
{
    int64_t blocks = nv4_min(nv4_ceil_div(count, THREADS), (int64_t)rig->device->sm_count * 8);
    return nv4_rig_launch(rig, kernel, blocks, 1, block, size);
}

nvfp4_status nv4_rig_read(nv4_rig *rig, int reader, nv4_buffer data, CUdeviceptr sink)
{
    nv4_read_block p = {data.address, nv4_ceil_div((int64_t)data.bytes, 16), sink};
    return nv4_rig_launch(rig, (nv4_rig_kernel)(NV4_RIG_READ + reader), nv4_ceil_div(p.vectors, THREADS << reader), 1,
                          &p, sizeof p);
}

nvfp4_status nv4_rig_set(nv4_rig *rig, CUdeviceptr to, unsigned char value, size_t bytes)
{
    return bytes ? NV4_CU(rig->driver, cuMemsetD8Async, to, value, bytes, rig->stream) : NVFP4_OK;
}

nvfp4_status nv4_rig_upload(nv4_rig *rig, CUdeviceptr to, const void *from, size_t bytes)
{
    NV4_TRY(NV4_CU(rig->driver, cuMemcpyHtoDAsync, to, from, bytes, rig->stream));
    return nv4_rig_wait(rig);
}

nvfp4_status nv4_rig_download(nv4_rig *rig, void *to, CUdeviceptr from, size_t bytes)
{
    NV4_TRY(NV4_CU(rig->driver, cuMemcpyDtoHAsync, to, from, bytes, rig->stream));
    return nv4_rig_wait(rig);
}

nvfp4_status nv4_rig_wait(nv4_rig *rig)
{
    return NV4_CU(rig->driver, cuStreamSynchronize, rig->stream);
}

double nv4_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
