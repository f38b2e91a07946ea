#include "sim.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char folder[PATH_MAX];

static bool try_folder(const char *base, const char *relative)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s/libcuda.so.1", base, relative);
    if (access(path, R_OK) != 0)
        return false;
    *strrchr(path, '/') = '\0';
    return realpath(path, folder) != NULL;
}

static void find_folder(void)
{
    const char *given = getenv("NVFP4_SIM_DIR");
    if (given && try_folder(given, "."))
        return;
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return;
    *strrchr(program, '/') = '\0';
    if (!try_folder(program, "sim") && !try_folder(program, "../sim"))
        folder[0] = '\0';
}

const char *nv4_sim_folder(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_folder);
    return folder[0] ? folder : NULL;
}

static void *open_library(const char *name)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    void *library = dlopen(path, RTLD_NOW | RTLD_NODELETE);
    if (!library)
        fprintf(stderr, "simulator: %s\n", dlerror());
    return library;
}

const nv4_sim *nv4_sim_load(void)
{
    if (!nv4_sim_folder()) {
        fprintf(stderr, "simulator: its libraries were not found; set NVFP4_SIM_DIR to the build's tests/sim\n");
        return NULL;
    }
    void *driver = open_library("libcuda.so.1");
    if (!driver || !open_library("libnvJitLink.so.13") || !open_library("libnvrtc.so.13"))
        return NULL;
    return dlsym(driver, "nv4_sim_controls");
}
