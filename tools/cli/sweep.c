#include "cli/sweep.h"

#include "base/arith.h"
#include "cache/hash.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TOKENS = 8192 };

/* One rank's share of each layer. None may be in cache/: neither in its records nor among its shapes. */
static const char *const qkv[] = {
    "n=5120,k=3072",  /* Llama 3.2 3B */
    "n=1536,k=4096",  /* Llama 3.1 8B, 4 ranks */
    "n=10240,k=8192", /* Llama 3.3 70B */
    "n=5120,k=8192",  /* Llama 3.3 70B, 2 ranks */
    "n=2560,k=8192",  /* Llama 3.3 70B, 4 ranks */
    "n=1280,k=8192",  /* Llama 3.3 70B, 8 ranks */
    "n=2304,k=16384", /* Llama 3.1 405B, 8 ranks */
    "n=4608,k=3584",  /* Qwen2.5 7B */
    "n=2304,k=3584",  /* Qwen2.5 7B, 2 ranks */
    "n=7168,k=5120",  /* Qwen3 14B */
    "n=5120,k=5120",  /* Qwen3 32B, 2 ranks */
    "n=4608,k=4096",  /* Qwen3 235B, 2 ranks */
    "n=8192,k=5376",  /* Gemma 3 27B */
    "n=7680,k=5120",  /* Phi-4 */
    "n=12288,k=1536", /* DeepSeek V3's queries, 2 ranks */
};

static const char *const attention_output[] = {
    "n=4096,k=2048",  /* Llama 3.1 8B, 2 ranks */
    "n=8192,k=8192",  /* Llama 3.3 70B */
    "n=8192,k=4096",  /* Llama 3.3 70B, 2 ranks */
    "n=8192,k=2048",  /* Llama 3.3 70B, 4 ranks */
    "n=8192,k=1024",  /* Llama 3.3 70B, 8 ranks */
    "n=16384,k=2048", /* Llama 3.1 405B, 8 ranks */
    "n=3584,k=3584",  /* Qwen2.5 7B */
    "n=2560,k=4096",  /* Qwen3 4B */
    "n=5120,k=4096",  /* Mistral Small 3 */
    "n=3840,k=4096",  /* Gemma 3 12B */
    "n=5376,k=4096",  /* Gemma 3 27B */
    "n=7168,k=8192",  /* DeepSeek V3, 2 ranks */
    "n=5120,k=6144",  /* GLM-4.5, 2 ranks */
};

static const char *const down[] = {
    "n=3072,k=8192",  /* Llama 3.2 3B */
    "n=4096,k=3584",  /* Llama 3.1 8B, 4 ranks */
    "n=8192,k=14336", /* Llama 3.3 70B, 2 ranks */
    "n=8192,k=3584",  /* Llama 3.3 70B, 8 ranks */
    "n=3584,k=18944", /* Qwen2.5 7B */
    "n=3584,k=9472",  /* Qwen2.5 7B, 2 ranks */
    "n=8192,k=7392",  /* Qwen2.5 72B, 4 ranks */
    "n=2560,k=9728",  /* Qwen3 4B */
    "n=5120,k=8704",  /* Qwen3 14B, 2 ranks */
    "n=5120,k=12800", /* Qwen3 32B, 2 ranks */
    "n=5120,k=6400",  /* Qwen3 32B, 4 ranks */
    "n=5120,k=16384", /* Mistral Small 3, 2 ranks */
    "n=5376,k=10752", /* Gemma 3 27B, 2 ranks */
    "n=5120,k=8960",  /* Phi-4, 2 ranks */
    "n=7168,k=4608",  /* DeepSeek V3, 4 ranks */
};

static const char *const gate_and_up[] = {
    "n=8192,k=3072", /* Llama 3.2 3B */
    "n=7168,k=4096", /* Llama 3.1 8B, 2 ranks */
    "n=3584,k=4096", /* Llama 3.1 8B, 4 ranks */
    "n=7168,k=8192", /* Llama 3.3 70B, 4 ranks */
    "n=3584,k=8192", /* Llama 3.3 70B, 8 ranks */
    "n=9472,k=3584", /* Qwen2.5 7B, 2 ranks */
    "n=9728,k=2560", /* Qwen3 4B */
    "n=8704,k=5120", /* Qwen3 14B, 2 ranks */
    "n=6400,k=5120", /* Qwen3 32B, 4 ranks */
    "n=8192,k=5120", /* Mistral Small 3, 4 ranks */
    "n=8960,k=5120", /* Phi-4, 2 ranks */
    "n=2304,k=7168", /* DeepSeek V3, 8 ranks */
};

static const char *const experts[] = {
    "hidden=4096,inter=3584,experts=8,topk=2",   /* Mixtral 8x7B, 4 ranks */
    "hidden=6144,inter=2048,experts=8,topk=2",   /* Mixtral 8x22B, 8 ranks */
    "hidden=4096,inter=1600,experts=16,topk=2",  /* Phi-3.5-MoE, 4 ranks */
    "hidden=3584,inter=640,experts=64,topk=8",   /* Qwen2 57B, 4 ranks */
    "hidden=2048,inter=384,experts=128,topk=8",  /* Qwen3 30B, 2 ranks */
    "hidden=4096,inter=768,experts=128,topk=8",  /* Qwen3 235B, 2 ranks */
    "hidden=4096,inter=384,experts=128,topk=8",  /* Qwen3 235B, 4 ranks */
    "hidden=2048,inter=1408,experts=64,topk=6",  /* DeepSeek V2 Lite */
    "hidden=7168,inter=256,experts=256,topk=8",  /* DeepSeek V3, 8 ranks */
    "hidden=4096,inter=704,experts=128,topk=8",  /* GLM-4.5 Air, 2 ranks */
    "hidden=5120,inter=384,experts=160,topk=8",  /* GLM-4.5, 4 ranks */
    "hidden=3072,inter=768,experts=256,topk=8",  /* MiniMax M2, 2 ranks */
    "hidden=2048,inter=256,experts=512,topk=10", /* Qwen3 Next, 2 ranks */
};

/* A seed draws two of each kind. */
static const struct {
    const char *opening;
    const char *const *sizes;
    int count;
} kinds[] = {
    {"gemm:m", qkv, NV4_COUNT(qkv)},
    {"gemm:m", attention_output, NV4_COUNT(attention_output)},
    {"gemm:m", down, NV4_COUNT(down)},
    {"dual:m", gate_and_up, NV4_COUNT(gate_and_up)},
    {"moe:tokens", experts, NV4_COUNT(experts)},
};

/* In [0, 1), and the same on every machine. */
static double draw(int64_t seed, const char *subject, int index)
{
    char numbers[48];
    snprintf(numbers, sizeof numbers, "%lld %d", (long long)seed, index);
    nv4_hash hash = nv4_hash_lines((const char *const[]){subject, numbers}, 2);
    return (hash.bytes[0] << 16 | hash.bytes[1] << 8 | hash.bytes[2]) * 0x1p-24;
}

nvfp4_status nv4_sweep_add(nv4_problems *problems, int64_t seed)
{
    for (int kind = 0; kind < NV4_COUNT(kinds); kind++) {
        int count = kinds[kind].count, first = (int)(draw(seed, "first", kind) * count);
        int second = (first + 1 + (int)(draw(seed, "second", kind) * (count - 1))) % count;
        for (int i = 0; i < 2; i++) {
            char text[128];
            snprintf(text, sizeof text, "%s=1..%d,%s,input=bf16", kinds[kind].opening, MAX_TOKENS,
                     kinds[kind].sizes[i ? second : first]);
            NV4_TRY(nv4_problems_add(problems, text, NV4_SWEEP));
        }
    }
    return NVFP4_OK;
}

bool nv4_sweep_holds(const char *problem)
{
    for (int kind = 0; kind < NV4_COUNT(kinds); kind++)
        for (int i = 0; i < kinds[kind].count; i++)
            if (strstr(problem, kinds[kind].sizes[i]))
                return true;
    return false;
}

static int compare_counts(const void *left, const void *right)
{
    return (int)(*(const int64_t *)left - *(const int64_t *)right);
}

void nv4_sweep_counts(const char *layer, int64_t seed, int64_t tokens[NV4_SWEEP_COUNTS])
{
    /* One past a power of two is where a bucket or a tile is at its emptiest. */
    static const int64_t fixed[] = {1, 2, 5, 9, 17, 33, 65, 129, 257, 513, 1025, 2049};
    /* One more is drawn from each span, evenly on a logarithmic scale. */
    static const double spans[][2] = {{10, 64}, {66, 128}, {130, 256}, {258, 512}, {514, 2048}, {2050, MAX_TOKENS}};
    _Static_assert(NV4_COUNT(fixed) + NV4_COUNT(spans) == NV4_SWEEP_COUNTS, "every count has one source");

    for (int i = 0; i < NV4_COUNT(fixed); i++)
        tokens[i] = fixed[i];
    for (int i = 0; i < NV4_COUNT(spans); i++) {
        double least = spans[i][0], end = spans[i][1] + 1;
        int64_t count = (int64_t)(least * pow(end / least, draw(seed, layer, i)));
        bool is_fixed = bsearch(&count, fixed, NV4_COUNT(fixed), sizeof *fixed, compare_counts);
        tokens[NV4_COUNT(fixed) + i] = count - is_fixed;
    }
    qsort(tokens, NV4_SWEEP_COUNTS, sizeof *tokens, compare_counts);
}
