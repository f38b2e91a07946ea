#include "tune/regions.h"

#include "tune/params.h"

#include <string.h>

enum { GUARD_BYTES = 1024, FULL_ALIGNMENT = 16 };

nv4_region nv4_pairs_region(const nv4_matrix *matrix)
{
    if (matrix->place == NV4_IN_CALL)
        return NV4_REGION_EXPECTED;
    return matrix->place == NV4_IN_INTERMEDIATE ? NV4_REGION_INTERMEDIATE_PAIRS : NV4_REGION_EXPERT_OUTPUT_PAIRS;
}

/* Only the experts' global scales are on the device. */
static bool has_buffer(const nvfp4_problem *part, const nvfp4_operand_info *operand)
{
    if (operand->kind == NVFP4_KIND_GLOBAL_SCALE)
        return part->topk || (part->experts && operand->name != part->steps->input.global_scale &&
                              operand->name != part->steps->output.global_scale);
    return operand->kind == NVFP4_KIND_TENSOR && !nv4_operand_twin(part, operand->name);
}

static int64_t pair_bytes(const nv4_matrix *matrix)
{
    return matrix->batches * matrix->rows * matrix->columns * NV4_PAIR_BYTES;
}

void nv4_measure_regions(const nvfp4_problem *part, nv4_region_size sizes[NV4_REGIONS])
{
    memset(sizes, 0, NV4_REGIONS * sizeof *sizes);
    nv4_operand_list list;
    nv4_list_operands(part, part->tokens, &list);
    for (const nvfp4_operand_info *o = list.at; o < list.at + list.count; o++)
        if (has_buffer(part, o))
            sizes[o->name] = (nv4_region_size){(int64_t)o->bytes, o->alignment % FULL_ALIGNMENT};

    for (const nv4_step *step = part->steps; step < part->steps + part->step_count; step++) {
        int64_t bytes = pair_bytes(&step->output);
        sizes[nv4_pairs_region(&step->output)].bytes = bytes;
        if (nv4_has(&step->gate))
            sizes[NV4_REGION_GATE_PAIRS].bytes = bytes;
        if (nv4_has(&step->norm.weights))
            sizes[NV4_REGION_NORMALIZED_PAIRS].bytes = pair_bytes(&step->input);
        if (step->quantizes_input)
            sizes[NV4_REGION_QUANTIZED_PAIRS].bytes = pair_bytes(&step->input) * nv4_max(part->topk, 1);
    }
    if (nv4_expects_image(part)) {
        sizes[NV4_REGION_EXPECTED] = sizes[NVFP4_OPERAND_OUTPUT];
        sizes[NV4_REGION_EXPECTED_SCALES] = sizes[NVFP4_OPERAND_OUTPUT_SCALES];
    } else if (nv4_output_of(part)->format->block) {
        sizes[NV4_REGION_EXPANDED_OUTPUT].bytes = pair_bytes(nv4_output_of(part)) / 2;
    }
    if (part->routing.grouping == NV4_BY_IDS) {
        sizes[NV4_REGION_SORTED_START].bytes = (part->experts + 1) * (int64_t)sizeof(int32_t);
        sizes[NV4_REGION_SORTED_SLOT].bytes = part->tokens * part->topk * (int64_t)sizeof(int32_t);
        sizes[NV4_REGION_SORTED_PLACE] = sizes[NV4_REGION_SORTED_SLOT];
    }
    sizes[NV4_REGION_TALLY].bytes = sizeof(nv4_tally);
    sizes[NV4_REGION_GUARD].bytes = GUARD_BYTES;
}

static bool holds(const nv4_matrix *matrix, nv4_region region)
{
    return nv4_has(matrix) && (region == (int)matrix->values.name || region == (int)matrix->scales.name);
}

bool nv4_region_rotates(const nvfp4_problem *problem, nv4_region region)
{
    if (!nv4_has(&problem->steps->weights))
        return holds(&problem->steps->input, region);
    for (const nv4_step *step = problem->steps; step < problem->steps + problem->step_count; step++)
        if (holds(&step->weights, region) || holds(&step->gate, region))
            return true;
    return false;
}
