/* GPU work runs in a child process. A kernel's fault ruins its CUDA context and a hang never returns, so the
 * parent, which never loads the driver, starts another child to carry on from the state that they share. */
#ifndef NV4_CLI_WORKER_H
#define NV4_CLI_WORKER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* Zeroed memory that children share with their parent, until the tool exits. Pages cost nothing until they are used. */
void *nv4_shared_create(size_t bytes);

/* Keep it in shared memory. */
typedef struct nv4_watchdog {
    atomic_bool interrupted;
    atomic_bool armed;
    atomic_uint step;
    _Atomic double expected_seconds;
} nv4_watchdog;

/* Starts a step on the GPU that should take about that long. A negative time ends it. */
void nv4_watchdog_arm(nv4_watchdog *watchdog, double expected_seconds);

typedef struct nv4_worker {
    nv4_watchdog *watchdog;
    double time_limit; /* seconds, on top of ten times what a step was expected to take */
    void *user;
    /* In the child. Returns its exit status. */
    int (*work)(void *user);
    /* In the parent, after a child hung or was killed. Returns whether another should start. */
    bool (*recover)(void *user, const char *why);
} nv4_worker;

/* Returns the last child's exit status. Ctrl-C sets `interrupted`, and a second one ends the child at once. */
int nv4_worker_run(const nv4_worker *worker);

/* In the child: ends it, and has another started. */
_Noreturn void nv4_worker_restart(void);

#endif
