#include "inspect.h"

#include "jit/source.h"
#include "jit/state.h"

#include <stdlib.h>

nvfp4_status nv4_kernel_inspect(nv4_jit *jit, const nv4_kernel_spec *kernel, const nv4_target *target,
                                nv4_compile_report *report)
{
    nv4_text body NV4_CLEANUP(nv4_text_free) = {0};
    nv4_source source;
    NV4_TRY(nv4_render(kernel, target, &body, &source, NULL));
    nv4_cubin cubin;
    /* Falling back to NVRTC would hide a kernel that nvJitLink refuses. */
    bool links = jit->compiler == NVFP4_COMPILER_AUTO && !source.needs_nvrtc &&
                 nv4_compiler_available(jit->compilers, NVFP4_COMPILER_NVJITLINK);
    NV4_TRY(nv4_compile(jit->compilers, links ? NVFP4_COMPILER_NVJITLINK : jit->compiler, &source, &cubin, report));
    free(cubin.bytes);
    return NVFP4_OK;
}
