#include "tune/reference.h"

#include "format/scales.h"

#include <math.h>

enum { TILE = 64, TYPE_PAIRS = 8 /* as in templates/tune/common.ptx */ };

typedef struct operand {
    const void *values, *scales;
    nv4_strides strides, scale_strides;
    nvfp4_scale_layout layout;
} operand;

/* An input, and the shape of its product with any one projection. */
typedef struct product {
    operand input;
    int input_type;
    float input_scale;
    int64_t tokens, rows, k, batches;
    CUdeviceptr offsets, gather; /* with experts; `tokens` is then the most that one has */
    int segment_count;
    const int64_t *segment_widths;
} product;

static uint64_t slot(const void *pointer)
{
    return (uint64_t)(uintptr_t)pointer;
}

/* Of sum |a b|. Signed random terms cancel, so the error is far below its worst case: the truncation
 * of tensor cores comes to about 2^-24 sqrt(K) of that sum. One missing block of 16 is about 4 / K. */
static float tolerance(int64_t k)
{
    return 0x1p-16F * fmaxf(1, sqrtf((float)k / 16384));
}

static nvfp4_status multiply(nv4_rig *rig, const product *p, const operand *layout, const nv4_weights *weights,
                             CUdeviceptr pairs)
{
    const operand *input = &p->input;
    int64_t first_row = 0;
    for (int i = 0; i < p->segment_count; first_row += p->segment_widths[i++]) {
        int64_t row_tiles = nv4_ceil_div(p->segment_widths[i], TILE);
        nvfp4_global_scale scale = weights->global_scale[i];
        /* clang-format off */
        nv4_slots slots = {{
            slot(weights->values), slot(weights->scales), layout->strides.row, layout->strides.batch,
            layout->scale_strides.row, layout->scale_strides.batch, layout->layout,
            slot(input->values), slot(input->scales), input->strides.row, p->offsets ? 0 : input->strides.batch,
            input->scale_strides.row, p->offsets ? 0 : input->scale_strides.batch, input->layout,
            p->input_type, p->tokens, p->rows, p->k / NV4_SCALE_BLOCK,
            first_row, first_row + p->segment_widths[i], row_tiles, p->offsets, p->gather,
            nv4_float_slot(scale.value * p->input_scale), slot(scale.device), nv4_float_slot(tolerance(p->k)), pairs,
        }};
        /* clang-format on */
        NV4_TRY(nv4_rig_launch(rig, NV4_RIG_PRODUCT, row_tiles * nv4_ceil_div(p->tokens, TILE), p->batches, &slots));
    }
    return NVFP4_OK;
}

static CUdeviceptr address(const nv4_workload *workload, nv4_region region)
{
    return nv4_workload_address(workload, region, 0, 0);
}

static int64_t routed_rows(const nvfp4_problem *problem)
{
    return problem->tokens * nv4_min(problem->topk, problem->experts);
}

/* From the activated intermediate to the layer's output. */
static nvfp4_status project_down(nv4_workload *workload, const nv4_call *call, const nv4_layout *layout)
{
    const nvfp4_problem *problem = &workload->problem;
    nv4_rig *rig = workload->rig;
    product p = {
        .input = {.values = nv4_device_pointer(address(workload, NV4_REGION_INNER_PAIRS)),
                  .strides = {.row = problem->rows * NV4_PAIR_BYTES}},
        .input_type = TYPE_PAIRS,
        .input_scale = 1,
        .tokens = workload->busiest_expert_rows,
        .rows = problem->k,
        .k = problem->rows,
        .batches = problem->experts,
        .offsets = address(workload, NV4_REGION_SORTED_START),
        .segment_count = 1,
        .segment_widths = &problem->k,
    };
    operand down = {NULL, NULL, layout->down, layout->down_scales, problem->weight_scale_layout};
    CUdeviceptr pairs = address(workload, NV4_REGION_DOWN_PAIRS);
    NV4_TRY(multiply(rig, &p, &down, &call->down, pairs));
    int64_t count = routed_rows(problem) * problem->k;
    nv4_slots round = {{pairs, 0, count, problem->k, 0, 0, 0, NVFP4_ACTIVATION_NONE, 0, problem->input_type}};
    NV4_TRY(nv4_rig_for_each(rig, NV4_RIG_FINISH, count, &round));
    count = problem->tokens * problem->k;
    nv4_slots combine = {{address(workload, NV4_REGION_EXPECTED), pairs, address(workload, NV4_REGION_SORTED_PLACE),
                          slot(call->route_weights), count, problem->k, problem->topk}};
    return nv4_rig_for_each(rig, NV4_RIG_COMBINE, count, &combine);
}

static nvfp4_status launch_part(nv4_workload *workload, int index)
{
    nvfp4_problem part;
    nv4_problem_part(&workload->problem, index, &part);
    nv4_call call = nv4_workload_part_call(workload, index, 0);
    nv4_layout layout = nv4_problem_layout(&part, part.tokens);
    bool is_moe = part.op == NV4_OP_MOE;
    product p = {
        .input = {call.input, call.input_scales, layout.input, layout.input_scales, part.input_scale_layout},
        .input_type = part.input_type,
        .input_scale = call.input_global_scale.value,
        .tokens = part.experts ? workload->busiest_expert_rows : part.tokens,
        .rows = part.rows,
        .k = part.k,
        .batches = part.experts ? part.experts : part.batches,
        .offsets = is_moe ? address(workload, NV4_REGION_SORTED_START) : slot(call.routing),
        .gather = address(workload, NV4_REGION_SORTED_TOKEN),
        .segment_count = part.segment_count,
        .segment_widths = part.segment_widths,
    };
    operand weights = {NULL, NULL, layout.weights, layout.weight_scales, part.weight_scale_layout};
    CUdeviceptr pairs = nv4_workload_address(workload, is_moe ? NV4_REGION_INNER_PAIRS : NV4_REGION_EXPECTED, index, 0);
    CUdeviceptr gate_pairs = address(workload, NV4_REGION_GATE_PAIRS);
    NV4_TRY(multiply(workload->rig, &p, &weights, &call.weights, pairs));
    if (part.gated)
        NV4_TRY(multiply(workload->rig, &p, &weights, &call.gate, gate_pairs));

    int64_t count = (is_moe ? routed_rows(&part) : part.batches * part.tokens) * part.rows;
    nv4_slots finish = {{pairs, gate_pairs, count, part.rows, slot(call.weights.bias), slot(call.gate.bias),
                         part.output_type, part.activation, nv4_float_slot(call.clamp_limit),
                         is_moe ? part.input_type : NVFP4_TYPE_FP32}};
    NV4_TRY(nv4_rig_for_each(workload->rig, NV4_RIG_FINISH, count, &finish));
    return is_moe ? project_down(workload, &call, &layout) : NVFP4_OK;
}

static nvfp4_status launch_quantizer(nv4_workload *workload)
{
    const nvfp4_problem *problem = &workload->problem;
    nv4_call call = nv4_workload_call(workload, 0);
    nv4_buffer image = nv4_workload_span(workload, NV4_REGION_EXPECTED, NV4_REGION_EXPECTED_SCALES);
    CUdeviceptr scales = address(workload, NV4_REGION_EXPECTED_SCALES);
    NV4_TRY(nv4_rig_set(workload->rig, image.address, NV4_POISON, image.bytes));
    NV4_TRY(nv4_rig_set(workload->rig, scales, 0, (size_t)nv4_region_bytes(problem, NV4_REGION_EXPECTED_SCALES)));
    int64_t columns = problem->k / NV4_SCALE_BLOCK, count = problem->tokens * columns;
    nv4_slots slots = {{slot(call.input), problem->input_type, nv4_problem_layout(problem, problem->tokens).input.row,
                        count, columns, nv4_float_slot(call.input_global_scale.value),
                        address(workload, NV4_REGION_EXPECTED), scales, problem->input_scale_layout}};
    return nv4_rig_for_each(workload->rig, NV4_RIG_QUANTIZE, count, &slots);
}

nvfp4_status nv4_reference_launch(nv4_workload *workload)
{
    if (workload->problem.op == NV4_OP_QUANTIZE)
        return launch_quantizer(workload);
    for (int i = 0; i < nv4_part_count(&workload->problem); i++)
        NV4_TRY(launch_part(workload, i));
    return NVFP4_OK;
}
