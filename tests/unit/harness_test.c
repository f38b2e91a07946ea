/* The kernel suites are only as good as their checks, so each check is shown a fault. */
#include "format/numbers.h"
#include "kernels/family.h"
#include "support/harness.h"

#include <criterion/criterion.h>
#include <string.h>

typedef enum fault { LAST_BIT, UNWRITTEN, GAP, BEFORE_OUTPUT, AFTER_WORKSPACE, COUNTER, FAULT_COUNT } fault;

static uint8_t *victim(const nv4_operands *operands, fault kind)
{
    uint8_t *output = operands->host.output;
    uint8_t *workspace = operands->host.workspace;
    uint8_t *const places[FAULT_COUNT] = {output + 80 + 12,
                                          output + 3,
                                          output + 68,
                                          output - 1,
                                          workspace + operands->workspace_size,
                                          workspace + NV4_COUNTER_BYTES - 1};
    return places[kind];
}

Test(harness, sees_each_kind_of_fault)
{
    static const char *const reports[FAULT_COUNT] = {
        "token 1, column 3", "token 0, column 0",     "output were written, the first at its offset 68",
        "offset -1",         "outside the workspace", "counters, byte 16383"};
    nvfp4_context *context = nv4_test_context(nv4_test_device_at(0), NULL, NVFP4_COMPILER_AUTO);
    nvfp4_problem problem;
    nvfp4_plan *plan;
    cr_assert_eq(nv4_problem_parse("gemm:m=2,n=17,k=64,output=fp32,output_row_stride=80", &problem), NVFP4_OK);
    cr_assert_eq(nvfp4_plan_create(context, &problem, NULL, &plan), NVFP4_OK, "%s", nvfp4_last_error());
    nv4_operands *operands = nv4_operands_create(&problem, &(nv4_data){.pattern = NV4_PATTERN_EXACT});
    nv4_test_use(nv4_test_device_at(0));
    cr_assert(nv4_operands_upload(operands, nvfp4_plan_workspace_size(plan) + NV4_COUNTER_BYTES));
    cr_assert_eq(nvfp4_workspace_init(context, operands->device.workspace, operands->workspace_size, NULL), NVFP4_OK);
    cr_assert_eq(nv4_operands_run(operands, plan, NULL), NVFP4_OK);
    cr_assert(nv4_test_synchronize(NULL) && nv4_operands_download(operands));
    cr_expect_eq((uintptr_t)operands->device.input % 32, 16);

    nv4_text report = {0};
    cr_assert(nv4_operands_verify(operands, 0, &report), "%s", report.data);
    uint64_t hash = nv4_operands_output_hash(operands);
    for (fault kind = 0; kind < FAULT_COUNT; kind++) {
        uint8_t *byte = victim(operands, kind);
        uint8_t before = *byte;
        *byte = kind == UNWRITTEN ? 0xFF : before ^ 1;
        cr_expect_not(nv4_operands_verify(operands, 0, &report));
        cr_expect(report.data && strstr(report.data, reports[kind]), "no \"%s\" in: %s", reports[kind], report.data);
        cr_expect_eq(nv4_operands_output_hash(operands) != hash, kind < AFTER_WORKSPACE);
        *byte = before;
        nv4_text_free(&report);
    }
    nv4_operands_destroy(operands);
    nvfp4_plan_destroy(plan);
}

Test(harness, the_full_range_has_every_code_and_finite_scale)
{
    nvfp4_problem problem;
    cr_assert_eq(nv4_problem_parse("gemv:m=171,k=96", &problem), NVFP4_OK);
    nv4_operands *operands = nv4_operands_create(&problem, &(nv4_data){.pattern = NV4_PATTERN_FULL_RANGE});
    bool pairs[256] = {false};
    bool scales[256] = {false};
    for (int i = 0; i < 171 * 96 / 2; i++) {
        pairs[((const uint8_t *)operands->host.weights.values)[i]] = true;
        scales[((const uint8_t *)operands->host.weights.scales)[i / 8]] = true;
    }
    for (int byte = 0; byte < 256; byte++)
        cr_expect(pairs[byte] && scales[byte] == (byte <= NV4_E4M3_MAX), "byte 0x%02X", byte);
    nv4_operands_destroy(operands);
}
