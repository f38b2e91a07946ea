/* Listing, choosing and spelling variants, across all families. Problems here are exact. */
#ifndef NV4_KERNELS_VARIANT_H
#define NV4_KERNELS_VARIANT_H

#include "kernels/family.h"

/* A rule for a family's `check`: the variant works, but another has the same kernels or better. It is then
 * listed only for a pin that leaves nothing else. */
extern const char nv4_needless[];

typedef struct nv4_candidate {
    nv4_variant variant;
    double estimate_us;
    int order; /* in which nv4_variant_list found it */
} nv4_candidate;

/* Every legal variant that agrees with `pin`, cheapest first; free() the array. A pin is any part of
 * a variant's text, or NULL: "tile=8,unroll=2", "family=wgmma". If nothing is left, the error names
 * the rule. Unproven families are listed if `unproven` is set, or if the pin names one. */
nvfp4_status nv4_variant_list(const nvfp4_problem *problem, const nv4_target *target, const char *pin, bool unproven,
                              nv4_candidate **candidates, int *count);

/* The first of that list, without unproven families unless the pin names one. A variant's whole
 * text gives that variant, quickly. */
nvfp4_status nv4_variant_choose(const nvfp4_problem *problem, const nv4_target *target, const char *pin,
                                nv4_variant *variant);

/* "family=gemv,tile=8,threads_per_row=16,rows_per_thread=1,unroll=2" */
void nv4_variant_format(const nv4_variant *variant, char text[NV4_VARIANT_TEXT_CAPACITY]);

/* The variant must be legal. */
void nv4_recipe_prepare(const nvfp4_problem *problem, const nv4_target *target, const nv4_variant *variant,
                        nv4_recipe *recipe);

/* Appends the kernel's body, without its entry or braces. */
nvfp4_status nv4_kernel_render(const nv4_kernel_spec *kernel, const nv4_target *target, nv4_text *body);

#endif
