/* A pin: any part of a variant's text. Used only by variant.c. */
#ifndef NV4_KERNELS_PIN_H
#define NV4_KERNELS_PIN_H

#include "kernels/family.h"

typedef struct nv4_pinned_knob {
    const char *name; /* some family's own string */
    int value;
} nv4_pinned_knob;

typedef struct nv4_pin {
    char text[NV4_VARIANT_TEXT_CAPACITY]; /* in lower case, without spaces */
    const nv4_family *family;             /* NULL: any that has the knobs */
    int knob_count;
    nv4_pinned_knob knobs[NV4_MAX_KNOBS];
} nv4_pin;

/* `text` may be NULL. After success, at least one family matches. */
nvfp4_status nv4_pin_parse(const char *text, nv4_pin *pin);

/* Whether the pin allows this family, and the family has every pinned knob. */
bool nv4_pin_matches(const nv4_pin *pin, const nv4_family *family);

/* The knob's place in the family, or -1. */
int nv4_knob_index(const nv4_family *family, const char *name);

/* Fails, listing the values, if the matching family has no such value for a pinned knob. */
nvfp4_status nv4_pin_check_values(const nv4_pin *pin, const nv4_family *family);
bool nv4_knob_has_value(const nv4_knob *knob, int value);

#endif
