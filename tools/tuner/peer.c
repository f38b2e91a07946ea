/* The self-test's peer: cuBLASLt's NVFP4 GEMM, checked and timed as our kernels are. */
#include "cli/output.h"
#include "cli/worker.h"
#include "tune/timing.h"
#include "tuner/cublaslt.h"
#include "tuner/settings.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { WORKSPACE_BYTES = 32 << 20, MOST_CHOICES = 8 };

typedef struct peer {
#define FIELD(name, parameters) int(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
    LT_FUNCTIONS(FIELD)
    void *handle, *preference;
    nv4_gpu gpu;
} peer;

typedef struct product {
    const peer *lt;
    nv4_workload *workload;
    void *description, *weights, *input, *output;
    lt_choice choice;
} product;

static bool open_peer(peer *lt)
{
    static const char *const names[] = {"libcublasLt.so.13", "libcublasLt.so.12",
                                        "/usr/local/cuda/lib64/libcublasLt.so"};
    void *library = NULL;
    for (int i = 0; i < NV4_COUNT(names) && !library; i++)
        library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL);
    bool found = library != NULL;
#define FIND(name, parameters) found = found && (*(void **)&lt->name = dlsym(library, "cublasLt" #name));
    LT_FUNCTIONS(FIND)
    const uint64_t bytes = WORKSPACE_BYTES;
    return found && lt->Create(&lt->handle) == 0 && lt->MatmulPreferenceCreate(&lt->preference) == 0 &&
           lt->MatmulPreferenceSetAttribute(lt->preference, LT_MOST_WORKSPACE, &bytes, sizeof bytes) == 0;
}

static bool set_number(const product *p, int attribute, int32_t value)
{
    return p->lt->MatmulDescSetAttribute(p->description, attribute, &value, sizeof value) == 0;
}

static bool set_scales(const product *p, const nv4_call *call)
{
    return p->lt->MatmulDescSetAttribute(p->description, LT_A_SCALES, (const void *)&call->weights.scales,
                                         sizeof(void *)) == 0 &&
           p->lt->MatmulDescSetAttribute(p->description, LT_B_SCALES, (const void *)&call->input_scales,
                                         sizeof(void *)) == 0;
}

/* Column-major, the output is the weights transposed times the input. Returns the count of choices. */
static int describe(product *p, lt_choice choices[MOST_CHOICES])
{
    const peer *lt = p->lt;
    const nvfp4_problem *problem = &p->workload->problem;
    uint64_t m = (uint64_t)problem->tokens, n = (uint64_t)problem->rows, k = (uint64_t)problem->k;
    nv4_call call = nv4_workload_call(p->workload, 0);
    int count = 0;
    bool described = lt->MatmulDescCreate(&p->description, LT_COMPUTE_FP32, LT_FP32) == 0 &&
                     set_number(p, LT_TRANSPOSE_A, LT_TRANSPOSED) &&
                     set_number(p, LT_A_SCALE_MODE, LT_E4M3_FOR_EACH_16) &&
                     set_number(p, LT_B_SCALE_MODE, LT_E4M3_FOR_EACH_16) && set_scales(p, &call) &&
                     lt->MatrixLayoutCreate(&p->weights, LT_FP4, k, n, problem->k) == 0 &&
                     lt->MatrixLayoutCreate(&p->input, LT_FP4, k, m, problem->k) == 0 &&
                     lt->MatrixLayoutCreate(&p->output, LT_FP16, n, m, problem->rows) == 0 &&
                     lt->MatmulAlgoGetHeuristic(lt->handle, p->description, p->weights, p->input, p->output, p->output,
                                                lt->preference, MOST_CHOICES, choices, &count) == 0;
    return described ? count : 0;
}

static void forget(const product *p)
{
    void *const layouts[] = {p->weights, p->input, p->output};
    for (int i = 0; i < NV4_COUNT(layouts) && layouts[i]; i++)
        p->lt->MatrixLayoutDestroy(layouts[i]);
    if (p->description)
        p->lt->MatmulDescDestroy(p->description);
    free(p->workload);
}

static nvfp4_status run(void *user, int index)
{
    const product *p = user;
    nv4_call call = nv4_workload_call(p->workload, index);
    const float alpha = call.weights.global_scale->value * call.input_global_scale.value, beta = 0;
    /* The check wants the workspace's first bytes left clear. */
    char *workspace = (char *)call.workspace + NV4_COUNTER_BYTES;
    if (!set_scales(p, &call) ||
        p->lt->Matmul(p->lt->handle, p->description, &alpha, call.weights.values, p->weights, call.input, p->input,
                      &beta, call.output, p->output, call.output, p->output, p->choice.algorithm, workspace,
                      WORKSPACE_BYTES, p->lt->gpu.rig->stream) != 0)
        return nv4_fail(NVFP4_ERROR_DRIVER, "cublasLtMatmul failed");
    return NVFP4_OK;
}

/* The fastest of its heuristic's choices. */
static nvfp4_status time_product(const peer *lt, int64_t m, int64_t n, int64_t k, double *us)
{
    char text[160];
    snprintf(text, sizeof text,
             "gemm:m=%" PRId64 ",n=%" PRId64 ",k=%" PRId64 ",weight_scales=swizzled,input_scales=swizzled", m, n, k);
    nvfp4_problem problem;
    product p = {.lt = lt};
    NV4_TRY(nv4_problem_parse(text, &problem));
    NV4_TRY(nv4_workload_create(lt->gpu.rig, &problem, &p.workload));
    lt_choice choices[MOST_CHOICES];
    int count = describe(&p, choices);
    nvfp4_status status = count ? NVFP4_OK : nv4_fail(NVFP4_ERROR_UNSUPPORTED, "it has no such kernel for this GPU");
    *us = HUGE_VAL;
    for (int i = 0; i < count && status == NVFP4_OK; i++) {
        nv4_contender timed = {.run = run, .user = &p, .calls = p.workload->calls};
        double error;
        p.choice = choices[i];
        status = nv4_check(p.workload, 0, run, &p, &error);
        if (status == NVFP4_OK)
            status = nv4_time(p.workload, &timed, 1, NV4_FULL_REPLAYS);
        *us = fmin(*us, timed.median_us);
    }
    forget(&p);
    return status;
}

/* It gets a call for each batch and group. Gate and up are one product, whose activation is free. */
static nvfp4_status time_problem(const peer *lt, const nvfp4_problem *problem, double *total_us)
{
    if (problem->input_type != NVFP4_TYPE_FP4 || problem->experts || problem->steps->kind != NV4_PRODUCT)
        return nv4_fail(NVFP4_ERROR_UNSUPPORTED, "it is timed only on dense products and lists with an NVFP4 input");
    for (int i = 0; i < nv4_part_count(problem); i++) {
        nvfp4_problem part;
        nv4_problem_part(problem, i, &part);
        double us = 0;
        if (part.tokens > 0)
            NV4_TRY(time_product(lt, part.tokens, part.rows * (1 + nv4_has(&part.steps->gate)), part.k, &us));
        *total_us += us * (double)part.batches;
    }
    return NVFP4_OK;
}

static void print_times(const peer *lt, const nv4_problems *problems)
{
    for (int i = 0; i < problems->count; i++) {
        nvfp4_problem problem = nv4_problems_get(problems, i);
        double us = 0;
        if (time_problem(lt, &problem, &us) == NVFP4_OK)
            printf("%s  %.2f us\n", problems->items[i].text, us);
        else
            printf("%s  no time: %s\n", problems->items[i].text, nvfp4_last_error());
        nv4_flush_output();
    }
}

void nv4_time_peer(const nv4_settings *settings)
{
    peer lt = {0};
    nv4_gpu *gpu = &lt.gpu;
    if (nv4_gpu_open(&settings->shared.context, gpu) != NVFP4_OK || nv4_gpu_need_rig(gpu) != NVFP4_OK ||
        nv4_rig_reserve(gpu->rig, &gpu->rig->workspace, NV4_COUNTER_BYTES + WORKSPACE_BYTES) != NVFP4_OK)
        printf("No times: %s\n", nvfp4_last_error());
    else if (open_peer(&lt))
        print_times(&lt, &settings->shared.problems);
    else
        puts("No times: cuBLASLt is not installed");
    if (lt.preference)
        lt.MatmulPreferenceDestroy(lt.preference);
    if (lt.handle)
        lt.Destroy(lt.handle);
    nv4_gpu_close(gpu);
}
