/* The lock, the count of calls, and what sim.h offers to tests. */
#include "compilers/cubin.h"
#include "driver/state.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

driver_state driver = {.version = 13000};

typedef struct counter {
    const char *function;
    char name[64];
    long calls;
} counter;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static counter counters[128];
static struct {
    char name[64];
    long countdown;
    const char *hit;
} failure;

static void read_environment(void)
{
    const char *devices = getenv("NVFP4_SIM_DEVICES"), *seed = getenv("NVFP4_SIM_SEED");
    driver.quiet = getenv("NVFP4_SIM_QUIET");
    driver.seed = seed ? strtoull(seed, NULL, 0) : 0;
    if (!devices_configure(devices && *devices ? devices : "sm_90a"))
        report(CUDA_SUCCESS, "NVFP4_SIM_DEVICES is \"%s\"; write it like sm_90a,sm_80:8", devices);
}

static counter *counter_of(const char *function)
{
    counter *c = counters;
    while (c->function && c->function != function)
        c++;
    if (!c->function) {
        c->function = function;
        snprintf(c->name, sizeof c->name, "%.*s", (int)strcspn(function, "_"), function);
    }
    return c;
}

CUresult call_begin(const char *function)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_mutex_lock(&lock);
    pthread_once(&once, read_environment);
    if (!function)
        return CUDA_SUCCESS;
    counter *c = counter_of(function);
    c->calls++;
    if (!failure.countdown || (failure.name[0] && strcmp(failure.name, c->name) != 0) || --failure.countdown)
        return CUDA_SUCCESS;
    failure.hit = c->name;
    return strcmp(c->name, "cuMemAlloc") == 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN;
}

void call_end(const CUresult *planted)
{
    (void)planted;
    pthread_mutex_unlock(&lock);
}

CUresult report(CUresult error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(driver.fault, sizeof driver.fault, format, arguments);
    va_end(arguments);
    if (!driver.quiet)
        fprintf(stderr, "simulator: %s\n", driver.fault);
    return error;
}

static bool set_devices(const char *list)
{
    LOCK(NULL);
    size_t cursor = 0;
    for (const context *c; (c = object_next(CONTEXT, &cursor));)
        if (c->references)
            return false;
    return devices_configure(list);
}

static const char *latest_fault(void)
{
    static _Thread_local char text[MESSAGE_SIZE];
    LOCK(NULL);
    return memcpy(text, driver.fault, sizeof text);
}

static void clear_fault(void)
{
    LOCK(NULL);
    size_t cursor = 0;
    for (context *c; (c = object_next(CONTEXT, &cursor));)
        c->fault = CUDA_SUCCESS;
    driver.fault[0] = '\0';
}

static void set_quiet(bool quiet)
{
    LOCK(NULL);
    driver.quiet = quiet;
}

static void fail_call(const char *name, long nth)
{
    LOCK(NULL);
    snprintf(failure.name, sizeof failure.name, "%s", name ? name : "");
    failure.countdown = nth;
    failure.hit = NULL;
}

static const char *failed_call(void)
{
    LOCK(NULL);
    return failure.hit;
}

static long calls(const char *name)
{
    LOCK(NULL);
    long total = 0;
    for (const counter *c = counters; c->function; c++)
        total += !name || strcmp(name, c->name) == 0 ? c->calls : 0;
    return total;
}

static void reset_calls(void)
{
    LOCK(NULL);
    for (counter *c = counters; c->function; c++)
        c->calls = 0;
}

static nv4_sim_usage usage(void)
{
    LOCK(NULL);
    nv4_sim_usage result = {.modules = driver.live[MODULE],
                            .streams = driver.live[STREAM],
                            .events = driver.live[EVENT],
                            .graphs = driver.live[GRAPH] + driver.live[EXECUTABLE],
                            .launches = driver.launches};
    for (const allocation *a; (a = memory_at((size_t)result.allocations)); result.allocations++)
        result.allocated_bytes += a->size;
    size_t cursor = 0;
    for (const context *c; (c = object_next(CONTEXT, &cursor));)
        result.contexts += c->references > 0;
    return result;
}

static void set_free_memory(size_t bytes)
{
    LOCK(NULL);
    for (int i = 0; i < driver.device_count; i++)
        driver.devices[i].free_bytes = bytes;
}

static void set_rewrite(nv4_sim_rewrite *rewrite, void *user)
{
    LOCK(NULL);
    driver.rewrite = rewrite;
    driver.rewrite_user = user;
}

static void set_seed(uint64_t seed)
{
    LOCK(NULL);
    driver.seed = seed;
}

static long compiles_by(const char *soname)
{
    void *library = dlopen(soname, RTLD_NOW | RTLD_NOLOAD);
    if (!library)
        return 0;
    long (*count)(void) = __extension__(long (*)(void)) dlsym(library, COMPILE_COUNT_SYMBOL);
    long result = count ? count() : 0;
    dlclose(library);
    return result;
}

static long compiles(void)
{
    return compiles_by("libnvJitLink.so.13") + compiles_by("libnvrtc.so.13");
}

static void set_driver_version(int version)
{
    LOCK(NULL);
    driver.version = version;
}

EXPORT const nv4_sim nv4_sim_controls = {
    .set_devices = set_devices,
    .fault = latest_fault,
    .clear_fault = clear_fault,
    .set_quiet = set_quiet,
    .fail_call = fail_call,
    .failed_call = failed_call,
    .calls = calls,
    .reset_calls = reset_calls,
    .usage = usage,
    .set_free_memory = set_free_memory,
    .set_rewrite = set_rewrite,
    .set_seed = set_seed,
    .compiles = compiles,
    .set_driver_version = set_driver_version,
};
