/* A PTX module with one kernel, parsed and decoded. */
#ifndef SIM_PTX_PROGRAM_H
#define SIM_PTX_PROGRAM_H

#include "util.h"

enum { LANES = 32, SLOT_BYTES = 4 * LANES };

typedef enum type {
    B8,
    B16,
    B32,
    B64,
    U8,
    U16,
    U32,
    U64,
    S8,
    S16,
    S32,
    S64,
    F16,
    F16X2,
    BF16,
    BF16X2,
    F32,
    F64,
    E4M3X2,
    E5M2X2,
    E2M1X2,
    PRED,
} type;

typedef enum operand_kind {
    CONSTANT, /* first, so that an absent operand reads as zero */
    REGISTER,
    VECTOR,  /* {a, b} */
    PAIR,    /* a|b */
    ADDRESS, /* [base + value] or [base, {coordinates}] */
    LABEL,
} operand_kind;

typedef struct operand {
    uint32_t at;  /* byte offset of the 32 lanes, in the warp's registers or the program's constants */
    uint8_t kind; /* operand_kind */
    uint8_t bits; /* 1 for a predicate. Lanes are 8 bytes apart if this is 64, else 4 */
    bool negated : 1;
    bool any_width : 1; /* a special register, a symbol or the sink */
    bool is_real : 1;   /* `value` holds a double */
    bool is_single : 1; /* `value` holds a float's bits */
    bool in_wgmma : 1;  /* some wgmma of the kernel names this register */
    uint8_t count;
    int64_t value; /* a constant, an offset, or the instruction that a label marks */
    struct operand *items;
} operand;

typedef struct warp warp;
typedef struct instruction instruction;
typedef void handler(warp *w, const instruction *in, uint32_t mask);

typedef enum flow {
    FLOW_PLAIN,
    FLOW_MAY_STALL,
    FLOW_MEMBERS, /* waits for the lanes that its last operand names */
    FLOW_ALIGNED, /* waits for the whole warp */
    FLOW_BRANCH,
    FLOW_EXIT,
} flow;

struct instruction {
    handler *run;
    operand *op; /* MIN_OPERANDS at least */
    const operand *guard;
    uint8_t flow, count;
    bool touches_wgmma_registers;
    /* What the decoder tells the handler; each pair gives them its own meaning. */
    uint8_t type, source_type, space, mode, flags;
    uint16_t size;
    uint32_t line;
    const char *text; /* in the program's source, from the mnemonic on */
};

enum { MIN_OPERANDS = 5, MAX_PARAMETER_BYTES = 32764 };

typedef struct architecture {
    int number;  /* 90 */
    char suffix; /* 'a', 'f' or 0 */
} architecture;

/* Special registers, and the address of dynamic shared memory, are the first slots of each warp's registers. */
typedef enum special {
    SPECIAL_TID,
    SPECIAL_NTID = 3,
    SPECIAL_CTAID = 6,
    SPECIAL_NCTAID = 9,
    SPECIAL_CLUSTERID = 12,
    SPECIAL_NCLUSTERID = 15,
    SPECIAL_CLUSTER_CTAID = 18,
    SPECIAL_CLUSTER_NCTAID = 21,
    SPECIAL_CLUSTER_CTARANK = 24,
    SPECIAL_CLUSTER_NCTARANK,
    SPECIAL_LANEID,
    SPECIAL_WARPID,
    SPECIAL_SMID,
    SPECIAL_NSMID,
    SPECIAL_LANEMASK_EQ,
    SPECIAL_LANEMASK_LT,
    SPECIAL_LANEMASK_LE,
    SPECIAL_LANEMASK_GT,
    SPECIAL_LANEMASK_GE,
    SPECIAL_DYNAMIC_SMEM_SIZE,
    SPECIAL_TIME,
    SPECIAL_SHARED_BASE,
    SPECIAL_COUNT,
} special;

typedef struct parameter {
    uint32_t offset, size;
} parameter;

typedef struct slot {
    uint64_t words[LANES / 2];
} slot;

typedef struct program {
    char *source;
    char name[128];
    architecture target;
    uint32_t required_threads[3], max_threads[3], required_cluster[3]; /* zeros where not stated */
    uint32_t max_registers, min_blocks;
    LIST(parameter) parameters;
    uint32_t parameter_bytes, parameter_alignment;
    LIST(instruction) code;
    LIST(slot) constants;
    uint32_t register_slots;
    uint64_t specials_used; /* a bit for each `special` */
    LIST(void *) chunks;    /* hold the operands */
} program;

/* NULL, with the reason in `error`, if the text is malformed or holds something that is not simulated. */
program *program_load(const char *ptx, char error[MESSAGE_SIZE]);
void program_free(program *p);

/* "sm_90a". Returns the rest of the text, or NULL. */
const char *architecture_parse(const char *text, architecture *result);

static inline int statement_length(const char *text)
{
    size_t length = strcspn(text, ";\n");
    return length < 200 ? (int)length : 200;
}

#endif
