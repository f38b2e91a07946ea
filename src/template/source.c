/* Splits a template into lines, and matches its blocks. */
#include "base/arith.h"
#include "template/engine.h"

enum { MAX_OPEN_BLOCKS = 64 };

typedef struct open_blocks {
    nv4_line *lines[MAX_OPEN_BLOCKS];
    int count;
} open_blocks;

static const char *const keywords[] = {
    [NV4_LINE_INCLUDE] = "include", [NV4_LINE_LET] = "let",     [NV4_LINE_IF] = "if",       [NV4_LINE_ELIF] = "elif",
    [NV4_LINE_ELSE] = "else",       [NV4_LINE_FOR] = "for",     [NV4_LINE_MACRO] = "macro", [NV4_LINE_END] = "end",
    [NV4_LINE_ASSERT] = "assert",   [NV4_LINE_PARAM] = "param",
};

/* Takes one line of the file, without the blanks at its end. */
static nv4_span take_line(const char **at, int *number)
{
    const char *start = *at;
    const char *end = strchrnul(start, '\n');
    *at = *end ? end + 1 : end;
    ++*number;
    while (end > start && nv4_is_blank(end[-1]))
        end--;
    return (nv4_span){start, (size_t)(end - start)};
}

static bool continues(nv4_span text)
{
    return text.length > 0 && text.start[text.length - 1] == '\\';
}

static bool join_lines(nv4_engine *engine, const char **at, int *number, nv4_span *text)
{
    size_t start = engine->scratch.length;
    nv4_span part = *text;
    while (continues(part)) {
        part = nv4_span_trim(part.start, part.start + part.length - 1);
        nv4_text_append(&engine->scratch, part.start, part.length);
        nv4_text_append(&engine->scratch, " ", 1);
        part = take_line(at, number);
    }
    part = nv4_span_trim(part.start, part.start + part.length);
    nv4_text_append(&engine->scratch, part.start, part.length);
    return nv4_engine_keep_scratch(engine, start, text);
}

static void classify_directive(nv4_line *line)
{
    const char *end = line->text.start + line->text.length;
    const char *start = nv4_skip_blanks(line->text.start) + 1;
    const char *rest = start;
    nv4_span word = nv4_scan_name(&rest);
    line->kind = NV4_LINE_CALL;
    for (int kind = NV4_LINE_INCLUDE; kind < NV4_COUNT(keywords); kind++)
        if (*word.start == *keywords[kind] && nv4_span_equal(word, nv4_span_of(keywords[kind]))) {
            line->kind = (nv4_line_kind)kind;
            start = word.start + word.length;
            break;
        }
    line->text = nv4_span_trim(start, end);
}

static bool match_block(nv4_engine *engine, nv4_line *line, open_blocks *open)
{
    bool branches = line->kind == NV4_LINE_ELIF || line->kind == NV4_LINE_ELSE;
    if (branches || line->kind == NV4_LINE_END) {
        if (open->count == 0)
            return nv4_engine_fail(engine, "#%s has no block to close", keywords[line->kind]);
        nv4_line *opener = open->lines[--open->count];
        if (branches && opener->kind != NV4_LINE_IF && opener->kind != NV4_LINE_ELIF)
            return nv4_engine_fail(engine, "#%s cannot follow the #%s of line %d", keywords[line->kind],
                                   keywords[opener->kind], opener->number);
        if (line->kind != NV4_LINE_ELIF && line->text.length > 0 && strncmp(line->text.start, "##", 2) != 0)
            return nv4_engine_expected(engine, "the end of the line", line->text.start);
        opener->close = line;
    }
    if (branches || line->kind == NV4_LINE_IF || line->kind == NV4_LINE_FOR || line->kind == NV4_LINE_MACRO) {
        if (open->count == MAX_OPEN_BLOCKS)
            return nv4_engine_fail(engine, "blocks are nested more than %d deep", MAX_OPEN_BLOCKS);
        open->lines[open->count++] = line;
    }
    return true;
}

bool nv4_engine_read_source(nv4_engine *engine, const nv4_file *file, const nv4_line **lines, int *count)
{
    size_t capacity = 2;
    for (const char *at = strchr(file->text, '\n'); at; at = strchr(at + 1, '\n'))
        capacity++;
    nv4_line *first = nv4_engine_allocate(engine, capacity * sizeof *first);
    if (!first)
        return false;

    nv4_line *line = first;
    open_blocks open = {.count = 0};
    int number = 0;
    for (const char *at = file->text; *at;) {
        nv4_span text = take_line(&at, &number);
        const char *mark = nv4_skip_blanks(text.start);
        if (mark[0] == '#' && mark[1] == '#')
            continue;
        *line = (nv4_line){.kind = NV4_LINE_TEXT, .number = number, .path = file->path, .text = text};
        engine->line = line;
        if (*mark == '#') {
            if (continues(text) && !join_lines(engine, &at, &number, &line->text))
                return false;
            classify_directive(line);
            if (!match_block(engine, line, &open))
                return false;
        }
        line++;
    }
    if (open.count > 0) {
        engine->line = open.lines[open.count - 1];
        return nv4_engine_fail(engine, "#%s has no #end", keywords[engine->line->kind]);
    }
    *line = (nv4_line){.path = NULL};
    *lines = first;
    *count = (int)(line - first);
    return true;
}
