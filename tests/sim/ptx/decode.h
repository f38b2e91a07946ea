/* Turns a mnemonic into a handler. A decoder takes each modifier that it knows; one left over is an error. */
#ifndef SIM_PTX_DECODE_H
#define SIM_PTX_DECODE_H

#include "ptx/lexer.h"

#define TYPE_NAMES \
    "b8 b16 b32 b64 u8 u16 u32 u64 s8 s16 s32 s64 f16 f16x2 bf16 bf16x2 f32 f64 e4m3x2 e5m2x2 e2m1x2 pred"

static inline uint32_t type_bits(type t)
{
    static const uint8_t bits[] = {8, 16, 32, 64, 8, 16, 32, 64, 8, 16, 32, 64, 16, 32, 16, 32, 32, 64, 16, 16, 8, 1};
    return bits[t];
}

static inline bool is_signed(type t)
{
    return t >= S8 && t <= S64;
}

static inline bool is_integer(type t)
{
    return t <= S64;
}

enum { MAX_MODIFIERS = 20, CONSTANT_CACHE_SIZE = 1024 };

typedef struct decoder {
    program *program;
    lexer *lex;
    instruction *in;
    word name;
    word modifiers[MAX_MODIFIERS]; /* those not yet taken */
    int modifier_count;
    uint32_t constant_cache[CONSTANT_CACHE_SIZE];
} decoder;

void decode_program(program *p, lexer *l);

#define reject(d, ...) syntax_error((d)->lex, __VA_ARGS__)

/* Takes the first modifier found in a list such as "lo hi wide". Gives its position in the list, or -1. */
int take_choice(decoder *d, const char *choices);
int need_choice(decoder *d, const char *choices);
bool take(decoder *d, const char *choices);
void take_all(decoder *d, const char *choices);
/* Needs every one of them. */
void need(decoder *d, const char *modifiers);
type need_type(decoder *d);
/* Takes a modifier that is this prefix and then a number. Gives the number, or -1; the rest must be `suffix`. */
int take_number(decoder *d, const char *prefix, const char *suffix);
void need_architecture(decoder *d, int lowest);
void need_operands(decoder *d, int count);

/* Checks a register's width against the type, or gives a constant its lanes. */
void bind(decoder *d, operand *op, type t);
/* As bind, and the register may be wider, as ld, st and cvt allow. */
void bind_loosely(decoder *d, operand *op, type t);
void bind_result(decoder *d, operand *op, type t);
void bind_vector(decoder *d, operand *op, int count, type t);
void bind_address(decoder *d, operand *op);
/* Binds all the operands; the first is the result. */
void bind_all(decoder *d, int count, const type *types);
#define BIND(d, ...) bind_all(d, (int)COUNT(((type[]){__VA_ARGS__})), (type[]){__VA_ARGS__})
/* The same, when all have one type. */
void bind_alike(decoder *d, int count, type t);
int64_t need_constant(decoder *d, operand *op);

typedef struct opcode {
    const char *names;
    void (*decode)(decoder *d);
} opcode;

/* Each ends with an empty entry. */
extern const opcode integer_opcodes[], float_opcodes[], move_opcodes[], convert_opcodes[], memory_opcodes[],
    warp_opcodes[], barrier_opcodes[], mbarrier_opcodes[], copy_opcodes[], mma_opcodes[], wgmma_opcodes[],
    tcgen05_opcodes[];

/* For the mnemonics that two files share. */
void decode_float_arithmetic(decoder *d, type t);
void decode_bulk_copy(decoder *d);
void decode_async_store(decoder *d);
void decode_tensor_work(decoder *d);

#endif
