/* Which variant to try next. Nothing here touches a GPU. */
#ifndef NV4_TUNE_EXPLORER_H
#define NV4_TUNE_EXPLORER_H

#include "kernels/variant.h"

typedef enum nv4_entry_state { NV4_ENTRY_UNTRIED, NV4_ENTRY_PICKED, NV4_ENTRY_TIMED, NV4_ENTRY_FAILED } nv4_entry_state;

typedef struct nv4_entry {
    nv4_candidate candidate;
    nv4_entry_state state;
    double us;
    int lane;
    int novelty; /* how many knobs set it apart from the nearest that was picked; 0 if none was */
} nv4_entry;

/* One family's entries under one pin. */
typedef struct nv4_lane {
    const nv4_family *family;
    int pin;
    double least_estimate_us;
    int picked, timed, failures;
} nv4_lane;

/* Start from {0}. */
typedef struct nv4_explorer {
    nv4_entry *entries;
    nv4_lane *lanes;
    int entry_count, lane_count, pin_count;
    int picked;
    bool exhaustive;
} nv4_explorer;

enum { NV4_NO_ENTRY = -1, NV4_NO_PIN = -1, NV4_MAX_LEADERS = 5 };

/* Entries under NV4_NO_PIN are never proposed. */
nvfp4_status nv4_explorer_add(nv4_explorer *explorer, int pin, const nv4_candidate *candidates, int count);
void nv4_explorer_free(nv4_explorer *explorer);

/* The first entry for that variant, from `start` on. */
int nv4_explorer_find(const nv4_explorer *explorer, const nv4_variant *variant, int start);

/* First a spread of cheap variants from every family, then the one-knob neighbours of the fastest. With
 * `roam`, or when exhaustive, more of the spread once those run out. */
int nv4_explorer_propose(const nv4_explorer *explorer, bool roam);

/* A variant for a pin that has none timed or under way, unless too many have failed. */
int nv4_explorer_propose_essential(const nv4_explorer *explorer);

void nv4_explorer_pick(nv4_explorer *explorer, int entry);
void nv4_explorer_timed(nv4_explorer *explorer, int entry, double us);
/* A failure that cost a process counts for more. A family that only fails is given up. */
void nv4_explorer_failed(nv4_explorer *explorer, int entry, bool crashed);

/* A pin's fastest entries in order, those within `margin` times the best. Returns how many. */
int nv4_explorer_leaders(const nv4_explorer *explorer, int pin, double margin, int leaders[NV4_MAX_LEADERS]);

int nv4_explorer_pin_of(const nv4_explorer *explorer, int entry);

#endif
