/* Which variant serves each bucket of a plan, and where its kernels come from. */
#include "api/plan.h"

#include "jit/parallel.h"
#include "kernels/variant.h"
#include "tune/tune.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* In order of preference. A pin stands alone. */
typedef enum source { PINNED, STORED, SHIPPED, UNTIMED, COST_MODEL, MEASURED } source;

static const struct {
    nvfp4_origin origin;
    const char *name;
} sources[] = {
    [PINNED] = {NVFP4_ORIGIN_PINNED, "pinned"},
    [STORED] = {NVFP4_ORIGIN_STORED_RECORD, "a stored record"},
    [SHIPPED] = {NVFP4_ORIGIN_SHIPPED_RECORD, "a shipped record"},
    [UNTIMED] = {NVFP4_ORIGIN_COST_MODEL, "an untimed record"},
    [COST_MODEL] = {NVFP4_ORIGIN_COST_MODEL, "the cost model"},
    [MEASURED] = {NVFP4_ORIGIN_MEASURED, "measured"},
};

/* One bucket, while it is planned. */
typedef struct draft {
    nv4_bucket *bucket;
    nvfp4_problem problem;
    source source;
    nv4_choice choice;
    nv4_recipe recipe;
} draft;

typedef struct planner {
    nvfp4_plan *plan;
    nv4_jit *jit;
    const char *pin;
    nv4_target target;
    draft *drafts;
} planner;

/* ---- Sources ---------------------------------------------------------------------------------- */

static source first_source(const char *pin)
{
    return pin ? PINNED : STORED;
}

static source last_source(const char *pin)
{
    return pin ? PINNED : COST_MODEL;
}

/* No variant agrees with the pin and the target. */
static bool is_illegal(nvfp4_status status)
{
    return status == NVFP4_ERROR_INVALID_ARGUMENT || status == NVFP4_ERROR_UNSUPPORTED;
}

/* NVFP4_ERROR_CACHE_MISS if the source has nothing to say. */
static nvfp4_status ask(nv4_jit *jit, source from, const nvfp4_problem *problem, const nv4_target *target,
                        const char *pin, nv4_choice *choice)
{
    choice->microseconds = 0;
    if (from == PINNED || from == COST_MODEL)
        return nv4_variant_choose(problem, target, pin, &choice->variant);
    nv4_choice_source kind = from == STORED    ? NV4_CHOICE_STORED
                             : from == SHIPPED ? NV4_CHOICE_SHIPPED
                                               : NV4_CHOICE_UNTIMED;
    NV4_TRY(nv4_choice_find(jit, kind, 0, problem, target, choice));
    bool checked_on_this_model = from != UNTIMED && nv4_jit_device(jit);
    return choice->variant.family->unproven && !checked_on_this_model ? NVFP4_ERROR_CACHE_MISS : NVFP4_OK;
}

/* The best choice, whatever kernels the cache holds. */
static nvfp4_status prefer(nv4_jit *jit, const nvfp4_problem *problem, const char *pin, nv4_choice *choice,
                           source *from)
{
    for (*from = first_source(pin); *from < last_source(pin); ++*from) {
        if (*from == UNTIMED)
            continue;
        nvfp4_status status = ask(jit, *from, problem, nv4_jit_target(jit), pin, choice);
        if (status != NVFP4_ERROR_CACHE_MISS)
            return status;
    }
    return ask(jit, *from, problem, nv4_jit_target(jit), pin, choice);
}

nvfp4_status nv4_context_choose(nvfp4_context *context, const nvfp4_problem *problem, const char *pin,
                                nv4_choice *choice, nvfp4_origin *origin)
{
    source from;
    NV4_TRY(prefer(context->jit, problem, pin, choice, &from));
    *origin = sources[from].origin;
    return NVFP4_OK;
}

/* The target as a context with no GPU sees it. False if that is the same, or there is none. */
static bool stock_target(const nv4_target *target, nv4_target *stock)
{
    nv4_target named;
    if (nv4_target_by_name(target->name, &named) != NVFP4_OK || named.sm_count == target->sm_count)
        return false;
    *stock = *target;
    stock->sm_count = named.sm_count;
    return true;
}

/* ---- Finding kernels that are already compiled ------------------------------------------------ */

static nvfp4_status propose(const planner *p, draft *d, source from, const nv4_target *target)
{
    NV4_TRY(ask(p->jit, from, &d->problem, target, p->pin, &d->choice));
    d->source = from;
    nv4_recipe_prepare(&d->problem, target, &d->choice.variant, &d->recipe);
    return NVFP4_OK;
}

static nvfp4_status load_cached(const planner *p, draft *d)
{
    return nv4_program_create(p->jit, &d->recipe, NV4_LOAD_CACHE_ONLY, &d->bucket->program);
}

static nvfp4_status try_source(const planner *p, draft *d, source from, const nv4_target *target)
{
    NV4_TRY(propose(p, d, from, target));
    return load_cached(p, d);
}

/* Also tries what was compiled with no GPU, for another count of SMs. */
static nvfp4_status try_source_for_any_gpu(const planner *p, draft *d, source from)
{
    nv4_target stock;
    nvfp4_status status = try_source(p, d, from, &p->target);
    if (status != NVFP4_ERROR_CACHE_MISS || from == STORED || !stock_target(&p->target, &stock))
        return status;
    status = try_source(p, d, from, &stock);
    return is_illegal(status) ? NVFP4_ERROR_CACHE_MISS : status;
}

/* When nothing may be compiled: the best choice whose kernels are in the cache. */
static nvfp4_status settle_for_cached(const planner *p, draft *d)
{
    nvfp4_status status = NVFP4_ERROR_CACHE_MISS;
    for (source from = first_source(p->pin); status == NVFP4_ERROR_CACHE_MISS && from <= last_source(p->pin); from++)
        status = try_source_for_any_gpu(p, d, from);
    return status;
}

/* The best choice. If its kernels are not in the cache, the bucket is left with no program. */
static nvfp4_status choose_best(const planner *p, draft *d)
{
    nvfp4_status status = NVFP4_ERROR_CACHE_MISS;
    for (source from = first_source(p->pin); status == NVFP4_ERROR_CACHE_MISS && from <= last_source(p->pin); from++) {
        nv4_target target = p->target;
        if (from == COST_MODEL)
            nv4_jit_count_clusters(p->jit, &target);
        /* An untimed record counts only with its kernels, so new templates bring a new estimate. */
        status = from == UNTIMED ? try_source_for_any_gpu(p, d, from) : propose(p, d, from, &target);
    }
    if (status != NVFP4_OK || d->bucket->program)
        return status;
    status = load_cached(p, d);
    return status == NVFP4_ERROR_CACHE_MISS ? NVFP4_OK : status;
}

/* ---- Compiling -------------------------------------------------------------------------------- */

static bool needs_nvrtc(const nv4_recipe *recipe)
{
    for (int i = 0; i < recipe->kernel_count; i++)
        if (recipe->kernels[i].needs_nvrtc)
            return true;
    return false;
}

/* NVRTC is looked for only once a kernel needs it, so a warm plan opens no compiler. */
static nvfp4_status choose_compilable(const planner *p, draft *d)
{
    if (p->plan->context->compiler != NVFP4_COMPILER_AUTO) {
        /* Loading it is left to the compile step, which passes over the other compiler's cubins. */
        NV4_TRY(prefer(p->jit, &d->problem, p->pin, &d->choice, &d->source));
        nv4_recipe_prepare(&d->problem, &p->target, &d->choice.variant, &d->recipe);
        return NVFP4_OK;
    }
    NV4_TRY(choose_best(p, d));
    if (d->bucket->program || !needs_nvrtc(&d->recipe) || nv4_jit_has_nvrtc(p->jit))
        return NVFP4_OK;
    planner without = *p;
    without.target.lacks_nvrtc = true;
    nvfp4_status status = choose_best(&without, d);
    /* If only NVRTC will do, the compile says where it was looked for. */
    if (is_illegal(status))
        return choose_best(p, d);
    return status;
}

static nvfp4_status compile_missing(const planner *p)
{
    nv4_program_request requests[NV4_MAX_BUCKETS];
    int count = 0;
    for (int i = p->plan->bucket_count - 1; i >= 0; i--) /* the widest kernels take longest, so they start first */
        if (!p->drafts[i].bucket->program)
            requests[count++] = (nv4_program_request){&p->drafts[i].recipe, &p->drafts[i].bucket->program};
    return count > 0 ? nv4_program_create_many(p->jit, requests, count, NV4_LOAD_COMPILE) : NVFP4_OK;
}

/* Variants that agree in their first knobs, the sizes of a tile, mostly spill alike. */
static bool is_like_any(const nv4_variant *variant, const nv4_variant *others, int count)
{
    for (int i = 0; i < count; i++)
        if (others[i].family == variant->family && memcmp(others[i].knobs, variant->knobs, 2 * sizeof(int)) == 0)
            return true;
    return false;
}

/* The cost model only guesses what the assembler will do. If its choice spills, this takes the first of the next few
 * that does not. */
static nvfp4_status replace_cramped(const planner *p, draft *d)
{
    enum { MOST_TRIED = 4 };
    nv4_variant tried[MOST_TRIED] = {d->choice.variant};
    nv4_target target = d->recipe.target;
    nv4_candidate *candidates NV4_FREED = NULL;
    int count;
    NV4_TRY(nv4_variant_list(&d->problem, &target, NULL, false, &candidates, &count));
    for (int i = 0, tries = 1; i < count && tries < MOST_TRIED && nv4_program_is_cramped(d->bucket->program); i++) {
        if (is_like_any(&candidates[i].variant, tried, tries))
            continue;
        tried[tries++] = candidates[i].variant;
        nv4_recipe_prepare(&d->problem, &target, &candidates[i].variant, &d->recipe);
        nv4_program *program = NULL;
        if (nv4_program_create(p->jit, &d->recipe, NV4_LOAD_COMPILE, &program) != NVFP4_OK ||
            nv4_program_is_cramped(program)) {
            nv4_program_destroy(program);
            continue;
        }
        nv4_program_destroy(d->bucket->program);
        d->bucket->program = program;
        d->choice.variant = candidates[i].variant;
    }
    d->recipe = *nv4_program_recipe(d->bucket->program);
    return NVFP4_OK;
}

static nvfp4_status settle_missing(const planner *p)
{
    for (int i = 0; i < p->plan->bucket_count; i++)
        if (!p->drafts[i].bucket->program)
            NV4_TRY(settle_for_cached(p, &p->drafts[i]));
    return NVFP4_OK;
}

/* A host with only the driver can still use whatever the cache holds. */
static nvfp4_status settle_without_compiler(const planner *p)
{
    nv4_text reason NV4_CLEANUP(nv4_text_free) = {0};
    nv4_text_printf(&reason, "%s", nvfp4_last_error());
    NV4_TRY(nv4_text_status(&reason));
    nvfp4_status status = settle_missing(p);
    return status == NVFP4_ERROR_CACHE_MISS ? nv4_fail(NVFP4_ERROR_NO_COMPILER, "%s", reason.data) : status;
}

/* With no GPU, nobody knows which model will read the cache, so each one's winner goes in. */
static nvfp4_status compile_shipped_winners(const planner *p, draft *d)
{
    enum { MAX_MODELS_OF_AN_ARCH = 32 };
    for (int i = 0; i < MAX_MODELS_OF_AN_ARCH; i++) {
        nv4_choice choice;
        nvfp4_status status = nv4_choice_find(p->jit, NV4_CHOICE_SHIPPED, i, &d->problem, &p->target, &choice);
        if (status == NVFP4_ERROR_CACHE_MISS)
            continue;
        NV4_TRY(status);
        nv4_program *program = NULL;
        nv4_recipe_prepare(&d->problem, &p->target, &choice.variant, &d->recipe);
        status = nv4_program_create(p->jit, &d->recipe, NV4_LOAD_COMPILE, &program);
        nv4_program_destroy(program);
        if (status != NVFP4_OK && status != NVFP4_ERROR_NO_COMPILER)
            return status;
    }
    return NVFP4_OK;
}

/* Lets any GPU of the architecture find these kernels, and spares the next plan the cost model. A
 * GPU's context that selects a compiler must not hold other contexts to its choice. */
static nvfp4_status remember(const planner *p, draft *d)
{
    bool has_gpu = p->plan->has_gpu;
    if (p->pin || (has_gpu && (d->source != COST_MODEL || p->plan->context->compiler != NVFP4_COMPILER_AUTO)))
        return NVFP4_OK;
    if (d->source != UNTIMED)
        NV4_TRY(nv4_choice_store(p->jit, &d->problem, &(nv4_choice){.variant = d->choice.variant}));
    return has_gpu ? NVFP4_OK : compile_shipped_winners(p, d);
}

/* ---- Measuring -------------------------------------------------------------------------------- */

static nvfp4_status measure_untuned(const planner *p, double budget_seconds)
{
    draft *untuned[NV4_MAX_BUCKETS];
    int count = 0;
    for (int i = 0; i < p->plan->bucket_count; i++) {
        nvfp4_status status = p->pin ? NVFP4_ERROR_CACHE_MISS : propose(p, &p->drafts[i], STORED, &p->target);
        bool is_borrowed = status == NVFP4_OK && p->drafts[i].choice.microseconds == 0;
        if (status == NVFP4_ERROR_CACHE_MISS || is_borrowed)
            untuned[count++] = &p->drafts[i];
        else
            NV4_TRY(status);
    }
    for (int i = 0; i < count; i++) {
        draft *d = untuned[i];
        nv4_tune_result result;
        NV4_TRY(nv4_tune(p->jit, &d->problem, p->plan->problem.min_tokens, p->pin, budget_seconds / count, &result));
        d->source = MEASURED;
        d->choice = (nv4_choice){result.variant, result.us};
        nv4_recipe_prepare(&d->problem, &p->target, &result.variant, &d->recipe);
    }
    return NVFP4_OK;
}

static nvfp4_status measure(const planner *p, double budget_seconds)
{
    if (!p->plan->has_gpu)
        return nv4_fail(NVFP4_ERROR_NO_DEVICE,
                        "the effort is NVFP4_EFFORT_MEASURE, and the context was made for arch %s, with no GPU to "
                        "time on; use NVFP4_EFFORT_ESTIMATE",
                        p->target.name);
    pthread_mutex_lock(&p->plan->context->tuning);
    nvfp4_status status = measure_untuned(p, budget_seconds > 0 ? budget_seconds : NV4_DEFAULT_BUDGET_SECONDS);
    pthread_mutex_unlock(&p->plan->context->tuning);
    return status;
}

/* ---- The whole plan --------------------------------------------------------------------------- */

static nvfp4_status choose_one(void *user, int index)
{
    const planner *p = user;
    draft *d = &p->drafts[index];
    nvfp4_status status = d->source == MEASURED ? NVFP4_OK : choose_compilable(p, d);
    if (status == NVFP4_OK || p->plan->bucket_count == 1)
        return status;
    return nv4_fail(status, "for calls with %s up to %" PRId64 ": %s", nv4_fields[d->problem.tokens_name].text,
                    d->bucket->max_tokens, nvfp4_last_error());
}

static nvfp4_status load_programs(const planner *p, const nvfp4_plan_options *options)
{
    if (options->effort == NVFP4_EFFORT_CACHE_ONLY) {
        nvfp4_status status = settle_missing(p);
        return status == NVFP4_ERROR_CACHE_MISS ? nv4_fail_cache_miss(p->plan, p->pin) : status;
    }
    if (options->effort == NVFP4_EFFORT_MEASURE)
        NV4_TRY(measure(p, options->budget_seconds));
    /* The cost model takes some 10 ms for each bucket. */
    NV4_TRY(nv4_parallel_for(p->plan->bucket_count, choose_one, (void *)p));
    nvfp4_status status = compile_missing(p);
    if (status == NVFP4_ERROR_NO_COMPILER)
        return settle_without_compiler(p);
    NV4_TRY(status);
    for (draft *d = p->drafts; d < p->drafts + p->plan->bucket_count; d++) {
        if (d->source == COST_MODEL && nv4_program_is_cramped(d->bucket->program))
            NV4_TRY(replace_cramped(p, d));
        NV4_TRY(remember(p, d));
    }
    return NVFP4_OK;
}

static void log_choice(const planner *p, const draft *d)
{
    const nv4_log *log = nv4_jit_log(p->jit);
    if (!log->callback)
        return;
    char variant[NV4_VARIANT_TEXT_CAPACITY];
    nv4_text problem NV4_CLEANUP(nv4_text_free) = {0};
    nv4_variant_format(&d->choice.variant, variant);
    nv4_problem_format(&d->problem, &problem);
    if (!problem.failed)
        nv4_log_message(log, NVFP4_LOG_INFO, "planned %s (%s) for %s", variant, sources[d->source].name, problem.data);
}

nvfp4_status nv4_plan_fill(nvfp4_plan *plan, const nvfp4_plan_options *options)
{
    nv4_jit *jit = plan->context->jit;
    planner p = {plan, jit, options->variant, *nv4_jit_target(jit), calloc((size_t)plan->bucket_count, sizeof(draft))};
    if (!p.drafts)
        return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory while planning");
    for (int i = 0; i < plan->bucket_count; i++) {
        p.drafts[i].bucket = &plan->buckets[i];
        nv4_problem_with_tokens(&plan->problem, plan->buckets[i].max_tokens, &p.drafts[i].problem);
    }
    nvfp4_status status = load_programs(&p, options);
    for (int i = 0; status == NVFP4_OK && i < plan->bucket_count; i++) {
        plan->buckets[i].origin = sources[p.drafts[i].source].origin;
        plan->buckets[i].microseconds = p.drafts[i].choice.microseconds;
        log_choice(&p, &p.drafts[i]);
        if (plan->has_gpu && !p.pin && p.drafts[i].source != STORED && p.drafts[i].source != SHIPPED)
            nv4_mention_native_kernels(plan, &p.drafts[i].problem);
    }
    free(p.drafts);
    return status;
}
