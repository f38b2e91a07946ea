/* The benchmark suites. */
#include "cli/problems.h"

#include "base/arith.h"
#include "cli/sweep.h"

#include <stdio.h>
#include <strings.h>

static const char *const gemv[] = {"gemv:m=7168,k=16384,l=1", "gemv:m=4096,k=7168,l=8", "gemv:m=7168,k=2048,l=4", NULL};

static const char *const gemm[] = {"gemm:m=128,n=7168,k=16384", "gemm:m=128,n=4096,k=7168", "gemm:m=128,n=7168,k=2048",
                                   NULL};

static const char *const dual[] = {"dual:m=256,n=4096,k=7168", "dual:m=512,n=4096,k=7168", "dual:m=256,n=3072,k=4096",
                                   "dual:m=512,n=3072,k=7168", NULL};

static const char *const grouped[] = {"grouped:m=80+176+128+72+64+248+96+160,n=4096,k=7168",
                                      "grouped:m=40+76+168+72+164+148+196+160,n=7168,k=2048",
                                      "grouped:m=192+320,n=3072,k=4096", "grouped:m=128+384,n=4096,k=1536", NULL};

static const char *const decode[] = {"gemm:m=1,n=4096,k=4096",   "gemm:m=16,n=4096,k=4096",
                                     "gemm:m=64,n=4096,k=4096",  "gemm:m=1,n=28672,k=4096",
                                     "gemm:m=16,n=28672,k=4096", "gemm:m=64,n=28672,k=4096",
                                     "gemm:m=1,n=8192,k=28672",  "gemm:m=16,n=8192,k=28672",
                                     "gemm:m=64,n=8192,k=28672", NULL};

static const char *const prefill[] = {"gemm:m=256,n=4096,k=4096",
                                      "gemm:m=2048,n=4096,k=4096",
                                      "gemm:m=256,n=28672,k=4096",
                                      "gemm:m=2048,n=28672,k=4096",
                                      "gemm:m=256,n=8192,k=28672",
                                      "gemm:m=2048,n=8192,k=28672",
                                      NULL};

static const char *const moe[] = {"moe:tokens=1,hidden=7168,inter=2048,experts=256,topk=8",
                                  "moe:tokens=16,hidden=7168,inter=2048,experts=256,topk=8",
                                  "moe:tokens=256,hidden=7168,inter=2048,experts=256,topk=8",
                                  "moe:tokens=1,hidden=4096,inter=1536,experts=128,topk=8",
                                  "moe:tokens=16,hidden=4096,inter=1536,experts=128,topk=8",
                                  "moe:tokens=256,hidden=4096,inter=1536,experts=128,topk=8",
                                  "moe:tokens=1,hidden=2048,inter=512,experts=256,topk=8",
                                  "moe:tokens=16,hidden=2048,inter=512,experts=256,topk=8",
                                  "moe:tokens=256,hidden=2048,inter=512,experts=256,topk=8",
                                  NULL};

static const struct {
    const char *name;
    const char *const *shapes;
    const char *keys; /* added to every shape */
    bool in_contest;
} suites[] = {
    {"gemv", gemv, "", true},
    {"gemm", gemm, "", true},
    {"dual", dual, "", true},
    {"grouped", grouped, "", true},
    {"gemv-swizzled", gemv, ",weight_scales=swizzled,input_scales=swizzled", false},
    {"decode", decode, ",input=fp16", false},
    {"decode-bf16", decode, ",input=bf16", false},
    {"prefill", prefill, ",input=fp16", false},
    {"moe", moe, "", false},
};

nvfp4_status nv4_problems_add_suite(nv4_problems *problems, const char *name, int64_t seed)
{
    if (strcasecmp(name, NV4_SWEEP) == 0)
        return nv4_sweep_add(problems, seed);
    bool found = false;
    for (int i = 0; i < NV4_COUNT(suites); i++) {
        if (strcasecmp(name, suites[i].name) != 0 && !(suites[i].in_contest && strcasecmp(name, "contest") == 0))
            continue;
        found = true;
        for (const char *const *shape = suites[i].shapes; *shape; shape++) {
            char text[160];
            snprintf(text, sizeof text, "%s%s", *shape, suites[i].keys);
            NV4_TRY(nv4_problems_add(problems, text, suites[i].name));
        }
    }
    if (found)
        return NVFP4_OK;
    nv4_set_error("unknown suite \"%s\"; the suites are " NV4_SWEEP ", contest", name);
    for (int i = 0; i < NV4_COUNT(suites); i++)
        nv4_set_error("%s, %s", nvfp4_last_error(), suites[i].name);
    return NVFP4_ERROR_INVALID_ARGUMENT;
}
