/* Work on every core that the process may use. */
#ifndef NV4_JIT_PARALLEL_H
#define NV4_JIT_PARALLEL_H

#include "base/error.h"

#include <pthread.h>
#include <stdbool.h>

enum { NV4_MAX_THREADS = 32 };

int nv4_usable_cores(void);
/* It starts with signals blocked, so that the host's signals go to the host's threads. */
bool nv4_start_thread(pthread_t *thread, void *(*work)(void *user), void *user);

/* Passes start in order, and all run. The calling thread takes part, so it works even if no thread can start. Returns
 * the failure of the lowest index, with its message. */
nvfp4_status nv4_parallel_for(int count, nvfp4_status (*pass)(void *user, int index), void *user);

#endif
