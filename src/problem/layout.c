#include "problem/layout.h"

#include "problem/keys.h"
#include "problem/operands.h"

#include <inttypes.h>

enum { VALUE_STRIDE_UNIT = 8 };

/* NULL for an operand whose strides cannot be stated, or are another's. */
static nv4_strides *stated_strides(nv4_layout *layout, nvfp4_operand_name name)
{
    nv4_strides *const by_name[NV4_OPERAND_NAMES] = {
        [NVFP4_OPERAND_WEIGHTS] = &layout->weights,    [NVFP4_OPERAND_WEIGHT_SCALES] = &layout->weight_scales,
        [NVFP4_OPERAND_UP_WEIGHTS] = &layout->weights, [NVFP4_OPERAND_UP_SCALES] = &layout->weight_scales,
        [NVFP4_OPERAND_DOWN_WEIGHTS] = &layout->down,  [NVFP4_OPERAND_DOWN_SCALES] = &layout->down_scales,
        [NVFP4_OPERAND_INPUT] = &layout->input,        [NVFP4_OPERAND_INPUT_SCALES] = &layout->input_scales,
        [NVFP4_OPERAND_OUTPUT] = &layout->output,
    };
    return by_name[name];
}

/* Only a stride that has a key can be stated. */
static const char *stride_name(const nvfp4_problem *problem, const int64_t *stride)
{
    return nv4_key_of_field(problem->op, (size_t)((const char *)stride - (const char *)problem))->name;
}

static nvfp4_status check_stride(const char *name, int64_t stride, const nvfp4_operand_info *o, int64_t least,
                                 const char *least_is)
{
    bool by_element = o->type == NVFP4_TYPE_E4M3 || (o->is_written && o->type != NVFP4_TYPE_FP4);
    int unit = by_element ? nv4_type_bits(o->type) / 8 : VALUE_STRIDE_UNIT;
    if (stride < least)
        return nv4_refuse("%s=%" PRId64 " must be at least %" PRId64 ", the bytes of %s; strides are in bytes", name,
                          stride, least, least_is);
    if (stride % unit != 0)
        return nv4_refuse("%s=%" PRId64 " must be a multiple of %d bytes", name, stride, unit);
    return NVFP4_OK;
}

static int64_t matrix_bytes(const nvfp4_operand_info *o)
{
    return o->is_swizzled ? nv4_swizzled_bytes(o->rows, o->columns) : o->rows * o->row_stride;
}

/* Whether a row of some later batch meets a row of the first. Batches may lie between the rows. */
static bool batches_overlap(const nvfp4_operand_info *o)
{
    int64_t row = o->row_stride, row_bytes = nv4_operand_row_bytes(o), extent = (o->rows - 1) * row + row_bytes;
    for (int64_t start = o->batch_stride; start < extent && start < o->batches * o->batch_stride;
         start += o->batch_stride)
        if (start % row < row_bytes || row - start % row < row_bytes)
            return true;
    return false;
}

static nvfp4_status check_batch_stride(const char *name, const nvfp4_operand_info *o)
{
    if (o->batch_stride == 0 && !o->is_written)
        return NVFP4_OK;
    if (o->is_swizzled)
        return check_stride(name, o->batch_stride, o, matrix_bytes(o), "one matrix of swizzled scales");
    NV4_TRY(check_stride(name, o->batch_stride, o, nv4_operand_row_bytes(o), "one row"));
    if (o->is_written && batches_overlap(o))
        return nv4_refuse("%s=%" PRId64 " makes batches overlap, with %" PRId64 " rows of %" PRId64
                          " bytes that are %" PRId64 " apart; %" PRId64 " or more would do",
                          name, o->batch_stride, o->rows, nv4_operand_row_bytes(o), o->row_stride, matrix_bytes(o));
    return NVFP4_OK;
}

static nvfp4_status check_extent(const nvfp4_operand_info *o)
{
    int64_t matrix = matrix_bytes(o);
    if (matrix > NV4_MAX_OPERAND_BYTES || (o->batches - 1) * o->batch_stride + matrix > NV4_MAX_OPERAND_BYTES)
        return nv4_fail(NVFP4_ERROR_UNSUPPORTED,
                        "%s is past the limit of %" PRId64 " bytes for an operand, with %" PRId64 " x %" PRId64
                        " bytes at a stride of %" PRId64,
                        o->text, NV4_MAX_OPERAND_BYTES, o->batches, matrix, o->batch_stride);
    return NVFP4_OK;
}

static nvfp4_status finish_operand(const nvfp4_problem *problem, const nvfp4_operand_info *o, nv4_strides *stated)
{
    if (stated->row != NVFP4_PACKED) {
        const char *name = stride_name(problem, &stated->row);
        if (o->is_swizzled)
            return nv4_refuse("%s=%" PRId64 " must be left packed: swizzled scales have no row stride", name,
                              stated->row);
        NV4_TRY(check_stride(name, stated->row, o, nv4_operand_row_bytes(o), "one row"));
    }
    if (stated->row == nv4_operand_row_bytes(o))
        stated->row = NVFP4_PACKED;
    /* With tokens, the packed stride follows each run's count, so a stated one always differs from it. */
    if (o->batches == 1 || (stated->batch == matrix_bytes(o) && !o->has_tokens))
        stated->batch = NVFP4_PACKED;
    if (stated->batch != NVFP4_PACKED)
        NV4_TRY(check_batch_stride(stride_name(problem, &stated->batch), o));
    return check_extent(o);
}

nvfp4_status nv4_problem_finish_layout(nvfp4_problem *problem)
{
    nv4_operand_list list;
    nv4_list_operands(problem, problem->tokens, &list);
    for (const nvfp4_operand_info *o = list.at; o < list.at + list.count; o++) {
        nv4_strides *stated = stated_strides(&problem->strides, o->name);
        if (stated)
            NV4_TRY(finish_operand(problem, o, stated));
    }
    return NVFP4_OK;
}
