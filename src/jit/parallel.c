#include "jit/parallel.h"

#include "base/arith.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

enum { MAX_THREADS = 32 };

typedef struct loop {
    int count;
    void (*pass)(void *user, int index);
    void *user;
    atomic_int next;
} loop;

static void *work(void *shared)
{
    loop *l = shared;
    for (int index; (index = atomic_fetch_add(&l->next, 1)) < l->count;)
        l->pass(l->user, index);
    return NULL;
}

static int usable_cores(void)
{
    cpu_set_t cores;
    /* It fails only on a machine with more cores than the set can hold. */
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : MAX_THREADS;
}

/* They start with signals blocked, so that the host's signals go to the host's threads. */
static int start_threads(loop *l, pthread_t *threads, int wanted)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int started = 0;
    while (started < wanted && pthread_create(&threads[started], NULL, work, l) == 0)
        started++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

void nv4_parallel_for(int count, void (*pass)(void *user, int index), void *user)
{
    loop l = {.count = count, .pass = pass, .user = user};
    pthread_t threads[MAX_THREADS];
    int started = 0;
    if (count > 1)
        started = start_threads(&l, threads, (int)nv4_min(nv4_min(count, usable_cores()), MAX_THREADS) - 1);
    work(&l);
    while (started > 0)
        pthread_join(threads[--started], NULL);
}
