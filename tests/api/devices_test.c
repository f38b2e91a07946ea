/* Contexts among several devices, CUDA contexts and drivers, with the real families. */
#include "fixture.h"

#include "cuda/driver.h"

#include <criterion/criterion.h>
#include <stdlib.h>

#define GEMV "gemv:m=8,k=64"

static const nv4_driver *driver(void)
{
    const nv4_driver *table;
    nv4_must(nv4_driver_get(&table));
    return table;
}

static CUcontext current_context(void)
{
    CUcontext context;
    nv4_must(NV4_CU(driver(), cuCtxGetCurrent, &context));
    return context;
}

Test(devices, two_gpus_keep_their_own_modules)
{
    const nv4_sim *sim = nv4_simulate("sm_80,sm_90a");
    nvfp4_context_options options = nv4_options_for(nv4_test_folder());
    CUcontext before = current_context();
    nvfp4_context *contexts[2];
    nvfp4_plan *plans[2];
    for (options.device = 0; options.device < 2; options.device++) {
        contexts[options.device] = nv4_open_context(options);
        plans[options.device] = nv4_must_plan(contexts[options.device], GEMV);
    }
    cr_expect_eq(current_context(), before);
    cr_expect_str_eq(nv4_info_of(contexts[0]).arch, "sm_80");
    cr_expect_str_eq(nv4_info_of(contexts[1]).arch, "sm_90a");
    for (int i = 0; i < 2; i++) {
        cr_expect_eq(sim->usage().modules, 2 - i);
        nv4_test_use(nv4_test_device_at(i));
        cr_expect(nv4_plan_is_right(contexts[i], plans[i], 0));
        nvfp4_plan_destroy(plans[i]);
        nvfp4_context_destroy(contexts[i]);
    }
    EXPECT_INVALID(nvfp4_context_create(&options, contexts), "device is 2; it must be from 0 to 1");
}

Test(devices, two_cuda_contexts_keep_their_own_modules)
{
    const nv4_sim *sim = nv4_simulate("sm_90a");
    nvfp4_context_options options = nv4_options_for(nv4_test_folder());
    CUcontext cuda[2];
    nvfp4_context *contexts[2];
    nvfp4_plan *plans[2];
    for (int i = 0; i < 2; i++) {
        nv4_must(NV4_CU(driver(), cuCtxCreate, &cuda[i], 0, 0));
        contexts[i] = nv4_open_context(options);
    }
    for (int i = 0; i < 2; i++)
        plans[i] = nv4_must_plan(contexts[i], GEMV);
    cr_expect_eq(current_context(), cuda[1]);
    cr_expect_eq(sim->compiles(), 1);
    cr_expect_eq(nv4_info_of(contexts[1]).disk_hits, 1);
    for (int i = 0; i < 2; i++) {
        cr_expect_eq(sim->usage().modules, 2 - i);
        nv4_must(NV4_CU(driver(), cuCtxSetCurrent, cuda[i]));
        cr_expect(nv4_plan_is_right(contexts[i], plans[i], 0));
        nvfp4_plan_destroy(plans[i]);
        nvfp4_context_destroy(contexts[i]);
        nv4_must(NV4_CU(driver(), cuCtxDestroy, cuda[i]));
    }
}

Test(devices, a_thread_with_no_cuda_context_is_left_with_none)
{
    nv4_simulate("sm_90a");
    nv4_must(NV4_CU(driver(), cuCtxSetCurrent, NULL));
    nvfp4_context *context = nv4_open_context(nv4_options_for(""));
    nvfp4_plan *plan = nv4_must_plan(context, GEMV);
    cr_expect_null(current_context());

    nv4_test_use(nv4_test_device_at(0));
    nv4_operands *operands = nv4_ready_operands(context, plan, 0);
    nv4_must(NV4_CU(driver(), cuCtxSetCurrent, NULL));
    ASSERT_OK(nv4_operands_run(operands, plan, NULL));
    cr_expect_null(current_context());
    nv4_test_use(nv4_test_device_at(0));
    cr_expect(nv4_output_is_right(operands, NULL));
    nv4_operands_destroy(operands);
    nvfp4_plan_destroy(plan);
    nvfp4_context_destroy(context);
}

Test(devices, an_offline_fill_runs_every_operation_cache_only)
{
    const nv4_sim *sim = nv4_simulate("sm_90a");
    nvfp4_context_options options = nv4_options_for(nv4_test_folder());
    options.effort = NVFP4_EFFORT_CACHE_ONLY;
    nvfp4_context *server = nv4_open_context(options);
    options.effort = NVFP4_EFFORT_ESTIMATE;
    options.arch = "sm_90a";
    sim->reset_calls();
    nvfp4_context *filler = nv4_open_context(options);
    for (int op = 0; op < NV4_SAMPLE_COUNT; op++)
        nvfp4_plan_destroy(nv4_must_plan(filler, nv4_samples[op]));
    nvfp4_context_destroy(filler);
    cr_expect_eq(sim->calls(NULL), 0);

    for (int op = 0; op < NV4_SAMPLE_COUNT; op++) {
        nvfp4_plan *plan = nv4_must_plan(server, nv4_samples[op]);
        cr_expect(nv4_plan_is_right(server, plan, 0), "%s", nv4_samples[op]);
        nvfp4_plan_destroy(plan);
    }
    cr_expect_eq(nv4_info_of(server).compiles, 0);
    nvfp4_context_destroy(server);
}

Test(devices, a_measured_choice_is_found_by_the_next_context)
{
    nv4_simulate("sm_90a");
    nvfp4_context_options options = nv4_options_for(nv4_test_folder());
    nvfp4_context *first = nv4_open_context(options), *second = nv4_open_context(options);
    nvfp4_plan *tuned, *found;
    ASSERT_OK(nv4_try_plan(first, GEMV, NULL, NVFP4_EFFORT_MEASURE, &tuned));
    ASSERT_OK(nv4_try_plan(second, GEMV, NULL, NVFP4_EFFORT_CACHE_ONLY, &found));
    cr_expect_eq(nv4_choice_of(tuned, 0).origin, NVFP4_ORIGIN_MEASURED);
    cr_expect_eq(nv4_choice_of(found, 0).origin, NVFP4_ORIGIN_STORED_RECORD);
    cr_expect_str_eq(nv4_choice_of(found, 0).variant, nv4_choice_of(tuned, 0).variant);
    cr_expect_gt(nv4_choice_of(found, 0).microseconds, 0);
    cr_expect(nv4_plan_is_right(first, tuned, 0) && nv4_plan_is_right(second, found, 0));
    nvfp4_plan_destroy(tuned);
    ASSERT_OK(nv4_try_plan(first, GEMV ",constant_weights=1", NULL, NVFP4_EFFORT_MEASURE, &tuned));
    cr_expect_eq(nv4_choice_of(tuned, 0).origin, NVFP4_ORIGIN_MEASURED, "a borrowed record is not a tuning");
    nvfp4_plan_destroy(tuned);
    nvfp4_plan_destroy(found);
    nvfp4_context_destroy(first);
    nvfp4_context_destroy(second);
}

Test(devices, an_unknown_newer_gpu_gets_the_portable_kernels)
{
    nv4_simulate("sm_130");
    nvfp4_context *context = nv4_open_context(nv4_options_for(""));
    cr_expect_str_eq(nv4_info_of(context).arch, "sm_130");
    for (int op = 0; op < NV4_SAMPLE_COUNT; op++) {
        nvfp4_plan *plan = nv4_must_plan(context, nv4_samples[op]);
        cr_expect(nv4_plan_is_right(context, plan, 0), "%s", nv4_samples[op]);
        nvfp4_plan_destroy(plan);
    }
    nvfp4_context_destroy(context);
}

static nvfp4_status try_context(void)
{
    nvfp4_context_options options = nv4_options_for("");
    nvfp4_context *context;
    nvfp4_status status = nvfp4_context_create(&options, &context);
    nvfp4_context_destroy(context);
    return status;
}

Test(devices, no_gpu_and_an_old_gpu_are_named)
{
    const nv4_sim *sim = nv4_sim_load();
    cr_assert(sim && sim->set_devices("none"));
    EXPECT_ERROR(try_context(), NVFP4_ERROR_NO_DEVICE, "GPU");
    cr_assert(sim->set_devices("sm_75"));
    EXPECT_ERROR(try_context(), NVFP4_ERROR_UNSUPPORTED, "7.5");
    cr_expect_eq(sim->usage().contexts, 0);
}

Test(devices, an_old_driver_is_given_nothing_from_a_newer_compiler)
{
    const nv4_sim *sim = nv4_sim_load();
    cr_assert(sim);
    sim->set_driver_version(12020);
    nvfp4_context *context = nv4_open_context(nv4_options_for(""));
    nvfp4_plan *plan;
    cr_expect_neq(nv4_try_plan(context, GEMV, NULL, NVFP4_EFFORT_DEFAULT, &plan), NVFP4_OK);
    /* A machine may have a real compiler from CUDA 12, whose cubin the simulated driver refuses. */
    if (nv4_info_of(context).compiles == 0)
        cr_expect(strstr(nvfp4_last_error(), "the driver is too old for 13"), "%s", nvfp4_last_error());
    cr_expect_eq(sim->compiles(), 0);
    nvfp4_context_destroy(context);
}
