#include "compile/backend.h"

#include "base/arith.h"

#include <dlfcn.h>
#include <stdio.h>

enum { INPUT_PTX = 2, ERROR_UNRECOGNIZED_OPTION = 1 };

/* Early releases of 12 export only names with a version in them. */
static bool bind_function(nv4_compiler_library *library, const char *stem, void *function)
{
    char name[64];
    snprintf(name, sizeof name, "nvJitLink%s", stem);
    if (nv4_compiler_bind(library, name, function))
        return true;
    snprintf(name, sizeof name, "__nvJitLink%s_%d_0", stem, library->version / 1000);
    return nv4_compiler_bind(library, name, function);
}

/* Before 12.3 there is no call for it, but each release adds its own number to its functions' names. */
static int version_of(nv4_compiler_library *library)
{
    int (*get_version)(unsigned *major, unsigned *minor) = NULL;
    unsigned major = 0;
    unsigned minor = 0;
    if (bind_function(library, "Version", (void *)&get_version) && get_version(&major, &minor) == 0)
        return (int)(major * 1000 + minor * 10);
    if (dlsym(library->handle, "__nvJitLinkCreate_12_2"))
        return 12020;
    return dlsym(library->handle, "__nvJitLinkCreate_12_1") ? 12010 : library->version;
}

static bool bind_library(nv4_compiler_library *library)
{
    nv4_nvjitlink_api *api = &library->api.nvjitlink;
    bool is_whole = bind_function(library, "Create", (void *)&api->create) &&
                    bind_function(library, "Destroy", (void *)&library->destroy) &&
                    bind_function(library, "AddData", (void *)&api->add_data) &&
                    bind_function(library, "Complete", (void *)&api->complete) &&
                    bind_function(library, "GetLinkedCubinSize", (void *)&library->cubin.size) &&
                    bind_function(library, "GetLinkedCubin", (void *)&library->cubin.bytes) &&
                    bind_function(library, "GetErrorLogSize", (void *)&library->log.size) &&
                    bind_function(library, "GetErrorLog", (void *)&library->log.bytes) &&
                    bind_function(library, "GetInfoLogSize", (void *)&library->info_log.size) &&
                    bind_function(library, "GetInfoLog", (void *)&library->info_log.bytes);
    if (is_whole)
        library->version = version_of(library);
    return is_whole;
}

static int create_link(const nv4_compiler_library *library, const char *target, void **link)
{
    const nv4_nvjitlink_api *api = &library->api.nvjitlink;
    char arch[32];
    snprintf(arch, sizeof arch, "-arch=%s", target);
    /* Its own cache would start the driver. Releases that have none reject the option. */
    const char *options[] = {arch, "-Xptxas=-v", "-no-cache"};
    int result = api->create(link, NV4_COUNT(options), options);
    if (result != ERROR_UNRECOGNIZED_OPTION)
        return result;
    if (*link)
        library->destroy(link);
    *link = NULL;
    return api->create(link, NV4_COUNT(options) - 1, options);
}

static nvfp4_status compile(const nv4_compiler_library *library, const char *target, const nv4_text *input,
                            nv4_cubin *cubin, nv4_text *log)
{
    const nv4_nvjitlink_api *api = &library->api.nvjitlink;
    void *link = NULL;
    int result = create_link(library, target, &link);
    if (result == 0)
        result = api->add_data(link, INPUT_PTX, input->data, input->length + 1, "kernel.ptx");
    if (result == 0)
        result = api->complete(link);
    return nv4_finish_job(library, link, result, cubin, log);
}

const nv4_backend nv4_nvjitlink_backend = {"nvJitLink", "libnvJitLink.so", bind_library, nv4_source_as_ptx, compile};
