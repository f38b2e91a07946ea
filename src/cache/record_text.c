#include "cache/record_text.h"

#include <stdio.h>
#include <string.h>

#define BLANKS " \t\r"
#define DIGITS "0123456789"
#define UNTIMED "untimed"
#define CODE_PREFIX "code="
#define MAX_MICROSECONDS 1e12

static bool is_printable(const char *text, char lowest)
{
    for (const char *at = text; *at; at++)
        if ((unsigned char)*at < (unsigned char)lowest)
            return false;
    return *text != '\0';
}

static bool is_word(const char *text)
{
    return is_printable(text, '!') && text[0] != '#' && text[0] != '[';
}

static nvfp4_status check_code(const char *code)
{
    size_t digits = strspn(code, DIGITS "abcdef");
    if (digits != NV4_HASH_TEXT_CAPACITY - 1 || code[digits] != '\0')
        return nv4_refuse("a record's code is \"%.40s\"; it must be %d lower-case hex digits", code,
                          NV4_HASH_TEXT_CAPACITY - 1);
    return NVFP4_OK;
}

nvfp4_status nv4_record_check(const nv4_record_key *key, const nv4_record *record)
{
    if (!is_word(key->target) || !is_word(key->features) || !is_word(key->problem) || !is_word(record->variant) ||
        (key->gpu && !is_printable(key->gpu, ' ')))
        return nv4_refuse(
            "a record's target, features, problem and variant must be single words, and its GPU one line");
    if (!(record->microseconds >= 0 && record->microseconds < MAX_MICROSECONDS))
        return nv4_refuse("a record's time must be from 0 to 10^12 microseconds");
    return record->code[0] ? check_code(record->code) : NVFP4_OK;
}

void nv4_records_append_header(nv4_text *text)
{
    nv4_text_printf(text, NV4_RECORDS_MAGIC " %d\n", NV4_RECORDS_VERSION);
}

void nv4_records_append_section(nv4_text *text, const nv4_record_key *key)
{
    nv4_text_printf(text, "\n[target=%s features=%s%s%s]\n", key->target, key->features, key->gpu ? " gpu=" : "",
                    key->gpu ? key->gpu : "");
}

void nv4_records_append_record(nv4_text *text, const nv4_record_key *key, const nv4_record *record, int problem_width,
                               int variant_width)
{
    nv4_text_printf(text, "%-*s  %-*s  ", problem_width, key->problem, variant_width, record->variant);
    long long nanoseconds = (long long)(record->microseconds * 1000 + 0.5);
    if (nanoseconds == 0)
        nv4_text_printf(text, UNTIMED);
    else
        nv4_text_printf(text, "%lld.%03lld", nanoseconds / 1000, nanoseconds % 1000);
    nv4_text_printf(text, "%s%s\n", record->code[0] ? "  " CODE_PREFIX : "", record->code);
}

/* Cuts off the next word, which is "" at the end. */
static char *take_word(char **rest)
{
    char *word = *rest + strspn(*rest, BLANKS);
    char *end = word + strcspn(word, BLANKS);
    *rest = *end ? end + 1 : end;
    *end = '\0';
    return word;
}

static const char *after(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 && text[length] ? text + length : NULL;
}

static bool parse_number(const char *word, double *number)
{
    size_t whole = strspn(word, DIGITS);
    size_t fraction = word[whole] == '.' ? strspn(word + whole + 1, DIGITS) : 0;
    if (whole == 0 || whole > 12 || fraction > 12 || word[whole + (fraction ? fraction + 1 : 0)] != '\0')
        return false;
    double digits = 0;
    double divisor = 1;
    for (const char *at = word; *at; at++)
        if (*at != '.')
            digits = digits * 10 + (*at - '0');
    while (fraction--)
        divisor *= 10;
    *number = digits / divisor;
    return true;
}

static nvfp4_status parse_header(char *line)
{
    const char *magic = take_word(&line);
    const char *number = take_word(&line);
    double version = 0;
    if (strcmp(magic, NV4_RECORDS_MAGIC) != 0 || !parse_number(number, &version) || version < NV4_RECORDS_VERSION)
        return nv4_refuse("records start with \"" NV4_RECORDS_MAGIC " %d\"", NV4_RECORDS_VERSION);
    if (version > NV4_RECORDS_VERSION)
        return nv4_fail(NVFP4_ERROR_UNSUPPORTED, "it has format %s, and this release reads format %d", number,
                        NV4_RECORDS_VERSION);
    return NVFP4_OK;
}

static nvfp4_status parse_section(char *line, nv4_record_key *key)
{
    char *close = strrchr(line, ']');
    if (close && close[1 + strspn(close + 1, BLANKS)] == '\0') {
        *close = '\0';
        char *rest = line + 1;
        key->target = after(take_word(&rest), "target=");
        key->features = after(take_word(&rest), "features=");
        rest += strspn(rest, BLANKS);
        key->gpu = after(rest, "gpu=");
        if (key->target && key->features && (key->gpu || !*rest))
            return NVFP4_OK;
    }
    return nv4_refuse("a section is written [target=sm_90a features=sm_90a gpu=NAME]");
}

static nvfp4_status parse_record(char *line, nv4_record_key *key, nv4_record *record)
{
    if (!key->target)
        return nv4_refuse("a [target=... features=... gpu=...] line must come first");
    key->problem = take_word(&line);
    const char *variant = take_word(&line);
    const char *time = take_word(&line);
    const char *more = take_word(&line);
    *record = (nv4_record){0};
    const char *code = after(more, CODE_PREFIX);
    if (code) {
        NV4_TRY(check_code(code));
        memcpy(record->code, code, sizeof record->code);
        more = take_word(&line);
    }
    if ((*more && *more != '#') || (strcmp(time, UNTIMED) != 0 && !parse_number(time, &record->microseconds)))
        return nv4_refuse("a record is a problem, a variant, microseconds or " UNTIMED ", and perhaps " CODE_PREFIX
                          "HASH");
    if (snprintf(record->variant, sizeof record->variant, "%s", variant) >= (int)sizeof record->variant)
        return nv4_refuse("the variant has %zu bytes, and the limit is %zu", strlen(variant),
                          sizeof record->variant - 1);
    return nv4_record_check(key, record);
}

typedef struct parser {
    bool has_header;
    nv4_record_key key;
    nv4_record_visitor visit;
    void *user;
} parser;

static nvfp4_status parse_line(parser *p, char *line)
{
    line += strspn(line, BLANKS);
    if (*line == '\0' || *line == '#')
        return NVFP4_OK;
    /* A header may come again, so files can be joined with cat. */
    if (!p->has_header || after(line, NV4_RECORDS_MAGIC " ")) {
        p->has_header = true;
        p->key = (nv4_record_key){0};
        return parse_header(line);
    }
    if (*line == '[')
        return parse_section(line, &p->key);
    nv4_record record;
    NV4_TRY(parse_record(line, &p->key, &record));
    return p->visit ? p->visit(p->user, &p->key, &record) : NVFP4_OK;
}

nvfp4_status nv4_records_parse(char *text, nv4_record_visitor visit, void *user)
{
    parser p = {.visit = visit, .user = user};
    for (int number = 1; text; number++)
        NV4_TRY_IN(parse_line(&p, strsep(&text, "\n")), "line %d", number);
    if (!p.has_header)
        return nv4_refuse("it is empty");
    return NVFP4_OK;
}
