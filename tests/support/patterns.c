#include "support/patterns.h"

#include "base/arith.h"
#include "format/numbers.h"
#include "format/scales.h"
#include "support/host.h"

#include <math.h>
#include <string.h>

/* An exact pattern's products average 126 times their common quantum, so sums this long stay below
 * 2^22 quanta, which even a tensor core's truncating adder keeps. */
enum { LONGEST_EXACT_SUM = 32768 };

static int64_t below(nv4_generator *generator, int64_t limit)
{
    return nv4_random_below(&generator->state, limit);
}

static double between(nv4_generator *generator, double low, double high)
{
    return low + (high - low) * nv4_random_unit(&generator->state);
}

static bool is_summable(nv4_pattern pattern)
{
    return pattern == NV4_PATTERN_EXACT || pattern == NV4_PATTERN_SIGNED;
}

bool nv4_pattern_is_contest(nv4_pattern pattern)
{
    return pattern == NV4_PATTERN_CONTEST || pattern == NV4_PATTERN_CONTEST_HUGE;
}

bool nv4_pattern_is_exact(nv4_pattern pattern, const nvfp4_problem *problem)
{
    return (is_summable(pattern) || pattern == NV4_PATTERN_ONES) && problem->k <= LONGEST_EXACT_SUM &&
           problem->compute != NVFP4_COMPUTE_FP8 && !problem->steps->quantizes_input && problem->op != NV4_OP_MOE &&
           !problem->gated && problem->norm == NVFP4_NORM_NONE && problem->activation == NVFP4_ACTIVATION_NONE;
}

bool nv4_pattern_has_global_scales(nv4_pattern pattern)
{
    return pattern != NV4_PATTERN_ONES && !nv4_pattern_is_contest(pattern);
}

static uint64_t draw_codes(nv4_generator *generator)
{
    const uint64_t each_byte = UINT64_C(0x0101010101010101);
    uint64_t bits = nv4_random(&generator->state);
    if (generator->pattern == NV4_PATTERN_ONES)
        return 0x22 * each_byte;
    if (generator->pattern == NV4_PATTERN_CONTEST_HUGE) {
        uint64_t codes = 0;
        for (int i = 0; i < 8; i++, bits /= 3)
            codes = codes << 8 | (uint8_t)(bits % 3 - 1);
        return codes;
    }
    if (generator->pattern != NV4_PATTERN_CONTEST || generator->problem->op == NV4_OP_GEMM)
        return bits;
    return bits & (generator->problem->op == NV4_OP_GEMV ? 0x03U : 0xBBU) * each_byte;
}

/* Blocks of every size that the type has, blocks of ties, and the values that have rules of their own. */
static void draw_awkward_block(nv4_generator *generator, nvfp4_type type, void *row, int64_t first)
{
    static const double specials[] = {0, -0.0, INFINITY, -INFINITY, NAN};
    int range = type == NVFP4_TYPE_BF16 && below(generator, 4) == 0 ? 134 : 20;
    double size = ldexp((double)(8 + below(generator, 8)) / 8, (int)below(generator, 2 * (int64_t)range) - range - 6);
    int64_t kind = below(generator, 16);
    for (int i = 0; i < NV4_SCALE_BLOCK; i++) {
        double value = kind < 8 ? (double)(below(generator, 49) - 24) / 4 : between(generator, -6, 6);
        nv4_float_store(row, type, first + i, kind == 15 ? value * 0 : value * size);
    }
    int64_t place = first + below(generator, NV4_SCALE_BLOCK);
    if (kind < 7)
        nv4_float_store(row, type, place, 6 * size);
    else if (kind == 14)
        nv4_float_store(row, type, place, specials[below(generator, NV4_COUNT(specials))]);
}

static double draw_activation(nv4_generator *generator)
{
    if (generator->pattern == NV4_PATTERN_ONES)
        return 1;
    if (is_summable(generator->pattern))
        return (double)(below(generator, 31) - 15) / 4;
    double value = between(generator, -8, 8);
    return generator->pattern == NV4_PATTERN_FULL_RANGE ? ldexp(value, 7 - (int)below(generator, 28)) : value;
}

void nv4_draw_values(nv4_generator *generator, nvfp4_type type, void *row, int64_t k)
{
    for (int64_t first = 0; first < k; first += NV4_SCALE_BLOCK) {
        if (type == NVFP4_TYPE_FP4) {
            uint64_t codes = draw_codes(generator);
            memcpy((uint8_t *)row + first / 2, &codes, sizeof codes);
        } else if (generator->problem->steps->kind != NV4_PRODUCT && generator->pattern == NV4_PATTERN_FULL_RANGE) {
            draw_awkward_block(generator, type, row, first);
        } else {
            for (int i = 0; i < NV4_SCALE_BLOCK; i++)
                nv4_float_store(row, type, first + i, draw_activation(generator));
        }
    }
}

static uint8_t draw_contest_scale(nv4_generator *generator)
{
    nv4_op op = generator->problem->op;
    if (op == NV4_OP_DUAL)
        return nv4_e4m3_encode((float)between(generator, 0, 1));
    if (op == NV4_OP_GEMV || op == NV4_OP_GEMM)
        return nv4_e4m3_encode((float)below(generator, op == NV4_OP_GEMV ? 3 : 4));
    return nv4_e4m3_encode((float)(1 + below(generator, 2)));
}

uint8_t nv4_draw_scale(nv4_generator *generator, int64_t row, int64_t column, int64_t columns, bool takes_nan)
{
    static const uint8_t halves[] = {0x30, 0x38, 0x3C, 0x40}; /* 0.5, 1, 1.5, 2 */
    uint64_t bits = nv4_random(&generator->state);
    switch (generator->pattern) {
    case NV4_PATTERN_ONES:
        return NV4_E4M3_ONE;
    case NV4_PATTERN_EXACT:
        return halves[bits % 4];
    case NV4_PATTERN_SIGNED:
        return halves[bits % 4] | (bits & NV4_E4M3_SIGN);
    case NV4_PATTERN_FULL_RANGE:
        /* Most rows keep to neighbouring scales, or the large ones would hide an error in the small. */
        return (uint8_t)((row % 4 == 0 ? bits : (uint64_t)(row * 37 + column % 6)) % NV4_E4M3_NAN);
    case NV4_PATTERN_CONTEST:
    case NV4_PATTERN_CONTEST_HUGE:
        return draw_contest_scale(generator);
    default:
        if (generator->pattern == NV4_PATTERN_NAN && takes_nan && row % 5 == 2 && column == row * 7 % columns)
            return NV4_E4M3_NAN | (bits & NV4_E4M3_SIGN);
        return (uint8_t)(0x28 + bits % 32); /* 0.25 to 3.75 */
    }
}

double nv4_draw_bias(nv4_generator *generator)
{
    if (generator->pattern == NV4_PATTERN_ONES)
        return 1;
    return is_summable(generator->pattern) ? (double)(below(generator, 33) - 16) / 4 : between(generator, -2, 2);
}

float nv4_draw_route_weight(nv4_generator *generator)
{
    return generator->pattern == NV4_PATTERN_ONES ? 1 : (float)between(generator, -0.25, 1);
}

float nv4_draw_global_scale(nv4_generator *generator, int64_t k)
{
    /* The quantiser's ties stay ties only under a power of two. */
    bool power_of_two =
        is_summable(generator->pattern) || (generator->problem->op == NV4_OP_QUANTIZE && below(generator, 2));
    double size = k == 0 ? 1 : 1 / (16 * sqrt((double)k));
    if (k > 0 && generator->pattern == NV4_PATTERN_FULL_RANGE)
        size /= generator->problem->op == NV4_OP_MOE ? 4096 : 64;
    return (float)(power_of_two ? ldexp(1, ilogb(size) + (int)below(generator, 3) - 1)
                                : size * between(generator, 0.5, 2));
}

int64_t nv4_route_count(const nvfp4_problem *problem, int64_t tokens)
{
    if (problem->op == NV4_OP_GROUPED)
        return problem->group_count;
    return problem->op == NV4_OP_EXPERTS ? problem->experts + 1 : tokens * problem->topk;
}

static int64_t draw_expert(nv4_generator *generator, nv4_routing routing, int64_t favourite)
{
    int64_t experts = nv4_id_count(generator->problem);
    if (routing == NV4_ROUTING_ALL_TO_ONE)
        return favourite;
    if (routing == NV4_ROUTING_SKEWED)
        return (favourite + (int64_t)(pow(between(generator, 0, 1), 6) * (double)experts)) % experts;
    return below(generator, experts);
}

static void draw_group_sizes(nv4_generator *generator, nv4_routing routing, int64_t *sizes)
{
    const nvfp4_problem *problem = generator->problem;
    int64_t favourite = below(generator, problem->group_count);
    for (int group = 0; group < problem->group_count; group++) {
        int64_t most = problem->groups[group].tokens;
        if (routing == NV4_ROUTING_UNIFORM || group == favourite)
            sizes[group] = most;
        else if (routing == NV4_ROUTING_SKEWED)
            sizes[group] = below(generator, most + 1);
        else
            sizes[group] = routing == NV4_ROUTING_HOSTILE ? nv4_min(most, below(generator, 2)) : 0;
    }
}

static void draw_offsets(nv4_generator *generator, nv4_routing routing, int64_t tokens, int64_t *offsets)
{
    int64_t experts = generator->problem->experts;
    int64_t favourite = below(generator, experts);
    memset(offsets, 0, (size_t)(experts + 1) * sizeof *offsets);
    for (int64_t token = 0; token < tokens; token++)
        offsets[draw_expert(generator, routing, favourite) + 1]++;
    for (int64_t expert = 0; expert < experts; expert++)
        offsets[expert + 1] += offsets[expert];
    if (routing != NV4_ROUTING_HOSTILE)
        return;
    const int64_t low[] = {-1, INT32_MIN, 0, 1};
    const int64_t high[] = {tokens + 1, INT32_MAX, tokens - 1, tokens / 2};
    for (int64_t i = 0; i < experts; i++)
        if (i == 0 || below(generator, 3) == 0)
            offsets[i] = low[below(generator, NV4_COUNT(low))];
    offsets[experts - below(generator, experts / 4 + 1)] = high[below(generator, NV4_COUNT(high))];
}

static void draw_ids(nv4_generator *generator, nv4_routing routing, int64_t tokens, int64_t *ids)
{
    const nvfp4_problem *problem = generator->problem;
    /* The last two look valid to a kernel that reads half of a 64-bit id. */
    const int64_t bad[] = {-1, -1, nv4_id_count(problem), INT32_MAX, INT32_MIN, 65536, INT64_C(1) << 32, INT64_MIN};
    int64_t bad_count = NV4_COUNT(bad) - (problem->id_type == NVFP4_TYPE_INT64 ? 0 : 2);
    int64_t favourite = below(generator, nv4_id_count(problem));
    for (int64_t i = 0; i < tokens * problem->topk; i++) {
        ids[i] = draw_expert(generator, routing, favourite);
        if (routing != NV4_ROUTING_HOSTILE)
            continue;
        int64_t kind = below(generator, 4);
        if (kind == 0 || i / problem->topk % 5 == 2)
            ids[i] = bad[below(generator, bad_count)];
        else if (kind == 1 && i > 0)
            ids[i] = ids[i - 1];
    }
}

void nv4_draw_routes(nv4_generator *generator, nv4_routing routing, int64_t tokens, int64_t *routes)
{
    if (generator->problem->op == NV4_OP_GROUPED)
        draw_group_sizes(generator, routing, routes);
    else if (generator->problem->op == NV4_OP_EXPERTS)
        draw_offsets(generator, routing, tokens, routes);
    else if (generator->problem->op == NV4_OP_MOE)
        draw_ids(generator, routing, tokens, routes);
}

void nv4_draw_expert_map(nv4_generator *generator, nv4_routing routing, int32_t *map)
{
    const nvfp4_problem *problem = generator->problem;
    const int32_t elsewhere[] = {-1, (int32_t)problem->experts, INT32_MAX, INT32_MIN, 65536};
    for (int64_t id = 0; id < problem->global_experts; id++)
        map[id] = below(generator, 3) == 0
                      ? elsewhere[routing == NV4_ROUTING_HOSTILE ? below(generator, NV4_COUNT(elsewhere)) : 0]
                      : (int32_t)below(generator, problem->experts);
}
