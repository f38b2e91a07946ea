#include "fixture.h"

#include "cache/record_text.h"
#include "jit/choice.h"
#include "kernels/variant.h"

static nvfp4_status check_record(void *count, const nv4_record_key *key, const nv4_record *record)
{
    ++*(int *)count;
    nvfp4_problem problem;
    nv4_target target;
    nv4_variant variant;
    NV4_TRY(nv4_problem_parse(key->problem, &problem));
    NV4_TRY(nv4_target_by_name(key->target, &target));
    if (strcmp(key->features, key->target) != 0)
        NV4_TRY(nv4_target_restrict(&target, key->features));
    NV4_TRY(nv4_variant_choose(&problem, &target, record->variant, &variant));

    nv4_text canonical = {0};
    nv4_problem_format(&problem, &canonical);
    cr_expect_str_eq(key->problem, canonical.data, "no lookup would find %s", key->problem);
    nv4_text_free(&canonical);
    cr_expect(key->gpu && record->microseconds > 0, "%s was not timed", key->problem);
    if (variant.family->unproven)
        cr_expect(record->code[0] && !nv4_record_is_outdated(key, record), "%s must be tuned again", key->problem);
    return NVFP4_OK;
}

Test(shipped, every_record_can_be_found_and_is_legal)
{
    int count = 0;
    for (const nv4_file *file = nv4_shipped_record_files; file->path; file++) {
        nv4_text copy = {0};
        nv4_text_append(&copy, file->text, strlen(file->text));
        cr_expect_eq(nv4_records_parse(copy.data, check_record, &count), NVFP4_OK, "%s: %s", file->path,
                     nvfp4_last_error());
        nv4_text_free(&copy);
    }
    cr_expect_gt(count, 0, "the library ships no records");
}
