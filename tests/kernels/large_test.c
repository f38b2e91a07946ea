/* Sizes that need a real GPU. */
#include "base/arith.h"
#include "batch.h"
#include "support/host.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>

static void need_gpu(void)
{
    if (!nv4_runs_large())
        cr_skip_test("needs a GPU");
}

/* GPU MODE's test shapes, then its benchmark shapes. */
static const char *const contest[] = {
    "gemv:m=128,k=256",
    "gemv:m=128,k=1536",
    "gemv:m=128,k=3072",
    "gemv:m=256,k=7168",
    "gemv:m=2432,k=4608,l=2",
    "gemv:m=384,k=7168,l=2",
    "gemv:m=512,k=512,l=2",
    "gemv:m=512,k=4096,l=2",
    "gemm:m=128,n=256,k=256",
    "gemm:m=128,n=1536,k=7168",
    "gemm:m=128,n=3072,k=1536",
    "gemm:m=256,n=7168,k=256",
    "gemm:m=2304,n=4608,k=7168",
    "gemm:m=384,n=7168,k=2304",
    "gemm:m=512,n=512,k=7168",
    "dual:m=1536,n=512,k=7168",
    "dual:m=256,n=512,k=256",
    "dual:m=3072,n=1024,k=1536",
    "dual:m=7168,n=1024,k=256",
    "dual:m=4608,n=384,k=7168",
    "dual:m=7168,n=384,k=2304",
    "dual:m=512,n=768,k=7168",
    "grouped:m=96+128,n=128+256,k=256+512",
    "grouped:m=80+128+256,n=384+256+128,k=256+512+256",
    "grouped:m=40+56+384+512,n=512+384+256+128,k=256",

    "gemv:m=7168,k=16384",
    "gemv:m=4096,k=7168,l=8",
    "gemv:m=7168,k=2048,l=4",
    "gemm:m=128,n=7168,k=16384",
    "gemm:m=128,n=4096,k=7168",
    "gemm:m=128,n=7168,k=2048",
    "dual:m=256,n=4096,k=7168",
    "dual:m=512,n=4096,k=7168",
    "dual:m=256,n=3072,k=4096",
    "dual:m=512,n=3072,k=7168",
    "grouped:m=80+176+128+72+64+248+96+160,n=4096,k=7168",
    "grouped:m=40+76+168+72+164+148+196+160,n=7168,k=2048",
    "grouped:m=192+320,n=3072,k=4096",
    "grouped:m=128+384,n=4096,k=1536",
};

Test(blackwell, the_native_families_take_the_contest_shapes)
{
    for (int at = 0; nv4_target_name(at); at++) {
        nv4_target target;
        cr_assert_eq(nv4_target_by_name(nv4_target_name(at), &target), NVFP4_OK);
        for (int i = 0; target.arch >= 100 && i < 2 * NV4_COUNT(contest); i++) {
            char text[256];
            snprintf(text, sizeof text, "%s%s", contest[i / 2],
                     i % 2 ? ",weight_scales=swizzled,input_scales=swizzled" : "");
            nvfp4_problem problem = nv4_parsed(text);
            const char *product = target.arch >= 120 ? "family=mma-fp4" : "family=tcgen05";
            nv4_variant variant;
            cr_expect_eq(nv4_variant_choose(&problem, &target, problem.op == NV4_OP_GEMV ? "family=gemv-cvt" : product,
                                            &variant),
                         NVFP4_OK, "%s: %s", text, nvfp4_last_error());
        }
    }
}

/* A sample of this many elements keeps a reference to a fraction of a second. */
enum { SAMPLE = 1 << 16 };

Test(large, contest_shapes, .init = need_gpu)
{
    nv4_batch batch = {0};
    for (int i = NV4_COUNT(contest) - 1; i >= 0; i--) {
        nv4_case test = {.problem = contest[i], .data = {NV4_PATTERN_CONTEST, .seed = (uint64_t)i}};
        nv4_batch_add(&batch, nv4_setting_at(0), test);

        char swizzled[256];
        snprintf(swizzled, sizeof swizzled, "%s,weight_scales=swizzled,input_scales=swizzled", contest[i]);
        test.problem = swizzled;
        test.sample = SAMPLE;
        test.data.pattern = nv4_parsed(swizzled).op == NV4_OP_GROUPED ? NV4_PATTERN_CONTEST_HUGE : NV4_PATTERN_EXACT;
        nv4_batch_add(&batch, nv4_setting_at(0), test);
    }
    cr_expect_eq(nv4_batch_run(&batch, "contest"), 0);
}

/* Many waves of blocks, on every family. */
Test(large, layers, .init = need_gpu)
{
    const char *const problems[] = {
        "gemm:m=16,n=8192,k=2688,input=bf16",
        "gemm:m=1000,n=4100,k=2688,input=fp16,bias=1",
        "experts:m=3000,n=1024,k=1024,experts=40,input=bf16",
        "moe:tokens=300,hidden=1024,inter=512,experts=64,topk=8",
        "moe:tokens=70,hidden=256,inter=128,experts=1024,topk=32,input=fp16",
        "quantize:m=1000,k=7168,input=bf16,output_scales=swizzled",
    };
    nv4_batch batch = {0};
    for (int i = 0; i < NV4_COUNT(problems); i++) {
        nv4_case test = {.problem = problems[i], .data = {NV4_PATTERN_EXACT, NV4_ROUTING_SKEWED}};
        test.sample = nv4_parsed(problems[i]).op == NV4_OP_MOE ? 8192 : 0;
        nv4_batch_add_families(&batch, test);
    }
    cr_expect_eq(nv4_batch_run(&batch, "layers"), 0);
}

static bool gives_4096(const nv4_operands *operands, nv4_text *report)
{
    bool right = nv4_operands_output(operands, 0, 0, 0) == 4096 && nv4_operands_output(operands, 0, 1, 4095) == 4096;
    if (!right)
        nv4_text_printf(report, "the known answer is 4096\n");
    return right;
}

Test(large, experts_past_4_gib, .init = need_gpu)
{
    static int64_t offsets[514];
    for (int i = 0; i < NV4_COUNT(offsets); i++)
        offsets[i] = (i > 256) + (i > 512);
    nv4_batch batch = {0};
    nv4_batch_add_families(&batch, (nv4_case){.problem = "experts:m=2,n=4096,k=4096,experts=513,input=bf16,output=fp32",
                                              .data = {NV4_PATTERN_ONES, .routes = offsets, .omit_idle_experts = true},
                                              .inspect = gives_4096});
    cr_expect_eq(nv4_batch_run(&batch, "513 experts"), 0);
}

/* Each variant meets every K, both layouts and both compilers. With NVFP4_TEST_WIDE it meets every K
 * through each compiler. */
static void sweep_gemv(nvfp4_compiler compiler)
{
    const int lengths[] = {16, 48, 176, 2688};
    const int heights[] = {1, 171, 257, 128, 1, 173, 5};
    const char *const layouts[] = {"row_major", "swizzled"};
    const nv4_setting *setting = nv4_setting_at(0);
    nv4_batch batch = {0};
    for (int shape = 0; shape < NV4_COUNT(lengths); shape++) {
        char text[256];
        snprintf(text, sizeof text, "gemv:m=171,k=%d", lengths[shape]);
        nvfp4_problem problem = nv4_parsed(text);
        nv4_candidate *candidates;
        int count;
        cr_assert_eq(nv4_variant_list(&problem, &setting->target, "family=gemv", false, &candidates, &count), NVFP4_OK);
        for (int i = 0; i < count; i++) {
            char pin[NV4_VARIANT_TEXT_CAPACITY];
            nv4_variant_format(&candidates[i].variant, pin);
            uint64_t hash = 0;
            for (int knob = 0; knob < NV4_MAX_KNOBS; knob++) {
                hash ^= (uint64_t)candidates[i].variant.knobs[knob];
                hash = nv4_random(&hash);
            }
            unsigned turn = (unsigned)(hash >> 40) + (unsigned)shape;
            if (turn % 2 != compiler % 2 && !nv4_test_switch("NVFP4_TEST_WIDE"))
                continue;
            snprintf(text, sizeof text, "gemv:m=%d,k=%d,l=%u,weight_scales=%s,input_scales=%s,output=%s",
                     heights[turn % NV4_COUNT(heights)], lengths[shape], 1 + turn % 3 / 2, layouts[turn / 2 % 2],
                     layouts[turn / 3 % 2], turn % 5 ? "fp32" : "fp16");
            nv4_case test = {.problem = text, .pin = pin, .compiler = compiler, .once = true};
            test.data = (nv4_data){NV4_PATTERN_EXACT, .seed = turn};
            nv4_batch_add(&batch, setting, test);
            test.data.pattern = NV4_PATTERN_FULL_RANGE;
            nv4_batch_add(&batch, setting, test);
        }
        free(candidates);
    }
    cr_expect_eq(nv4_batch_run(&batch, "every GEMV variant"), 0);
}

Test(sweep, gemv_through_nvjitlink, .init = need_gpu)
{
    sweep_gemv(NVFP4_COMPILER_NVJITLINK);
}

Test(sweep, gemv_through_nvrtc, .init = need_gpu)
{
    sweep_gemv(NVFP4_COMPILER_NVRTC);
}
