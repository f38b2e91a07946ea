#include "support/reference.h"

#include "format/numbers.h"
#include "support/fp8.h"
#include "support/host.h"

#include <math.h>
#include <stdlib.h>

/* One step, for some tokens that meet the same weights. */
typedef struct product {
    const nv4_call *call;
    const nv4_step *step;
    nvfp4_compute compute;
    nv4_row_range input;
    bool has_bounds; /* the input is rows of values, and then as many of their bounds */
    int64_t batch;   /* of the weights */
    int64_t expert;  /* 0 where there are none */
    bool in_layer;   /* so that each expert has its own input scale */
    double route_weight;
    const double *norm_factors; /* one for each token, if they multiply the sums */
    int64_t first_column, columns;
} product;

static double factor(nvfp4_global_scale scale, int64_t expert)
{
    double value = scale.device ? scale.device[expert] : scale.value;
    return scale.reciprocal ? 1 / value : value;
}

nvfp4_global_scale nv4_quantizing_scale(const nv4_call *call, const nv4_matrix *matrix, int64_t expert,
                                        float replacement)
{
    const nvfp4_global_scale *scale = nv4_global_scales_in(call, matrix);
    float value = scale->device ? scale->device[expert] : scale->value;
    return (nvfp4_global_scale){NULL, value >= 0x1p-126F && value <= 0x1p126F ? value : replacement, scale->reciprocal};
}

static nvfp4_global_scale input_scale(const product *p)
{
    const nv4_matrix *input = &p->step->input;
    if (p->step->quantizes_input || input->place != NV4_IN_CALL)
        return nv4_quantizing_scale(p->call, input, p->in_layer ? p->expert : 0, 1);
    return *nv4_global_scales_in(p->call, input);
}

static double global_factor(const product *p, const nv4_matrix *weights, int64_t column)
{
    int segment = 0;
    while (column >= p->step->segment_ends[segment])
        segment++;
    return factor(nv4_global_scales_in(p->call, weights)[segment], p->expert) * factor(input_scale(p), 0);
}

static double bias_at(const product *p, const nv4_matrix *bias, int64_t column)
{
    int64_t stored = (p->expert * bias->rows + column) * bias->row_step + (bias->values.offset != 0);
    return nv4_float_load(nv4_pointer_in(p->call, bias->values.name), bias->format->type, stored);
}

static int64_t result_count(const product *p)
{
    return p->input.count / (p->has_bounds ? 2 : 1) * p->columns;
}

static void exact_sums(const product *p, const nv4_row_range *weights, nv4_expected *sums)
{
    nv4_dot *dots = nv4_test_calloc((size_t)(p->input.count * p->columns), sizeof *dots);
    nv4_dot_rows(&p->input, weights, dots);
    double tolerance = (double)(weights->matrix->columns + 128) * NV4_FP32_ROUNDOFF;
    for (int64_t i = 0; i < result_count(p); i++) {
        double inherited = p->has_bounds ? dots[result_count(p) + i].magnitude : 0;
        sums[i] = (nv4_expected){dots[i].sum, tolerance * (dots[i].magnitude + inherited) + inherited};
    }
    free(dots);
}

/* Everything before the activation. */
static void project(const product *p, const nv4_matrix *weights, const nv4_matrix *bias, nv4_expected *results)
{
    nv4_row_range rows = nv4_rows_in(p->call, weights, p->batch, p->first_column, p->columns);
    if (p->compute == NVFP4_COMPUTE_FP8)
        nv4_fp8_sums(&p->input, p->has_bounds, &rows, results);
    else
        exact_sums(p, &rows, results);
    for (int64_t i = 0; i < result_count(p); i++) {
        int64_t column = p->first_column + i % p->columns;
        double global = global_factor(p, weights, column);
        results[i].value *= global;
        results[i].bound *= fabs(global);
        if (p->norm_factors) {
            double r = p->norm_factors[i / p->columns];
            results[i] = nv4_expected_times(
                results[i], (nv4_expected){r, (double)(weights->columns + 128) * NV4_FP32_ROUNDOFF * r});
        }
        if (p->step->applies_route_weights)
            results[i] = nv4_expected_times(results[i], (nv4_expected){p->route_weight, 0});
        if (nv4_has(bias))
            results[i] = nv4_expected_plus(results[i], bias_at(p, bias, column));
    }
}

static void multiply(const product *p, nv4_expected *results)
{
    const nv4_step *step = p->step;
    nv4_expected *gates = nv4_has(&step->gate) ? nv4_test_calloc((size_t)result_count(p), sizeof *gates) : NULL;
    project(p, &step->weights, &step->bias, results);
    if (gates)
        project(p, &step->gate, &step->gate_bias, gates);
    for (int64_t i = 0; i < result_count(p); i++)
        results[i] = nv4_expected_activated(step->activation, p->call, gates ? &gates[i] : NULL, results[i]);
    free(gates);
}

/* `rounded` has rows of k values, and then as many of their bounds. `floats` must outlive the product. */
static void take_rounded_input(product *p, nv4_matrix *floats, const float *rounded, int64_t rows, int64_t k)
{
    *floats = (nv4_matrix){.format = nv4_format_of(NVFP4_TYPE_FP32), .row_step = 1};
    floats->values.strides.row = k * (int64_t)sizeof *rounded;
    p->input = (nv4_row_range){floats, (const uint8_t *)rounded, .count = 2 * rows};
    p->has_bounds = true;
}

static const uint8_t *input_row(const product *p, int64_t token)
{
    return p->input.values + (p->input.first + token) * p->step->input.values.strides.row;
}

/* Returns 1 over its root mean square. */
static double normalize_row(const product *p, float *values, float *bounds)
{
    const nv4_matrix *input = &p->step->input;
    nvfp4_type type = input->format->type;
    double squares = 0;
    for (int64_t i = 0; i < input->columns; i++)
        squares += pow(values[i], 2);
    double r = 1 / sqrt(squares / (double)input->columns + p->call->norm_eps);
    bool r_is_later = p->step->norm.scales_sums;
    double tolerance = r_is_later ? 0 : ((double)input->columns / 128 + 64) * NV4_FP32_ROUNDOFF;
    for (int64_t i = 0; i < input->columns; i++) {
        double weight = nv4_float_load(p->call->norm_weight, type, i) + (p->step->norm.adds_one ? 1.0 : 0.0);
        double value = values[i] * weight * (r_is_later ? 1 : r);
        nv4_expected x = nv4_expected_rounded(type, (nv4_expected){value, tolerance * fabs(value)});
        values[i] = (float)x.value;
        bounds[i] = (float)x.bound;
    }
    return r;
}

static void quantize_row(const product *p, float *values, float *bounds)
{
    for (int64_t first = 0; first < p->step->input.columns; first += NV4_SCALE_BLOCK) {
        nv4_expected block[NV4_SCALE_BLOCK];
        for (int i = 0; i < NV4_SCALE_BLOCK; i++)
            block[i] = (nv4_expected){values[first + i], bounds[first + i]};
        nv4_expected_quantize(block, input_scale(p), false);
        for (int i = 0; i < NV4_SCALE_BLOCK; i++) {
            values[first + i] = (float)block[i].value;
            bounds[first + i] = (float)block[i].bound;
        }
    }
}

static void compute_product(const product *p, nv4_expected *results)
{
    bool has_norm = nv4_has(&p->step->norm.weights);
    if (!has_norm && !p->step->quantizes_input) {
        multiply(p, results);
        return;
    }
    int64_t rows = p->input.count, k = p->step->input.columns;
    float *normalized = nv4_test_calloc((size_t)(2 * rows * k), sizeof *normalized);
    double *factors = nv4_test_calloc((size_t)rows, sizeof *factors);
    for (int64_t token = 0; token < rows; token++) {
        float *values = normalized + token * k, *bounds = normalized + (rows + token) * k;
        for (int64_t i = 0; i < k; i++)
            values[i] = nv4_float_load(input_row(p, token), p->step->input.format->type, i);
        if (has_norm)
            factors[token] = normalize_row(p, values, bounds);
        if (p->step->quantizes_input)
            quantize_row(p, values, bounds);
    }
    product after_norm = *p;
    after_norm.norm_factors = p->step->norm.scales_sums ? factors : NULL;
    nv4_matrix floats;
    take_rounded_input(&after_norm, &floats, normalized, rows, k);
    multiply(&after_norm, results);
    free(normalized);
    free(factors);
}

static product first_product(const nvfp4_problem *problem, const nv4_call *call, const nv4_tile *tile)
{
    return (product){.call = call,
                     .step = problem->steps,
                     .compute = problem->compute,
                     .input = nv4_rows_in(call, &problem->steps->input, tile->part, tile->first_token, tile->tokens),
                     .batch = tile->part,
                     .in_layer = problem->topk > 0,
                     .first_column = tile->first_column,
                     .columns = tile->columns};
}

static void compute_by_offsets(const nvfp4_problem *problem, const nv4_call *call, const nv4_tile *tile,
                               nv4_expected *expected)
{
    for (int64_t i = 0; i < tile->tokens * tile->columns; i++)
        expected[i] = (nv4_expected){0, -1};
    product p = first_product(problem, call, tile);
    const int32_t *offsets = call->routing;
    int64_t begin = nv4_max(offsets[0], tile->first_token);
    for (p.expert = 0; p.expert < problem->experts; p.expert++) {
        int64_t end = nv4_min(offsets[p.expert + 1], tile->first_token + tile->tokens);
        if (end <= begin)
            continue;
        p.batch = p.expert;
        p.input.first = begin;
        p.input.count = end - begin;
        compute_product(&p, expected + (begin - tile->first_token) * tile->columns);
        begin = end;
    }
}

int64_t nv4_expert_of(const nvfp4_problem *problem, const int32_t *expert_map, int64_t id)
{
    if (nv4_has(&problem->routing.expert_map))
        id = id >= 0 && id < problem->routing.expert_map.columns ? expert_map[id] : -1;
    return id >= 0 && id < problem->experts ? id : -1;
}

/* Takes one slot's row through the products, from the first, and adds it to its token's sums. */
static void add_slot(const nvfp4_problem *problem, product p, const nv4_tile *tile, nv4_expected *sums)
{
    size_t widest = (size_t)nv4_max(problem->rows, problem->k);
    nv4_expected *row = nv4_test_calloc(widest, sizeof *row);
    float *next_input = nv4_test_calloc(2 * widest, sizeof *next_input);
    nv4_matrix floats;
    for (; p.step->kind == NV4_PRODUCT; p.step++) {
        bool is_last = p.step[1].kind == NV4_COMBINE;
        p.first_column = is_last ? tile->first_column : 0;
        p.columns = is_last ? tile->columns : p.step->output.columns;
        compute_product(&p, row);
        const nv4_matrix *output = &p.step->output;
        for (int64_t i = 0; i < p.columns; i++) {
            if (!output->format->block)
                row[i] = nv4_expected_rounded(output->format->type, row[i]);
            else if (i % NV4_SCALE_BLOCK == 0)
                nv4_expected_quantize(row + i, nv4_quantizing_scale(p.call, output, p.expert, 1), true);
            next_input[i] = (float)row[i].value;
            next_input[p.columns + i] = (float)row[i].bound;
        }
        take_rounded_input(&p, &floats, next_input, 1, p.columns);
    }
    double weight = p.step->applies_route_weights ? p.route_weight : 1;
    for (int64_t i = 0; i < tile->columns; i++) {
        double summing = (double)(problem->topk + 1) * NV4_FP32_ROUNDOFF * (fabs(row[i].value) + row[i].bound);
        sums[i].value += weight * row[i].value;
        sums[i].bound += fabs(weight) * (row[i].bound + summing);
    }
    free(row);
    free(next_input);
}

static void compute_by_ids(const nvfp4_problem *problem, const nv4_call *call, const nv4_tile *tile,
                           nv4_expected *expected)
{
    for (int64_t i = 0; i < tile->tokens * tile->columns; i++)
        expected[i] = (nv4_expected){0, 0};
    product p = first_product(problem, call, tile);
    for (int64_t i = 0; i < tile->tokens * problem->topk; i++) {
        int64_t slot = tile->first_token * problem->topk + i;
        int64_t id = problem->routing.table.format->bits == 64 ? ((const int64_t *)call->routing)[slot]
                                                               : ((const int32_t *)call->routing)[slot];
        p.batch = p.expert = nv4_expert_of(problem, call->expert_map, id);
        p.input.first = slot / problem->topk;
        p.input.count = 1;
        p.route_weight = call->route_weights[slot];
        if (p.expert >= 0)
            add_slot(problem, p, tile, expected + i / problem->topk * tile->columns);
    }
}

int64_t nv4_reference_parts(const nvfp4_problem *problem)
{
    return nv4_part_count(problem) * problem->batches;
}

nv4_tile nv4_reference_whole(const nvfp4_problem *problem, const nv4_call *call, int64_t part)
{
    if (problem->routing.grouping == NV4_BY_LIST)
        return (nv4_tile){part, 0, call->groups[part].m, 0, problem->groups[part].rows};
    return (nv4_tile){part, 0, call->tokens, 0, nv4_output_of(problem)->columns};
}

static void compute_by_batch(const nvfp4_problem *problem, const nv4_call *call, const nv4_tile *tile,
                             nv4_expected *expected)
{
    product p = first_product(problem, call, tile);
    compute_product(&p, expected);
}

nv4_call nv4_group_as_call(const nvfp4_group_args *group)
{
    return (nv4_call){
        .tokens = group->m,
        .weights = {group->weights, group->weight_scales, NULL, {group->weight_global_scale}},
        .input = group->input,
        .input_scales = group->input_scales,
        .input_global_scale = group->input_global_scale,
        .output = group->output,
    };
}

static void compute_by_list(const nvfp4_problem *problem, const nv4_call *call, const nv4_tile *tile,
                            nv4_expected *expected)
{
    nvfp4_problem group;
    nv4_problem_part(problem, (int)tile->part, &group);
    nv4_call its_call = nv4_group_as_call(&call->groups[tile->part]);
    nv4_tile its_tile = *tile;
    its_tile.part = 0;
    compute_by_batch(&group, &its_call, &its_tile, expected);
}

static void add_residual(const nv4_matrix *residual, const nv4_call *call, const nv4_tile *tile, nv4_expected *expected)
{
    nv4_row_range rows = nv4_rows_in(call, residual, tile->part, tile->first_token, tile->tokens);
    for (int64_t i = 0; i < tile->tokens * tile->columns; i++) {
        const uint8_t *row = rows.values + (rows.first + i / tile->columns) * residual->values.strides.row;
        expected[i].value += nv4_float_load(row, residual->format->type, tile->first_column + i % tile->columns);
        expected[i].bound += NV4_FP32_ROUNDOFF * (fabs(expected[i].value) + expected[i].bound);
    }
}

void nv4_reference_compute(const nvfp4_problem *problem, const nv4_call *call, const nv4_tile *tile,
                           nv4_expected *expected)
{
    static void (*const ways[])(const nvfp4_problem *, const nv4_call *, const nv4_tile *, nv4_expected *) = {
        [NV4_BY_BATCH] = compute_by_batch,
        [NV4_BY_LIST] = compute_by_list,
        [NV4_BY_OFFSETS] = compute_by_offsets,
        [NV4_BY_IDS] = compute_by_ids,
    };
    const nv4_matrix *residual = &problem->steps[problem->step_count - 1].residual;
    if (tile->tokens == 0 || tile->columns == 0)
        return;
    ways[problem->routing.grouping](problem, call, tile, expected);
    if (nv4_has(residual))
        add_residual(residual, call, tile, expected);
}
