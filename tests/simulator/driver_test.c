#include "snippet.h"

#include "compile/compile.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#define OK(call) cr_assert_eq(driver->call, CUDA_SUCCESS)
#define FAILS(call, error) cr_expect_eq(driver->call, CUDA_ERROR_##error)
#define EMPTY_KERNEL(target) \
    ".version 8.0\n.target " target "\n.address_size 64\n.visible .entry k() .reqntid 64 { ret; }"

static const nv4_sim *sim;
static const nv4_driver *driver;

static void start(void)
{
    sim = simulate("sm_80,sm_90a:7");
    nv4_test_use(snippet_device());
    cr_assert_eq(nv4_driver_get(&driver), NVFP4_OK);
}

TestSuite(driver, .init = start);

Test(driver, lists_the_devices_asked_for)
{
    cr_expect_eq(nv4_test_device_count(), 2);
    cr_expect_eq(nv4_test_device_at(0)->target.sm_count, 4);
    cr_expect_eq(nv4_test_device_at(1)->target.sm_count, 7);
    cr_expect_not(sim->set_devices("sm_80"), "a context is live");
}

Test(driver, maps_huge_allocations_sparsely)
{
    CUdeviceptr huge, other;
    const size_t size = (size_t)9 << 30;
    uint64_t got = 0;
    OK(cuMemAlloc(&huge, size));
    OK(cuMemsetD32Async(huge + size - 8, 0x01020304, 2, NULL));
    OK(cuMemcpyDtoH(&got, huge + size - 8, 8));
    cr_expect_eq(got, 0x0102030401020304);
    FAILS(cuMemcpyDtoH(&got, huge + size - 7, 8), INVALID_VALUE);
    sim->set_free_memory(100);
    FAILS(cuMemAlloc(&other, 101), OUT_OF_MEMORY);
    cr_expect_eq(sim->usage().allocated_bytes, size);
    OK(cuMemFree(huge));
    FAILS(cuMemFree(huge), INVALID_VALUE);
    cr_expect_eq(sim->usage().allocations, 0);
}

Test(driver, counts_and_fails_calls)
{
    CUstream stream;
    sim->reset_calls();
    sim->fail_call("cuStreamCreate", 2);
    OK(cuStreamCreate(&stream, 0));
    cr_expect_null(sim->failed_call());
    FAILS(cuStreamCreate(&stream, 0), UNKNOWN);
    cr_expect_str_eq(sim->failed_call(), "cuStreamCreate");
    sim->fail_call(NULL, 1);
    FAILS(cuStreamDestroy(stream), UNKNOWN);
    cr_expect_eq(sim->usage().streams, 0);
    cr_expect_eq(sim->calls("cuStreamDestroy"), 1);
    cr_expect_eq(sim->calls(NULL), 3);
}

Test(driver, refuses_wrong_modules_and_launches)
{
    CUmodule module;
    CUfunction k;
    CUcontext second;
    FAILS(cuModuleLoadData(&module, "\177ELF, but from some other compiler"), INVALID_IMAGE);
    FAILS(cuModuleLoadData(&module, EMPTY_KERNEL("sm_80")), NO_BINARY_FOR_GPU);
    OK(cuModuleLoadData(&module, EMPTY_KERNEL("sm_90a")));
    OK(cuModuleGetFunction(&k, module, "k"));
    FAILS(cuLaunchKernel(k, 1, 1, 1, 32, 1, 1, 0, NULL, NULL, NULL), INVALID_VALUE);
    FAILS(cuLaunchKernel(k, 0, 1, 1, 64, 1, 1, 0, NULL, NULL, NULL), INVALID_VALUE);
    FAILS(cuLaunchKernel(k, 1, 1, 1, 64, 1, 1, 50000, NULL, NULL, NULL), INVALID_VALUE);
    FAILS(cuFuncSetAttribute(k, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 228 << 10), INVALID_VALUE);
    OK(cuFuncSetAttribute(k, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 227 << 10));
    OK(cuLaunchKernel(k, 1, 1, 1, 64, 1, 1, 50000, NULL, NULL, NULL));
    OK(cuCtxCreate(&second, 0, 1));
    FAILS(cuLaunchKernel(k, 1, 1, 1, 64, 1, 1, 0, NULL, NULL, NULL), INVALID_HANDLE);
    cr_expect_eq(sim->usage().launches, 1);
}

Test(driver, defers_captured_work_and_forbids_allocation)
{
    CUstream stream;
    CUgraph graph;
    CUgraphExec executable;
    CUdeviceptr byte, other;
    uint8_t got;
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(cuMemAlloc(&byte, 1));
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemsetD8Async(byte, 7, 1, stream));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuMemcpyDtoH(&got, byte, 1));
    cr_expect_eq(got, 0xFF);
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphLaunch(executable, stream));
    OK(cuMemcpyDtoH(&got, byte, 1));
    cr_expect_eq(got, 7);

    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    FAILS(cuMemAlloc(&other, 1), STREAM_CAPTURE_UNSUPPORTED);
    cr_expect_neq(driver->cuStreamEndCapture(stream, &graph), CUDA_SUCCESS);
}

static CUresult encode(uintptr_t base, uint64_t stride, uint32_t width, uint32_t height)
{
    _Alignas(128) uint8_t map[128];
    return driver->cuTensorMapEncodeTiled((CUtensorMap *)map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 2, (void *)base,
                                          (uint64_t[]){256, 300}, &stride, (uint32_t[]){width, height},
                                          (uint32_t[]){1, 1}, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_64B,
                                          CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

Test(driver, checks_tensor_maps)
{
    cr_expect_eq(encode(16, 272, 64, 256), CUDA_SUCCESS);
    cr_expect_eq(encode(24, 272, 64, 256), CUDA_ERROR_INVALID_VALUE);
    cr_expect_eq(encode(16, 264, 64, 256), CUDA_ERROR_INVALID_VALUE);
    cr_expect_eq(encode(16, 272, 56, 256), CUDA_ERROR_INVALID_VALUE);
    cr_expect_eq(encode(16, 272, 128, 256), CUDA_ERROR_INVALID_VALUE);
    cr_expect_eq(encode(16, 272, 64, 257), CUDA_ERROR_INVALID_VALUE);
}

Test(driver, loads_what_either_compiler_makes_unless_damaged)
{
    nv4_compilers *compilers;
    nv4_source source = {.name = "k", .body = "ret;", .target = "sm_90a", .ptx_version = 80, .threads = 128};
    nv4_cubin cubin;
    CUmodule module;
    cr_assert_eq(nv4_compilers_create(NULL, 0, NULL, &compilers), NVFP4_OK);
    for (int i = 0; i < 2; i++) {
        cr_assert_eq(nv4_compile(compilers, i ? NVFP4_COMPILER_NVRTC : NVFP4_COMPILER_NVJITLINK, &source, &cubin, NULL),
                     NVFP4_OK);
        OK(cuModuleLoadData(&module, cubin.bytes));
        ((char *)cubin.bytes)[cubin.size - 2] = ' ';
        FAILS(cuModuleLoadData(&module, cubin.bytes), INVALID_IMAGE);
        free(cubin.bytes);
    }
    cr_expect_eq(sim->compiles(), 2);
    source.body = "setmaxnreg.dec.sync.aligned.u32 40;";
    cr_expect_eq(nv4_compile(compilers, NVFP4_COMPILER_NVJITLINK, &source, &cubin, NULL), NVFP4_ERROR_COMPILE);
    nv4_compilers_destroy(compilers);
}
