/* Runs a template's lines. */
#include "template/engine.h"

enum { MAX_TRACE_BYTES = 1024 };

static bool run_lines(nv4_engine *engine, const nv4_line *line, const nv4_line *end);

/* Appends `text`, with each ${expression} replaced. */
static bool expand(nv4_engine *engine, nv4_span text, nv4_text *out)
{
    const char *at = text.start;
    const char *end = at + text.length;
    for (;;) {
        const char *mark = memchr(at, '$', (size_t)(end - at));
        while (mark && mark[1] != '{')
            mark = memchr(mark + 1, '$', (size_t)(end - mark - 1));
        nv4_text_append(out, at, (size_t)((mark ? mark : end) - at));
        if (!mark)
            return true;
        at = mark + 2;
        nv4_term term;
        if (!nv4_engine_evaluate(engine, &at, &term))
            return false;
        if (at >= end || *at != '}')
            return nv4_engine_expected(engine, "'}'", at);
        at++;
        nv4_term_print(&term, out);
        if (!nv4_engine_check_text(engine, out, out == engine->out ? engine->out_start : 0))
            return false;
    }
}

static bool expand_to_word(nv4_engine *engine, nv4_span text, nv4_span *word)
{
    *word = text;
    if (!memchr(text.start, '$', text.length))
        return true;
    size_t start = engine->scratch.length;
    return expand(engine, text, &engine->scratch) && nv4_engine_keep_scratch(engine, start, word);
}

/* Reads "text" up to the line's last quote, so that a ${} within it may hold words. */
static bool read_quoted(nv4_engine *engine, const char *at, nv4_span *word)
{
    const char *end = engine->line->text.start + engine->line->text.length;
    const char *close = *at == '"' ? memrchr(at, '"', (size_t)(end - at)) : at;
    if (!close || close == at)
        return nv4_engine_expected(engine, "text in quotes", at);
    return nv4_engine_expect_end(engine, nv4_skip_blanks(close + 1)) &&
           expand_to_word(engine, (nv4_span){at + 1, (size_t)(close - at - 1)}, word);
}

static bool run_text(nv4_engine *engine, const nv4_line *line)
{
    nv4_text *out = engine->out;
    size_t start = out->length;
    if (!expand(engine, line->text, out) || !nv4_engine_check_text(engine, out, engine->out_start))
        return false;
    while (out->length > start && nv4_is_blank(out->data[out->length - 1]))
        out->length--;
    bool follows_blank = start < engine->out_start + 2 || out->data[start - 2] == '\n';
    nv4_text_append(out, "\n", out->length == start && follows_blank ? 0 : 1);
    return true;
}

static bool run_let(nv4_engine *engine, const nv4_line *line)
{
    const char *at = line->text.start;
    nv4_span name = nv4_scan_name(&at);
    if (name.length == 0)
        return nv4_engine_expected(engine, "a name", at);
    bool is_function = nv4_scan_char(&at, '(');
    nv4_term term = {.text = {at, 0}, .origin = line};
    if (is_function) {
        at += strcspn(at, ")\n");
        if (!nv4_scan_char(&at, ')'))
            return nv4_engine_expected(engine, "')'", at);
    }
    if (!nv4_scan_char(&at, '='))
        return nv4_engine_expected(engine, "'='", at);
    if (!nv4_engine_evaluate(engine, &at, is_function ? NULL : &term) || !nv4_engine_expect_end(engine, at))
        return false;
    nv4_space space = is_function ? NV4_SPACE_FUNCTION : NV4_SPACE_VALUE;
    return engine->file_level ? nv4_engine_set_global(engine, space, name, term, line->path)
                              : nv4_engine_bind(engine, space, name, term);
}

static bool run_assert(nv4_engine *engine, const nv4_line *line)
{
    const char *at = line->text.start;
    int64_t holds;
    if (!nv4_engine_evaluate_number(engine, &at, &holds))
        return false;
    if (!nv4_scan_char(&at, ',') || *at != '"')
        return nv4_engine_expected(engine, "a comma and a message in quotes", at);
    nv4_span message;
    return holds ||
           (read_quoted(engine, at, &message) && nv4_engine_fail(engine, "assertion failed: %.*s", NV4_SPAN(message)));
}

static bool run_if(nv4_engine *engine, const nv4_line *line)
{
    for (; line->kind != NV4_LINE_END; line = line->close) {
        const char *at = line->text.start;
        int64_t taken = 1;
        engine->line = line;
        if (line->kind != NV4_LINE_ELSE &&
            !(nv4_engine_evaluate_number(engine, &at, &taken) && nv4_engine_expect_end(engine, at)))
            return false;
        if (taken)
            return run_lines(engine, line + 1, line->close);
    }
    return true;
}

static bool run_for(nv4_engine *engine, const nv4_line *line)
{
    const char *at = line->text.start;
    nv4_span name = nv4_scan_name(&at);
    if (name.length == 0 || !nv4_span_equal(nv4_scan_name(&at), nv4_span_of("in")))
        return nv4_engine_expected(engine, "'name in first..end'", line->text.start);
    int64_t first;
    int64_t end;
    if (!nv4_engine_evaluate_number(engine, &at, &first))
        return false;
    if (at[0] != '.' || at[1] != '.')
        return nv4_engine_expected(engine, "'..'", at);
    at += 2;
    if (!nv4_engine_evaluate_number(engine, &at, &end) || !nv4_engine_expect_end(engine, at))
        return false;

    bool file_level = engine->file_level;
    int binding_count = engine->binding_count;
    engine->file_level = false;
    for (int64_t i = first; i < end; i++) {
        if (!nv4_engine_step(engine) || !nv4_engine_bind(engine, NV4_SPACE_VALUE, name, (nv4_term){.number = i}) ||
            !run_lines(engine, line + 1, line->close))
            return false;
        nv4_engine_unbind(engine, binding_count);
    }
    engine->file_level = file_level;
    return true;
}

static bool define_macro(nv4_engine *engine, const nv4_line *line)
{
    const char *at = line->text.start;
    nv4_span name = nv4_scan_name(&at);
    if (name.length == 0 || !nv4_scan_char(&at, '('))
        return nv4_engine_expected(engine, "'name(parameters)'", line->text.start);
    const nv4_term *known = nv4_engine_find(engine, NV4_SPACE_MACRO, name, NULL);
    if (known && known->origin != line)
        return nv4_engine_fail(engine, "macro '%.*s' is already defined at %s:%d", NV4_SPAN(name), known->origin->path,
                               known->origin->number);
    return nv4_engine_set_global(engine, NV4_SPACE_MACRO, name, (nv4_term){.text = {at, 0}, .origin = line},
                                 line->path);
}

/* The first of the two stops that is outside brackets and quotes, or the end of the line. */
static const char *find_outside(const char *at, char stop, char other_stop)
{
    bool quoted = false;
    for (int depth = 0; *at != '\0' && *at != '\n'; at++) {
        if (*at == '"')
            quoted = !quoted;
        else if (quoted)
            continue;
        else if (depth == 0 && (*at == stop || *at == other_stop))
            break;
        else if (*at == '(' || *at == '[' || *at == '{')
            depth++;
        else if (*at == ')' || *at == ']' || *at == '}')
            depth--;
    }
    return at;
}

static bool push_argument(nv4_engine *engine, nv4_span text)
{
    bool quoted = text.length >= 2 && text.start[0] == '"' && text.start[text.length - 1] == '"';
    if (quoted)
        text = (nv4_span){text.start + 1, text.length - 2};
    nv4_term term = {.is_word = true};
    if (!expand_to_word(engine, text, &term.text))
        return false;
    bool negative = term.text.start[0] == '-';
    const char *at = term.text.start + negative;
    int64_t number;
    if (!quoted && nv4_scan_integer(&at, &number) && at == term.text.start + term.text.length) {
        term.is_word = false;
        term.number = negative ? -number : number;
    }
    return nv4_engine_push_argument(engine, term);
}

static bool push_arguments(nv4_engine *engine, const char *at)
{
    for (bool more = !nv4_scan_char(&at, ')'); more;) {
        const char *start = at;
        at = find_outside(start, ',', ')');
        nv4_span text = nv4_span_trim(start, at);
        more = nv4_scan_char(&at, ',');
        if (!more && !nv4_scan_char(&at, ')'))
            return nv4_engine_expected(engine, "')'", at);
        if (!push_argument(engine, text))
            return false;
    }
    return nv4_engine_expect_end(engine, at);
}

/* Adds the current call or include to the error. Runaway recursion keeps only its innermost calls. */
static bool trace(const nv4_line *line, const char *how, nv4_span name)
{
    if (strlen(nvfp4_last_error()) < MAX_TRACE_BYTES)
        nv4_set_error("%s\n  in %.*s, %s from %s:%d", nvfp4_last_error(), NV4_SPAN(name), how, line->path,
                      line->number);
    return false;
}

static bool run_call(nv4_engine *engine, const nv4_line *line)
{
    const char *at = find_outside(line->text.start, '(', '(');
    nv4_span name = nv4_span_trim(line->text.start, at);
    if (!nv4_scan_char(&at, '('))
        return nv4_engine_fail(engine, "unknown directive '#%.*s'", NV4_SPAN(line->text));
    int first = engine->argument_count;
    if (!expand_to_word(engine, name, &name) || !push_arguments(engine, at))
        return false;
    const nv4_term *macro = nv4_engine_find(engine, NV4_SPACE_MACRO, name, NULL);
    if (!macro)
        return nv4_engine_fail(engine, "unknown macro '%.*s'", NV4_SPAN(name));

    int frame = engine->frame;
    bool file_level = engine->file_level;
    engine->frame = engine->binding_count;
    engine->file_level = false;
    at = macro->text.start;
    if (!nv4_engine_bind_parameters(engine, name, &at, first) || !nv4_engine_expect_end(engine, at))
        return false;
    if (!run_lines(engine, macro->origin + 1, macro->origin->close))
        return trace(line, "called", name);
    nv4_engine_unbind(engine, engine->frame);
    engine->frame = frame;
    engine->file_level = file_level;
    return true;
}

/* The line after this one, or after its whole block. */
static const nv4_line *next_line(const nv4_line *line)
{
    while (line->close)
        line = line->close;
    return line + 1;
}

static bool run_file(nv4_engine *engine, const nv4_file *file)
{
    const nv4_line *lines;
    int count;
    if (!nv4_engine_set_global(engine, NV4_SPACE_FILE, nv4_span_of(file->path), (nv4_term){.number = 0}, NULL) ||
        !nv4_engine_read_source(engine, file, &lines, &count))
        return false;
    /* Macros outside any block may be called from above their definition. */
    for (const nv4_line *line = lines; line < lines + count; line = next_line(line)) {
        engine->line = line;
        if (line->kind == NV4_LINE_MACRO && !define_macro(engine, line))
            return false;
    }
    int frame = engine->frame;
    bool file_level = engine->file_level;
    engine->frame = engine->binding_count;
    engine->file_level = true;
    bool done = run_lines(engine, lines, lines + count);
    engine->frame = frame;
    engine->file_level = file_level;
    return done;
}

static bool include(nv4_engine *engine, nv4_span path)
{
    const nv4_line *line = engine->line;
    if (nv4_engine_find(engine, NV4_SPACE_FILE, path, NULL))
        return true;
    for (const nv4_file *file = engine->files; file->path; file++)
        if (nv4_span_equal(path, nv4_span_of(file->path)))
            return run_file(engine, file) || (line && trace(line, "included", path));
    return nv4_engine_fail(engine, "there is no template '%.*s'", NV4_SPAN(path));
}

static bool run_line(nv4_engine *engine, const nv4_line *line)
{
    nv4_span path;
    switch (line->kind) {
    case NV4_LINE_INCLUDE:
        return read_quoted(engine, line->text.start, &path) && include(engine, path);
    case NV4_LINE_PARAM:
        return nv4_engine_declare(engine);
    case NV4_LINE_LET:
        return run_let(engine, line);
    case NV4_LINE_IF:
        return run_if(engine, line);
    case NV4_LINE_FOR:
        return run_for(engine, line);
    case NV4_LINE_MACRO:
        return define_macro(engine, line);
    case NV4_LINE_ASSERT:
        return run_assert(engine, line);
    case NV4_LINE_CALL:
        return run_call(engine, line);
    default:
        return run_text(engine, line);
    }
}

static bool run_lines(nv4_engine *engine, const nv4_line *line, const nv4_line *end)
{
    if (!nv4_engine_descend(engine))
        return false;
    for (; line < end; line = next_line(line)) {
        engine->line = line;
        if (!nv4_engine_step(engine) || !run_line(engine, line))
            return false;
    }
    engine->depth--;
    return true;
}

nvfp4_status nv4_template_render(const nv4_file *files, const char *path, const nv4_values *values, nv4_text *out)
{
    if (values->overflowed)
        return nv4_fail(NVFP4_ERROR_INTERNAL, "%s was given more than %d values", path, NV4_MAX_VALUES);
    nv4_engine engine = {.files = files, .given = values, .out = out, .out_start = out->length};
    if (!nv4_engine_offer_ambient(&engine) || !include(&engine, nv4_span_of(path)) ||
        !nv4_engine_check_all_declared(&engine, path))
        out->length = engine.out_start;
    nv4_engine_free(&engine);
    nv4_text_append(out, "", 0);
    return engine.status != NVFP4_OK ? engine.status : nv4_text_status(out);
}
