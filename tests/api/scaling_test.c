/* Planning a shape costs the same however many came before it. Work is counted, never timed. */
#include "fixture.h"
#include "heap.h"
#include "toys.h"

#include <criterion/criterion.h>
#include <stdio.h>

static _Atomic long comparisons;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
int __real_strcmp(const char *a, const char *b), __wrap_strcmp(const char *a, const char *b);
int __real_memcmp(const void *a, const void *b, size_t size), __wrap_memcmp(const void *a, const void *b, size_t size);

int __wrap_strcmp(const char *a, const char *b)
{
    comparisons++;
    return __real_strcmp(a, b);
}

int __wrap_memcmp(const void *a, const void *b, size_t size)
{
    comparisons++;
    return __real_memcmp(a, b, size);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

enum { FEW = 100, MANY = 10000 };
enum { ALLOCATIONS, COMPARISONS, ESTIMATES, DRIVER_CALLS, KINDS };

static const nv4_sim *sim;

static void count_work(long work[KINDS], int sign)
{
    work[ALLOCATIONS] += sign * nv4_heap_count();
    work[COMPARISONS] += sign * comparisons;
    work[ESTIMATES] += sign * nv4_toy_estimates;
    work[DRIVER_CALLS] += sign * sim->calls(NULL);
}

/* Each shape is planned cold, and then again from memory. */
static void plan_shapes(int count, long work[KINDS])
{
    nvfp4_context *context = nv4_open_context(nv4_options_for(""));
    count_work(work, -1);
    for (int i = 0; i < 2 * count; i++) {
        char problem[64];
        snprintf(problem, sizeof problem, "gemm:m=2,n=%d,k=16", MANY + i % count);
        nvfp4_plan_destroy(nv4_must_plan(context, problem));
    }
    count_work(work, 1);
    nvfp4_context_info info = nv4_info_of(context);
    cr_expect(info.compiles == (uint64_t)count && info.memory_hits == (uint64_t)count);
    nvfp4_context_destroy(context);
}

Test(scaling, ten_thousand_shapes_cost_the_same_each_as_a_hundred)
{
    static const char *const names[KINDS] = {"allocations", "comparisons", "estimates", "driver calls"};
    sim = nv4_simulate("sm_80");
    long few[KINDS] = {0}, many[KINDS] = {0};
    plan_shapes(FEW, few);
    plan_shapes(MANY, many);
    for (int kind = 0; kind < KINDS; kind++) {
        double each_of_few = (double)few[kind] / FEW, each_of_many = (double)many[kind] / MANY;
        cr_expect(each_of_few > 0 && each_of_many <= 1.05 * each_of_few, "%s for each shape: %.1f, then %.1f",
                  names[kind], each_of_few, each_of_many);
    }
}
