/* Where each operand's rows and batches lie. */
#include "base/arith.h"
#include "problem/keys.h"

#include <inttypes.h>

enum { MAX_OPERANDS = 7, VALUE_STRIDE_UNIT = 8, SCALE_BLOCK = 16 };

/* A stack of matrices. */
typedef struct operand {
    const char *name;
    size_t offset; /* of its strides, in an nv4_layout */
    int64_t rows, row_bytes, batches;
    int unit; /* its strides are multiples of this */
    bool swizzled, has_tokens, written;
} operand;

static nv4_strides *strides_of(nv4_layout *layout, const operand *o)
{
    return (nv4_strides *)(void *)((char *)layout + o->offset);
}

static operand values(const char *name, size_t offset, int64_t rows, int64_t k, int64_t batches, nvfp4_type type)
{
    return (operand){name, offset, rows, k * nv4_type_bits(type) / 8, batches, .unit = VALUE_STRIDE_UNIT};
}

static operand scales(const char *name, size_t offset, operand of, int64_t k, nvfp4_scale_layout layout)
{
    of.name = name;
    of.offset = offset;
    of.row_bytes = k / SCALE_BLOCK;
    of.unit = 1;
    of.swizzled = layout == NVFP4_SCALES_SWIZZLED;
    return of;
}

#define NAMED(member) #member, offsetof(nv4_layout, member)

static int list_operands(const nvfp4_problem *p, int64_t tokens, operand list[MAX_OPERANDS])
{
    int count = 0;
    int64_t matrices = p->experts > 0 ? p->experts : p->batches;
    if (p->op != NV4_OP_QUANTIZE) {
        operand weights = values(NAMED(weights), p->rows, p->k, matrices, NVFP4_TYPE_FP4);
        list[count++] = weights;
        list[count++] = scales(NAMED(weight_scales), weights, p->k, p->weight_scale_layout);
    }
    if (p->op == NV4_OP_MOE) {
        operand down = values(NAMED(down), p->k, p->rows, matrices, NVFP4_TYPE_FP4);
        list[count++] = down;
        list[count++] = scales(NAMED(down_scales), down, p->rows, p->weight_scale_layout);
    }
    operand input = values(NAMED(input), tokens, p->k, p->batches, p->input_type);
    input.has_tokens = p->op != NV4_OP_GEMV;
    list[count++] = input;
    if (p->input_type == NVFP4_TYPE_FP4 || p->op == NV4_OP_QUANTIZE)
        list[count++] = scales(NAMED(input_scales), input, p->k, p->input_scale_layout);

    int64_t width = p->op == NV4_OP_MOE || p->op == NV4_OP_QUANTIZE ? p->k : p->rows;
    operand output = values(NAMED(output), tokens, width, p->batches, p->output_type);
    output.unit = (int)nv4_ceil_div(nv4_type_bits(p->output_type), 8);
    output.has_tokens = input.has_tokens;
    output.written = true;
    list[count++] = output;
    return count;
}

static int64_t row_stride(const operand *o, int64_t stated)
{
    if (o->swizzled)
        return 0;
    return stated == NVFP4_PACKED ? o->row_bytes : stated;
}

static int64_t packed_batch_stride(const operand *o, int64_t row)
{
    return o->swizzled ? nv4_round_up(o->rows, 128) * nv4_round_up(o->row_bytes, 4) : o->rows * row;
}

nv4_layout nv4_problem_layout(const nvfp4_problem *problem, int64_t tokens)
{
    operand list[MAX_OPERANDS];
    int count = list_operands(problem, tokens, list);
    nv4_layout stated = problem->strides;
    nv4_layout layout = {.weights = {0, 0}};
    for (const operand *o = list; o < list + count; o++) {
        nv4_strides strides = *strides_of(&stated, o);
        strides.row = row_stride(o, strides.row);
        if (strides.batch == NVFP4_PACKED)
            strides.batch = packed_batch_stride(o, strides.row);
        *strides_of(&layout, o) = strides;
    }
    return layout;
}

/* Only a stride that has a key can be stated. */
static const char *stride_name(const nvfp4_problem *problem, const int64_t *stride)
{
    return nv4_key_of_field(problem->op, (size_t)((const char *)stride - (const char *)problem))->name;
}

static nvfp4_status check_stride(const char *name, int64_t stride, int unit, int64_t least, const char *least_is)
{
    if (stride < least)
        return nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT,
                        "%s=%" PRId64 " must be at least %" PRId64 ", the bytes of %s; strides are in bytes", name,
                        stride, least, least_is);
    if (stride % unit != 0)
        return nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT, "%s=%" PRId64 " must be a multiple of %d bytes", name, stride,
                        unit);
    return NVFP4_OK;
}

/* Whether a row of some later batch meets a row of the first. Batches may lie between the rows. */
static bool batches_overlap(const operand *o, int64_t row, int64_t batch)
{
    int64_t extent = (o->rows - 1) * row + o->row_bytes;
    for (int64_t start = batch; start < extent && start < o->batches * batch; start += batch)
        if (start % row < o->row_bytes || row - start % row < o->row_bytes)
            return true;
    return false;
}

static nvfp4_status check_batch_stride(const char *name, const operand *o, int64_t row, int64_t batch)
{
    if (batch == 0 && !o->written)
        return NVFP4_OK;
    if (o->swizzled)
        return check_stride(name, batch, o->unit, packed_batch_stride(o, 0), "one matrix of swizzled scales");
    NV4_TRY(check_stride(name, batch, o->unit, o->row_bytes, "one row"));
    if (o->written && batches_overlap(o, row, batch))
        return nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT,
                        "%s=%" PRId64 " makes batches overlap, with %" PRId64 " rows of %" PRId64
                        " bytes that are %" PRId64 " apart; %" PRId64 " or more would do",
                        name, batch, o->rows, o->row_bytes, row, o->rows * row);
    return NVFP4_OK;
}

static nvfp4_status check_extent(const operand *o, int64_t matrix, int64_t batch)
{
    if (matrix > NV4_MAX_OPERAND_BYTES || (o->batches - 1) * batch + matrix > NV4_MAX_OPERAND_BYTES)
        return nv4_fail(NVFP4_ERROR_UNSUPPORTED,
                        "%s is past the limit of %" PRId64 " bytes for an operand, with %" PRId64 " x %" PRId64
                        " bytes at a stride of %" PRId64,
                        o->name, NV4_MAX_OPERAND_BYTES, o->batches, matrix, batch);
    return NVFP4_OK;
}

static nvfp4_status finish_operand(nvfp4_problem *problem, const operand *o)
{
    nv4_strides *stated = strides_of(&problem->strides, o);
    if (stated->row != NVFP4_PACKED) {
        const char *name = stride_name(problem, &stated->row);
        if (o->swizzled)
            return nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT,
                            "%s=%" PRId64 " must be left packed: swizzled scales have no row stride", name,
                            stated->row);
        NV4_TRY(check_stride(name, stated->row, o->unit, o->row_bytes, "one row"));
    }
    int64_t row = row_stride(o, stated->row);
    int64_t matrix = packed_batch_stride(o, row);
    if (row == o->row_bytes)
        stated->row = NVFP4_PACKED;
    /* With tokens, the packed stride follows each run's count, so a stated one always differs from it. */
    if (o->batches == 1 || (stated->batch == matrix && !o->has_tokens))
        stated->batch = NVFP4_PACKED;
    if (stated->batch == NVFP4_PACKED)
        return check_extent(o, matrix, matrix);
    NV4_TRY(check_batch_stride(stride_name(problem, &stated->batch), o, row, stated->batch));
    return check_extent(o, matrix, stated->batch);
}

nvfp4_status nv4_problem_finish_layout(nvfp4_problem *problem)
{
    operand list[MAX_OPERANDS];
    int count = list_operands(problem, problem->tokens, list);
    for (int i = 0; i < count; i++)
        NV4_TRY(finish_operand(problem, &list[i]));
    return NVFP4_OK;
}
