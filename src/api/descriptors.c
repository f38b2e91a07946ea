/* Descriptors, as tables of which field of a problem each of theirs is. A descriptor's defaults are
 * the problem's, copied the other way. */
#include "api/descriptors.h"

#include "api/sized.h"

#include <string.h>

typedef struct field {
    size_t at, bytes; /* 0 bytes ends a table */
    size_t in_problem, bytes_in_problem;
} field;

#define BYTES_OF(type, member) sizeof(((type *)0)->member)
#define AS(member, its_name)                                                               \
    {                                                                                      \
        offsetof(DESC, member), BYTES_OF(DESC, member), offsetof(nvfp4_problem, its_name), \
            BYTES_OF(nvfp4_problem, its_name)                                              \
    }
#define SAME(member) AS(member, member)
#define RESERVED(member)                                              \
    {                                                                 \
        .at = offsetof(DESC, member), .bytes = BYTES_OF(DESC, member) \
    }
#define END        \
    {              \
        .bytes = 0 \
    }

/* What every product's descriptor has. */
#define FORMATS                                                                                             \
    SAME(input_type), SAME(output_type), SAME(weight_scale_layout), SAME(alignment), SAME(scale_alignment), \
        SAME(output_alignment), SAME(constant_weights)
#define BATCHES                                                                                                  \
    AS(l, batches), AS(weight_row_stride, strides.weights.row), AS(weight_batch_stride, strides.weights.batch),  \
        AS(weight_scale_row_stride, strides.weight_scales.row),                                                  \
        AS(weight_scale_batch_stride, strides.weight_scales.batch), AS(input_batch_stride, strides.input.batch), \
        AS(input_scale_batch_stride, strides.input_scales.batch), AS(output_batch_stride, strides.output.batch)
#define ROW_STRIDES AS(input_row_stride, strides.input.row), AS(output_row_stride, strides.output.row)
#define EPILOGUE SAME(activation), SAME(has_bias), SAME(interleaved)

/* clang-format off */
#define DESC nvfp4_gemv_desc
static const field gemv_fields[] = {
    AS(m, rows), SAME(k), FORMATS, BATCHES, SAME(input_scale_layout), RESERVED(reserved), RESERVED(reserved_2),
    END};
#undef DESC

#define DESC nvfp4_gemm_desc
static const field gemm_fields[] = {
    AS(m, tokens), AS(min_m, min_tokens), AS(n, rows), SAME(k), FORMATS, BATCHES, ROW_STRIDES, EPILOGUE,
    SAME(input_scale_layout), AS(input_scale_row_stride, strides.input_scales.row),
    SAME(segment_count), SAME(segment_widths), SAME(has_residual), SAME(compute), SAME(norm),
    RESERVED(reserved), END};
#undef DESC

#define DESC nvfp4_grouped_desc
static const field grouped_fields[] = {FORMATS, SAME(input_scale_layout), RESERVED(reserved), SAME(compute), END};
#undef DESC

#define DESC nvfp4_experts_desc
static const field experts_fields[] = {
    AS(m, tokens), AS(min_m, min_tokens), AS(n, rows), SAME(k), SAME(experts), FORMATS, ROW_STRIDES, EPILOGUE,
    SAME(gated), SAME(input_scale_layout), AS(input_scale_row_stride, strides.input_scales.row),
    AS(weight_expert_stride, strides.weights.batch), AS(weight_scale_expert_stride, strides.weight_scales.batch),
    RESERVED(reserved), SAME(compute), END};
#undef DESC

#define DESC nvfp4_moe_desc
static const field moe_fields[] = {
    SAME(tokens), SAME(min_tokens), AS(hidden, k), AS(inter, rows), SAME(experts), SAME(topk), SAME(global_experts),
    FORMATS, ROW_STRIDES, EPILOGUE, SAME(gated), SAME(id_type), SAME(route_weights_on_input),
    AS(up_expert_stride, strides.weights.batch), AS(up_scale_expert_stride, strides.weight_scales.batch),
    AS(down_expert_stride, strides.down.batch), AS(down_scale_expert_stride, strides.down_scales.batch),
    SAME(has_residual), RESERVED(reserved), SAME(compute), SAME(norm), RESERVED(reserved_2), END};
#undef DESC

#define DESC nvfp4_quantize_desc
static const field quantize_fields[] = {
    AS(m, tokens), AS(min_m, min_tokens), SAME(k), SAME(input_type), SAME(output_scale_layout),
    AS(input_row_stride, strides.input.row), SAME(alignment), SAME(scale_alignment), END};
#undef DESC
/* clang-format on */

#define KIND(type, fields)          \
    {                               \
#type, sizeof(type), fields \
    }

static const struct {
    const char *type;
    size_t size;
    const field *fields;
} kinds[] = {
    [NV4_OP_GEMV] = KIND(nvfp4_gemv_desc, gemv_fields),
    [NV4_OP_GEMM] = KIND(nvfp4_gemm_desc, gemm_fields),
    [NV4_OP_DUAL] = KIND(nvfp4_dual_desc, gemm_fields),
    [NV4_OP_GROUPED] = KIND(nvfp4_grouped_desc, grouped_fields),
    [NV4_OP_EXPERTS] = KIND(nvfp4_experts_desc, experts_fields),
    [NV4_OP_MOE] = KIND(nvfp4_moe_desc, moe_fields),
    [NV4_OP_QUANTIZE] = KIND(nvfp4_quantize_desc, quantize_fields),
};

typedef union any_desc {
    nvfp4_gemm_desc gemm;
    nvfp4_gemv_desc gemv;
    nvfp4_grouped_desc grouped;
    nvfp4_experts_desc experts;
    nvfp4_moe_desc moe;
    nvfp4_quantize_desc quantize;
} any_desc;

/* A flag is an int32_t in a descriptor, and a bool in a problem. */
static void describe(const nvfp4_problem *problem, any_desc *desc)
{
    memset(desc, 0, sizeof *desc);
    for (const field *f = kinds[problem->op].fields; f->bytes; f++) {
        const void *from = (const char *)problem + f->in_problem;
        if (f->bytes_in_problem == sizeof(bool))
            memcpy((char *)desc + f->at, &(int32_t){*(const bool *)from}, f->bytes);
        else
            memcpy((char *)desc + f->at, from, f->bytes_in_problem);
    }
}

nvfp4_status nv4_read_desc(nv4_op op, const void *given, nvfp4_problem *problem)
{
    any_desc desc;
    nv4_problem_init(problem, op);
    describe(problem, &desc);
    NV4_TRY(nv4_sized_read(kinds[op].type, given, &desc, kinds[op].size));
    for (const field *f = kinds[op].fields; f->bytes; f++) {
        void *to = (char *)problem + f->in_problem;
        int32_t word;
        memcpy(&word, (const char *)&desc + f->at, sizeof word);
        if (f->bytes_in_problem == 0)
            NV4_TRY(nv4_check_reserved(kinds[op].type, word));
        else if (f->bytes_in_problem == sizeof(bool))
            *(bool *)to = word != 0;
        else
            memcpy(to, (const char *)&desc + f->at, f->bytes);
    }
    if (op == NV4_OP_GROUPED) {
        const nvfp4_grouped_desc *list = &desc.grouped;
        NV4_TRY(nv4_require(list->m, "the array m"));
        NV4_TRY(nv4_require(list->n, "the array n"));
        NV4_TRY(nv4_require(list->k, "the array k"));
        NV4_TRY(nv4_problem_set_groups(problem, list->group_count, list->m, list->n, list->k));
    }
    return nv4_problem_finish(problem);
}

typedef struct sizes {
    int64_t tokens, rows, k, experts, topk;
} sizes;

static any_desc default_desc(nv4_op op, sizes given)
{
    nvfp4_problem problem;
    nv4_problem_init(&problem, op);
    problem.tokens = given.tokens;
    problem.rows = given.rows;
    problem.k = given.k;
    problem.experts = given.experts;
    problem.topk = given.topk;
    any_desc desc;
    describe(&problem, &desc);
    return desc;
}

static void init_desc(nv4_op op, void *desc, size_t size, sizes given)
{
    any_desc defaults = default_desc(op, given);
    nv4_sized_init(desc, size, &defaults, kinds[op].size);
}

void nvfp4_gemv_desc_init_sized(nvfp4_gemv_desc *desc, size_t size, int64_t m, int64_t k)
{
    init_desc(NV4_OP_GEMV, desc, size, (sizes){.rows = m, .k = k});
}

void nvfp4_gemm_desc_init_sized(nvfp4_gemm_desc *desc, size_t size, int64_t m, int64_t n, int64_t k)
{
    init_desc(NV4_OP_GEMM, desc, size, (sizes){m, n, .k = k});
}

void nvfp4_dual_desc_init_sized(nvfp4_dual_desc *desc, size_t size, int64_t m, int64_t n, int64_t k)
{
    init_desc(NV4_OP_DUAL, desc, size, (sizes){m, n, .k = k});
}

void nvfp4_grouped_desc_init_sized(nvfp4_grouped_desc *desc, size_t size, int64_t group_count, const int64_t *m,
                                   const int64_t *n, const int64_t *k)
{
    nvfp4_grouped_desc defaults = default_desc(NV4_OP_GROUPED, (sizes){0}).grouped;
    defaults.group_count = group_count;
    defaults.m = m;
    defaults.n = n;
    defaults.k = k;
    nv4_sized_init(desc, size, &defaults, sizeof defaults);
}

void nvfp4_experts_desc_init_sized(nvfp4_experts_desc *desc, size_t size, int64_t m, int64_t n, int64_t k,
                                   int64_t experts)
{
    init_desc(NV4_OP_EXPERTS, desc, size, (sizes){m, n, k, .experts = experts});
}

void nvfp4_moe_desc_init_sized(nvfp4_moe_desc *desc, size_t size, int64_t tokens, int64_t hidden, int64_t inter,
                               int64_t experts, int64_t topk)
{
    init_desc(NV4_OP_MOE, desc, size, (sizes){tokens, inter, hidden, experts, topk});
}

void nvfp4_quantize_desc_init_sized(nvfp4_quantize_desc *desc, size_t size, int64_t m, int64_t k)
{
    init_desc(NV4_OP_QUANTIZE, desc, size, (sizes){m, .k = k});
}
