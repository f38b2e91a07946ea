/* Descriptors and text to problems, and the planning calls that take a descriptor. */
#include "api/sized.h"
#include "problem/problem.h"

#include <stdlib.h>
#include <string.h>

/* Declares `desc`: the caller's descriptor, brought to this build's size. */
#define READ_DESC(type, given, ...)  \
    type desc;                       \
    type##_init(&desc, __VA_ARGS__); \
    NV4_TRY(nv4_sized_read(#type, given, &desc, sizeof desc))

/* The fields that every product's descriptor has. */
#define COPY_FORMATS(problem, desc)                                  \
    do {                                                             \
        (problem)->input_type = (desc).input_type;                   \
        (problem)->output_type = (desc).output_type;                 \
        (problem)->weight_scale_layout = (desc).weight_scale_layout; \
        (problem)->alignment = (desc).alignment;                     \
        (problem)->scale_alignment = (desc).scale_alignment;         \
        (problem)->output_alignment = (desc).output_alignment;       \
    } while (0)

static void set_sizes(nvfp4_problem *problem, int64_t min_tokens, int64_t tokens, int64_t rows, int64_t k)
{
    problem->min_tokens = min_tokens;
    problem->tokens = tokens;
    problem->rows = rows;
    problem->k = k;
}

static nvfp4_status read_gemv(const void *given, nvfp4_problem *problem)
{
    READ_DESC(nvfp4_gemv_desc, given, 0, 0);
    NV4_TRY(nv4_check_reserved("nvfp4_gemv_desc", desc.reserved));
    nv4_problem_init(problem, NV4_OP_GEMV);
    set_sizes(problem, 0, 1, desc.m, desc.k);
    COPY_FORMATS(problem, desc);
    problem->batches = desc.l;
    problem->input_scale_layout = desc.input_scale_layout;
    problem->strides.weights = (nv4_strides){desc.weight_row_stride, desc.weight_batch_stride};
    problem->strides.weight_scales = (nv4_strides){desc.weight_scale_row_stride, desc.weight_scale_batch_stride};
    problem->strides.input.batch = desc.input_batch_stride;
    problem->strides.input_scales.batch = desc.input_scale_batch_stride;
    problem->strides.output.batch = desc.output_batch_stride;
    return nv4_problem_finish(problem);
}

static nvfp4_status read_dense(const nvfp4_gemm_desc *desc, nv4_op op, nvfp4_problem *problem)
{
    nv4_problem_init(problem, op);
    set_sizes(problem, desc->min_m, desc->m, desc->n, desc->k);
    COPY_FORMATS(problem, *desc);
    problem->batches = desc->l;
    problem->input_scale_layout = desc->input_scale_layout;
    problem->strides.weights = (nv4_strides){desc->weight_row_stride, desc->weight_batch_stride};
    problem->strides.weight_scales = (nv4_strides){desc->weight_scale_row_stride, desc->weight_scale_batch_stride};
    problem->strides.input = (nv4_strides){desc->input_row_stride, desc->input_batch_stride};
    problem->strides.input_scales = (nv4_strides){desc->input_scale_row_stride, desc->input_scale_batch_stride};
    problem->strides.output = (nv4_strides){desc->output_row_stride, desc->output_batch_stride};
    problem->activation = desc->activation;
    problem->has_bias = desc->has_bias != 0;
    problem->segment_count = desc->segment_count;
    memcpy(problem->segment_widths, desc->segment_widths, sizeof problem->segment_widths);
    return nv4_problem_finish(problem);
}

static nvfp4_status read_gemm(const void *given, nvfp4_problem *problem)
{
    READ_DESC(nvfp4_gemm_desc, given, 0, 0, 0);
    return read_dense(&desc, NV4_OP_GEMM, problem);
}

static nvfp4_status read_dual(const void *given, nvfp4_problem *problem)
{
    READ_DESC(nvfp4_dual_desc, given, 0, 0, 0);
    return read_dense(&desc, NV4_OP_DUAL, problem);
}

static nvfp4_status read_grouped(const void *given, nvfp4_problem *problem)
{
    READ_DESC(nvfp4_grouped_desc, given, 0, NULL, NULL, NULL);
    NV4_TRY(nv4_check_reserved("nvfp4_grouped_desc", desc.reserved));
    NV4_TRY(nv4_require(desc.m, "the array m"));
    NV4_TRY(nv4_require(desc.n, "the array n"));
    NV4_TRY(nv4_require(desc.k, "the array k"));
    nv4_problem_init(problem, NV4_OP_GROUPED);
    COPY_FORMATS(problem, desc);
    problem->input_scale_layout = desc.input_scale_layout;
    NV4_TRY(nv4_problem_set_groups(problem, desc.group_count, desc.m, desc.n, desc.k));
    return nv4_problem_finish(problem);
}

static nvfp4_status read_experts(const void *given, nvfp4_problem *problem)
{
    READ_DESC(nvfp4_experts_desc, given, 0, 0, 0, 0);
    NV4_TRY(nv4_check_reserved("nvfp4_experts_desc", desc.reserved));
    nv4_problem_init(problem, NV4_OP_EXPERTS);
    set_sizes(problem, desc.min_m, desc.m, desc.n, desc.k);
    COPY_FORMATS(problem, desc);
    problem->experts = desc.experts;
    problem->input_scale_layout = desc.input_scale_layout;
    problem->strides.weights.batch = desc.weight_expert_stride;
    problem->strides.weight_scales.batch = desc.weight_scale_expert_stride;
    problem->strides.input.row = desc.input_row_stride;
    problem->strides.input_scales.row = desc.input_scale_row_stride;
    problem->strides.output.row = desc.output_row_stride;
    problem->activation = desc.activation;
    problem->gated = desc.gated != 0;
    return nv4_problem_finish(problem);
}

static nvfp4_status read_moe(const void *given, nvfp4_problem *problem)
{
    READ_DESC(nvfp4_moe_desc, given, 0, 0, 0, 0, 0);
    NV4_TRY(nv4_check_reserved("nvfp4_moe_desc", desc.reserved));
    nv4_problem_init(problem, NV4_OP_MOE);
    set_sizes(problem, desc.min_tokens, desc.tokens, desc.inter, desc.hidden);
    COPY_FORMATS(problem, desc);
    problem->experts = desc.experts;
    problem->topk = desc.topk;
    problem->id_type = desc.id_type;
    problem->strides.weights.batch = desc.up_expert_stride;
    problem->strides.weight_scales.batch = desc.up_scale_expert_stride;
    problem->strides.down.batch = desc.down_expert_stride;
    problem->strides.down_scales.batch = desc.down_scale_expert_stride;
    problem->strides.input.row = desc.input_row_stride;
    problem->strides.output.row = desc.output_row_stride;
    problem->activation = desc.activation;
    problem->gated = desc.gated != 0;
    return nv4_problem_finish(problem);
}

static nvfp4_status read_quantize(const void *given, nvfp4_problem *problem)
{
    READ_DESC(nvfp4_quantize_desc, given, 0, 0);
    nv4_problem_init(problem, NV4_OP_QUANTIZE);
    set_sizes(problem, desc.min_m, desc.m, 0, desc.k);
    problem->input_type = desc.input_type;
    problem->input_scale_layout = desc.output_scale_layout;
    problem->strides.input.row = desc.input_row_stride;
    problem->alignment = desc.alignment;
    problem->scale_alignment = desc.scale_alignment;
    return nv4_problem_finish(problem);
}

static nvfp4_status read_text(const void *text, nvfp4_problem *problem)
{
    NV4_TRY(nv4_require(text, "text"));
    return nv4_problem_parse(text, problem);
}

/* ---- The public calls ------------------------------------------------------------------------- */

typedef nvfp4_status (*reader)(const void *given, nvfp4_problem *problem);

static nvfp4_status make_problem(reader read, const void *given, nvfp4_problem **problem)
{
    NV4_TRY(nv4_require(problem, "the place for the problem"));
    *problem = NULL;
    nvfp4_problem checked;
    NV4_TRY(read(given, &checked));
    *problem = malloc(sizeof checked);
    if (!*problem)
        return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for a problem");
    **problem = checked;
    return NVFP4_OK;
}

static nvfp4_status make_plan(reader read, nvfp4_context *context, const void *given, const nvfp4_plan_options *options,
                              nvfp4_plan **plan)
{
    if (plan)
        *plan = NULL;
    nvfp4_problem problem;
    NV4_TRY(read(given, &problem));
    return nvfp4_plan_create(context, &problem, options, plan);
}

nvfp4_status nvfp4_problem_parse(const char *text, nvfp4_problem **problem)
{
    return make_problem(read_text, text, problem);
}

size_t nvfp4_problem_format(const nvfp4_problem *problem, char *text, size_t capacity)
{
    nv4_text whole = {0};
    if (nv4_require(problem, "problem") == NVFP4_OK)
        nv4_problem_format(problem, &whole);
    if (nv4_text_status(&whole) != NVFP4_OK)
        nv4_text_free(&whole);
    nv4_text_copy_out(&whole, text, text ? capacity : 0);
    size_t length = whole.length;
    nv4_text_free(&whole);
    return length;
}

void nvfp4_problem_destroy(nvfp4_problem *problem)
{
    free(problem);
}

nvfp4_status nvfp4_problem_gemv(const nvfp4_gemv_desc *desc, nvfp4_problem **problem)
{
    return make_problem(read_gemv, desc, problem);
}

nvfp4_status nvfp4_plan_gemv(nvfp4_context *context, const nvfp4_gemv_desc *desc, const nvfp4_plan_options *options,
                             nvfp4_plan **plan)
{
    return make_plan(read_gemv, context, desc, options, plan);
}

nvfp4_status nvfp4_problem_gemm(const nvfp4_gemm_desc *desc, nvfp4_problem **problem)
{
    return make_problem(read_gemm, desc, problem);
}

nvfp4_status nvfp4_plan_gemm(nvfp4_context *context, const nvfp4_gemm_desc *desc, const nvfp4_plan_options *options,
                             nvfp4_plan **plan)
{
    return make_plan(read_gemm, context, desc, options, plan);
}

nvfp4_status nvfp4_problem_dual(const nvfp4_dual_desc *desc, nvfp4_problem **problem)
{
    return make_problem(read_dual, desc, problem);
}

nvfp4_status nvfp4_plan_dual(nvfp4_context *context, const nvfp4_dual_desc *desc, const nvfp4_plan_options *options,
                             nvfp4_plan **plan)
{
    return make_plan(read_dual, context, desc, options, plan);
}

nvfp4_status nvfp4_problem_grouped(const nvfp4_grouped_desc *desc, nvfp4_problem **problem)
{
    return make_problem(read_grouped, desc, problem);
}

nvfp4_status nvfp4_plan_grouped(nvfp4_context *context, const nvfp4_grouped_desc *desc,
                                const nvfp4_plan_options *options, nvfp4_plan **plan)
{
    return make_plan(read_grouped, context, desc, options, plan);
}

nvfp4_status nvfp4_problem_experts(const nvfp4_experts_desc *desc, nvfp4_problem **problem)
{
    return make_problem(read_experts, desc, problem);
}

nvfp4_status nvfp4_plan_experts(nvfp4_context *context, const nvfp4_experts_desc *desc,
                                const nvfp4_plan_options *options, nvfp4_plan **plan)
{
    return make_plan(read_experts, context, desc, options, plan);
}

nvfp4_status nvfp4_problem_moe(const nvfp4_moe_desc *desc, nvfp4_problem **problem)
{
    return make_problem(read_moe, desc, problem);
}

nvfp4_status nvfp4_plan_moe(nvfp4_context *context, const nvfp4_moe_desc *desc, const nvfp4_plan_options *options,
                            nvfp4_plan **plan)
{
    return make_plan(read_moe, context, desc, options, plan);
}

nvfp4_status nvfp4_problem_quantize(const nvfp4_quantize_desc *desc, nvfp4_problem **problem)
{
    return make_problem(read_quantize, desc, problem);
}

nvfp4_status nvfp4_plan_quantize(nvfp4_context *context, const nvfp4_quantize_desc *desc,
                                 const nvfp4_plan_options *options, nvfp4_plan **plan)
{
    return make_plan(read_quantize, context, desc, options, plan);
}
