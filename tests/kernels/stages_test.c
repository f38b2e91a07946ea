/* How stages fall along K, at sizes and splits that the spread seldom draws together. */
#include "base/arith.h"
#include "batch.h"

#include <criterion/criterion.h>
#include <stdio.h>

/* With whole tiles, stream-K, and each split of a cluster, wherever that is legal. */
static int add_splits(nv4_batch *batch, const char *text, const char *knobs)
{
    const nv4_setting *setting;
    int before = batch->count;
    for (int at = 0; (setting = nv4_setting_at(at)); at++) {
        for (int split = 0; split <= 3; split++) {
            char pin[NV4_VARIANT_TEXT_CAPACITY];
            snprintf(pin, sizeof pin, "%s,split=%d", knobs, split);
            nv4_batch_add_if_legal(batch, setting, (nv4_case){.problem = text, .pin = pin, .once = true});
        }
    }
    return batch->count - before;
}

/* Ten steps, so that a split starts pieces at odd ones. */
Test(stages, a_stage_of_one_slice_takes_its_own_half_of_a_pair_of_scales)
{
    const char *const problems[] = {
        "gemm:m=40,n=200,k=1280,input=bf16",
        "dual:m=40,n=72,k=1280,input=fp16,interleaved=1",
        "grouped:m=30+9,n=72,k=1280+768",
        "moe:tokens=20,hidden=1280,inter=32,experts=3,topk=2",
    };
    nv4_batch batch = {0};
    for (int i = 0; i < NV4_COUNT(problems); i++) {
        cr_assert_gt(add_splits(&batch, problems[i], "family=tiled,k_warps=1"), 0, "%s", problems[i]);
        add_splits(&batch, problems[i], "family=wgmma,k_warps=1,depth=1");
    }
    add_splits(&batch, "gemm:m=130,n=72,k=4864,input=bf16,compute=fp8", "family=wgmma-fp8,depth=1");
    cr_expect_eq(nv4_batch_run(&batch, "pairs of scales"), 0);
}

/* K ends in the first warp's part of the third stage, which a split makes a piece of its own. */
Test(stages, warps_past_the_end_of_k_sit_out_the_last_stage)
{
    nv4_batch batch = {0};
    cr_assert_gt(add_splits(&batch, "gemm:m=9,n=100,k=1072,input=bf16", "family=few-token,k_warps=4,depth=1"), 0);
    cr_assert_gt(add_splits(&batch, "dual:m=3,n=40,k=1168", "family=few-token,k_warps=2,depth=2"), 0);
    cr_assert_gt(add_splits(&batch, "experts:m=30,n=40,k=272,experts=3", "family=few-token,k_warps=4,depth=1"), 0);
    cr_expect_eq(nv4_batch_run(&batch, "last stages"), 0);
}
