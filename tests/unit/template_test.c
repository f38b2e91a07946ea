#include "template/template.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

static const char library[] = "#let lanes = 32\n"
                              "#macro broken(x)\n"
                              "${x / 0}\n"
                              "#end\n"
                              "library\n";

static nvfp4_status render(const char *source, nv4_text *out)
{
    const nv4_file files[] = {{"main.ptx", source}, {"lib/a.ptx", library}, {NULL, NULL}};
    nv4_values values = {0};
    nv4_set_number(&values, "n", 1);
    nv4_set_ambient(&values, "n", 6);
    nv4_set_value(&values, (nv4_value){.name = "type", .word = "bf16", .is_ambient = true});
    if (strncmp(source, "#param", 6) == 0) {
        nv4_set_number(&values, "rows", 40);
        nv4_set_word(&values, "math", "f16");
    }
    return nv4_template_render(files, "main.ptx", &values, out);
}

static void expands(const char *source, const char *expected)
{
    nv4_text out = {0};
    cr_assert_eq(render(source, &out), NVFP4_OK, "%s\ngave %s", source, nvfp4_last_error());
    cr_expect_str_eq(out.data, expected, "%s\ngave\n%s", source, out.data);
    nv4_text_free(&out);
}

static void refused(const char *source, const char *message)
{
    nv4_text out = {0};
    nv4_text_append(&out, "kept", 4);
    cr_expect_eq(render(source, &out), NVFP4_ERROR_INTERNAL, "%s", source);
    cr_expect_not_null(strstr(nvfp4_last_error(), message), "%s\ngave %s", source, nvfp4_last_error());
    cr_expect_str_eq(out.data, "kept");
    nv4_text_free(&out);
}

Test(template, text)
{
    expands("", "");
    expands("mov {a, b}, %tid.x; // $L ${n}$\n", "mov {a, b}, %tid.x; // $L 6$\n");
    expands("\n\na  \r\n\n  \n## gone\n\n  b ${\"\"}", "a\n\n  b\n");
}

Test(template, expressions_follow_c)
{
    expands("${1 + 2 * 3} ${(1 + 2) * 3} ${10 - 3 - 2} ${-7 / 2} ${-7 % 2} ${1 << 2 + 1} ${-8 >> 1}",
            "7 9 5 -3 -1 8 -4\n");
    expands("${6 & 3 | 8 ^ 1} ${1 < 2 == 1} ${2 <= 1} ${2 >= 2} ${3 > 3} ${~0} ${!5} ${+0xfF}",
            "11 1 0 1 0 -1 0 255\n");
    expands("${0 && 1 / 0} ${2 || missing(\"x\" + 1)} ${0 || 1 && 7} ${0 ? nope : n > 9 ? 1 : \"w\"}", "0 1 1 w\n");
    expands("${type == \"bf16\"} ${type != \"bf1\"} ${n == \"6\"} ${-9223372036854775807 - 1}",
            "1 1 0 -9223372036854775808\n");
}

Test(template, builtins)
{
    expands("${min(4, 2)} ${max(-4, -2)} ${log2(1)} ${log2(255)}", "2 -2 0 7\n");
    expands("${ceil_div(7, 2)} ${ceil_div(-7, 2)} ${round_up(17, 16)} ${round_up(16, 16)}", "4 -3 32 16\n");
    expands("${hex(171)} ${hex(-1)} {${list(\"acc\", 4, 3)}}[${list(\"a\", 0, 0)}]",
            "000000AB FFFFFFFF {acc4, acc5, acc6}[]\n");
}

Test(template, blocks)
{
    expands("#for i in 0..n / 2\n  #if i == 0 ## first\na\n#elif i == 1\nb\n#else\nc\n#end\n#end", "a\nb\nc\n");
    expands("#for i in 3..3\nx\n#end\n#for i in -1..1\n${i}\n#end\n", "-1\n0\n");
    expands("#let x = 1 + \\\n   2\n#assert x == 3, \"no\"\n${x}", "3\n");
}

Test(template, scopes)
{
    expands("#let x = 1\n#for i in 0..2\n#let x = x + 1\n${x}\n#end\n#if 1\n#let x = x + 4\n#end\n${x}", "2\n2\n5\n");
    expands("#macro m()\n${n}\n#end\n#for n in 0..1\n#m()\n#end", "6\n");
    refused("#macro m()\n#let y = 1\n#end\n#m()\n${y}", "main.ptx:5: unknown name 'y'");
    refused("#macro m()\n${i}\n#end\n#for i in 0..1\n#m()\n#end", "unknown name 'i'");
}

Test(template, functions)
{
    expands("#let f(a, b) = a * n + b\n#let fact(x) = x < 2 ? 1 : x * fact(x - 1)\n${f(f(1, 2), 3)} ${fact(5)}",
            "51 120\n");
    expands("#macro m(base)\n#let at(i) = base + i\n${at(2)}\n#end\n#m(40)", "42\n");
    expands("#let f() = n\n#for n in 0..1\n${f()}\n#end", "6\n");
}

Test(template, macros)
{
    expands("#m(acc${n}, ${n * 2}, -0x10)\n#macro m(r, a, b)\n${r} ${a + b} ${b}\n#end", "acc6 -4 -0x10\n");
    expands("#macro m(a, b, c, d)\n${a}|${b}|${c}|${d}\n#end\n#m({x, y}, [p + (1, 2)], \"s, t\", \\\n "
            "${list(\"r\", 0, 2)})\n#m(0f3F800000, , ${hex(16)}, 1.5)",
            "{x, y}|[p + (1, 2)]|s, t|r0, r1\n0f3F800000||00000010|1.5\n");
    expands("#macro to_bf16(x)\nbf ${x}\n#end\n#macro call(f)\n#${f}(1)\n#end\n#call(to_bf16)\n#to_${type}(2)",
            "bf 1\nbf 2\n");
    expands("#if n > 6\n#macro m()\na\n#end\n#else\n#macro m()\nb\n#end\n#end\n#m()", "b\n");
}

#define DECLARED "#param rows\n#param math: bf16 | f16 ## of the products\n"
#define USED "${rows} ${math}\n"

Test(template, parameters)
{
    expands(DECLARED USED "${math == \"bf16\"} ${\"f16\" == math}", "40 f16\n0 1\n");
    expands(DECLARED "#if 0\n#m(${rows})\n#let m = math\n#end", "");
    refused(DECLARED "#param n, k\n" USED "${n} ${k}", "main.ptx:3: the parameter 'k' was not given");
    refused(DECLARED "rows ${math} rows ${rows2}\n#let x = 1 ## rows", "main.ptx:1: the parameter 'rows' is not used");
    refused("#param rows\n${rows}", "main.ptx:1: no #param declares 'math'");
    refused("#param rows\n" USED, "main.ptx:2: unknown name 'math'");
    refused("#param rows, math\n" USED, "main.ptx:1: the parameter 'math' must be a number");
    refused("#param rows: few | many\n" USED, "the parameter 'rows' must be a word");
    refused("#param rows k\n" USED, "expected the end of the line at 'k'");
    refused("#param math: bf16 | tf32 ## f16\n" USED, "main.ptx:1: unknown word 'f16' for math: bf16 | tf32");
    refused(DECLARED USED "#if math == \"fp16\"\n#end", "main.ptx:4: unknown word 'fp16' for math");
}

Test(template, a_global_has_one_owner)
{
    refused(DECLARED USED "#let rows = 1", "main.ptx:4: 'rows' is already set by C");
    refused("#include \"lib/a.ptx\"\n#let lanes = 16", "main.ptx:2: 'lanes' is already set by lib/a.ptx");
}

Test(template, includes_once)
{
    expands("#include \"lib/a.ptx\"\n#include \"lib/a.ptx\"\n#include \"main.ptx\"\n${lanes}", "library\n32\n");
}

Test(template, errors_name_the_line_and_the_calls)
{
    refused("#include \"lib/a.ptx\"\n#macro outer()\n#broken(4)\n#end\n\n#outer()",
            "lib/a.ptx:3: division by zero in 4 / 0\n  in broken, called from main.ptx:3\n"
            "  in outer, called from main.ptx:6");
    refused("#let a = \\\n 1\n#assert n < 4, \"n is ${n}\"", "main.ptx:3: assertion failed: n is 6");
}

Test(template, arithmetic_errors)
{
    static const char *const overflows[] = {
        "${9223372036854775807 + 1}",
        "${-9223372036854775807 - 2}",
        "${0x100000000 * 0x80000000}",
        "${1 << 63}",
        "${9223372036854775808}",
        "${(-9223372036854775807 - 1) / -1}",
        "${-(-9223372036854775807 - 1)}",
        "${round_up(9223372036854775807, 2)}",
        "${hex(1 << 32)}",
        "${list(\"a\", 9223372036854775807, 2)}",
    };
    for (size_t i = 0; i < sizeof overflows / sizeof *overflows; i++)
        refused(overflows[i], "overflow");
    refused("${1 % 0}", "division by zero");
    refused("${ceil_div(1, 0)}", "division by zero");
    refused("${1 >> 64}", "shift");
    refused("${log2(0)}", "positive");
    refused("${list(\"a\", 0, -1)}", "count");
    refused("${type + 1}", "the word 'bf16'");
    refused("#if type\n#end", "the word 'bf16'");
}

Test(template, syntax_errors)
{
    refused("${n", "expected '}'");
    refused("${(n}", "expected ')'");
    refused("${}", "expected a value");
    refused("${010}", "decimal");
    refused("${\"a}\nb\"}", "closing quote");
    refused("${n ? 1}", "expected ':'");
    refused("${min(1)}", "takes 2 arguments");
    refused("${sqrt(4)}", "unknown function 'sqrt'");
    refused("#let x = 1 2", "expected the end of the line at '2'");
    refused("#let f(x) = x +", "main.ptx:1: expected a value");
    refused("#for i 0..2\n#end", "name in first..end");
    refused("a\n#for i in 0..2", "main.ptx:2: #for has no #end");
    refused("#end", "no block");
    refused("#if 1\n#else\n#elif 1\n#end", "#elif cannot follow the #else of line 2");
    refused("#endif", "unknown directive '#endif'");
    refused("#nope(1)", "unknown macro 'nope'");
    refused("#macro m(a)\n#end\n#m(1, 2)", "'m' takes 1 arguments, and was given 2");
    refused("#macro m(a)\n#end\n#m(1", "expected ')'");
    refused("#macro m()\n#end\n#macro m()\n#end", "already defined at main.ptx:1");
    refused("#include \"b.ptx\"", "main.ptx:1: there is no template 'b.ptx'");
}

Test(template, runaways_stop)
{
    refused("#macro m()\n#m()\n#end\n#m()", "runaway recursion");
    refused("#let f() = f()\n${f()}", "runaway recursion");
    refused("#for i in 0..1 << 62\n#end", "runaway expansion");
    refused("#macro m(x)\n#m(${x}${x})\n#end\n#m(ab)", "runaway expansion");
}

Test(template, too_many_values)
{
    static char names[NV4_MAX_VALUES + 1][8];
    const nv4_file files[] = {{"a", "${v159}"}, {NULL, NULL}};
    nv4_values values = {0};
    nv4_text out = {0};
    for (int i = 0; i <= NV4_MAX_VALUES; i++) {
        snprintf(names[i], sizeof names[i], "v%d", i);
        if (i == NV4_MAX_VALUES)
            cr_expect_eq(nv4_template_render(files, "a", &values, &out), NVFP4_OK);
        nv4_set_ambient(&values, names[i], i);
    }
    cr_expect_eq(nv4_template_render(files, "a", &values, &out), NVFP4_ERROR_INTERNAL);
    cr_expect_str_eq(out.data, "159\n");
    nv4_text_free(&out);
}
