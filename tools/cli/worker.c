#include "cli/worker.h"

#include "api/internal.h"
#include "cli/output.h"

#include <errno.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EXIT_RESTART = 75, TICK_NANOSECONDS = 50000000, PATIENCE = 10 };

nvfp4_status nv4_gpu_open(const nvfp4_context_options *options, nv4_gpu *gpu)
{
    NV4_TRY(nvfp4_context_create(options, &gpu->context));
    gpu->jit = nv4_context_jit(gpu->context);
    return NVFP4_OK;
}

nvfp4_status nv4_gpu_need_rig(nv4_gpu *gpu)
{
    return gpu->rig ? NVFP4_OK : nv4_rig_create(gpu->jit, &gpu->rig);
}

void nv4_gpu_close(nv4_gpu *gpu)
{
    nv4_rig_destroy(gpu->rig);
    nvfp4_context_destroy(gpu->context);
}

void *nv4_shared_create(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return nv4_needed(memory == MAP_FAILED ? NULL : memory);
}

void nv4_watchdog_arm(nv4_watchdog *watchdog, double expected_seconds)
{
    watchdog->step++;
    watchdog->expected_seconds = expected_seconds;
}

void nv4_worker_restart(void)
{
    fflush(NULL);
    _exit(EXIT_RESTART);
}

static void note_interrupt(nv4_watchdog *watchdog, pid_t child, double *first_time)
{
    /* Wrappers such as timeout pass one signal on twice. */
    const double echo_seconds = 0.25;
    if (!atomic_exchange(&watchdog->interrupted, true)) {
        *first_time = nv4_seconds();
        nv4_say("interrupted; finished work is kept");
    } else if (nv4_seconds() - *first_time > echo_seconds) {
        kill(child, SIGKILL);
    }
}

/* Returns the wait status. Time is counted in ticks, so that being suspended is not taken for a hang. */
static int await_child(const nv4_worker *worker, pid_t child, const sigset_t *signals, bool *hung)
{
    nv4_watchdog *watchdog = worker->watchdog;
    unsigned step = watchdog->step;
    double step_seconds = 0, interrupt_time = 0;
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        double before = nv4_seconds();
        int number = sigtimedwait(signals, NULL, &(struct timespec){.tv_nsec = TICK_NANOSECONDS});
        if (number > 0 && number != SIGCHLD)
            note_interrupt(watchdog, child, &interrupt_time);
        /* Each is read once, and the step last, so that a new step's limit never meets an old one's time. */
        double expected_seconds = watchdog->expected_seconds;
        unsigned latest = watchdog->step;
        step_seconds = step == latest ? step_seconds + fmin(nv4_seconds() - before, 2e-9 * TICK_NANOSECONDS) : 0;
        step = latest;
        if (expected_seconds >= 0 && step_seconds > worker->options->time_limit + PATIENCE * expected_seconds) {
            *hung = true;
            kill(child, SIGKILL);
        }
    }
    return status;
}

static pid_t start_child(const nv4_worker *worker)
{
    pid_t parent = getpid();
    nv4_watchdog_arm(worker->watchdog, -1);
    fflush(NULL);
    pid_t child = fork();
    if (child != 0)
        return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(NV4_EXIT_FAILED);
    nv4_gpu gpu = {0};
    nvfp4_status status = nv4_gpu_open(&worker->options->context, &gpu);
    int exit_status = nv4_exit_status(status == NVFP4_OK ? worker->work(worker->work_user, &gpu) : status);
    nv4_gpu_close(&gpu);
    nv4_progress(NULL);
    exit(nv4_close_output(exit_status));
}

static int supervise(const nv4_worker *worker, const sigset_t *signals)
{
    while (!worker->watchdog->interrupted) {
        pid_t child = start_child(worker);
        if (child < 0) {
            nv4_say("cannot start a process: %s", strerror(errno));
            return NV4_EXIT_FAILED;
        }
        bool hung = false;
        int status = await_child(worker, child, signals, &hung);
        if (WIFEXITED(status) && WEXITSTATUS(status) != EXIT_RESTART)
            return WEXITSTATUS(status);
        if (WIFEXITED(status) || (worker->watchdog->interrupted && !hung))
            continue;
        char why[128];
        if (hung)
            snprintf(why, sizeof why, "it hung: no result %g s after one was due", worker->options->time_limit);
        else
            snprintf(why, sizeof why, "the process running it died: %s", strsignal(WTERMSIG(status)));
        if (!worker->recover(worker->recover_user, why)) {
            nv4_say("the work stopped: %s", why);
            return NV4_EXIT_FAILED;
        }
    }
    return NV4_EXIT_INTERRUPTED;
}

int nv4_worker_run(const nv4_worker *worker)
{
    /* The child keeps them blocked, since NVRTC installs handlers of its own while it compiles. */
    sigset_t signals, before;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &signals, &before);
    int status = supervise(worker, &signals);
    while (sigtimedwait(&signals, NULL, &(struct timespec){0}) > 0)
        continue;
    sigprocmask(SIG_SETMASK, &before, NULL);
    return status;
}
