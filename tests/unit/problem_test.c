#include "base/arith.h"
#include "problem/keys.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

static nvfp4_problem parsed(const char *text)
{
    nvfp4_problem problem;
    cr_assert_eq(nv4_problem_parse(text, &problem), NVFP4_OK, "%s: %s", text, nvfp4_last_error());
    return problem;
}

static void is_written(const nvfp4_problem *problem, const char *expected)
{
    nv4_text text = {0};
    nv4_problem_format(problem, &text);
    cr_expect_str_eq(text.data, expected, "got %s, not %s", text.data, expected);
    nv4_text_free(&text);
}

static void becomes(const char *text, const char *canonical)
{
    nvfp4_problem problem = parsed(text);
    is_written(&problem, canonical);
    nvfp4_problem again = parsed(canonical);
    cr_expect_eq(nv4_problem_finish(&again), NVFP4_OK, "%s", canonical);
    cr_expect_arr_eq(&problem, &again, sizeof problem, "%s", text);
}

static void fails_with(nvfp4_status got, nvfp4_status expected, const char *message)
{
    cr_expect_eq(got, expected, "%s: status %d", message, got);
    cr_expect_not_null(strstr(nvfp4_last_error(), message), "got \"%s\", without \"%s\"", nvfp4_last_error(), message);
}

static void refused(const char *text, nvfp4_status status, const char *message)
{
    nvfp4_problem problem = {.k = 77};
    fails_with(nv4_problem_parse(text, &problem), status, message);
    cr_expect_eq(problem.k, 77, "%s was written", text);
}

static void invalid(const char *text, const char *message)
{
    refused(text, NVFP4_ERROR_INVALID_ARGUMENT, message);
}

static void past_limit(const char *text, const char *message)
{
    refused(text, NVFP4_ERROR_UNSUPPORTED, message);
}

Test(problem, every_key_makes_the_round_trip)
{
    static const char *const texts[] = {
        "gemv:m=7168,k=16384,l=1",
        "gemv:m=5,k=48,l=3,output=fp32,weight_row_stride=32,weight_batch_stride=0,weight_scale_row_stride=5,"
        "weight_scale_batch_stride=27,input_batch_stride=3072,input_scale_batch_stride=384,output_batch_stride=24,"
        "alignment=8,scale_alignment=1,output_alignment=4",
        "gemm:m=128,n=7168,k=2048,input=bf16,norm=rms_plus_one,residual=1",
        "gemm:m=0,n=1,k=16,input=bf16,output=fp16",
        "gemm:m=1..64,n=80,k=32,l=2,weight_scales=swizzled,activation=gelu_tanh,bias=1,segments=48+16+16,"
        "input_row_stride=24,input_scale_row_stride=3,output_row_stride=162",
        "dual:m=3,n=130,k=80,input_scales=swizzled,activation=none,bias=1",
        "grouped:m=80+176,n=4096,k=7168,compute=fp8,constant_weights=1",
        "grouped:m=0+0+0,n=8+8+9,k=16+32+16,input=fp16,output=fp32",
        "experts:m=2..9,n=7,k=16,experts=3,activation=silu_clamp,gated=1,weight_expert_stride=64,"
        "weight_scale_expert_stride=9",
        "moe:tokens=1..256,hidden=7168,inter=2048,experts=256,topk=8",
        "moe:tokens=4,hidden=32,inter=16,experts=2,topk=8,input=fp16,ids=int64,activation=relu2,gated=0,"
        "up_expert_stride=512,up_scale_expert_stride=64,down_expert_stride=264,down_scale_expert_stride=33",
        "moe:tokens=4,hidden=32,inter=16,experts=2,topk=8,activation=swiglu_oai,bias=1,interleaved=1,"
        "route_weights=input,global_experts=6",
        "quantize:m=1..9,k=48,input=bf16,output_scales=swizzled,input_row_stride=104,alignment=8",
        "global_scale:m=1..9,k=48,input=fp32",
        "gemm:m=16777216,n=16,k=16",
        "gemv:m=16777216,k=16,l=1",
        "gemv:m=1,k=1048576,l=65535",
        "moe:tokens=262144,hidden=16,inter=16,experts=4096,topk=64",
    };
    for (int i = 0; i < NV4_COUNT(texts); i++)
        becomes(texts[i], texts[i]);
    for (const nv4_key *key = nv4_keys; key->name; key++) {
        char first[64];
        char later[64];
        snprintf(first, sizeof first, ":%s=", key->name);
        snprintf(later, sizeof later, ",%s=", key->name);
        bool seen = false;
        for (int i = 0; i < NV4_COUNT(texts); i++)
            seen = seen || strstr(texts[i], first) || strstr(texts[i], later);
        cr_expect(seen, "no case has %s", key->name);
    }
}

Test(problem, equal_problems_have_one_form)
{
    becomes(" GEMV : K = 32 ,\tM=7\r\n", "gemv:m=7,k=32,l=1");
    becomes("gemm:m=0 .. 8,n=4,k=32,l=1,input=BF16,output=bf16,segments=4", "gemm:m=1..8,n=4,k=32,input=bf16");
    becomes("gemm:m=8..8,n=4,k=32,input_batch_stride=3,output_row_stride=packed", "gemm:m=8,n=4,k=32");
    becomes("gemm:m=8,n=4,k=32,l=2,weight_row_stride=16,weight_batch_stride=64,output_row_stride=8",
            "gemm:m=8,n=4,k=32,l=2");
    becomes("gemv:m=4,k=32,l=2,input_batch_stride=16,output_batch_stride=8", "gemv:m=4,k=32,l=2");
    becomes("dual:m=8,n=4,k=32,input=fp16,input_scales=swizzled,input_scale_row_stride=9",
            "dual:m=8,n=4,k=32,input=fp16");
    becomes("grouped:m=5,n=8 + 8,k=16+16", "grouped:m=5+5,n=8,k=16");
}

Test(problem, sizes_reach_their_fields)
{
    nvfp4_problem p = parsed("gemv:m=7,k=32");
    cr_expect(p.tokens == 1 && p.min_tokens == 1 && p.rows == 7 && p.k == 32 && p.segment_widths[0] == 7);
    p = parsed("moe:tokens=3,hidden=64,inter=32,experts=5,topk=2");
    cr_expect(p.k == 64 && p.rows == 32 && p.gated && p.output_type == NVFP4_TYPE_BF16);
    p = parsed("grouped:m=3+4,n=9+8,k=16+48,input=bf16");
    cr_expect(p.tokens == 7 && p.min_tokens == 7 && p.rows == 9 && p.k == 48 && p.group_count == 2);
    nvfp4_problem gemm;
    nv4_problem_part(&p, 1, &gemm);
    is_written(&gemm, "gemm:m=4,n=8,k=48,input=bf16");
}

Test(problem, malformed_text)
{
    invalid("", "unknown operation ''");
    invalid("conv:m=1", "gemv gemm dual grouped experts moe quantize");
    invalid("gemm", "m is missing; gemm needs: m n k");
    invalid("gemv:m=1,k=16,n=2", "unknown key 'n'; gemv takes: m k l input output");
    invalid("dual:m=1,n=2,k=16,segments=1+1", "unknown key 'segments'");
    invalid("gemv:m=1,k=16,", "expected key=value");
    invalid("gemv:m=1,k=16,M=1", "m is given twice");
    invalid("gemv:m=,k=16", "m= is not a whole number");
    invalid("gemv:m=1 2,k=16", "m=1 2 is not a whole number");
    invalid("gemv:m=1..4,k=16", "m=1..4 is not a whole number");
    invalid("gemv:m=18446744073709551617,k=16", "overflows");
    invalid("grouped:m=1+2,n=1+2+3,k=16", "have 2, 3 and 1 values");
    invalid("grouped:m=1+,n=1,k=16", "not a whole number");
}

Test(problem, bad_values)
{
    invalid("gemv:m=1,k=100", "k=100 must be a multiple of 16");
    invalid("gemv:m=0,k=16", "m=0 is too small");
    invalid("gemm:m=-1,n=1,k=16", "m=-1 is too small");
    invalid("gemm:m=1,n=1,k=0", "k=0 is too small");
    invalid("gemm:m=9..8,n=1,k=16", "m=9..8 is not a range");
    invalid("moe:tokens=1,hidden=16,inter=88,experts=1,topk=1", "inter=88 must be a multiple of 16");
    invalid("gemv:m=1,k=16,input=fp32", "input=fp32 is not accepted; use one of: fp4 fp16 bf16");
    invalid("quantize:m=1,k=16,input=fp4", "use one of: fp16 bf16");
    invalid("gemv:m=1,k=16,weight_scales=tiled", "row_major swizzled");
    invalid("gemm:m=1,n=1,k=16,activation=swiglu_oai", "activation=swiglu_oai needs a gate");
    invalid("experts:m=1,n=1,k=16,experts=1,interleaved=1", "interleaved=1 needs a gate");
    invalid("moe:tokens=1,hidden=16,inter=16,experts=1,topk=1,route_weights=1", "use one of: output input");
    invalid("gemm:m=1,n=1,k=16,norm=rms", "input=fp4 cannot take a norm");
    invalid("gemm:m=1,n=1,k=16,bias=2", "0 or 1");
    invalid("gemm:m=1,n=8,k=16,segments=4+3", "sum to 7");
    invalid("gemm:m=1,n=8,k=16,segments=8+0", "segments=0");
    invalid("gemv:m=1,k=16,alignment=4", "from 8 to 16");
    invalid("gemv:m=1,k=16,alignment=4294967312", "from 8 to 16");
    invalid("gemv:m=1,k=16,scale_alignment=3", "power of two");
    invalid("gemv:m=1,k=16,output=fp32,output_alignment=2", "one fp32 element");
}

Test(problem, bad_strides)
{
    invalid("gemv:m=2,k=64,weight_row_stride=24", "weight_row_stride=24 must be at least 32");
    invalid("gemv:m=2,k=64,weight_row_stride=36", "multiple of 8");
    invalid("gemv:m=2,k=64,weight_row_stride=-1", "too small");
    invalid("gemv:m=2,k=64,l=2,input_batch_stride=44", "multiple of 8");
    invalid("gemv:m=2,k=64,weight_scales=swizzled,weight_scale_row_stride=4", "no row stride");
    invalid("gemv:m=2,k=80,l=2,weight_scales=swizzled,weight_scale_batch_stride=512", "at least 1024");
    invalid("gemv:m=2,k=64,l=2,output_batch_stride=0", "output_batch_stride=0 must be at least 4");
    invalid("gemm:m=2,n=4,k=16,output=fp32,output_row_stride=18", "multiple of 4");
    invalid("moe:tokens=2,hidden=64,inter=16,experts=2,topk=1,output_row_stride=32", "at least 128");
}

Test(problem, output_batches_may_interleave_and_not_overlap)
{
    enum { ROWS = 3, WIDTH = 4, BATCHES = 3, MOST = 60 };
    for (int row = WIDTH; row <= MOST; row += 2)
        for (int batch = 0; batch <= MOST; batch += 2) {
            bool taken[(ROWS + BATCHES) * MOST] = {false};
            bool overlaps = false;
            for (int i = 0; i < BATCHES * ROWS * WIDTH; i++) {
                int at = i / (ROWS * WIDTH) * batch + i / WIDTH % ROWS * row + i % WIDTH;
                overlaps = overlaps || taken[at];
                taken[at] = true;
            }
            nvfp4_problem p = parsed("gemm:m=3,n=2,k=16,l=3");
            p.strides.output = (nv4_strides){row, batch};
            cr_assert_eq(nv4_problem_finish(&p) != NVFP4_OK, overlaps, "row %d, batch %d", row, batch);
        }
}

Test(problem, limits)
{
    past_limit("gemm:m=16777217,n=1,k=16", "m=16777217 is past the limit");
    past_limit("gemm:m=1,n=9223372036854775807,k=16", "to 16777216");
    past_limit("gemm:m=1,n=1,k=1048592", "to 1048576");
    past_limit("gemm:m=1,n=1,k=16,l=65536", "to 65535");
    past_limit("gemm:m=1,n=9,k=16,segments=1+1+1+1+1+1+1+1+1", "limit of 8");
    past_limit("experts:m=1,n=1,k=16,experts=4097", "to 4096");
    past_limit("moe:tokens=1,hidden=16,inter=16,experts=1,topk=65", "to 64");
    past_limit("moe:tokens=262145,hidden=16,inter=16,experts=1,topk=64", "tokens * topk");
    past_limit("grouped:m=16777216+1,n=1,k=16", "the sum of m");
    past_limit("grouped:m=1,n=1+16777216,k=1048576", "group 1: weights is past the limit");
    past_limit("gemv:m=2,k=16,weight_row_stride=1073741832", "to 1073741824");
    past_limit("gemv:m=16777216,k=16,l=65535,weight_row_stride=1073741824", "weights is past the limit");
    past_limit("gemv:m=1,k=16,l=2,output_batch_stride=1099511627776", "output is past the limit");

    nv4_text text = {0};
    nv4_text_printf(&text, "grouped:n=1,k=16,m=1");
    for (int i = 1; i < NVFP4_MAX_GROUPS; i++)
        nv4_text_printf(&text, "+1");
    cr_expect_eq(parsed(text.data).group_count, NVFP4_MAX_GROUPS);
    nv4_text_printf(&text, "+1");
    past_limit(text.data, "limit of 256");
    nv4_text_free(&text);
}

Test(problem, fields_that_text_cannot_spell)
{
    nvfp4_problem p = parsed("dual:m=1,n=2,k=16");
    p.activation = (nvfp4_activation)-3;
    fails_with(nv4_problem_finish(&p), NVFP4_ERROR_INVALID_ARGUMENT, "activation=-3");
    p = parsed("dual:m=1,n=2,k=16");
    p.segment_count = 2;
    fails_with(nv4_problem_finish(&p), NVFP4_ERROR_INVALID_ARGUMENT, "only gemm takes segments");
    p = parsed("gemv:m=1,k=16");
    p.has_bias = true;
    fails_with(nv4_problem_finish(&p), NVFP4_ERROR_INVALID_ARGUMENT, "gemv takes no bias");
    p = parsed("gemm:m=4,n=2,k=16");
    p.min_tokens = -1;
    fails_with(nv4_problem_finish(&p), NVFP4_ERROR_INVALID_ARGUMENT, "min_m");

    const int64_t wraps = (INT64_C(1) << 32) + 16;
    const int64_t fine = 16;
    nv4_problem_init(&p, NV4_OP_GROUPED);
    fails_with(nv4_problem_finish(&p), NVFP4_ERROR_INVALID_ARGUMENT, "group_count=0");
    fails_with(nv4_problem_set_groups(&p, 1, &fine, &fine, &wraps), NVFP4_ERROR_UNSUPPORTED, "group 0: k=4294967312");
}

static void has_strides(nv4_strides strides, int64_t row, int64_t batch)
{
    cr_expect(strides.row == row && strides.batch == batch, "got %lld and %lld, not %lld and %lld",
              (long long)strides.row, (long long)strides.batch, (long long)row, (long long)batch);
}

Test(problem, layouts)
{
    nvfp4_problem p = parsed("gemm:m=1..200,n=130,k=80,l=2,input_scales=swizzled,weight_row_stride=48");
    const nv4_step *first = &p.steps[0], *down = &p.steps[1], *combine = &p.steps[2];
    has_strides(first->weights.values.strides, 48, 6240);
    has_strides(first->weights.scales.strides, 5, 650);
    has_strides(nv4_strides_for(&first->input, &first->input.values, 3), 40, 120);
    has_strides(nv4_strides_for(&first->input, &first->input.scales, 3), 0, 1024);
    has_strides(nv4_strides_for(&first->input, &first->input.scales, 129), 0, 2048);
    has_strides(nv4_strides_for(&first->output, &first->output.values, 3), 260, 780);

    p = parsed("moe:tokens=2,hidden=64,inter=32,experts=3,topk=3,output=fp32");
    cr_assert_eq(p.step_count, 3);
    has_strides(first->weights.values.strides, 32, 1024);
    has_strides(first->input.values.strides, 128, 256);
    has_strides(down->input.values.strides, 64, 384);
    has_strides(down->weights.values.strides, 16, 1024);
    has_strides(down->weights.scales.strides, 2, 128);
    has_strides(combine->output.values.strides, 256, 512);

    p = parsed("quantize:m=2,k=48");
    cr_assert_eq(p.step_count, 1);
    has_strides(first->input.values.strides, 96, 192);
    has_strides(first->output.scales.strides, 3, 6);
    has_strides(first->output.values.strides, 24, 48);
}

Test(problem, interleaved_rows_are_two_views_of_one_tensor)
{
    nvfp4_problem p = parsed("experts:m=1,n=5,k=48,experts=2,gated=1,bias=1,interleaved=1");
    const nv4_step *step = p.steps;
    has_strides(step->gate.values.strides, 48, 240);
    has_strides(step->weights.scales.strides, 6, 30);
    has_strides(step->bias.values.strides, 4, 20);
    cr_expect(step->gate.values.offset == 0 && step->gate.scales.offset == 0 && step->gate_bias.values.offset == 0);
    cr_expect(step->weights.values.offset == 24 && step->weights.scales.offset == 3 && step->bias.values.offset == 2);
    cr_expect(step->weights.values.alignment == 8 && step->weights.scales.alignment == 1 && step->weights.rows == 5);
    invalid(
        "experts:m=1,n=5,k=48,experts=2,gated=1,interleaved=1,weight_scales=swizzled,weight_scale_expert_stride=500",
        "must be at least 512");
}

static void has_buckets(const char *text, const char *expected)
{
    nvfp4_problem p = parsed(text);
    int64_t tokens[NV4_MAX_BUCKETS];
    int count = nv4_problem_buckets(&p, tokens);
    nv4_text list = {0};
    for (int i = 0; i < count; i++)
        nv4_text_printf(&list, "%s%d", i > 0 ? " " : "", (int)tokens[i]);
    cr_expect_str_eq(list.data, expected, "%s has %s", text, list.data);
    nv4_text_free(&list);
}

Test(problem, buckets)
{
    has_buckets("gemm:m=1..9000,n=1,k=16",
                "1 8 16 32 48 64 96 128 160 192 256 320 384 512 640 768 1024 1536 2048 4096 9000");
    has_buckets("gemm:m=9..64,n=1,k=16", "16 32 48 64");
    has_buckets("gemm:m=100,n=1,k=16", "100");
    has_buckets("gemm:m=0,n=1,k=16", "0");
    has_buckets("moe:tokens=1..10,hidden=16,inter=16,experts=1,topk=1", "1 4 8 10");
    has_buckets("quantize:m=1..100,k=16", "100");
}

Test(problem, a_bucket_keeps_a_stated_batch_stride)
{
    nvfp4_problem range = parsed("gemm:m=1..8,n=4,k=16,l=2,output_batch_stride=64");
    nvfp4_problem exact;
    nv4_problem_with_tokens(&range, 8, &exact);
    is_written(&exact, "gemm:m=8,n=4,k=16,l=2,output_batch_stride=64");
    exact = parsed("gemm:m=8,n=4,k=16,l=2,output_batch_stride=64");
    const nv4_step *step = exact.steps;
    has_strides(nv4_strides_for(&step->output, &step->output.values, 3), 8, 64);
    has_strides(nv4_strides_for(&step->input, &step->input.values, 3), 8, 24);
}
