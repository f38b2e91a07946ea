/* The operators and built-in functions of template expressions. */
#include "base/arith.h"
#include "template/engine.h"

#include <inttypes.h>

enum { MAX_LIST = 4096 };

bool nv4_engine_need_number(nv4_engine *engine, const nv4_term *term)
{
    return !term->is_word ||
           nv4_engine_fail(engine, "expected a number, and got the word '%.*s'", NV4_SPAN(term->text));
}

void nv4_term_print(const nv4_term *term, nv4_text *text)
{
    if (term->text.start)
        nv4_text_append(text, term->text.start, term->text.length);
    else
        nv4_text_printf(text, "%" PRId64, term->number);
}

static bool equal(const nv4_term *a, const nv4_term *b)
{
    return a->is_word == b->is_word && (a->is_word ? nv4_span_equal(a->text, b->text) : a->number == b->number);
}

/* Returns NULL, or what went wrong. */
static const char *calculate(int operation, int64_t a, int64_t b, int64_t *result)
{
    switch (operation) {
    case '+':
        return __builtin_add_overflow(a, b, result) ? "overflow" : NULL;
    case '-':
        return __builtin_sub_overflow(a, b, result) ? "overflow" : NULL;
    case '*':
        return __builtin_mul_overflow(a, b, result) ? "overflow" : NULL;
    case '/':
    case '%':
        if (b == 0)
            return "division by zero";
        if (a == INT64_MIN && b == -1)
            return "overflow";
        *result = operation == '/' ? a / b : a % b;
        return NULL;
    case NV4_OPERATOR('<', '<'):
    case NV4_OPERATOR('>', '>'):
        if (b < 0 || b > 63)
            return "a shift outside 0..63";
        *result = operation == NV4_OPERATOR('>', '>') ? a >> b : (int64_t)((uint64_t)a << b);
        return operation == NV4_OPERATOR('<', '<') && *result >> b != a ? "overflow" : NULL;
    case '&':
        *result = a & b;
        return NULL;
    case '|':
        *result = a | b;
        return NULL;
    case '^':
        *result = a ^ b;
        return NULL;
    case '<':
        *result = a < b;
        return NULL;
    case '>':
        *result = a > b;
        return NULL;
    case NV4_OPERATOR('<', '='):
        *result = a <= b;
        return NULL;
    default:
        *result = a >= b;
        return NULL;
    }
}

bool nv4_engine_apply(nv4_engine *engine, int operation, nv4_term *left, const nv4_term *right)
{
    int64_t result = 0;
    if (operation == NV4_OPERATOR('=', '=') || operation == NV4_OPERATOR('!', '=')) {
        if (!nv4_engine_check_word(engine, left, right) || !nv4_engine_check_word(engine, right, left))
            return false;
        result = equal(left, right) == (operation == NV4_OPERATOR('=', '='));
    } else {
        if (!nv4_engine_need_number(engine, left) || !nv4_engine_need_number(engine, right))
            return false;
        const char *fault = calculate(operation, left->number, right->number, &result);
        if (fault) {
            char spelling[] = {(char)(operation & 0xFF), (char)(operation >> 8), '\0'};
            return nv4_engine_fail(engine, "%s in %" PRId64 " %s %" PRId64, fault, left->number, spelling,
                                   right->number);
        }
    }
    *left = (nv4_term){.number = result};
    return true;
}

typedef struct call {
    nv4_engine *engine;
    const nv4_term *arguments;
    int count;
    nv4_term *result;
} call;

static bool builtin_min(const call *c)
{
    c->result->number = nv4_min(c->arguments[0].number, c->arguments[1].number);
    return true;
}

static bool builtin_max(const call *c)
{
    c->result->number = nv4_max(c->arguments[0].number, c->arguments[1].number);
    return true;
}

static bool builtin_log2(const call *c)
{
    int64_t x = c->arguments[0].number;
    if (x < 1)
        return nv4_engine_fail(c->engine, "log2(%" PRId64 ") needs a positive number", x);
    c->result->number = 63 - __builtin_clzll((uint64_t)x);
    return true;
}

static bool builtin_ceil_div(const call *c)
{
    int64_t a = c->arguments[0].number;
    int64_t b = c->arguments[1].number;
    if (b < 1)
        return nv4_engine_fail(c->engine, "%s: %" PRId64 " by %" PRId64,
                               b == 0 ? "division by zero" : "a negative divisor", a, b);
    c->result->number = a / b + (a % b > 0);
    return true;
}

static bool builtin_round_up(const call *c)
{
    return builtin_ceil_div(c) && nv4_engine_apply(c->engine, '*', c->result, &c->arguments[1]);
}

static bool builtin_hex(const call *c)
{
    int64_t x = c->arguments[0].number;
    if (x < INT32_MIN || x > UINT32_MAX)
        return nv4_engine_fail(c->engine, "overflow in hex(%" PRId64 "), which takes 32 bits", x);
    size_t start = c->engine->scratch.length;
    nv4_text_printf(&c->engine->scratch, "%08" PRIX32, (uint32_t)x);
    c->result->is_word = true;
    return nv4_engine_keep_scratch(c->engine, start, &c->result->text);
}

static bool builtin_list(const call *c)
{
    nv4_text *scratch = &c->engine->scratch;
    size_t start = scratch->length;
    int64_t count = c->arguments[2].number;
    if (count < 0 || count > MAX_LIST)
        return nv4_engine_fail(c->engine, "list takes a count from 0 to %d, not %" PRId64, MAX_LIST, count);
    for (int64_t i = 0; i < count; i++) {
        nv4_term index = {.number = i};
        if (!nv4_engine_apply(c->engine, '+', &index, &c->arguments[1]) ||
            !nv4_engine_check_text(c->engine, scratch, 0))
            return false;
        nv4_text_append(scratch, ", ", i > 0 ? 2 : 0);
        nv4_term_print(&c->arguments[0], scratch);
        nv4_term_print(&index, scratch);
    }
    c->result->is_word = true;
    return nv4_engine_keep_scratch(c->engine, start, &c->result->text);
}

static const struct builtin {
    const char *name;
    bool (*function)(const call *c);
    int count;
    int first_number; /* the arguments before it may be words */
} builtins[] = {
    {"min", builtin_min, 2, 0},
    {"max", builtin_max, 2, 0},
    {"log2", builtin_log2, 1, 0},
    {"ceil_div", builtin_ceil_div, 2, 0},
    {"round_up", builtin_round_up, 2, 0},
    {"hex", builtin_hex, 1, 0},
    {"list", builtin_list, 3, .first_number = 1},
};

bool nv4_engine_call_builtin(nv4_engine *engine, nv4_span name, const nv4_term *arguments, int count, nv4_term *result)
{
    for (const struct builtin *builtin = builtins; builtin < builtins + NV4_COUNT(builtins); builtin++) {
        if (!nv4_span_equal(name, nv4_span_of(builtin->name)))
            continue;
        if (count != builtin->count)
            return nv4_engine_fail(engine, "'%s' takes %d arguments, and was given %d", builtin->name, builtin->count,
                                   count);
        for (int i = builtin->first_number; i < count; i++)
            if (!nv4_engine_need_number(engine, &arguments[i]))
                return false;
        *result = (nv4_term){.number = 0};
        return builtin->function(&(call){engine, arguments, count, result});
    }
    return nv4_engine_fail(engine, "unknown function '%.*s'", NV4_SPAN(name));
}
