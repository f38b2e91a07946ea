/* The self-test's second half: values that the tuner's ordinary numbers never reach, against the host. */
#include "api/internal.h"
#include "cli/output.h"
#include "cli/worker.h"
#include "format/numbers.h"
#include "tune/rig.h"
#include "tuner/settings.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_FAMILIES = 32, BLOCK = NV4_SCALE_BLOCK };

typedef enum pattern {
    /* Row r has scale byte r throughout, and token t has t + 1: subnormal, NaN and signed ones among them. Every
     * partial sum fits fp32, so the result must be exact. */
    EVERY_SCALE,
    /* Positive terms of very different sizes, where a truncating adder loses the most. Held to the error bound. */
    LONG_SUM,
    PATTERNS
} pattern;

static const char *const PATTERN_NAMES[] = {"every scale", "long sum"};

static const struct {
    pattern pattern;
    const char *problem;
} CASES[] = {
    {EVERY_SCALE, "gemv:m=256,k=128,output=fp32"},
    {EVERY_SCALE, "gemm:m=128,n=256,k=128,output=fp32"},
    {EVERY_SCALE, "gemm:m=8,n=256,k=128,input=fp16,output=fp32"},
    {EVERY_SCALE, "gemm:m=1,n=256,k=128,input=bf16,output=fp32"},
    {LONG_SUM, "gemv:m=16,k=8192,output=fp32"},
    {LONG_SUM, "gemm:m=8,n=16,k=8192,input=fp16,output=fp32"},
    {LONG_SUM, "gemm:m=1,n=16,k=8192,input=bf16,output=fp32"},
};

/* In shared memory. */
typedef struct tally {
    nv4_watchdog watchdog;
    const nv4_options *options;
    int family, next_case;
    bool is_running;
    int ran[MAX_FAMILIES][PATTERNS];
    char failures[MAX_FAMILIES][PATTERNS][384]; /* the first */
} tally;

typedef struct matrix {
    int64_t rows, k;
    double *exact;
    uint8_t *values, *scales;
    size_t value_bytes, scale_bytes;
} matrix;

static uint8_t scale_at(pattern p, bool is_input, int64_t row, int64_t block)
{
    if (p == EVERY_SCALE)
        return (uint8_t)(row + is_input);
    return (uint8_t)(1 + (row * 29 + block * (is_input ? 37 : 11)) % NV4_E4M3_MAX);
}

static matrix make_matrix(pattern p, bool is_input, nvfp4_type type, int64_t rows, int64_t k)
{
    size_t count = (size_t)(rows * k);
    matrix m = {rows,
                k,
                nv4_needed(calloc(count, sizeof(double))),
                nv4_needed(calloc(count, 2)),
                nv4_needed(calloc(count / BLOCK, 1)),
                type == NVFP4_TYPE_FP4 ? count / 2 : count * 2,
                count / BLOCK};
    for (int64_t i = 0; i < rows * k; i++) {
        unsigned code = 1 + (unsigned)(i % (is_input && p == EVERY_SCALE ? 2 : 7));
        m.scales[i / BLOCK] = scale_at(p, is_input, i / k, i % k / BLOCK);
        m.exact[i] = (double)nv4_e2m1_decode(code) * nv4_e4m3_decode(m.scales[i / BLOCK]);
        if (type == NVFP4_TYPE_FP4)
            m.values[i / 2] |= (uint8_t)(code << i % 2 * 4);
        else
            nv4_float_store(m.values, type, i, m.exact[i]);
    }
    return m;
}

static void free_matrix(matrix *m)
{
    free(m->exact);
    free(m->values);
    free(m->scales);
}

static nvfp4_status compare(pattern p, const matrix *input, const matrix *weights, const float *output)
{
    int64_t k = input->k;
    for (int64_t token = 0; token < input->rows; token++) {
        for (int64_t row = 0; row < weights->rows; row++) {
            double expected = 0, got = output[token * weights->rows + row];
            for (int64_t i = 0; i < k; i++)
                expected += input->exact[token * k + i] * weights->exact[row * k + i];
            double margin = p == LONG_SUM ? (double)(k + 128) * 0x1p-24 * expected : 0;
            if (isnan(expected) ? !isnan(got) : !(fabs(got - expected) <= margin))
                return nv4_fail(NVFP4_ERROR_WRONG_RESULT,
                                "token %d, row %d (first scales 0x%02X, 0x%02X) gave %.9g, not %.9g", (int)token,
                                (int)row, input->scales[token * k / BLOCK], weights->scales[row * k / BLOCK], got,
                                expected);
        }
    }
    return NVFP4_OK;
}

static nvfp4_status run(nv4_rig *rig, const nvfp4_plan *plan, const matrix *input, const matrix *weights, float *output)
{
    enum { OUTPUT, WORKSPACE, FIRST_COPIED, COUNT = 6 };
    bool has_scales = nvfp4_plan_problem(plan)->input_type == NVFP4_TYPE_FP4;
    const void *hosts[COUNT] = {[FIRST_COPIED] = weights->values, weights->scales, input->values, input->scales};
    nvfp4_operand operands[COUNT + 1] = {
        {NVFP4_OPERAND_OUTPUT, .size = (size_t)(input->rows * weights->rows) * sizeof *output},
        {NVFP4_OPERAND_WORKSPACE, .size = nvfp4_plan_workspace_size(plan)},
        {NVFP4_OPERAND_WEIGHTS, .size = weights->value_bytes},
        {NVFP4_OPERAND_WEIGHT_SCALES, .size = weights->scale_bytes},
        {NVFP4_OPERAND_INPUT, .size = input->value_bytes},
        {has_scales ? NVFP4_OPERAND_INPUT_SCALES : NVFP4_OPERAND_END, .size = input->scale_bytes},
    };
    size_t starts[COUNT + 1] = {0};
    for (int i = 0; i < COUNT; i++)
        starts[i + 1] = starts[i] + (size_t)nv4_round_up((int64_t)operands[i].size, NV4_WORKSPACE_ALIGNMENT);
    NV4_TRY(nv4_rig_reserve(rig, &rig->arena, starts[COUNT]));
    CUdeviceptr arena = rig->arena.address;
    NV4_TRY(nv4_rig_set(rig, arena, 0, starts[COUNT]));
    NV4_TRY(nv4_rig_set(rig, arena + starts[OUTPUT], 0xBF, operands[OUTPUT].size)); /* no result is negative */
    for (int i = 0; i < COUNT; i++) {
        operands[i].device = nv4_device_pointer(arena + starts[i]);
        if (hosts[i])
            NV4_TRY(nv4_rig_upload(rig, arena + starts[i], hosts[i], operands[i].size));
    }
    NV4_TRY(nvfp4_run(plan, operands, rig->stream));
    return nv4_rig_download(rig, output, arena + starts[OUTPUT], operands[OUTPUT].size);
}

static nvfp4_status check_plan(nv4_rig *rig, const nvfp4_plan *plan, pattern p)
{
    const nvfp4_problem *problem = nvfp4_plan_problem(plan);
    matrix input NV4_CLEANUP(free_matrix) = make_matrix(p, true, problem->input_type, problem->tokens, problem->k);
    matrix weights NV4_CLEANUP(free_matrix) = make_matrix(p, false, NVFP4_TYPE_FP4, problem->rows, problem->k);
    float *output NV4_FREED = nv4_needed(calloc((size_t)(input.rows * weights.rows), sizeof *output));
    NV4_TRY(run(rig, plan, &input, &weights, output));
    return compare(p, &input, &weights, output);
}

/* `failure` is NULL if the case passed. */
static void finish_case(tally *t, const char *failure)
{
    pattern p = CASES[t->next_case].pattern;
    char *kept = t->failures[t->family][p];
    if (failure && !*kept)
        snprintf(kept, sizeof t->failures[0][0], "%s\n    %.256s", CASES[t->next_case].problem, failure);
    t->ran[t->family][p]++;
    t->next_case++;
    t->is_running = false;
}

static nvfp4_status check_next_case(tally *t, nvfp4_context *context, nv4_rig *rig)
{
    const char *name = nv4_family_at(t->family)->name, *only = t->options->family;
    char pin[64];
    snprintf(pin, sizeof pin, "family=%s", name);
    const nvfp4_plan_options *options = NV4_PLAN_OPTIONS(.variant = pin);
    nvfp4_problem problem;
    NV4_TRY(nv4_problem_parse(CASES[t->next_case].problem, &problem));
    if ((only && strcasecmp(only, name) != 0) || nvfp4_supported(context, &problem, options) != NVFP4_OK) {
        t->next_case++;
        return NVFP4_OK;
    }
    nvfp4_plan *plan = NULL;
    t->is_running = true;
    nvfp4_status status = nvfp4_plan_create(context, &problem, options, &plan);
    nv4_watchdog_arm(&t->watchdog, 0);
    if (status == NVFP4_OK)
        status = check_plan(rig, plan, CASES[t->next_case].pattern);
    nv4_watchdog_arm(&t->watchdog, -1);
    finish_case(t, status == NVFP4_OK ? NULL : nvfp4_last_error());
    if (status != NVFP4_OK && nv4_rig_wait(rig) != NVFP4_OK)
        nv4_worker_restart();
    nvfp4_plan_destroy(plan);
    return t->watchdog.interrupted ? NVFP4_ERROR_INTERRUPTED : NVFP4_OK;
}

static nvfp4_status check_cases(void *user, nv4_gpu *gpu)
{
    tally *t = user;
    NV4_TRY(nv4_gpu_need_rig(gpu));
    for (; t->family < MAX_FAMILIES && nv4_family_at(t->family); t->family++, t->next_case = 0)
        while (t->next_case < NV4_COUNT(CASES))
            NV4_TRY(check_next_case(t, gpu->context, gpu->rig));
    return NVFP4_OK;
}

static bool recover(void *user, const char *why)
{
    tally *t = user;
    bool was_running = t->is_running;
    if (was_running)
        finish_case(t, why);
    return was_running;
}

static int print_tally(const tally *t)
{
    nv4_table table = {.alignments = "lll"};
    nv4_text failures NV4_CLEANUP(nv4_text_free) = {0};
    nv4_table_headings(&table, "family");
    for (int p = 0; p < PATTERNS; p++)
        nv4_table_cell(&table, "%s", PATTERN_NAMES[p]);
    for (int family = 0; family < t->family; family++) {
        const char *name = nv4_family_at(family)->name;
        if (!t->ran[family][EVERY_SCALE])
            continue;
        nv4_table_cell(&table, "%s", name);
        for (int p = 0; p < PATTERNS; p++) {
            const char *failure = t->failures[family][p];
            nv4_table_cell(&table, "%s", *failure ? "FAILED" : (t->ran[family][p] ? "passed" : "not run"));
            if (*failure)
                nv4_text_printf(&failures, "\n%s, %s:\n    %s\n", name, PATTERN_NAMES[p], failure);
        }
    }
    puts("\nEdge values:\n");
    nv4_table_print(&table);
    if (failures.length)
        printf("%s\nPlease send this report to the project.\n", failures.data);
    return failures.length ? NV4_EXIT_FAILED : NV4_EXIT_OK;
}

int nv4_check_edges(const nv4_settings *settings)
{
    tally *t = nv4_shared_create(sizeof *t);
    t->options = &settings->shared;
    int exit_status = nv4_worker_run(&(nv4_worker){&t->watchdog, t->options, check_cases, t, recover, t});
    return exit_status == NV4_EXIT_OK ? print_tally(t) : exit_status;
}
