/* The Blackwell families have no hardware to vouch for them, so every one of their variants is run. */
#include "base/arith.h"
#include "batch.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SWIZZLED ",weight_scales=swizzled,input_scales=swizzled"

static void add_every_variant(nv4_batch *batch, const nv4_setting *setting, const nv4_family *family, const char *text)
{
    nvfp4_problem problem = nv4_parsed(text);
    nv4_candidate *candidates;
    int count = nv4_family_variants(family, &problem, &setting->target, &candidates);
    for (int i = 0; i < count; i++) {
        char pin[NV4_VARIANT_TEXT_CAPACITY];
        nv4_variant_format(&candidates[i].variant, pin);
        nv4_batch_add(batch, setting,
                      (nv4_case){.problem = text, .pin = pin, .data = {NV4_PATTERN_SIGNED, .seed = i}, .once = true});
    }
    free(candidates);
}

/* The first with that generation's own instructions, or NULL. */
static const nv4_setting *setting_for(int generation)
{
    const nv4_setting *setting;
    for (int at = 0; (setting = nv4_setting_at(at)); at++) {
        int own = setting->target.arch / 10;
        if (setting->target.specific && own >= 10 && (generation == 0 || own == generation))
            break;
    }
    return setting;
}

static void run_or_skip(nv4_batch *batch, const char *title)
{
    if (batch->count == 0)
        cr_skip_test("needs a Blackwell GPU, or the simulator");
    cr_expect_eq(nv4_batch_run(batch, title), 0);
}

/* Ragged in every direction, and long enough for the ring to wrap and for blocks to share a tile. */
Test(blackwell, every_variant)
{
    static const struct {
        const char *family, *problem;
        int generation; /* 10 is sm_100a and sm_103a; 0 is every Blackwell */
    } cases[] = {
        {"gemv-cvt", "gemv:m=37,k=8224,l=2" SWIZZLED, 0},
        {"mma-cvt", "gemm:m=33,n=130,k=2576,input=fp16", 0},
        {"mma-cvt", "dual:m=9,n=40,k=528,input=bf16", 0},
        {"mma-fp4", "gemm:m=65,n=260,k=1296", 12}, /* which TMA cannot read */
        {"mma-fp4", "gemm:m=65,n=260,k=1568", 12},
        {"mma-fp4", "dual:m=23,n=70,k=288", 12},
        {"tcgen05", "gemm:m=65,n=520,k=2336" SWIZZLED, 10},
        {"tcgen05", "dual:m=390,n=70,k=288" SWIZZLED, 10},
        {"tcgen05", "gemm:m=260,n=20,k=544", 10},
    };
    nv4_batch batch = {0};
    const nv4_family *family;
    int listed = 0;
    for (int index = 0; (family = nv4_family_at(index)); index++) {
        if (!family->unproven)
            continue;
        int earlier = listed;
        for (int i = 0; i < NV4_COUNT(cases); i++) {
            const nv4_setting *setting = setting_for(cases[i].generation);
            int before = batch.count, is_its = strcmp(family->name, cases[i].family) == 0;
            listed += is_its;
            if (is_its && setting) {
                add_every_variant(&batch, setting, family, cases[i].problem);
                cr_expect_gt(batch.count, before, "%s has no variant on %s", family->name, setting->target.name);
            }
        }
        cr_assert_gt(listed, earlier, "family %s needs a case here", family->name);
    }
    cr_assert_eq(listed, NV4_COUNT(cases), "a case names no native family");
    run_or_skip(&batch, "every Blackwell variant");
}

/* A block that takes three tiles or more uses both halves of tensor memory again. */
Test(blackwell, many_tiles_for_each_block)
{
    char list[512] = "grouped:n=40,k=64,m=3";
    for (int group = 1; group < 64; group++)
        snprintf(list + strlen(list), sizeof list - strlen(list), "+%d", group % 5 * 9);
    const char *const problems[] = {list, "dual:m=40,n=700,k=288,l=2" SWIZZLED,
                                    "experts:m=150,n=300,k=96,experts=9" SWIZZLED};
    nv4_batch batch = {0};
    for (int at = 0; nv4_setting_at(at); at++) {
        const nv4_setting *setting = nv4_setting_at(at);
        if (setting->target.arch / 10 != 10 || !setting->target.specific)
            continue;
        for (int i = 0; i < 2 * NV4_COUNT(problems); i++)
            nv4_batch_add(&batch, setting,
                          (nv4_case){.problem = problems[i / 2],
                                     .pin = i % 2 ? "family=tcgen05,tokens=32,split=0" : "family=tcgen05,split=1",
                                     .data.pattern = NV4_PATTERN_SIGNED});
    }
    run_or_skip(&batch, "many tiles");
}

static nvfp4_status choose(const char *arch, const char *features, const char *text, const char *pin,
                           nv4_variant *variant)
{
    nv4_target target;
    cr_assert_eq(nv4_target_by_name(arch, &target), NVFP4_OK);
    cr_assert(!features || nv4_target_restrict(&target, features) == NVFP4_OK);
    nvfp4_problem problem = nv4_parsed(text);
    return nv4_variant_choose(&problem, &target, pin, variant);
}

Test(blackwell, untuned_plans_use_only_proven_families)
{
    static const char *const problems[] = {"gemv:m=128,k=256", "gemm:m=4,n=128,k=256,input=fp16",
                                           "gemm:m=128,n=128,k=256", "dual:m=64,n=64,k=256",
                                           "grouped:m=40+56,n=128,k=256"};
    int checked = 0;
    for (int at = 0; at < nv4_test_device_count(); at++) {
        for (int i = 0; i < NV4_COUNT(problems) && nv4_test_device_at(at)->target.arch >= 100; i++, checked++) {
            const nv4_test_device *device = nv4_test_device_at(at);
            nv4_outcome outcome = nv4_case_run(&(nv4_case){.device = device, .problem = problems[i], .once = true});
            cr_assert(outcome.passed, "%s", outcome.report.data);
            nv4_variant used;
            cr_assert_eq(choose(device->target.name, NULL, problems[i], outcome.variant, &used), NVFP4_OK);
            cr_expect_not(used.family->unproven, "%s got %s", problems[i], outcome.variant);
            nv4_text_free(&outcome.report);
        }
    }
    if (checked == 0)
        cr_skip_test("needs a Blackwell GPU, or the simulator");
}

Test(blackwell, refusals_give_the_rule)
{
    char list[512] = "grouped:n=128,k=256,m=1";
    for (int group = 1; group < 65; group++)
        snprintf(list + strlen(list), sizeof list - strlen(list), "+1");
    const char *gemm = "gemm:m=8,n=128,k=256";
    const struct {
        const char *arch, *features, *problem, *pin, *rule;
    } cases[] = {
        {"sm_90a", NULL, "gemv:m=128,k=256", "family=gemv-cvt", "needs sm_100a, sm_103a, sm_120a or sm_121a"},
        {"sm_100a", NULL, gemm, "family=mma-fp4", "needs sm_120a or sm_121a"},
        {"sm_120a", NULL, gemm, "family=tcgen05", "needs sm_100a or sm_103a"},
        {"sm_120a", "sm_100a", gemm, "family=tcgen05", "needs sm_100a or sm_103a"},
        {"sm_100a", "sm_90a", gemm, "family=tcgen05", "needs sm_100a or sm_103a"},
        {"sm_100a", NULL, gemm, "family=mma-cvt", "only a 16-bit input"},
        {"sm_120a", NULL, "gemm:m=8,n=128,k=256,input=fp16", "family=mma-fp4", "only an fp4 input"},
        {"sm_100a", NULL, "gemm:m=8,n=128,k=176", "family=tcgen05", "aligned to 16 bytes"},
        {"sm_100a", NULL, "grouped:m=8+8,n=128,k=256+176", "family=tcgen05", "aligned to 16 bytes"},
        {"sm_100a", NULL, list, "family=tcgen05", "up to 64 groups"},
    };
    for (int i = 0; i < NV4_COUNT(cases); i++) {
        nv4_variant variant;
        cr_expect_eq(choose(cases[i].arch, cases[i].features, cases[i].problem, cases[i].pin, &variant),
                     NVFP4_ERROR_UNSUPPORTED, "case %d", i);
        cr_expect(strstr(nvfp4_last_error(), cases[i].rule), "case %d: %s", i, nvfp4_last_error());
    }
}
