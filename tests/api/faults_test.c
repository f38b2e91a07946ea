/* Fails each allocation and each driver call in turn: an error comes back, nothing leaks, and the
 * context still works. */
#include "fixture.h"
#include "heap.h"

#include "cuda/driver.h"

#include <criterion/criterion.h>
#include <stdlib.h>

static const nv4_sim *sim;
static const nv4_driver *driver;

static void set_up(void)
{
    sim = nv4_simulate("sm_90a");
    nv4_must(nv4_driver_get(&driver));
}

TestSuite(faults, .init = set_up);

typedef struct fault {
    void (*arm)(long nth);
    bool (*has_struck)(void);
    nvfp4_status status, other_status; /* what it may be reported as */
} fault;

static const char *failing_function; /* NULL: any */

static void arm_driver(long nth)
{
    sim->fail_call(failing_function, nth);
}

static bool driver_has_failed(void)
{
    return sim->failed_call() != NULL;
}

static const fault allocation = {nv4_heap_fail, nv4_heap_has_failed, NVFP4_ERROR_OUT_OF_MEMORY,
                                 NVFP4_ERROR_OUT_OF_MEMORY};
static const fault driver_call = {arm_driver, driver_has_failed, NVFP4_ERROR_DRIVER, NVFP4_ERROR_OUT_OF_MEMORY};

typedef struct session {
    const char *problem, *pin, *arch;
    enum { MEMORY_ONLY, EMPTY_FOLDER, FILLED_FOLDER } cache;
    nvfp4_effort effort;
    /* What it has made so far. */
    const char *folder;
    nvfp4_context *context;
    nvfp4_plan *plan;
    nv4_operands *operands; /* made beforehand; NULL: it does not run */
} session;

/* Goes on from wherever the last attempt stopped. */
static nvfp4_status attempt(session *s)
{
    nvfp4_context_options options = nv4_options_for(s->folder);
    options.device = 0;
    options.arch = s->arch;
    if (!s->context)
        NV4_TRY(nvfp4_context_create(&options, &s->context));
    if (!s->plan)
        NV4_TRY(nv4_try_plan(s->context, s->problem, s->pin, s->effort, &s->plan));
    if (!s->operands)
        return NVFP4_OK;
    NV4_TRY(nvfp4_workspace_init(s->context, s->operands->device.workspace, s->operands->workspace_size, NULL));
    return nv4_operands_run(s->operands, s->plan, NULL);
}

static void finish(session *s)
{
    nvfp4_plan_destroy(s->plan);
    nvfp4_context_destroy(s->context);
    s->plan = NULL;
    s->context = NULL;
}

static void expect_nothing_left(const nv4_sim_usage *before, CUcontext current, long nth)
{
    nv4_sim_usage after = sim->usage();
    CUcontext now;
    nv4_must(NV4_CU(driver, cuCtxGetCurrent, &now));
    cr_assert(now == current, "fault %ld changed the current context", nth);
    cr_assert(after.modules == before->modules && after.allocations == before->allocations &&
                  after.streams == before->streams && after.events == before->events &&
                  after.graphs == before->graphs && after.contexts == before->contexts,
              "fault %ld of %s leaked something of the driver's", nth,
              failing_function ? failing_function : "any call");
}

/* False once the session ends before the nth chance to fail. */
static bool survive(session *s, const fault *kind, long nth, long *errors)
{
    if (s->cache == EMPTY_FOLDER)
        s->folder = nv4_test_folder();
    nv4_sim_usage before = sim->usage();
    CUcontext current;
    nv4_must(NV4_CU(driver, cuCtxGetCurrent, &current));
    cr_assert(!s->operands || nv4_operands_poison(s->operands));

    nv4_heap_start_watching();
    nv4_set_error("no message");
    kind->arm(nth);
    nvfp4_status status = attempt(s);
    bool struck = kind->has_struck();
    kind->arm(0);
    /* Some faults are absorbed: a cache that cannot be read or written is only a miss. */
    if (status != NVFP4_OK) {
        ++*errors;
        bool as_miss = s->effort == NVFP4_EFFORT_CACHE_ONLY && status == NVFP4_ERROR_CACHE_MISS;
        cr_assert(struck && (status == kind->status || status == kind->other_status || as_miss),
                  "fault %ld gave %s: %s", nth, nvfp4_status_name(status), nvfp4_last_error());
        cr_assert_str_neq(nvfp4_last_error(), "no message");
        nvfp4_effort effort = s->effort;
        s->effort = effort == NVFP4_EFFORT_MEASURE ? NVFP4_EFFORT_ESTIMATE : effort;
        cr_assert_eq(attempt(s), NVFP4_OK, "after fault %ld: %s", nth, nvfp4_last_error());
        s->effort = effort;
    }
    finish(s);
    cr_assert_eq(nv4_heap_stop_watching(), 0, "fault %ld leaked host memory", nth);
    expect_nothing_left(&before, current, nth);
    cr_assert(!s->operands || nv4_output_is_right(s->operands, NULL), "after fault %ld", nth);
    return struck;
}

static void fail_each(const fault *kind, session s)
{
    s.folder = s.cache == MEMORY_ONLY ? "" : nv4_test_folder();
    session first = {.problem = s.problem, .pin = s.pin, .arch = s.arch, .folder = s.folder};
    if (s.effort == NVFP4_EFFORT_MEASURE)
        first.effort = s.effort; /* leaves the tuner's own kernels in the cache */
    nv4_must(attempt(&first));
    if (!s.arch && s.effort != NVFP4_EFFORT_MEASURE)
        s.operands = nv4_ready_operands(first.context, first.plan, 0);
    finish(&first);

    long nth = 1, errors = 0;
    while (survive(&s, kind, nth, &errors))
        nth++;
    cr_expect_gt(errors, 3);
    cr_log_info("%s: %ld faults, %ld errors", s.problem, nth - 1, errors);
    nv4_operands_destroy(s.operands);
}

#define SMALL "gemv:m=4,k=32"
#define ONE_VARIANT "family=gemv,tile=8,threads_per_row=4,rows_per_thread=1,unroll=1"

Test(faults, each_allocation_of_a_cold_plan)
{
    fail_each(&allocation, (session){.problem = SMALL, .cache = EMPTY_FOLDER});
}

Test(faults, each_allocation_of_a_warm_plan)
{
    fail_each(&allocation, (session){.problem = SMALL, .cache = FILLED_FOLDER, .effort = NVFP4_EFFORT_CACHE_ONLY});
}

Test(faults, each_allocation_of_a_range_with_no_gpu)
{
    fail_each(&allocation, (session){.problem = "gemm:m=1..2,n=16,k=32", .arch = "sm_80"});
}

Test(faults, each_allocation_of_tuning)
{
    fail_each(&allocation,
              (session){.problem = SMALL, .pin = ONE_VARIANT, .cache = FILLED_FOLDER, .effort = NVFP4_EFFORT_MEASURE});
}

Test(faults, each_driver_call_of_planning_and_running)
{
    fail_each(&driver_call, (session){.problem = SMALL, .cache = FILLED_FOLDER});
    fail_each(&driver_call, (session){.problem = "moe:tokens=1..2,hidden=32,inter=16,experts=2,topk=1"});
}

/* Timing repeats a few calls many times, so each function fails at its first calls, and then ever more rarely. */
Test(faults, each_driver_function_of_tuning)
{
#define NAME_OF(name, version, parameters) #name,
    static const char *const functions[] = {NV4_DRIVER_FUNCTIONS(NAME_OF)};
    session s = {.problem = SMALL, .pin = ONE_VARIANT, .effort = NVFP4_EFFORT_MEASURE, .folder = nv4_test_folder()};
    sim->reset_calls();
    nv4_must(attempt(&s));
    long calls[NV4_COUNT(functions)], errors = 0;
    for (int i = 0; i < NV4_COUNT(functions); i++)
        calls[i] = sim->calls(functions[i]);
    finish(&s);
    for (int i = 0; i < NV4_COUNT(functions); i++) {
        failing_function = functions[i];
        for (long nth = 1; nth <= calls[i]; nth = nth < 4 ? nth + 1 : 2 * nth - 1)
            survive(&s, &driver_call, nth, &errors);
    }
    cr_expect_gt(errors, 30);
}

Test(faults, each_allocation_of_a_query)
{
    nvfp4_context *context = nv4_open_context(nv4_options_for(""));
    nvfp4_plan *plan = nv4_must_plan(context, SMALL);
    size_t whole, length = 0;
    ASSERT_OK(nvfp4_plan_get_ptx(plan, 0, 0, NULL, 0, &whole));
    for (long nth = 1; length == 0; nth++) {
        nv4_heap_start_watching();
        nv4_heap_fail(nth);
        nvfp4_status status = nvfp4_plan_get_ptx(plan, 0, 0, NULL, 0, &length);
        cr_assert_eq(status, nv4_heap_has_failed() ? NVFP4_ERROR_OUT_OF_MEMORY : NVFP4_OK);
        nv4_heap_fail(0);
        cr_assert_eq(nv4_heap_stop_watching(), 0);
    }
    cr_expect_eq(length, whole);

    char text[] = "stale";
    nv4_heap_fail(1);
    length = nvfp4_problem_format(nvfp4_plan_problem(plan), text, sizeof text);
    nv4_heap_fail(0);
    cr_expect(length == 0 && !*text);
    nvfp4_plan_destroy(plan);
    nvfp4_context_destroy(context);
}

Test(faults, a_run_allocates_nothing)
{
    nvfp4_context *context = nv4_open_context(nv4_options_for(""));
    for (int op = 0; op < NV4_SAMPLE_COUNT; op++) {
        nvfp4_plan *plan = nv4_must_plan(context, nv4_samples[op]);
        nv4_operands *operands = nv4_ready_operands(context, plan, 0);
        long before = nv4_heap_count();
        nvfp4_status status = nv4_operands_run(operands, plan, NULL);
        long allocations = nv4_heap_count() - before;
        cr_expect(status == NVFP4_OK && allocations == 0, "%s", nv4_samples[op]);
        nv4_operands_destroy(operands);
        nvfp4_plan_destroy(plan);
    }
    nvfp4_context_destroy(context);
}
