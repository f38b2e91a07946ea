/* nvfp4-tune --self-test: a few variants of every family, at every feature level that the GPU can run. */
#include "cli/output.h"
#include "tuner/ledger.h"

#include <strings.h>

enum { MAX_LEVELS = 16, MAX_FAMILIES = 32 };

/* Small, and with edges that fit no tile. */
static const char *const PROBLEMS[] = {
    "gemv:m=131,k=1024,l=2",
    "gemv:m=67,k=176,input=bf16,weight_scales=swizzled",
    "gemm:m=5,n=136,k=512,input=fp16,bias=1",
    "gemm:m=72,n=136,k=512,weight_scales=swizzled,input_scales=swizzled",
    "dual:m=24,n=72,k=256",
    "grouped:m=9+40,n=72,k=256",
    "experts:m=24,n=64,k=256,experts=3,input=bf16",
    "moe:tokens=3,hidden=128,inter=128,experts=4,topk=2",
    "moe:tokens=1,hidden=144,inter=96,experts=4,topk=3",
    "dual:m=24,n=80,k=256,input=bf16,compute=fp4,output=fp4",
    "moe:tokens=9,hidden=128,inter=128,experts=4,topk=2,compute=fp4",
    "gemm:m=72,n=72,k=256,input=bf16,compute=fp8",
    "quantize:m=33,k=176,output_scales=swizzled",
    "global_scale:m=33,k=176",
};

typedef struct score {
    int passed, failed;
    char failure[640]; /* the first */
} score;

/* In shared memory. */
typedef struct report {
    char gpu[256];
    int level_count;
    char levels[MAX_LEVELS][12];
    int level, problem;
    score scores[MAX_LEVELS][MAX_FAMILIES];
} report;

typedef struct tester {
    const nv4_settings *settings;
    nv4_ledger *ledger;
    report *report;
} tester;

static void count_failure(score *s, const char *problem, const char *variant, const char *reason)
{
    if (s->failed++ == 0)
        snprintf(s->failure, sizeof s->failure, "%s\n    %s\n    %.256s", problem, variant, reason);
}

static void score_family(const tester *t, int family, nvfp4_status status)
{
    score *s = &t->report->scores[t->report->level][family];
    const char *problem = PROBLEMS[t->report->problem];
    int before = s->passed + s->failed;
    for (const nv4_trial *trial = t->ledger->trials; trial < t->ledger->trials + t->ledger->trial_count; trial++) {
        if (trial->candidate.variant.family != nv4_family_at(family))
            continue;
        char variant[NV4_VARIANT_TEXT_CAPACITY];
        nv4_variant_format(&trial->candidate.variant, variant);
        if (trial->outcome <= NV4_OUTCOME_FINAL)
            s->passed++;
        else
            count_failure(s, problem, variant, trial->reason);
    }
    if (s->passed + s->failed == before)
        count_failure(s, problem, "no variant ran", status ? nvfp4_last_error() : "");
}

static nvfp4_status test_problem(const tester *t, nv4_rig *rig)
{
    nvfp4_problem problem;
    NV4_TRY(nv4_problem_parse(PROBLEMS[t->report->problem], &problem));
    nv4_target target = nv4_search_target(rig->jit);
    const char *only = t->settings->shared.family, *pins[MAX_FAMILIES];
    char texts[MAX_FAMILIES][64];
    int families[MAX_FAMILIES], count = 0;
    for (int i = 0; i < MAX_FAMILIES && nv4_family_at(i); i++) {
        nv4_variant variant;
        snprintf(texts[i], sizeof texts[i], "family=%s", nv4_family_at(i)->name);
        if ((only && strcasecmp(only, nv4_family_at(i)->name) != 0) ||
            nv4_variant_choose(&problem, &target, texts[i], &variant) != NVFP4_OK)
            continue;
        pins[count] = texts[i];
        families[count++] = i;
    }
    if (count == 0)
        return NVFP4_OK;
    nv4_search search = {.problem = &problem, .pins = pins, .pin_count = count, .check_only = true};
    nvfp4_status status = nv4_ledger_search(t->ledger, rig, search, NULL);
    if (status == NVFP4_ERROR_INTERRUPTED || status == NVFP4_ERROR_NO_COMPILER)
        return status;
    for (int i = 0; i < count; i++)
        score_family(t, families[i], status);
    return NVFP4_OK;
}

static nvfp4_status test_level(const tester *t)
{
    report *r = t->report;
    nvfp4_context_options options = t->settings->shared.context;
    if (r->level > 0)
        options.features = r->levels[r->level];
    nv4_gpu gpu NV4_CLEANUP(nv4_gpu_close) = {0};
    NV4_TRY(nv4_gpu_open(&options, &gpu));
    NV4_TRY(nv4_gpu_need_rig(&gpu));
    snprintf(t->ledger->label, sizeof t->ledger->label, "[%s]", r->levels[r->level]);
    for (; r->problem < NV4_COUNT(PROBLEMS); r->problem++)
        NV4_TRY(test_problem(t, gpu.rig));
    return NVFP4_OK;
}

static void describe_gpu(const tester *t, nv4_jit *jit)
{
    report *r = t->report;
    const nv4_device *device = nv4_jit_device(jit);
    const nv4_target *target = nv4_jit_target(jit);
    const char *features = t->settings->shared.features;
    int version = device->driver->version;
    snprintf(r->gpu, sizeof r->gpu, "%s, %s, %d SMs, driver for CUDA %d.%d, NVRTC %s", device->name, target->name,
             device->sm_count, version / 1000, version % 1000 / 10,
             nv4_search_target(jit).lacks_nvrtc ? "not in use" : "found");
    snprintf(r->levels[0], sizeof r->levels[0], "%s", features ? features : target->name);
    r->level_count = 1;
    for (int i = 0; nv4_target_name(i) && !features && r->level_count < MAX_LEVELS; i++) {
        nv4_target older = *target;
        if (nv4_target_restrict(&older, nv4_target_name(i)) == NVFP4_OK && older.features < target->features)
            snprintf(r->levels[r->level_count++], sizeof r->levels[0], "%s", nv4_target_name(i));
    }
}

/* Each level has a context of its own. The worker's keeps the GPU's alive between them. */
static nvfp4_status test_levels(void *user, nv4_gpu *gpu)
{
    const tester *t = user;
    report *r = t->report;
    describe_gpu(t, gpu->jit);
    NV4_TRY(nv4_ledger_check_trials(t->ledger));
    for (; r->level < r->level_count; r->level++, r->problem = 0)
        NV4_TRY(test_level(t));
    return NVFP4_OK;
}

static int print_report(const report *r)
{
    nv4_table table = {.alignments = "llrrl"};
    nv4_table_headings(&table, "family|features|right|wrong|result");
    nv4_text failures NV4_CLEANUP(nv4_text_free) = {0};
    int passed = 0, failed = 0;
    for (int family = 0; family < MAX_FAMILIES && nv4_family_at(family); family++) {
        for (int level = 0; level < r->level_count; level++) {
            const score *s = &r->scores[level][family];
            if (level > 0 && s->passed + s->failed == 0)
                continue;
            nv4_table_cell(&table, "%s", nv4_family_at(family)->name);
            nv4_table_cell(&table, "%s", r->levels[level]);
            nv4_table_cell(&table, "%d", s->passed);
            nv4_table_cell(&table, "%d", s->failed);
            nv4_table_cell(&table, "%s", s->failed ? "FAILED" : (s->passed ? "passed" : "not run"));
            if (s->failed)
                nv4_text_printf(&failures, "\n%s, with the features of %s:\n    %s\n", nv4_family_at(family)->name,
                                r->levels[level], s->failure);
            passed += s->passed;
            failed += s->failed;
        }
    }
    printf("libnvfp4 %s self-test\n%s\n\n", nvfp4_version(), r->gpu);
    nv4_table_print(&table);
    printf("%s\n%d of %d checks passed.%s\n", failures.data ? failures.data : "", passed, passed + failed,
           failed ? " Please send this report to the project." : "");
    if (passed + failed == 0)
        nv4_say("nothing was checked; --family must name a family that this GPU can run");
    return failed || !passed ? NV4_EXIT_FAILED : NV4_EXIT_OK;
}

int nv4_self_test(const nv4_settings *settings)
{
    /* Nothing is read from a cache, or left in one. */
    nv4_settings uncached = *settings;
    uncached.shared.context.cache_dir = "";
    tester t = {&uncached, nv4_ledger_create(&uncached), nv4_shared_create(sizeof(report))};
    int exit_status = nv4_ledger_supervise(t.ledger, test_levels, &t);
    if (exit_status != NV4_EXIT_OK)
        return exit_status;
    exit_status = print_report(t.report);
    nv4_flush_output();
    int edges = nv4_check_edges(&uncached);
    return edges == NV4_EXIT_OK ? exit_status : edges;
}
