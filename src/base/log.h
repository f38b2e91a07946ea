/* Messages for the host's log callback. */
#ifndef NV4_BASE_LOG_H
#define NV4_BASE_LOG_H

#include "base/error.h"

typedef struct nv4_log {
    nvfp4_log_callback callback; /* NULL: silent */
    void *user;
} nv4_log;

void nv4_log_message(const nv4_log *log, nvfp4_log_level level, const char *format, ...) NV4_PRINTF(3);

#endif
