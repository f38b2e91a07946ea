/* The devices that tests run on: the first real GPU if there is one, and simulated ones otherwise.
 * Link with the meson dependency `support_dep`, and give test() `depends: sim_libraries`.
 *
 *   NVFP4_TEST_DEVICES  simulated devices to use whatever the machine has: "sm_80,sm_90a"
 *   NVFP4_REQUIRE_GPU   1 makes a missing GPU a failure
 *   NVFP4_TEST_CACHE    a cache folder for nv4_test_context to share between processes
 *
 * Nothing here needs Criterion. When the set-up itself fails, it prints why and aborts. */
#ifndef NV4_SUPPORT_DEVICE_H
#define NV4_SUPPORT_DEVICE_H

#include "kernels/target.h"
#include "sim/sim.h"

typedef struct nv4_test_device {
    int ordinal;
    bool simulated;
    char name[96];     /* "simulated sm_80", "NVIDIA H100 80GB HBM3" */
    nv4_target target; /* with the device's own SM count */
} nv4_test_device;

/* The first call of any function below chooses the devices, loads their driver and says which they
 * are. Make it before the library loads a driver or a compiler. */
int nv4_test_device_count(void);
const nv4_test_device *nv4_test_device_at(int index);
/* The simulator's controls, or NULL on a real GPU. */
const nv4_sim *nv4_test_sim(void);

/* A context that lives as long as the process, one for each set of arguments. features may be NULL.
 * Its cache is in memory, or NVFP4_TEST_CACHE on a real GPU. */
nvfp4_context *nv4_test_context(const nv4_test_device *device, const char *features, nvfp4_compiler compiler);

/* Makes the device's primary CUDA context current on this thread, for the calls below. */
void nv4_test_use(const nv4_test_device *device);

/* Exactly `bytes`, aligned to 256. */
void *nv4_test_alloc(size_t bytes);
void nv4_test_free(void *pointer);

/* Those that return bool give false after a kernel's fault, and nv4_test_fault says why. Copies wait
 * until they are done, but not for a stream. */
bool nv4_test_upload(void *device, const void *host, size_t bytes);
bool nv4_test_download(void *host, const void *device, size_t bytes);
bool nv4_test_fill(void *device, int byte, size_t bytes);
const char *nv4_test_fault(void);

nvfp4_stream nv4_test_stream_create(void);
void nv4_test_stream_destroy(nvfp4_stream stream);
bool nv4_test_synchronize(nvfp4_stream stream);

typedef struct CUgraphExec_st *nv4_test_graph;
void nv4_test_capture_begin(nvfp4_stream stream);
/* `launches` may be NULL. */
nv4_test_graph nv4_test_capture_end(nvfp4_stream stream, int *launches);
bool nv4_test_graph_launch(nv4_test_graph graph, nvfp4_stream stream);
void nv4_test_graph_destroy(nv4_test_graph graph);

#endif
