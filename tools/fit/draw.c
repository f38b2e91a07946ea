#include "fit/draw.h"

#include "base/arith.h"
#include "cli/sweep.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TEXT_CAPACITY = 256 };

static bool happens(draw_state state, double chance)
{
    return erand48(state) < chance;
}

/* Evenly on a logarithmic scale. */
static int size_between(draw_state state, int least, int most, int multiple)
{
    return (int)nv4_round_up(lround(least * pow((double)most / least, erand48(state))), multiple);
}

static int side(draw_state state, int least, int most)
{
    return size_between(state, least, most, happens(state, 0.04) ? 32 : happens(state, 0.3) ? 128 : 256);
}

/* A dense product that starts early at a few tokens needs neighbours, so only draw_decode_layer has those. */
static void add_range(draw_state state, const char *key, char text[TEXT_CAPACITY])
{
    double kind = erand48(state);
    const char *range = kind < 0.1    ? "1"
                        : kind < 0.3  ? "96..8192,compute=fp8"
                        : kind < 0.45 ? "128..8192,constant_weights=1"
                                      : "1..8192";
    size_t length = strlen(text);
    snprintf(text + length, TEXT_CAPACITY - length, ",%s=%s", key, range);
}

static void write_dense(draw_state state, char text[TEXT_CAPACITY])
{
    bool gated = happens(state, 0.25);
    int n = side(state, 1100, gated ? 15000 : 18000), k = side(state, 1000, (int)fmin(2.2e8 / n / (1 + gated), 20000));
    const char *input = happens(state, 0.85) ? "bf16" : happens(state, 0.5) ? "fp16" : "fp4";
    bool has_norm = strcmp(input, "fp4") != 0 && happens(state, 0.25);
    snprintf(text, TEXT_CAPACITY, "%s:n=%d,k=%d,input=%s%s", gated ? "dual" : "gemm", n, k, input,
             has_norm ? ",norm=rms" : "");
    add_range(state, "m", text);
}

static void write_layer(draw_state state, char text[TEXT_CAPACITY])
{
    int experts = size_between(state, 8, 400, 4), hidden = size_between(state, 1800, 7200, 256);
    int inter = (int)nv4_min(size_between(state, 250, 4000, 64), nv4_round_up(300000000 / experts / hidden, 64));
    int topk = experts < 24 ? 2 : size_between(state, 4, 10, 1);
    snprintf(text, TEXT_CAPACITY, "moe:hidden=%d,inter=%d,experts=%d,topk=%d", hidden, inter, experts, topk);
    add_range(state, "tokens", text);
}

static void write_list(draw_state state, char text[TEXT_CAPACITY])
{
    int length =
        snprintf(text, TEXT_CAPACITY, "grouped:n=%d,k=%d,m=", side(state, 2000, 8000), side(state, 1000, 8000));
    for (int left = size_between(state, 2, 8, 1); left > 0; left--)
        length += snprintf(text + length, (size_t)(TEXT_CAPACITY - length), "%d%s", size_between(state, 30, 400, 4),
                           left > 1 ? "+" : "");
}

static void write_gemv(draw_state state, char text[TEXT_CAPACITY])
{
    snprintf(text, TEXT_CAPACITY, "gemv:m=%d,k=%d,l=%d,weight_scales=%s", side(state, 1000, 16000),
             side(state, 1000, 16000), size_between(state, 1, 4, 1), happens(state, 0.3) ? "swizzled" : "row_major");
}

nvfp4_status draw_problem(draw_state state, nvfp4_problem *problem)
{
    char text[TEXT_CAPACITY];
    do {
        double kind = erand48(state);
        (kind < 0.72 ? write_dense : kind < 0.95 ? write_layer : kind < 0.97 ? write_list : write_gemv)(state, text);
    } while (nv4_sweep_holds(text));
    nvfp4_problem range;
    NV4_TRY(nv4_problem_parse(text, &range));
    int64_t tokens[NV4_MAX_BUCKETS];
    int count = nv4_problem_buckets(&range, tokens);
    nv4_problem_with_tokens(&range, tokens[(int)(count * pow(erand48(state), 1.15))], problem);
    return NVFP4_OK;
}

nvfp4_status draw_decode_layer(draw_state state, nvfp4_problem problems[LAYER_PRODUCTS])
{
    static const int counts[] = {1, 1, 1, 1, 4, 8, 8, 8, 16, 32, 32, 64};
    int tokens = counts[(int)(NV4_COUNT(counts) * erand48(state))], hidden = size_between(state, 1800, 8000, 256);
    int heads = size_between(state, hidden / 4, 3 * hidden / 2, 512), inter = side(state, hidden, 4 * hidden);
    bool has_norms = happens(state, 0.5);
    const int sizes[][2] = {{heads + heads / 2, hidden}, {hidden, heads}, {inter, hidden}, {hidden, inter}};
    for (int i = 0; i < LAYER_PRODUCTS; i++) {
        char text[TEXT_CAPACITY];
        const char *extra = !has_norms ? "" : i % 2 ? ",residual=1" : ",norm=rms";
        snprintf(text, sizeof text, "%s:m=%d,n=%d,k=%d,input=bf16,constant_weights=1%s", i == 2 ? "dual" : "gemm",
                 tokens, sizes[i][0], sizes[i][1], extra);
        if (nv4_sweep_holds(text))
            return draw_decode_layer(state, problems);
        NV4_TRY(nv4_problem_parse(text, &problems[i]));
    }
    return NVFP4_OK;
}
