/* What the examples share: stopping at an error, and moving bytes to and from the GPU. */
#ifndef EXAMPLES_COMMON_H
#define EXAMPLES_COMMON_H

#include <cuda.h>
#include <nvfp4.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FAIL(...) (fprintf(stderr, "error: " __VA_ARGS__), fputc('\n', stderr), exit(EXIT_FAILURE))

static inline void check(nvfp4_status status)
{
    if (status != NVFP4_OK)
        FAIL("%s", nvfp4_last_error());
}

static inline void check_cuda(CUresult result, const char *call)
{
    if (result == CUDA_SUCCESS)
        return;
    const char *name = NULL;
    cuGetErrorName(result, &name);
    FAIL("%s failed with %s", call, name ? name : "an unknown error");
}

#define CUDA(call) check_cuda(call, #call)

/* Makes GPU 0's primary context current, as the CUDA runtime would. */
static inline CUdevice open_gpu(void)
{
    CUdevice device;
    CUcontext context;
    CUDA(cuInit(0));
    CUDA(cuDeviceGet(&device, 0));
    CUDA(cuDevicePrimaryCtxRetain(&context, device));
    CUDA(cuCtxSetCurrent(context));
    return device;
}

static inline void *host_alloc(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        FAIL("out of memory for %zu bytes", bytes);
    return memory;
}

static inline CUdeviceptr address(const void *pointer)
{
    return (CUdeviceptr)(uintptr_t)pointer;
}

/* NULL for 0 bytes. */
static inline void *device_alloc(size_t bytes)
{
    CUdeviceptr memory = 0;
    if (bytes > 0)
        CUDA(cuMemAlloc(&memory, bytes));
    return (void *)(uintptr_t)memory; /* NOLINT(performance-no-int-to-ptr) */
}

static inline void device_free(const void *memory)
{
    if (memory)
        CUDA(cuMemFree(address(memory)));
}

static inline void *upload(const void *host, size_t bytes)
{
    void *memory = device_alloc(bytes);
    if (memory)
        CUDA(cuMemcpyHtoD(address(memory), host, bytes));
    return memory;
}

/* In [-1, 1), and the same on every run. */
static inline float random_value(void)
{
    static uint32_t state = 1;
    state = state * 1664525u + 1013904223u;
    return (float)(state >> 8) / 8388608.0f - 1.0f;
}

/* Rounds towards zero. */
static inline uint16_t to_bf16(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (uint16_t)(bits >> 16);
}

/* Makes up a matrix, as a checkpoint would hold it. Returns its global scale. */
static inline nvfp4_global_scale random_nvfp4(int64_t rows, int64_t k, void *values, void *scales)
{
    float *matrix = (float *)host_alloc((size_t)(rows * k) * sizeof(float));
    for (int64_t i = 0; i < rows * k; i++)
        matrix[i] = random_value();
    nvfp4_global_scale scale = {NULL, 1.0f, 0};
    check(nvfp4_host_global_scale(matrix, NVFP4_TYPE_FP32, rows * k, &scale.value));
    check(nvfp4_host_quantize(matrix, NVFP4_TYPE_FP32, rows, k, scale, NVFP4_SCALES_ROW_MAJOR, values, scales));
    free(matrix);
    return scale;
}

#endif
