/* The calling thread's error message. */
#ifndef NV4_BASE_ERROR_H
#define NV4_BASE_ERROR_H

#include <nvfp4.h>

#define NV4_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Never allocates. The arguments may include nvfp4_last_error(), to add context to it. */
void nv4_set_error(const char *format, ...) NV4_PRINTF(1);

/* A macro, so that static analysis sees which status comes back. */
#define nv4_fail(status, ...) (nv4_set_error(__VA_ARGS__), (nvfp4_status)(status))
#define nv4_refuse(...) nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT, __VA_ARGS__)

#define NV4_TRY(call)                     \
    do {                                  \
        nvfp4_status try_status = (call); \
        if (try_status != NVFP4_OK)       \
            return try_status;            \
    } while (0)

/* The same, but a failure's message first says where it happened. */
#define NV4_TRY_IN(call, format, ...)                                                    \
    do {                                                                                 \
        nvfp4_status try_status = (call);                                                \
        if (try_status != NVFP4_OK)                                                      \
            return nv4_fail(try_status, format ": %s", __VA_ARGS__, nvfp4_last_error()); \
    } while (0)

/* Calls release(&variable) when the variable leaves its scope, so that NV4_TRY may follow it. */
#define NV4_CLEANUP(release) __attribute__((cleanup(release)))
/* The same, with free(), for a pointer of any type. */
#define NV4_FREED NV4_CLEANUP(nv4_free_pointer)
void nv4_free_pointer(void *variable);

#endif
