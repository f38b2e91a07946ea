/* Defaults, checks, and the problems that others are made of. */
#include "base/arith.h"
#include "problem/keys.h"
#include "problem/layout.h"

#include <inttypes.h>
#include <string.h>

void nv4_problem_init(nvfp4_problem *problem, nv4_op op)
{
    const nv4_strides packed = {NVFP4_PACKED, NVFP4_PACKED};
    memset(problem, 0, sizeof *problem);
    problem->op = op;
    problem->tokens = op == NV4_OP_GEMV;
    problem->batches = 1;
    problem->input_type = NVFP4_TYPE_FP4;
    problem->output_type = NVFP4_TYPE_FP16;
    problem->id_type = NVFP4_TYPE_INT32;
    problem->strides = (nv4_layout){packed, packed, packed, packed, packed, packed, packed};
    problem->alignment = problem->scale_alignment = problem->output_alignment = 16;
    if (op == NV4_OP_DUAL || op == NV4_OP_MOE) {
        problem->gated = true;
        problem->activation = NVFP4_ACTIVATION_SILU;
    }
    if (op == NV4_OP_MOE)
        problem->input_type = problem->output_type = NVFP4_TYPE_BF16;
    if (op == NV4_OP_QUANTIZE || op == NV4_OP_GLOBAL_SCALE) {
        problem->input_type = NVFP4_TYPE_FP16;
        problem->output_type = op == NV4_OP_QUANTIZE ? NVFP4_TYPE_FP4 : NVFP4_TYPE_FP32;
    }
}

static nvfp4_status check_count(const char *name, int64_t count, int least, int most)
{
    return nv4_key_check(&(nv4_key){.name = name, .kind = NV4_KEY_SIZE, .least = least, .most = most}, count);
}

nvfp4_status nv4_problem_set_groups(nvfp4_problem *problem, int64_t count, const int64_t *m, const int64_t *n,
                                    const int64_t *k)
{
    NV4_TRY(check_count("group_count", count, 1, NVFP4_MAX_GROUPS));
    const nv4_key *m_key = nv4_key_of_field(NV4_OP_GROUPED, offsetof(nvfp4_problem, groups[0].tokens));
    const nv4_key *n_key = nv4_key_of_field(NV4_OP_GROUPED, offsetof(nvfp4_problem, groups[0].rows));
    const nv4_key *k_key = nv4_key_of_field(NV4_OP_GROUPED, offsetof(nvfp4_problem, groups[0].k));
    for (int i = 0; i < count; i++) {
        NV4_TRY_IN(nv4_key_check(m_key, m[i]), "group %d", i);
        NV4_TRY_IN(nv4_key_check(n_key, n[i]), "group %d", i);
        NV4_TRY_IN(nv4_key_check(k_key, k[i]), "group %d", i);
        problem->groups[i] = (nv4_group_shape){(int32_t)m[i], (int32_t)n[i], (int32_t)k[i]};
    }
    problem->group_count = (int)count;
    return NVFP4_OK;
}

static nvfp4_status finish_groups(nvfp4_problem *problem)
{
    NV4_TRY(check_count("group_count", problem->group_count, 1, NVFP4_MAX_GROUPS));
    problem->tokens = problem->rows = problem->k = 0;
    for (int i = 0; i < problem->group_count; i++) {
        nvfp4_problem gemm;
        nv4_problem_part(problem, i, &gemm);
        NV4_TRY_IN(nv4_problem_finish(&gemm), "group %d", i);
        problem->tokens += gemm.tokens;
        problem->rows = nv4_max(problem->rows, gemm.rows);
        problem->k = nv4_max(problem->k, gemm.k);
    }
    problem->min_tokens = problem->tokens;
    return check_count("the sum of m", problem->tokens, 0, NV4_MAX_TOKENS);
}

/* Each field alone. One that the operation lacks must keep its default, or the text would lose it. */
static nvfp4_status check_fields(const nvfp4_problem *problem)
{
    nvfp4_problem defaults;
    nv4_problem_init(&defaults, problem->op);
    for (const nv4_key *key = nv4_keys; key->name; key++) {
        if (key->kind == NV4_KEY_GROUPS || key->kind == NV4_KEY_SEGMENTS)
            continue;
        int64_t value = nv4_key_get(key, problem);
        if (key->kind == NV4_KEY_STRIDE && value == NVFP4_PACKED)
            continue;
        if (nv4_key_applies(key, problem->op))
            NV4_TRY(nv4_key_check(key, value));
        else if (!key->required && value != nv4_key_get(key, &defaults) && !nv4_key_of_field(problem->op, key->offset))
            return nv4_refuse("%s takes no %s, and was given %" PRId64, nv4_op_name(problem->op), key->name, value);
    }
    if (problem->output_alignment * 8 < nv4_type_bits(problem->output_type))
        return nv4_refuse("output_alignment=%d must be at least one %s element, %d bytes", problem->output_alignment,
                          nv4_type_name(problem->output_type), nv4_type_bits(problem->output_type) / 8);
    return NVFP4_OK;
}

static nvfp4_status check_gate(const nvfp4_problem *problem)
{
    const nv4_activation *activation = nv4_activation_of(problem->activation);
    if (problem->gated || !(activation->needs_gate || problem->interleaved))
        return NVFP4_OK;
    return nv4_refuse("%s=%s needs a gate; use dual, or experts or moe with gated=1",
                      problem->interleaved ? "interleaved" : "activation",
                      problem->interleaved ? "1" : activation->name);
}

static nvfp4_status check_fp4_output(const nvfp4_problem *problem)
{
    if (problem->output_type != NVFP4_TYPE_FP4)
        return NVFP4_OK;
    const char *need = problem->rows % NV4_SCALE_BLOCK
                           ? "an n that is a multiple of 16, as one scale covers 16 elements"
                       : problem->output_alignment < 8 ? "an output_alignment of 8 or 16"
                       : problem->has_residual         ? "residual=0"
                                                       : NULL;
    return need ? nv4_refuse("output=fp4 needs %s", need) : NVFP4_OK;
}

static nvfp4_status finish_tokens(nvfp4_problem *problem)
{
    const char *name = problem->op == NV4_OP_MOE ? "tokens" : "m";
    if (problem->op == NV4_OP_GEMV)
        problem->tokens = problem->min_tokens = 1;
    if (problem->min_tokens == 0)
        problem->min_tokens = problem->tokens;
    if (problem->min_tokens < 0 || problem->min_tokens > problem->tokens)
        return nv4_refuse("%s=%" PRId64 "..%" PRId64 " is not a range; min_%s must be from 0 to %s", name,
                          problem->min_tokens, problem->tokens, name, name);
    if (problem->op == NV4_OP_MOE)
        return check_count("tokens * topk", problem->tokens * problem->topk, 0, NV4_MAX_TOKENS);
    return NVFP4_OK;
}

static nvfp4_status finish_segments(nvfp4_problem *problem)
{
    NV4_TRY(check_count("segment_count", problem->segment_count, 0, NVFP4_MAX_SEGMENTS));
    const nv4_key *key = nv4_key_of_field(problem->op, offsetof(nvfp4_problem, segment_count));
    if (!key && problem->segment_count > 1)
        return nv4_refuse("segment_count=%d must be 0: only gemm takes segments, not %s", problem->segment_count,
                          nv4_op_name(problem->op));
    if (!key || problem->segment_count == 0) {
        problem->segment_count = 1;
        problem->segment_widths[0] = problem->rows;
    }
    int64_t sum = 0;
    for (int i = 0; i < NVFP4_MAX_SEGMENTS; i++) {
        if (i >= problem->segment_count)
            problem->segment_widths[i] = 0;
        else if (key)
            NV4_TRY(nv4_key_check(key, problem->segment_widths[i]));
        sum += problem->segment_widths[i];
    }
    if (sum != problem->rows)
        return nv4_refuse("the segments' widths sum to %" PRId64 "; they must sum to n=%" PRId64, sum, problem->rows);
    return NVFP4_OK;
}

nvfp4_status nv4_problem_finish(nvfp4_problem *problem)
{
    bool quantizes = problem->op == NV4_OP_QUANTIZE;
    if (quantizes)
        problem->output_alignment = 16;
    NV4_TRY(check_fields(problem));
    NV4_TRY(check_gate(problem));
    NV4_TRY(check_fp4_output(problem));
    if (problem->norm != NVFP4_NORM_NONE && problem->input_type == NVFP4_TYPE_FP4)
        return nv4_refuse("input=fp4 cannot take a norm; use fp16 or bf16, or norm=none");
    if (quantizes)
        problem->output_alignment = problem->alignment;
    if (!nv4_format_of(problem->input_type)->block) {
        problem->input_scale_layout = NVFP4_SCALES_ROW_MAJOR;
        problem->strides.input_scales = (nv4_strides){NVFP4_PACKED, NVFP4_PACKED};
    }
    bool is_list = problem->op == NV4_OP_GROUPED;
    NV4_TRY(is_list ? finish_groups(problem) : finish_tokens(problem));
    NV4_TRY(finish_segments(problem));
    if (!is_list) {
        nv4_problem_lower(problem);
        NV4_TRY(nv4_problem_finish_layout(problem));
    }
    nv4_problem_lower(problem);
    return NVFP4_OK;
}

void nv4_problem_part(const nvfp4_problem *problem, int index, nvfp4_problem *part)
{
    *part = *problem;
    if (problem->op != NV4_OP_GROUPED)
        return;
    nv4_group_shape shape = problem->groups[index];
    part->op = NV4_OP_GEMM;
    part->tokens = part->min_tokens = shape.tokens;
    part->rows = part->segment_widths[0] = shape.rows;
    part->k = shape.k;
    part->segment_count = 1;
    part->group_count = 0;
    memset(part->groups, 0, sizeof part->groups);
    nv4_problem_lower(part);
}

void nv4_problem_with_tokens(const nvfp4_problem *problem, int64_t tokens, nvfp4_problem *exact)
{
    *exact = *problem;
    exact->tokens = exact->min_tokens = tokens;
    nv4_problem_lower(exact);
}
