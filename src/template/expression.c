/* Evaluates template expressions straight from their text. Where `live` is false, as on the side of
 * && or ?: that is not taken, the text is only parsed, and its value is 0. */
#include "base/arith.h"
#include "template/engine.h"

#include <errno.h>
#include <stdlib.h>

static bool conditional(nv4_engine *engine, const char **at, bool live, nv4_term *result);

bool nv4_scan_integer(const char **at, int64_t *value)
{
    const char *start = *at;
    /* C would read a leading 0 as octal. */
    if (!nv4_is_digit(start[0]) || (start[0] == '0' && nv4_is_digit(start[1])))
        return false;
    char *end;
    errno = 0;
    *value = strtoll(start, &end, start[1] == 'x' || start[1] == 'X' ? 16 : 10);
    if (errno != 0 || nv4_is_name_part(*end))
        return false;
    *at = end;
    return true;
}

static bool call_function(nv4_engine *engine, nv4_span name, int first, nv4_term *result)
{
    bool is_local = false;
    const nv4_term *function = nv4_engine_find(engine, NV4_SPACE_FUNCTION, name, &is_local);
    if (!function) {
        int count = engine->argument_count - first;
        engine->argument_count = first;
        return nv4_engine_call_builtin(engine, name, engine->arguments + first, count, result);
    }
    const char *body = function->text.start;
    int frame = engine->frame;
    int binding_count = engine->binding_count;
    if (!is_local)
        engine->frame = binding_count;
    if (!nv4_engine_step(engine) || !nv4_engine_bind_parameters(engine, name, &body, first))
        return false;
    body = nv4_skip_blanks(body + 1); /* the "=", which #let has checked */
    if (!conditional(engine, &body, true, result))
        return false;
    nv4_engine_unbind(engine, binding_count);
    engine->frame = frame;
    return true;
}

static bool name_or_call(nv4_engine *engine, const char **at, bool live, nv4_term *result)
{
    nv4_span name = nv4_scan_name(at);
    if (name.length == 0)
        return nv4_engine_expected(engine, "a value", *at);
    if (!nv4_scan_char(at, '(')) {
        const nv4_term *term = live ? nv4_engine_find(engine, NV4_SPACE_VALUE, name, NULL) : result;
        if (!term)
            return nv4_engine_fail(engine, "unknown name '%.*s'", NV4_SPAN(name));
        *result = *term;
        return true;
    }
    int first = engine->argument_count;
    for (int count = 0; !nv4_scan_char(at, ')'); count++) {
        if (count > 0 && !nv4_scan_char(at, ','))
            return nv4_engine_expected(engine, "',' or ')'", *at);
        if (!conditional(engine, at, live, result) || (live && !nv4_engine_push_argument(engine, *result)))
            return false;
    }
    return !live || call_function(engine, name, first, result);
}

static bool primary(nv4_engine *engine, const char **at, bool live, nv4_term *result)
{
    *result = (nv4_term){.number = 0};
    if (nv4_is_digit(**at)) {
        if (!nv4_scan_integer(at, &result->number))
            return nv4_engine_expected(engine, "a decimal or 0x number that does not overflow 64 bits", *at);
        *at = nv4_skip_blanks(*at);
        return true;
    }
    if (**at == '"') {
        nv4_span word = {*at + 1, strcspn(*at + 1, "\"\n")};
        *at = word.start + word.length;
        if (live)
            *result = (nv4_term){.is_word = true, .text = word};
        return nv4_scan_char(at, '"') || nv4_engine_expected(engine, "a closing quote", *at);
    }
    if (nv4_scan_char(at, '('))
        return conditional(engine, at, live, result) &&
               (nv4_scan_char(at, ')') || nv4_engine_expected(engine, "')'", *at));
    return name_or_call(engine, at, live, result);
}

static bool unary(nv4_engine *engine, const char **at, bool live, nv4_term *result)
{
    char sign = **at;
    if (sign != '-' && sign != '+' && sign != '!' && sign != '~')
        return primary(engine, at, live, result);
    *at = nv4_skip_blanks(*at + 1);
    nv4_term operand;
    if (!nv4_engine_descend(engine) || !unary(engine, at, live, &operand) || !nv4_engine_need_number(engine, &operand))
        return false;
    engine->depth--;
    *result = (nv4_term){.number = 0};
    if (sign == '-' || sign == '+')
        return nv4_engine_apply(engine, sign, result, &operand);
    result->number = sign == '!' ? !operand.number : ~operand.number;
    return true;
}

/* The precedence of the binary operator at `at`, or 0 if there is none. */
static int peek_operator(const char *at, int *operation)
{
    /* The longer spellings come first. */
    static const struct {
        char spelling[3];
        int precedence;
    } operators[] = {{"||", 1}, {"&&", 2}, {"==", 6}, {"!=", 6}, {"<=", 7}, {">=", 7}, {"<<", 8}, {">>", 8}, {"|", 3},
                     {"^", 4},  {"&", 5},  {"<", 7},  {">", 7},  {"+", 9},  {"-", 9},  {"*", 10}, {"/", 10}, {"%", 10}};
    for (int i = 0; i < NV4_COUNT(operators); i++) {
        const char *spelling = operators[i].spelling;
        *operation = NV4_OPERATOR(spelling[0], spelling[1]);
        if (at[0] == spelling[0] && (!spelling[1] || at[1] == spelling[1]))
            return operators[i].precedence;
    }
    return 0;
}

static bool binary(nv4_engine *engine, const char **at, bool live, int lowest, nv4_term *result)
{
    if (!unary(engine, at, live, result))
        return false;
    for (;;) {
        int operation;
        int precedence = peek_operator(*at, &operation);
        if (precedence < lowest)
            return true;
        *at = nv4_skip_blanks(*at + (operation > 0xFF ? 2 : 1));
        bool logical = precedence <= 2;
        if (logical && !nv4_engine_need_number(engine, result))
            return false;
        bool decided = logical && (result->number != 0) == (operation == NV4_OPERATOR('|', '|'));
        nv4_term right;
        if (!binary(engine, at, live && !decided, precedence + 1, &right))
            return false;
        if (logical) {
            if (!nv4_engine_need_number(engine, &right))
                return false;
            *result = (nv4_term){.number = (decided ? result->number : right.number) != 0};
        } else if (live && !nv4_engine_apply(engine, operation, result, &right)) {
            return false;
        }
    }
}

static bool conditional(nv4_engine *engine, const char **at, bool live, nv4_term *result)
{
    if (!nv4_engine_descend(engine) || !binary(engine, at, live, 1, result))
        return false;
    if (nv4_scan_char(at, '?')) {
        bool yes = result->number != 0;
        nv4_term unused;
        if (!nv4_engine_need_number(engine, result) || !conditional(engine, at, live && yes, yes ? result : &unused))
            return false;
        if (!nv4_scan_char(at, ':'))
            return nv4_engine_expected(engine, "':'", *at);
        if (!conditional(engine, at, live && !yes, yes ? &unused : result))
            return false;
    }
    engine->depth--;
    return true;
}

bool nv4_engine_evaluate(nv4_engine *engine, const char **at, nv4_term *result)
{
    *at = nv4_skip_blanks(*at);
    return conditional(engine, at, result != NULL, result ? result : &(nv4_term){.number = 0});
}

bool nv4_engine_evaluate_number(nv4_engine *engine, const char **at, int64_t *result)
{
    nv4_term term;
    if (!nv4_engine_evaluate(engine, at, &term) || !nv4_engine_need_number(engine, &term))
        return false;
    *result = term.number;
    return true;
}
