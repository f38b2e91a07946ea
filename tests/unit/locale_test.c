/* The host's locale must change neither PTX nor a problem's text. */
#include "problem/problem.h"
#include "template/template.h"

#include <criterion/criterion.h>
#include <locale.h>

static void use_decimal_commas(void)
{
    if (!setlocale(LC_ALL, "de_DE.UTF-8"))
        cr_skip_test("the locale de_DE.UTF-8 is not installed");
    cr_assert_str_eq(localeconv()->decimal_point, ",");
}

Test(locale, templates)
{
    use_decimal_commas();
    const nv4_file files[] = {{"a", "#macro m(x, y)\n${x} ${y * 1000} ${hex(y)}\n#end\n#m(1.5, 1234567)"},
                              {NULL, NULL}};
    nv4_text text = {0};
    cr_assert_eq(nv4_template_render(files, "a", &(nv4_values){0}, &text), NVFP4_OK);
    cr_expect_str_eq(text.data, "1.5 1234567000 0012D687\n");
    nv4_text_free(&text);
}

Test(locale, problems)
{
    use_decimal_commas();
    nvfp4_problem problem;
    cr_expect_neq(nv4_problem_parse("gemv:m=7.168,k=16", &problem), NVFP4_OK);
    cr_assert_eq(nv4_problem_parse("GEMM:M=1..4096,N=1234567,K=16384,INPUT=BF16", &problem), NVFP4_OK);
    nv4_text text = {0};
    nv4_problem_format(&problem, &text);
    cr_expect_str_eq(text.data, "gemm:m=1..4096,n=1234567,k=16384,input=bf16");
    nv4_text_free(&text);
}
