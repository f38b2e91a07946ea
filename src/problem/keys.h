/* The one table of a problem's keys, behind its text form and its checks. */
#ifndef NV4_PROBLEM_KEYS_H
#define NV4_PROBLEM_KEYS_H

#include "problem/problem.h"

enum { NV4_MAX_KEYS = 64 };

typedef enum nv4_key_kind {
    NV4_KEY_SIZE,     /* int64_t */
    NV4_KEY_TOKENS,   /* int64_t, with min_tokens */
    NV4_KEY_GROUPS,   /* int32_t, in each nv4_group_shape */
    NV4_KEY_SEGMENTS, /* segment_count, with segment_widths */
    NV4_KEY_WORD,     /* an enum */
    NV4_KEY_FLAG,     /* bool */
    NV4_KEY_STRIDE,   /* int64_t */
    NV4_KEY_ALIGNMENT /* int */
} nv4_key_kind;

typedef struct nv4_key {
    const char *name; /* NULL ends the table */
    unsigned ops;     /* a bit for each nv4_op that has it */
    nv4_key_kind kind;
    size_t offset;
    int64_t least, most;                /* of a size or stride; a size with `least` 16 comes in scale blocks */
    const char *(*word)(int64_t value); /* of a word, or a flag that is spelled; NULL past the last */
    unsigned accepted_words;            /* a bit for each */
    bool required;
} nv4_key;

extern const nv4_key nv4_keys[];

static inline bool nv4_key_applies(const nv4_key *key, nv4_op op)
{
    return key->ops >> op & 1;
}

/* The operation's key for a field of the problem, or NULL. */
const nv4_key *nv4_key_of_field(nv4_op op, size_t offset);

/* Not for NV4_KEY_GROUPS. */
int64_t nv4_key_get(const nv4_key *key, const nvfp4_problem *problem);
void nv4_key_set(const nv4_key *key, nvfp4_problem *problem, int64_t value);

/* Checks what can be said of one value alone. */
nvfp4_status nv4_key_check(const nv4_key *key, int64_t value);
nvfp4_status nv4_key_refuse_word(const nv4_key *key, const char *word, int length);

#endif
