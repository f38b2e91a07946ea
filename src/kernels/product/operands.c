/* The types and strides of the activations that a step reads and writes. */
#include "kernels/product/launches.h"

static nv4_operand source_of(const nvfp4_problem *problem, const nv4_phase *step, int64_t tokens)
{
    nv4_operand input = {.type = problem->input_type, .alignment = problem->alignment};
    if (step->product.is_down) {
        input.alignment = 16;
        input.strides.row = step->product.k * NV4_HALF_BYTES;
    } else if (step->product.schedule != NV4_LIST) {
        nv4_layout layout = nv4_problem_layout(problem, tokens);
        input.strides = layout.input;
        input.scale_strides = layout.input_scales;
    }
    if (step->product.schedule == NV4_SLOTS)
        input.strides.batch = input.strides.row;
    else if (step->product.batches == 1)
        input.strides.batch = input.scale_strides.batch = 0;
    return input;
}

static nv4_operand after_staging(nv4_operand input, const nv4_phase *step, int64_t tokens)
{
    if (!step->product.staged)
        return input;
    return (nv4_operand){
        .type = input.type == NVFP4_TYPE_FP4 ? NVFP4_TYPE_FP16 : input.type,
        .alignment = 16,
        .strides = {step->staged_pitch, step->product.batches > 1 ? tokens * step->staged_pitch : 0},
    };
}

static nv4_operand output_of(const nvfp4_problem *problem, const nv4_phase *step, int64_t tokens)
{
    nv4_operand output = {.type = problem->output_type, .alignment = problem->output_alignment};
    if (problem->op == NV4_OP_MOE) {
        int64_t row = step->product.rows * NV4_HALF_BYTES;
        output = (nv4_operand){.type = problem->input_type, .alignment = 16, .strides = {row, row}};
    } else if (step->product.schedule != NV4_LIST) {
        output.strides = nv4_problem_layout(problem, tokens).output;
    }
    if (step->product.batches == 1)
        output.strides.batch = 0;
    return output;
}

nv4_step_operands nv4_operands_of(const nvfp4_problem *problem, const nv4_phase *step, int64_t tokens)
{
    nv4_operand source = source_of(problem, step, tokens);
    return (nv4_step_operands){source, after_staging(source, step, tokens), output_of(problem, step, tokens)};
}
