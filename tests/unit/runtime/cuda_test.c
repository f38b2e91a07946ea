#include "cuda_facts.h"

#include "base/arith.h"
#include "cuda/device.h"
#include "sim/sim.h"
#include "support/device.h"

#include <criterion/criterion.h>
#include <dlfcn.h>
#include <string.h>

Test(cuda, constants_and_layouts_match_cuda_h)
{
    if (!reference_facts)
        cr_skip_test("built without cuda.h");
#define ROW(fact) {#fact, (uintptr_t)(fact)},
    const struct {
        const char *name;
        uintptr_t value;
    } ours[] = {CUDA_FACTS(ROW)};
    for (int i = 0; i < NV4_COUNT(ours); i++)
        cr_expect_eq(ours[i].value, reference_facts[i], "%s is %zu, and %zu in cuda.h", ours[i].name,
                     (size_t)ours[i].value, (size_t)reference_facts[i]);
}

Test(cuda, a_real_driver_has_every_function)
{
    if (nv4_test_sim())
        cr_skip_test("needs a GPU");
    const nv4_driver *driver;
    cr_assert_eq(nv4_driver_get(&driver), NVFP4_OK);
    void *address;
    Dl_info origin;
#define CHECK_ORIGIN(name, version, parameters)                            \
    memcpy((void *)&address, (const void *)&driver->name, sizeof address); \
    cr_expect(dladdr(address, &origin) && strstr(origin.dli_fname, "libcuda"), #name);
    NV4_DRIVER_FUNCTIONS(CHECK_ORIGIN)
}

static CUcontext current(const nv4_driver *driver)
{
    CUcontext context;
    cr_assert_eq(driver->cuCtxGetCurrent(&context), CUDA_SUCCESS);
    return context;
}

Test(cuda, a_device_leaves_the_current_context_as_it_was)
{
    const nv4_test_device *expected = nv4_test_device_at(0);
    const nv4_driver *driver;
    cr_assert_eq(nv4_driver_get(&driver), NVFP4_OK);
    driver->cuCtxSetCurrent(NULL);

    nv4_device primary;
    cr_assert_eq(nv4_device_open(NVFP4_CURRENT_DEVICE, &primary), NVFP4_OK, "%s", nvfp4_last_error());
    cr_expect_null(current(driver));
    cr_expect_eq(primary.major * 10 + primary.minor, expected->target.arch);
    cr_expect_eq(primary.sm_count, expected->target.sm_count);
    cr_expect_gt(primary.l2_bytes, 0);

    CUcontext own;
    cr_assert_eq(driver->cuCtxCreate(&own, 0, primary.handle), CUDA_SUCCESS);
    nv4_device borrowed;
    cr_assert_eq(nv4_device_open(NVFP4_CURRENT_DEVICE, &borrowed), NVFP4_OK);
    cr_expect_eq(borrowed.context, own);
    nv4_device_close(&borrowed);

    nv4_device_scope scope;
    cr_assert_eq(nv4_device_enter(&primary, &scope), NVFP4_OK);
    cr_expect_eq(current(driver), primary.context);
    nv4_device_leave(&scope);
    cr_expect_eq(current(driver), own);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    driver->cuThreadExchangeStreamCaptureMode(&mode);
    cr_expect_eq(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);

    driver->cuCtxDestroy(own);
    nv4_device_close(&primary);
}

Test(cuda, a_bad_ordinal_names_the_good_ones)
{
    const nv4_sim *sim = nv4_sim_load();
    cr_assert(sim && sim->set_devices("sm_80,sm_90a"));
    nv4_device device;
    cr_expect_eq(nv4_device_open(2, &device), NVFP4_ERROR_INVALID_ARGUMENT);
    cr_expect(strstr(nvfp4_last_error(), "device is 2; it must be from 0 to 1"), "%s", nvfp4_last_error());
    cr_expect_eq(nv4_device_open(-2, &device), NVFP4_ERROR_INVALID_ARGUMENT);
}

Test(cuda, no_gpu_is_an_error_with_a_remedy)
{
    const nv4_sim *sim = nv4_sim_load();
    cr_assert(sim && sim->set_devices("none"));
    nv4_device device;
    cr_expect_eq(nv4_device_open(0, &device), NVFP4_ERROR_NO_DEVICE);
    cr_expect(strstr(nvfp4_last_error(), "sm_90a"), "%s", nvfp4_last_error());
}
