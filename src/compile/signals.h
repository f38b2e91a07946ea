/* Some releases of NVRTC swap in their own SIGINT and SIGTERM handlers, and put the host's back
 * without their flags. Compiles that overlap can even leave NVRTC's in place. */
#ifndef NV4_COMPILE_SIGNALS_H
#define NV4_COMPILE_SIGNALS_H

/* Call the pair around each compile, from any number of threads. `compiler_base` is where the
 * compiler's library is mapped. */
void nv4_signals_save(void);
void nv4_signals_restore(const void *compiler_base);

#endif
