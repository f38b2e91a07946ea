#include "support/harness.h"

#include "compile/compile.h"
#include "support/buffer.h"
#include "support/late.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

/* One case has the device at a time, so that a fault is blamed on the right one. */
static pthread_mutex_t device_lock = PTHREAD_MUTEX_INITIALIZER;

const char *nv4_pattern_name(nv4_pattern pattern)
{
    static const char *const names[NV4_PATTERN_COUNT] = {"random", "exact", "ones",    "full-range",
                                                         "signed", "nan",   "contest", "contest-huge"};
    return names[pattern];
}

const char *nv4_routing_name(nv4_routing routing)
{
    static const char *const names[NV4_ROUTING_COUNT] = {"uniform", "skewed", "all-to-one", "hostile"};
    return names[routing];
}

typedef struct trial {
    const nv4_case *test;
    nvfp4_context *context;
    nvfp4_plan *plan;
    nv4_operands *operands;
    nvfp4_stream stream;
    nvfp4_compute compute; /* of the choice that serves the run */
    nv4_outcome outcome;
    bool faulted;
} trial;

static bool accepted(trial *run, nvfp4_status status)
{
    if (status != NVFP4_OK) {
        run->outcome.status = status;
        nv4_text_printf(&run->outcome.report, "%s: %s\n", nvfp4_status_name(status), nvfp4_last_error());
    }
    if (status == NVFP4_ERROR_DRIVER && nv4_test_sim())
        nv4_text_printf(&run->outcome.report, "%s\n", nv4_test_sim()->fault());
    return status == NVFP4_OK;
}

static bool survived(trial *run, bool succeeded)
{
    if (!succeeded) {
        run->faulted = true;
        nv4_text_printf(&run->outcome.report, "fault: %s\n", nv4_test_fault());
    }
    return succeeded;
}

static void print_failure(const nv4_case *test, const nv4_outcome *outcome)
{
    const char *pin = outcome->variant[0] ? outcome->variant : test->pin;
    nv4_text text = {0};
    nv4_text_printf(&text, "FAILED on %s: nvfp4-check %s", test->device->name, test->problem);
    if (pin)
        nv4_text_printf(&text, " --variant %s", pin);
    if (test->device->simulated)
        nv4_text_printf(&text, " --device %s:%d", test->device->target.name, test->device->target.sm_count);
    if (test->features)
        nv4_text_printf(&text, " --features %s", test->features);
    if (test->compiler != NVFP4_COMPILER_AUTO)
        nv4_text_printf(&text, " --compiler %s", nv4_compiler_name(test->compiler));
    nv4_text_printf(&text, " --pattern %s --seed %" PRIu64, nv4_pattern_name(test->data.pattern), test->data.seed);
    if (test->data.routing != NV4_ROUTING_UNIFORM)
        nv4_text_printf(&text, " --routing %s", nv4_routing_name(test->data.routing));
    if (test->data.tokens)
        nv4_text_printf(&text, " --tokens %" PRId64, test->data.tokens);
    if (test->data.omit_idle_experts)
        nv4_text_printf(&text, " --omit-idle");
    if (test->edit || test->data.routes)
        nv4_text_printf(&text, " # with the test's own data");
    fprintf(stderr, "%s\n%s", text.data, outcome->report.data ? outcome->report.data : "");
    nv4_text_free(&text);
}

static bool plan(trial *run)
{
    const nv4_case *test = run->test;
    nvfp4_problem *problem = NULL;
    nvfp4_plan_options options;
    nvfp4_plan_options_init(&options);
    options.variant = test->pin;
    bool planned = accepted(run, nvfp4_problem_parse(test->problem, &problem)) &&
                   accepted(run, nvfp4_plan_create(run->context, problem, &options, &run->plan));
    nvfp4_problem_destroy(problem);
    if (!planned)
        return false;

    int64_t tokens = test->data.tokens ? test->data.tokens : nvfp4_plan_problem(run->plan)->tokens;
    nvfp4_choice_info choice;
    nvfp4_choice_info_init(&choice);
    for (int32_t i = 0; i < nvfp4_plan_choice_count(run->plan) && choice.max_m < tokens; i++)
        if (!accepted(run, nvfp4_plan_get_choice(run->plan, i, &choice)))
            return false;
    snprintf(run->outcome.variant, sizeof run->outcome.variant, "%s", choice.variant);
    run->compute = choice.compute;
    return true;
}

static bool collect(trial *run)
{
    return survived(run, nv4_test_synchronize(run->stream) && nv4_operands_download(run->operands));
}

static bool launch(trial *run)
{
    if (run->operands->problem.steps->weights.is_constant)
        nv4_write_operands_late(run->test->device, run->operands, run->stream);
    return accepted(run, nv4_operands_run(run->operands, run->plan, run->stream));
}

static bool same_as_first(trial *run, const char *name)
{
    bool same = nv4_operands_output_hash(run->operands) == run->outcome.output_hash;
    if (!same)
        nv4_text_printf(&run->outcome.report, "%s gave other bits than the first run\n", name);
    return same;
}

static bool replay(trial *run)
{
    int most = run->test->max_launches;
    int launches = 0;
    nv4_test_capture_begin(run->stream);
    bool passed = launch(run);
    nv4_test_graph graph = nv4_test_capture_end(run->stream, most ? &launches : NULL);
    passed = passed && survived(run, nv4_operands_poison(run->operands) && nv4_test_graph_launch(graph, run->stream)) &&
             collect(run) && same_as_first(run, "a graph's replay");
    if (!run->faulted || run->test->device->simulated)
        nv4_test_graph_destroy(graph);
    if (launches > most)
        nv4_text_printf(&run->outcome.report, "it took %d launches; at most %d are allowed\n", launches, most);
    return passed && launches <= most;
}

static bool init_workspace(trial *run)
{
    const nv4_operands *operands = run->operands;
    return accepted(
        run, nvfp4_workspace_init(run->context, operands->device.workspace, operands->workspace_size, run->stream));
}

/* With counters of its own, all of the workspace may hold anything. */
static bool repeat_by_name(trial *run)
{
    nv4_operands *operands = run->operands;
    bool poisoned =
        nv4_operands_poison(operands) &&
        (!operands->workspace_size || nv4_test_fill(operands->device.workspace, NV4_POISON, NVFP4_COUNTER_BYTES));
    return survived(run, poisoned) && accepted(run, nv4_operands_run_by_name(operands, run->plan, run->stream)) &&
           init_workspace(run) && collect(run) && same_as_first(run, "a second run, by nvfp4_run,");
}

static bool execute(trial *run)
{
    if (!survived(run, nv4_operands_upload(run->operands, nvfp4_plan_workspace_size(run->plan))) ||
        !init_workspace(run) || !launch(run) || !collect(run))
        return false;
    run->outcome.output_hash = nv4_operands_output_hash(run->operands);
    return run->test->once || (repeat_by_name(run) && replay(run));
}

static bool execute_alone(trial *run)
{
    const nv4_sim *sim = nv4_test_sim();
    pthread_mutex_lock(&device_lock);
    nv4_test_use(run->test->device);
    run->stream = nv4_test_stream_create();
    bool passed = execute(run);
    if (run->faulted && !sim) {
        /* A real GPU does nothing more for this process. */
        print_failure(run->test, &run->outcome);
        _exit(1);
    }
    if (sim)
        sim->clear_fault();
    nv4_operands_release_device(run->operands);
    nv4_test_stream_destroy(run->stream);
    pthread_mutex_unlock(&device_lock);
    return passed;
}

nv4_outcome nv4_case_run(const nv4_case *test)
{
    trial run = {.test = test, .context = test->context};
    if (!run.context)
        run.context = nv4_test_context(test->device, test->features, test->compiler);
    if (plan(&run)) {
        run.operands = nv4_operands_create(nvfp4_plan_problem(run.plan), &test->data);
        run.operands->problem.compute = run.compute;
        if (test->edit)
            test->edit(run.operands);
        run.outcome.passed = execute_alone(&run);
        if (!run.faulted && run.outcome.status == NVFP4_OK) {
            run.outcome.passed &= nv4_operands_verify(run.operands, test->sample, &run.outcome.report);
            run.outcome.passed &= !test->inspect || test->inspect(run.operands, &run.outcome.report);
        }
    }
    nv4_operands_destroy(run.operands);
    nvfp4_plan_destroy(run.plan);
    return run.outcome;
}

bool nv4_case_check(const nv4_case *test)
{
    nv4_outcome outcome = nv4_case_run(test);
    if (!outcome.passed)
        print_failure(test, &outcome);
    nv4_text_free(&outcome.report);
    return outcome.passed;
}
