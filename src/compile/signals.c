#include "compile/signals.h"

#include "base/arith.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>

static const int guarded[] = {SIGINT, SIGTERM};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int compiles_under_way;
static struct sigaction saved[NV4_COUNT(guarded)];

void nv4_signals_save(void)
{
    pthread_mutex_lock(&lock);
    if (compiles_under_way++ == 0)
        for (int i = 0; i < NV4_COUNT(guarded); i++)
            sigaction(guarded[i], NULL, &saved[i]);
    pthread_mutex_unlock(&lock);
}

static bool belongs_to(const struct sigaction *action, const void *base)
{
    void *address = NULL;
    memcpy((void *)&address, (const void *)&action->sa_handler, sizeof address);
    Dl_info origin;
    return dladdr(address, &origin) && origin.dli_fbase == base;
}

void nv4_signals_restore(const void *compiler_base)
{
    pthread_mutex_lock(&lock);
    for (int i = 0; i < NV4_COUNT(guarded); i++) {
        struct sigaction now;
        sigaction(guarded[i], NULL, &now);
        if (now.sa_handler == saved[i].sa_handler || belongs_to(&now, compiler_base))
            sigaction(guarded[i], &saved[i], NULL);
        else
            saved[i] = now; /* the host installed another meanwhile */
    }
    compiles_under_way--;
    pthread_mutex_unlock(&lock);
}
