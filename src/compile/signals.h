/* Some releases of NVRTC swap in their own handlers for a moment, and put the host's back without
 * their flags. Compiles that overlap can even leave NVRTC's in place. */
#ifndef NV4_COMPILE_SIGNALS_H
#define NV4_COMPILE_SIGNALS_H

/* Call the pair around each compile, from any number of threads. */
void nv4_signals_save(void);
void nv4_signals_restore(void);

#endif
