#include "ptx/lexer.h"

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>

void syntax_error(lexer *l, const char *format, ...)
{
    char reason[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    snprintf(l->error, MESSAGE_SIZE, "%s\n  PTX line %u: %.*s", reason, l->line, statement_length(l->statement),
             l->statement);
    longjmp(l->escape, 1);
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool starts_word(char c)
{
    return ((c | 32) >= 'a' && (c | 32) <= 'z') || c == '_' || c == '$' || c == '%' || c == '.';
}

char lex_peek(lexer *l)
{
    for (;;) {
        char c = *l->at;
        if (c == ' ' || c == '\t' || c == '\r' || c == '\n') {
            l->line += c == '\n';
            l->at++;
        } else if (c == '/' && l->at[1] == '/') {
            l->at += strcspn(l->at, "\n");
        } else if (c == '/' && l->at[1] == '*') {
            const char *end = strstr(l->at + 2, "*/");
            if (!end)
                syntax_error(l, "a comment is not closed");
            for (; l->at < end + 2; l->at++)
                l->line += *l->at == '\n';
        } else {
            return c;
        }
    }
}

bool lex_accept(lexer *l, char c)
{
    if (lex_peek(l) != c)
        return false;
    l->at++;
    return true;
}

void lex_expect(lexer *l, char c)
{
    if (!lex_accept(l, c))
        syntax_error(l, "expected '%c' before \"%.*s\"", c, statement_length(l->at), l->at);
}

bool lex_at_word(lexer *l)
{
    return starts_word(lex_peek(l));
}

word lex_word(lexer *l)
{
    if (!lex_at_word(l))
        syntax_error(l, "expected a name before \"%.*s\"", statement_length(l->at), l->at);
    const char *start = l->at;
    for (;;) {
        if (starts_word(*l->at) || is_digit(*l->at))
            l->at++;
        else if (l->at[0] == ':' && l->at[1] == ':')
            l->at += 2;
        else
            return (word){start, (int)(l->at - start)};
    }
}

int word_index(word w, const char *choices)
{
    for (int index = 0; *choices; index++) {
        const char *end = choices;
        while (*end > ' ')
            end++;
        if (end - choices == w.length && *choices == *w.text && !memcmp(choices, w.text, (size_t)w.length))
            return index;
        choices = end + (*end == ' ');
    }
    return -1;
}

static uint64_t primary(lexer *l)
{
    if (lex_accept(l, '-'))
        return 0 - primary(l);
    if (lex_accept(l, '~'))
        return ~primary(l);
    if (lex_accept(l, '+'))
        return primary(l);
    if (lex_accept(l, '(')) {
        uint64_t value = (uint64_t)lex_integer(l);
        lex_expect(l, ')');
        return value;
    }
    if (!is_digit(*l->at))
        syntax_error(l, "expected a number before \"%.*s\"", statement_length(l->at), l->at);
    char *end;
    bool binary = l->at[0] == '0' && (l->at[1] | 32) == 'b';
    uint64_t value = binary ? strtoull(l->at + 2, &end, 2) : strtoull(l->at, &end, 0);
    l->at = end + (*end == 'U');
    return value;
}

static int precedence(lexer *l)
{
    char c = lex_peek(l);
    switch (c) {
    case '*':
    case '/': return 6;
    case '+':
    case '-': return 5;
    case '<':
    case '>': return l->at[1] == c ? 4 : 0;
    case '&': return 3;
    case '^': return 2;
    default: return c == '|';
    }
}

static uint64_t expression(lexer *l, int above)
{
    uint64_t a = primary(l);
    for (int level; (level = precedence(l)) > above;) {
        char sign = *l->at;
        l->at += level == 4 ? 2 : 1;
        uint64_t b = expression(l, level);
        if (sign == '/' && !b)
            syntax_error(l, "division by zero");
        a = sign == '*'   ? a * b
            : sign == '/' ? (uint64_t)((int64_t)a / (int64_t)b)
            : sign == '+' ? a + b
            : sign == '-' ? a - b
            : sign == '<' ? a << (b & 63)
            : sign == '>' ? (uint64_t)((int64_t)a >> (b & 63))
            : sign == '&' ? a & b
            : sign == '^' ? a ^ b
                          : a | b;
    }
    return a;
}

int64_t lex_integer(lexer *l)
{
    return (int64_t)expression(l, 0);
}

operand lex_constant(lexer *l)
{
    bool negative = lex_peek(l) == '-';
    const char *digits = l->at + negative;
    char form = digits[0] == '0' ? (char)(digits[1] | 32) : 0;
    char after = digits[strspn(digits, "0123456789")];
    operand result = {.kind = CONSTANT};
    char *end;
    if (form == 'f' || form == 'd') {
        uint64_t bits = strtoull(digits + 2, &end, 16);
        if (end - digits != (form == 'f' ? 10 : 18))
            syntax_error(l, "a 0%c literal needs %d hexadecimal digits", form, form == 'f' ? 8 : 16);
        result.value = (int64_t)(bits ^ (uint64_t)negative << (form == 'f' ? 31 : 63));
        result.is_single = form == 'f';
        result.is_real = form == 'd';
        l->at = end;
    } else if (is_digit(*digits) && (after == '.' || after == 'e' || after == 'E')) {
        locale_t plain = checked(newlocale(LC_ALL_MASK, "C", NULL));
        double value = strtod_l(l->at, &end, plain);
        freelocale(plain);
        memcpy(&result.value, &value, sizeof value);
        result.is_real = true;
        l->at = end;
    } else {
        result.value = lex_integer(l);
    }
    return result;
}
