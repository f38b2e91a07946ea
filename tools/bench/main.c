#include "bench/chain.h"
#include "bench/measure.h"
#include "bench/peak.h"
#include "cli/output.h"
#include "cli/sweep.h"

#include <string.h>

const char nv4_tool_name[] = "nvfp4-bench";

static const char ABOUT[] =
    "Checks each problem against a reference and times it through the public API, beside its floor: the "
    "larger of the time to read its weights and the time of its flops. It never tunes; nvfp4-tune does."
    "\vExamples:\n"
    "  nvfp4-bench --suite contest\n"
    "  nvfp4-bench --suite sweep --seed 7\n"
    "  nvfp4-bench gemm:m=16,n=4096,k=4096,input=bf16 --overheads --json\n";

typedef struct settings {
    nv4_options shared;
    bool cache_only, overheads, dry_run;
    double peak_tflops;
    int64_t chain_layers; /* -1 unless given */
} settings;

static nvfp4_status prepare(settings *s, int argc, char **argv)
{
    const nv4_flag flags[] = {
        {.help = "Measuring:"},
        {"--variant", "PIN", "Time this variant: tile=8,unroll=2", .list = &s->shared.variants},
        {"--family", "NAME", "Time this family's untuned choice", .text = &s->shared.family},
        {"--cache-only", NULL, "Never compile a problem's kernels; a miss is a failure", .is_set = &s->cache_only},
        {"--overheads", NULL, "Also time a cold plan, a warm plan, and a run call on the host",
         .is_set = &s->overheads},
        {"--chain", "LAYERS",
         "Time the problems as a chain that this many layers repeat. With none, Qwen3-8B's products",
         .count = &s->chain_layers},
        {"--peak-tflops", "RATE",
         "The dense fp16 rate for floors. Default: measured with cuBLAS if it is installed, else a stated rate",
         .measure = &s->peak_tflops},
        {"--dry-run", NULL, "Only list what would be timed", .is_set = &s->dry_run},
        {0},
    };
    NV4_TRY(nv4_options_parse(&s->shared, ABOUT, flags, argc, argv));
    if (s->shared.variants.count > 1)
        return nv4_refuse("--variant is given %d times; to compare several, use nvfp4-tune", s->shared.variants.count);
    if (s->cache_only && s->overheads)
        return nv4_refuse("--overheads compiles, to time a cold plan; drop --cache-only");
    if (s->chain_layers >= 0 && (s->overheads || s->dry_run))
        return nv4_refuse("--chain takes neither --overheads nor --dry-run");
    return nv4_options_resolve(&s->shared, s->chain_layers < 0);
}

static int counts_of(const nv4_options *options, const nv4_listed *listed, const nvfp4_problem *problem,
                     int64_t *tokens)
{
    if (!listed->suite || strcmp(listed->suite, NV4_SWEEP) != 0)
        return nv4_problem_buckets(problem, tokens);
    /* Every arithmetic is timed at the same counts. */
    nvfp4_problem plain = *problem;
    plain.compute = NVFP4_COMPUTE_EXACT;
    char *layer NV4_FREED = nv4_problem_text(&plain);
    nv4_sweep_counts(layer, options->seed, tokens);
    return NV4_SWEEP_COUNTS;
}

/* Lists a result for each exact problem, if `items` is not NULL. Returns how many, or -1. */
static int list_results(const nv4_options *options, nv4_result *items)
{
    int count = 0;
    for (int i = 0; i < options->problems.count; i++) {
        nvfp4_problem problem = nv4_problems_get(&options->problems, i);
        if (problem.tokens == 0) {
            nv4_say("%s has no tokens, so there is nothing to time", options->problems.items[i].text);
            return -1;
        }
        int64_t tokens[NV4_MAX_BUCKETS + NV4_SWEEP_COUNTS];
        int counts = counts_of(options, &options->problems.items[i], &problem, tokens);
        for (int j = 0; j < counts && items; j++)
            items[count + j] = (nv4_result){.problem = i, .tokens = tokens[j]};
        count += counts;
    }
    return count;
}

static void fail_current(const nv4_bench *bench, const char *why)
{
    nv4_result *result = &bench->results->items[bench->results->done];
    snprintf(result->failure, sizeof result->failure, "%s", why);
    nv4_say("%s: %s", bench->options->problems.items[result->problem].text, why);
    bench->results->done++;
}

static nvfp4_status measure_all(void *user, nv4_gpu *gpu)
{
    nv4_bench *bench = user;
    nv4_results *results = bench->results;
    bench->gpu = gpu;
    NV4_TRY(nv4_options_check(bench->options, gpu->context, bench->options->variants.count == 0));
    snprintf(results->gpu, sizeof results->gpu, "%s", nv4_jit_device(gpu->jit)->name);
    if (results->peak.tflops == 0)
        results->peak.tflops = nv4_stated_tflops(nv4_jit_target(gpu->jit));

    while (results->done < results->count) {
        if (bench->watchdog->interrupted)
            return NVFP4_ERROR_INTERRUPTED;
        nv4_result *result = &results->items[results->done];
        nv4_progress("[%d/%d] %s", results->done + 1, results->count,
                     bench->options->problems.items[result->problem].text);
        nvfp4_status status = nv4_bench_measure(bench, result);
        if (status == NVFP4_ERROR_NO_COMPILER)
            return status;
        if (status == NVFP4_OK) {
            results->done++;
            continue;
        }
        fail_current(bench, nvfp4_last_error());
        if (gpu->rig && results->done < results->count && nv4_rig_wait(gpu->rig) != NVFP4_OK)
            nv4_worker_restart();
    }
    return NVFP4_OK;
}

static bool recover(void *user, const char *why)
{
    const nv4_bench *bench = user;
    bool was_measuring = bench->results->gpu[0] && bench->results->done < bench->results->count;
    if (was_measuring)
        fail_current(bench, why);
    return was_measuring;
}

static nvfp4_effort effort_of(const settings *s)
{
    return s->cache_only ? NVFP4_EFFORT_CACHE_ONLY : NVFP4_EFFORT_ESTIMATE;
}

static int measure_and_print(const settings *s, nv4_results *results)
{
    results->with_overheads = s->overheads;
    if (s->peak_tflops > 0)
        results->peak = (nv4_peak){s->peak_tflops, NV4_PEAK_GIVEN, true};
    nv4_bench bench = {.options = &s->shared,
                       .effort = effort_of(s),
                       .watchdog = nv4_shared_create(sizeof(nv4_watchdog)),
                       .results = results};

    int exit_status = nv4_worker_run(&(nv4_worker){bench.watchdog, &s->shared, measure_all, &bench, recover, &bench});
    if (results->done > 0 || exit_status == NV4_EXIT_OK)
        nv4_results_print(&s->shared, results);
    for (int i = 0; i < results->done && exit_status == NV4_EXIT_OK; i++)
        if (results->items[i].failure[0])
            exit_status = NV4_EXIT_FAILED;
    return exit_status;
}

static int benchmark(const settings *s)
{
    if (s->chain_layers >= 0)
        return nv4_exit_status(nv4_bench_chains(&s->shared, effort_of(s), s->chain_layers));
    int count = list_results(&s->shared, NULL);
    if (count < 0)
        return NV4_EXIT_USAGE;
    nv4_results *results = nv4_shared_create(sizeof *results + (size_t)count * sizeof *results->items);
    results->count = list_results(&s->shared, results->items);
    if (!s->dry_run)
        return measure_and_print(s, results);
    nv4_results_list(&s->shared, results);
    return NV4_EXIT_OK;
}

int main(int argc, char **argv)
{
    settings s = {.chain_layers = -1};
    nvfp4_status status = prepare(&s, argc, argv);
    int exit_status = status == NVFP4_OK ? benchmark(&s) : nv4_exit_status(status);
    nv4_options_free(&s.shared);
    return nv4_close_output(exit_status);
}
