#include "compile/backend.h"

#include "base/arith.h"
#include "compile/signals.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

enum { FIRST_VERSION_WITH_CACHE = 12090 };

/* NVRTC opens its builtins by bare name, which fails in a wheel's folder unless they are loaded. */
static void preload_builtins(const nv4_compiler_library *library, int major, int minor)
{
    const char *slash = strrchr(library->path, '/');
    if (!slash)
        return;
    char file[NV4_COMPILER_PATH_CAPACITY + 64];
    snprintf(file, sizeof file, "%.*s/libnvrtc-builtins.so.%d.%d", (int)(slash - library->path), library->path, major,
             minor);
    if (!dlopen(file, RTLD_NOW | RTLD_LOCAL))
        dlerror(); /* NVRTC may still find them, and says so if it does not */
}

static bool bind_library(nv4_compiler_library *library)
{
    nv4_nvrtc_api *api = &library->api.nvrtc;
    int (*get_version)(int *major, int *minor) = NULL;
    int major = 0;
    int minor = 0;
    if (!nv4_compiler_bind(library, "nvrtcVersion", (void *)&get_version) || get_version(&major, &minor) != 0)
        return false;
    library->version = major * 1000 + minor * 10;
    preload_builtins(library, major, minor);
    return nv4_compiler_bind(library, "nvrtcCreateProgram", (void *)&api->create) &&
           nv4_compiler_bind(library, "nvrtcDestroyProgram", (void *)&library->destroy) &&
           nv4_compiler_bind(library, "nvrtcCompileProgram", (void *)&api->compile) &&
           nv4_compiler_bind(library, "nvrtcGetCUBINSize", (void *)&library->cubin.size) &&
           nv4_compiler_bind(library, "nvrtcGetCUBIN", (void *)&library->cubin.bytes) &&
           nv4_compiler_bind(library, "nvrtcGetProgramLogSize", (void *)&library->log.size) &&
           nv4_compiler_bind(library, "nvrtcGetProgramLog", (void *)&library->log.bytes);
}

static nvfp4_status compile(const nv4_compiler_library *library, const char *target, const nv4_text *input,
                            nv4_cubin *cubin, nv4_text *log)
{
    const nv4_nvrtc_api *api = &library->api.nvrtc;
    char arch[48];
    snprintf(arch, sizeof arch, "--gpu-architecture=%s", target);
    /* Its own cache would start the driver. Releases that have none reject the option. */
    const char *options[] = {arch, "--ptxas-options=-v", "--no-cache"};
    int option_count = NV4_COUNT(options) - (library->version < FIRST_VERSION_WITH_CACHE);

    void *program = NULL;
    int result = api->create(&program, input->data, "kernel.cu", 0, NULL, NULL);
    if (result == 0) {
        nv4_signals_save();
        result = api->compile(program, option_count, options);
        nv4_signals_restore();
    }
    return nv4_finish_job(library, program, result, cubin, log);
}

const nv4_backend nv4_nvrtc_backend = {"NVRTC", "libnvrtc.so", bind_library, nv4_source_as_cuda, compile};
