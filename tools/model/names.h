/* What a layer's name tells: the part that it plays, its group, and which expert it is. */
#ifndef NV4_MODEL_NAMES_H
#define NV4_MODEL_NAMES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum nv4_role {
    NV4_ROLE_UNKNOWN,
    NV4_ROLE_ROUTER,
    NV4_ROLE_WHOLE, /* any other that every rank holds all of */
    NV4_ROLE_QUERY,
    NV4_ROLE_KEY,
    NV4_ROLE_VALUE,
    NV4_ROLE_QKV, /* stored fused */
    NV4_ROLE_GATE,
    NV4_ROLE_UP,
    NV4_ROLE_GATE_UP, /* stored fused */
    NV4_ROLE_DOWN,    /* output projections too: all that is split along K */
    NV4_ROLE_MAMBA_IN,
    NV4_ROLE_VOCABULARY,
    NV4_ROLE_SPLIT_ROWS, /* any other that is split along N */
    /* Pairs that vLLM fuses */
    NV4_ROLE_LATENT_QUERY,
    NV4_ROLE_LATENT_KV,
    NV4_ROLE_DELTA_QKV,
    NV4_ROLE_DELTA_Z,
    NV4_ROLE_DELTA_B,
    NV4_ROLE_DELTA_A,
    NV4_ROLE_COUNT
} nv4_role;

typedef struct nv4_meaning {
    nv4_role role;
    size_t group_length; /* this much of the name is shared by one attention block, MLP or set of experts */
    int64_t expert;      /* its number + 1, or 0 */
    bool is_beside;      /* in a part that the language model's heads do not describe, such as a vision tower */
} nv4_meaning;

nv4_meaning nv4_meaning_of(const char *name);

#endif
