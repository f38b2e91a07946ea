/* One body, wrapped for either compiler. */
#include "compile/compile.h"

#include "base/arith.h"

#include <string.h>

enum { TENSOR_MAP_BYTES = 128, LARGE_PARAM_PTX_VERSION = 81 };

/* Raise it when a change to the compilers' options should retire the cubins in users' caches. */
enum { OPTIONS_REVISION = 1 };

int nv4_param_alignment(int param_bytes)
{
    return param_bytes >= TENSOR_MAP_BYTES ? TENSOR_MAP_BYTES : 8;
}

static int param_bytes(const nv4_source *source)
{
    return (int)nv4_max(source->param_bytes, 1);
}

static int min_blocks(const nv4_source *source)
{
    return (int)nv4_max(source->min_blocks, 1);
}

int nv4_source_ptx_version(const nv4_source *source)
{
    return (int)nv4_max(source->ptx_version, source->param_bytes > NV4_SMALL_PARAM_BYTES ? LARGE_PARAM_PTX_VERSION : 0);
}

void nv4_source_as_ptx(const nv4_source *source, nv4_text *text)
{
    int version = nv4_source_ptx_version(source);
    nv4_text_printf(text,
                    ".version %d.%d\n.target %s\n.address_size 64\n\n"
                    ".extern .shared .align 1024 .b8 shared_memory[];\n\n"
                    ".visible .entry %s(.param .align %d .b8 %s_param_0[%d])\n",
                    version / 10, version % 10, source->target, source->name, nv4_param_alignment(source->param_bytes),
                    source->name, param_bytes(source));
    /* nvJitLink compiles relocatable code, which comes out far worse without both bounds. */
    nv4_text_printf(text, ".reqntid %d\n.minnctapersm %d\n", source->threads, min_blocks(source));
    if (source->cluster > 1)
        nv4_text_printf(text, ".reqnctapercluster %d\n", source->cluster);
    nv4_text_printf(text, "{\n");
    nv4_text_append(text, source->body, strlen(source->body));
    nv4_text_printf(text, "\n}\n");
}

void nv4_source_as_cuda(const nv4_source *source, nv4_text *text)
{
    nv4_text_printf(text,
                    "struct __align__(%d) Params { unsigned char bytes[%d]; };\n"
                    "extern __shared__ __align__(1024) unsigned char shared_memory[];\n"
                    "extern \"C\" __global__ void __launch_bounds__(%d, %d) ",
                    nv4_param_alignment(source->param_bytes), param_bytes(source), source->threads, min_blocks(source));
    if (source->cluster > 1)
        nv4_text_printf(text, "__cluster_dims__(%d, 1, 1) ", source->cluster);
    /* The empty asm keeps the declaration of shared_memory, which only the body uses. */
    nv4_text_printf(text,
                    "%s(const __grid_constant__ Params params)\n{\n"
                    "asm volatile(\"\" :: \"l\"(shared_memory));\n"
                    "asm volatile(R\"PTX({\n",
                    source->name);
    nv4_text_append(text, source->body, strlen(source->body));
    nv4_text_printf(text, "\n})PTX\");\n}\n");
}

void nv4_source_identify(const nv4_source *source, nv4_text *text)
{
    nv4_text_printf(text, "options %d, needs_nvrtc %d\n", OPTIONS_REVISION, source->needs_nvrtc);
    nv4_source wrapper = *source;
    wrapper.body = "";
    nv4_source_as_cuda(&wrapper, text);
    nv4_source_as_ptx(source, text);
}
