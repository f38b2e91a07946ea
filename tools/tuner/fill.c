/* Filling a cache: by tuning on a GPU, or by compiling for a named target. */
#include "api/internal.h"
#include "cli/output.h"
#include "tuner/ledger.h"
#include "tuner/rows.h"

#include <stdlib.h>
#include <string.h>

/* In shared memory. */
typedef struct progress {
    bool started; /* the input was good */
    int problem, shape;
    nv4_row rows[];
} progress;

typedef struct filler {
    const nv4_settings *settings;
    const nv4_options *options;
    nv4_ledger *ledger;
    progress *at;
    nv4_gpu *gpu; /* each child's own */
} filler;

static nv4_row *row_for(const filler *f, int pin)
{
    return &f->at->rows[f->at->problem * f->options->pin_count + pin];
}

static uint64_t compiles(const filler *f)
{
    return nv4_jit_get_counters(f->gpu->jit).compiles;
}

/* Trouble with one problem is noted, and the others go on. Anything else ends the run. */
static nvfp4_status fail_row(const filler *f, int pin, nvfp4_status status)
{
    if (status == NVFP4_ERROR_INTERRUPTED || status == NVFP4_ERROR_NO_COMPILER)
        return status;
    nv4_row *row = row_for(f, pin);
    nv4_say("%s: %s", f->options->problems.items[f->at->problem].text, nvfp4_last_error());
    snprintf(row->failure, sizeof row->failure, "%s", nvfp4_last_error());
    return NVFP4_OK;
}

/* ---- Tuning one shape ------------------------------------------------------------------------- */

/* A lone --variant is one variant. Several, like none, are searches. */
static bool pins_one_variant(const filler *f)
{
    return f->options->variants.count == 1 && !f->settings->exhaustive;
}

/* A search within one family replaces only what it has beaten. */
static bool deserves_record(const filler *f, const nvfp4_problem *shape, const nv4_tune_result *result)
{
    if (f->options->variants.count || !f->options->family)
        return f->options->variants.count == 0;
    nv4_choice known;
    nvfp4_origin origin;
    if (nv4_context_choose(f->gpu->context, shape, NULL, &known, &origin) == NVFP4_OK && known.microseconds > 0 &&
        known.microseconds < result->us)
        return false;
    return result->untuned_us == 0 || result->us <= result->untuned_us;
}

static nvfp4_status take_result(const filler *f, const nvfp4_problem *shape, int pin, const nv4_tune_result *result)
{
    if (!result->variant.family)
        return nv4_fail(NVFP4_ERROR_WRONG_RESULT, "no variant of \"%s\" passed the check", f->options->pins[pin]);
    bool records = deserves_record(f, shape, result);
    if (records)
        NV4_TRY(nv4_choice_store(f->gpu->jit, shape, &(nv4_choice){result->variant, result->us}));
    nv4_shape_result *entry = &row_for(f, pin)->shapes[f->at->shape];
    nv4_variant_format(&result->variant, entry->variant);
    entry->us = result->us;
    entry->untuned_us = result->untuned_us;
    entry->status = records ? NV4_ROW_TUNED : NV4_ROW_TIMED;
    return NVFP4_OK;
}

/* The pins that a shape can take, and which of the command line's each is. */
typedef struct pin_list {
    const char **texts;
    int *numbers;
    int count;
    char whole[NV4_VARIANT_TEXT_CAPACITY];
} pin_list;

static nvfp4_status list_pins(const filler *f, const nvfp4_problem *shape, pin_list *pins)
{
    for (int i = 0; i < f->options->pin_count; i++) {
        const char *pin = f->options->pins[i];
        nv4_choice choice;
        nvfp4_origin origin;
        nvfp4_status status = nv4_context_choose(f->gpu->context, shape, pin, &choice, &origin);
        if (status != NVFP4_OK) {
            NV4_TRY(fail_row(f, i, status));
            continue;
        }
        nv4_variant_format(&choice.variant, pins->whole);
        if (origin == NVFP4_ORIGIN_STORED_RECORD && choice.microseconds > 0 && !pin && !f->settings->force &&
            !f->settings->exhaustive) {
            nv4_shape_result *entry = &row_for(f, i)->shapes[f->at->shape];
            *entry = (nv4_shape_result){.status = NV4_ROW_SKIPPED, .us = choice.microseconds};
            memcpy(entry->variant, pins->whole, sizeof entry->variant);
            continue;
        }
        pins->texts[pins->count] = pins_one_variant(f) ? pins->whole : pin;
        pins->numbers[pins->count++] = i;
    }
    return NVFP4_OK;
}

static int count_wrong(const nv4_ledger *ledger)
{
    int count = 0;
    for (int i = 0; i < ledger->trial_count; i++)
        count += ledger->trials[i].outcome == NV4_OUTCOME_WRONG || ledger->trials[i].outcome == NV4_OUTCOME_CRASHED;
    return count;
}

static nvfp4_status tune_shape(const filler *f, const nvfp4_problem *shape, int64_t min_tokens)
{
    size_t most = (size_t)f->options->pin_count;
    const char **texts NV4_FREED = (const char **)nv4_needed(calloc(most, sizeof(const char *)));
    int *numbers NV4_FREED = nv4_needed(calloc(most, sizeof *numbers));
    nv4_tune_result *results NV4_FREED = nv4_needed(calloc(most, sizeof *results));
    pin_list pins = {texts, numbers, .count = 0};
    NV4_TRY(list_pins(f, shape, &pins));
    if (pins.count == 0)
        return NVFP4_OK;
    NV4_TRY(nv4_cache_check_writable(nv4_jit_cache(f->gpu->jit)));
    NV4_TRY(nv4_gpu_need_rig(f->gpu));
    nv4_search search = {.problem = shape,
                         .min_tokens = min_tokens,
                         .pins = texts,
                         .pin_count = pins.count,
                         .budget_seconds = f->settings->budget,
                         .exhaustive = f->settings->exhaustive,
                         .with_untuned = f->options->variants.count == 0};
    uint64_t before = compiles(f);
    nvfp4_status searched = nv4_ledger_search(f->ledger, f->gpu->rig, search, results);
    row_for(f, numbers[0])->compiled += (int)(compiles(f) - before);
    row_for(f, numbers[0])->wrong += count_wrong(f->ledger);
    for (int i = 0; i < pins.count; i++) {
        nvfp4_status status = searched ? searched : take_result(f, shape, numbers[i], &results[i]);
        if (status != NVFP4_OK)
            NV4_TRY(fail_row(f, numbers[i], status));
    }
    return NVFP4_OK;
}

/* ---- One problem ------------------------------------------------------------------------------ */

/* Leaves in the cache whatever a plan with that pin will ask for. */
static nvfp4_status compile_plan(const filler *f, const nvfp4_problem *problem, int pin)
{
    nv4_row *row = row_for(f, pin);
    nvfp4_plan *plan;
    uint64_t before = compiles(f);
    nvfp4_status status =
        nvfp4_plan_create(f->gpu->context, problem, NV4_PLAN_OPTIONS(.variant = f->options->pins[pin]), &plan);
    row->compiled += (int)(compiles(f) - before);
    if (status != NVFP4_OK)
        return fail_row(f, pin, status);
    for (int i = 0; i < nvfp4_plan_choice_count(plan) && f->options->arch; i++) {
        nvfp4_choice_info choice;
        nvfp4_choice_info_init(&choice);
        nvfp4_plan_get_choice(plan, i, &choice);
        row->shapes[i].status = NV4_ROW_COMPILED;
        snprintf(row->shapes[i].variant, sizeof row->shapes[i].variant, "%s", choice.variant);
    }
    nvfp4_plan_destroy(plan);
    return NVFP4_OK;
}

static nvfp4_status check_not_interrupted(const filler *f)
{
    return f->ledger->watchdog.interrupted ? nv4_fail(NVFP4_ERROR_INTERRUPTED, "interrupted") : NVFP4_OK;
}

static nvfp4_status fill_problem(const filler *f)
{
    const nv4_options *options = f->options;
    nvfp4_problem problem = nv4_problems_get(&options->problems, f->at->problem), shape;
    snprintf(f->ledger->label, sizeof f->ledger->label, "[%d/%d]", f->at->problem + 1, options->problems.count);
    nv4_progress("%s %s", f->ledger->label, options->problems.items[f->at->problem].text);

    int64_t tokens[NV4_MAX_BUCKETS];
    int count = nv4_shapes_of(&problem, tokens);
    for (; f->at->shape < count && !options->arch; f->at->shape++) {
        NV4_TRY(check_not_interrupted(f));
        nv4_problem_with_tokens(&problem, tokens[f->at->shape], &shape);
        NV4_TRY(tune_shape(f, &shape, problem.min_tokens));
    }
    for (int pin = 0; pin < options->pin_count; pin++) {
        nv4_row *row = row_for(f, pin);
        if (!row->failure[0] && (options->arch || options->pin_count == 1))
            NV4_TRY(compile_plan(f, &problem, pin));
        row->status = row->failure[0] ? NV4_ROW_FAILED : NV4_ROW_SKIPPED;
        for (int i = 0; i < count; i++)
            row->status = (nv4_row_status)nv4_max(row->status, row->shapes[i].status);
    }
    return NVFP4_OK;
}

/* ---- The whole list --------------------------------------------------------------------------- */

static bool holds_every_kernel(const filler *f)
{
    const nv4_options *options = f->options;
    for (int i = 0; i < options->problems.count * options->pin_count; i++) {
        nvfp4_problem problem = nv4_problems_get(&options->problems, i / options->pin_count);
        const nvfp4_plan_options *cache_only =
            NV4_PLAN_OPTIONS(.variant = options->pins[i % options->pin_count], .effort = NVFP4_EFFORT_CACHE_ONLY);
        nvfp4_plan *plan;
        if (nvfp4_plan_create(f->gpu->context, &problem, cache_only, &plan) != NVFP4_OK)
            return false;
        nvfp4_plan_destroy(plan);
    }
    return true;
}

/* A read-only cache that is already full needs nothing, so a start-up script may run the same command on it. */
static nvfp4_status check_folder(const filler *f)
{
    nv4_cache *cache = nv4_jit_cache(f->gpu->jit);
    if (nv4_cache_check_writable(cache) == NVFP4_OK || (nv4_cache_folder(cache) && holds_every_kernel(f)))
        return NVFP4_OK;
    return nv4_cache_check_writable(cache);
}

static nvfp4_status check_input(const filler *f)
{
    bool compares_pins = f->options->variants.count != 1 && !f->options->arch;
    NV4_TRY(nv4_options_check(f->options, f->gpu->context, compares_pins));
    NV4_TRY(nv4_ledger_check_trials(f->ledger));
    return check_folder(f);
}

static nvfp4_status fill_all(void *user, nv4_gpu *gpu)
{
    filler *f = user;
    f->gpu = gpu;
    if (!f->at->started)
        NV4_TRY(check_input(f));
    f->at->started = true;
    for (; f->at->problem < f->options->problems.count; f->at->problem++, f->at->shape = 0) {
        NV4_TRY(check_not_interrupted(f));
        NV4_TRY(fill_problem(f));
    }
    nv4_cache *cache = nv4_jit_cache(f->gpu->jit);
    if (nv4_cache_failed_writes(cache) > 0)
        return nv4_fail(NVFP4_ERROR_IO, "%llu files could not be written to %s, so the cache is not complete",
                        (unsigned long long)nv4_cache_failed_writes(cache), nv4_cache_folder(cache));
    if (f->options->arch)
        nv4_say("compiled for %s with no GPU, into %s; nothing was timed", nv4_jit_target(f->gpu->jit)->name,
                nv4_cache_folder(cache));
    return NVFP4_OK;
}

int nv4_fill_cache(const nv4_settings *settings)
{
    const nv4_options *options = &settings->shared;
    size_t row_count = (size_t)options->problems.count * (size_t)options->pin_count;
    size_t bytes = sizeof(progress) + row_count * sizeof(nv4_row);
    filler f = {settings, options, nv4_ledger_create(settings), .at = nv4_shared_create(bytes)};
    int exit_status = nv4_ledger_supervise(f.ledger, fill_all, &f);
    if (f.at->problem > 0 || f.at->shape > 0 || exit_status == NV4_EXIT_OK || exit_status == NV4_EXIT_INTERRUPTED)
        nv4_rows_print(settings, f.at->rows);
    for (size_t i = 0; i < row_count && exit_status == NV4_EXIT_OK; i++)
        if (f.at->rows[i].status == NV4_ROW_FAILED)
            exit_status = NV4_EXIT_FAILED;
    return exit_status;
}
