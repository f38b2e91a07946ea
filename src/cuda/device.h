/* One GPU, and the CUDA context that kernels are loaded into. */
#ifndef NV4_CUDA_DEVICE_H
#define NV4_CUDA_DEVICE_H

#include "cuda/driver.h"

#include <stdbool.h>

typedef struct nv4_device {
    const nv4_driver *driver;
    CUdevice handle;
    CUcontext context;
    bool retained; /* the context is the primary one, and closing releases it */
    char name[128];
    int major, minor;
    int sm_count;
    int l2_bytes;
} nv4_device;

/* An ordinal takes that GPU's primary context. NVFP4_CURRENT_DEVICE borrows the calling thread's
 * context, or is 0 if it has none. The thread's current context does not change. */
nvfp4_status nv4_device_open(int ordinal, nv4_device *device);
void nv4_device_close(nv4_device *device);

typedef struct nv4_device_scope {
    const nv4_device *device;
    CUstreamCaptureMode capture_mode;
} nv4_device_scope;

/* Makes the context current, and lets this thread load and allocate without breaking a graph
 * capture that is under way. Scopes nest. Leaving keeps the error, and does nothing if entering failed. */
nvfp4_status nv4_device_enter(const nv4_device *device, nv4_device_scope *scope);
void nv4_device_leave(nv4_device_scope *scope);

#endif
