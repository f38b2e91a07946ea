/* Blocks that wait for each other, when far fewer SMs are usable than the device reports. */
#include "fixture.h"
#include "green.h"

#include "cuda/driver.h"

#include <criterion/criterion.h>

static const struct {
    const char *problem, *pin;
} cases[] = {
    {"gemm:m=16,n=1000,k=8192,input=bf16", "family=few-token,split=0"},
    {"gemm:m=16,n=1000,k=8192,input=bf16", "family=few-token,split=4"},
    {"gemm:m=70,n=600,k=4096,input=fp16", "family=tiled,split=0"},
    {"gemm:m=130,n=600,k=4096,input=bf16", "family=wgmma,split=0,team=1"},
    {"gemm:m=130,n=600,k=4096", "family=wgmma,split=0,team=2"},
    {"grouped:m=9+70+33,n=520,k=2048", "split=0"},
    {"moe:tokens=40,hidden=1024,inter=512,experts=8,topk=2", "split=0"},
    {"moe:tokens=1,hidden=1024,inter=512,experts=16,topk=4", NULL},
    {"global_scale:m=512,k=4096", NULL},
};

static nv4_green need_green(void)
{
    if (nv4_test_sim())
        cr_skip_test("needs a GPU; the simulator always runs one block or cluster at a time");
    nv4_test_use(nv4_test_device_at(0));
    nv4_green green;
    if (!nv4_green_create(&green))
        cr_skip_test("the driver gives no green context");
    cr_assert_lt(green.sm_count, nv4_test_device_at(0)->target.sm_count);
    return green;
}

/* The plans belong to the current CUDA context. */
static void run_every_case(nvfp4_stream stream)
{
    nvfp4_context *context = nv4_open_context(nv4_options_for(""));
    int ran = 0;
    for (int i = 0; i < NV4_COUNT(cases); i++) {
        nvfp4_plan *plan;
        nvfp4_status status = nv4_try_plan(context, cases[i].problem, cases[i].pin, NVFP4_EFFORT_ESTIMATE, &plan);
        if (status == NVFP4_ERROR_UNSUPPORTED && nv4_test_device_at(0)->target.arch != 90)
            continue;
        ASSERT_OK(status);
        nv4_operands *operands = nv4_ready_operands(context, plan, 0);
        for (int run = 0; run < 20; run++)
            ASSERT_OK(nv4_operands_run(operands, plan, stream));
        cr_expect(nv4_output_is_right(operands, stream), "%s, %s", cases[i].problem, cases[i].pin);
        nv4_operands_destroy(operands);
        nvfp4_plan_destroy(plan);
        ran++;
    }
    cr_expect_gt(ran, NV4_COUNT(cases) / 2);
    nvfp4_context_destroy(context);
}

Test(green, a_plan_of_the_primary_context_runs_on_a_green_stream, .timeout = 60)
{
    run_every_case(need_green().stream);
}

Test(green, a_plan_is_made_and_run_in_a_green_context, .timeout = 60)
{
    nv4_green green = need_green();
    const nv4_driver *driver;
    nv4_must(nv4_driver_get(&driver));
    nv4_must(NV4_CU(driver, cuCtxSetCurrent, green.context));
    run_every_case(green.stream);
}
