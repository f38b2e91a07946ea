/* Operands by name: nvfp4_run, and the questions that a binding asks first. */
#include "api/arguments.h"
#include "api/sized.h"

#include <inttypes.h>
#include <string.h>

typedef struct arguments {
    nv4_call call;
    size_t workspace_size;
    nvfp4_group_args groups[NVFP4_MAX_GROUPS];
} arguments;

/* Whether it says only what leaving it out would. */
static bool is_blank(const nvfp4_operand *operand)
{
    nvfp4_operand_kind kind = nv4_fields[operand->name].kind;
    if (kind == NVFP4_KIND_NUMBER)
        return operand->value == 0 && nv4_fields[operand->name].in_call != offsetof(nv4_call, tokens);
    return !operand->device && (kind == NVFP4_KIND_TENSOR || operand->value == 1);
}

static nvfp4_status refuse_stranger(const nv4_rules *rules, const nvfp4_operand *operand)
{
    const char *text = nv4_fields[operand->name].text;
    if (rules->index_counts[operand->name])
        return nv4_refuse("%s has index %d; this plan takes from 0 to %d", text, operand->index,
                          (int)rules->index_counts[operand->name] - 1);
    nv4_set_error("%s is not an operand of this plan, which takes:", text);
    for (int name = 0; name < NV4_OPERAND_NAMES; name++)
        if (rules->index_counts[name])
            nv4_set_error("%s %s", nvfp4_last_error(), nv4_fields[name].text);
    return NVFP4_ERROR_INVALID_ARGUMENT;
}

static nvfp4_status store_tokens(const nvfp4_operand *operand, int64_t *tokens)
{
    *tokens = operand->value > -0x1p62 && operand->value < 0x1p62 ? (int64_t)operand->value : 0;
    if ((double)*tokens != operand->value)
        return nv4_refuse("%s is %g; it must be a count of tokens", nv4_fields[operand->name].text, operand->value);
    return NVFP4_OK;
}

static nvfp4_status store(const nvfp4_plan *plan, const nvfp4_operand *operand, arguments *to)
{
    if ((unsigned)operand->name >= NV4_OPERAND_NAMES)
        return nv4_fail(NVFP4_ERROR_UNSUPPORTED,
                        "an operand's name is %d, and libnvfp4 %s knows those up to %d; end the array with "
                        "NVFP4_OPERAND_END, or use a newer library",
                        (int)operand->name, nvfp4_version(), NV4_OPERAND_NAMES - 1);
    if (operand->reserved)
        return nv4_check_reserved("nvfp4_operand", operand->reserved);
    if ((uint32_t)operand->index >= plan->rules->index_counts[operand->name])
        return is_blank(operand) ? NVFP4_OK : refuse_stranger(plan->rules, operand);

    const nv4_field *field = &nv4_fields[operand->name];
    void *place = plan->problem.group_count && field->in_group
                      ? (char *)&to->groups[operand->index] + field->in_group
                      : (char *)&to->call + field->in_call + (size_t)operand->index * sizeof(nvfp4_global_scale);
    if (field->kind == NVFP4_KIND_TENSOR)
        memcpy(place, &operand->device, sizeof operand->device);
    else if (field->kind == NVFP4_KIND_GLOBAL_SCALE)
        *(nvfp4_global_scale *)place =
            (nvfp4_global_scale){operand->device, (float)operand->value, operand->reciprocal};
    else if (operand->name == plan->problem.tokens_name)
        return store_tokens(operand, place);
    else
        *(float *)place = (float)operand->value;
    if (operand->name == NVFP4_OPERAND_WORKSPACE)
        to->workspace_size = operand->size;
    return NVFP4_OK;
}

static bool is_replaced(const nvfp4_operand *operand)
{
    for (const nvfp4_operand *later = operand + 1; later->name; later++)
        if (later->name == operand->name && later->index == operand->index)
            return true;
    return false;
}

static nvfp4_status check_sizes(const nvfp4_plan *plan, const nvfp4_operand *operands, const nv4_call *call)
{
    for (const nvfp4_operand *operand = operands; operand->name; operand++) {
        if (!operand->size || !operand->device || (uint32_t)operand->index >= plan->rules->index_counts[operand->name])
            continue;
        int part = call->groups ? operand->index : 0;
        int64_t tokens = call->groups && nv4_fields[operand->name].in_group ? call->groups[part].m : call->tokens;
        size_t needed = tokens ? nv4_bytes_at(&plan->rules->growths[part][operand->name], tokens) : 0;
        if (operand->size >= needed || is_replaced(operand))
            continue;
        nvfp4_status status = nv4_refuse("%s has %zu bytes; with %" PRId64 " tokens this plan needs %zu",
                                         nv4_fields[operand->name].text, operand->size, tokens, needed);
        return call->groups ? nv4_refuse("groups[%d]: %s", part, nvfp4_last_error()) : status;
    }
    return NVFP4_OK;
}

nvfp4_status nvfp4_run(const nvfp4_plan *plan, const nvfp4_operand *operands, nvfp4_stream stream)
{
    NV4_TRY(nv4_check_runnable(plan));
    NV4_TRY(nv4_require(operands, "operands"));
    arguments given;
    given.call = plan->rules->blank;
    given.workspace_size = 0;
    for (int i = 0; i < plan->problem.group_count; i++)
        given.groups[i] = plan->rules->blank_group;
    for (const nvfp4_operand *operand = operands; operand->name; operand++)
        NV4_TRY(store(plan, operand, &given));
    NV4_TRY(nv4_check_call(plan, &given.call, given.groups));
    NV4_TRY(check_sizes(plan, operands, &given.call));
    return nv4_launch_call(plan, &given.call, given.workspace_size, stream);
}

int32_t nvfp4_problem_operand_count(const nvfp4_problem *problem)
{
    if (!problem)
        return 0;
    nv4_operand_list list;
    nv4_list_operands(problem, 0, &list);
    return list.count * nv4_part_count(problem);
}

nvfp4_status nvfp4_problem_get_operand(const nvfp4_problem *problem, int32_t operand, int64_t m,
                                       nvfp4_operand_info *info)
{
    NV4_TRY(nv4_require(problem, "problem"));
    int count = nvfp4_problem_operand_count(problem), in_each_part = count / nv4_part_count(problem);
    NV4_TRY(nv4_check_index("operand", operand, count));
    nvfp4_problem part;
    nv4_problem_part(problem, operand / in_each_part, &part);
    if (m == NVFP4_PLANNED_M || !part.tokens_name)
        m = part.tokens;
    if (m < 0 || m > part.tokens)
        return nv4_refuse("m is %" PRId64 "; it must be from 0 to %" PRId64 ", or NVFP4_PLANNED_M", m, part.tokens);
    nv4_operand_list list;
    nv4_list_operands(&part, m, &list);
    nvfp4_operand_info *own = &list.at[operand % in_each_part];
    own->index += operand / in_each_part;
    return nv4_sized_write("nvfp4_operand_info", info, own, sizeof *own);
}
