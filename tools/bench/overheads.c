#include "bench/overheads.h"

#include "api/internal.h"
#include "api/plan.h"
#include "cli/output.h"
#include "tune/timing.h"

#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH = 32, MAX_LAUNCHES = 16, OPEN_FOLDERS = 8 };

/* ---- Planning --------------------------------------------------------------------------------- */

static nvfp4_status time_plan(const nv4_options *options, const char *folder, const nvfp4_problem *problem,
                              double *milliseconds)
{
    nvfp4_context_options context_options = options->context;
    context_options.cache_dir = folder;
    nvfp4_context *context;
    NV4_TRY(nvfp4_context_create(&context_options, &context));
    nvfp4_plan *plan = NULL;
    double start = nv4_seconds();
    nvfp4_status status = nvfp4_plan_create(context, problem, NV4_PLAN_OPTIONS(.variant = options->pins[0]), &plan);
    *milliseconds = 1e3 * (nv4_seconds() - start);
    nvfp4_plan_destroy(plan);
    nvfp4_context_destroy(context);
    return status;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

nvfp4_status nv4_measure_planning(const nv4_options *options, const nvfp4_problem *problem, nv4_overheads *overheads)
{
    const char *temporary = getenv("TMPDIR");
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/nvfp4-bench-XXXXXX", temporary && *temporary ? temporary : "/tmp");
    if (!mkdtemp(folder))
        return nv4_fail(NVFP4_ERROR_IO, "cannot make %s: %s; set TMPDIR to a writable folder", folder, strerror(errno));
    nvfp4_status status = time_plan(options, folder, problem, &overheads->cold_plan_ms);
    if (status == NVFP4_OK)
        status = time_plan(options, folder, problem, &overheads->warm_plan_ms);
    nftw(folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    return status;
}

/* ---- Running ---------------------------------------------------------------------------------- */

typedef struct recorder {
    nv4_launcher base;
    const nv4_program *program;
    int count;
    nv4_launch launches[MAX_LAUNCHES];
} recorder;

static nvfp4_status record_launch(const nv4_launcher *self, const nv4_launch *launch)
{
    recorder *r = (recorder *)self;
    if (r->count == MAX_LAUNCHES)
        return nv4_fail(NVFP4_ERROR_UNSUPPORTED, "--overheads takes calls of up to %d launches", MAX_LAUNCHES);
    size_t bytes = (size_t)nv4_program_recipe(r->program)->kernels[launch->kernel].param_bytes;
    nv4_launch *copy = &r->launches[r->count++];
    *copy = *launch;
    copy->params = memcpy(nv4_needed(malloc(bytes)), launch->params, bytes);
    return NVFP4_OK;
}

static nvfp4_status encode(const nv4_launcher *self, const nv4_tensor_view *view, nv4_tensor_map *map)
{
    return nv4_program_encode(((const recorder *)self)->program, view, map);
}

/* Batches are short and start on an idle GPU, so that no call waits for room in the driver's queue. */
static nvfp4_status take_turns(nv4_rig *rig, const nv4_public_call *run, const recorder *r, nv4_overheads *overheads)
{
    double run_us[NV4_FULL_REPLAYS], launches_us[NV4_FULL_REPLAYS];
    for (int round = 0; round < NV4_FULL_REPLAYS; round++) {
        NV4_TRY(nv4_rig_wait(rig));
        double start = nv4_seconds();
        for (int call = 0; call < BATCH; call++)
            NV4_TRY(nv4_public_call_run(run));
        run_us[round] = 1e6 * (nv4_seconds() - start) / BATCH;

        NV4_TRY(nv4_rig_wait(rig));
        start = nv4_seconds();
        for (int call = 0; call < BATCH; call++)
            for (int i = 0; i < r->count; i++)
                NV4_TRY(nv4_program_launch(r->program, &r->launches[i], rig->stream));
        launches_us[round] = 1e6 * (nv4_seconds() - start) / BATCH;
    }
    overheads->run_us = nv4_median(run_us, NV4_FULL_REPLAYS);
    overheads->launches_us = nv4_median(launches_us, NV4_FULL_REPLAYS);
    return nv4_rig_wait(rig);
}

nvfp4_status nv4_measure_host_time(nv4_rig *rig, const nv4_public_call *run, int choice, nv4_overheads *overheads)
{
    recorder r = {{record_launch, encode}, run->plan->buckets[choice].program, .count = 0};
    const nv4_recipe *recipe = nv4_program_recipe(r.program);
    nvfp4_status status = recipe->variant.family->run(recipe, run->call, &r.base);
    if (status == NVFP4_OK)
        status = take_turns(rig, run, &r, overheads);
    for (int i = 0; i < r.count; i++)
        free((void *)r.launches[i].params);
    return status;
}
