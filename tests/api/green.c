#include "green.h"

#include <cuda.h>
#include <dlfcn.h>

/* Whether the driver has the function, and it succeeded. */
#define CALL(function, ...)                                    \
    (*(void **)&functions.function = dlsym(driver, #function), \
     functions.function && functions.function(__VA_ARGS__) == CUDA_SUCCESS)
#define POINTER_TO(function) __typeof__(function) *function /* NOLINT(bugprone-macro-parentheses) */

bool nv4_green_create(nv4_green *green)
{
    struct {
        POINTER_TO(cuDeviceGetDevResource);
        POINTER_TO(cuDevSmResourceSplitByCount);
        POINTER_TO(cuDevResourceGenerateDesc);
        POINTER_TO(cuGreenCtxCreate);
        POINTER_TO(cuCtxFromGreenCtx);
        POINTER_TO(cuGreenCtxStreamCreate);
    } functions;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    CUdevResource whole = {0}, part = {0};
    CUdevResourceDesc description;
    CUgreenCtx context;
    unsigned parts = 1;
    bool made = driver && CALL(cuDeviceGetDevResource, 0, &whole, CU_DEV_RESOURCE_TYPE_SM) &&
                CALL(cuDevSmResourceSplitByCount, &part, &parts, &whole, NULL, 0, 1) &&
                CALL(cuDevResourceGenerateDesc, &description, &part, 1) &&
                CALL(cuGreenCtxCreate, &context, description, 0, CU_GREEN_CTX_DEFAULT_STREAM) &&
                CALL(cuCtxFromGreenCtx, &green->context, context) &&
                CALL(cuGreenCtxStreamCreate, &green->stream, context, CU_STREAM_NON_BLOCKING, 0);
    green->sm_count = (int)part.sm.smCount;
    return made;
}
