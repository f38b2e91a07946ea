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
    nv4_text whole NV4_CLEANUP(nv4_text_free) = {0};
    if (nv4_require(problem, "problem") == NVFP4_OK)
        nv4_problem_format(problem, &whole);
    if (nv4_text_status(&whole) != NVFP4_OK)
        nv4_text_free(&whole);
    nv4_text_copy_out(&whole, text, text ? capacity : 0);
    return whole.length;
}

void nvfp4_problem_destroy(nvfp4_problem *problem)
{
    free(problem);
}

/* Defines nvfp4_problem_<name> and nvfp4_plan_<name>. */
#define DESCRIPTOR_CALLS(name, op)                                                              \
    nvfp4_status nvfp4_problem_##name(const nvfp4_##name##_desc *desc, nvfp4_problem **problem) \
    {                                                                                           \
        return make_problem(op, desc, problem);                                                 \
    }                                                                                           \
    nvfp4_status nvfp4_plan_##name(nvfp4_context *context, const nvfp4_##name##_desc *desc,     \
                                   const nvfp4_plan_options *options, nvfp4_plan **plan)        \
    {                                                                                           \
        return make_plan(op, context, desc, options, plan);                                     \
    }

DESCRIPTOR_CALLS(gemv, NV4_OP_GEMV)
DESCRIPTOR_CALLS(gemm, NV4_OP_GEMM)
DESCRIPTOR_CALLS(dual, NV4_OP_DUAL)
DESCRIPTOR_CALLS(grouped, NV4_OP_GROUPED)
DESCRIPTOR_CALLS(experts, NV4_OP_EXPERTS)
DESCRIPTOR_CALLS(moe, NV4_OP_MOE)
DESCRIPTOR_CALLS(quantize, NV4_OP_QUANTIZE)
