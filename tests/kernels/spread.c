#include "spread.h"

#include "base/arith.h"
#include "support/host.h"

typedef struct collector {
    nv4_batch *batch;
    const nv4_setting *setting;
    bool thorough;
    uint64_t state;
} collector;

static void add_cases(void *user, const nvfp4_problem *problem, const nv4_variant *variant)
{
    static const nv4_pattern others[] = {NV4_PATTERN_FULL_RANGE, NV4_PATTERN_NAN, NV4_PATTERN_SIGNED,
                                         NV4_PATTERN_RANDOM};
    collector *cases = user;
    nv4_text text = {0};
    nv4_problem_format(problem, &text);
    char pin[NV4_VARIANT_TEXT_CAPACITY];
    nv4_variant_format(variant, pin);
    int64_t first = nv4_random_below(&cases->state, NV4_COUNT(others));
    for (int run = 0; run <= (cases->thorough ? NV4_COUNT(others) : 1); run++) {
        nv4_case test = {.problem = text.data, .pin = pin};
        test.once = !cases->thorough && (run > 0 || first > 0);
        test.data.pattern = run == 0 ? NV4_PATTERN_EXACT : others[(first + run) % NV4_COUNT(others)];
        test.data.routing = (nv4_routing)(run == 0 ? 0 : nv4_random_below(&cases->state, NV4_ROUTING_COUNT));
        test.data.seed = nv4_random(&cases->state) % 10000;
        if (run > 0 && problem->min_tokens < problem->tokens)
            test.data.tokens =
                problem->min_tokens + nv4_random_below(&cases->state, problem->tokens - problem->min_tokens);
        nv4_batch_add(cases->batch, cases->setting, test);
    }
    nv4_text_free(&text);
}

void nv4_batch_add_spread(nv4_batch *batch, const nv4_setting *setting, nv4_coverage *coverage, nv4_spread spread,
                          bool thorough)
{
    collector cases = {batch, setting, thorough, ~spread.state};
    spread.visit = add_cases;
    spread.user = &cases;
    nv4_spread_over(&spread, coverage, &setting->target);
}
