#include "cuda/driver.h"

#include "base/arith.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

typedef CUresult (*get_address)(const char *name, void **function, int version, uint64_t flags, int *status);

static const struct {
    const char *name;
    int version;
    size_t offset;
} functions[] = {
#define FUNCTION_ROW(name, version, parameters) {#name, version, offsetof(nv4_driver, name)},
    NV4_DRIVER_FUNCTIONS(FUNCTION_ROW)
#undef FUNCTION_ROW
};

static CUresult missing_function(void)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

static nvfp4_status fill_table(void *library, nv4_driver *driver)
{
    void *symbol = dlsym(library, "cuGetProcAddress_v2");
    if (!symbol)
        return nv4_fail(NVFP4_ERROR_NO_DEVICE, "the NVIDIA driver is older than CUDA 12.0; install 525 or later");
    get_address get;
    memcpy((void *)&get, (const void *)&symbol, sizeof get);

    CUresult (*const missing)(void) = missing_function;
    for (int i = 0; i < NV4_COUNT(functions); i++) {
        void *address = NULL;
        int found = 0;
        CUresult result =
            get(functions[i].name, &address, functions[i].version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, &found);
        if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_FOUND)
            return nv4_fail(NVFP4_ERROR_NO_DEVICE,
                            "the NVIDIA driver gave error %d when asked for %s" NV4_NO_GPU_REMEDY, (int)result,
                            functions[i].name);
        memcpy((char *)driver + functions[i].offset, address ? (const void *)&address : (const void *)&missing,
               sizeof address);
    }
    return NVFP4_OK;
}

static nvfp4_status open_driver(nv4_driver *driver)
{
    /* Never closed: the driver starts threads and registers exit handlers. */
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return nv4_fail(NVFP4_ERROR_NO_DEVICE, "no NVIDIA driver (%s); install 525 or later" NV4_NO_GPU_REMEDY,
                        dlerror());
    NV4_TRY(fill_table(library, driver));
    if (NV4_CU(driver, cuInit, 0) != NVFP4_OK)
        return nv4_fail(NVFP4_ERROR_NO_DEVICE, "no usable GPU: %s" NV4_NO_GPU_REMEDY, nvfp4_last_error());
    return NV4_CU(driver, cuDriverGetVersion, &driver->version);
}

nvfp4_status nv4_driver_get(const nv4_driver **driver)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static nv4_driver table;
    static nvfp4_status status = NVFP4_ERROR_NO_DEVICE;

    pthread_mutex_lock(&lock);
    if (status != NVFP4_OK)
        status = open_driver(&table);
    nvfp4_status result = status;
    pthread_mutex_unlock(&lock);
    *driver = result == NVFP4_OK ? &table : NULL;
    return result;
}

nvfp4_status nv4_driver_status(const nv4_driver *driver, CUresult result, const char *call)
{
    if (result == CUDA_SUCCESS)
        return NVFP4_OK;
    const char *name = NULL;
    const char *text = NULL;
    driver->cuGetErrorName(result, &name);
    driver->cuGetErrorString(result, &text);
    return nv4_fail(result == CUDA_ERROR_OUT_OF_MEMORY ? NVFP4_ERROR_OUT_OF_MEMORY : NVFP4_ERROR_DRIVER,
                    "%s failed with %s (%d): %s", call, name ? name : "an unknown error", (int)result,
                    text ? text : "the driver gave no description");
}
