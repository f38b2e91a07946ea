#include "../../tools/bench/public_call.h"
#include "support/host.h"
#include "support/operands.h"
#include "support/reference.h"

#include <stdlib.h>

nvfp4_status nv4_operands_run(const nv4_operands *operands, const nvfp4_plan *plan, nvfp4_stream stream)
{
    return nv4_public_call_run(
        &(nv4_public_call){plan, &operands->problem, &operands->device, operands->workspace_size, stream});
}

static nvfp4_operand name_one(const nv4_operands *operands, int32_t number)
{
    const nvfp4_problem *problem = &operands->problem;
    int group = number / (nvfp4_problem_operand_count(problem) / nv4_part_count(problem));
    nv4_call call = problem->group_count ? nv4_group_as_call(&operands->device.groups[group]) : operands->device;
    nvfp4_operand_info info;
    nvfp4_operand_info_init(&info);
    if (nvfp4_problem_get_operand(problem, number, call.tokens, &info) != NVFP4_OK)
        nv4_test_abort("%s", nvfp4_last_error());

    nvfp4_operand operand = {info.name, info.index, .size = info.bytes};
    const void *field = nv4_field_in(&call, info.name);
    if (info.kind == NVFP4_KIND_TENSOR) {
        operand.device = nv4_pointer_in(&call, info.name);
    } else if (info.kind == NVFP4_KIND_NUMBER) {
        operand.value = info.type == NVFP4_TYPE_INT64 ? (double)call.tokens : *(const float *)field;
    } else {
        nvfp4_global_scale scale = ((const nvfp4_global_scale *)field)[info.index - group];
        operand.device = scale.device;
        operand.value = scale.value;
        operand.reciprocal = scale.reciprocal;
    }
    return operand;
}

nvfp4_operand *nv4_operands_by_name(const nv4_operands *operands)
{
    int32_t count = nvfp4_problem_operand_count(&operands->problem);
    nvfp4_operand *named = nv4_test_calloc((size_t)count + 3 + NV4_SPARE_OPERANDS, sizeof *named);
    for (int32_t i = 0; i < count; i++)
        named[i] = name_one(operands, i);
    named[count] = (nvfp4_operand){NVFP4_OPERAND_WORKSPACE, .device = operands->device.workspace,
                                   .size = operands->workspace_size};
    named[count + 1] =
        (nvfp4_operand){NVFP4_OPERAND_COUNTERS, .device = operands->device.counters, .size = NVFP4_COUNTER_BYTES};
    return named;
}

nvfp4_status nv4_operands_run_by_name(const nv4_operands *operands, const nvfp4_plan *plan, nvfp4_stream stream)
{
    nvfp4_operand *named = nv4_operands_by_name(operands);
    nvfp4_status status = nvfp4_run(plan, named, stream);
    free(named);
    return status;
}
