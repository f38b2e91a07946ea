#include "jit/choice.h"

#include "jit/source.h"
#include "jit/state.h"
#include "kernels/variant.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert((int)NV4_RECORD_VARIANT_CAPACITY >= (int)NV4_VARIANT_TEXT_CAPACITY, "a record holds any variant");

#define REMEDY "; run nvfp4-tune for this problem on this GPU"

typedef struct subject {
    nv4_record_key key;
    nv4_text problem;
    char features[16];
} subject;

static void release(subject *s)
{
    nv4_text_free(&s->problem);
}

static nvfp4_status describe(const char *gpu, const nvfp4_problem *problem, const nv4_target *target, subject *s)
{
    nv4_problem_format(problem, &s->problem);
    snprintf(s->features, sizeof s->features, "sm_%d%s", target->features, target->specific ? "a" : "");
    s->key = (nv4_record_key){gpu, target->name, s->features, s->problem.data};
    return nv4_text_status(&s->problem);
}

static const char *gpu_name(const nv4_jit *jit)
{
    return jit->device.driver ? jit->device.name : NULL;
}

static nvfp4_status miss(void)
{
    return nv4_fail(NVFP4_ERROR_CACHE_MISS, "there is no usable record for the problem");
}

static nvfp4_status code_of(const nv4_jit *jit, const nvfp4_problem *problem, const nv4_target *target,
                            const nv4_variant *variant, char code[NV4_HASH_TEXT_CAPACITY])
{
    nv4_recipe *recipe NV4_FREED = malloc(sizeof *recipe);
    if (!recipe)
        return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for a recipe");
    nv4_recipe_prepare(problem, target, variant, recipe);
    return nv4_recipe_code(jit, recipe, code);
}

static nvfp4_status to_choice(const nv4_jit *jit, const nv4_record *record, const nvfp4_problem *problem,
                              const nv4_target *target, nv4_choice *choice)
{
    NV4_TRY(nv4_variant_choose(problem, target, record->variant, &choice->variant));
    choice->microseconds = record->microseconds;
    if (!choice->variant.family->unproven)
        return NVFP4_OK;
    if (record->microseconds == 0 || !record->code[0])
        return nv4_fail(NVFP4_ERROR_UNSUPPORTED,
                        "its family has never run on real hardware, and no tuner checked it" REMEDY);
    char code[NV4_HASH_TEXT_CAPACITY];
    NV4_TRY(code_of(jit, problem, target, &choice->variant, code));
    if (strcmp(code, record->code) != 0)
        return nv4_fail(
            NVFP4_ERROR_UNSUPPORTED,
            "its family has never run on real hardware, and its code has changed since it was checked" REMEDY);
    return NVFP4_OK;
}

/* Only the loss of a user's own measurement is worth a warning. */
static nvfp4_status use_record(nv4_jit *jit, nv4_choice_source source, const subject *s, const nv4_record *record,
                               const nvfp4_problem *problem, const nv4_target *target, nv4_choice *choice)
{
    nvfp4_status status = to_choice(jit, record, problem, target, choice);
    if (status == NVFP4_OK || status == NVFP4_ERROR_OUT_OF_MEMORY)
        return status;
    nv4_log_message(&jit->log, source == NV4_CHOICE_STORED ? NVFP4_LOG_WARNING : NVFP4_LOG_INFO,
                    "the record %s for %.200s is kept but not used: %s", record->variant, s->key.problem,
                    nvfp4_last_error());
    return miss();
}

/* A record of a simpler problem gives only a variant: its time and its checked code are not this problem's. */
static nvfp4_status borrow_record(const nv4_record *record, const nvfp4_problem *problem, const nv4_target *target,
                                  nv4_choice *choice)
{
    choice->microseconds = 0;
    nvfp4_status status = nv4_variant_choose(problem, target, record->variant, &choice->variant);
    if (status == NVFP4_ERROR_OUT_OF_MEMORY)
        return status;
    return status == NVFP4_OK && !choice->variant.family->unproven ? NVFP4_OK : miss();
}

static nvfp4_status find_under(nv4_jit *jit, nv4_choice_source source, const char *gpu, int index,
                               const nvfp4_problem *filed_under, const nvfp4_problem *problem, const nv4_target *target,
                               nv4_choice *choice)
{
    subject s NV4_CLEANUP(release) = {0};
    NV4_TRY(describe(gpu, filed_under, target, &s));
    nv4_record record;
    bool found = source == NV4_CHOICE_SHIPPED ? nv4_record_find_shipped(jit->cache, &s.key, index, &record)
                                              : nv4_record_find(jit->cache, &s.key, &record);
    if (!found)
        return miss();
    return filed_under == problem ? use_record(jit, source, &s, &record, problem, target, choice)
                                  : borrow_record(&record, problem, target, choice);
}

/* Takes off one option that leaves the best variant as it is. False if the problem has none. */
static bool simplify(nvfp4_problem *problem)
{
    enum { FEW_TOKENS = 64 }; /* up to which a kernel's start is much of its time */
    if (!problem->has_residual && !problem->experts && problem->tokens <= FEW_TOKENS)
        return false;
    bool *option = problem->has_residual ? &problem->has_residual : &problem->constant_weights;
    bool had = *option;
    *option = false;
    return had;
}

nvfp4_status nv4_choice_find(nv4_jit *jit, nv4_choice_source source, int index, const nvfp4_problem *problem,
                             const nv4_target *target, nv4_choice *choice)
{
    const char *gpu = source == NV4_CHOICE_UNTIMED ? NULL : gpu_name(jit);
    if (source == NV4_CHOICE_STORED && !gpu)
        return miss();
    nvfp4_problem simpler = *problem;
    nvfp4_status status = find_under(jit, source, gpu, index, problem, problem, target, choice);
    while (status == NVFP4_ERROR_CACHE_MISS && source != NV4_CHOICE_UNTIMED && simplify(&simpler))
        status = find_under(jit, source, gpu, index, &simpler, problem, target, choice);
    return status;
}

static nvfp4_status replace(nv4_jit *jit, const subject *s, const nvfp4_problem *problem, const nv4_record *record)
{
    nv4_record old;
    if (nv4_record_find(jit->cache, &s->key, &old)) {
        /* A warm cache is not written to, so it may be read-only. */
        if (strcmp(old.variant, record->variant) == 0 && old.microseconds == record->microseconds &&
            strcmp(old.code, record->code) == 0)
            return NVFP4_OK;
        nv4_choice unused;
        if (s->key.gpu && to_choice(jit, &old, problem, &jit->target, &unused) != NVFP4_OK)
            nv4_record_set_aside(jit->cache, &s->key);
    }
    return nv4_record_store(jit->cache, &s->key, record);
}

nvfp4_status nv4_choice_store(nv4_jit *jit, const nvfp4_problem *problem, const nv4_choice *choice)
{
    const char *gpu = choice->microseconds > 0 ? gpu_name(jit) : NULL;
    /* It would never be used, and would displace a choice that can be. */
    if (!gpu && choice->variant.family->unproven)
        return NVFP4_OK;
    nv4_record record = {.microseconds = gpu ? choice->microseconds : 0};
    nv4_variant_format(&choice->variant, record.variant);
    if (choice->variant.family->unproven)
        NV4_TRY(code_of(jit, problem, &jit->target, &choice->variant, record.code));
    subject s NV4_CLEANUP(release) = {0};
    NV4_TRY(describe(gpu, problem, &jit->target, &s));
    return replace(jit, &s, problem, &record);
}

bool nv4_record_is_outdated(const nv4_record_key *key, const nv4_record *record)
{
    nvfp4_problem problem;
    nv4_target target;
    nv4_choice choice;
    return record->code[0] && nv4_problem_parse(key->problem, &problem) == NVFP4_OK &&
           problem.min_tokens == problem.tokens && problem.tokens > 0 &&
           nv4_target_by_name(key->target, &target) == NVFP4_OK &&
           to_choice(NULL, record, &problem, &target, &choice) == NVFP4_ERROR_UNSUPPORTED;
}
