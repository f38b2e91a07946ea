#include "jit/parallel.h"
#include "jit/state.h"

#include <stdio.h>
#include <stdlib.h>

/* One kernel of one request. */
typedef struct job {
    nv4_program_request *request;
    int kernel;
    nvfp4_status status;
    char error[2048];
} job;

typedef struct batch {
    job *jobs;
    nv4_load_mode mode;
    bool (*stop)(void *user);
    void *user;
    atomic_bool stopped;
} batch;

static void run_job(void *shared, int index)
{
    batch *b = shared;
    job *j = &b->jobs[index];
    nv4_program *program = j->request->program;
    if (atomic_load(&b->stopped) || (b->stop && b->stop(b->user))) {
        atomic_store(&b->stopped, true);
        j->status = nv4_fail(NVFP4_ERROR_INTERRUPTED, "stopped before the kernel was compiled");
    } else {
        j->status = nv4_kernel_acquire(program->jit, &program->recipe.kernels[j->kernel], &program->recipe.target,
                                       b->mode, &program->uses[j->kernel]);
    }
    if (j->status != NVFP4_OK)
        snprintf(j->error, sizeof j->error, "%s", nvfp4_last_error());
}

static void fail_request(nv4_program_request *request, nvfp4_status status, const char *error)
{
    if (request->status != NVFP4_OK)
        return;
    nv4_program_destroy(request->program);
    request->program = NULL;
    request->status = status;
    snprintf(request->error, sizeof request->error, "%.*s", (int)sizeof request->error - 1, error);
}

/* NULL if memory ran out. */
static job *list_jobs(nv4_jit *jit, nv4_program_request *requests, int count, int *job_count)
{
    bool has_memory = true;
    *job_count = 0;
    for (int i = 0; i < count; i++) {
        nv4_program *program = calloc(1, sizeof *program);
        requests[i] = (nv4_program_request){.recipe = requests[i].recipe, .program = program};
        *job_count += requests[i].recipe->kernel_count;
        if (program) {
            program->jit = jit;
            program->recipe = *requests[i].recipe;
        } else {
            has_memory = false;
        }
    }
    job *jobs = has_memory ? calloc((size_t)*job_count + 1, sizeof *jobs) : NULL;
    job *next = jobs;
    for (int i = 0; jobs && i < count; i++)
        for (int kernel = 0; kernel < requests[i].recipe->kernel_count; kernel++, next++) {
            next->request = &requests[i];
            next->kernel = kernel;
        }
    return jobs;
}

nvfp4_status nv4_program_create_many(nv4_jit *jit, nv4_program_request *requests, int count, nv4_load_mode mode,
                                     bool (*stop)(void *user), void *user)
{
    int job_count = 0;
    batch b = {.jobs = list_jobs(jit, requests, count, &job_count), .mode = mode, .stop = stop, .user = user};
    if (!b.jobs) {
        nvfp4_status status = nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for %d kernels", job_count);
        for (int i = 0; i < count; i++)
            fail_request(&requests[i], status, nvfp4_last_error());
        return status;
    }

    if (mode == NV4_LOAD_CACHE_ONLY) {
        for (int i = 0; i < job_count; i++)
            run_job(&b, i);
    } else {
        nv4_parallel_for(job_count, run_job, &b);
    }

    nvfp4_status status = NVFP4_OK;
    for (const job *j = b.jobs; j < b.jobs + job_count; j++) {
        if (j->status == NVFP4_OK)
            continue;
        fail_request(j->request, j->status, j->error);
        if (status == NVFP4_OK)
            status = nv4_fail(j->status, "%s", j->error);
    }
    free(b.jobs);
    return status;
}

nvfp4_status nv4_program_create(nv4_jit *jit, const nv4_recipe *recipe, nv4_load_mode mode, nv4_program **program)
{
    nv4_program_request request = {.recipe = recipe};
    nvfp4_status status = nv4_program_create_many(jit, &request, 1, mode, NULL, NULL);
    *program = request.program;
    return status;
}

void nv4_program_keep(nv4_program *program)
{
    for (int i = 0; i < program->recipe.kernel_count; i++)
        nv4_kernel_keep(program->jit, &program->uses[i]);
}

void nv4_program_destroy(nv4_program *program)
{
    if (!program)
        return;
    for (int i = 0; i < NV4_MAX_KERNELS; i++)
        if (program->uses[i].kernel)
            nv4_kernel_release(program->jit, program->uses[i].kernel);
    free(program);
}

const nv4_recipe *nv4_program_recipe(const nv4_program *program)
{
    return &program->recipe;
}

CUfunction nv4_program_function(const nv4_program *program, int kernel)
{
    return program->uses[kernel].kernel->function;
}

int nv4_program_attribute(const nv4_program *program, CUfunction_attribute attribute)
{
    int most = 0;
    for (int i = 0; i < program->recipe.kernel_count; i++) {
        int value = 0;
        program->jit->device.driver->cuFuncGetAttribute(&value, attribute, nv4_program_function(program, i));
        most = value > most ? value : most;
    }
    return most;
}

bool nv4_program_is_cramped(const nv4_program *program)
{
    for (int i = 0; i < program->recipe.kernel_count; i++)
        if (program->uses[i].kernel->is_cramped)
            return true;
    return false;
}
