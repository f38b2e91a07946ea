/* Blackwell's tensor memory: 512 columns of 128 lanes of 32 bits for each block (PTX ISA 9.7.16.1). Data moves when an
 * instruction is issued; what is tracked is whether the next use is ordered after it (9.7.16.6). */
#ifndef SIM_MACHINE_TENSOR_MEMORY_H
#define SIM_MACHINE_TENSOR_MEMORY_H

#include "machine/machine.h"

enum { TENSOR_COLUMNS = 512, TENSOR_LANES = 128, QUARTERS = TENSOR_LANES / LANES, COLUMN_UNIT = 32 };

typedef enum tensor_stage {
    UNTOUCHED,
    PIPELINED, /* an mma or cp: in flight until a commit after it lands */
    LOADING,
    STORING,
    WAITED, /* a ld or st that other warps cannot yet rely on */
    FENCED,
    RELEASING, /* a dealloc */
} tensor_stage;

typedef struct tensor_touch {
    tensor_stage stage;
    uint32_t warp, epoch, line;
    uint64_t sequence;
} tensor_touch;

typedef struct tensor_memory {
    uint32_t cells[TENSOR_COLUMNS][TENSOR_LANES];
    struct tensor_strip {
        uint32_t written; /* lanes */
        tensor_touch writer, reader;
    } strips[QUARTERS][TENSOR_COLUMNS];
    uint32_t allocated; /* a bit for each unit of columns */
    uint32_t latest_size;
    bool relinquished;
    const instruction *allocator;
} tensor_memory;

tensor_memory *tensor_memory_of(block *b);

/* Checks and records a use of some lanes of a quarter of a column. Returns the quarter's 32 cells. */
uint32_t *tensor_access(warp *w, uint32_t column, uint32_t quarter, uint32_t lanes, bool write, tensor_stage how);

/* Moves the warp's own loads and stores on from one stage to the next. */
void tensor_advance(warp *w, tensor_stage from, tensor_stage to);

/* Faults if columns are still allocated, and makes the memory ready for another block. */
void tensor_memory_finish(block *b);

#endif
