/* Holds the values from C to what a template declares: `#param rows, k` and `#param type: fp16 | bf16`. */
#include "template/engine.h"

static bool set_from_c(nv4_engine *engine, const nv4_value *value)
{
    nv4_term term = {.number = value->number};
    if (value->word)
        term = (nv4_term){.is_word = true, .text = nv4_span_of(value->word), .origin = engine->line};
    return nv4_engine_set_global(engine, NV4_SPACE_VALUE, nv4_span_of(value->name), term, NULL);
}

bool nv4_engine_offer_ambient(nv4_engine *engine)
{
    for (int i = 0; i < engine->given->count; i++)
        if (engine->given->items[i].is_ambient && !set_from_c(engine, &engine->given->items[i]))
            return false;
    return true;
}

/* Whether a later expression of the file names it, on a branch that is taken or not. */
static bool is_used(const nv4_line *line, nv4_span name)
{
    while ((++line)->path) {
        bool is_text = line->kind == NV4_LINE_TEXT || line->kind == NV4_LINE_CALL, in_expression = !is_text;
        for (const char *at = line->text.start, *end = at + line->text.length; at < end;) {
            if (is_text && (*at == '$' || *at == '}'))
                in_expression = *at == '$';
            if (at[0] == '#' && at[1] == '#')
                break;
            if (!in_expression || nv4_is_digit(*at) || !nv4_is_name_part(*at))
                at++;
            else if (nv4_span_equal(nv4_scan_name(&at), name))
                return true;
        }
    }
    return false;
}

bool nv4_engine_check_word(nv4_engine *engine, const nv4_term *declared, const nv4_term *other)
{
    if (!declared->is_word || !declared->origin || !other->is_word || other->origin)
        return true;
    nv4_span declaration = declared->origin->text;
    const char *at = strchr(declaration.start, ':');
    while (nv4_scan_char(&at, ':') || nv4_scan_char(&at, '|'))
        if (nv4_span_equal(nv4_scan_name(&at), other->text))
            return true;
    return nv4_engine_fail(engine, "unknown word '%.*s' for %.*s", NV4_SPAN(other->text),
                           (int)(nv4_span_trim(declaration.start, at).length), declaration.start);
}

static bool declare(nv4_engine *engine, nv4_span name, bool is_word)
{
    const nv4_values *given = engine->given;
    int index = 0;
    while (index < given->count && !nv4_span_equal(name, nv4_span_of(given->items[index].name)))
        index++;
    if (index == given->count)
        return nv4_engine_fail(engine, "the parameter '%.*s' was not given", NV4_SPAN(name));
    const nv4_value *value = &given->items[index];
    if (is_word != (value->word != NULL))
        return nv4_engine_fail(engine, "the parameter '%s' must be a %s", value->name, is_word ? "word" : "number");
    if (!is_used(engine->line, name))
        return nv4_engine_fail(engine, "the parameter '%s' is not used in this file", value->name);
    engine->is_declared[index] = true;
    const nv4_term words = {.is_word = true, .origin = engine->line};
    return (!is_word || nv4_engine_check_word(engine, &words, &(nv4_term){true, 0, nv4_span_of(value->word), NULL})) &&
           set_from_c(engine, value);
}

bool nv4_engine_declare(nv4_engine *engine)
{
    const char *at = engine->line->text.start;
    for (;;) {
        nv4_span name = nv4_scan_name(&at);
        if (name.length == 0)
            return nv4_engine_expected(engine, "a name", at);
        if (!declare(engine, name, *at == ':'))
            return false;
        if (!nv4_scan_char(&at, ','))
            break;
    }
    while (nv4_scan_char(&at, ':') || nv4_scan_char(&at, '|'))
        nv4_scan_name(&at);
    return nv4_engine_expect_end(engine, at);
}

bool nv4_engine_check_all_declared(nv4_engine *engine, const char *path)
{
    engine->line = NULL;
    for (int i = 0; i < engine->given->count; i++)
        if (!engine->is_declared[i] && !engine->given->items[i].is_ambient)
            return nv4_engine_fail(engine, "%s:1: no #param declares '%s', which was given", path,
                                   engine->given->items[i].name);
    return true;
}
