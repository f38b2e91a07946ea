#include "cuda/device.h"

static nvfp4_status retain_primary(int ordinal, nv4_device *device)
{
    const nv4_driver *driver = device->driver;
    int count = 0;
    NV4_TRY(NV4_CU(driver, cuDeviceGetCount, &count));
    if (count == 0)
        return nv4_fail(NVFP4_ERROR_NO_DEVICE, "the driver sees no GPU; check CUDA_VISIBLE_DEVICES" NV4_NO_GPU_REMEDY);
    if (ordinal < 0 || ordinal >= count)
        return nv4_refuse("device is %d; it must be from 0 to %d, or NVFP4_CURRENT_DEVICE", ordinal, count - 1);
    NV4_TRY(NV4_CU(driver, cuDeviceGet, &device->handle, ordinal));
    NV4_TRY(NV4_CU(driver, cuDevicePrimaryCtxRetain, &device->context, device->handle));
    device->retained = true;
    return NVFP4_OK;
}

static nvfp4_status take_context(int ordinal, nv4_device *device)
{
    if (ordinal != NVFP4_CURRENT_DEVICE)
        return retain_primary(ordinal, device);
    NV4_TRY(NV4_CU(device->driver, cuCtxGetCurrent, &device->context));
    if (!device->context)
        return retain_primary(0, device);
    return NV4_CU(device->driver, cuCtxGetDevice, &device->handle);
}

static nvfp4_status get_attribute(const nv4_device *device, CUdevice_attribute attribute, int *value)
{
    return NV4_CU(device->driver, cuDeviceGetAttribute, value, attribute, device->handle);
}

static nvfp4_status describe(nv4_device *device)
{
    NV4_TRY(NV4_CU(device->driver, cuDeviceGetName, device->name, (int)sizeof device->name - 1, device->handle));
    NV4_TRY(get_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &device->major));
    NV4_TRY(get_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &device->minor));
    NV4_TRY(get_attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &device->sm_count));
    return get_attribute(device, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, &device->l2_bytes);
}

nvfp4_status nv4_device_open(int ordinal, nv4_device *device)
{
    *device = (nv4_device){0};
    NV4_TRY(nv4_driver_get(&device->driver));
    nvfp4_status status = take_context(ordinal, device);
    if (status == NVFP4_OK)
        status = describe(device);
    if (status != NVFP4_OK)
        nv4_device_close(device);
    return status;
}

void nv4_device_close(nv4_device *device)
{
    if (device->retained)
        device->driver->cuDevicePrimaryCtxRelease(device->handle);
    *device = (nv4_device){0};
}

nvfp4_status nv4_device_enter(const nv4_device *device, nv4_device_scope *scope)
{
    const nv4_driver *driver = device->driver;
    *scope = (nv4_device_scope){.capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    NV4_TRY(NV4_CU(driver, cuThreadExchangeStreamCaptureMode, &scope->capture_mode));
    nvfp4_status status = NV4_CU(driver, cuCtxPushCurrent, device->context);
    if (status == NVFP4_OK)
        scope->device = device;
    else
        driver->cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
    return status;
}

void nv4_device_leave(nv4_device_scope *scope)
{
    if (!scope->device)
        return;
    const nv4_driver *driver = scope->device->driver;
    CUcontext popped = NULL;
    driver->cuCtxPopCurrent(&popped);
    driver->cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
}
