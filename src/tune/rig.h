/* What measuring needs on a GPU, kept from one problem to the next: a stream, memory, and the tuner's
 * own kernels. It holds the device's context current, so only the thread that made it may use it. */
#ifndef NV4_TUNE_RIG_H
#define NV4_TUNE_RIG_H

#include "base/arith.h"
#include "jit/program.h"
#include "tune/params.h"

typedef enum nv4_rig_kernel {
    NV4_RIG_FILL,
    NV4_RIG_NORMALIZE,
    NV4_RIG_PRODUCT,
    NV4_RIG_FINISH,
    NV4_RIG_COMBINE,
    NV4_RIG_QUANTIZE,
    NV4_RIG_ROUND_FP4,
    NV4_RIG_EXPAND,
    NV4_RIG_COMPARE,
    NV4_RIG_DIFFER,
    NV4_RIG_READ, /* the first of NV4_RIG_READERS; reader i loads 2^i vectors in each thread */
    NV4_RIG_READERS = 4,
    NV4_RIG_FLUSHER = NV4_RIG_READERS, /* one more reader, whose lines push all others out of L2 */
    NV4_RIG_KERNELS = NV4_RIG_READ + NV4_RIG_READERS + 1
} nv4_rig_kernel;

typedef struct nv4_buffer {
    CUdeviceptr address;
    size_t bytes;
} nv4_buffer;

typedef struct nv4_rig {
    nv4_jit *jit;
    const nv4_device *device;
    const nv4_driver *driver;
    nv4_device_scope scope;
    CUstream stream;
    nv4_program *programs[NV4_RIG_KERNELS];
    nv4_buffer arena, workspace;
    CUevent *events;
    int event_count;
} nv4_rig;

/* Fills in a zeroed spec. */
void nv4_rig_describe(int kernel, nv4_kernel_spec *spec);

nvfp4_status nv4_rig_create(nv4_jit *jit, nv4_rig **created);
void nv4_rig_destroy(nv4_rig *rig); /* NULL is fine */

/* Grows the arena or the workspace, which loses what it held. */
nvfp4_status nv4_rig_reserve(nv4_rig *rig, nv4_buffer *buffer, size_t bytes);
void nv4_rig_release(nv4_rig *rig, nv4_buffer *buffer);
nvfp4_status nv4_rig_reserve_events(nv4_rig *rig, int count);

static inline void *nv4_device_pointer(CUdeviceptr address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* `block` is the kernel's own, from tune/params.h. */
nvfp4_status nv4_rig_launch(nv4_rig *rig, nv4_rig_kernel kernel, int64_t blocks, int64_t batches, const void *block,
                            size_t size);
/* For the kernels that loop over `count` items with whatever grid they get. */
nvfp4_status nv4_rig_for_each(nv4_rig *rig, nv4_rig_kernel kernel, int64_t count, const void *block, size_t size);
nvfp4_status nv4_rig_read(nv4_rig *rig, int reader, nv4_buffer data, CUdeviceptr sink);

/* All in the stream's order. The copies return once the host's memory is free again, or filled. */
nvfp4_status nv4_rig_set(nv4_rig *rig, CUdeviceptr to, unsigned char value, size_t bytes);
nvfp4_status nv4_rig_upload(nv4_rig *rig, CUdeviceptr to, const void *from, size_t bytes);
nvfp4_status nv4_rig_download(nv4_rig *rig, void *to, CUdeviceptr from, size_t bytes);
nvfp4_status nv4_rig_wait(nv4_rig *rig);

/* A monotonic clock. */
double nv4_seconds(void);

#endif
