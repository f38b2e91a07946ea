#include "draw.h"

#include "base/arith.h"
#include "format/numbers.h"
#include "problem/keys.h"
#include "support/host.h"

#include <math.h>
#include <stdlib.h>

#define ONE_OF(state, ...) \
    ((const int64_t[]){__VA_ARGS__})[nv4_random_below(state, sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t))]

enum { DRAWS_PER_CASE = 60, COMPLETING_DRAWS = 700, DRAWS_PER_DOUBLING = 70 };

static bool one_in(uint64_t *state, int chances)
{
    return nv4_random_below(state, chances) == 0;
}

static int64_t draw_tokens(uint64_t *state)
{
    return ONE_OF(state, 1, 1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 64, 65, 72, 100, 128, 129, 200, 257, 600);
}

static int64_t draw_rows(uint64_t *state)
{
    return ONE_OF(state, 1, 2, 7, 16, 17, 33, 48, 63, 64, 65, 127, 128, 129, 130, 200, 256, 257, 384, 520, 1001, 2050);
}

static int64_t draw_k(uint64_t *state)
{
    return ONE_OF(state, 16, 32, 48, 64, 80, 128, 176, 256, 288, 336, 464, 512, 768, 1024, 1104, 2048, 2688, 4096, 7168,
                  8208);
}

static double work_of(int64_t tokens, int64_t rows, int64_t k)
{
    return (double)(nv4_round_up(tokens, 16) * nv4_round_up(rows, 64) * nv4_round_up(k, 64));
}

/* Returns the work. */
static double draw_sizes(uint64_t *state, nvfp4_problem *problem)
{
    nv4_op op = problem->op;
    problem->tokens = op == NV4_OP_GEMV ? 1 : draw_tokens(state);
    problem->rows = op == NV4_OP_QUANTIZE ? 0 : draw_rows(state);
    problem->k = draw_k(state);
    int64_t copies = 1;
    if (op == NV4_OP_GROUPED) {
        double work = 0;
        bool alike = one_in(state, 2);
        problem->group_count = (int)ONE_OF(state, 1, 2, 3, 5, 9);
        for (int i = 0; i < problem->group_count; i++) {
            nv4_group_shape *group = &problem->groups[i];
            group->tokens = i > 0 && one_in(state, 8) ? 0 : (int32_t)draw_tokens(state);
            group->rows = (int32_t)(alike ? problem->rows : draw_rows(state));
            group->k = (int32_t)(alike ? problem->k : draw_k(state));
            work += work_of(group->tokens, group->rows, group->k);
        }
        return work;
    }
    if (op == NV4_OP_EXPERTS || op == NV4_OP_MOE) {
        problem->experts = ONE_OF(state, 1, 2, 3, 5, 8, 33, 70);
        problem->gated = one_in(state, 2);
    } else if (op != NV4_OP_QUANTIZE) {
        copies = problem->batches = ONE_OF(state, 1, 1, 2, 3);
    }
    if (op == NV4_OP_MOE) {
        problem->rows = draw_k(state);
        problem->topk = ONE_OF(state, 1, 2, 3, 8);
    }
    int64_t rows_routed = problem->tokens * nv4_max(problem->topk, 1);
    int64_t padding = 16 * nv4_max(nv4_min(problem->experts, rows_routed) - 1, 0);
    copies *= 1 + problem->gated + (op == NV4_OP_MOE);
    return (double)copies * work_of(rows_routed + padding, op == NV4_OP_QUANTIZE ? 1 : problem->rows, problem->k);
}

static void draw_types(uint64_t *state, nvfp4_problem *problem)
{
    nv4_op op = problem->op;
    bool takes_fp4 = op != NV4_OP_MOE && op != NV4_OP_QUANTIZE;
    problem->input_type = (nvfp4_type)ONE_OF(state, NVFP4_TYPE_FP16, NVFP4_TYPE_BF16);
    if (takes_fp4 && nv4_random_below(state, 5) < 2)
        problem->input_type = NVFP4_TYPE_FP4;
    if (problem->input_type == NVFP4_TYPE_FP4)
        problem->input_scale_layout = (nvfp4_scale_layout)one_in(state, 2);
    if (op == NV4_OP_QUANTIZE) {
        problem->output_scale_layout = (nvfp4_scale_layout)one_in(state, 2);
        return;
    }
    problem->output_type = (nvfp4_type)ONE_OF(state, NVFP4_TYPE_FP16, NVFP4_TYPE_BF16, NVFP4_TYPE_FP32);
    if ((op == NV4_OP_GEMM || op == NV4_OP_DUAL || op == NV4_OP_EXPERTS) && one_in(state, 6)) {
        problem->output_type = NVFP4_TYPE_FP4;
        problem->rows = nv4_round_up(problem->rows, NV4_SCALE_BLOCK);
    }
    if (op != NV4_OP_GEMV && problem->input_type != NVFP4_TYPE_FP4 && one_in(state, 4))
        problem->compute = NVFP4_COMPUTE_FP4;
    problem->weight_scale_layout = (nvfp4_scale_layout)one_in(state, 2);
    if (op == NV4_OP_MOE && one_in(state, 2))
        problem->id_type = NVFP4_TYPE_INT64;
}

static nvfp4_activation draw_activation(uint64_t *state, bool gated)
{
    int count = NVFP4_ACTIVATION_NONE + 1;
    while (nv4_activation_of((nvfp4_activation)count))
        count++;
    for (;;) {
        nvfp4_activation kind = (nvfp4_activation)nv4_random_below(state, count);
        if (gated || !nv4_activation_of(kind)->needs_gate)
            return kind;
    }
}

static void draw_epilogue(uint64_t *state, nvfp4_problem *problem)
{
    nv4_op op = problem->op;
    if (op == NV4_OP_GEMV || op == NV4_OP_GROUPED || op == NV4_OP_QUANTIZE)
        return;
    if (problem->gated || op == NV4_OP_MOE || one_in(state, 3))
        problem->activation = draw_activation(state, problem->gated);
    problem->has_bias = one_in(state, 3);
    problem->has_residual =
        (op == NV4_OP_GEMM || op == NV4_OP_MOE) && problem->output_type != NVFP4_TYPE_FP4 && one_in(state, 3);
    if (op != NV4_OP_EXPERTS && problem->input_type != NVFP4_TYPE_FP4 && one_in(state, 3))
        problem->norm = (nvfp4_norm)ONE_OF(state, NVFP4_NORM_RMS, NVFP4_NORM_RMS_PLUS_ONE);
    problem->interleaved = problem->gated && one_in(state, 3);
    problem->route_weights_on_input = op == NV4_OP_MOE && one_in(state, 3);
    if (op == NV4_OP_MOE && one_in(state, 3))
        problem->global_experts = problem->experts * ONE_OF(state, 1, 2, 5);
    if (op != NV4_OP_GEMM || problem->rows < 16 || !one_in(state, 3))
        return;
    problem->segment_count = (int)ONE_OF(state, 2, 3, NVFP4_MAX_SEGMENTS);
    int64_t left = problem->rows;
    for (int i = problem->segment_count - 1; i >= 0; i--) {
        problem->segment_widths[i] = i == 0 ? left : 1 + nv4_random_below(state, left / 2 - i / 2);
        left -= problem->segment_widths[i];
    }
}

/* Gaps that keep 16-byte alignment half of the time, since some families need it. */
static int64_t draw_gap(uint64_t *state, int64_t unit)
{
    return (one_in(state, 2) ? 16 : unit) * (1 + nv4_random_below(state, 5));
}

static void widen_rows(uint64_t *state, nv4_strides *stated, int64_t packed, int64_t unit)
{
    if (packed > 0 && one_in(state, 2))
        stated->row = packed + draw_gap(state, unit);
}

static void widen_batches(uint64_t *state, nv4_strides *stated, int64_t packed, int64_t unit, bool may_share)
{
    if (packed > 0 && one_in(state, 2))
        stated->batch = may_share && one_in(state, 3) ? 0 : packed + draw_gap(state, unit);
}

static int64_t output_unit(const nvfp4_problem *problem)
{
    return problem->output_type == NVFP4_TYPE_FP4 ? 8 : nv4_float_bytes(problem->output_type);
}

static void draw_strides(uint64_t *state, nvfp4_problem *problem)
{
    nv4_op op = problem->op;
    nv4_layout *stated = &problem->strides;
    nv4_problem_lower(problem);
    const nv4_step *first = problem->steps, *down = first + 1;
    const nv4_strides *output = &nv4_output_of(problem)->values.strides;
    int64_t element = output_unit(problem);
    bool batched = op == NV4_OP_GEMV || op == NV4_OP_GEMM || op == NV4_OP_DUAL;
    if (batched) {
        widen_rows(state, &stated->weights, first->weights.values.strides.row / first->weights.row_step, 8);
        widen_rows(state, &stated->weight_scales, first->weights.scales.strides.row / first->weights.row_step, 1);
    }
    if (op != NV4_OP_GEMV)
        widen_rows(state, &stated->input, first->input.values.strides.row, 8);
    if (op != NV4_OP_GEMV && op != NV4_OP_QUANTIZE) {
        widen_rows(state, &stated->input_scales, first->input.scales.strides.row, 1);
        widen_rows(state, &stated->output, output->row, element);
    }

    nv4_problem_lower(problem);
    widen_batches(state, &stated->weights, first->weights.values.strides.batch, 8, true);
    widen_batches(state, &stated->weight_scales, first->weights.scales.strides.batch, 1, true);
    widen_batches(state, &stated->down, down->weights.values.strides.batch, 8, true);
    widen_batches(state, &stated->down_scales, down->weights.scales.strides.batch, 1, true);
    if (!batched)
        return;
    widen_batches(state, &stated->input, first->input.values.strides.batch, 8, true);
    widen_batches(state, &stated->input_scales, first->input.scales.strides.batch, 1, true);
    widen_batches(state, &stated->output, output->batch, element, false);
    if (op != NV4_OP_GEMV && one_in(state, 4))
        stated->output = (nv4_strides){output->row * problem->batches, output->row};
}

static void draw_alignments(uint64_t *state, nvfp4_problem *problem)
{
    problem->alignment = (int)ONE_OF(state, 8, 16, 16);
    problem->scale_alignment = (int)ONE_OF(state, 1, 1, 2, 4, 8, 16);
    if (problem->op != NV4_OP_QUANTIZE)
        problem->output_alignment = (int)nv4_max(ONE_OF(state, 2, 2, 4, 8, 16), output_unit(problem));
}

static void draw_product_or_quantizer(uint64_t *state, nv4_op op, double work, nvfp4_problem *problem)
{
    do
        nv4_problem_init(problem, op);
    while (draw_sizes(state, problem) > work);
    problem->min_tokens = problem->tokens;
    if (op != NV4_OP_GEMV && op != NV4_OP_GROUPED && one_in(state, 4))
        problem->min_tokens = problem->tokens / 2 + 1;
    problem->constant_weights = op != NV4_OP_QUANTIZE && op != NV4_OP_GLOBAL_SCALE && one_in(state, 3);
    draw_types(state, problem);
    draw_epilogue(state, problem);
    if (op != NV4_OP_GROUPED && one_in(state, 2))
        draw_strides(state, problem);
    if (one_in(state, 2))
        draw_alignments(state, problem);
}

static void draw_global_scale(uint64_t *state, nvfp4_problem *problem)
{
    nv4_problem_init(problem, NV4_OP_GLOBAL_SCALE);
    problem->tokens = draw_tokens(state);
    problem->min_tokens = one_in(state, 2);
    problem->k = draw_k(state);
    problem->input_type = (nvfp4_type)ONE_OF(state, NVFP4_TYPE_FP16, NVFP4_TYPE_BF16, NVFP4_TYPE_FP32);
}

void nv4_draw_problem(uint64_t *state, nv4_op op, double work, nvfp4_problem *problem)
{
    if (op == NV4_OP_GLOBAL_SCALE)
        draw_global_scale(state, problem);
    else
        draw_product_or_quantizer(state, op, work, problem);
    if (nv4_problem_finish(problem) != NVFP4_OK)
        nv4_test_abort("a drawn problem was refused: %s", nvfp4_last_error());
}

static int *uses_of(nv4_coverage *coverage, const nv4_variant *variant, int knob)
{
    int position = 0;
    while (coverage->family->knobs[knob].values[position] != variant->knobs[knob])
        position++;
    return &coverage->uses[knob][position];
}

bool nv4_draw_variant(uint64_t *state, nv4_coverage *coverage, const nvfp4_problem *problem, const nv4_target *target,
                      bool only_new, nv4_variant *variant)
{
    const nv4_family *family = coverage->family;
    nv4_candidate *candidates;
    int count = nv4_family_variants(family, problem, target, &candidates);
    double best = 0;
    for (int i = 0; i < count; i++) {
        double score = nv4_random_unit(state) + 1e-9;
        int unused = 0;
        for (int knob = 0; knob < family->knob_count; knob++) {
            int uses = *uses_of(coverage, &candidates[i].variant, knob);
            unused += uses == 0;
            score += 4.0 / (1 + uses);
        }
        if (score > best && (unused > 0 || !only_new)) {
            best = score;
            *variant = candidates[i].variant;
        }
    }
    free(candidates);
    for (int knob = 0; best > 0 && knob < family->knob_count; knob++)
        ++*uses_of(coverage, variant, knob);
    return best > 0;
}

int nv4_coverage_missing(const nv4_coverage *coverage, nv4_text *names)
{
    int missing = 0;
    for (int index = 0; index < coverage->family->knob_count; index++) {
        const nv4_knob *knob = &coverage->family->knobs[index];
        for (int i = 0; i < knob->value_count; i++) {
            missing += coverage->uses[index][i] == 0;
            if (names && coverage->uses[index][i] == 0)
                nv4_text_printf(names, " %s=%d", knob->name, knob->values[i]);
        }
    }
    return missing;
}

static bool visit_one(nv4_spread *spread, nv4_coverage *coverage, const nv4_target *target, nv4_op op, double work,
                      bool only_new)
{
    nvfp4_problem problem;
    nv4_variant variant = {0};
    nv4_draw_problem(&spread->state, op, work, &problem);
    if (coverage->family->compute && nv4_key_of_field(op, offsetof(nvfp4_problem, compute))) {
        problem.compute = coverage->family->compute;
        nv4_problem_lower(&problem);
    }
    if (!nv4_draw_variant(&spread->state, coverage, &problem, target, only_new, &variant))
        return false;
    spread->visit(spread->user, &problem, &variant);
    return true;
}

void nv4_spread_over(nv4_spread *spread, nv4_coverage *coverage, const nv4_target *target)
{
    for (int op = 0; op < NV4_OP_COUNT; op++)
        for (int found = 0, draws = 0; found < spread->rounds && draws < DRAWS_PER_CASE * (found + 2); draws++)
            found += visit_one(spread, coverage, target, (nv4_op)op, spread->work, false);
    for (int draws = 0; spread->complete && draws < COMPLETING_DRAWS && nv4_coverage_missing(coverage, NULL); draws++)
        visit_one(spread, coverage, target, (nv4_op)(draws % NV4_OP_COUNT),
                  ldexp(spread->work, draws / DRAWS_PER_DOUBLING), true);
}
