/* What the parts of the template engine share. Functions that return bool have set the error on false. */
#ifndef NV4_TEMPLATE_ENGINE_H
#define NV4_TEMPLATE_ENGINE_H

#include "template/template.h"

#include <string.h>

enum {
    NV4_TEMPLATE_MAX_DEPTH = 400, /* of calls, blocks and brackets together; it bounds the C stack */
    NV4_TEMPLATE_MAX_STEPS = 1 << 22,
    NV4_TEMPLATE_MAX_BYTES = 1 << 26, /* of output, and of working memory */
    NV4_TEMPLATE_MAX_ARGUMENTS = 256,
    NV4_TEMPLATE_BUCKETS = 1024,
};

typedef struct nv4_span {
    const char *start;
    size_t length;
} nv4_span;

/* For "%.*s". */
#define NV4_SPAN(span) (int)(span).length, (span).start

typedef enum nv4_line_kind {
    NV4_LINE_TEXT,
    NV4_LINE_INCLUDE,
    NV4_LINE_PARAM,
    NV4_LINE_LET,
    NV4_LINE_IF,
    NV4_LINE_ELIF,
    NV4_LINE_ELSE,
    NV4_LINE_FOR,
    NV4_LINE_MACRO,
    NV4_LINE_END,
    NV4_LINE_ASSERT,
    NV4_LINE_CALL
} nv4_line_kind;

typedef struct nv4_line {
    nv4_line_kind kind;
    int number;
    const char *path;             /* NULL past a file's last line */
    nv4_span text;                /* without a directive's keyword; white space or a NUL follows it */
    const struct nv4_line *close; /* of a block: its #elif, #else or #end */
} nv4_line;

/* A number, a word, or a definition. A macro's argument that is a number keeps its spelling too. */
typedef struct nv4_term {
    bool is_word;
    int64_t number;
    nv4_span text;          /* of a function or macro: from after its "(" */
    const nv4_line *origin; /* where a function or macro is defined, or a word is declared */
} nv4_term;

typedef enum nv4_space { NV4_SPACE_VALUE, NV4_SPACE_FUNCTION, NV4_SPACE_MACRO, NV4_SPACE_FILE } nv4_space;

typedef struct nv4_symbol {
    struct nv4_symbol *next;
    nv4_span name;
    nv4_space space;
    bool is_global;
    const char *owner; /* the file that set the global; NULL for C */
    nv4_term global;
    int local; /* its latest binding, or -1 */
} nv4_symbol;

typedef struct nv4_binding {
    nv4_symbol *symbol;
    int hides;
    nv4_term term;
} nv4_binding;

typedef struct nv4_engine {
    const nv4_file *files;
    const nv4_values *given;
    bool is_declared[NV4_MAX_VALUES];
    nv4_text *out;
    size_t out_start;
    const nv4_line *line; /* the one that an error names */
    nvfp4_status status;
    int depth, steps;

    nv4_symbol *buckets[NV4_TEMPLATE_BUCKETS];
    nv4_binding *bindings;
    int binding_count, binding_capacity;
    int frame;       /* the first binding that is visible */
    bool file_level; /* #let makes a global */

    struct nv4_chunk *chunks;
    size_t allocated;
    nv4_text scratch;
    nv4_term arguments[NV4_TEMPLATE_MAX_ARGUMENTS]; /* of the calls being gathered, as a stack */
    int argument_count;
} nv4_engine;

/* ---- engine.c: errors, memory and names ---- */

void nv4_engine_report(nv4_engine *engine, const char *format, ...) NV4_PRINTF(2);
#define nv4_engine_fail(engine, ...) (nv4_engine_report(engine, __VA_ARGS__), false)
/* Fails, and quotes what stands at `at`. */
void nv4_engine_report_expected(nv4_engine *engine, const char *what, const char *at);
#define nv4_engine_expected(engine, what, at) (nv4_engine_report_expected(engine, what, at), false)
bool nv4_engine_expect_end(nv4_engine *engine, const char *at);
bool nv4_engine_step(nv4_engine *engine);
/* The caller lowers `depth` again. */
bool nv4_engine_descend(nv4_engine *engine);
bool nv4_engine_check_text(nv4_engine *engine, const nv4_text *text, size_t start);

/* The memory lasts as long as the engine. */
void *nv4_engine_allocate(nv4_engine *engine, size_t bytes);
/* Moves the scratch text from `start` on into lasting memory, with a NUL after it. */
bool nv4_engine_keep_scratch(nv4_engine *engine, size_t start, nv4_span *kept);
void nv4_engine_free(nv4_engine *engine);

/* NULL if the name is not visible. The term is valid until the next binding. */
const nv4_term *nv4_engine_find(const nv4_engine *engine, nv4_space space, nv4_span name, bool *is_local);
/* Only its owner may set a global again. */
bool nv4_engine_set_global(nv4_engine *engine, nv4_space space, nv4_span name, nv4_term term, const char *owner);
bool nv4_engine_bind(nv4_engine *engine, nv4_space space, nv4_span name, nv4_term term);
void nv4_engine_unbind(nv4_engine *engine, int binding_count);
bool nv4_engine_push_argument(nv4_engine *engine, nv4_term term);
/* Pops the arguments from `first` on, binds them to the parameters at `*at`, and moves past their ")". */
bool nv4_engine_bind_parameters(nv4_engine *engine, nv4_span name, const char **at, int first);

/* ---- source.c ---- */

/* Splits a file into lines, and matches its blocks. */
bool nv4_engine_read_source(nv4_engine *engine, const nv4_file *file, const nv4_line **lines, int *count);

/* ---- parameters.c ---- */

bool nv4_engine_offer_ambient(nv4_engine *engine);
/* Runs the current line, a #param. */
bool nv4_engine_declare(nv4_engine *engine);
bool nv4_engine_check_all_declared(nv4_engine *engine, const char *path);
/* Fails if `declared` is a parameter that can never be the word `other`. */
bool nv4_engine_check_word(nv4_engine *engine, const nv4_term *declared, const nv4_term *other);

/* ---- expression.c and operators.c ---- */

/* Each leaves `*at` after the expression and its blanks. A NULL `result` only checks the syntax. */
bool nv4_engine_evaluate(nv4_engine *engine, const char **at, nv4_term *result);
bool nv4_engine_evaluate_number(nv4_engine *engine, const char **at, int64_t *result);
/* Reads a decimal or 0x literal. False, with no error set, if there is none or it overflows. */
bool nv4_scan_integer(const char **at, int64_t *value);

/* An operator is its first character, plus its second shifted left by 8. */
#define NV4_OPERATOR(first, second) ((first) | (second) << 8)
bool nv4_engine_apply(nv4_engine *engine, int operation, nv4_term *left, const nv4_term *right);
bool nv4_engine_call_builtin(nv4_engine *engine, nv4_span name, const nv4_term *arguments, int count, nv4_term *result);
bool nv4_engine_need_number(nv4_engine *engine, const nv4_term *term);
void nv4_term_print(const nv4_term *term, nv4_text *text);

/* ---- Scanning, without the locale ---- */

static inline bool nv4_is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\r';
}

static inline bool nv4_is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static inline bool nv4_is_name_part(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || nv4_is_digit(c);
}

static inline const char *nv4_skip_blanks(const char *at)
{
    while (nv4_is_blank(*at))
        at++;
    return at;
}

/* Empty if there is no name. Skips the blanks on both sides. */
static inline nv4_span nv4_scan_name(const char **at)
{
    nv4_span name = {nv4_skip_blanks(*at), 0};
    if (!nv4_is_digit(*name.start))
        while (nv4_is_name_part(name.start[name.length]))
            name.length++;
    *at = nv4_skip_blanks(name.start + name.length);
    return name;
}

static inline bool nv4_scan_char(const char **at, char c)
{
    if (**at != c)
        return false;
    *at = nv4_skip_blanks(*at + 1);
    return true;
}

static inline nv4_span nv4_span_of(const char *string)
{
    return (nv4_span){string, strlen(string)};
}

static inline bool nv4_span_equal(nv4_span a, nv4_span b)
{
    return a.length == b.length && memcmp(a.start, b.start, a.length) == 0;
}

static inline nv4_span nv4_span_trim(const char *start, const char *end)
{
    while (start < end && nv4_is_blank(*start))
        start++;
    while (start < end && nv4_is_blank(end[-1]))
        end--;
    return (nv4_span){start, (size_t)(end - start)};
}

#endif
