/* nvfp4-tune --emit-ptx */
#include "api/internal.h"
#include "cli/output.h"
#include "cli/worker.h"
#include "kernels/variant.h"
#include "tuner/settings.h"

static nvfp4_status emit_shape(const nv4_gpu *gpu, const nvfp4_problem *shape, const char *pin)
{
    nv4_choice choice;
    nvfp4_origin origin;
    NV4_TRY(nv4_context_choose(gpu->context, shape, pin, &choice, &origin));
    nv4_recipe recipe;
    nv4_recipe_prepare(shape, nv4_jit_target(gpu->jit), &choice.variant, &recipe);
    char variant[NV4_VARIANT_TEXT_CAPACITY];
    nv4_variant_format(&choice.variant, variant);
    nv4_text ptx NV4_CLEANUP(nv4_text_free) = {0};
    for (int i = 0; i < recipe.kernel_count; i++) {
        nv4_text_printf(&ptx, "// ");
        nv4_problem_format(shape, &ptx);
        nv4_text_printf(&ptx, "\n// %s, module %d of %d\n", variant, i + 1, recipe.kernel_count);
        NV4_TRY(nv4_kernel_ptx(&recipe.kernels[i], &recipe.target, &ptx));
    }
    NV4_TRY(nv4_text_status(&ptx));
    fwrite(ptx.data, 1, ptx.length, stdout);
    return NVFP4_OK;
}

static nvfp4_status emit_all(const nv4_options *options)
{
    nv4_gpu gpu NV4_CLEANUP(nv4_gpu_close) = {0};
    NV4_TRY(nv4_gpu_open(&options->context, &gpu));
    NV4_TRY(nv4_options_check(options, gpu.context, false));
    for (int row = 0; row < options->problems.count * options->pin_count; row++) {
        nvfp4_problem problem = nv4_problems_get(&options->problems, row / options->pin_count), shape;
        int64_t tokens[NV4_MAX_BUCKETS];
        int count = nv4_shapes_of(&problem, tokens);
        for (int i = 0; i < count; i++) {
            nv4_problem_with_tokens(&problem, tokens[i], &shape);
            NV4_TRY(emit_shape(&gpu, &shape, options->pins[row % options->pin_count]));
        }
    }
    return NVFP4_OK;
}

int nv4_emit_ptx(const nv4_settings *settings)
{
    return nv4_exit_status(emit_all(&settings->shared));
}
