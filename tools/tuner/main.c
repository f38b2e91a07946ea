#include "cache/commands.h"
#include "cli/output.h"
#include "model/model.h"
#include "tune/tune.h"
#include "tuner/settings.h"

#include "base/arith.h"

const char nv4_tool_name[] = "nvfp4-tune";

enum { UNSET = -1 };

static const char ABOUT[] =
    "Fills the kernel cache. For each problem it compiles variants, checks each against a reference, "
    "times the right ones and records the fastest. It skips what is tuned, and Ctrl-C keeps finished work."
    "\vExamples:\n"
    "  nvfp4-tune gemv:m=7168,k=16384,l=1 gemm:m=1..64,n=4096,k=7168,input=bf16\n"
    "  nvfp4-tune --model ./Qwen3-8B-NVFP4 --tp 2\n"
    "  nvfp4-tune --suite contest --arch sm_90a --cache-dir ./kernels\n"
    "  nvfp4-tune gemv:m=7168,k=16384 --variant tile=8,threads_per_row=16 --emit-ptx\n";

static nvfp4_status parse(nv4_settings *s, int argc, char **argv)
{
    const nv4_flag flags[] = {
        {.help = "Tuning:"},
        {"--budget", "SECONDS", "For each shape; a range of M has several. Default: 10", .measure = &s->budget},
        {"--exhaustive", NULL, "Try every legal variant, with no budget", .is_set = &s->exhaustive},
        {"--force", NULL, "Tune again what is already tuned", .is_set = &s->force},
        {"--family", "NAME", "Only this kernel family", .text = &s->shared.family},
        {"--variant", "PIN",
         "One variant: tile=8,unroll=2. Knobs left out take their default. "
         "Given several times, searches the knobs that each leaves out",
         .list = &s->shared.variants},
        {"--trials", "FILE", "Append a line of JSON for every variant tried", .text = &s->trials},
        {.help = "In place of tuning:"},
        {"--arch", "TARGET", "Compile for sm_90a, say, with no GPU. Nothing is timed", .text = &s->shared.arch},
        {"--emit-ptx", NULL, "Print the PTX that a plan would use", .is_set = &s->emit_ptx},
        {"--dry-run", NULL, "Only list the problems", .is_set = &s->dry_run},
        {"--self-test", NULL,
         "Check every family on this GPU, and print a report. Given problems, then tune them and add the records",
         .is_set = &s->self_test},
        {.help = "Problems from a checkpoint:"},
        {"--model", "DIR", "Every NVFP4 layer of the safetensors files in DIR, or of one such file", .text = &s->model},
        {"--engine", "NAME", "Only what transformers or vllm plans. Default: both", .text = &s->engine},
        {"--tp", "N", "Ranks of tensor parallelism. Default: 1", .count = &s->tp},
        {"--ep", "N", "Ranks of expert parallelism. Default: 1", .count = &s->ep},
        {"--max-tokens", "N", "The most tokens in one call. Default: 4096", .count = &s->max_tokens},
        {.help = "Looking after a cache:"},
        {"--list", NULL, "Show its records and kernels", .is_set = &s->list},
        {"--verify", NULL, "Check every file in it", .is_set = &s->verify},
        {"--prune", NULL, "Remove kernels, never records, down to --max-size and --max-age", .is_set = &s->prune},
        {"--max-size", "SIZE", "As in 500M", .text = &s->max_size},
        {"--max-age", "AGE", "As in 30d", .text = &s->max_age},
        {"--merge", "PATH", "Add another cache, or a file of exported records", .list = &s->merge},
        {"--export", NULL, "Print the timed records", .is_set = &s->export},
        {0},
    };
    return nv4_options_parse(&s->shared, ABOUT, flags, argc, argv);
}

static bool maintains_cache(const nv4_settings *s)
{
    return s->list || s->verify || s->prune || s->export || s->merge.count;
}

/* A flag that would be ignored is a mistake that should be heard of. */
static nvfp4_status check_combinations(const nv4_settings *s)
{
    const nv4_options *shared = &s->shared;
    bool has_problems = shared->typed.count || shared->suites.count || shared->shapes.count || s->model;
    int commands =
        s->list + s->verify + s->prune + s->export + (s->merge.count > 0) + s->self_test + s->emit_ptx + s->dry_run;
    const struct {
        bool broken;
        const char *rule;
    } rules[] = {
        {commands > 1,
         "give only one of --list, --verify, --prune, --merge, --export, --self-test, --emit-ptx and --dry-run"},
        {maintains_cache(s) && (has_problems || shared->variants.count || shared->shard),
         "the commands that look after a cache take no problems, --variant or --shard"},
        {s->self_test && (shared->variants.count || shared->shard), "--self-test takes no --variant or --shard"},
        {(s->max_size || s->max_age) && !s->prune, "--max-size and --max-age need --prune"},
        {(s->tp != UNSET || s->ep != UNSET || s->max_tokens != UNSET) && !s->model,
         "--tp, --ep and --max-tokens need --model DIR"},
        {s->engine && !s->model, "--engine needs --model DIR"},
        {shared->json && (s->emit_ptx || s->self_test || (maintains_cache(s) && !s->list)),
         "--json goes with tuning, --arch, --dry-run and --list only"},
        {shared->arch && (s->self_test || s->exhaustive),
         "--self-test and --exhaustive run kernels on a GPU; leave out --arch"},
        {s->exhaustive && s->budget > 0, "--exhaustive has no budget; leave out one of them"},
    };
    for (int i = 0; i < NV4_COUNT(rules); i++)
        if (rules[i].broken)
            return nv4_refuse("%s", rules[i].rule);
    return NVFP4_OK;
}

static nvfp4_status add_model(nv4_settings *s)
{
    nv4_model_options options = {s->tp == UNSET ? 1 : s->tp, s->ep == UNSET ? 1 : s->ep,
                                 s->max_tokens == UNSET ? NV4_MODEL_DEFAULT_MAX_TOKENS : s->max_tokens, NV4_ANY_ENGINE};
    NV4_TRY(nv4_engine_parse(s->engine, &options.engine));
    nv4_model model NV4_CLEANUP(nv4_model_free) = {0};
    NV4_TRY(nv4_model_read(s->model, &options, &model));
    if (model.report.data)
        fputs(model.report.data, stderr);
    for (size_t i = 0; i < model.problem_count; i++)
        NV4_TRY(nv4_problems_add(&s->shared.problems, model.problems[i], NULL));
    return NVFP4_OK;
}

static nvfp4_status maintain(const nv4_settings *s, nv4_cache *cache)
{
    if (s->list)
        return nv4_cache_list(cache, s->shared.json, stdout);
    if (s->verify)
        return nv4_cache_verify(cache, stdout);
    if (s->prune)
        return nv4_cache_prune(cache, s->max_size, s->max_age, stdout);
    if (s->export)
        return nv4_cache_export(cache, stdout);
    for (int i = 0; i < s->merge.count; i++)
        NV4_TRY(nv4_cache_merge(cache, s->merge.items[i], s->shared.trust_shared_cache, stdout));
    return NVFP4_OK;
}

static int maintain_cache(const nv4_settings *s)
{
    const nv4_log log = {s->shared.context.log, s->shared.context.log_user};
    nv4_cache *cache;
    nvfp4_status status = nv4_cache_open(s->shared.cache_dir, s->shared.trust_shared_cache, &log, &cache);
    if (status == NVFP4_OK)
        status = maintain(s, cache);
    nv4_cache_close(cache);
    return nv4_exit_status(status);
}

static nvfp4_status prepare(nv4_settings *s, int argc, char **argv)
{
    NV4_TRY(parse(s, argc, argv));
    NV4_TRY(check_combinations(s));
    if (s->budget == 0)
        s->budget = NV4_DEFAULT_BUDGET_SECONDS;
    if (s->model)
        NV4_TRY(add_model(s));
    return nv4_options_resolve(&s->shared, !maintains_cache(s) && !s->self_test);
}

/* The tuner's own check would not catch what only the self-test does, so nothing is tuned after a failure. */
static int test_then_tune(const nv4_settings *s)
{
    int exit_status = nv4_self_test(s);
    if (exit_status != NV4_EXIT_OK || s->shared.problems.count == 0)
        return exit_status;
    puts("\nTuning:\n");
    nv4_flush_output();
    exit_status = nv4_fill_cache(s);
    if (exit_status == NV4_EXIT_INTERRUPTED)
        return exit_status;
    puts("\ncuBLASLt's NVFP4:\n");
    nv4_time_peer(s);
    puts("\nRecords:\n");
    nv4_settings exporting = *s;
    exporting.export = true;
    int exported = maintain_cache(&exporting);
    return exit_status == NV4_EXIT_OK ? exported : exit_status;
}

static int dispatch(const nv4_settings *s)
{
    if (maintains_cache(s))
        return maintain_cache(s);
    if (s->self_test)
        return test_then_tune(s);
    if (s->dry_run)
        return nv4_list_problems(s);
    return s->emit_ptx ? nv4_emit_ptx(s) : nv4_fill_cache(s);
}

int main(int argc, char **argv)
{
    nv4_settings settings = {.tp = UNSET, .ep = UNSET, .max_tokens = UNSET};
    nvfp4_status status = prepare(&settings, argc, argv);
    int exit_status = status == NVFP4_OK ? dispatch(&settings) : nv4_exit_status(status);
    nv4_options_free(&settings.shared);
    nv4_strings_free(&settings.merge);
    return nv4_close_output(exit_status);
}
