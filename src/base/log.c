#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

void nv4_log_message(const nv4_log *log, nvfp4_log_level level, const char *format, ...)
{
    if (!log || !log->callback)
        return;
    char message[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    log->callback(log->user, level, message);
}
