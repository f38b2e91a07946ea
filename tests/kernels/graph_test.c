/* A captured graph holds no state but its arguments. */
#include "batch.h"
#include "support/host.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_PLANS = 64 };

/* A graph is captured with `before`. Then `between` runs with the same plan and workspace, and the
 * graph's routing is changed on the device. Its replay must give the bits of a plain run. */
typedef struct story {
    const char *problem;
    nv4_data before, between;
    const int64_t *new_routes; /* or NULL */
} story;

typedef struct performance {
    const story *script;
    const nv4_setting *setting;
    const nv4_family *family;
    nvfp4_plan *plan;
} performance;

static nvfp4_context *context_of(const performance *show)
{
    return nv4_test_context(show->setting->device, show->setting->features, NVFP4_COMPILER_AUTO);
}

static void make_plan(void *user, int64_t index)
{
    performance *show = (performance *)user + index;
    nvfp4_problem problem = nv4_parsed(show->script->problem);
    char pin[NV4_VARIANT_TEXT_CAPACITY];
    nvfp4_plan_options options;
    nvfp4_plan_options_init(&options);
    if (show->family) {
        snprintf(pin, sizeof pin, "family=%s", show->family->name);
        options.variant = pin;
    }
    if (nvfp4_plan_create(context_of(show), &problem, &options, &show->plan) != NVFP4_OK)
        fprintf(stderr, "%s: %s\n", show->script->problem, nvfp4_last_error());
}

static void run_plainly(const performance *show, nv4_operands *operands, nvfp4_stream stream)
{
    cr_assert_eq(nv4_operands_run(operands, show->plan, stream), NVFP4_OK, "%s", nvfp4_last_error());
    cr_assert(nv4_test_synchronize(stream) && nv4_operands_download(operands), "%s", nv4_test_fault());
}

static void perform(const performance *show)
{
    const char *name = show->family ? show->family->name : "the default choice";
    const nvfp4_problem *problem = nvfp4_plan_problem(show->plan);
    size_t workspace_size = nvfp4_plan_workspace_size(show->plan);
    nv4_operands *captured = nv4_operands_create(problem, &show->script->before);
    nv4_operands *other = nv4_operands_create(problem, &show->script->between);
    nv4_test_use(show->setting->device);
    nvfp4_stream stream = nv4_test_stream_create();
    cr_assert(nv4_operands_upload(captured, workspace_size) && nv4_operands_upload(other, workspace_size));
    other->device.workspace = captured->device.workspace;
    if (workspace_size > 0)
        cr_assert_eq(nvfp4_workspace_init(context_of(show), captured->device.workspace, workspace_size, stream), 0);

    nv4_test_capture_begin(stream);
    cr_assert_eq(nv4_operands_run(captured, show->plan, stream), NVFP4_OK, "%s", nvfp4_last_error());
    nv4_test_graph graph = nv4_test_capture_end(stream, NULL);
    cr_assert(nv4_test_graph_launch(graph, stream), "%s", nv4_test_fault());
    run_plainly(show, other, stream);

    const int64_t *routes = show->script->new_routes;
    if (routes) {
        int64_t count = problem->op == NV4_OP_MOE ? captured->host.tokens * problem->topk : problem->experts + 1;
        for (int64_t i = 0; i < count; i++)
            ((int32_t *)captured->host.routing)[i] = (int32_t)routes[i];
        cr_assert(nv4_test_upload((void *)captured->device.routing, captured->host.routing, (size_t)count * 4));
    }
    cr_assert(nv4_operands_poison(captured) && nv4_test_graph_launch(graph, stream) && nv4_test_synchronize(stream) &&
                  nv4_operands_download(captured),
              "%s: %s", name, nv4_test_fault());
    uint64_t replayed = nv4_operands_output_hash(captured);
    nv4_text report = {0};
    cr_expect(nv4_operands_verify(captured, 0, &report), "%s, %s: %s", show->script->problem, name, report.data);
    cr_assert(nv4_operands_poison(captured));
    run_plainly(show, captured, stream);
    cr_expect_eq(nv4_operands_output_hash(captured), replayed, "%s, %s", show->script->problem, name);

    nv4_text_free(&report);
    nv4_test_graph_destroy(graph);
    nv4_test_stream_destroy(stream);
    nv4_operands_destroy(captured);
    nv4_operands_destroy(other);
}

/* With each family that takes the whole problem, and with the default choice. */
static void tell(const story *script)
{
    performance shows[MAX_PLANS] = {{script, nv4_setting_at(0), NULL, NULL}};
    int count = 1;
    nvfp4_problem problem = nv4_parsed(script->problem);
    for (int index = 0; nv4_family_at(index); index++) {
        for (int at = 0, found = 0; !found && nv4_setting_at(at); at++) {
            nv4_candidate *candidates;
            found = nv4_family_variants(nv4_family_at(index), &problem, &nv4_setting_at(at)->target, &candidates);
            free(candidates);
            if (found)
                shows[count++] = (performance){script, nv4_setting_at(at), nv4_family_at(index), NULL};
        }
    }
    nv4_test_parallel(count, make_plan, shows);
    for (int i = 0; i < count; i++) {
        cr_assert_not_null(shows[i].plan);
        perform(&shows[i]);
        nvfp4_plan_destroy(shows[i].plan);
    }
}

Test(graph, survives_a_much_larger_run)
{
    tell(&(story){nv4_runs_large() ? "gemm:m=1..4096,n=256,k=2048" : "gemm:m=1..4096,n=8,k=16",
                  {.tokens = 1},
                  {.seed = 1},
                  NULL});
}

Test(graph, follows_new_offsets)
{
    tell(&(story){"experts:m=8,n=48,k=128,experts=4,input=fp16",
                  {.routes = (int64_t[]){0, 8, 8, 8, 8}},
                  {.seed = 1},
                  (int64_t[]){0, 0, 1, 1, 8}});
}

Test(graph, follows_new_ids)
{
    tell(&(story){"moe:tokens=3,hidden=64,inter=32,experts=5,topk=2",
                  {.routes = (int64_t[]){0, 1, 0, 1, 0, 1}},
                  {.seed = 1},
                  (int64_t[]){4, 2, -1, 3, 4, 4}});
}
