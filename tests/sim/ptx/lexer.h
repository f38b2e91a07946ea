#ifndef SIM_PTX_LEXER_H
#define SIM_PTX_LEXER_H

#include "ptx/program.h"

#include <setjmp.h>

typedef struct word {
    const char *text;
    int length;
} word;

typedef struct lexer {
    const char *at, *statement;
    uint32_t line;
    char *error;
    jmp_buf escape;
} lexer;

/* Reports the current statement, and jumps to `escape`. */
_Noreturn void syntax_error(lexer *l, const char *format, ...) PRINTF(2, 3);

/* The next character that is neither blank nor in a comment. */
char lex_peek(lexer *l);
bool lex_accept(lexer *l, char c);
void lex_expect(lexer *l, char c);
bool lex_at_word(lexer *l);
/* A name, directive or mnemonic, dots and :: included. */
word lex_word(lexer *l);
/* A constant expression of integers. */
int64_t lex_integer(lexer *l);
/* The same, or a floating-point literal. */
operand lex_constant(lexer *l);

static inline bool word_is(word w, const char *text)
{
    return w.text[0] == text[0] && !strncmp(w.text, text, (size_t)w.length) && !text[w.length];
}

/* Its position in a list such as "lo hi wide", or -1. */
int word_index(word w, const char *choices);

#endif
