#include "cli/output.h"
#include "cli/worker.h"

#include <criterion/criterion.h>

const char nv4_tool_name[] = "worker_test";

/* For long enough that the parent looks some thirty times. */
static nvfp4_status take_many_steps(void *watchdog, nv4_gpu *gpu)
{
    (void)gpu;
    for (double end = nv4_seconds() + 1.5; nv4_seconds() < end;)
        for (int i = 0; i < 1000; i++)
            nv4_watchdog_arm(watchdog, i % 2 ? -1 : 0);
    return NVFP4_OK;
}

static bool give_up(void *user, const char *why)
{
    (void)user;
    (void)why;
    return false;
}

Test(worker, a_step_that_ends_while_the_parent_looks_is_no_hang)
{
    nv4_options options = {.time_limit = 5};
    nvfp4_context_options_init(&options.context);
    options.context.arch = "sm_80";
    options.context.cache_dir = "";
    nv4_watchdog *watchdog = nv4_shared_create(sizeof *watchdog);
    cr_expect_eq(nv4_worker_run(&(nv4_worker){watchdog, &options, take_many_steps, watchdog, give_up, NULL}), 0);
}
