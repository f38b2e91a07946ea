/* Lists, experts and whole layers, under friendly and hostile routing. */
#include "base/arith.h"
#include "batch.h"

#include <criterion/criterion.h>

static void add_routings(nv4_batch *batch, nv4_case test)
{
    for (int routing = 0; routing < NV4_ROUTING_COUNT; routing++) {
        test.data.routing = (nv4_routing)routing;
        test.data.seed++;
        test.once = !nv4_runs_large() && routing != NV4_ROUTING_HOSTILE;
        nv4_batch_add_families(batch, test);
    }
}

/* Each group has its own M, N and K. */
static void add_list(nv4_batch *batch, int groups, const char *ending, nv4_routing routing)
{
    nv4_text text = {0};
    for (int i = 0; i < groups; i++)
        nv4_text_printf(&text, "%s%d", i ? "+" : "grouped:m=", i * 5 % 13);
    for (int i = 0; i < groups; i++)
        nv4_text_printf(&text, "%s%d", i ? "+" : ",n=", 8 + i * 7 % 23);
    for (int i = 0; i < groups; i++)
        nv4_text_printf(&text, "%s%d", i ? "+" : ",k=", 32 + i % 3 * 32);
    nv4_text_printf(&text, "%s", ending);
    nv4_case test = {.problem = text.data, .once = !nv4_runs_large()};
    test.data = (nv4_data){.pattern = NV4_PATTERN_EXACT, .routing = routing};
    nv4_batch_add_families(batch, test);
    nv4_text_free(&text);
}

Test(routed, long_lists)
{
    nv4_batch batch = {0};
    add_list(&batch, 67, ",input_scales=swizzled,weight_scales=swizzled", NV4_ROUTING_UNIFORM);
    add_list(&batch, NVFP4_MAX_GROUPS, ",input=bf16", nv4_runs_large() ? NV4_ROUTING_SKEWED : NV4_ROUTING_HOSTILE);
    nv4_batch_add_families(&batch, (nv4_case){.problem = "grouped:m=9+1+20+3+8,n=33,k=64", .max_launches = 2});
    cr_expect_eq(nv4_batch_run(&batch, "lists"), 0);
}

Test(routed, experts)
{
    static const int64_t falling[] = {40, 30, 20, 10, 0, -10};
    static const int64_t past_the_end[] = {3, 9, INT32_MAX, 12, INT32_MIN, INT32_MAX};
    static const int64_t zigzag[] = {INT32_MIN, 17, 2, 19, 18, 33};
    const int64_t *const hostile[] = {falling, past_the_end, zigzag};
    nv4_batch batch = {0};
    nv4_case test = {.problem = "experts:m=40,n=72,k=96,experts=5", .data.pattern = NV4_PATTERN_EXACT};
    add_routings(&batch, test);
    for (int i = 0; i < NV4_COUNT(hostile); i++) {
        test.data.routes = hostile[i];
        test.once = true;
        nv4_batch_add_families(&batch, test);
    }
    add_routings(&batch, (nv4_case){.problem = "experts:m=21,n=24,k=64,experts=1024,input=bf16,gated=1,activation=silu",
                                    .data.omit_idle_experts = true});
    cr_expect_eq(nv4_batch_run(&batch, "experts"), 0);
}

Test(routed, layers)
{
    nv4_batch batch = {0};
    add_routings(&batch, (nv4_case){.problem = "moe:tokens=19,hidden=96,inter=48,experts=6,topk=3,ids=int64"});
    add_routings(&batch, (nv4_case){.problem = "moe:tokens=1,hidden=64,inter=32,experts=16,topk=4,input=fp16",
                                    .max_launches = 3});
    add_routings(&batch, (nv4_case){.problem = "moe:tokens=3,hidden=144,inter=272,experts=128,topk=5,ids=int64,"
                                               "weight_scales=swizzled",
                                    .data.omit_idle_experts = true,
                                    .max_launches = 3});
    cr_expect_eq(nv4_batch_run(&batch, "layers"), 0);
}

/* The spread draws these too, but not each under every routing, sorted and slot by slot. */
Test(routed, biases_maps_and_weighted_inputs)
{
    const char *const problems[] = {
        "moe:tokens=19,hidden=96,inter=80,experts=6,topk=3,global_experts=12,bias=1,interleaved=1,route_weights=input,"
        "activation=swiglu_oai,weight_scales=swizzled",
        "moe:tokens=2,hidden=144,inter=80,experts=48,topk=3,global_experts=96,ids=int64,bias=1,interleaved=1,"
        "activation=swiglustep,weight_scales=swizzled,input=fp16",
        "moe:tokens=1,hidden=48,inter=16,experts=4,topk=4,bias=1,route_weights=input,gated=0,activation=gelu,output="
        "fp32",
        "experts:m=40,n=70,k=96,experts=5,bias=1,gated=1,interleaved=1,activation=swiglu_oai,weight_scales=swizzled",
    };
    nv4_batch batch = {0};
    for (int i = 0; i < NV4_COUNT(problems); i++)
        add_routings(&batch, (nv4_case){.problem = problems[i]});
    cr_expect_eq(nv4_batch_run(&batch, "biases and maps"), 0);
}

Test(routed, many_experts)
{
    nv4_batch batch = {0};
    nv4_case test = {.problem = "moe:tokens=2,hidden=32,inter=32,experts=1024,topk=32", .once = true};
    nv4_batch_add_families(&batch, test);
    test.problem = "moe:tokens=1,hidden=32,inter=32,experts=4096,topk=64";
    test.data = (nv4_data){.routing = NV4_ROUTING_HOSTILE, .omit_idle_experts = true};
    nv4_batch_add_families(&batch, test);
    cr_expect_eq(nv4_batch_run(&batch, "many experts"), 0);
}

/* Only one expert has memory, so the simulator and compute-sanitizer see a read of any other. */
Test(routed, idle_experts_read_no_weights)
{
    static const int64_t offsets[] = {0, 0, 0, 0, 9, 9, 9, 9, 9};
    static const int64_t ids[] = {3, -1, 8, 3, 3, 3};
    nv4_batch batch = {0};
    nv4_batch_add_families(&batch, (nv4_case){.problem = "experts:m=9,n=64,k=128,experts=8",
                                              .data = {.routes = offsets, .omit_idle_experts = true}});
    nv4_batch_add_families(&batch, (nv4_case){.problem = "moe:tokens=3,hidden=128,inter=64,experts=8,topk=2",
                                              .data = {.routes = ids, .omit_idle_experts = true}});
    nv4_batch_add_families(&batch, (nv4_case){.problem = "moe:tokens=1,hidden=128,inter=64,experts=8,topk=4",
                                              .data = {.routes = ids, .omit_idle_experts = true}});
    cr_expect_eq(nv4_batch_run(&batch, "idle experts"), 0);
}

static void scale_by_expert(nv4_operands *operands)
{
    float down[36];
    for (int expert = 0; expert < NV4_COUNT(down); expert++)
        down[expert] = (float)expert + 1;
    operands->host.weights.global_scale[0].value = 1.0F / 16;
    operands->host.down.global_scale[0].device = nv4_operands_add(operands, down, sizeof down);
    for (int i = 0; i < 8; i++)
        ((float *)operands->host.route_weights)[i] = 0.5F;
}

static bool gives_296_and_0(const nv4_operands *operands, nv4_text *report)
{
    bool right = true;
    for (int column = 0; column < 16; column++)
        right &= nv4_operands_output(operands, 0, 0, column) == 296 && nv4_operands_output(operands, 0, 1, column) == 0;
    if (!right)
        nv4_text_printf(report, "the known answers are 296 and 0\n");
    return right;
}

Test(routed, experts_on_other_ranks)
{
    static const int64_t ids[] = {35, -1, 0, -1, -1, -1, -1, -1};
    nv4_batch batch = {0};
    nv4_batch_add_families(
        &batch,
        (nv4_case){.problem = "moe:tokens=2,hidden=16,inter=16,experts=36,topk=4,gated=0,activation=relu2,output=fp32",
                   .data = {.pattern = NV4_PATTERN_ONES, .routes = ids},
                   .edit = scale_by_expert,
                   .inspect = gives_296_and_0});
    cr_expect_eq(nv4_batch_run(&batch, "other ranks"), 0);
}

/* Huge strides, so that little memory is touched. */
Test(routed, offsets_past_4_gib)
{
    static const int64_t offsets[] = {0, 2, 2, 5};
    static const int64_t ids[] = {2, 0, 2, 2};
    const char *const strided[] = {
        "gemv:m=6,k=64,l=2,weight_row_stride=1073741824,weight_batch_stride=64,output_batch_stride=4294967312",
        "gemv:m=6,k=64,l=2,weight_batch_stride=4294967312,weight_scale_batch_stride=4294967312",
        "gemv:m=8,k=64,input=bf16,weight_row_stride=1073741824",
        "gemv:m=8,k=64,l=2,input=bf16,input_batch_stride=4294967312,weight_batch_stride=4294967312",
        "gemv:m=6,k=64,l=2,input_batch_stride=4294967312,input_scale_batch_stride=4294967312",
        "gemm:m=6,n=6,k=64,input=bf16,input_row_stride=1073741824,output_row_stride=1073741824",
        "gemm:m=6,n=6,k=64,weight_scale_row_stride=1073741824,input_scale_row_stride=1073741824",
        "quantize:m=6,k=64,input_row_stride=1073741824",
    };
    nv4_batch batch = {0};
    nv4_case test = {.data.pattern = NV4_PATTERN_EXACT, .once = true};
    for (int i = 0; i < NV4_COUNT(strided); i++) {
        test.problem = strided[i];
        nv4_batch_add_families(&batch, test);
    }
    test.problem =
        "experts:m=5,n=16,k=64,experts=3,weight_expert_stride=2147483664,weight_scale_expert_stride=2147483664";
    test.data.routes = offsets;
    nv4_batch_add_families(&batch, test);
    test.problem = "moe:tokens=2,hidden=64,inter=32,experts=3,topk=2,gated=0,up_expert_stride=2147483664,down_expert_"
                   "stride=2147483664";
    test.data.routes = ids;
    nv4_batch_add_families(&batch, test);
    test.problem = "moe:tokens=1,hidden=64,inter=32,experts=3,topk=2,gated=0,up_expert_stride=2147483664,down_expert_"
                   "stride=2147483664";
    nv4_batch_add_families(&batch, test);
    cr_expect_eq(nv4_batch_run(&batch, "past 4 GiB"), 0);
}
