#include "problem/keys.h"

#include "base/arith.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Defines a key's `word` function, from its words in the order of their values. */
#define WORDS(function, ...)                                             \
    static const char *function(int64_t value)                           \
    {                                                                    \
        static const char *const words[] = {__VA_ARGS__};                \
        return (uint64_t)value < NV4_COUNT(words) ? words[value] : NULL; \
    }

WORDS(op_names, "gemv", "gemm", "dual", "grouped", "experts", "moe", "quantize", "global_scale")
WORDS(layout_names, "row_major", "swizzled")
WORDS(compute_names, "exact", "fp8", "fp4")
WORDS(side_names, "output", "input")
WORDS(norm_names, "none", "rms", "rms_plus_one")

const char *nv4_op_name(nv4_op op)
{
    return op_names(op);
}

static const char *type_names(int64_t value)
{
    const nv4_format *format = nv4_format_of((nvfp4_type)value);
    return format ? format->name : NULL;
}

static const char *activation_names(int64_t value)
{
    const nv4_activation *activation = nv4_activation_of((nvfp4_activation)value);
    return activation ? activation->name : NULL;
}

enum {
    GEMV = 1 << NV4_OP_GEMV,
    GEMM = 1 << NV4_OP_GEMM,
    DUAL = 1 << NV4_OP_DUAL,
    GROUPED = 1 << NV4_OP_GROUPED,
    EXPERTS = 1 << NV4_OP_EXPERTS,
    MOE = 1 << NV4_OP_MOE,
    QUANTIZE = 1 << NV4_OP_QUANTIZE,
    GLOBAL_SCALE = 1 << NV4_OP_GLOBAL_SCALE,
    DENSE = GEMM | DUAL,
    BATCHED = GEMV | DENSE,
    TAKES_FP4 = BATCHED | GROUPED | EXPERTS,
    PRODUCTS = TAKES_FP4 | MOE,

    FP4 = 1 << NVFP4_TYPE_FP4,
    HALVES = 1 << NVFP4_TYPE_FP16 | 1 << NVFP4_TYPE_BF16,
    FP32 = 1 << NVFP4_TYPE_FP32,
    INTEGERS = 1 << NVFP4_TYPE_INT32 | 1 << NVFP4_TYPE_INT64,
    ANY = INT32_MAX,
};

#define FIELD(key_name, key_ops, key_kind, field) \
    .name = (key_name), .ops = (key_ops), .kind = (key_kind), .offset = offsetof(nvfp4_problem, field)
#define RANGE(from, to) .least = (from), .most = (to)
#define SIZE(name, ops, field, from, to) FIELD(name, ops, NV4_KEY_SIZE, field), RANGE(from, to), .required = true
#define TOKENS(name, ops) FIELD(name, ops, NV4_KEY_TOKENS, tokens), RANGE(0, NV4_MAX_TOKENS), .required = true
#define GROUPS(name, field, from, to) FIELD(name, GROUPED, NV4_KEY_GROUPS, field), RANGE(from, to), .required = true
#define WORD(name, ops, field, names, accepted) \
    FIELD(name, ops, NV4_KEY_WORD, field), .word = (names), .accepted_words = (accepted)
#define ROW_STRIDE(name, ops, field) FIELD(name, ops, NV4_KEY_STRIDE, field), RANGE(0, NV4_MAX_ROW_STRIDE)
#define BATCH_STRIDE(name, ops, field) FIELD(name, ops, NV4_KEY_STRIDE, field), RANGE(0, NV4_MAX_OPERAND_BYTES)

/* In the order of printing. Records are filed under the text, so keys are only ever added. */
const nv4_key nv4_keys[] = {
    {SIZE("m", GEMV, rows, 1, NV4_MAX_ROWS)},
    {TOKENS("m", DENSE | EXPERTS | QUANTIZE | GLOBAL_SCALE)},
    {SIZE("n", DENSE | EXPERTS, rows, 1, NV4_MAX_ROWS)},
    {SIZE("k", BATCHED | EXPERTS | QUANTIZE | GLOBAL_SCALE, k, NV4_SCALE_BLOCK, NV4_MAX_K)},
    {FIELD("l", BATCHED, NV4_KEY_SIZE, batches), RANGE(1, NV4_MAX_BATCHES)},
    {GROUPS("m", groups[0].tokens, 0, NV4_MAX_TOKENS)},
    {GROUPS("n", groups[0].rows, 1, NV4_MAX_ROWS)},
    {GROUPS("k", groups[0].k, NV4_SCALE_BLOCK, NV4_MAX_K)},
    {TOKENS("tokens", MOE)},
    {SIZE("hidden", MOE, k, NV4_SCALE_BLOCK, NV4_MAX_K)},
    {SIZE("inter", MOE, rows, NV4_SCALE_BLOCK, NV4_MAX_K)},
    {SIZE("experts", EXPERTS | MOE, experts, 1, NVFP4_MAX_EXPERTS)},
    {SIZE("topk", MOE, topk, 1, NVFP4_MAX_TOPK)},

    {WORD("input", TAKES_FP4, input_type, type_names, FP4 | HALVES)},
    {WORD("input", MOE | QUANTIZE, input_type, type_names, HALVES)},
    {WORD("input", GLOBAL_SCALE, input_type, type_names, HALVES | FP32)},
    {WORD("output", DENSE | EXPERTS, output_type, type_names, FP4 | HALVES | FP32)},
    {WORD("output", GEMV | GROUPED | MOE, output_type, type_names, HALVES | FP32)},
    {WORD("ids", MOE, id_type, type_names, INTEGERS)},
    {WORD("weight_scales", PRODUCTS, weight_scale_layout, layout_names, ANY)},
    {WORD("input_scales", TAKES_FP4, input_scale_layout, layout_names, ANY)},
    {WORD("output_scales", QUANTIZE, output_scale_layout, layout_names, ANY)},
    {WORD("activation", DENSE | EXPERTS | MOE, activation, activation_names, ANY)},
    {FIELD("gated", EXPERTS | MOE, NV4_KEY_FLAG, gated)},
    {FIELD("bias", DENSE | EXPERTS | MOE, NV4_KEY_FLAG, has_bias)},
    {FIELD("interleaved", DUAL | EXPERTS | MOE, NV4_KEY_FLAG, interleaved)},
    {FIELD("route_weights", MOE, NV4_KEY_FLAG, route_weights_on_input), .word = side_names, .accepted_words = ANY},
    {FIELD("global_experts", MOE, NV4_KEY_SIZE, global_experts), RANGE(0, NV4_MAX_GLOBAL_EXPERTS)},
    {FIELD("segments", GEMM, NV4_KEY_SEGMENTS, segment_count), RANGE(1, NV4_MAX_ROWS)},
    {WORD("norm", DENSE | MOE, norm, norm_names, ANY)},
    {FIELD("residual", GEMM | MOE, NV4_KEY_FLAG, has_residual)},
    {WORD("compute", PRODUCTS & ~GEMV, compute, compute_names, ANY)},
    {FIELD("constant_weights", PRODUCTS, NV4_KEY_FLAG, constant_weights)},

    {ROW_STRIDE("weight_row_stride", BATCHED, strides.weights.row)},
    {BATCH_STRIDE("weight_batch_stride", BATCHED, strides.weights.batch)},
    {ROW_STRIDE("weight_scale_row_stride", BATCHED, strides.weight_scales.row)},
    {BATCH_STRIDE("weight_scale_batch_stride", BATCHED, strides.weight_scales.batch)},
    {BATCH_STRIDE("weight_expert_stride", EXPERTS, strides.weights.batch)},
    {BATCH_STRIDE("weight_scale_expert_stride", EXPERTS, strides.weight_scales.batch)},
    {BATCH_STRIDE("up_expert_stride", MOE, strides.weights.batch)},
    {BATCH_STRIDE("up_scale_expert_stride", MOE, strides.weight_scales.batch)},
    {BATCH_STRIDE("down_expert_stride", MOE, strides.down.batch)},
    {BATCH_STRIDE("down_scale_expert_stride", MOE, strides.down_scales.batch)},
    {ROW_STRIDE("input_row_stride", DENSE | EXPERTS | MOE | QUANTIZE, strides.input.row)},
    {BATCH_STRIDE("input_batch_stride", BATCHED, strides.input.batch)},
    {ROW_STRIDE("input_scale_row_stride", DENSE | EXPERTS, strides.input_scales.row)},
    {BATCH_STRIDE("input_scale_batch_stride", BATCHED, strides.input_scales.batch)},
    {ROW_STRIDE("output_row_stride", DENSE | EXPERTS | MOE, strides.output.row)},
    {BATCH_STRIDE("output_batch_stride", BATCHED, strides.output.batch)},

    {FIELD("alignment", PRODUCTS | QUANTIZE, NV4_KEY_ALIGNMENT, alignment), RANGE(8, 16)},
    {FIELD("scale_alignment", PRODUCTS | QUANTIZE, NV4_KEY_ALIGNMENT, scale_alignment), RANGE(1, 16)},
    {FIELD("output_alignment", PRODUCTS, NV4_KEY_ALIGNMENT, output_alignment), RANGE(2, 16)},
    {.name = NULL},
};

_Static_assert(NV4_COUNT(nv4_keys) <= NV4_MAX_KEYS, "the parser has a slot for each key");
_Static_assert(sizeof(nvfp4_type) == sizeof(int), "enums are read and written as int");

const nv4_key *nv4_key_of_field(nv4_op op, size_t offset)
{
    for (const nv4_key *key = nv4_keys; key->name; key++)
        if (key->offset == offset && nv4_key_applies(key, op))
            return key;
    return NULL;
}

static bool is_wide(const nv4_key *key)
{
    return key->kind == NV4_KEY_SIZE || key->kind == NV4_KEY_TOKENS || key->kind == NV4_KEY_STRIDE;
}

int64_t nv4_key_get(const nv4_key *key, const nvfp4_problem *problem)
{
    const void *field = (const char *)problem + key->offset;
    if (is_wide(key))
        return *(const int64_t *)field;
    return key->kind == NV4_KEY_FLAG ? *(const bool *)field : *(const int *)field;
}

void nv4_key_set(const nv4_key *key, nvfp4_problem *problem, int64_t value)
{
    void *field = (char *)problem + key->offset;
    if (is_wide(key))
        *(int64_t *)field = value;
    else if (key->kind == NV4_KEY_FLAG)
        *(bool *)field = value != 0;
    else
        *(int *)field = (int)value;
}

nvfp4_status nv4_key_refuse_word(const nv4_key *key, const char *word, int length)
{
    nv4_set_error("%s=%.*s is not accepted; use one of:", key->name, length, word);
    for (int i = 0; key->word(i); i++)
        if (key->accepted_words >> i & 1)
            nv4_set_error("%s %s", nvfp4_last_error(), key->word(i));
    return NVFP4_ERROR_INVALID_ARGUMENT;
}

static nvfp4_status check_word(const nv4_key *key, int64_t value)
{
    const char *word = key->word(value);
    if (word && key->accepted_words >> value & 1)
        return NVFP4_OK;
    char number[24];
    snprintf(number, sizeof number, "%" PRId64, value);
    word = word ? word : number;
    return nv4_key_refuse_word(key, word, (int)strlen(word));
}

static nvfp4_status check_size(const nv4_key *key, int64_t value)
{
    if (key->least == NV4_SCALE_BLOCK && value > 0 && value <= key->most && value % NV4_SCALE_BLOCK != 0)
        return nv4_refuse("%s=%" PRId64
                          " must be a multiple of 16, as one scale covers 16 elements; the next is %" PRId64,
                          key->name, value, nv4_round_up(value, NV4_SCALE_BLOCK));
    if (value >= key->least && value <= key->most)
        return NVFP4_OK;
    bool too_large = value > key->most;
    return nv4_fail(too_large ? NVFP4_ERROR_UNSUPPORTED : NVFP4_ERROR_INVALID_ARGUMENT,
                    "%s=%" PRId64 " is %s; it must be from %" PRId64 " to %" PRId64 "%s", key->name, value,
                    too_large ? "past the limit" : "too small", key->least, key->most,
                    key->kind == NV4_KEY_STRIDE ? " bytes, or packed" : "");
}

nvfp4_status nv4_key_check(const nv4_key *key, int64_t value)
{
    switch (key->kind) {
    case NV4_KEY_WORD:
        return check_word(key, value);
    case NV4_KEY_FLAG:
        if (value != 0 && value != 1)
            return nv4_refuse("%s=%" PRId64 " must be 0 or 1", key->name, value);
        return NVFP4_OK;
    case NV4_KEY_ALIGNMENT:
        if (value < key->least || value > key->most || (value & (value - 1)) != 0)
            return nv4_refuse("%s=%" PRId64 " must be a power of two from %" PRId64 " to %" PRId64, key->name, value,
                              key->least, key->most);
        return NVFP4_OK;
    default:
        return check_size(key, value);
    }
}
