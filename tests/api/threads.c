/* Sixteen threads plan and run on one context. A plain program, because Criterion cannot start under TSan. */
#include "fixture.h"

#include <pthread.h>
#include <stdio.h>

enum { THREADS = 16 };

static const char *const problems[] = {"gemv:m=8,k=64", "gemm:m=1..9,n=16,k=32,input=bf16", "quantize:m=2,k=32"};

static nvfp4_context *context;
static nvfp4_plan *shared_plan;
static pthread_barrier_t start;

static void run_and_check(const nvfp4_plan *plan, nvfp4_stream stream)
{
    nv4_operands *operands = nv4_ready_operands(context, plan, 0);
    nv4_must(nv4_operands_run(operands, plan, stream));
    if (!nv4_output_is_right(operands, stream))
        nv4_test_abort("a thread's output is wrong");
    nv4_operands_destroy(operands);
}

static void *work(void *argument)
{
    int number = *(const int *)argument;
    nv4_test_use(nv4_test_device_at(0));
    nvfp4_stream stream = nv4_test_stream_create();
    pthread_barrier_wait(&start);
    for (int i = 0; i < NV4_COUNT(problems); i++) {
        nvfp4_plan *plan = nv4_must_plan(context, problems[(number + i) % NV4_COUNT(problems)]);
        run_and_check(plan, stream);
        nvfp4_plan_destroy(plan);
    }
    run_and_check(shared_plan, stream);
    nv4_test_stream_destroy(stream);

    char bad[32];
    snprintf(bad, sizeof bad, "gemv:m=1,k=%d", 16 * number + 101);
    nvfp4_plan *plan;
    nv4_try_plan(context, bad, NULL, NVFP4_EFFORT_DEFAULT, &plan);
    pthread_barrier_wait(&start);
    if (!strstr(nvfp4_last_error(), strstr(bad, "k=")))
        nv4_test_abort("thread %d has another's error: %s", number, nvfp4_last_error());
    return NULL;
}

static long compiles_by_one_thread(const nv4_sim *sim)
{
    nvfp4_context *alone = nv4_open_context(nv4_options_for(""));
    long before = sim->compiles();
    for (int i = 0; i < NV4_COUNT(problems); i++)
        nvfp4_plan_destroy(nv4_must_plan(alone, problems[i]));
    nvfp4_context_destroy(alone);
    return sim->compiles() - before;
}

int main(void)
{
    const nv4_sim *sim = nv4_simulate("sm_90a");
    long expected = compiles_by_one_thread(sim);
    context = nv4_open_context(nv4_options_for(nv4_test_folder()));
    shared_plan = nv4_must_plan(context, "gemv:m=5,k=32");
    long before = sim->compiles();

    pthread_t threads[THREADS];
    int numbers[THREADS];
    pthread_barrier_init(&start, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) {
        numbers[i] = i;
        if (pthread_create(&threads[i], NULL, work, &numbers[i]) != 0)
            nv4_test_abort("cannot start thread %d", i);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&start);

    long compiles = sim->compiles() - before;
    nvfp4_plan_destroy(shared_plan);
    nvfp4_context_destroy(context);
    printf("%d threads compiled %ld kernels; one thread compiles %ld\n", THREADS, compiles, expected);
    return compiles == expected && sim->usage().modules == 0 ? 0 : 1;
}
