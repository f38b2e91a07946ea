#include "compile/signals.h"

#include "base/arith.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>

static const int guarded[] = {SIGINT, SIGTERM, SIGXFSZ};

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

static bool may_be_nvrtcs(const struct sigaction *action)
{
    void *address = NULL;
    memcpy((void *)&address, (const void *)&action->sa_handler, sizeof address);
    Dl_info origin;
    return action->sa_handler == SIG_IGN || (dladdr(address, &origin) && strstr(origin.dli_fname, "libnvrtc"));
}

void nv4_signals_restore(void)
{
    pthread_mutex_lock(&lock);
    compiles_under_way--;
    for (int i = 0; i < NV4_COUNT(guarded); i++) {
        struct sigaction now;
        sigaction(guarded[i], NULL, &now);
        /* Any other handler is one that the host installed meanwhile. */
        if (now.sa_handler == saved[i].sa_handler || may_be_nvrtcs(&now))
            sigaction(guarded[i], &saved[i], NULL);
    }
    pthread_mutex_unlock(&lock);
}
