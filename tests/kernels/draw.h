/* Seeded problems with awkward shapes, and variants that cover every value of every knob. */
#ifndef NV4_TESTS_DRAW_H
#define NV4_TESTS_DRAW_H

#include "batch.h"

enum { NV4_MAX_KNOB_VALUES = 64 };

/* `work` caps its multiply-adds, counting short sides as a small tile's. */
void nv4_draw_problem(uint64_t *state, nv4_op op, double work, nvfp4_problem *problem);

typedef struct nv4_coverage {
    const nv4_family *family;
    int uses[NV4_MAX_KNOBS][NV4_MAX_KNOB_VALUES];
} nv4_coverage;

/* Picks the variant whose knobs' values have been used least, and counts them as used. False if the
 * family has none for the problem, or if `only_new` is set and none has an unused value. */
bool nv4_draw_variant(uint64_t *state, nv4_coverage *coverage, const nvfp4_problem *problem, const nv4_target *target,
                      bool only_new, nv4_variant *variant);

/* How many values are unused. Appends them to `names`, unless it is NULL. */
int nv4_coverage_missing(const nv4_coverage *coverage, nv4_text *names);

typedef void nv4_spread_visitor(void *user, const nvfp4_problem *problem, const nv4_variant *variant);

/* Visits `rounds` problems of each operation that the family takes. With `complete`, it then goes on
 * through ever larger ones, until every value that the target allows has been used. */
typedef struct nv4_spread {
    uint64_t state;
    double work;
    int rounds;
    bool complete;
    nv4_spread_visitor *visit;
    void *user;
} nv4_spread;

void nv4_spread_over(nv4_spread *spread, nv4_coverage *coverage, const nv4_target *target);

#endif
