/* Compares a downloaded output with the reference, and says where it differs. */
#include "format/numbers.h"
#include "format/scales.h"
#include "kernels/family.h"
#include "support/buffer.h"
#include "support/host.h"
#include "support/patterns.h"
#include "support/reference.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define CONTEST_TOLERANCE 1e-3

enum { SHOWN_ELEMENTS = 8, SHOWN_RANGES = 24, SHOWN_PARTS = 2 };

typedef struct mismatch {
    int64_t token, column;
    double got;
    nv4_expected expected;
} mismatch;

/* One part of the output, as threads check its tiles. */
typedef struct survey {
    const nv4_operands *operands;
    nv4_tile whole;
    int64_t tile_tokens, tile_columns;
    bool sampled;
    pthread_mutex_t lock;
    int64_t checked, wrong;
    bool *wrong_tokens, *wrong_columns;
    mismatch first[SHOWN_ELEMENTS];
} survey;

static const uint8_t *output_row(const nv4_operands *operands, int64_t part, int64_t token)
{
    const nvfp4_problem *problem = &operands->problem;
    if (problem->routing.grouping == NV4_BY_LIST)
        return (const uint8_t *)operands->host_groups[part].output +
               token * problem->groups[part].rows * nv4_float_bytes(problem->output_type);
    const nv4_matrix *output = nv4_output_of(problem);
    nv4_strides strides = nv4_strides_for(output, &output->values, operands->host.tokens);
    return (const uint8_t *)operands->host.output + part * strides.batch + token * strides.row;
}

static uint8_t output_scale(const nv4_operands *operands, int64_t part, int64_t token, int64_t column)
{
    int64_t element = (part * operands->host.tokens + token) * operands->problem.rows + column;
    return ((const uint8_t *)operands->host.output_scales)[element / NV4_SCALE_BLOCK];
}

double nv4_operands_output(const nv4_operands *operands, int64_t part, int64_t token, int64_t column)
{
    const uint8_t *row = output_row(operands, part, token);
    if (operands->problem.output_type != NVFP4_TYPE_FP4)
        return nv4_float_load(row, operands->problem.output_type, column);
    return nv4_e2m1_decode((unsigned)row[column / 2] >> column % 2 * 4) *
           nv4_e4m3_decode(output_scale(operands, part, token, column));
}

static bool is_unwritten(const nv4_operands *operands, int64_t part, int64_t token, int64_t column)
{
    const uint8_t *row = output_row(operands, part, token);
    int64_t bytes = nv4_float_bytes(operands->problem.output_type);
    if (bytes)
        return memcmp(row + column * bytes, "\xFF\xFF\xFF\xFF", (size_t)bytes) == 0;
    return row[column / 2] == NV4_POISON && output_scale(operands, part, token, column) == NV4_POISON;
}

uint64_t nv4_operands_output_hash(const nv4_operands *operands)
{
    uint64_t hash = 0;
    for (const nv4_buffer *buffer = operands->buffers; buffer; buffer = buffer->next) {
        for (int64_t i = 0; buffer->role == NV4_ROLE_OUTPUT && i < buffer->span_count; i++) {
            for (int64_t at = buffer->spans[i].begin; at < buffer->spans[i].end; at += 8) {
                uint64_t word = 0;
                memcpy(&word, buffer->host + at, (size_t)nv4_min(8, buffer->spans[i].end - at));
                word ^= hash;
                hash = nv4_random(&word);
            }
        }
    }
    return hash;
}

static bool is_right(const nv4_operands *operands, nv4_expected expected, double got)
{
    nvfp4_type type = operands->problem.output_type;
    if (type == NVFP4_TYPE_FP4)
        return nv4_expected_accepts(expected, NVFP4_TYPE_FP32, got);
    if (nv4_pattern_is_contest(operands->data.pattern)) {
        double wanted = nv4_float_round(type, expected.value);
        if (got != wanted && !(isfinite(wanted) && fabs(got - wanted) <= CONTEST_TOLERANCE * (1 + fabs(wanted))))
            return false;
    }
    return nv4_expected_accepts(expected, type, got);
}

static void record(survey *part, mismatch found)
{
    pthread_mutex_lock(&part->lock);
    part->wrong_tokens[found.token] = part->wrong_columns[found.column] = true;
    if (part->wrong < SHOWN_ELEMENTS)
        part->first[part->wrong] = found;
    part->wrong++;
    pthread_mutex_unlock(&part->lock);
}

/* A sample's first four tiles are the corners. */
static nv4_tile tile_at(const survey *part, int64_t index)
{
    int64_t down = nv4_ceil_div(part->whole.tokens, part->tile_tokens);
    int64_t across = nv4_ceil_div(part->whole.columns, part->tile_columns);
    if (part->sampled) {
        uint64_t state = part->operands->data.seed + (uint64_t)index;
        index = index < 4 ? index / 2 * (down - 1) * across + index % 2 * (across - 1)
                          : nv4_random_below(&state, down * across);
    }
    nv4_tile tile = {.part = part->whole.part,
                     .first_token = index / across * part->tile_tokens,
                     .first_column = index % across * part->tile_columns};
    tile.tokens = nv4_min(part->tile_tokens, part->whole.tokens - tile.first_token);
    tile.columns = nv4_min(part->tile_columns, part->whole.columns - tile.first_column);
    return tile;
}

static void check_tile(void *user, int64_t index)
{
    survey *part = user;
    const nv4_operands *operands = part->operands;
    nv4_tile tile = tile_at(part, index);
    nv4_expected *expected = nv4_test_calloc((size_t)(tile.tokens * tile.columns), sizeof *expected);
    nv4_reference_compute(&operands->problem, &operands->host, &tile, expected);
    bool exact = nv4_pattern_is_exact(operands->data.pattern, &operands->problem);
    const nv4_matrix *output = nv4_output_of(&operands->problem);
    int64_t count = tile.tokens * tile.columns;
    for (int64_t i = 0; exact && i < count; i++)
        expected[i].bound = fmin(expected[i].bound, 0);
    for (int64_t i = 0; i < count; i++) {
        if (output->format->block && i % NV4_SCALE_BLOCK == 0 && !(expected[i].bound < 0))
            nv4_expected_quantize(expected + i, nv4_quantizing_scale(&operands->host, output, 0, NAN), true);
        mismatch element = {tile.first_token + i / tile.columns, tile.first_column + i % tile.columns, 0, expected[i]};
        element.got = nv4_operands_output(operands, tile.part, element.token, element.column);
        if (element.expected.bound < 0 ? !is_unwritten(operands, tile.part, element.token, element.column)
                                       : !is_right(operands, element.expected, element.got))
            record(part, element);
    }
    free(expected);
    pthread_mutex_lock(&part->lock);
    part->checked += tile.tokens * tile.columns;
    pthread_mutex_unlock(&part->lock);
}

static void report_ranges(nv4_text *report, const char *name, const bool *wrong, int64_t count)
{
    nv4_text_printf(report, "  wrong %s (of %" PRId64 "):", name, count);
    for (int64_t at = 0, shown = 0; at < count && shown <= SHOWN_RANGES; at++) {
        if (!wrong[at])
            continue;
        int64_t first = at;
        while (at + 1 < count && wrong[at + 1])
            at++;
        if (shown++ == SHOWN_RANGES)
            nv4_text_printf(report, " ...");
        else if (first == at)
            nv4_text_printf(report, " %" PRId64, at);
        else
            nv4_text_printf(report, " %" PRId64 "-%" PRId64, first, at);
    }
    nv4_text_printf(report, "\n");
}

static void report_part(const survey *part, nv4_text *report)
{
    nv4_text_printf(report, "part %" PRId64 ": %" PRId64 " of %" PRId64 " elements are wrong\n", part->whole.part,
                    part->wrong, part->checked);
    report_ranges(report, "tokens", part->wrong_tokens, part->whole.tokens);
    report_ranges(report, "columns", part->wrong_columns, part->whole.columns);
    for (int64_t i = 0; i < nv4_min(part->wrong, SHOWN_ELEMENTS); i++) {
        const mismatch *found = &part->first[i];
        nv4_text_printf(report, "  token %" PRId64 ", column %" PRId64 ": got %.9g, ", found->token, found->column,
                        found->got);
        if (found->expected.bound < 0)
            nv4_text_printf(report, "but no expert has this token\n");
        else
            nv4_text_printf(report, "expected %.9g +- %.3g\n", found->expected.value, found->expected.bound);
    }
}

/* `report` may be NULL. */
static bool check_part(const nv4_operands *operands, int64_t index, int64_t sample, nv4_text *report)
{
    survey part = {.operands = operands,
                   .whole = nv4_reference_whole(&operands->problem, &operands->host, index),
                   .lock = PTHREAD_MUTEX_INITIALIZER};
    part.sampled = sample > 0 && sample < part.whole.tokens * part.whole.columns;
    part.tile_tokens = part.sampled ? 16 : 128;
    part.tile_columns = part.sampled ? 32 : 256;
    if (operands->problem.routing.grouping == NV4_BY_IDS) {
        part.tile_tokens = 1;
        part.tile_columns = part.whole.columns;
    }
    int64_t tiles = part.sampled ? 4 + sample / (nv4_min(part.tile_tokens, part.whole.tokens) * part.tile_columns)
                                 : nv4_ceil_div(part.whole.tokens, part.tile_tokens) *
                                       nv4_ceil_div(part.whole.columns, part.tile_columns);
    part.wrong_tokens = nv4_test_calloc((size_t)part.whole.tokens, sizeof(bool));
    part.wrong_columns = nv4_test_calloc((size_t)part.whole.columns, sizeof(bool));
    nv4_test_parallel(tiles, check_tile, &part);
    if (part.wrong && report)
        report_part(&part, report);
    free(part.wrong_tokens);
    free(part.wrong_columns);
    return part.wrong == 0;
}

static bool check_product(const nv4_operands *operands, int64_t sample, nv4_text *report)
{
    int64_t parts = nv4_reference_parts(&operands->problem);
    bool *wrong = nv4_test_calloc((size_t)parts, sizeof *wrong);
    int64_t wrong_count = 0;
    for (int64_t part = 0; part < parts; part++) {
        wrong[part] =
            !check_part(operands, part, nv4_ceil_div(sample, parts), wrong_count < SHOWN_PARTS ? report : NULL);
        wrong_count += wrong[part];
    }
    if (wrong_count > SHOWN_PARTS)
        report_ranges(report, "parts", wrong, parts);
    free(wrong);
    return wrong_count == 0;
}

static bool same_bytes(const char *name, const uint8_t *got, const uint8_t *expected, size_t count, nv4_text *report)
{
    size_t wrong = 0;
    for (size_t at = 0; at < count; at++)
        if (got[at] != expected[at] && wrong++ < SHOWN_ELEMENTS)
            nv4_text_printf(report, "%s, byte %zu: got 0x%02X, expected 0x%02X\n", name, at, got[at], expected[at]);
    return wrong == 0;
}

static bool check_quantized(const nv4_operands *operands, nv4_text *report)
{
    const nvfp4_problem *problem = &operands->problem;
    const nv4_call *call = &operands->host;
    size_t row_bytes = (size_t)problem->k * 2;
    size_t value_bytes = (size_t)(call->tokens * problem->k / 2);
    size_t scale_bytes = nvfp4_scales_size(call->tokens, problem->k, problem->output_scale_layout);
    uint8_t *packed = nv4_test_calloc((size_t)call->tokens, row_bytes);
    uint8_t *expected = nv4_test_calloc(value_bytes + scale_bytes, 1);
    int64_t stride = problem->steps->input.values.strides.row;
    for (int64_t token = 0; token < call->tokens; token++)
        memcpy(packed + (size_t)token * row_bytes, (const uint8_t *)call->input + token * stride, row_bytes);
    nvfp4_global_scale global = call->output_global_scale;
    if (global.device)
        global = (nvfp4_global_scale){NULL, *global.device, global.reciprocal};
    if (nvfp4_host_quantize(packed, problem->input_type, call->tokens, problem->k, global, problem->output_scale_layout,
                            expected, expected + value_bytes) != NVFP4_OK)
        nv4_test_abort("%s", nvfp4_last_error());
    bool right = same_bytes("scales", call->output_scales, expected + value_bytes, scale_bytes, report);
    right &= same_bytes("values", call->output, expected, value_bytes, report);
    free(packed);
    free(expected);
    return right;
}

static bool check_measured(const nv4_operands *operands, nv4_text *report)
{
    const nv4_call *call = &operands->host;
    float scale;
    if (nvfp4_host_global_scale(call->input, operands->problem.input_type, call->tokens * operands->problem.k,
                                &scale) != NVFP4_OK)
        nv4_test_abort("%s", nvfp4_last_error());
    return same_bytes("the global scale", call->output, (const uint8_t *)&scale, sizeof scale, report);
}

static bool check_output(const nv4_operands *operands, int64_t sample, nv4_text *report)
{
    nv4_step_kind kind = operands->problem.steps->kind;
    if (kind == NV4_PRODUCT)
        return check_product(operands, sample, report);
    return kind == NV4_CONVERT ? check_quantized(operands, report) : check_measured(operands, report);
}

bool nv4_operands_verify(const nv4_operands *operands, int64_t sample, nv4_text *report)
{
    static const uint8_t clear[NV4_COUNTER_BYTES];
    bool right = check_output(operands, sample, report);
    for (const nv4_buffer *buffer = operands->buffers; buffer; buffer = buffer->next)
        if (buffer->role != NV4_ROLE_INPUT)
            right &= nv4_buffer_intact(buffer, report);
    if (operands->workspace_size >= sizeof clear)
        right &= same_bytes("the workspace's counters", operands->host.workspace, clear, sizeof clear, report);
    return right;
}
