/* What a layer's name tells: the part that it plays, its group, and which expert it is. */
#ifndef NV4_MODEL_NAMES_H
#define NV4_MODEL_NAMES_H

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

struct nv4_layer;

/* Sets the layer's role, group_length, experts and is_beside. */
void nv4_interpret_name(struct nv4_layer *layer);

#endif
