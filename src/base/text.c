#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool reserve(nv4_text *text, size_t more)
{
    if (text->failed)
        return false;
    if (text->data && more < text->capacity - text->length)
        return true;
    size_t capacity = 2 * (text->length + more) + 64;
    char *data = realloc(text->data, capacity);
    if (!data) {
        text->failed = true;
        return false;
    }
    text->data = data;
    text->capacity = capacity;
    return true;
}

void nv4_text_append(nv4_text *text, const char *bytes, size_t length)
{
    if (!reserve(text, length))
        return;
    memcpy(text->data + text->length, bytes, length);
    text->length += length;
    text->data[text->length] = '\0';
}

void nv4_text_printf(nv4_text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0)
        text->failed = true;
    if (!reserve(text, (size_t)length))
        return;
    va_start(arguments, format);
    vsnprintf(text->data + text->length, (size_t)length + 1, format, arguments);
    va_end(arguments);
    text->length += (size_t)length;
}

nvfp4_status nv4_text_status(const nv4_text *text)
{
    if (text->failed)
        return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory after %zu bytes of text", text->length);
    return NVFP4_OK;
}

void nv4_text_copy_out(const nv4_text *text, char *to, size_t capacity)
{
    snprintf(to, capacity, "%s", text->data ? text->data : "");
}

void nv4_text_free(nv4_text *text)
{
    free(text->data);
    *text = (nv4_text){0};
}
