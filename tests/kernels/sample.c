/* A few small cases of each family, in one plain process, for compute-sanitizer.
 * Usage: nvfp4-sample [FAMILY...] */
#include "base/arith.h"
#include "spread.h"

#include <stdio.h>
#include <string.h>

/* What a spread may miss: scales in pairs, and an MoE layer slot by slot and sorted. */
static const char *const layers[] = {
    "gemm:m=130,n=200,k=1280,input=bf16",
    "moe:tokens=2,hidden=144,inter=272,experts=128,topk=5",
    "moe:tokens=70,hidden=256,inter=128,experts=6,topk=3",
};

/* A short K uses each stage once, which shows racecheck nothing of how a stage is handed back. */
static void add_laps_of_the_ring(nv4_batch *batch)
{
    static const char *const laps[][2] = {
        {"gemm:m=9,n=72,k=4096,input=bf16", "family=few-token,k_warps=4,depth=1,stages=3,split=1"},
        {"gemm:m=9,n=72,k=4240", "family=few-token,k_warps=2,depth=1,stages=3,split=1"},
        {"dual:m=40,n=72,k=2048,input=fp16", "family=tiled,stages=3,split=0"},
        {"gemm:m=40,n=136,k=2048,input=bf16", "family=wgmma,stages=3,split=1,team=1"},
        {"gemm:m=130,n=264,k=2048,input=fp16", "family=wgmma,k_warps=1,depth=1,stages=3,split=1,team=2"},
        {"gemm:m=130,n=72,k=2048,input=bf16,compute=fp8", "family=wgmma-fp8,stages=3,split=1"},
        {"moe:tokens=40,hidden=2048,inter=64,experts=2,topk=2", "family=wgmma,stages=3,split=1"},
    };
    const nv4_setting *setting = nv4_setting_at(0);
    for (int i = 0; i < NV4_COUNT(laps); i++)
        nv4_batch_add_if_legal(batch, setting, (nv4_case){.problem = laps[i][0], .pin = laps[i][1], .once = true});
}

int main(int argc, char **argv)
{
    nv4_batch batch = {0};
    const nv4_family *family;
    for (int index = 0; (family = nv4_family_at(index)); index++) {
        bool wanted = argc == 1;
        for (int i = 1; i < argc; i++)
            wanted |= strcmp(argv[i], family->name) == 0;
        nv4_coverage coverage = {.family = family};
        int before = batch.count;
        const nv4_setting *setting;
        /* A family with few operations makes up its share at the later settings. */
        for (int at = 0; wanted && batch.count - before < 12 && (setting = nv4_setting_at(at)); at++)
            nv4_batch_add_spread(&batch, setting, &coverage,
                                 (nv4_spread){.state = (uint64_t)(index << 8 | at), .work = 2e6, .rounds = 1}, false);
    }
    if (argc == 1) {
        for (int i = 0; i < NV4_COUNT(layers); i++)
            nv4_batch_add_families(&batch, (nv4_case){.problem = layers[i], .data.routing = NV4_ROUTING_HOSTILE});
        add_laps_of_the_ring(&batch);
    }
    if (batch.count == 0) {
        fprintf(stderr, "nvfp4-sample: no such family runs on this device\n");
        return 2;
    }
    return nv4_batch_run(&batch, "sample") == 0 ? 0 : 1;
}
