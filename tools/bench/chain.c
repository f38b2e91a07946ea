#include "bench/chain.h"

#include "api/internal.h"
#include "bench/public_call.h"
#include "cli/output.h"
#include "tune/timing.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { MOST_LINKS = 16, MOST_LAYERS = 1000, PLACE_ALIGNMENT = 256 };

/* The activations take turns with two buffers. A residual has a third, and is added in place. */
enum { EVEN, ODD, RESIDUAL, VECTORS, BUFFER_COUNT };

typedef struct chain {
    nv4_rig *rig;
    int64_t layers;
    int count;
    nvfp4_plan *plans[MOST_LINKS];
    size_t workspace_bytes, buffer_bytes, layer_bytes;
    nv4_buffer memory;      /* the buffers, then every layer's weights */
    nv4_workload *workload; /* of the link that was checked last */
} chain;

static size_t place_bytes(const nv4_matrix *matrix, const nv4_array *array)
{
    return nv4_has(matrix) ? (size_t)nv4_round_up(array->strides.batch, PLACE_ALIGNMENT) : 0;
}

static char *buffer_at(const chain *c, int which)
{
    return nv4_device_pointer(c->memory.address + (size_t)which * c->buffer_bytes);
}

static nvfp4_status run_call(const chain *c, const nvfp4_plan *plan, const nv4_call *call)
{
    return nv4_public_call_run(
        &(nv4_public_call){plan, nvfp4_plan_problem(plan), call, c->workspace_bytes, c->rig->stream});
}

/* Takes the next of the weights, from `*next`. */
static void take_weights(const chain *c, const nv4_matrix *matrix, const nv4_matrix *bias, char **next,
                         nv4_weights *weights)
{
    if (!nv4_has(matrix))
        return;
    weights->values = *next;
    weights->scales = *next += place_bytes(matrix, &matrix->values);
    *next += place_bytes(matrix, &matrix->scales);
    weights->bias = nv4_has(bias) ? buffer_at(c, VECTORS) : NULL;
    weights->global_scale[0].value = nv4_unit_scale(matrix->columns);
}

static nvfp4_status run_layer(void *user, int layer)
{
    const chain *c = user;
    char *next = buffer_at(c, BUFFER_COUNT) + (size_t)layer * c->layer_bytes;
    bool follows_residual = nv4_has(&nvfp4_plan_problem(c->plans[c->count - 1])->steps->residual);
    for (int i = 0; i < c->count; i++) {
        const nvfp4_problem *problem = nvfp4_plan_problem(c->plans[i]);
        const nv4_step *step = problem->steps;
        int turn = (layer * c->count + i) % 2;
        nv4_call call = nv4_blank_call(problem->tokens);
        take_weights(c, &step->weights, &step->bias, &next, &call.weights);
        take_weights(c, &step->gate, &step->gate_bias, &next, &call.gate);
        call.input = buffer_at(c, follows_residual ? RESIDUAL : turn);
        follows_residual = nv4_has(&step->residual);
        call.output = buffer_at(c, follows_residual ? RESIDUAL : !turn);
        call.residual = follows_residual ? call.output : NULL;
        call.norm_weight = nv4_has(&step->norm.weights) ? buffer_at(c, VECTORS) : NULL;
        call.norm_eps = call.norm_weight ? 1e-6f : 0;
        call.clamp_limit = step->activation->takes_limit;
        call.alpha = step->activation->takes_alpha;
        call.workspace = nv4_device_pointer(c->rig->workspace.address);
        NV4_TRY(run_call(c, c->plans[i], &call));
    }
    return NVFP4_OK;
}

static nvfp4_status add_link(chain *c, nvfp4_context *context, const nvfp4_plan_options *options, const char *text)
{
    nvfp4_problem problem;
    NV4_TRY(nv4_problem_parse(text, &problem));
    const nv4_step *step = problem.steps;
    if (step->kind != NV4_PRODUCT || problem.routing.grouping != NV4_BY_BATCH || problem.batches > 1 ||
        problem.interleaved || problem.tokens == 0 || problem.min_tokens != problem.tokens ||
        step->input.format != step->output.format)
        return nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT,
                        "%s cannot be part of a chain, which takes gemm and dual with one m above 0, l=1, "
                        "interleaved=0, and the same type of input and output",
                        text);
    if (c->count == MOST_LINKS)
        return nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT, "--chain takes up to %d problems", MOST_LINKS);
    if (c->count > 0 && nv4_has(&step->residual) &&
        nv4_has(&nvfp4_plan_problem(c->plans[c->count - 1])->steps->residual))
        return nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT,
                        "%s follows another problem with residual=1, so it would read what it writes", text);
    NV4_TRY(nvfp4_plan_create(context, &problem, options, &c->plans[c->count]));
    c->workspace_bytes =
        (size_t)nv4_max((int64_t)c->workspace_bytes, (int64_t)nvfp4_plan_workspace_size(c->plans[c->count++]));
    c->buffer_bytes =
        (size_t)nv4_max((int64_t)c->buffer_bytes, (int64_t)(place_bytes(&step->input, &step->input.values) +
                                                            place_bytes(&step->output, &step->output.values)));
    c->layer_bytes += (1 + nv4_has(&step->gate)) * (place_bytes(&step->weights, &step->weights.values) +
                                                    place_bytes(&step->weights, &step->weights.scales));
    return NVFP4_OK;
}

static nvfp4_status run_checked(void *user, int index)
{
    const chain *c = user;
    nv4_call call = nv4_workload_call(c->workload, index);
    return run_call(c, c->plans[c->count - 1], &call);
}

/* Holds the newest link to the reference, on operands of its own. */
static nvfp4_status check_link(chain *c)
{
    double error;
    nv4_workload_destroy(c->workload);
    c->workload = NULL;
    NV4_TRY(nv4_rig_reserve(c->rig, &c->rig->workspace, c->workspace_bytes));
    NV4_TRY(nv4_workload_create(c->rig, nvfp4_plan_problem(c->plans[c->count - 1]), &c->workload));
    return nv4_check(c->workload, c->workspace_bytes, run_checked, c, &error);
}

static nv4_buffer weights_of(const chain *c)
{
    return (nv4_buffer){c->memory.address + BUFFER_COUNT * c->buffer_bytes, (size_t)c->layers * c->layer_bytes};
}

typedef struct reader {
    const chain *of;
    int kernel;
} reader;

static nvfp4_status read_weights(void *user, int index)
{
    const reader *r = user;
    (void)index;
    return nv4_rig_read(r->of->rig, r->kernel, weights_of(r->of), r->of->memory.address);
}

static nvfp4_status time_chain(chain *c, double *us, double *floor_us)
{
    nv4_buffer weights = weights_of(c);
    NV4_TRY(nv4_rig_reserve(c->rig, &c->memory, BUFFER_COUNT * c->buffer_bytes + weights.bytes));
    weights = weights_of(c);
    NV4_TRY(nv4_fill_signed(c->rig, (nv4_buffer){c->memory.address, BUFFER_COUNT * c->buffer_bytes},
                            nvfp4_plan_problem(c->plans[0])->input_type));
    /* Each byte serves as two values, or as a scale from 1/2 to 2. */
    nv4_fill_block fill = {weights.address, (int64_t)weights.bytes / 4, .keep = 0x8F8F8F8F, .force = 0x30303030};
    NV4_TRY(nv4_rig_for_each(c->rig, NV4_RIG_FILL, fill.words, &(nv4_rig_params){.fill = fill}));
    NV4_TRY(nv4_rig_wait(c->rig));

    reader readers[NV4_RIG_READERS];
    nv4_contender contenders[1 + NV4_RIG_READERS] = {{.run = run_layer, .user = c, .calls = (int)c->layers}};
    for (int i = 0; i < NV4_RIG_READERS; i++) {
        readers[i] = (reader){c, i};
        contenders[1 + i] = (nv4_contender){.run = read_weights, .user = &readers[i], .calls = 1};
    }
    NV4_TRY(nv4_time(c->workload, contenders, NV4_COUNT(contenders), NV4_FULL_REPLAYS));
    *us = contenders[0].median_us;
    *floor_us = INFINITY;
    for (int i = 0; i < NV4_RIG_READERS; i++)
        *floor_us = fmin(*floor_us, contenders[1 + i].median_us / (double)c->layers);
    return NVFP4_OK;
}

typedef struct session {
    const nv4_options *options;
    nvfp4_plan_options planning;
    nvfp4_context *context;
    nv4_rig *rig;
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

static nvfp4_status measure(session *s, const char *name, const nv4_problems *problems)
{
    chain c = {.rig = s->rig, .layers = s->layers};
    nvfp4_status status = NVFP4_OK;
    for (int i = 0; i < problems->count && status == NVFP4_OK; i++) {
        nv4_progress("%s", problems->items[i].text);
        status = add_link(&c, s->context, &s->planning, problems->items[i].text);
        if (status == NVFP4_OK)
            status = check_link(&c);
    }
    double us = 0, floor_us = 0;
    if (status == NVFP4_OK)
        status = time_chain(&c, &us, &floor_us);
    nv4_progress(NULL);
    if (status == NVFP4_OK)
        report(s, name, nvfp4_plan_problem(c.plans[0])->tokens, us, floor_us);
    nv4_workload_destroy(c.workload);
    if (c.memory.address)
        s->rig->driver->cuMemFree(c.memory.address);
    for (int i = 0; i < c.count; i++)
        nvfp4_plan_destroy(c.plans[i]);
    return status;
}

/* Its fused QKV, output, gated and down products. tools/peers/chain.py has the same. */
static nvfp4_status measure_qwen(session *s, int tokens)
{
    static const char *const shapes[][2] = {{"gemm:n=6144,k=4096", "norm=rms"},
                                            {"gemm:n=4096,k=4096", "residual=1"},
                                            {"dual:n=12288,k=4096", "norm=rms"},
                                            {"gemm:n=4096,k=12288", "residual=1"}};
    static const char *const names[] = {"in-turn", "early", "early-with-norms"};
    nvfp4_status status = NVFP4_OK;
    for (int form = 0; form < NV4_COUNT(names) && status == NVFP4_OK; form++) {
        nv4_problems problems = {0};
        for (int i = 0; i < NV4_COUNT(shapes) && status == NVFP4_OK; i++) {
            char text[128];
            snprintf(text, sizeof text, "%s,m=%d,input=bf16,constant_weights=%d%s%s", shapes[i][0], tokens, form > 0,
                     form > 1 ? "," : "", form > 1 ? shapes[i][1] : "");
            status = nv4_problems_add(&problems, text, NULL);
        }
        if (status == NVFP4_OK)
            status = measure(s, names[form], &problems);
        nv4_problems_free(&problems);
    }
    return status;
}

static nvfp4_status measure_all(session *s)
{
    static const int counts[] = {1, 8, 32};
    NV4_TRY(nvfp4_context_create(&s->options->context, &s->context));
    NV4_TRY(nv4_rig_create(nv4_context_jit(s->context), &s->rig));
    if (s->options->problems.count > 0)
        return measure(s, "listed", &s->options->problems);
    for (int i = 0; i < NV4_COUNT(counts); i++)
        NV4_TRY(measure_qwen(s, counts[i]));
    return NVFP4_OK;
}

nvfp4_status nv4_bench_chains(const nv4_options *options, nvfp4_effort effort, int64_t layers)
{
    if (layers < 1 || layers > MOST_LAYERS)
        return nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT, "--chain is %" PRId64 "; it must be from 1 to %d layers", layers,
                        MOST_LAYERS);
    session s = {.options = options, .layers = layers, .table = {"lrrrr"}};
    nvfp4_plan_options_init(&s.planning);
    s.planning.variant = options->pins[0];
    s.planning.effort = effort;
    nv4_table_headings(&s.table, "chain|tokens|a layer|its read|bandwidth");
    nvfp4_status status = measure_all(&s);
    if (options->json && s.printed > 0)
        nv4_json_end_array(stdout, s.printed);
    if (!options->json && status == NVFP4_OK)
        nv4_table_print(&s.table);
    nv4_text_free(&s.table.cells);
    nv4_rig_destroy(s.rig);
    nvfp4_context_destroy(s.context);
    return status;
}
