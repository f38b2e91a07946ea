/* Controls the simulated GPU from a test. Link with the meson dependency `sim_dep`; see docs/simulator.md.
 *
 * Whole programs need none of this: put the build's tests/sim folder on LD_LIBRARY_PATH. They can set
 *   NVFP4_SIM_DEVICES  "sm_90a" by default; "sm_90a,sm_80:8" is two devices, the second with 8 SMs; "none" is no device
 *                      A device's name is "Simulated sm_80 (8 SMs)"
 *   NVFP4_SIM_SMS      the SMs of a device that states no count; 4 by default
 *   NVFP4_SIM_SEED     another order of warps
 *   NVFP4_SIM_QUIET    set to keep faults off stderr
 *
 * A kernel runs to its end inside the launch call. As on a real GPU, the launch of a kernel that faults succeeds, and
 * later synchronisations, copies and launches in that context fail, until clear_fault. */
#ifndef NV4_SIM_H
#define NV4_SIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Returns a replacement for a module's PTX, from malloc, or NULL to keep it. */
typedef char *nv4_sim_rewrite(const char *ptx, void *user);
/* Registers are not allocated, so a kernel reports local memory only if its PTX has this comment. */
#define NV4_SIM_SPILLS "// spills\n"

typedef struct nv4_sim_usage {
    long allocations, modules, streams, events, graphs, contexts; /* live now; a retained primary context is one */
    size_t allocated_bytes;
    long launches; /* kernels executed so far, those of graphs included */
} nv4_sim_usage;

typedef struct nv4_sim {
    /* As NVFP4_SIM_DEVICES. False if the list is malformed or a context is live. */
    bool (*set_devices)(const char *list);

    /* The latest fault or refused module, or "". The text is valid until this thread's next call. */
    const char *(*fault)(void);
    void (*clear_fault)(void);
    void (*set_quiet)(bool quiet);

    /* Makes one driver call fail: the nth from now, counted from 1, of those called `name` ("cuMemAlloc", with no _v2),
     * or of any name if NULL. 0 cancels. A call that releases something (free, unload, destroy, pop) still does so. */
    void (*fail_call)(const char *name, long nth);
    /* The name of the call that fail_call hit, or NULL if it has not been reached. */
    const char *(*failed_call)(void);

    /* Driver calls so far with this name, or with any name if NULL. */
    long (*calls)(const char *name);
    void (*reset_calls)(void);

    nv4_sim_usage (*usage)(void);
    /* From now on, each device has this much memory free. */
    void (*set_free_memory)(size_t bytes);
    /* Applies to modules loaded from now on. NULL removes the hook. */
    void (*set_rewrite)(nv4_sim_rewrite *rewrite, void *user);
    void (*set_seed)(uint64_t seed);

    /* Compiles so far by the stand-ins for nvJitLink and NVRTC. */
    long (*compiles)(void);
    /* What cuDriverGetVersion gives; 13000 by default. */
    void (*set_driver_version)(int version);
} nv4_sim;

/* Loads the simulated driver and compilers, so that a later dlopen of "libcuda.so.1", "libnvJitLink.so.13" or
 * "libnvrtc.so.13" finds them. Call it before anything loads the real ones. They are looked for in $NVFP4_SIM_DIR, then
 * in `sim` beside the executable or beside its folder. Returns NULL, after printing why, if they cannot be loaded. */
const nv4_sim *nv4_sim_load(void);

/* The folder that holds the three libraries, for a child's LD_LIBRARY_PATH. NULL if there is none. */
const char *nv4_sim_folder(void);

#endif
