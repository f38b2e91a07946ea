/* One operand: its poisoned surroundings, and its copies on the host and on the device. */
#ifndef NV4_SUPPORT_BUFFER_H
#define NV4_SUPPORT_BUFFER_H

#include "problem/problem.h"

enum { NV4_POISON = 0xFF };

typedef enum nv4_role { NV4_ROLE_INPUT, NV4_ROLE_OUTPUT, NV4_ROLE_WORKSPACE } nv4_role;

/* `count` matrices, each of `rows` rows. */
typedef struct nv4_extent {
    int64_t count, rows, row_bytes;
    nv4_strides strides;
    const bool *live; /* [count], or NULL for all. The others hold no data */
} nv4_extent;

/* In bytes from the operand's address, so a guard starts below 0. */
typedef struct nv4_span {
    int64_t begin, end;
} nv4_span;

typedef struct nv4_buffer {
    struct nv4_buffer *next;
    const char *name;
    nv4_role role;
    nv4_extent extent;
    nv4_span whole;  /* what is allocated */
    nv4_span *spans; /* what is copied: all of it, unless it is huge and mostly gaps */
    int64_t span_count;
    uint8_t *host, *device;
} nv4_buffer;

/* Poisoned throughout. It is put at the head of `list`. */
nv4_buffer *nv4_buffer_create(nv4_buffer **list, const char *name, nv4_role role, nv4_extent extent, int alignment);
void nv4_buffer_destroy(nv4_buffer *buffer);

/* An input is copied, and anything else is poisoned. */
bool nv4_buffer_upload(nv4_buffer *buffer);
bool nv4_buffer_download(nv4_buffer *buffer);
void nv4_buffer_release_device(nv4_buffer *buffer);

/* Whether every byte outside the rows is still poison. */
bool nv4_buffer_intact(const nv4_buffer *buffer, nv4_text *report);

#endif
