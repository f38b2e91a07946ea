#include "tune/check.h"

static CUdeviceptr tally_address(const nv4_workload *workload)
{
    return nv4_workload_address(workload, NV4_REGION_TALLY, 0, 0);
}

static nvfp4_status count_differences(nv4_workload *workload, nv4_buffer data, CUdeviceptr expected, uint8_t byte,
                                      size_t counter)
{
    int64_t words = (int64_t)data.bytes / 4;
    nv4_differ_block p = {data.address, expected, words, tally_address(workload) + counter, byte * 0x01010101U};
    return nv4_rig_for_each(workload->rig, NV4_RIG_DIFFER, words, &p, sizeof p);
}

/* Points the comparison at the floats. */
static nvfp4_status expand_output(nv4_workload *workload, nv4_compare_block *compare)
{
    nv4_expand_block p = {
        .output = {compare->output, compare->row_stride, compare->batch_stride,
                   nv4_workload_address(workload, NVFP4_OPERAND_OUTPUT_SCALES, 0, 0)},
        .floats = nv4_workload_address(workload, NV4_REGION_EXPANDED_OUTPUT, 0, 0),
        .count = compare->count / NV4_SCALE_BLOCK,
        .tokens = compare->tokens,
        .columns = compare->columns / NV4_SCALE_BLOCK,
        .factor = nv4_workload_part_call(workload, 0, 0).output_global_scale.value,
    };
    compare->output = p.floats;
    compare->output_type = NVFP4_TYPE_FP32;
    compare->row_stride = compare->columns * (int64_t)sizeof(float);
    compare->batch_stride = compare->tokens * compare->row_stride;
    return nv4_rig_for_each(workload->rig, NV4_RIG_EXPAND, p.count, &p, sizeof p);
}

static nvfp4_status compare_part(nv4_workload *workload, int index)
{
    nvfp4_problem part;
    nv4_problem_part(&workload->problem, index, &part);
    const nv4_matrix *output = nv4_output_of(&part);
    nv4_compare_block p = {
        .pairs = nv4_workload_address(workload, NV4_REGION_EXPECTED, index, 0),
        .output = nv4_workload_address(workload, NVFP4_OPERAND_OUTPUT, index, 0),
        .residual = nv4_workload_address(workload, NVFP4_OPERAND_RESIDUAL, index, 0),
        .tally = tally_address(workload),
        .count = output->batches * output->rows * output->columns,
        .tokens = output->rows,
        .columns = output->columns,
        .row_stride = output->values.strides.row,
        .batch_stride = output->values.strides.batch,
        .output_type = output->format->type,
    };
    if (output->format->block)
        NV4_TRY(expand_output(workload, &p));
    return nv4_rig_for_each(workload->rig, NV4_RIG_COMPARE, p.count, &p, sizeof p);
}

static nvfp4_status compare_output(nv4_workload *workload)
{
    nv4_region last_poisoned = NVFP4_OPERAND_OUTPUT_SCALES;
    if (nv4_expects_image(&workload->problem)) {
        last_poisoned = NV4_REGION_GUARD;
        NV4_TRY(count_differences(workload,
                                  nv4_workload_span(workload, NVFP4_OPERAND_OUTPUT, NVFP4_OPERAND_OUTPUT_SCALES),
                                  nv4_workload_span(workload, NV4_REGION_EXPECTED, NV4_REGION_EXPECTED).address, 0,
                                  offsetof(nv4_tally, wrong)));
    } else {
        for (int i = 0; i < nv4_part_count(&workload->problem); i++)
            NV4_TRY(compare_part(workload, i));
    }
    return count_differences(workload, nv4_workload_span(workload, NV4_REGION_GUARD, last_poisoned), 0, NV4_POISON,
                             offsetof(nv4_tally, stray));
}

static nvfp4_status judge(const nv4_workload *workload, const nv4_tally *tally)
{
    if (tally->wrong && nv4_expects_image(&workload->problem))
        return nv4_fail(NVFP4_ERROR_WRONG_RESULT, "wrong result: %u words differ from the reference", tally->wrong);
    if (tally->wrong) {
        int64_t columns = nv4_output_of(&workload->problem)->columns, index = (int64_t)tally->wrong_index;
        nv4_set_error("wrong result: %u elements differ from the reference; one is %g, not %g", tally->wrong,
                      tally->wrong_got, tally->wrong_value);
        if (nv4_part_count(&workload->problem) == 1)
            nv4_set_error("%s, at row %lld, column %lld", nvfp4_last_error(), (long long)(index / columns),
                          (long long)(index % columns));
        return NVFP4_ERROR_WRONG_RESULT;
    }
    if (tally->stray)
        return nv4_fail(NVFP4_ERROR_WRONG_RESULT, "wrong result: %u words outside the output were written",
                        tally->stray);
    if (tally->uncleared)
        return nv4_fail(NVFP4_ERROR_WRONG_RESULT, "wrong result: %u of the workspace's counters were not left clear",
                        tally->uncleared);
    return NVFP4_OK;
}

nvfp4_status nv4_check(nv4_workload *workload, size_t workspace_bytes, nv4_run *run, void *user, double *error)
{
    nv4_rig *rig = workload->rig;
    nv4_buffer outputs = nv4_workload_span(workload, NV4_REGION_GUARD, NVFP4_OPERAND_OUTPUT_SCALES);
    nv4_buffer counters = {rig->workspace.address, rig->workspace.bytes ? NV4_COUNTER_BYTES : 0};
    NV4_TRY(nv4_rig_set(rig, outputs.address, NV4_POISON, outputs.bytes));
    NV4_TRY(nv4_rig_set(rig, rig->workspace.address, NV4_POISON, workspace_bytes));
    NV4_TRY(nv4_rig_set(rig, counters.address, 0, counters.bytes));
    NV4_TRY(run(user, 0));

    nv4_tally tally;
    NV4_TRY(nv4_rig_set(rig, tally_address(workload), 0, sizeof tally));
    NV4_TRY(compare_output(workload));
    NV4_TRY(count_differences(workload, counters, 0, 0, offsetof(nv4_tally, uncleared)));
    NV4_TRY(nv4_rig_download(rig, &tally, tally_address(workload), sizeof tally));
    *error = tally.largest_value > 0 ? tally.largest_error / tally.largest_value : 0;
    if (tally.wrong || tally.stray || tally.uncleared) {
        NV4_TRY(nv4_rig_set(rig, counters.address, 0, counters.bytes));
        NV4_TRY(nv4_workload_fill(workload));
    }
    return judge(workload, &tally);
}
