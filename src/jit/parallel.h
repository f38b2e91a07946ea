/* A loop whose passes run on every core that the process may use. */
#ifndef NV4_JIT_PARALLEL_H
#define NV4_JIT_PARALLEL_H

/* Passes start in order. The calling thread takes part, so it works even if no thread can start. */
void nv4_parallel_for(int count, void (*pass)(void *user, int index), void *user);

#endif
