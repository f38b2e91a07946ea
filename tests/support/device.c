#include "support/device.h"

#include "base/arith.h"
#include "base/text.h"
#include "cuda/device.h"
#include "support/host.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define SIMULATED_DEVICES "sm_80,sm_90a,sm_100a,sm_120a"

enum { MAX_DEVICES = 8, MAX_CONTEXTS = 64, HANG_SECONDS = 30 };

static const nv4_sim *sim;
static const nv4_driver *driver;
static nv4_test_device devices[MAX_DEVICES];
static nv4_device opened[MAX_DEVICES]; /* each on first use, so that a test can count live contexts */
static int device_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local char fault[4096];

static void require(nvfp4_status status)
{
    if (status != NVFP4_OK)
        nv4_test_abort("test set-up failed: %s", nvfp4_last_error());
}

/* Leaves no driver loaded if there is no GPU, so that the simulated one can take its name. */
static bool has_gpu(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        return false;
    CUresult (*init)(unsigned) = NULL;
    CUresult (*get_count)(int *) = NULL;
    *(void **)&init = dlsym(library, "cuInit");
    *(void **)&get_count = dlsym(library, "cuDeviceGetCount");
    int count = 0;
    if (!dlsym(library, "nv4_sim_controls") && init && get_count && init(0) == CUDA_SUCCESS &&
        get_count(&count) == CUDA_SUCCESS && count > 0)
        return true;
    dlclose(library);
    return false;
}

static void describe(int ordinal, nv4_test_device *device)
{
    CUdevice handle;
    int major;
    int minor;
    require(NV4_CU(driver, cuDeviceGet, &handle, ordinal));
    require(NV4_CU(driver, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle));
    require(NV4_CU(driver, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle));
    require(nv4_target_by_capability(major, minor, &device->target));
    require(NV4_CU(driver, cuDeviceGetAttribute, &device->target.sm_count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                   handle));
    device->ordinal = ordinal;
    device->simulated = sim != NULL;
    if (sim)
        stpcpy(stpcpy(device->name, "simulated "), device->target.name);
    else
        require(NV4_CU(driver, cuDeviceGetName, device->name, (int)sizeof device->name, handle));
}

static void choose_devices(void)
{
    const char *listed = getenv("NVFP4_TEST_DEVICES");
    if (listed && !*listed)
        listed = NULL;
    if (listed || !has_gpu()) {
        if (nv4_test_switch("NVFP4_REQUIRE_GPU"))
            nv4_test_abort("NVFP4_REQUIRE_GPU is set, but %s", listed ? "so is NVFP4_TEST_DEVICES" : "there is no GPU");
        sim = nv4_sim_load();
        if (!sim || !sim->set_devices(listed ? listed : SIMULATED_DEVICES))
            nv4_test_abort("cannot simulate the devices \"%s\"", listed ? listed : SIMULATED_DEVICES);
    }
    require(nv4_driver_get(&driver));
    require(NV4_CU(driver, cuDeviceGetCount, &device_count));
    device_count = (int)nv4_min(device_count, sim ? MAX_DEVICES : 1);

    nv4_text names = {0};
    for (int i = 0; i < device_count; i++) {
        describe(i, &devices[i]);
        nv4_text_printf(&names, "%s%s", i ? ", " : "", devices[i].name);
    }
    fprintf(stderr, "Running on: %s\n", names.data ? names.data : "no device");
    nv4_text_free(&names);
}

int nv4_test_device_count(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose_devices);
    return device_count;
}

const nv4_test_device *nv4_test_device_at(int index)
{
    return index < nv4_test_device_count() ? &devices[index] : NULL;
}

const nv4_sim *nv4_test_sim(void)
{
    nv4_test_device_count();
    return sim;
}

nvfp4_context *nv4_test_context(const nv4_test_device *device, const char *features, nvfp4_compiler compiler)
{
    static struct {
        char key[64];
        nvfp4_context *context;
    } made[MAX_CONTEXTS];

    char key[sizeof made->key];
    snprintf(key, sizeof key, "%d %d %s", device->ordinal, (int)compiler, features ? features : "");
    pthread_mutex_lock(&lock);
    int slot = 0;
    while (made[slot].context && strcmp(made[slot].key, key) != 0)
        if (++slot == MAX_CONTEXTS)
            nv4_test_abort("more than %d test contexts", MAX_CONTEXTS);
    if (!made[slot].context) {
        /* A test that names a compiler must not be served the other one's cubins. */
        const char *shared = compiler == NVFP4_COMPILER_AUTO && !sim ? getenv("NVFP4_TEST_CACHE") : NULL;
        nvfp4_context_options options;
        nvfp4_context_options_init(&options);
        options.device = device->ordinal;
        options.features = features;
        options.compiler = compiler;
        options.cache_dir = shared ? shared : "";
        require(nvfp4_context_create(&options, &made[slot].context));
        memcpy(made[slot].key, key, sizeof key);
    }
    pthread_mutex_unlock(&lock);
    return made[slot].context;
}

void nv4_test_use(const nv4_test_device *device)
{
    nv4_device *handle = &opened[device->ordinal];
    pthread_mutex_lock(&lock);
    if (!handle->context)
        require(nv4_device_open(device->ordinal, handle));
    pthread_mutex_unlock(&lock);
    require(NV4_CU(driver, cuCtxSetCurrent, handle->context));
}

static bool succeeded(nvfp4_status status)
{
    if (status != NVFP4_OK)
        snprintf(fault, sizeof fault, "%s", sim && *sim->fault() ? sim->fault() : nvfp4_last_error());
    return status == NVFP4_OK;
}

const char *nv4_test_fault(void)
{
    return fault;
}

void *nv4_test_alloc(size_t bytes)
{
    CUdeviceptr pointer;
    require(NV4_CU(driver, cuMemAlloc, &pointer, bytes));
    return (void *)(uintptr_t)pointer; /* NOLINT(performance-no-int-to-ptr) */
}

void nv4_test_free(void *pointer)
{
    if (pointer)
        driver->cuMemFree((uintptr_t)pointer);
}

/* Uploads and fills may return early, and the tests' streams do not wait for the default one. */
static bool finished(nvfp4_status status)
{
    return succeeded(status) && succeeded(NV4_CU(driver, cuStreamSynchronize, NULL));
}

bool nv4_test_upload(void *device, const void *host, size_t bytes)
{
    return finished(NV4_CU(driver, cuMemcpyHtoD, (uintptr_t)device, host, bytes));
}

bool nv4_test_fill(void *device, int byte, size_t bytes)
{
    return finished(NV4_CU(driver, cuMemsetD8, (uintptr_t)device, (unsigned char)byte, bytes));
}

bool nv4_test_download(void *host, const void *device, size_t bytes)
{
    return succeeded(NV4_CU(driver, cuMemcpyDtoH, host, (uintptr_t)device, bytes));
}

nvfp4_stream nv4_test_stream_create(void)
{
    CUstream stream;
    require(NV4_CU(driver, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

void nv4_test_stream_destroy(nvfp4_stream stream)
{
    driver->cuStreamDestroy(stream);
}

bool nv4_test_synchronize(nvfp4_stream stream)
{
    for (time_t start = time(NULL); !sim && driver->cuStreamQuery(stream) == CUDA_ERROR_NOT_READY; sched_yield())
        if (time(NULL) - start > HANG_SECONDS)
            return succeeded(nv4_fail(NVFP4_ERROR_DRIVER, "the kernel is still running after %d s", HANG_SECONDS));
    return succeeded(NV4_CU(driver, cuStreamSynchronize, stream));
}

void nv4_test_capture_begin(nvfp4_stream stream)
{
    require(NV4_CU(driver, cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
}

static int count_nodes(CUgraph graph)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    CUresult (*get_nodes)(CUgraph, void *, size_t *) = NULL;
    *(void **)&get_nodes = library ? dlsym(library, "cuGraphGetNodes") : NULL;
    size_t count = 0;
    if (!get_nodes || get_nodes(graph, NULL, &count) != CUDA_SUCCESS)
        nv4_test_abort("cuGraphGetNodes is missing, or failed");
    dlclose(library);
    return (int)count;
}

nv4_test_graph nv4_test_capture_end(nvfp4_stream stream, int *launches)
{
    CUgraph graph;
    CUgraphExec executable;
    require(NV4_CU(driver, cuStreamEndCapture, stream, &graph));
    if (launches)
        *launches = count_nodes(graph);
    require(NV4_CU(driver, cuGraphInstantiateWithFlags, &executable, graph, 0));
    driver->cuGraphDestroy(graph);
    return executable;
}

bool nv4_test_graph_launch(nv4_test_graph graph, nvfp4_stream stream)
{
    return succeeded(NV4_CU(driver, cuGraphLaunch, graph, stream));
}

void nv4_test_graph_destroy(nv4_test_graph graph)
{
    driver->cuGraphExecDestroy(graph);
}
