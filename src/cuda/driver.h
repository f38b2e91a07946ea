/* The CUDA driver, opened at run time into one table. */
#ifndef NV4_CUDA_DRIVER_H
#define NV4_CUDA_DRIVER_H

#include "base/error.h"
#include "cuda/functions.h"
#include "cuda/types.h"

#define NV4_NO_GPU_REMEDY "; to fill a cache without a GPU, use nvfp4-tune --arch sm_90a, or a context's arch"

typedef struct nv4_driver {
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define NV4_DRIVER_MEMBER(name, version, parameters) CUresult(*name) parameters;
    NV4_DRIVER_FUNCTIONS(NV4_DRIVER_MEMBER)
#undef NV4_DRIVER_MEMBER
    int version; /* 13000 is CUDA 13.0 */
} nv4_driver;

/* Opens and initialises the driver, or fails with NVFP4_ERROR_NO_DEVICE. The table lives as long as
 * the process. A function that the driver lacks returns CUDA_ERROR_NOT_SUPPORTED. */
nvfp4_status nv4_driver_get(const nv4_driver **driver);

/* NVFP4_OK for CUDA_SUCCESS. Otherwise sets the error message, which names the call. */
nvfp4_status nv4_driver_status(const nv4_driver *driver, CUresult result, const char *call);

/* NV4_TRY(NV4_CU(driver, cuMemAlloc, &pointer, bytes)); */
#define NV4_CU(driver, function, ...) nv4_driver_status(driver, (driver)->function(__VA_ARGS__), #function)

#endif
