/* The driver's functions: name, the version whose signature this is, and parameters. All return
 * CUresult, and all exist in CUDA 12.0. */
#ifndef NV4_CUDA_FUNCTIONS_H
#define NV4_CUDA_FUNCTIONS_H

/* clang-format off */
#define NV4_DRIVER_FUNCTIONS(X) \
    X(cuInit, 2000, (unsigned flags)) \
    X(cuDriverGetVersion, 2020, (int *version)) \
    X(cuGetErrorName, 6000, (CUresult error, const char **name)) \
    X(cuGetErrorString, 6000, (CUresult error, const char **text)) \
    X(cuDeviceGet, 2000, (CUdevice *device, int ordinal)) \
    X(cuDeviceGetCount, 2000, (int *count)) \
    X(cuDeviceGetName, 2000, (char *name, int capacity, CUdevice device)) \
    X(cuDeviceGetAttribute, 2000, (int *value, CUdevice_attribute attribute, CUdevice device)) \
    X(cuDevicePrimaryCtxRetain, 7000, (CUcontext *context, CUdevice device)) \
    X(cuDevicePrimaryCtxRelease, 11000, (CUdevice device)) \
    X(cuCtxCreate, 3020, (CUcontext *context, unsigned flags, CUdevice device)) \
    X(cuCtxDestroy, 4000, (CUcontext context)) \
    X(cuCtxGetCurrent, 4000, (CUcontext *context)) \
    X(cuCtxSetCurrent, 4000, (CUcontext context)) \
    X(cuCtxPushCurrent, 4000, (CUcontext context)) \
    X(cuCtxPopCurrent, 4000, (CUcontext *context)) \
    X(cuCtxGetDevice, 2000, (CUdevice *device)) \
    X(cuModuleLoadData, 2000, (CUmodule *module, const void *image)) \
    X(cuModuleUnload, 2000, (CUmodule module)) \
    X(cuModuleGetFunction, 2000, (CUfunction *function, CUmodule module, const char *name)) \
    X(cuFuncGetAttribute, 2020, (int *value, CUfunction_attribute attribute, CUfunction function)) \
    X(cuFuncSetAttribute, 9000, (CUfunction function, CUfunction_attribute attribute, int value)) \
    X(cuOccupancyMaxActiveClusters, 11070, (int *clusters, CUfunction function, const CUlaunchConfig *config)) \
    X(cuMemAlloc, 3020, (CUdeviceptr *pointer, size_t bytes)) \
    X(cuMemFree, 3020, (CUdeviceptr pointer)) \
    X(cuMemGetInfo, 3020, (size_t *free_bytes, size_t *total_bytes)) \
    X(cuMemcpyHtoD, 3020, (CUdeviceptr to, const void *from, size_t bytes)) \
    X(cuMemcpyDtoH, 3020, (void *to, CUdeviceptr from, size_t bytes)) \
    X(cuMemcpyHtoDAsync, 3020, (CUdeviceptr to, const void *from, size_t bytes, CUstream stream)) \
    X(cuMemcpyDtoHAsync, 3020, (void *to, CUdeviceptr from, size_t bytes, CUstream stream)) \
    X(cuMemsetD8, 3020, (CUdeviceptr to, unsigned char value, size_t count)) \
    X(cuMemsetD8Async, 3020, (CUdeviceptr to, unsigned char value, size_t count, CUstream stream)) \
    X(cuMemsetD32Async, 3020, (CUdeviceptr to, unsigned value, size_t count, CUstream stream)) \
    X(cuStreamCreate, 2000, (CUstream *stream, unsigned flags)) \
    X(cuStreamDestroy, 4000, (CUstream stream)) \
    X(cuStreamSynchronize, 2000, (CUstream stream)) \
    X(cuStreamQuery, 2000, (CUstream stream)) \
    X(cuStreamBeginCapture, 10010, (CUstream stream, CUstreamCaptureMode mode)) \
    X(cuStreamEndCapture, 10000, (CUstream stream, CUgraph *graph)) \
    X(cuThreadExchangeStreamCaptureMode, 10010, (CUstreamCaptureMode *mode)) \
    X(cuEventCreate, 2000, (CUevent *event, unsigned flags)) \
    X(cuEventDestroy, 4000, (CUevent event)) \
    X(cuEventRecord, 2000, (CUevent event, CUstream stream)) \
    X(cuEventElapsedTime, 2000, (float *milliseconds, CUevent start, CUevent end)) \
    X(cuGraphInstantiateWithFlags, 11040, (CUgraphExec *executable, CUgraph graph, unsigned long long flags)) \
    X(cuGraphLaunch, 10000, (CUgraphExec executable, CUstream stream)) \
    X(cuGraphDestroy, 10000, (CUgraph graph)) \
    X(cuGraphExecDestroy, 10000, (CUgraphExec executable)) \
    X(cuLaunchKernel, 4000, \
      (CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y, \
       unsigned block_z, unsigned shared_bytes, CUstream stream, void **params, void **extra)) \
    X(cuLaunchKernelEx, 11060, (const CUlaunchConfig *config, CUfunction function, void **params, void **extra)) \
    X(cuTensorMapEncodeTiled, 12000, \
      (CUtensorMap *map, CUtensorMapDataType type, uint32_t rank, void *base, const uint64_t *sizes, \
       const uint64_t *strides, const uint32_t *box, const uint32_t *element_strides, \
       CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion, \
       CUtensorMapFloatOOBfill fill))
/* clang-format on */

#endif
