/* constant_weights=1. The harness runs each such case behind a kernel that is late with every other operand. */
#include "base/arith.h"
#include "batch.h"
#include "support/host.h"
#include "support/late.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>

Test(early, every_family_reads_only_weights_before_its_wait)
{
    const char *const problems[] = {
        "gemv:m=40,k=1056",
        "dual:m=1,n=40,k=1056,input=fp16,bias=1",
        "gemm:m=20,n=70,k=288,bias=1,segments=40+30",
        "dual:m=20,n=70,k=288,input=fp16,bias=1",
        "dual:m=1,n=40,k=1056,input=bf16,norm=rms_plus_one",
        "gemm:m=1,n=40,k=96,l=2,input=fp16,norm=rms",
        "gemm:m=20,n=40,k=4112,l=2,input=bf16,norm=rms",
        "moe:tokens=1,hidden=64,inter=32,experts=4,topk=3,input=fp16,norm=rms,route_weights=input",
        "moe:tokens=2,hidden=64,inter=32,experts=48,topk=3,norm=rms,route_weights=input,residual=1",
        "moe:tokens=9,hidden=64,inter=32,experts=4,topk=3,norm=rms_plus_one,route_weights=input",
        "grouped:m=9+1+20,n=33,k=64",
        "experts:m=20,n=40,k=96,experts=5,bias=1",
        "moe:tokens=1,hidden=64,inter=32,experts=4,global_experts=6,topk=3,input=fp16,bias=1,route_weights=input",
        "moe:tokens=9,hidden=64,inter=32,experts=4,global_experts=6,topk=3,input=fp16,bias=1,route_weights=input",
    };
    nv4_batch batch = {0};
    for (int i = 0; i < NV4_COUNT(problems); i++) {
        char text[256];
        snprintf(text, sizeof text, "%s,constant_weights=1", problems[i]);
        for (uint64_t seed = 0; seed < 2; seed++) /* for global scales on the device */
            nv4_batch_add_families(&batch, (nv4_case){.problem = text, .data.seed = seed, .once = seed > 0});
    }
    cr_expect_eq(nv4_batch_run(&batch, "early starts"), 0);
}

/* Calls that each read what the one before wrote, through two buffers and one workspace. */
enum { MOST_PLANS = 32 };

typedef struct chain {
    const nv4_test_device *device;
    nvfp4_plan *plans[MOST_PLANS];
    int plan_count;
    size_t workspace_size;
} chain;

static void add_plan(chain *links, const char *text, const nv4_variant *variant)
{
    char pin[NV4_VARIANT_TEXT_CAPACITY];
    nv4_variant_format(variant, pin);
    nvfp4_plan_options options;
    nvfp4_plan_options_init(&options);
    options.variant = pin;
    nvfp4_problem problem = nv4_parsed(text);
    nvfp4_context *context = nv4_test_context(links->device, NULL, NVFP4_COMPILER_AUTO);
    cr_assert_lt(links->plan_count, MOST_PLANS);
    nvfp4_plan **plan = &links->plans[links->plan_count++];
    cr_assert_eq(nvfp4_plan_create(context, &problem, &options, plan), NVFP4_OK, "%s", nvfp4_last_error());
    links->workspace_size = (size_t)nv4_max((int64_t)links->workspace_size, (int64_t)nvfp4_plan_workspace_size(*plan));
}

/* The count of links is odd, so that the last one writes the output. */
static void launch_chain(const chain *links, nv4_operands *operands, int count, nvfp4_stream stream)
{
    if (links->plan_count == 0)
        nv4_test_abort("no family takes the chain's problem");
    nv4_call *call = &operands->device;
    void *const buffers[] = {(void *)call->input, call->output};
    for (int i = 0; i < count; i++) {
        if (i % 7 == 3)
            nv4_write_operands_late(links->device, operands, stream);
        call->input = buffers[i % 2];
        call->output = buffers[1 - i % 2];
        const nvfp4_plan *plan = links->plans[i * (1 + i / links->plan_count) % links->plan_count];
        cr_assert_eq(nv4_operands_run(operands, plan, stream), NVFP4_OK, "%s", nvfp4_last_error());
    }
}

static uint64_t run_chain(const chain *links, nv4_operands *operands, bool in_graph)
{
    int count = nv4_runs_large() ? 2001 : 9;
    nvfp4_stream stream = nv4_test_stream_create();
    cr_assert(nv4_operands_upload(operands, links->workspace_size));
    cr_assert_eq(nvfp4_workspace_init(nv4_test_context(links->device, NULL, NVFP4_COMPILER_AUTO),
                                      operands->device.workspace, operands->workspace_size, stream),
                 NVFP4_OK);
    if (in_graph)
        nv4_test_capture_begin(stream);
    launch_chain(links, operands, count, stream);
    nv4_test_graph graph = in_graph ? nv4_test_capture_end(stream, NULL) : NULL;
    cr_assert((!graph || nv4_test_graph_launch(graph, stream)) && nv4_test_synchronize(stream) &&
                  nv4_operands_download(operands),
              "%s", nv4_test_fault());
    if (graph)
        nv4_test_graph_destroy(graph);
    nv4_test_stream_destroy(stream);
    return nv4_operands_output_hash(operands);
}

/* The clamp keeps the numbers finite, and the scales keep them from dying out. */
static void check_chain(const nv4_test_device *device, const char *shape)
{
    char texts[2][256];
    chain chains[2] = {{.device = device}, {.device = device}};
    for (int early = 0; early < 2; early++)
        snprintf(texts[early], sizeof texts[early], "%s,activation=silu_clamp,bias=1,constant_weights=%d", shape,
                 early);
    nvfp4_problem problem = nv4_parsed(texts[0]);
    for (int index = 0; nv4_family_at(index); index++) {
        nv4_candidate *candidates;
        int count = nv4_family_variants(nv4_family_at(index), &problem, &device->target, &candidates);
        for (int i = 0; i < nv4_min(count, nv4_runs_large() ? 3 : 1); i++)
            for (int early = 0; early < 2; early++)
                add_plan(&chains[early], texts[early], &candidates[i * (count / 8)].variant);
        free(candidates);
    }

    nv4_test_use(device);
    nv4_operands *operands = nv4_operands_create(&problem, &(nv4_data){.seed = 1});
    uint64_t in_turn = run_chain(&chains[0], operands, false);
    double first = nv4_operands_output(operands, 0, 0, 0), second = nv4_operands_output(operands, 0, 0, 1);
    cr_expect(first < second || first > second, "%s ends in %g and %g, which shows nothing", shape, first, second);
    cr_expect_eq(run_chain(&chains[1], operands, false), in_turn, "%s", shape);
    cr_expect_eq(run_chain(&chains[1], operands, true), in_turn, "%s, in a graph", shape);
    nv4_operands_release_device(operands);
    nv4_operands_destroy(operands);
    for (int i = 0; i < 2 * chains->plan_count; i++)
        nvfp4_plan_destroy(chains[i % 2].plans[i / 2]);
}

Test(early, dependent_chains_give_the_same_bits)
{
    static const char *const shapes[][2] = {
        {"dual:m=1,n=64,k=64,input=fp16", "dual:m=1,n=4096,k=4096,input=fp16"},
        {"dual:m=1,n=64,k=64,input=bf16,norm=rms", "dual:m=1,n=4096,k=4096,input=bf16,norm=rms"},
        {"dual:m=9,n=64,k=64,input=fp16", "dual:m=24,n=4096,k=4096,input=bf16,norm=rms"},
        {"moe:tokens=1,hidden=64,inter=32,experts=4,topk=2", "moe:tokens=1,hidden=2048,inter=512,experts=16,topk=4"},
        {"moe:tokens=5,hidden=64,inter=32,experts=4,topk=2,norm=rms",
         "moe:tokens=40,hidden=2048,inter=512,experts=16,topk=4"},
    };
    for (int at = 0; at < nv4_test_device_count(); at++)
        for (int i = 0; i < NV4_COUNT(shapes); i++)
            check_chain(nv4_test_device_at(at), shapes[i][nv4_runs_large()]);
}

typedef struct last_launch {
    nv4_launcher base;
    nv4_launch *seen;
} last_launch;

static nvfp4_status remember_launch(const nv4_launcher *self, const nv4_launch *launch)
{
    *((const last_launch *)self)->seen = *launch;
    return NVFP4_OK;
}

/* By its shared memory alone. */
static int blocks_that_fit(const char *text, const char *pin)
{
    static nv4_recipe recipe;
    nvfp4_problem problem = nv4_parsed(text);
    nv4_target target;
    nv4_variant variant;
    nv4_launch launch = {0};
    nv4_call call = nv4_blank_call(problem.tokens);
    cr_assert_eq(nv4_target_by_name("sm_90a", &target), NVFP4_OK);
    cr_assert_eq(nv4_variant_choose(&problem, &target, pin, &variant), NVFP4_OK, "%s", nvfp4_last_error());
    nv4_recipe_prepare(&problem, &target, &variant, &recipe);
    cr_assert_eq(variant.family->run(&recipe, &call, &(last_launch){{remember_launch, NULL}, &launch}.base), NVFP4_OK);
    return target.sm_shared / (recipe.kernels[launch.kernel].shared_bytes + launch.padding + 1024);
}

Test(early, an_sm_has_room_for_only_its_share_of_the_blocks)
{
    const char *pin = "family=few-token,tile=32,tokens=8,row_blocks=1,k_warps=2,depth=1,stages=2,split=1";
    cr_expect_eq(blocks_that_fit("gemm:m=8,n=4096,k=4096,input=bf16,constant_weights=1", pin), 1);
    cr_expect_eq(blocks_that_fit("gemm:m=8,n=8192,k=4096,input=bf16,constant_weights=1", pin), 2);
    cr_expect_eq(blocks_that_fit("gemm:m=8,n=4096,k=4096,input=bf16,norm=rms", pin), 1);
    cr_expect_gt(blocks_that_fit("gemm:m=8,n=4096,k=4096,input=bf16", pin), 2);
}
