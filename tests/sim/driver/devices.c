/* Start-up, errors and devices. */
#include "driver/state.h"

#include <dlfcn.h>
#include <stdio.h>

#define TOTAL_BYTES ((size_t)80 << 30)

static device device_of(architecture a, int sm_count)
{
    bool datacentre = a.number == 80 || a.number == 90 || a.number / 10 == 10;
    int shared_kib = a.number == 80 ? 163 : datacentre ? 227 : a.number < 80 ? 64 : 99;
    return (device){a, sm_count, datacentre ? 2048 : 1536, datacentre ? 32 : 16, shared_kib << 10, TOTAL_BYTES, NULL};
}

bool devices_configure(const char *list)
{
    const char *usual = getenv("NVFP4_SIM_SMS");
    device devices[MAX_DEVICES];
    int count = 0;
    for (const char *at = strcmp(list, "none") ? list : ""; *at; at += *at == ',') {
        architecture a;
        at = architecture_parse(at, &a);
        if (!at || count == MAX_DEVICES)
            return false;
        long sm_count = usual ? strtol(usual, NULL, 10) : 4;
        if (*at == ':')
            sm_count = strtol(at + 1, (char **)&at, 10);
        if (sm_count < 1 || sm_count > 1024 || (*at && *at != ','))
            return false;
        devices[count++] = device_of(a, (int)sm_count);
    }
    memcpy(driver.devices, devices, (size_t)count * sizeof *devices);
    driver.device_count = count;
    return true;
}

CUresult cuInit(unsigned flags)
{
    LOCK(__func__);
    TRY(planted);
    REQUIRE(!flags, INVALID_VALUE);
    REQUIRE(driver.device_count, NO_DEVICE);
    driver.initialised = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
    LOCK(__func__);
    TRY(planted);
    *version = driver.version;
    return CUDA_SUCCESS;
}

/* Each function has one signature here: that of its _v2 name, where it has one. */
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status)
{
    (void)version, (void)flags;
    char second[128];
    snprintf(second, sizeof second, "%s_v2", name);
    void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    REQUIRE(self, UNKNOWN);
    *function = dlsym(self, second);
    if (!*function)
        *function = dlsym(self, name);
    dlclose(self);
    if (status)
        *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
#define NAMED(code)                            \
    {                                          \
        CUDA_ERROR_##code, "CUDA_ERROR_" #code \
    }
    static const struct {
        CUresult code;
        const char *name;
    } names[] = {
        {CUDA_SUCCESS, "CUDA_SUCCESS"},
        NAMED(INVALID_VALUE),
        NAMED(OUT_OF_MEMORY),
        NAMED(NOT_INITIALIZED),
        NAMED(NO_DEVICE),
        NAMED(INVALID_DEVICE),
        NAMED(INVALID_IMAGE),
        NAMED(INVALID_CONTEXT),
        NAMED(NO_BINARY_FOR_GPU),
        NAMED(INVALID_PTX),
        NAMED(INVALID_HANDLE),
        NAMED(ILLEGAL_STATE),
        NAMED(NOT_FOUND),
        NAMED(ILLEGAL_ADDRESS),
        NAMED(LAUNCH_TIMEOUT),
        NAMED(CONTEXT_IS_DESTROYED),
        NAMED(ILLEGAL_INSTRUCTION),
        NAMED(MISALIGNED_ADDRESS),
        NAMED(LAUNCH_FAILED),
        NAMED(NOT_SUPPORTED),
        NAMED(STREAM_CAPTURE_UNSUPPORTED),
        NAMED(STREAM_CAPTURE_INVALIDATED),
        NAMED(CAPTURED_EVENT),
        NAMED(INVALID_CLUSTER_SIZE),
        NAMED(UNKNOWN),
    };
    *name = NULL;
    for (size_t i = 0; i < COUNT(names); i++)
        if (names[i].code == error)
            *name = names[i].name;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    TRY(cuGetErrorName(error, text));
    *text = error ? "an error of the simulated GPU" : "no error";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    ENTER();
    *count = driver.device_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *result_device, int ordinal)
{
    ENTER();
    REQUIRE(ordinal >= 0 && ordinal < driver.device_count, INVALID_DEVICE);
    *result_device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int capacity, CUdevice ordinal)
{
    ENTER();
    REQUIRE(ordinal >= 0 && ordinal < driver.device_count, INVALID_DEVICE);
    const device *d = &driver.devices[ordinal];
    snprintf(name, (size_t)capacity, "Simulated sm_%d (%d SMs)", d->architecture.number, d->sm_count);
    return CUDA_SUCCESS;
}

static int attribute_of(const device *d, CUdevice_attribute attribute)
{
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return DEFAULT_SHARED_LIMIT;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return LANES;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return 1500000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 256;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 64 << 10; /* small, so that flushing it is quick */
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return d->sm_count;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return d->sm_threads;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return d->sm_blocks;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return d->architecture.number / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return d->architecture.number % 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return d->block_shared + 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return d->block_shared;
    default: return -1;
    }
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice ordinal)
{
    ENTER();
    REQUIRE(ordinal >= 0 && ordinal < driver.device_count, INVALID_DEVICE);
    *value = attribute_of(&driver.devices[ordinal], attribute);
    return *value < 0 ? report(CUDA_ERROR_INVALID_VALUE, "device attribute %d is not simulated", attribute)
                      : CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    ENTER();
    context *c;
    TRY(current_context(&c));
    *free_bytes = driver.devices[c->device].free_bytes;
    *total_bytes = TOTAL_BYTES;
    return CUDA_SUCCESS;
}
