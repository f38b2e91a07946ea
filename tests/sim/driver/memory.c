/* Allocations, copies and fills. */
#include "driver/state.h"

#include <inttypes.h>

void allocation_release(const allocation *a)
{
    driver.devices[a->device].free_bytes += a->size;
    memory_free(a);
}

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t bytes)
{
    ENTER();
    context *c;
    TRY(current_context(&c));
    TRY(check_no_capture(__func__));
    REQUIRE(bytes, INVALID_VALUE);
    REQUIRE(bytes <= driver.devices[c->device].free_bytes, OUT_OF_MEMORY);
    *pointer = memory_allocate(bytes, c->device, c);
    REQUIRE(*pointer, OUT_OF_MEMORY);
    driver.devices[c->device].free_bytes -= bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr pointer)
{
    LOCK(__func__);
    if (!pointer)
        return planted;
    const allocation *a = memory_find(pointer, 1);
    if (!a || a->address != pointer)
        return report(CUDA_ERROR_INVALID_VALUE, "cuMemFree of 0x%llx, which starts no allocation", pointer);
    TRY(check_no_capture(__func__));
    allocation_release(a);
    return planted;
}

static CUresult locate(uint64_t address, size_t size, uint8_t **bytes)
{
    const allocation *a = memory_find(address, size);
    if (a) {
        *bytes = a->bytes + (address - a->address);
        return CUDA_SUCCESS;
    }
    char place[160];
    memory_describe(address, place, sizeof place);
    report(CUDA_SUCCESS, "out-of-bounds copy or fill: %zu bytes at 0x%" PRIx64 ", %s", size, address, place);
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult memory_task_run(const task *t)
{
    if (!t->bytes)
        return CUDA_SUCCESS;
    uint8_t *bytes, *source;
    TRY(locate(t->device, t->bytes, &bytes));
    if (t->kind == TASK_COPY) {
        TRY(locate(t->source, t->bytes, &source));
        memmove(bytes, source, t->bytes);
    } else if (t->kind != TASK_FILL) {
        REQUIRE(t->host, INVALID_VALUE);
        memcpy(t->kind == TASK_UPLOAD ? bytes : t->host, t->kind == TASK_UPLOAD ? t->host : bytes, t->bytes);
    } else if (t->pattern == (t->pattern & 0xFF) * 0x01010101u) {
        memset(bytes, (int)(t->pattern & 0xFF), t->bytes);
    } else {
        for (size_t at = 0; at < t->bytes; at += sizeof t->pattern)
            memcpy(bytes + at, &t->pattern, sizeof t->pattern);
    }
    return CUDA_SUCCESS;
}

#define UNWRAP(...) __VA_ARGS__

/* Defines a call, and its form that takes a stream. */
#define MEMORY_CALL(name, parameters, ...)                   \
    CUresult name parameters                                 \
    {                                                        \
        ENTER();                                             \
        return submit(NULL, &(task){__VA_ARGS__});           \
    }                                                        \
    CUresult name##Async(UNWRAP parameters, CUstream handle) \
    {                                                        \
        ENTER();                                             \
        return submit(handle, &(task){__VA_ARGS__});         \
    }

MEMORY_CALL(cuMemcpyHtoD, (CUdeviceptr to, const void *from, size_t size), .kind = TASK_UPLOAD, .device = to,
            .host = (void *)from, .bytes = size)
MEMORY_CALL(cuMemcpyDtoH, (void *to, CUdeviceptr from, size_t size), .kind = TASK_DOWNLOAD, .device = from, .host = to,
            .bytes = size)
MEMORY_CALL(cuMemcpyDtoD, (CUdeviceptr to, CUdeviceptr from, size_t size), .kind = TASK_COPY, .device = to,
            .source = from, .bytes = size)
MEMORY_CALL(cuMemsetD8, (CUdeviceptr to, unsigned char value, size_t count), .kind = TASK_FILL, .device = to,
            .pattern = value * 0x01010101u, .bytes = count)
MEMORY_CALL(cuMemsetD32, (CUdeviceptr to, unsigned value, size_t count), .kind = TASK_FILL, .device = to,
            .pattern = value, .bytes = 4 * count)
