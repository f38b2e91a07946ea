/* Mixed launches of every operation and family, over four streams and graphs. They must keep giving
 * the same bits, with no growth in host or device memory. It uses a real GPU if there is one.
 *
 *   soak [LAUNCHES]      a million by default; each run of a plan counts as one */
#include "fixture.h"

#include "cuda/driver.h"
#include "kernels/variant.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

enum { HOPPER = 90, STREAMS = 4, MAX_JOBS = 128, MAX_PASSES_BETWEEN_CHECKS = 31 };

/* The driver's queues may settle after the warm-up. Any leak for each launch is many times this. */
enum { HOST_SLACK_BYTES = 256 << 10 };

static const char *const problems[] = {
    "gemv:m=40,k=256,l=2",
    "gemm:m=5,n=48,k=512,bias=1",
    "dual:m=9,n=32,k=256,input=bf16",
    "grouped:m=3+9,n=16+40,k=128+256",
    "experts:m=7,n=32,k=128,experts=3,input=fp16",
    "moe:tokens=2,hidden=128,inter=64,experts=4,topk=2",
    "moe:tokens=1,hidden=128,inter=64,experts=4,topk=2",
    "quantize:m=5,k=128",
    "global_scale:m=5,k=128",
    "gemm:m=72,n=32,k=128,input=bf16,compute=fp8",
};

typedef struct job {
    const char *problem;
    const nv4_family *family;
    char variant[NV4_VARIANT_TEXT_CAPACITY];
    nvfp4_plan *plan;
    nv4_operands *operands[STREAMS];
    uint64_t hash;
} job;

/* A stream, with the one workspace that all its plans share. */
typedef struct lane {
    nvfp4_stream stream;
    void *workspace;
    nv4_test_graph all_jobs;
} lane;

static nvfp4_context *context;
static job jobs[MAX_JOBS];
static int job_count;
static lane lanes[STREAMS];
static size_t workspace_size;

static void survived(bool succeeded)
{
    if (!succeeded)
        nv4_test_abort("the GPU failed: %s", nv4_test_fault());
}

/* ---- Setting up ------------------------------------------------------------------------------- */

/* Each family's cheapest variant with a workspace, and its cheapest without. */
static void add_jobs(const char *text, const nv4_target *target)
{
    static nv4_recipe recipe;
    nvfp4_problem problem;
    nv4_candidate *candidates;
    int count;
    nv4_must(nv4_problem_parse(text, &problem));
    nv4_must(nv4_variant_list(&problem, target, NULL, false, &candidates, &count));
    const nv4_family *family;
    for (int f = 0; (family = nv4_family_at(f)); f++) {
        bool taken[2] = {false, false};
        for (int i = 0; i < count && !(taken[0] && taken[1]); i++) {
            if (candidates[i].variant.family != family)
                continue;
            nv4_recipe_prepare(&problem, target, &candidates[i].variant, &recipe);
            if (taken[recipe.workspace_bytes > 0])
                continue;
            taken[recipe.workspace_bytes > 0] = true;
            if (job_count == MAX_JOBS)
                nv4_test_abort("more than %d jobs", MAX_JOBS);
            jobs[job_count].problem = text;
            jobs[job_count].family = family;
            nv4_variant_format(&candidates[i].variant, jobs[job_count++].variant);
        }
    }
    free(candidates);
}

static void plan_job(void *user, int64_t index)
{
    (void)user;
    job *planned = &jobs[index];
    nv4_must(nv4_try_plan(context, planned->problem, planned->variant, NVFP4_EFFORT_ESTIMATE, &planned->plan));
}

/* The bits to keep giving are first held to the reference. */
static void prepare_job(job *prepared)
{
    for (int s = 0; s < STREAMS; s++)
        prepared->operands[s] = nv4_ready_operands(context, prepared->plan, 0);
    prepared->operands[0]->problem.compute = prepared->family->compute;
    nv4_must(nv4_operands_run(prepared->operands[0], prepared->plan, NULL));
    if (!nv4_output_is_right(prepared->operands[0], NULL))
        nv4_test_abort("%s with %s is wrong", prepared->problem, prepared->variant);
    prepared->hash = nv4_operands_output_hash(prepared->operands[0]);
    survived(nv4_operands_poison(prepared->operands[0]));
    if (nvfp4_plan_workspace_size(prepared->plan) > workspace_size)
        workspace_size = nvfp4_plan_workspace_size(prepared->plan);
}

static void launch(const job *launched, int s)
{
    nv4_operands operands = *launched->operands[s];
    operands.device.workspace = lanes[s].workspace;
    operands.workspace_size = workspace_size;
    nv4_must(nv4_operands_run(&operands, launched->plan, lanes[s].stream));
}

static void open_lane(int s)
{
    lanes[s].stream = nv4_test_stream_create();
    lanes[s].workspace = nv4_test_alloc(workspace_size);
    survived(nv4_test_fill(lanes[s].workspace, 0xFF, workspace_size));
    nv4_must(nvfp4_workspace_init(context, lanes[s].workspace, workspace_size, lanes[s].stream));
    nv4_test_capture_begin(lanes[s].stream);
    for (int j = 0; j < job_count; j++)
        launch(&jobs[j], s);
    lanes[s].all_jobs = nv4_test_capture_end(lanes[s].stream, NULL);
}

/* Hopper, where there is one, runs every proven family. */
static const nv4_test_device *choose_device(void)
{
    for (int i = 0; i < nv4_test_device_count(); i++)
        if (nv4_test_device_at(i)->target.arch == HOPPER)
            return nv4_test_device_at(i);
    return nv4_test_device_at(0);
}

static void set_up(const nv4_test_device *device)
{
    nv4_test_use(device);
    context = nv4_test_context(device, NULL, NVFP4_COMPILER_AUTO);
    for (int i = 0; i < NV4_COUNT(problems); i++)
        add_jobs(problems[i], &device->target);
    nv4_test_parallel(job_count, plan_job, NULL);
    for (int j = 0; j < job_count; j++)
        prepare_job(&jobs[j]);
    for (int s = 0; s < STREAMS; s++)
        open_lane(s);
}

static void tear_down(void)
{
    for (int s = 0; s < STREAMS; s++) {
        nv4_test_graph_destroy(lanes[s].all_jobs);
        nv4_test_free(lanes[s].workspace);
        nv4_test_stream_destroy(lanes[s].stream);
        for (int j = 0; j < job_count; j++)
            nv4_operands_destroy(jobs[j].operands[s]);
    }
    for (int j = 0; j < job_count; j++)
        nvfp4_plan_destroy(jobs[j].plan);
}

/* ---- Soaking ---------------------------------------------------------------------------------- */

/* Every job once on every stream: two streams replay their graphs, and two launch in a new order. */
static void run_pass(void)
{
    static uint64_t random_state;
    static int turn;
    int order[MAX_JOBS] = {0};
    for (int j = 0; j < job_count; j++) {
        int other = (int)nv4_random_below(&random_state, j + 1);
        order[j] = order[other];
        order[other] = j;
    }
    turn = (turn + 1) % STREAMS;
    survived(nv4_test_graph_launch(lanes[turn].all_jobs, lanes[turn].stream));
    survived(nv4_test_graph_launch(lanes[turn ^ 1].all_jobs, lanes[turn ^ 1].stream));
    for (int j = 0; j < job_count; j++) {
        launch(&jobs[order[j]], turn ^ 2);
        launch(&jobs[order[job_count - 1 - j]], turn ^ 3);
    }
}

static void run_and_check(int64_t passes)
{
    for (int64_t pass = 0; pass < passes; pass++)
        run_pass();
    for (int s = 0; s < STREAMS; s++) {
        survived(nv4_test_synchronize(lanes[s].stream));
        for (const job *checked = jobs; checked < jobs + job_count; checked++) {
            survived(nv4_operands_download(checked->operands[s]));
            if (nv4_operands_output_hash(checked->operands[s]) != checked->hash)
                nv4_test_abort("%s with %s gave other bits on stream %d", checked->problem, checked->variant, s);
            survived(nv4_operands_poison(checked->operands[s]));
        }
    }
}

typedef struct memory {
    int64_t host, device;
} memory;

static memory memory_in_use(void)
{
    const nv4_driver *driver;
    size_t free_bytes, total_bytes;
    nv4_must(nv4_driver_get(&driver));
    nv4_must(NV4_CU(driver, cuMemGetInfo, &free_bytes, &total_bytes));
    struct mallinfo2 heap = mallinfo2();
    return (memory){(int64_t)(heap.uordblks + heap.hblkhd), (int64_t)(total_bytes - free_bytes)};
}

static void check_families(const nv4_test_device *device)
{
    printf("plans of each family, on %s:", device->name);
    const nv4_family *family;
    for (int f = 0; (family = nv4_family_at(f)); f++) {
        int plans = 0;
        for (int j = 0; j < job_count; j++)
            plans += jobs[j].family == family;
        if (plans == 0 && !family->unproven && device->target.arch == HOPPER)
            nv4_test_abort("no problem of the soak suits family %s; add one", family->name);
        printf("%s %s %d", f ? "," : "", family->name, plans);
    }
    printf("\n");
}

int main(int argc, char **argv)
{
    char *end = NULL;
    int64_t launches = argc > 1 ? strtoll(argv[1], &end, 10) : 1000000;
    if (argc > 2 || launches < 1 || launches > INT64_MAX / 2 || (end && *end)) {
        fprintf(stderr, "usage: soak [LAUNCHES]\n");
        return 2;
    }
    const nv4_test_device *device = choose_device();
    set_up(device);
    check_families(device);
    int64_t each_pass = (int64_t)job_count * STREAMS;
    int64_t passes = nv4_ceil_div(launches, each_pass);
    /* The most is odd, so that checks fall on graphs and plain launches of each stream in turn. */
    int64_t between_checks = nv4_min(passes, MAX_PASSES_BETWEEN_CHECKS);
    run_and_check(between_checks);

    memory before = memory_in_use();
    for (int64_t left = passes; left > 0; left -= between_checks)
        run_and_check(nv4_min(left, between_checks));
    memory after = memory_in_use();

    printf("%" PRId64 " launches of %d plans, on %d streams and in graphs, gave the same bits\n", passes * each_pass,
           job_count, STREAMS);
    printf("host memory grew by %" PRId64 " bytes, and device memory by %" PRId64 "\n", after.host - before.host,
           after.device - before.device);
    tear_down();
    return after.host - before.host <= HOST_SLACK_BYTES && after.device <= before.device ? 0 : 1;
}
