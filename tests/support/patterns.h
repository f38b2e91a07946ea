/* What each data pattern and routing puts in the operands. */
#ifndef NV4_SUPPORT_PATTERNS_H
#define NV4_SUPPORT_PATTERNS_H

#include "support/operands.h"

typedef struct nv4_generator {
    const nvfp4_problem *problem;
    nv4_pattern pattern;
    uint64_t state;
} nv4_generator;

/* Whether the problem's results must then have the reference's very bits. */
bool nv4_pattern_is_exact(nv4_pattern pattern, const nvfp4_problem *problem);
bool nv4_pattern_is_contest(nv4_pattern pattern);

/* One row of k elements. */
void nv4_draw_values(nv4_generator *generator, nvfp4_type type, void *row, int64_t k);
/* Some rows get a NaN, if the pattern has them and the operand `takes_nan`. */
uint8_t nv4_draw_scale(nv4_generator *generator, int64_t row, int64_t column, int64_t columns, bool takes_nan);
double nv4_draw_bias(nv4_generator *generator);
float nv4_draw_route_weight(nv4_generator *generator);
/* Weights that are summed over k get a factor that brings results near 1. k is 0 for an input. */
float nv4_draw_global_scale(nv4_generator *generator, int64_t k);
/* False if the pattern's global scales are a plain 1. */
bool nv4_pattern_has_global_scales(nv4_pattern pattern);

/* The length of nv4_data's `routes`. */
int64_t nv4_route_count(const nvfp4_problem *problem, int64_t tokens);
void nv4_draw_routes(nv4_generator *generator, nv4_routing routing, int64_t tokens, int64_t *routes);
/* A third of the ids lead to no expert, and several may lead to one. */
void nv4_draw_expert_map(nv4_generator *generator, nv4_routing routing, int32_t *map);

#endif
