/* A problem's text form. docs/problems.md describes it. */
#include "base/arith.h"
#include "problem/keys.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_QUOTED = 64, GROUP_KEYS = 3 };

typedef struct piece {
    const char *start, *end;
} piece;

/* For "%.*s". */
#define QUOTED(p) (int)nv4_min((p).end - (p).start, MAX_QUOTED), (p).start

/* In text, the output's type follows a 16-bit input's. */
static nvfp4_type default_output_type(const nvfp4_problem *problem)
{
    return problem->input_type == NVFP4_TYPE_FP4 ? NVFP4_TYPE_FP16 : problem->input_type;
}

/* 0 for m, 1 for n and 2 for k. */
static size_t group_column(const nv4_key *key)
{
    return (key->offset - offsetof(nvfp4_problem, groups)) / sizeof(int32_t);
}

static piece trimmed(const char *start, const char *end)
{
    static const char spaces[] = " \t\r\n\f\v";
    while (start < end && strchr(spaces, *start))
        start++;
    while (start < end && strchr(spaces, end[-1]))
        end--;
    return (piece){start, end};
}

/* Takes the part before the separator off `rest`. False if there is no separator, and it took it all. */
static bool split(piece *rest, const char *separator, piece *first)
{
    size_t length = strlen(separator);
    const char *at = memmem(rest->start, (size_t)(rest->end - rest->start), separator, length);
    *first = trimmed(rest->start, at ? at : rest->end);
    *rest = trimmed(at ? at + length : rest->end, rest->end);
    return at != NULL;
}

/* Ignores case by ASCII's rule, as some locales have another for "I". */
static bool spells(piece text, const char *word)
{
    for (const char *at = text.start; at < text.end; at++, word++)
        if (*word != (*at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at))
            return false;
    return *word == '\0';
}

static nvfp4_status read_number(const nv4_key *key, piece text, int64_t *number)
{
    bool negative = text.start < text.end && *text.start == '-';
    const char *digits = text.start + negative;
    if (digits == text.end || digits + strspn(digits, "0123456789") < text.end)
        return nv4_refuse("%s=%.*s is not a whole number in decimal digits", key->name, QUOTED(text));
    for (*number = 0; digits < text.end; digits++)
        if (__builtin_mul_overflow(*number, 10, number) || __builtin_add_overflow(*number, *digits - '0', number))
            return nv4_refuse("%s=%.*s overflows 64 bits; the limit is %" PRId64, key->name, QUOTED(text),
                              nv4_max(key->most, 1));
    *number = negative ? -*number : *number;
    return nv4_key_check(key, *number);
}

static nvfp4_status read_list(const nv4_key *key, piece text, int64_t *numbers, int capacity, int *count)
{
    *count = 0;
    for (bool more = true; more; ++*count) {
        if (*count == capacity)
            return nv4_fail(NVFP4_ERROR_UNSUPPORTED, "%s has more values than the limit of %d", key->name, capacity);
        piece item;
        more = split(&text, "+", &item);
        NV4_TRY(read_number(key, item, &numbers[*count]));
    }
    return NVFP4_OK;
}

static nvfp4_status read_tokens(const nv4_key *key, piece text, nvfp4_problem *problem)
{
    piece first;
    if (!split(&text, "..", &first))
        return read_number(key, first, &problem->tokens);
    NV4_TRY(read_number(key, first, &problem->min_tokens));
    NV4_TRY(read_number(key, text, &problem->tokens));
    /* Every plan runs 0 tokens, so a range from 0 is the range from 1. */
    if (problem->min_tokens == 0)
        problem->min_tokens = nv4_min(problem->tokens, 1);
    return NVFP4_OK;
}

static nvfp4_status read_scalar(const nv4_key *key, piece text, int64_t *value)
{
    if (key->word) {
        for (*value = 0; key->word(*value); ++*value)
            if (spells(text, key->word(*value)))
                return nv4_key_check(key, *value);
        return nv4_key_refuse_word(key, text.start, (int)nv4_min(text.end - text.start, MAX_QUOTED));
    }
    *value = NVFP4_PACKED;
    return key->kind == NV4_KEY_STRIDE && spells(text, "packed") ? NVFP4_OK : read_number(key, text, value);
}

typedef struct parser {
    nvfp4_problem problem;
    bool given[NV4_MAX_KEYS];
    int64_t lists[GROUP_KEYS][NVFP4_MAX_GROUPS];
    int list_lengths[GROUP_KEYS];
} parser;

static nvfp4_status read_value(parser *p, const nv4_key *key, piece text)
{
    int64_t value;
    switch (key->kind) {
    case NV4_KEY_TOKENS:
        return read_tokens(key, text, &p->problem);
    case NV4_KEY_GROUPS:
        return read_list(key, text, p->lists[group_column(key)], NVFP4_MAX_GROUPS, &p->list_lengths[group_column(key)]);
    case NV4_KEY_SEGMENTS:
        return read_list(key, text, p->problem.segment_widths, NVFP4_MAX_SEGMENTS, &p->problem.segment_count);
    default:
        NV4_TRY(read_scalar(key, text, &value));
        nv4_key_set(key, &p->problem, value);
        return NVFP4_OK;
    }
}

/* Ends the error with a list of the operation's keys. */
static nvfp4_status list_keys(nv4_op op, bool only_required)
{
    nv4_set_error("%s; %s %s:", nvfp4_last_error(), nv4_op_name(op), only_required ? "needs" : "takes");
    for (const nv4_key *key = nv4_keys; key->name; key++)
        if (nv4_key_applies(key, op) && (key->required || !only_required))
            nv4_set_error("%s %s", nvfp4_last_error(), key->name);
    return NVFP4_ERROR_INVALID_ARGUMENT;
}

static nvfp4_status read_pair(parser *p, piece pair)
{
    piece name;
    if (!split(&pair, "=", &name)) {
        nv4_set_error("expected key=value, and got '%.*s'", QUOTED(name));
        return list_keys(p->problem.op, false);
    }
    for (const nv4_key *key = nv4_keys; key->name; key++) {
        if (!nv4_key_applies(key, p->problem.op) || !spells(name, key->name))
            continue;
        if (p->given[key - nv4_keys])
            return nv4_refuse("%s is given twice; give each key once", key->name);
        p->given[key - nv4_keys] = true;
        return read_value(p, key, pair);
    }
    nv4_set_error("unknown key '%.*s'", QUOTED(name));
    return list_keys(p->problem.op, false);
}

static nvfp4_status read_op(piece name, nvfp4_problem *problem)
{
    for (int op = 0; op < NV4_OP_COUNT; op++)
        if (spells(name, nv4_op_name((nv4_op)op))) {
            nv4_problem_init(problem, (nv4_op)op);
            return NVFP4_OK;
        }
    nv4_set_error("unknown operation '%.*s'; a problem is written as gemv:m=7168,k=16384, with one of:", QUOTED(name));
    for (int op = 0; op < NV4_OP_COUNT; op++)
        nv4_set_error("%s %s", nvfp4_last_error(), nv4_op_name((nv4_op)op));
    return NVFP4_ERROR_INVALID_ARGUMENT;
}

static nvfp4_status store_groups(parser *p)
{
    const int *lengths = p->list_lengths;
    int64_t count = nv4_max(lengths[0], nv4_max(lengths[1], lengths[2]));
    for (int column = 0; column < GROUP_KEYS; column++) {
        if (lengths[column] != 1 && lengths[column] != count)
            return nv4_refuse("m, n and k have %d, %d and %d values; each needs one for every group, or one for all",
                              lengths[0], lengths[1], lengths[2]);
        for (int i = lengths[column]; i < count; i++)
            p->lists[column][i] = p->lists[column][0];
    }
    return nv4_problem_set_groups(&p->problem, count, p->lists[0], p->lists[1], p->lists[2]);
}

nvfp4_status nv4_problem_parse(const char *text, nvfp4_problem *problem)
{
    parser p = {.given = {false}};
    piece rest = {text, text + strlen(text)};
    piece part;
    split(&rest, ":", &part);
    NV4_TRY(read_op(part, &p.problem));
    for (bool more = rest.start < rest.end; more;) {
        more = split(&rest, ",", &part);
        NV4_TRY(read_pair(&p, part));
    }
    for (const nv4_key *key = nv4_keys; key->name; key++) {
        if (!nv4_key_applies(key, p.problem.op) || p.given[key - nv4_keys])
            continue;
        if (key->required) {
            nv4_set_error("%s is missing", key->name);
            return list_keys(p.problem.op, true);
        }
        if (key->offset == offsetof(nvfp4_problem, output_type))
            p.problem.output_type = default_output_type(&p.problem);
    }
    if (p.problem.op == NV4_OP_GROUPED)
        NV4_TRY(store_groups(&p));
    NV4_TRY(nv4_problem_finish(&p.problem));
    memcpy(problem, &p.problem, sizeof *problem);
    return NVFP4_OK;
}

static void write_list(const int64_t *numbers, int count, nv4_text *text)
{
    for (int i = 0; i < count; i++)
        nv4_text_printf(text, "%s%" PRId64, i > 0 ? "+" : "", numbers[i]);
}

/* m is always written out, as it gives the number of groups. */
static void write_groups(const nvfp4_problem *problem, size_t column, nv4_text *text)
{
    int64_t numbers[NVFP4_MAX_GROUPS];
    int count = 0;
    for (int i = 0; i < problem->group_count; i++) {
        nv4_group_shape shape = problem->groups[i];
        numbers[i] = (const int32_t[]){shape.tokens, shape.rows, shape.k}[column];
        if (i == 0)
            count = 1;
        else if (column == 0 || numbers[i] != numbers[0])
            count = problem->group_count;
    }
    write_list(numbers, count, text);
}

static void write_value(const nvfp4_problem *problem, const nv4_key *key, nv4_text *text)
{
    if (key->kind == NV4_KEY_GROUPS)
        write_groups(problem, group_column(key), text);
    else if (key->kind == NV4_KEY_SEGMENTS)
        write_list(problem->segment_widths, problem->segment_count, text);
    else if (key->word)
        nv4_text_printf(text, "%s", key->word(nv4_key_get(key, problem)));
    else if (key->kind == NV4_KEY_TOKENS && problem->min_tokens != problem->tokens)
        nv4_text_printf(text, "%" PRId64 "..%" PRId64, problem->min_tokens, problem->tokens);
    else
        nv4_text_printf(text, "%" PRId64, nv4_key_get(key, problem));
}

void nv4_problem_format(const nvfp4_problem *problem, nv4_text *text)
{
    nvfp4_problem defaults;
    nv4_problem_init(&defaults, problem->op);
    defaults.output_type = default_output_type(problem);
    defaults.segment_count = 1;
    if (problem->op == NV4_OP_GEMV)
        defaults.batches = 0; /* its l is always written */

    nv4_text_printf(text, "%s", nv4_op_name(problem->op));
    char separator = ':';
    for (const nv4_key *key = nv4_keys; key->name; key++) {
        if (!nv4_key_applies(key, problem->op) ||
            (!key->required && nv4_key_get(key, problem) == nv4_key_get(key, &defaults)))
            continue;
        nv4_text_printf(text, "%c%s=", separator, key->name);
        write_value(problem, key, text);
        separator = ',';
    }
}
