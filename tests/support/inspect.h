#ifndef NV4_SUPPORT_INSPECT_H
#define NV4_SUPPORT_INSPECT_H

#include "jit/jit.h"

/* Compiles a kernel for any target, past the cache, only to say what the assembler made of it. */
nvfp4_status nv4_kernel_inspect(nv4_jit *jit, const nv4_kernel_spec *kernel, const nv4_target *target,
                                nv4_compile_report *report);

#endif
