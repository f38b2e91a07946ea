/* Remembering which variant serves an exact problem. */
#ifndef NV4_JIT_CHOICE_H
#define NV4_JIT_CHOICE_H

#include "cache/records.h"
#include "jit/jit.h"

typedef enum nv4_choice_source {
    NV4_CHOICE_STORED,  /* timed on this GPU model; never found with no GPU */
    NV4_CHOICE_SHIPPED, /* from cache/, for this GPU model; with no GPU, for any of the target */
    NV4_CHOICE_UNTIMED  /* for the whole architecture; never of an unproven family */
} nv4_choice_source;

typedef struct nv4_choice {
    nv4_variant variant;
    double microseconds; /* 0 if untimed */
} nv4_choice;

/* NVFP4_ERROR_CACHE_MISS if there is no record, or it is not legal for `target`, or its family is
 * unproven and its code is not what was checked; such a record is kept, and logged.
 * A problem with no timed record borrows that of the same one without its residual, or else without constant
 * weights too; the choice then has no time.
 * `target` is the jit's, or a copy with lacks_nvrtc or sm_count changed.
 * With no GPU, `index` counts through the shipped records of the target's GPU models. Otherwise it is 0. */
nvfp4_status nv4_choice_find(nv4_jit *jit, nv4_choice_source source, int index, const nvfp4_problem *problem,
                             const nv4_target *target, nv4_choice *choice);

/* Stores it as NV4_CHOICE_STORED if it has a time and the jit a GPU, and as NV4_CHOICE_UNTIMED if not. */
nvfp4_status nv4_choice_store(nv4_jit *jit, const nvfp4_problem *problem, const nv4_choice *choice);

/* Whether the record vouches for other code than this release writes. Needs no GPU. */
bool nv4_record_is_outdated(const nv4_record_key *key, const nv4_record *record);

#endif
