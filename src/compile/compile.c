#include "compile/compile.h"

#include "base/arith.h"
#include "compile/backend.h"

#include <limits.h>
#include <locale.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct nv4_compilers {
    pthread_mutex_t lock; /* held to open a library, never to compile */
    nv4_compiler_library nvjitlink, nvrtc;
    int driver_version;
    nv4_log log;
    char path[];
};

const char *nv4_compiler_name(nvfp4_compiler compiler)
{
    if (compiler == NVFP4_COMPILER_AUTO)
        return "auto";
    return compiler == NVFP4_COMPILER_NVRTC ? "nvrtc" : "nvjitlink";
}

nvfp4_status nv4_compilers_create(const char *path, int driver_version, const nv4_log *log, nv4_compilers **compilers)
{
    size_t path_size = path ? strlen(path) + 1 : 1;
    nv4_compilers *made = calloc(1, sizeof *made + path_size);
    *compilers = made;
    if (!made)
        return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for the compilers");
    pthread_mutex_init(&made->lock, NULL);
    made->driver_version = driver_version;
    if (log)
        made->log = *log;
    if (path)
        memcpy(made->path, path, path_size);
    return NVFP4_OK;
}

void nv4_compilers_destroy(nv4_compilers *compilers)
{
    if (!compilers)
        return;
    pthread_mutex_destroy(&compilers->lock);
    free(compilers);
}

static const nv4_backend *backend_of(nvfp4_compiler compiler)
{
    return compiler == NVFP4_COMPILER_NVRTC ? &nv4_nvrtc_backend : &nv4_nvjitlink_backend;
}

/* A driver cannot load what a compiler of a later major version makes. */
static int newest_major(const nv4_compilers *compilers)
{
    return compilers->driver_version ? compilers->driver_version / 1000 : INT_MAX;
}

static const nv4_compiler_library *open_library(nv4_compilers *compilers, nvfp4_compiler compiler)
{
    const nv4_backend *backend = backend_of(compiler);
    nv4_compiler_library *library = compiler == NVFP4_COMPILER_NVRTC ? &compilers->nvrtc : &compilers->nvjitlink;
    pthread_mutex_lock(&compilers->lock);
    if (!library->handle &&
        nv4_compiler_open(backend, compilers->path, newest_major(compilers), &compilers->log, library))
        nv4_log_message(&compilers->log, NVFP4_LOG_INFO, "loaded %s %d.%d from %s", backend->title,
                        library->version / 1000, library->version % 1000 / 10, library->path);
    bool is_open = library->handle != NULL;
    pthread_mutex_unlock(&compilers->lock);
    return is_open ? library : NULL;
}

bool nv4_compiler_available(nv4_compilers *compilers, nvfp4_compiler compiler)
{
    if (compiler != NVFP4_COMPILER_AUTO)
        return open_library(compilers, compiler) != NULL;
    return open_library(compilers, NVFP4_COMPILER_NVJITLINK) || open_library(compilers, NVFP4_COMPILER_NVRTC);
}

static nvfp4_status fail_without(const nv4_compilers *compilers, nvfp4_compiler compiler, const nv4_source *source)
{
    return nv4_fail(NVFP4_ERROR_NO_COMPILER,
                    "kernel %s must be compiled, but no %s of CUDA %s was found. Install it (pip install "
                    "nvidia-nvjitlink%s nvidia-cuda-nvrtc%s), name its folder in NVFP4_COMPILER_PATH, or fill the "
                    "cache elsewhere with nvfp4-tune --arch %s",
                    source->name, compiler == NVFP4_COMPILER_AUTO ? "nvJitLink or NVRTC" : backend_of(compiler)->title,
                    newest_major(compilers) < 13 ? "12 (the driver is too old for 13)" : "12 or 13",
                    newest_major(compilers) < 13 ? "-cu12" : "", newest_major(compilers) < 13 ? "-cu12" : "",
                    source->target);
}

/* The number in "8 bytes spill loads", or 0. */
static int number_before(const char *log, const char *words)
{
    const char *at = strstr(log, words);
    if (!at)
        return 0;
    while (at > log && at[-1] >= '0' && at[-1] <= '9')
        at--;
    return (int)strtol(at, NULL, 10);
}

static void read_report(const char *log, nv4_compile_report *report)
{
    const char *used = strstr(log, "Used ");
    *report = (nv4_compile_report){
        .registers = used ? (int)strtol(used + strlen("Used "), NULL, 10) : 0,
        .spill_bytes = number_before(log, " bytes spill stores") + number_before(log, " bytes spill loads"),
    };
    const char *loss = strstr(log, "Potential Performance Loss");
    if (loss)
        snprintf(report->performance_loss, sizeof report->performance_loss, "%.*s", (int)strcspn(loss, "\n"), loss);
}

/* The newest PTX that a release of CUDA reads: 13.2 reads 9.2. */
static int newest_ptx_of(int release)
{
    int major = release / 1000, minor = release % 1000 / 10;
    if (major == 12 && minor > 5)
        return minor < 8 ? 85 : 79 + minor;
    return 10 * (major - 4) + (int)nv4_min(minor, 9);
}

static int first_release_with(int ptx_version)
{
    int release = 12000;
    while (newest_ptx_of(release) < ptx_version)
        release += release % 1000 == 90 ? 910 : 10;
    return release;
}

static nvfp4_status fail_too_old(const nv4_backend *backend, const nv4_compiler_library *library,
                                 const nv4_source *source, int needed)
{
    return nv4_fail(NVFP4_ERROR_NO_COMPILER,
                    "%s %d.%d (%s) is too old for kernel %s on %s; install CUDA %d.%d's or later, and name its "
                    "folder in NVFP4_COMPILER_PATH",
                    backend->title, library->version / 1000, library->version % 1000 / 10, library->path, source->name,
                    source->target, needed / 1000, needed % 1000 / 10);
}

static nvfp4_status run_backend(const nv4_backend *backend, const nv4_compiler_library *library,
                                const nv4_source *given, nv4_cubin *cubin, nv4_text *log)
{
    nv4_source own = *given;
    const nv4_source *source = &own;
    if (own.target_is_unnamed)
        own.ptx_version = newest_ptx_of(library->version);
    /* Asked for a target that it does not know, an old compiler prints to the host's stderr. 12.1 brought no target,
     * only instructions and larger parameters, so 12.0 is left to try. */
    int needed = first_release_with(nv4_source_ptx_version(source));
    if (library->version < needed && needed > 12010)
        return fail_too_old(backend, library, source, needed);
    nv4_text input NV4_CLEANUP(nv4_text_free) = {0};
    backend->wrap(source, &input);
    NV4_TRY(nv4_text_status(&input));
    /* The host's locale must not change how a decimal constant is read. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    locale_t before = uselocale(plain);
    nvfp4_status status = backend->compile(library, source->target, &input, cubin, log);
    uselocale(before);
    if (plain)
        freelocale(plain);
    if (status == NVFP4_ERROR_COMPILE && library->version < needed)
        return fail_too_old(backend, library, source, needed);
    if (status == NVFP4_ERROR_COMPILE)
        return nv4_fail(status, "%s %d.%d (%s) could not compile kernel %s for %s: %s", backend->title,
                        library->version / 1000, library->version % 1000 / 10, library->path, source->name,
                        source->target, log->data ? log->data : "it gave no reason");
    return status == NVFP4_OK ? nv4_text_status(log) : status;
}

static nvfp4_status compile_with(nv4_compilers *compilers, nvfp4_compiler compiler, const nv4_source *source,
                                 nv4_cubin *cubin, nv4_compile_report *report)
{
    const nv4_compiler_library *library = open_library(compilers, compiler);
    if (!library)
        return fail_without(compilers, compiler, source);
    nv4_text log NV4_CLEANUP(nv4_text_free) = {0};
    nvfp4_status status = run_backend(backend_of(compiler), library, source, cubin, &log);
    if (status == NVFP4_OK) {
        cubin->compiler = compiler;
        cubin->compiler_version = library->version;
        if (report)
            read_report(log.data ? log.data : "", report);
    } else {
        free(cubin->bytes);
        *cubin = (nv4_cubin){0};
    }
    return status;
}

/* The two may come from different releases, so one can know a target that the other does not. */
static nvfp4_status compile_with_either(nv4_compilers *compilers, const nv4_source *source, nv4_cubin *cubin,
                                        nv4_compile_report *report)
{
    if (!nv4_compiler_available(compilers, NVFP4_COMPILER_AUTO))
        return fail_without(compilers, NVFP4_COMPILER_AUTO, source);
    nvfp4_status first = compile_with(compilers, NVFP4_COMPILER_NVJITLINK, source, cubin, report);
    if ((first != NVFP4_ERROR_COMPILE && first != NVFP4_ERROR_NO_COMPILER) ||
        !open_library(compilers, NVFP4_COMPILER_NVRTC))
        return first;
    char reason[1024];
    snprintf(reason, sizeof reason, "%s", nvfp4_last_error());
    if (first == NVFP4_ERROR_COMPILE)
        nv4_log_message(&compilers->log, NVFP4_LOG_INFO, "trying NVRTC, since %s", reason);
    nvfp4_status second = compile_with(compilers, NVFP4_COMPILER_NVRTC, source, cubin, report);
    if (second == NVFP4_OK || first != NVFP4_ERROR_COMPILE)
        return second;
    return nv4_fail(second == NVFP4_ERROR_NO_COMPILER ? first : second, "%s\n%s", reason, nvfp4_last_error());
}

nvfp4_status nv4_compile(nv4_compilers *compilers, nvfp4_compiler compiler, const nv4_source *source, nv4_cubin *cubin,
                         nv4_compile_report *report)
{
    *cubin = (nv4_cubin){0};
    if (source->needs_nvrtc && compiler == NVFP4_COMPILER_NVJITLINK)
        return nv4_fail(NVFP4_ERROR_UNSUPPORTED,
                        "compiler is nvjitlink, which drops the setmaxnreg that kernel %s needs; use nvrtc or auto",
                        source->name);
    if (source->needs_nvrtc)
        compiler = NVFP4_COMPILER_NVRTC;
    if (compiler == NVFP4_COMPILER_AUTO)
        return compile_with_either(compilers, source, cubin, report);
    return compile_with(compilers, compiler, source, cubin, report);
}
