/* The public calls that make a problem, and those that plan straight from a descriptor. */
#include "api/descriptors.h"
#include "api/sized.h"

#include <stdlib.h>

static nvfp4_status hand_over(nvfp4_status status, const nvfp4_problem *checked, nvfp4_problem **problem)
{
    NV4_TRY(nv4_require(problem, "the place for the problem"));
    *problem = NULL;
    NV4_TRY(status);
    *problem = malloc(sizeof *checked);
    if (!*problem)
        return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for a problem");
    **problem = *checked;
    return NVFP4_OK;
}

static nvfp4_status make_problem(nv4_op op, const void *desc, nvfp4_problem **problem)
{
    nvfp4_problem checked;
    return hand_over(nv4_read_desc(op, desc, &checked), &checked, problem);
}

static nvfp4_status make_plan(nv4_op op, nvfp4_context *context, const void *desc, const nvfp4_plan_options *options,
                              nvfp4_plan **plan)
{
    if (plan)
        *plan = NULL;
    nvfp4_problem problem;
    NV4_TRY(nv4_read_desc(op, desc, &problem));
    return nvfp4_plan_create(context, &problem, options, plan);
}

nvfp4_status nvfp4_problem_parse(const char *text, nvfp4_problem **problem)
{
    nvfp4_problem checked;
    return hand_over(text ? nv4_problem_parse(text, &checked) : nv4_require(text, "text"), &checked, problem);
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
    return make_problem(NV4_OP_GEMV, desc, problem);
}

nvfp4_status nvfp4_plan_gemv(nvfp4_context *context, const nvfp4_gemv_desc *desc, const nvfp4_plan_options *options,
                             nvfp4_plan **plan)
{
    return make_plan(NV4_OP_GEMV, context, desc, options, plan);
}

nvfp4_status nvfp4_problem_gemm(const nvfp4_gemm_desc *desc, nvfp4_problem **problem)
{
    return make_problem(NV4_OP_GEMM, desc, problem);
}

nvfp4_status nvfp4_plan_gemm(nvfp4_context *context, const nvfp4_gemm_desc *desc, const nvfp4_plan_options *options,
                             nvfp4_plan **plan)
{
    return make_plan(NV4_OP_GEMM, context, desc, options, plan);
}

nvfp4_status nvfp4_problem_dual(const nvfp4_dual_desc *desc, nvfp4_problem **problem)
{
    return make_problem(NV4_OP_DUAL, desc, problem);
}

nvfp4_status nvfp4_plan_dual(nvfp4_context *context, const nvfp4_dual_desc *desc, const nvfp4_plan_options *options,
                             nvfp4_plan **plan)
{
    return make_plan(NV4_OP_DUAL, context, desc, options, plan);
}

nvfp4_status nvfp4_problem_grouped(const nvfp4_grouped_desc *desc, nvfp4_problem **problem)
{
    return make_problem(NV4_OP_GROUPED, desc, problem);
}

nvfp4_status nvfp4_plan_grouped(nvfp4_context *context, const nvfp4_grouped_desc *desc,
                                const nvfp4_plan_options *options, nvfp4_plan **plan)
{
    return make_plan(NV4_OP_GROUPED, context, desc, options, plan);
}

nvfp4_status nvfp4_problem_experts(const nvfp4_experts_desc *desc, nvfp4_problem **problem)
{
    return make_problem(NV4_OP_EXPERTS, desc, problem);
}

nvfp4_status nvfp4_plan_experts(nvfp4_context *context, const nvfp4_experts_desc *desc,
                                const nvfp4_plan_options *options, nvfp4_plan **plan)
{
    return make_plan(NV4_OP_EXPERTS, context, desc, options, plan);
}

nvfp4_status nvfp4_problem_moe(const nvfp4_moe_desc *desc, nvfp4_problem **problem)
{
    return make_problem(NV4_OP_MOE, desc, problem);
}

nvfp4_status nvfp4_plan_moe(nvfp4_context *context, const nvfp4_moe_desc *desc, const nvfp4_plan_options *options,
                            nvfp4_plan **plan)
{
    return make_plan(NV4_OP_MOE, context, desc, options, plan);
}

nvfp4_status nvfp4_problem_quantize(const nvfp4_quantize_desc *desc, nvfp4_problem **problem)
{
    return make_problem(NV4_OP_QUANTIZE, desc, problem);
}

nvfp4_status nvfp4_plan_quantize(nvfp4_context *context, const nvfp4_quantize_desc *desc,
                                 const nvfp4_plan_options *options, nvfp4_plan **plan)
{
    return make_plan(NV4_OP_QUANTIZE, context, desc, options, plan);
}
