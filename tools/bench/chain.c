#include "bench/chain.h"

#include "api/internal.h"
#include "bench/links.h"
#include "bench/measure.h"
#include "cli/output.h"
#include "tune/timing.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { MOST_LAYERS = 1000 };

static nvfp4_status add_link(nv4_links *c, nvfp4_context *context, const nvfp4_plan_options *options, const char *text)
{
    nvfp4_problem problem;
    NV4_TRY(nv4_problem_parse(text, &problem));
    NV4_TRY_IN(nv4_links_takes(&problem, c->count ? nvfp4_plan_problem(c->plans[c->count - 1]) : NULL), "%s", text);
    if (c->count == NV4_MOST_LINKS)
        return nv4_refuse("--chain takes up to %d problems", NV4_MOST_LINKS);
    nvfp4_plan *plan;
    NV4_TRY(nvfp4_plan_create(context, &problem, options, &plan));
    nv4_links_add(c, plan);
    return NVFP4_OK;
}

/* Holds the newest link to the reference, on a workload that takes the place of the last one's. */
static nvfp4_status check_link(const nv4_links *c, nv4_workload **workload)
{
    const nvfp4_plan *plan = c->plans[c->count - 1];
    size_t workspace_bytes = nvfp4_plan_workspace_size(plan);
    double error;
    free(*workload);
    *workload = NULL;
    NV4_TRY(nv4_rig_reserve(c->rig, &c->rig->workspace, workspace_bytes));
    NV4_TRY(nv4_workload_create(c->rig, nvfp4_plan_problem(plan), workload));
    return nv4_check(*workload, workspace_bytes, nv4_subject_run, &(nv4_subject){plan, *workload}, &error);
}

static nvfp4_status time_chain(nv4_links *c, nv4_workload *workload, double *us, double *floor_us)
{
    NV4_TRY(nv4_links_fill(c));
    nv4_buffer weights = nv4_links_weights(c);
    nv4_reader readers[NV4_RIG_READERS];
    nv4_contender contenders[1 + NV4_RIG_READERS] = {{.run = nv4_links_run_layer, .user = c, .calls = (int)c->layers}};
    for (int i = 0; i < NV4_RIG_READERS; i++) {
        readers[i] = (nv4_reader){workload, weights, weights.bytes, .copies = 1, .kernel = i};
        contenders[1 + i] = (nv4_contender){.run = nv4_reader_run, .user = &readers[i], .calls = 1};
    }
    NV4_TRY(nv4_time(workload, contenders, NV4_COUNT(contenders), NV4_FULL_REPLAYS));
    *us = contenders[0].median_us;
    *floor_us = INFINITY;
    for (int i = 0; i < NV4_RIG_READERS; i++)
        *floor_us = fmin(*floor_us, contenders[1 + i].median_us / (double)c->layers);
    return NVFP4_OK;
}

typedef struct session {
    const nv4_options *options;
    nvfp4_effort effort;
    nv4_gpu gpu;
    int64_t layers;
    nv4_table table;
    int printed;
} session;

static void report(session *s, const char *name, int64_t tokens, double us, double floor_us)
{
    if (s->options->json) {
        json_object *json = nv4_json_object();
        nv4_json_text(json, "chain", name);
        nv4_json_count(json, "tokens", tokens);
        nv4_json_count(json, "layers", s->layers);
        nv4_json_measure(json, "us", us);
        nv4_json_measure(json, "floor_us", floor_us);
        nv4_json_print_item(stdout, s->printed++, json);
        return;
    }
    nv4_table_cell(&s->table, "%s", name);
    nv4_table_cell(&s->table, "%" PRId64, tokens);
    nv4_table_measure(&s->table, us, " us");
    nv4_table_measure(&s->table, floor_us, " us");
    nv4_table_cell(&s->table, "%.1f%%", 100 * floor_us / us);
}

static void release_links(nv4_links *c)
{
    nv4_rig_release(c->rig, &c->memory);
    for (int i = 0; i < c->count; i++)
        nvfp4_plan_destroy(c->plans[i]);
}

static nvfp4_status measure(session *s, const char *name, const nv4_problems *problems)
{
    const nvfp4_plan_options *planning = NV4_PLAN_OPTIONS(.variant = s->options->pins[0], .effort = s->effort);
    nv4_workload *workload NV4_FREED = NULL;
    nv4_links c NV4_CLEANUP(release_links) = {.rig = s->gpu.rig, .layers = s->layers};
    for (int i = 0; i < problems->count; i++) {
        nv4_progress("%s", problems->items[i].text);
        NV4_TRY(add_link(&c, s->gpu.context, planning, problems->items[i].text));
        NV4_TRY(check_link(&c, &workload));
    }
    double us = 0, floor_us = 0;
    NV4_TRY(time_chain(&c, workload, &us, &floor_us));
    nv4_progress(NULL);
    report(s, name, nvfp4_plan_problem(c.plans[0])->tokens, us, floor_us);
    return NVFP4_OK;
}

/* Its fused QKV, output, gated and down products. tools/peers/chain.py has the same. */
static nvfp4_status measure_qwen(session *s, int tokens)
{
    static const char *const shapes[][2] = {{"gemm:n=6144,k=4096", "norm=rms"},
                                            {"gemm:n=4096,k=4096", "residual=1"},
                                            {"dual:n=12288,k=4096", "norm=rms"},
                                            {"gemm:n=4096,k=12288", "residual=1"}};
    static const char *const names[] = {"in-turn", "early", "early-with-norms"};
    for (int form = 0; form < NV4_COUNT(names); form++) {
        nv4_problems problems NV4_CLEANUP(nv4_problems_free) = {0};
        for (int i = 0; i < NV4_COUNT(shapes); i++) {
            char text[128];
            snprintf(text, sizeof text, "%s,m=%d,input=bf16,constant_weights=%d%s%s", shapes[i][0], tokens, form > 0,
                     form > 1 ? "," : "", form > 1 ? shapes[i][1] : "");
            NV4_TRY(nv4_problems_add(&problems, text, NULL));
        }
        NV4_TRY(measure(s, names[form], &problems));
    }
    return NVFP4_OK;
}

static nvfp4_status measure_all(session *s)
{
    static const int counts[] = {1, 8, 32};
    NV4_TRY(nv4_gpu_open(&s->options->context, &s->gpu));
    NV4_TRY(nv4_gpu_need_rig(&s->gpu));
    if (s->options->problems.count > 0)
        return measure(s, "listed", &s->options->problems);
    for (int i = 0; i < NV4_COUNT(counts); i++)
        NV4_TRY(measure_qwen(s, counts[i]));
    return NVFP4_OK;
}

nvfp4_status nv4_bench_chains(const nv4_options *options, nvfp4_effort effort, int64_t layers)
{
    if (layers < 1 || layers > MOST_LAYERS)
        return nv4_refuse("--chain is %" PRId64 "; it must be from 1 to %d layers", layers, MOST_LAYERS);
    session s = {.options = options, .effort = effort, .layers = layers, .table = {"lrrrr"}};
    nv4_table_headings(&s.table, "chain|tokens|a layer|its read|bandwidth");
    nvfp4_status status = measure_all(&s);
    nv4_progress(NULL);
    if (options->json && s.printed > 0)
        nv4_json_end_array(stdout, s.printed);
    if (!options->json && status == NVFP4_OK)
        nv4_table_print(&s.table);
    nv4_text_free(&s.table.cells);
    nv4_gpu_close(&s.gpu);
    return status;
}
