#include "jit/parallel.h"

#include "base/arith.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>

typedef struct loop {
    int count;
    nvfp4_status (*pass)(void *user, int index);
    void *user;
    atomic_int next;
    pthread_mutex_t lock; /* of the rest */
    int failed_at;
    nvfp4_status status;
    char error[2048];
} loop;

static void *run_passes(void *shared)
{
    loop *l = shared;
    for (int index; (index = atomic_fetch_add(&l->next, 1)) < l->count;) {
        nvfp4_status status = l->pass(l->user, index);
        pthread_mutex_lock(&l->lock);
        if (status != NVFP4_OK && index < l->failed_at) {
            l->failed_at = index;
            l->status = status;
            snprintf(l->error, sizeof l->error, "%s", nvfp4_last_error());
        }
        pthread_mutex_unlock(&l->lock);
    }
    return NULL;
}

int nv4_usable_cores(void)
{
    cpu_set_t cores;
    /* It fails only on a machine with more cores than the set can hold. */
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : NV4_MAX_THREADS;
}

bool nv4_start_thread(pthread_t *thread, void *(*work)(void *user), void *user)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(thread, NULL, work, user) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

nvfp4_status nv4_parallel_for(int count, nvfp4_status (*pass)(void *user, int index), void *user)
{
    loop l = {.count = count, .pass = pass, .user = user, .lock = PTHREAD_MUTEX_INITIALIZER, .failed_at = count};
    pthread_t threads[NV4_MAX_THREADS];
    int started = 0, wanted = (int)nv4_min(nv4_min(count, nv4_usable_cores()), NV4_MAX_THREADS) - 1;
    while (started < wanted && nv4_start_thread(&threads[started], run_passes, &l))
        started++;
    run_passes(&l);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    return l.status == NVFP4_OK ? NVFP4_OK : nv4_fail(l.status, "%s", l.error);
}
