/* GPU work runs in a child process. A kernel's fault ruins its CUDA context and a hang never returns, so the
 * parent, which never loads the driver, starts another child to carry on from the state that they share. */
#ifndef NV4_CLI_WORKER_H
#define NV4_CLI_WORKER_H

#include "cli/options.h"
#include "tune/rig.h"

#include <stdatomic.h>

/* A context, and the rig that measures with it. Start from {0}, and close it after a failure too. */
typedef struct nv4_gpu {
    nvfp4_context *context;
    nv4_jit *jit;
    nv4_rig *rig; /* NULL until it is first needed */
} nv4_gpu;

nvfp4_status nv4_gpu_open(const nvfp4_context_options *options, nv4_gpu *gpu);
nvfp4_status nv4_gpu_need_rig(nv4_gpu *gpu);
void nv4_gpu_close(nv4_gpu *gpu);

/* Zeroed memory that children share with their parent, until the tool exits. Pages cost nothing until they are used. */
void *nv4_shared_create(size_t bytes);

/* Keep it in shared memory. */
typedef struct nv4_watchdog {
    atomic_bool interrupted;
    atomic_uint step;
    _Atomic double expected_seconds;
} nv4_watchdog;

/* Starts a step on the GPU that should take about that long. A negative time ends it. */
void nv4_watchdog_arm(nv4_watchdog *watchdog, double expected_seconds);

typedef struct nv4_worker {
    nv4_watchdog *watchdog;
    const nv4_options *options; /* its time limit is on top of ten times what a step was expected to take */
    /* In the child, with the options' context open. */
    nvfp4_status (*work)(void *user, nv4_gpu *gpu);
    void *work_user;
    /* In the parent, after a child hung or was killed. Returns whether another should start. */
    bool (*recover)(void *user, const char *why);
    void *recover_user;
} nv4_worker;

/* Returns the last child's exit status. Ctrl-C sets `interrupted`, and a second one ends the child at once. */
int nv4_worker_run(const nv4_worker *worker);

/* In the child: ends it, and has another started. */
_Noreturn void nv4_worker_restart(void);

#endif
