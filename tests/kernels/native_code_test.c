/* The machine code that the real compilers make. */
#include "base/arith.h"
#include "batch.h"
#include "jit/source.h"
#include "support/host.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GEMM "gemm:m=128,n=7168,k=2048"

/* Its body is to free(). */
static nv4_source render(const char *arch, const char *pin, const char *text)
{
    static nv4_recipe recipe;
    nv4_target target;
    nv4_variant variant;
    nv4_text body = {0};
    nv4_source source;
    nvfp4_problem problem = nv4_parsed(text);
    cr_assert_eq(nv4_target_by_name(arch, &target), NVFP4_OK);
    cr_assert_eq(nv4_variant_choose(&problem, &target, pin, &variant), NVFP4_OK, "%s", nvfp4_last_error());
    nv4_recipe_prepare(&problem, &target, &variant, &recipe);
    cr_assert_eq(nv4_render(&recipe.kernels[0], &recipe.target, &body, &source, NULL), NVFP4_OK, "%s",
                 nvfp4_last_error());
    return source;
}

/* Triton 3.6 writes these for a block-scaled dot of 128 x 128 x 256. */
Test(native_code, descriptors_match_tritons)
{
    nv4_source source = render("sm_100a", "family=tcgen05,tokens=128", GEMM);
    cr_expect(strstr(source.body, "instruction, 0x08200480;"));
    cr_expect(strstr(source.body, "high_word, 0x40004040;"));
    free((void *)source.body);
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

static nv4_compilers *need_tools(void)
{
    if (!has_disassembler())
        cr_skip_test("needs nvdisasm on PATH");
    nv4_compilers *compilers;
    cr_assert_eq(nv4_compilers_create(NULL, 0, NULL, &compilers), NVFP4_OK);
    if (!nv4_compiler_available(compilers, NVFP4_COMPILER_NVRTC)) {
        nv4_compilers_destroy(compilers);
        cr_skip_test("needs NVRTC");
    }
    return compilers;
}

/* Frees the body. */
static nv4_text sass_of(nv4_compilers *compilers, nv4_source source)
{
    nv4_cubin cubin;
    nv4_text sass = {0};
    cr_assert_eq(nv4_compile(compilers, NVFP4_COMPILER_AUTO, &source, &cubin, NULL), NVFP4_OK, "%s",
                 nvfp4_last_error());
    disassemble(&cubin, &sass);
    free(cubin.bytes);
    free((void *)source.body);
    cr_assert_not_null(sass.data);
    return sass;
}

/* A descriptor is a pair of registers, so it starts at an even one. See templates/product/copy.ptx. */
Test(native_code, copies_with_a_cache_policy_have_a_legal_descriptor)
{
    static const char *const cases[][2] = {
        {"family=few-token", "gemm:m=16,n=28672,k=4096,input=fp16"},
        {"family=few-token,tile=64,row_blocks=2,k_warps=2", "moe:tokens=1,hidden=2048,inter=512,experts=256,topk=8"},
        {"family=tiled", "gemm:m=64,n=4099,k=464,input=bf16"},
        {"family=wgmma,staged=0,tokens=64", "dual:m=64,n=4096,k=4096,input=bf16"},
    };
    nv4_compilers *compilers = need_tools();
    for (int i = 0; i < NV4_COUNT(cases); i++) {
        nv4_source source = render("sm_90a", cases[i][0], cases[i][1]);
        cr_expect(strstr(source.body, "L2::cache_hint"), "%s has no policy", cases[i][0]);
        nv4_text sass = sass_of(compilers, source);
        int descriptors = 0;
        for (const char *at = sass.data; (at = strstr(at, "desc[UR")); descriptors++) {
            at += strlen("desc[UR");
            cr_expect_eq(strtol(at, NULL, 10) % 2, 0, "%s, %s: desc[UR%.20s", cases[i][0], cases[i][1], at);
        }
        cr_expect_gt(descriptors, 0);
        nv4_text_free(&sass);
    }
    nv4_compilers_destroy(compilers);
}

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
    nv4_compilers *compilers = need_tools();
    for (int i = 0; i < NV4_COUNT(families); i++) {
        for (const char *const *arch = families[i].targets; *arch; arch++) {
            nv4_text sass = sass_of(compilers, render(*arch, families[i].pin, families[i].problem));
            for (const char *const *name = families[i].instructions; *name; name++)
                cr_expect(strstr(sass.data, *name), "%s on %s has no %s", families[i].pin, *arch, *name);
            nv4_text_free(&sass);
        }
    }
    nv4_compilers_destroy(compilers);
}
