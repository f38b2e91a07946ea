/* nvfp4-tune --emit-ptx */
#include "api/internal.h"
#include "cli/output.h"
#include "kernels/variant.h"
#include "tuner/rows.h"

static nvfp4_status append_shape(nvfp4_context *context, const nvfp4_problem *shape, const char *pin, nv4_text *ptx)
{
    nv4_choice choice;
    nvfp4_origin origin;
    NV4_TRY(nv4_context_choose(context, shape, pin, &choice, &origin));
    nv4_recipe recipe;
    nv4_recipe_prepare(shape, nv4_jit_target(nv4_context_jit(context)), &choice.variant, &recipe);
    char variant[NV4_VARIANT_TEXT_CAPACITY];
    nv4_variant_format(&choice.variant, variant);
    for (int i = 0; i < recipe.kernel_count; i++) {
        nv4_text_printf(ptx, "// ");
        nv4_problem_format(shape, ptx);
        nv4_text_printf(ptx, "\n// %s, module %d of %d\n", variant, i + 1, recipe.kernel_count);
        NV4_TRY(nv4_kernel_ptx(&recipe.kernels[i], &recipe.target, ptx));
    }
    return nv4_text_status(ptx);
}

static nvfp4_status emit_problem(nvfp4_context *context, const nvfp4_problem *problem, const char *pin)
{
    int64_t tokens[NV4_MAX_BUCKETS];
    int count = nv4_shapes_of(problem, tokens);
    nvfp4_status status = NVFP4_OK;
    for (int i = 0; i < count && status == NVFP4_OK; i++) {
        nvfp4_problem shape;
        nv4_problem_with_tokens(problem, tokens[i], &shape);
        nv4_text ptx = {0};
        status = append_shape(context, &shape, pin, &ptx);
        if (status == NVFP4_OK)
            fwrite(ptx.data, 1, ptx.length, stdout);
        nv4_text_free(&ptx);
    }
    return status;
}

int nv4_emit_ptx(const nv4_settings *settings)
{
    const nv4_options *options = &settings->shared;
    nvfp4_context *context = NULL;
    nvfp4_status status = nvfp4_context_create(&settings->shared.context, &context);
    if (status == NVFP4_OK)
        status = nv4_options_check(options, context, false);
    for (int i = 0; i < options->problems.count && status == NVFP4_OK; i++) {
        nvfp4_problem problem;
        nv4_problems_get(&options->problems, i, &problem);
        for (int pin = 0; pin < options->pin_count && status == NVFP4_OK; pin++)
            status = emit_problem(context, &problem, options->pins[pin]);
    }
    int exit_status = nv4_exit_status(status);
    nvfp4_context_destroy(context);
    return exit_status;
}
