#include "format/reference.h"

#include "base/arith.h"
#include "format/numbers.h"
#include "format/product.h"

#include <math.h>
#include <stdlib.h>

#define FP32_ROUNDOFF 0x1p-24
#define ACTIVATION_ERROR 0x1p-18
/* An exponential that leaves fp32's range turns a result below this fraction of its argument into 0. */
#define ACTIVATION_FLOOR 0x1p-120
/* Where each activation has its minimum. */
#define SILU_DIP (-1.2784645427610738)
#define GELU_DIP (-0.7524614220710163)

static nvfp4_status out_of_memory(void)
{
    return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for the reference");
}

/* ---- One element ---- */

static double factor(nvfp4_global_scale scale, int64_t expert)
{
    double value = scale.device ? scale.device[expert] : scale.value;
    return scale.reciprocal ? 1 / value : value;
}

static nv4_expected scaled(nv4_dot dot, int64_t k, double global)
{
    return (nv4_expected){dot.sum * global, (double)(k + 128) * FP32_ROUNDOFF * fabs(global) * dot.magnitude};
}

/* Unlike fmin and fmax, this keeps NaN. */
static double clamp(double x, double low, double high)
{
    if (x < low)
        return low;
    return x > high ? high : x;
}

static double activation_value(nvfp4_activation activation, double x, double limit)
{
    if (activation == NVFP4_ACTIVATION_RELU2)
        return x < 0 ? 0 : x * x;
    if (activation == NVFP4_ACTIVATION_GELU_TANH)
        return x / (1 + exp(-2 * sqrt(M_2_PI) * (x + 0.044715 * x * x * x)));
    if (activation == NVFP4_ACTIVATION_SILU_CLAMP)
        x = clamp(x, -INFINITY, limit);
    return x / (1 + exp(-x));
}

static nv4_expected activate(nvfp4_activation activation, nv4_expected x, double limit)
{
    if (activation == NVFP4_ACTIVATION_NONE)
        return x;
    double low = x.value - x.bound;
    double high = x.value + x.bound;
    double extremes[] = {low, high, clamp(activation == NVFP4_ACTIVATION_GELU_TANH ? GELU_DIP : SILU_DIP, low, high)};
    nv4_expected y = {activation_value(activation, x.value, limit), 0};
    for (int i = 0; i < NV4_COUNT(extremes); i++)
        y.bound = fmax(y.bound, fabs(activation_value(activation, extremes[i], limit) - y.value));
    y.bound += ACTIVATION_ERROR * (fabs(y.value) + y.bound) + ACTIVATION_FLOOR * fabs(x.value);
    return y;
}

static nv4_expected gate_by(nv4_expected gate, nv4_expected up)
{
    double value = gate.value * up.value;
    double bound = fabs(gate.value) * up.bound + gate.bound * (fabs(up.value) + up.bound);
    return (nv4_expected){value, bound + FP32_ROUNDOFF * (fabs(value) + bound)};
}

/* The kernel's number may round either way, if the bound spans a midpoint. */
static nv4_expected rounded(nvfp4_type type, nv4_expected x)
{
    double value = nv4_float_round(type, x.value);
    double above = nv4_float_round(type, x.value + x.bound) - value;
    double below = value - nv4_float_round(type, x.value - x.bound);
    return (nv4_expected){value, fmax(above, below)};
}

bool nv4_expected_accepts(nv4_expected expected, nvfp4_type output_type, double got)
{
    if (isnan(expected.value))
        return isnan(got);
    if (isinf(expected.value))
        return got == expected.value;
    return got >= nv4_float_round(output_type, expected.value - expected.bound) &&
           got <= nv4_float_round(output_type, expected.value + expected.bound);
}

/* ---- One product and its epilogue ---- */

typedef struct job {
    const nvfp4_problem *problem;
    const nv4_call *call;
    nv4_layout layout;
} job;

static const uint8_t *advance(const void *base, int64_t bytes)
{
    return base ? (const uint8_t *)base + bytes : NULL;
}

static nv4_rows weight_rows(const job *work, const nv4_weights *weights, int64_t matrix, const nv4_tile *tile)
{
    bool down = weights == &work->call->down;
    nv4_strides values = down ? work->layout.down : work->layout.weights;
    nv4_strides scales = down ? work->layout.down_scales : work->layout.weight_scales;
    return (nv4_rows){.type = NVFP4_TYPE_FP4,
                      .scale_layout = work->problem->weight_scale_layout,
                      .values = advance(weights->values, matrix * values.batch),
                      .scales = advance(weights->scales, matrix * scales.batch),
                      .stride = values.row,
                      .scale_stride = scales.row,
                      .first = tile->first_column,
                      .count = tile->columns,
                      .k = down ? work->problem->rows : work->problem->k};
}

static nv4_rows input_rows(const job *work, const nv4_tile *tile)
{
    return (nv4_rows){.type = work->problem->input_type,
                      .scale_layout = work->problem->input_scale_layout,
                      .values = advance(work->call->input, tile->part * work->layout.input.batch),
                      .scales = advance(work->call->input_scales, tile->part * work->layout.input_scales.batch),
                      .stride = work->layout.input.row,
                      .scale_stride = work->layout.input_scales.row,
                      .first = tile->first_token,
                      .count = tile->tokens,
                      .k = work->problem->k};
}

static int segment_of(const nvfp4_problem *problem, int64_t column)
{
    int segment = 0;
    while (segment + 1 < problem->segment_count && column >= problem->segment_widths[segment])
        column -= problem->segment_widths[segment++];
    return segment;
}

static nv4_expected projected(const job *work, const nv4_weights *weights, int64_t expert, int64_t column, nv4_dot dot)
{
    const nvfp4_problem *problem = work->problem;
    double global = factor(weights->global_scale[segment_of(problem, column)], expert);
    if (problem->op != NV4_OP_MOE)
        global *= factor(work->call->input_global_scale, 0);
    nv4_expected result = scaled(dot, problem->k, global);
    if (problem->has_bias) {
        double bias = nv4_float_load(weights->bias, problem->output_type, column);
        result.value += bias;
        result.bound += FP32_ROUNDOFF * fabs(bias);
    }
    return result;
}

/* `expert` is 0 where there are none. */
static nvfp4_status compute_product(const job *work, const nv4_tile *tile, int64_t expert, nv4_expected *expected)
{
    const nvfp4_problem *problem = work->problem;
    const nv4_call *call = work->call;
    int64_t count = tile->tokens * tile->columns;
    nv4_dot *dots = calloc((size_t)count * 2, sizeof *dots);
    if (!dots)
        return out_of_memory();
    int64_t matrix = problem->experts ? expert : tile->part;
    nv4_rows input = input_rows(work, tile);
    nv4_rows weights = weight_rows(work, &call->weights, matrix, tile);
    nvfp4_status status = nv4_dot_rows(&input, &weights, dots);
    if (status == NVFP4_OK && problem->gated) {
        weights = weight_rows(work, &call->gate, matrix, tile);
        status = nv4_dot_rows(&input, &weights, dots + count);
    }

    for (int64_t i = 0; status == NVFP4_OK && i < count; i++) {
        int64_t column = tile->first_column + i % tile->columns;
        nv4_expected up = projected(work, &call->weights, expert, column, dots[i]);
        if (!problem->gated) {
            expected[i] = activate(problem->activation, up, call->clamp_limit);
            continue;
        }
        if (problem->activation == NVFP4_ACTIVATION_SILU_CLAMP)
            up.value = clamp(up.value, -call->clamp_limit, call->clamp_limit);
        nv4_expected gate = projected(work, &call->gate, expert, column, dots[count + i]);
        expected[i] = gate_by(activate(problem->activation, gate, call->clamp_limit), up);
    }
    free(dots);
    return status;
}

/* ---- The operations ---- */

static nvfp4_status compute_group(const nvfp4_problem *problem, const nv4_call *call, nv4_tile tile,
                                  nv4_expected *expected)
{
    const nvfp4_group_args *group = &call->groups[tile.part];
    nvfp4_problem gemm;
    nv4_problem_part(problem, (int)tile.part, &gemm);
    nv4_call single = {.tokens = group->m,
                       .weights = {group->weights, group->weight_scales, NULL, {group->weight_global_scale}},
                       .input = group->input,
                       .input_scales = group->input_scales,
                       .input_global_scale = group->input_global_scale};
    job work = {&gemm, &single, nv4_problem_layout(&gemm, group->m)};
    tile.part = 0;
    return compute_product(&work, &tile, 0, expected);
}

static nvfp4_status compute_experts(const job *work, const nv4_tile *tile, nv4_expected *expected)
{
    for (int64_t i = 0; i < tile->tokens * tile->columns; i++)
        expected[i] = (nv4_expected){0, -1};
    const int32_t *offsets = work->call->routing;
    int64_t begin = nv4_max(offsets[0], tile->first_token);
    for (int64_t expert = 0; expert < work->problem->experts; expert++) {
        int64_t end = nv4_min(offsets[expert + 1], tile->first_token + tile->tokens);
        if (end <= begin)
            continue;
        nv4_tile rows = {0, begin, end - begin, tile->first_column, tile->columns};
        NV4_TRY(compute_product(work, &rows, expert, expected + (begin - tile->first_token) * tile->columns));
        begin = end;
    }
    return NVFP4_OK;
}

typedef struct layer_scratch {
    nv4_expected *activated; /* [inter] */
    float *intermediate;     /* [2][inter]: the rounded values, then their bounds */
    nv4_dot *dots;           /* [2][columns] */
} layer_scratch;

static nvfp4_status add_expert(const job *work, const nv4_tile *tile, int64_t token, int64_t expert,
                               double route_weight, const layer_scratch *scratch, nv4_expected *sums)
{
    const nvfp4_problem *problem = work->problem;
    int64_t inter = problem->rows;
    NV4_TRY(compute_product(work, &(nv4_tile){0, token, 1, 0, inter}, expert, scratch->activated));
    for (int64_t i = 0; i < inter; i++) {
        nv4_expected element = rounded(problem->input_type, scratch->activated[i]);
        scratch->intermediate[i] = (float)element.value;
        scratch->intermediate[inter + i] = (float)element.bound;
    }

    nv4_rows input = {
        .type = NVFP4_TYPE_FP32, .values = (const uint8_t *)scratch->intermediate, .stride = inter * 4, .count = 2};
    nv4_rows down = weight_rows(work, &work->call->down, expert, tile);
    NV4_TRY(nv4_dot_rows(&input, &down, scratch->dots));
    double global = factor(work->call->down.global_scale[0], expert);
    for (int64_t column = 0; column < tile->columns; column++) {
        nv4_dot dot = scratch->dots[column];
        double inherited = scratch->dots[tile->columns + column].magnitude;
        dot.magnitude += inherited;
        nv4_expected result = scaled(dot, inter, global);
        result.bound += fabs(global) * inherited;
        result = rounded(problem->input_type, result);
        double summing = (double)(problem->topk + 1) * FP32_ROUNDOFF * (fabs(result.value) + result.bound);
        sums[column].value += route_weight * result.value;
        sums[column].bound += fabs(route_weight) * (result.bound + summing);
    }
    return NVFP4_OK;
}

static nvfp4_status compute_layer(const job *work, const nv4_tile *tile, nv4_expected *expected)
{
    const nvfp4_problem *problem = work->problem;
    layer_scratch scratch = {calloc((size_t)problem->rows, sizeof(nv4_expected)),
                             calloc((size_t)problem->rows * 2, sizeof(float)),
                             calloc((size_t)tile->columns * 2, sizeof(nv4_dot))};
    nvfp4_status status = scratch.activated && scratch.intermediate && scratch.dots ? NVFP4_OK : out_of_memory();
    for (int64_t i = 0; i < tile->tokens * tile->columns; i++)
        expected[i] = (nv4_expected){0, 0};
    for (int64_t i = 0; status == NVFP4_OK && i < tile->tokens * problem->topk; i++) {
        int64_t route = tile->first_token * problem->topk + i;
        int64_t expert = problem->id_type == NVFP4_TYPE_INT64 ? ((const int64_t *)work->call->routing)[route]
                                                              : ((const int32_t *)work->call->routing)[route];
        if (expert >= 0 && expert < problem->experts)
            status = add_expert(work, tile, route / problem->topk, expert, work->call->route_weights[route], &scratch,
                                expected + i / problem->topk * tile->columns);
    }
    free(scratch.activated);
    free(scratch.intermediate);
    free(scratch.dots);
    return status;
}

int64_t nv4_reference_parts(const nvfp4_problem *problem)
{
    return problem->op == NV4_OP_GROUPED ? problem->group_count : problem->batches;
}

nv4_tile nv4_reference_whole(const nvfp4_problem *problem, const nv4_call *call, int64_t part)
{
    if (problem->op == NV4_OP_GROUPED)
        return (nv4_tile){part, 0, call->groups[part].m, 0, problem->groups[part].rows};
    return (nv4_tile){part, 0, call->tokens, 0, problem->op == NV4_OP_MOE ? problem->k : problem->rows};
}

nvfp4_status nv4_reference_compute(const nvfp4_problem *problem, const nv4_call *call, const nv4_tile *tile,
                                   nv4_expected *expected)
{
    if (tile->tokens == 0 || tile->columns == 0)
        return NVFP4_OK;
    if (problem->op == NV4_OP_GROUPED)
        return compute_group(problem, call, *tile, expected);
    job work = {problem, call, nv4_problem_layout(problem, call->tokens)};
    if (problem->op == NV4_OP_EXPERTS)
        return compute_experts(&work, tile, expected);
    if (problem->op == NV4_OP_MOE)
        return compute_layer(&work, tile, expected);
    return compute_product(&work, tile, 0, expected);
}
