#include "tune/regions.h"

#include "format/scales.h"

enum { GUARD_BYTES = 1024, FULL_ALIGNMENT = 16 };

int64_t nv4_output_columns(const nvfp4_problem *part)
{
    return part->op == NV4_OP_MOE || part->op == NV4_OP_QUANTIZE ? part->k : part->rows;
}

static int64_t span(nv4_strides strides, int64_t batches, int64_t rows, int64_t row_bytes)
{
    return rows == 0 ? 0 : (batches - 1) * strides.batch + (rows - 1) * strides.row + row_bytes;
}

static int64_t scales_span(nvfp4_scale_layout layout, nv4_strides strides, int64_t batches, int64_t rows, int64_t k)
{
    if (layout == NVFP4_SCALES_ROW_MAJOR || rows == 0)
        return span(strides, batches, rows, k / NV4_SCALE_BLOCK);
    return (batches - 1) * strides.batch + (int64_t)nvfp4_scales_size(rows, k, layout);
}

static int64_t quantizer_bytes(const nvfp4_problem *part, nv4_region region)
{
    switch (region) {
    case NV4_REGION_INPUT:
        return span(nv4_problem_layout(part, part->tokens).input, 1, part->tokens, 2 * part->k);
    case NV4_REGION_OUTPUT:
    case NV4_REGION_EXPECTED:
        return part->tokens * part->k / 2;
    case NV4_REGION_OUTPUT_SCALES:
    case NV4_REGION_EXPECTED_SCALES:
        return (int64_t)nvfp4_scales_size(part->tokens, part->k, part->input_scale_layout);
    default:
        return 0;
    }
}

static int64_t moe_bytes(const nvfp4_problem *part, const nv4_layout *layout, nv4_region region)
{
    int64_t routes = part->tokens * part->topk;
    switch (region) {
    case NV4_REGION_DOWN:
        return span(layout->down, part->experts, part->k, part->rows / 2);
    case NV4_REGION_DOWN_SCALES:
        return scales_span(part->weight_scale_layout, layout->down_scales, part->experts, part->k, part->rows);
    case NV4_REGION_ROUTING:
        return routes * nv4_type_bits(part->id_type) / 8;
    case NV4_REGION_SORTED_START:
        return 4 * (part->experts + 1);
    case NV4_REGION_ROUTE_WEIGHTS:
    case NV4_REGION_SORTED_TOKEN:
    case NV4_REGION_SORTED_PLACE:
        return 4 * routes;
    case NV4_REGION_GATE_PAIRS:
    case NV4_REGION_INNER_PAIRS:
        return routes * part->rows * NV4_PAIR_BYTES;
    case NV4_REGION_DOWN_PAIRS:
        return routes * part->k * NV4_PAIR_BYTES;
    default:
        return 0;
    }
}

static int64_t product_bytes(const nvfp4_problem *part, nv4_region region)
{
    nv4_layout layout = nv4_problem_layout(part, part->tokens);
    int64_t matrices = part->experts ? part->experts : part->batches;
    int64_t output_row_bytes = nv4_output_columns(part) * nv4_type_bits(part->output_type) / 8;
    int64_t pair_bytes = part->batches * part->tokens * nv4_output_columns(part) * NV4_PAIR_BYTES;
    switch (region) {
    case NV4_REGION_WEIGHTS:
    case NV4_REGION_GATE:
        return span(layout.weights, matrices, part->rows, part->k / 2);
    case NV4_REGION_WEIGHT_SCALES:
    case NV4_REGION_GATE_SCALES:
        return scales_span(part->weight_scale_layout, layout.weight_scales, matrices, part->rows, part->k);
    case NV4_REGION_INPUT:
        return span(layout.input, part->batches, part->tokens, part->k * nv4_type_bits(part->input_type) / 8);
    case NV4_REGION_INPUT_SCALES:
        return part->input_type == NVFP4_TYPE_FP4
                   ? scales_span(part->input_scale_layout, layout.input_scales, part->batches, part->tokens, part->k)
                   : 0;
    case NV4_REGION_BIAS:
    case NV4_REGION_GATE_BIAS:
        return part->has_bias ? output_row_bytes : 0;
    case NV4_REGION_FACTORS:
        return part->experts * 3 * 4;
    case NV4_REGION_OUTPUT:
        return span(layout.output, part->batches, part->tokens, output_row_bytes);
    case NV4_REGION_EXPECTED:
        return pair_bytes;
    default:
        break;
    }
    if (part->op == NV4_OP_MOE)
        return moe_bytes(part, &layout, region);
    if (region == NV4_REGION_ROUTING && part->experts)
        return 4 * (part->experts + 1);
    return region == NV4_REGION_GATE_PAIRS ? pair_bytes : 0;
}

int64_t nv4_region_bytes(const nvfp4_problem *part, nv4_region region)
{
    bool of_gate = region == NV4_REGION_GATE || region == NV4_REGION_GATE_SCALES || region == NV4_REGION_GATE_BIAS ||
                   region == NV4_REGION_GATE_PAIRS;
    if (of_gate && !part->gated)
        return 0;
    if (region == NV4_REGION_TALLY)
        return sizeof(nv4_tally);
    if (region == NV4_REGION_GUARD)
        return GUARD_BYTES;
    return part->op == NV4_OP_QUANTIZE ? quantizer_bytes(part, region) : product_bytes(part, region);
}

int nv4_region_misalignment(const nvfp4_problem *part, nv4_region region)
{
    bool quantizes = part->op == NV4_OP_QUANTIZE;
    switch (region) {
    case NV4_REGION_WEIGHTS:
    case NV4_REGION_GATE:
    case NV4_REGION_DOWN:
    case NV4_REGION_INPUT:
        return part->alignment % FULL_ALIGNMENT;
    case NV4_REGION_WEIGHT_SCALES:
    case NV4_REGION_GATE_SCALES:
    case NV4_REGION_DOWN_SCALES:
    case NV4_REGION_INPUT_SCALES:
    case NV4_REGION_OUTPUT_SCALES:
    case NV4_REGION_EXPECTED_SCALES:
        return part->scale_alignment % FULL_ALIGNMENT;
    case NV4_REGION_OUTPUT:
        return (quantizes ? part->alignment : part->output_alignment) % FULL_ALIGNMENT;
    case NV4_REGION_EXPECTED:
        return quantizes ? part->alignment % FULL_ALIGNMENT : 0;
    default:
        return 0;
    }
}

bool nv4_region_rotates(const nvfp4_problem *problem, nv4_region region)
{
    return problem->op == NV4_OP_QUANTIZE ? region == NV4_REGION_INPUT : region <= NV4_REGION_DOWN_SCALES;
}
