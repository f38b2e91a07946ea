/* What the driver asks of the machine. */
#ifndef SIM_MACHINE_LAUNCH_H
#define SIM_MACHINE_LAUNCH_H

#include "machine/memory.h"
#include "ptx/program.h"

typedef enum outcome {
    FINISHED,
    BAD_ADDRESS,
    MISALIGNED,
    BAD_INSTRUCTION,
    HAZARD, /* a race, a missing wait or unwritten memory: silent on a real GPU */
    DEADLOCK,
} outcome;

typedef struct launch {
    const program *program;
    uint32_t grid[3], block[3], cluster[3];
    uint32_t shared_bytes;
    bool overlaps; /* may start before the stream's previous kernel has finished */
    int device, sm_count;
    uint64_t seed;
    uint8_t *parameters;
} launch;

static inline uint32_t volume(const uint32_t sides[3])
{
    return sides[0] * sides[1] * sides[2];
}

typedef struct launch_report {
    uint64_t instructions; /* executed, each by a warp */
    byte_set written;
    bool waited;          /* some warp ran griddepcontrol.wait */
    bool holds_successor; /* some block let the next kernel start only after that */
    char message[MESSAGE_SIZE];
} launch_report;

/* `previous` is what the stream's kernels that may still be running wrote. */
outcome launch_run(const launch *l, const byte_set *previous, launch_report *report);

/* What cuTensorMapEncodeTiled leaves in its 128 opaque bytes. */
typedef struct tensor_map {
    uint64_t magic, flags, address;
    uint64_t sizes[5], strides[5]; /* strides[0] is an element's size */
    uint16_t box[5];
    uint8_t rank, swizzle_bytes;
} tensor_map;

/* Bit 85 of the map. Blackwell's driver sets it even for a tensor too small for it. */
#define TENSOR_MAP_IS_LARGE (1u << 21)
#define TENSOR_MAP_MAGIC 0x70616D726F736E74u

#endif
