#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Room for a command line that holds the longest grouped problem. */
enum { MESSAGE_CAPACITY = 8192 };

static _Thread_local char message[MESSAGE_CAPACITY];

void nv4_set_error(const char *format, ...)
{
    char fresh[MESSAGE_CAPACITY];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fresh, sizeof fresh, format, arguments);
    va_end(arguments);
    memcpy(message, fresh, strlen(fresh) + 1);
}

const char *nvfp4_last_error(void)
{
    return message;
}

void nv4_free_pointer(void *variable)
{
    void *pointer;
    memcpy(&pointer, variable, sizeof pointer);
    free(pointer);
}
