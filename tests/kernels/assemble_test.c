/* The real compilers, for every target, with no GPU. NVFP4_TEST_WIDE=1 widens the spread. */
#include "base/arith.h"
#include "draw.h"
#include "jit/jit.h"
#include "support/host.h"
#include "support/inspect.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* nvJitLink 13.0 leaks for Blackwell's targets, even with its handle destroyed. compile_test checks for other leaks. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    return "leak:libnvJitLink.so";
}

/* Layers of real models, whose default choices must be free of spills. */
static const char *const layers[] = {
    "dual:m=885,n=7168,k=4096,input=bf16",
    "dual:m=2048,n=2816,k=2048,input=bf16",
    "dual:m=1,n=1280,k=10496,input=bf16,activation=gelu_tanh,bias=1,norm=rms,constant_weights=1",
    "gemv:m=7168,k=16384",
    "gemv:m=4096,k=7168,l=8,weight_scales=swizzled,input_scales=swizzled",
    "gemm:m=1,n=4096,k=4096,input=fp16",
    "gemm:m=16,n=28672,k=4096,input=bf16",
    "gemm:m=64,n=6144,k=4096,input=bf16,segments=4096+1024+1024,bias=1",
    "gemm:m=128,n=7168,k=16384",
    "gemm:m=256,n=4096,k=2688,input=fp16",
    "gemm:m=256,n=4096,k=464,input=bf16",
    "gemm:m=2048,n=8192,k=28672,input=bf16",
    "gemm:m=128,n=4096,k=12288,input=bf16,residual=1",
    "gemm:m=4096,n=4096,k=4096,input=bf16,residual=1",
    "gemm:m=8192,n=12288,k=4096,input=bf16",
    "gemm:m=2048,n=9216,k=3072,input=bf16",
    "dual:m=2048,n=13824,k=5120,input=bf16",
    "dual:m=1,n=14336,k=4096,input=bf16,weight_scales=swizzled",
    "dual:m=8,n=14336,k=4096,input=bf16",
    "dual:m=512,n=4096,k=7168,weight_scales=swizzled,input_scales=swizzled",
    "grouped:m=80+176+128+72+64+248+96+160,n=4096,k=7168",
    "experts:m=2048,n=2048,k=7168,experts=32,input=bf16,activation=silu,gated=1",
    "moe:tokens=1,hidden=7168,inter=2048,experts=256,topk=8",
    "moe:tokens=256,hidden=4096,inter=1536,experts=128,topk=8",
    "moe:tokens=256,hidden=2880,inter=2880,experts=32,topk=4,bias=1,interleaved=1,activation=swiglu_oai",
    "moe:tokens=64,hidden=5120,inter=8192,experts=8,global_experts=16,topk=1,route_weights=input",
    "gemm:m=256,n=8192,k=28672,input=bf16,compute=fp8",
    "dual:m=2048,n=12288,k=4096,input=bf16,compute=fp8",
    "moe:tokens=4096,hidden=7168,inter=2048,experts=256,topk=8,compute=fp8",
    "dual:m=1,n=12288,k=4096,input=bf16,norm=rms,constant_weights=1",
    "gemm:m=512,n=6144,k=4096,input=bf16,norm=rms_plus_one",
    "quantize:m=4096,k=7168,input=bf16,output_scales=swizzled",
};

typedef struct job {
    nvfp4_problem problem;
    nv4_target target;
    nv4_variant variant;
    bool must_be_clean;
} job;

typedef struct job_list {
    job *jobs;
    int count;
    nv4_target target; /* of the jobs that are being added */
    nv4_jit *jit;
    atomic_int failures;
} job_list;

static nv4_target target_at(int index)
{
    nv4_target target;
    cr_assert_eq(nv4_target_by_name(nv4_target_name(index), &target), NVFP4_OK);
    return target;
}

static void add_job(void *user, const nvfp4_problem *problem, const nv4_variant *variant)
{
    job_list *list = user;
    list->jobs = realloc(list->jobs, (size_t)nv4_round_up(list->count + 1, 64) * sizeof(job));
    cr_assert_not_null(list->jobs);
    job *added = &list->jobs[list->count++];
    /* No tuner's timing stands between an unproven family and its users, so none of it may spill. */
    *added = (job){.target = list->target, .variant = *variant, .must_be_clean = variant->family->unproven};
    nv4_problem_with_tokens(problem, problem->tokens, &added->problem);
}

static void report(job_list *list, const job *work, const char *kernel, const char *fault)
{
    nv4_text problem = {0};
    nv4_problem_format(&work->problem, &problem);
    char variant[NV4_VARIANT_TEXT_CAPACITY];
    nv4_variant_format(&work->variant, variant);
    fprintf(stderr, "FAILED: nvfp4-tune --arch %s --variant %s %s\n  %s: %s\n", work->target.name, variant,
            problem.data, kernel, fault);
    nv4_text_free(&problem);
    list->failures++;
}

static void report_spill(job_list *list, const job *work, const char *kernel, const nv4_compile_report *result)
{
    char fault[64];
    snprintf(fault, sizeof fault, "it spills %d bytes, at %d registers", result->spill_bytes, result->registers);
    report(list, work, kernel, fault);
}

static bool fits(const nv4_kernel_spec *kernel, const nv4_target *target)
{
    /* Up to 256 threads all start with the most registers, so that none could be raised. */
    return kernel->shared_bytes <= target->block_shared && kernel->threads <= 1024 && !kernel->values.overflowed &&
           (!kernel->needs_nvrtc || kernel->threads > 256);
}

static void assemble(void *user, int64_t index)
{
    job_list *list = user;
    const job *work = &list->jobs[index];
    nv4_recipe *recipe = nv4_test_calloc(1, sizeof *recipe);
    nv4_recipe_prepare(&work->problem, &work->target, &work->variant, recipe);
    for (const nv4_kernel_spec *kernel = recipe->kernels; kernel < recipe->kernels + recipe->kernel_count; kernel++) {
        nv4_compile_report result = {0};
        if (!fits(kernel, &work->target))
            report(list, work, kernel->name, "it does not fit the target");
        else if (nv4_kernel_inspect(list->jit, kernel, &work->target, &result) != NVFP4_OK)
            report(list, work, kernel->name, nvfp4_last_error());
        else if (work->must_be_clean && result.spill_bytes > 0)
            report_spill(list, work, kernel->name, &result);
        else if (work->must_be_clean && result.performance_loss[0])
            report(list, work, kernel->name, result.performance_loss);
    }
    free(recipe);
}

static void assemble_all(job_list *list)
{
    nvfp4_context_options options;
    nvfp4_context_options_init(&options);
    options.arch = nv4_target_name(0);
    options.cache_dir = "";
    cr_assert_eq(nv4_jit_create(&options, &list->jit), NVFP4_OK, "%s", nvfp4_last_error());
    bool has_compiler = nv4_jit_has_nvrtc(list->jit);
    if (has_compiler)
        nv4_test_parallel(list->count, assemble, list);
    nv4_jit_destroy(list->jit);
    free(list->jobs);
    if (!has_compiler)
        cr_skip_test("needs NVRTC");
    cr_expect_eq(list->failures, 0, "%d kernels of %d variants failed", list->failures, list->count);
}

static void add_default_choice(job_list *list, const nvfp4_problem *problem)
{
    nv4_variant variant;
    cr_assert_eq(nv4_variant_choose(problem, &list->target, NULL, &variant), NVFP4_OK, "%s", nvfp4_last_error());
    add_job(list, problem, &variant);
    list->jobs[list->count - 1].must_be_clean = true;
}

Test(assemble, default_choices_do_not_spill)
{
    job_list list = {0};
    for (int at = 0; nv4_target_name(at); at++) {
        list.target = target_at(at);
        for (int i = 0; i < NV4_COUNT(layers); i++) {
            if (!nv4_test_switch("NVFP4_TEST_WIDE") && list.target.arch != 90 && (i + at) % NV4_COUNT(layers) > 0)
                continue;
            nvfp4_problem problem = nv4_parsed(layers[i]);
            add_default_choice(&list, &problem);
        }
    }
    assemble_all(&list);
}

static const char *sometimes(uint64_t *state, int one_in, const char *keys)
{
    return nv4_random_below(state, one_in) == 0 ? keys : "";
}

static int side(uint64_t *state, int least, int most)
{
    double size = least * pow((double)most / least, nv4_random_unit(state));
    return (int)nv4_round_up(lround(size), nv4_random_below(state, 8) ? 256 : 16);
}

/* One bucket of a layer such as a server has. */
static nvfp4_problem draw_layer(uint64_t *state)
{
    static const char *const activations[] = {"silu", "silu", "gelu_tanh", "gelu", "swiglu_oai"};
    int kind = (int)nv4_random_below(state, 4), n = side(state, 1000, 28000), k = side(state, 1000, 16000);
    nv4_text text = {0};
    if (kind == 0) {
        int experts = 8 << nv4_random_below(state, 6);
        nv4_text_printf(&text, "moe:tokens=1..8192,hidden=%d,inter=%d,experts=%d,topk=%d", side(state, 2000, 7000),
                        side(state, 250, 3000), experts, experts < 32 ? 2 : 8);
    } else {
        nv4_text_printf(&text, "%s:m=1..8192,n=%d,k=%d", kind == 1 ? "dual" : "gemm", n, k);
    }
    if (kind <= 1)
        nv4_text_printf(&text, ",activation=%s", activations[nv4_random_below(state, NV4_COUNT(activations))]);
    else if (nv4_random_below(state, 3) == 0)
        nv4_text_printf(&text, ",segments=%d+256+256", n - 512);
    nv4_text_printf(&text, ",input=%s", nv4_random_below(state, 4) ? "bf16" : "fp16");
    nv4_text_printf(&text, "%s", sometimes(state, 4, ",bias=1"));
    nv4_text_printf(&text, "%s", sometimes(state, 6, ",weight_scales=swizzled"));
    nv4_text_printf(&text, "%s", sometimes(state, 6, ",compute=fp8"));
    nv4_text_printf(&text, "%s", sometimes(state, 6, kind == 1 ? ",norm=rms" : ",residual=1"));
    nv4_text_printf(&text, "%s", n / 256 % 2 ? ",constant_weights=1" : "");
    nvfp4_problem range = nv4_parsed(text.data), bucket;
    nv4_text_free(&text);
    int64_t tokens[NV4_MAX_BUCKETS];
    int count = nv4_problem_buckets(&range, tokens);
    nv4_problem_with_tokens(&range, tokens[nv4_random_below(state, count)], &bucket);
    return bucket;
}

static uint64_t number_from(const char *variable, uint64_t otherwise)
{
    const char *text = getenv(variable);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

/* Mostly on Hopper, where wgmma leaves the fewest registers to spare. */
Test(assemble, default_choices_of_seeded_layers_do_not_spill)
{
    job_list list = {0};
    uint64_t state = number_from("NVFP4_TEST_SEED", 1);
    int targets = 1;
    while (nv4_target_name(targets))
        targets++;
    for (int i = 0; i < (nv4_test_switch("NVFP4_TEST_WIDE") ? 200 : 20); i++) {
        list.target = target_at(i / 5 % targets);
        if (i % 5)
            cr_assert_eq(nv4_target_by_name("sm_90a", &list.target), NVFP4_OK);
        nvfp4_problem problem = draw_layer(&state);
        add_default_choice(&list, &problem);
    }
    assemble_all(&list);
}

Test(assemble, a_spread_of_every_family_for_every_target)
{
    job_list list = {0};
    bool wide = nv4_test_switch("NVFP4_TEST_WIDE");
    for (int index = 0; nv4_family_at(index); index++) {
        nv4_coverage coverage = {.family = nv4_family_at(index)};
        nv4_spread spread = {(uint64_t)index, 4e8, 1, wide, add_job, &list};
        for (int at = 0; nv4_target_name(at); at++) {
            list.target = target_at(at);
            int before = list.count;
            nv4_spread_over(&spread, &coverage, &list.target);
            if (!wide && list.count > before) {
                list.jobs[before] = list.jobs[before + at % (list.count - before)];
                list.count = before + 1;
            }
        }
    }
    assemble_all(&list);
}

/* The kinds of problem whose kernels differ most in their need for registers. */
static const char *const demanding[] = {
    "gemv:m=7168,k=16384",
    "gemv:m=4099,k=7184,l=8,weight_scales=swizzled,input_scales=swizzled",
    "gemv:m=4099,k=7200,scale_alignment=1",
    "gemm:m=4096,n=7168,k=16384",
    "gemm:m=200,n=4099,k=2720,l=3,scale_alignment=1,segments=4000+50+49,bias=1,activation=gelu_tanh",
    "gemm:m=200,n=4099,k=2704,input=fp16,bias=1",
    "dual:m=512,n=4099,k=2720,bias=1,weight_scales=swizzled,input_scales=swizzled",
    "grouped:m=80+176+248,n=4096+100+777,k=7168+256+2720,weight_scales=swizzled,input_scales=swizzled",
    "experts:m=2048,n=2050,k=2720,experts=32,activation=silu,gated=1",
    "moe:tokens=256,hidden=2688,inter=464,experts=16,topk=8,input=fp16",
    "experts:m=2048,n=2050,k=2720,experts=32,activation=gelu,gated=1,bias=1,interleaved=1,weight_scales=swizzled",
    "moe:tokens=256,hidden=2688,inter=464,experts=16,global_experts=32,topk=8,input=fp16,bias=1,route_weights=input",
    "gemm:m=4096,n=4096,k=4128,input=bf16,compute=fp4,residual=1,weight_scales=swizzled",
    "dual:m=512,n=4112,k=2720,input=bf16,compute=fp4,output=fp4,bias=1",
    "moe:tokens=1024,hidden=2688,inter=480,experts=16,topk=8,compute=fp4,bias=1,route_weights=input",
    "moe:tokens=256,hidden=2688,inter=464,experts=16,topk=8,bias=1",
};

/* All of them take over an hour of one core, so it is every NVFP4_TEST_STRIDE-th, from NVFP4_TEST_SEED on. */
Test(assemble, no_variant_of_an_unproven_family_spills)
{
    job_list list = {0};
    uint64_t seen = 0, first = number_from("NVFP4_TEST_SEED", 0);
    uint64_t stride = number_from("NVFP4_TEST_STRIDE", nv4_test_switch("NVFP4_TEST_WIDE") ? 53 : 151);
    cr_assert_gt(stride, 0);
    const nv4_family *family;
    for (int index = 0; (family = nv4_family_at(index)); index++) {
        for (int at = 0; family->unproven && nv4_target_name(at); at++) {
            list.target = target_at(at);
            for (int i = 0; i < NV4_COUNT(demanding); i++) {
                nvfp4_problem problem = nv4_parsed(demanding[i]);
                nv4_candidate *candidates;
                int count = nv4_family_variants(family, &problem, &list.target, &candidates);
                for (int j = 0; j < count; j++)
                    if (seen++ % stride == first % stride)
                        add_job(&list, &problem, &candidates[j].variant);
                free(candidates);
            }
        }
    }
    fprintf(stderr, "assembling %d of %d variants\n", list.count, (int)seen);
    cr_assert_gt(list.count, 0);
    assemble_all(&list);
}

static void check_fit(void *user, const nvfp4_problem *problem, const nv4_variant *variant)
{
    static nv4_recipe recipe;
    job_list *list = user;
    job work = {.target = list->target};
    nv4_problem_with_tokens(problem, problem->tokens, &work.problem);
    nv4_candidate *candidates;
    int count = nv4_family_variants(variant->family, &work.problem, &work.target, &candidates);
    for (int i = 0; i < count && list->failures < 8; i++) {
        work.variant = candidates[i].variant;
        nv4_recipe_prepare(&work.problem, &work.target, &work.variant, &recipe);
        for (int kernel = 0; kernel < recipe.kernel_count; kernel++)
            if (!fits(&recipe.kernels[kernel], &work.target))
                report(list, &work, recipe.kernels[kernel].name, "it does not fit the target");
    }
    free(candidates);
}

Test(assemble, every_variant_fits_and_every_value_is_used)
{
    job_list list = {0};
    for (int index = 0; nv4_family_at(index); index++) {
        nv4_coverage coverage = {.family = nv4_family_at(index)};
        nv4_spread spread = {(uint64_t)index, 4e8, 1, true, check_fit, &list};
        for (int at = 0; nv4_target_name(at); at++) {
            list.target = target_at(at);
            nv4_spread_over(&spread, &coverage, &list.target);
        }
        nv4_text missing = {0};
        cr_expect_eq(nv4_coverage_missing(&coverage, &missing), 0, "%s never allows%s", coverage.family->name,
                     missing.data);
        nv4_text_free(&missing);
    }
    cr_expect_eq(list.failures, 0);
}

static size_t largest_workspace(const nvfp4_problem *problem, const nv4_target *target)
{
    static nv4_recipe recipe;
    nv4_candidate *candidates;
    int count;
    cr_assert_eq(nv4_variant_list(problem, target, NULL, true, &candidates, &count), NVFP4_OK);
    size_t largest = 0;
    for (int i = 0; i < count; i++) {
        nv4_recipe_prepare(problem, target, &candidates[i].variant, &recipe);
        largest = recipe.workspace_bytes > largest ? recipe.workspace_bytes : largest;
    }
    free(candidates);
    return largest;
}

Test(assemble, no_workspace_is_32_mib_more_than_the_activations)
{
    for (int i = 0; i < NV4_COUNT(layers); i++) {
        nvfp4_problem problem = nv4_parsed(layers[i]);
        int64_t rows = problem.tokens * problem.batches * nv4_max(problem.topk, 1);
        int64_t routed = problem.op == NV4_OP_MOE ? problem.rows + problem.k : 0;
        size_t limit = (size_t)(2 * rows * (problem.k + routed) + (32 << 20));
        for (int at = 0; nv4_target_name(at); at++) {
            nv4_target target = target_at(at);
            size_t largest = largest_workspace(&problem, &target);
            cr_expect_leq(largest, limit, "%s on %s: %zu bytes, over %zu", layers[i], target.name, largest, limit);
        }
    }
}
