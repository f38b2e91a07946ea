#include "toys.h"

#include "kernels/spec.h"

#include <inttypes.h>

long nv4_toy_estimates;
int nv4_toy_revision;

enum { WIDEST = 4 };

static const nv4_knob knobs[] = {NV4_KNOB("width", 1, 2, 3, WIDEST)};

static const char *takes(const nvfp4_problem *problem, const nv4_target *target)
{
    (void)target;
    return problem->op == NV4_OP_GEMM ? NULL : "it takes only a GEMM";
}

static const char *check(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    if (knob[0] > problem->tokens)
        return "width must be at most m";
    return knob[0] == WIDEST && target->lacks_nvrtc ? "width 4 needs NVRTC" : NULL;
}

static double plain_us(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    (void)problem, (void)target;
    nv4_toy_estimates++;
    return 10.0 / knob[0];
}

static double novel_us(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    return plain_us(problem, target, knob) / 10;
}

static void prepare(nv4_recipe *recipe)
{
    nv4_kernel_spec *kernel = nv4_add_kernel(recipe, "toy", recipe->variant.family->name);
    kernel->threads = NV4_WARP;
    kernel->param_bytes = 8;
    kernel->needs_nvrtc = recipe->variant.knobs[0] == WIDEST;
    nv4_set_number(&kernel->values, "tokens", recipe->problem.tokens);
    nv4_set_number(&kernel->values, "rows", recipe->problem.rows);
    nv4_set_number(&kernel->values, "width", recipe->variant.knobs[0]);
    nv4_set_number(&kernel->values, "unproven", recipe->variant.family->unproven);
    nv4_set_number(&kernel->values, "sm_count", recipe->target.sm_count);
    nv4_set_number(&kernel->values, "revision", nv4_toy_revision);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
const nv4_family *__wrap_nv4_family_at(int index);
nvfp4_status __wrap_nv4_template_render(const nv4_file *files, const char *path, const nv4_values *values,
                                        nv4_text *out);

const nv4_family *__wrap_nv4_family_at(int index)
{
    static const nv4_family families[] = {
        {.name = "plain",
         .knobs = knobs,
         .knob_count = 1,
         .takes = takes,
         .check = check,
         .estimate_us = plain_us,
         .prepare = prepare},
        {.name = "novel",
         .knobs = knobs,
         .knob_count = 1,
         .unproven = true,
         .takes = takes,
         .check = check,
         .estimate_us = novel_us,
         .prepare = prepare},
    };
    return index < NV4_COUNT(families) ? &families[index] : NULL;
}

nvfp4_status __wrap_nv4_template_render(const nv4_file *files, const char *path, const nv4_values *values,
                                        nv4_text *out)
{
    (void)files, (void)path;
    nv4_text_printf(out, ".reg .b32 value;\n");
    for (int i = 0; i < values->count; i++)
        nv4_text_printf(out, "mov.b32 value, %" PRId64 ";\n", values->items[i].number);
    return nv4_text_status(out);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
