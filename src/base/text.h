/* A growing string. A failed allocation sticks, so callers check once, at the end. */
#ifndef NV4_BASE_TEXT_H
#define NV4_BASE_TEXT_H

#include "base/error.h"

#include <stdbool.h>

typedef struct nv4_text {
    char *data; /* ends in NUL once anything is appended; start from {0} */
    size_t length, capacity;
    bool failed;
} nv4_text;

void nv4_text_append(nv4_text *text, const char *bytes, size_t length);
void nv4_text_printf(nv4_text *text, const char *format, ...) NV4_PRINTF(2);
nvfp4_status nv4_text_status(const nv4_text *text);
/* As snprintf: at most `capacity` bytes, the last of them NUL. */
void nv4_text_copy_out(const nv4_text *text, char *to, size_t capacity);
void nv4_text_free(nv4_text *text);

#endif
