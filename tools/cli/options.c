#include "cli/options.h"

#include "api/internal.h"
#include "cli/output.h"
#include "cli/sweep.h"
#include "compile/compile.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { NO_SEED = -1 };

static const double DEFAULT_TIME_LIMIT = 5;

nvfp4_status nv4_options_parse(nv4_options *options, const char *about, const nv4_flag *flags, int argc, char **argv)
{
    options->time_limit = DEFAULT_TIME_LIMIT;
    options->seed = NO_SEED;
    const char *compute = NULL;
    const nv4_flag shared[] = {
        {.help = "Problems, besides those written out (gemv:m=7168,k=16384,l=1):"},
        {"--suite", "NAME", NV4_SUITE_NAMES, .list = &options->suites},
        {"--seed", "N", "Draws the layers and counts of --suite sweep. Default: 1", .count = &options->seed},
        {"--shapes", "FILE", "A problem a line, with # comments; - is standard input", .list = &options->shapes},
        {"--compute", "NAME", "fp8 or fp4 sets compute in every problem that takes it. Default: exact",
         .text = &compute},
        {"--shard", "I/N", "Only every Nth problem, from number I; I counts from 0", .text = &options->shard},
        {.help = "General:"},
        {"--json", NULL, "Print the results as one JSON array", .is_set = &options->json},
        {"--cache-dir", "DIR", "Default: $NVFP4_CACHE_DIR, else the XDG cache folder", .text = &options->cache_dir},
        {"--trust-shared-cache", NULL, "Load code from a folder that anyone can write to",
         .is_set = &options->trust_shared_cache},
        {"--compiler", "NAME", "nvjitlink or nvrtc. Default: whichever suits each kernel", .text = &options->compiler},
        {"--features", "TARGET", "Use only the instructions of an older target: sm_80", .text = &options->features},
        {"--device", "N", "The GPU's ordinal. Default: 0", .count = &options->device},
        {"--time-limit", "SECONDS", "A kernel has hung when it is this far overdue. Default: 5",
         .measure = &options->time_limit},
        {"--verbose", NULL, "Print the library's log, and each step", .is_set = &options->verbose},
        {"--version", NULL, "Print the version", .is_set = &(bool){false}},
        {0},
    };
    NV4_TRY(nv4_flags_parse(&(nv4_command){about, {flags, shared}}, argc, argv, &options->typed));
    return compute ? nv4_problems_set_compute(&options->problems, compute) : NVFP4_OK;
}

static void log_to_stderr(void *user, nvfp4_log_level level, const char *message)
{
    const nv4_options *options = user;
    if (level == NVFP4_LOG_WARNING || (options->verbose && level == NVFP4_LOG_INFO))
        nv4_say("%s%s", level == NVFP4_LOG_WARNING ? "warning: " : "", message);
}

static nvfp4_status resolve_context(nv4_options *options)
{
    nvfp4_context_options *context = &options->context;
    nvfp4_context_options_init(context);
    if (options->device > INT16_MAX)
        return nv4_refuse("--device is %lld; it takes a GPU's ordinal, from 0", (long long)options->device);
    if (!options->arch)
        context->device = (int32_t)options->device;
    context->trust_shared_cache = options->trust_shared_cache;
    context->arch = options->arch;
    context->features = options->features;
    context->cache_dir = options->cache_dir;
    context->log = log_to_stderr;
    context->log_user = options;
    while (options->compiler && strcasecmp(options->compiler, nv4_compiler_name(context->compiler)) != 0)
        if (context->compiler++ == NVFP4_COMPILER_NVRTC)
            return nv4_refuse("--compiler is \"%s\"; it takes nvjitlink, nvrtc or auto", options->compiler);
    return NVFP4_OK;
}

static nvfp4_status resolve_pins(nv4_options *options)
{
    options->pin_count = options->variants.count ? options->variants.count : 1;
    options->pins = (char **)nv4_needed(calloc((size_t)options->pin_count, sizeof(char *)));
    for (int i = 0; i < options->pin_count; i++) {
        nv4_text pin = {0};
        if (options->family)
            nv4_text_printf(&pin, "family=%s", options->family);
        if (options->variants.count)
            nv4_text_printf(&pin, "%s%s", options->family ? "," : "", options->variants.items[i]);
        options->pins[i] = pin.data;
        NV4_TRY(nv4_text_status(&pin));
        if (options->variants.count && !*options->variants.items[i])
            return nv4_refuse("--variant is empty; it takes knobs, as in tile=8,unroll=2");
    }
    return NVFP4_OK;
}

static nvfp4_status add_suites(nv4_options *options)
{
    bool seed_is_idle = options->seed != NO_SEED;
    if (options->seed == NO_SEED)
        options->seed = NV4_SWEEP_DEFAULT_SEED;
    for (int i = 0; i < options->suites.count; i++) {
        NV4_TRY(nv4_problems_add_suite(&options->problems, options->suites.items[i], options->seed));
        seed_is_idle = seed_is_idle && strcasecmp(options->suites.items[i], NV4_SWEEP) != 0;
    }
    return seed_is_idle ? nv4_refuse("--seed needs --suite " NV4_SWEEP) : NVFP4_OK;
}

nvfp4_status nv4_options_resolve(nv4_options *options, bool needs_problems)
{
    NV4_TRY(resolve_context(options));
    NV4_TRY(resolve_pins(options));
    NV4_TRY(add_suites(options));
    for (int i = 0; i < options->typed.count; i++)
        NV4_TRY_IN(nv4_problems_add(&options->problems, options->typed.items[i], NULL), "%.200s",
                   options->typed.items[i]);
    for (int i = 0; i < options->shapes.count; i++)
        NV4_TRY(nv4_problems_add_file(&options->problems, options->shapes.items[i]));
    if (needs_problems && options->problems.count == 0)
        return nv4_refuse("no problem was given; try gemv:m=7168,k=16384,l=1, --suite gemv or --help");
    return options->shard ? nv4_problems_shard(&options->problems, options->shard) : NVFP4_OK;
}

static nvfp4_status check_pin(const nv4_options *options, nvfp4_context *context, const char *pin, bool lenient)
{
    nvfp4_status status = NVFP4_OK;
    for (int i = 0; i < options->problems.count; i++) {
        nvfp4_problem problem = nv4_problems_get(&options->problems, i);
        status = nvfp4_supported(context, &problem, NV4_PLAN_OPTIONS(.variant = pin));
        if (status != NVFP4_OK)
            nv4_set_error("%.200s: %s", options->problems.items[i].text, nvfp4_last_error());
        if ((status == NVFP4_OK) == lenient)
            break;
    }
    return status;
}

nvfp4_status nv4_options_check(const nv4_options *options, nvfp4_context *context, bool lenient)
{
    for (int i = 0; i < options->pin_count; i++)
        NV4_TRY(check_pin(options, context, options->pins[i], lenient && options->pins[i]));
    return NVFP4_OK;
}

void nv4_options_free(nv4_options *options)
{
    nv4_strings_free(&options->typed);
    nv4_strings_free(&options->suites);
    nv4_strings_free(&options->shapes);
    nv4_strings_free(&options->variants);
    nv4_problems_free(&options->problems);
    for (int i = 0; i < options->pin_count; i++)
        free(options->pins[i]);
    free((void *)options->pins);
}
