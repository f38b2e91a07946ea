#include "tune/builders.h"

#include "jit/parallel.h"
#include "tune/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { NICENESS = 5, TAKE_NANOSECONDS = 20000000, SECOND_NANOSECONDS = 1000000000 };

struct nv4_builders {
    nv4_jit *jit;
    pthread_mutex_t lock;
    pthread_cond_t submitted, finished;
    nv4_build *waiting, *done;
    bool closing;
    int width, thread_count;
    pthread_t threads[NV4_MAX_THREADS];
};

static void push(nv4_build **queue, nv4_build *build)
{
    while (*queue)
        queue = &(*queue)->next;
    build->next = NULL;
    *queue = build;
}

static nv4_build *pop(nv4_build **queue)
{
    nv4_build *build = *queue;
    if (build)
        *queue = build->next;
    return build;
}

static void free_all(nv4_build **queue)
{
    for (nv4_build *build; (build = pop(queue));) {
        nv4_program_destroy(build->program);
        free(build);
    }
}

void nv4_build_run(nv4_jit *jit, nv4_build *build)
{
    double start = nv4_seconds();
    build->status = nv4_program_create(jit, &build->recipe, NV4_LOAD_TRIAL, &build->program);
    build->seconds = nv4_seconds() - start;
    if (build->status != NVFP4_OK)
        snprintf(build->error, sizeof build->error, "%s", nvfp4_last_error());
}

static void *work(void *user)
{
    nv4_builders *builders = user;
    /* On Linux this is the thread's alone. The timing thread must never wait for a core. */
    id_t thread = (id_t)syscall(SYS_gettid);
    setpriority(PRIO_PROCESS, thread, getpriority(PRIO_PROCESS, thread) + NICENESS);

    pthread_mutex_lock(&builders->lock);
    while (!builders->closing) {
        nv4_build *build = pop(&builders->waiting);
        if (!build) {
            pthread_cond_wait(&builders->submitted, &builders->lock);
            continue;
        }
        pthread_mutex_unlock(&builders->lock);
        nv4_build_run(builders->jit, build);
        pthread_mutex_lock(&builders->lock);
        push(&builders->done, build);
        pthread_cond_signal(&builders->finished);
    }
    pthread_mutex_unlock(&builders->lock);
    return NULL;
}

nvfp4_status nv4_builders_create(nv4_jit *jit, nv4_builders **created)
{
    nv4_builders *builders = calloc(1, sizeof *builders);
    if (!builders)
        return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for the tuner's threads");
    builders->width = (int)nv4_min(nv4_max(nv4_usable_cores() - 1, 1), NV4_MAX_THREADS);
    builders->jit = jit;
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_mutex_init(&builders->lock, NULL);
    pthread_cond_init(&builders->submitted, NULL);
    pthread_cond_init(&builders->finished, &monotonic);
    pthread_condattr_destroy(&monotonic);
    *created = builders;
    return NVFP4_OK;
}

void nv4_builders_destroy(nv4_builders *builders)
{
    if (!builders)
        return;
    pthread_mutex_lock(&builders->lock);
    builders->closing = true;
    pthread_cond_broadcast(&builders->submitted);
    pthread_mutex_unlock(&builders->lock);
    for (int i = 0; i < builders->thread_count; i++)
        pthread_join(builders->threads[i], NULL);
    free_all(&builders->waiting);
    free_all(&builders->done);
    pthread_cond_destroy(&builders->submitted);
    pthread_cond_destroy(&builders->finished);
    pthread_mutex_destroy(&builders->lock);
    free(builders);
}

int nv4_builders_width(const nv4_builders *builders)
{
    return builders->width;
}

void nv4_builders_submit(nv4_builders *builders, nv4_build *build)
{
    if (builders->thread_count < builders->width)
        builders->thread_count += nv4_start_thread(&builders->threads[builders->thread_count], work, builders);
    bool alone = builders->thread_count == 0;
    if (alone)
        nv4_build_run(builders->jit, build);
    pthread_mutex_lock(&builders->lock);
    push(alone ? &builders->done : &builders->waiting, build);
    pthread_cond_signal(&builders->submitted);
    pthread_mutex_unlock(&builders->lock);
}

nv4_build *nv4_builders_take(nv4_builders *builders)
{
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_nsec += TAKE_NANOSECONDS;
    until.tv_sec += until.tv_nsec / SECOND_NANOSECONDS;
    until.tv_nsec %= SECOND_NANOSECONDS;
    pthread_mutex_lock(&builders->lock);
    while (!builders->done && pthread_cond_timedwait(&builders->finished, &builders->lock, &until) == 0)
        continue;
    nv4_build *build = pop(&builders->done);
    pthread_mutex_unlock(&builders->lock);
    return build;
}

void nv4_builders_cancel(nv4_builders *builders)
{
    pthread_mutex_lock(&builders->lock);
    free_all(&builders->waiting);
    pthread_mutex_unlock(&builders->lock);
}
