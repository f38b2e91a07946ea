/* What the real compilers make of the Blackwell families. */
#include "base/arith.h"
#include "batch.h"
#include "jit/source.h"
#include "support/host.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GEMM "gemm:m=128,n=7168,k=2048"

static nv4_rendering render(const char *arch, const char *pin, const char *text)
{
    static nv4_recipe recipe;
    nv4_target target;
    nv4_variant variant;
    nv4_rendering rendering;
    nvfp4_problem problem = nv4_parsed(text);
    cr_assert_eq(nv4_target_by_name(arch, &target), NVFP4_OK);
    cr_assert_eq(nv4_variant_choose(&problem, &target, pin, &variant), NVFP4_OK, "%s", nvfp4_last_error());
    nv4_recipe_prepare(&problem, &target, &variant, &recipe);
    cr_assert_eq(nv4_render(&recipe.kernels[0], &recipe.target, &rendering), NVFP4_OK, "%s", nvfp4_last_error());
    return rendering;
}

/* Triton 3.6 writes these for a block-scaled dot of 128 x 128 x 256. */
Test(native_code, descriptors_match_tritons)
{
    nv4_rendering rendering = render("sm_100a", "family=tcgen05,tokens=128", GEMM);
    cr_expect(strstr(rendering.body.data, "instruction, 0x08200480;"));
    cr_expect(strstr(rendering.body.data, "high_word, 0x40004040;"));
    nv4_text_free(&rendering.body);
}

/* NOLINTBEGIN(cert-env33-c): the commands are the test's own */
static void disassemble(const nv4_cubin *cubin, nv4_text *sass)
{
    char path[4096], command[4200], chunk[4096];
    snprintf(path, sizeof path, "%s/kernel.cubin", nv4_test_folder());
    FILE *file = fopen(path, "wb");
    cr_assert(file && fwrite(cubin->bytes, cubin->size, 1, file) == 1 && fclose(file) == 0);
    snprintf(command, sizeof command, "nvdisasm -c '%s'", path);
    FILE *output = popen(command, "r");
    cr_assert_not_null(output);
    for (size_t count; (count = fread(chunk, 1, sizeof chunk, output)) > 0;)
        nv4_text_append(sass, chunk, count);
    cr_assert_eq(pclose(output), 0, "%s failed", command);
}

static bool has_disassembler(void)
{
    return system("command -v nvdisasm >/dev/null") == 0;
}
/* NOLINTEND(cert-env33-c) */

Test(native_code, sass_has_the_native_instructions)
{
    static const struct {
        const char *pin, *problem, *targets[5], *instructions[5];
    } families[] = {
        {"family=gemv-cvt", "gemv:m=7168,k=2048", {"sm_100a", "sm_103a", "sm_120a", "sm_121a"}, {"F2FP.F16.E2M1"}},
        {"family=mma-cvt",
         "gemm:m=8,n=4096,k=4096,input=fp16",
         {"sm_100a", "sm_103a", "sm_120a", "sm_121a"},
         {"F2FP.F16.E2M1", "HMMA.16816.F32"}},
        {"family=mma-fp4", GEMM, {"sm_120a", "sm_121a"}, {"OMMA.SF.16864.F32.E2M1.E2M1.UE4M3.4X"}},
        {"family=tcgen05", GEMM, {"sm_100a", "sm_103a"}, {"UTCOMMA", "UTCCP", "UTMALDG", "LDTM"}},
    };
    if (!has_disassembler())
        cr_skip_test("needs nvdisasm on PATH");
    nv4_compilers *compilers;
    cr_assert_eq(nv4_compilers_create(NULL, 0, NULL, &compilers), NVFP4_OK);
    if (!nv4_compiler_available(compilers, NVFP4_COMPILER_NVRTC)) {
        nv4_compilers_destroy(compilers);
        cr_skip_test("needs NVRTC");
    }
    for (int i = 0; i < NV4_COUNT(families); i++) {
        for (const char *const *arch = families[i].targets; *arch; arch++) {
            nv4_rendering rendering = render(*arch, families[i].pin, families[i].problem);
            nv4_cubin cubin;
            nv4_text sass = {0};
            cr_assert_eq(nv4_compile(compilers, NVFP4_COMPILER_AUTO, &rendering.source, &cubin, NULL), NVFP4_OK, "%s",
                         nvfp4_last_error());
            disassemble(&cubin, &sass);
            for (const char *const *name = families[i].instructions; *name; name++)
                cr_expect(sass.data && strstr(sass.data, *name), "%s on %s has no %s", families[i].pin, *arch, *name);
            free(cubin.bytes);
            nv4_text_free(&sass);
            nv4_text_free(&rendering.body);
        }
    }
    nv4_compilers_destroy(compilers);
}
