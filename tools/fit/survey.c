/* nvfp4-survey: times many variants of many seeded problems, for nvfp4-fit. It checks no result. */
#include "cli/flags.h"
#include "cli/output.h"
#include "fit/draw.h"
#include "jit/jit.h"
#include "kernels/pin.h"
#include "problem/buckets.h"
#include "tune/builders.h"
#include "tune/search.h"
#include "tune/timing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

const char nv4_tool_name[] = "nvfp4-survey";

enum { LEADERS = 8, OTHERS = 12, FEW_TOKENS = 64, SUBJECTS_AHEAD = 12, REPLAYS = 3 };
static const double OTHERS_MARGIN = 1.15, FEW_TOKENS_MARGIN = 1.3, PASS_US = 250;

/* One problem, whose variants are being built. */
typedef struct subject {
    nvfp4_problem problem;
    nv4_candidate picks[LEADERS + OTHERS];
    nv4_build *builds[LEADERS + OTHERS];
    int count, built;
} subject;

typedef struct survey {
    nv4_jit *jit;
    nv4_rig *rig;
    nv4_target target;
    nv4_builders *builders;
    draw_state state;
    subject subjects[SUBJECTS_AHEAD];
} survey;

/* Whether two variants differ only in knobs that leave the division of work alone. */
static bool are_alike(const nv4_variant *a, const nv4_variant *b)
{
    static const char *const names[] = {"tile", "tokens", "split", "staged", "threads_per_row"};
    bool alike = a->family == b->family;
    for (int i = 0; alike && i < NV4_COUNT(names); i++) {
        int knob = nv4_knob_index(a->family, names[i]);
        alike = knob < 0 || a->knobs[knob] == b->knobs[knob];
    }
    return alike;
}

static void pick(subject *s, const nv4_candidate *candidate, bool may_be_alike)
{
    for (int i = 0; i < s->count; i++) {
        const nv4_variant *a = &s->picks[i].variant, *b = &candidate->variant;
        if (are_alike(a, b) && (!may_be_alike || memcmp(a->knobs, b->knobs, sizeof a->knobs) == 0))
            return;
    }
    s->picks[s->count++] = *candidate;
}

/* The cheapest of several unlike kinds, and then any that the model takes to be close. */
static nvfp4_status start_subject(survey *all, int index)
{
    subject *s = &all->subjects[index];
    s->count = s->built = 0;
    NV4_TRY(draw_problem(all->state, &s->problem));
    nv4_candidate *candidates;
    int count, close = 0;
    NV4_TRY(nv4_variant_list(&s->problem, &all->target, NULL, false, &candidates, &count));
    bool is_cheap = s->problem.tokens <= FEW_TOKENS; /* to compile and to time */
    double limit_us = candidates[0].estimate_us * (is_cheap ? FEW_TOKENS_MARGIN : OTHERS_MARGIN);
    for (; close < count && candidates[close].estimate_us < limit_us; close++)
        if (s->count < LEADERS)
            pick(s, &candidates[close], false);
    for (int i = 0; i < (is_cheap ? OTHERS : OTHERS / 4); i++)
        pick(s, &candidates[(int)(close * pow(erand48(all->state), 2))], true);
    free(candidates);
    for (int i = 0; i < s->count; i++) {
        s->builds[i] = nv4_needed(calloc(1, sizeof(nv4_build)));
        s->builds[i]->tag = index;
        nv4_recipe_prepare(&s->problem, &all->target, &s->picks[i].variant, &s->builds[i]->recipe);
        nv4_builders_submit(all->builders, s->builds[i]);
    }
    return NVFP4_OK;
}

typedef struct timed_call {
    nv4_workload *workload;
    const nv4_program *program;
    int64_t tokens;
} timed_call;

static nvfp4_status run_call(void *user, int index)
{
    const timed_call *timed = user;
    nv4_call call = nv4_workload_call(timed->workload, index);
    call.tokens = timed->tokens;
    return nv4_program_run(timed->program, &call, timed->workload->rig->stream);
}

static void print_trial(const survey *all, const subject *s, int pick, const nv4_contender *times, int count)
{
    char *problem = nv4_problem_text(&s->problem), variant[NV4_VARIANT_TEXT_CAPACITY];
    nv4_variant_format(&s->picks[pick].variant, variant);
    json_object *json = nv4_json_object(), *each = json_object_new_array(), *clusters = json_object_new_array();
    double sum = 0;
    for (int i = 0; i < count; i++) {
        sum += times[i].median_us;
        json_object_array_add(each, json_object_new_double(times[i].median_us));
    }
    for (int per_sm = 1; per_sm <= NV4_MAX_BLOCKS_PER_SM; per_sm++)
        for (int size = 1; size <= NV4_MAX_CLUSTER; size++)
            json_object_array_add(clusters, json_object_new_int(nv4_resident_clusters(&all->target, size, per_sm)));
    nv4_json_text(json, "problem", problem);
    nv4_json_text(json, "variant", variant);
    nv4_json_measure(json, "us", sum / count);
    nv4_json_count(json, "spills", nv4_program_attribute(s->builds[pick]->program, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES));
    json_object_object_add(json, "us_by_count", each);
    json_object_object_add(json, "resident_clusters", clusters);
    puts(nv4_json_line(json));
    json_object_put(json);
    free(problem);
}

static bool is_built(survey *all, const subject *s)
{
    for (const nv4_build *build; s->built < s->count && (build = nv4_builders_take(all->builders));)
        all->subjects[build->tag].built++;
    return s->built == s->count;
}

/* All of a subject's variants take turns, at each count that its bucket is judged at. */
static nvfp4_status time_subject(survey *all, const subject *s, const subject *next, nv4_workload *workload)
{
    int64_t counts[NV4_MAX_JUDGED_COUNTS];
    int count = nv4_judged_counts(&s->problem, 1, counts), total = 0;
    int calls = (int)fmin(workload->calls, 2 + PASS_US / s->picks[0].estimate_us);
    timed_call timed[(LEADERS + OTHERS) * NV4_MAX_JUDGED_COUNTS];
    nv4_contender contenders[NV4_COUNT(timed)];
    for (int i = 0; i < s->count; i++) {
        const nv4_build *build = s->builds[i];
        if (build->status != NVFP4_OK)
            return nv4_fail(build->status, "%s", build->error);
        NV4_TRY(nv4_rig_reserve(all->rig, &all->rig->workspace, build->recipe.workspace_bytes + NV4_COUNTER_BYTES));
        for (int j = 0; j < count; j++, total++) {
            timed[total] = (timed_call){workload, build->program, counts[j]};
            contenders[total] = (nv4_contender){.run = run_call, .user = &timed[total], .calls = calls};
        }
    }
    NV4_TRY(nv4_rig_set(all->rig, all->rig->workspace.address, 0, NV4_COUNTER_BYTES));
    /* A server's GPU is at its power limit, so this one is kept busy until the next subject is built. */
    for (int round = 0; round == 0 || round % 2 || (next != s && !is_built(all, next)); round++)
        NV4_TRY(nv4_time(workload, contenders, total, REPLAYS));
    for (int i = 0; i < s->count; i++)
        print_trial(all, s, i, contenders + (ptrdiff_t)i * count, count);
    return NVFP4_OK;
}

static nvfp4_status finish_subject(survey *all, subject *s, const subject *next)
{
    while (!is_built(all, s))
        continue;
    nv4_workload *workload = NULL;
    nvfp4_status status = nv4_workload_create(all->rig, &s->problem, &workload);
    if (status == NVFP4_OK)
        status = time_subject(all, s, next, workload);
    nv4_workload_destroy(workload);
    for (int i = 0; i < s->count; i++) {
        nv4_program_destroy(s->builds[i]->program);
        free(s->builds[i]);
    }
    return status;
}

static nvfp4_status run_survey(survey *all, int64_t problems, double seconds)
{
    nvfp4_context_options options;
    nvfp4_context_options_init(&options);
    options.cache_dir = "";
    NV4_TRY(nv4_jit_create(&options, &all->jit));
    NV4_TRY(nv4_rig_create(all->jit, &all->rig));
    NV4_TRY(nv4_builders_create(all->jit, &all->builders));
    all->target = nv4_search_target(all->jit);
    double deadline = nv4_seconds() + seconds;
    for (int64_t started = 0, finished = 0;; finished++) {
        for (; started < problems && started < finished + SUBJECTS_AHEAD && nv4_seconds() < deadline; started++)
            NV4_TRY(start_subject(all, (int)(started % SUBJECTS_AHEAD)));
        if (finished == started)
            return NVFP4_OK;
        const subject *next = &all->subjects[nv4_min(finished + 1, started - 1) % SUBJECTS_AHEAD];
        NV4_TRY(finish_subject(all, &all->subjects[finished % SUBJECTS_AHEAD], next));
        nv4_flush_output();
    }
}

int main(int argc, char **argv)
{
    int64_t seed = 1, problems = 500;
    double seconds = HUGE_VAL;
    const nv4_flag flags[] = {
        {"--seed", "N", "Which problems to draw", .count = &seed},
        {"--problems", "N", "How many; 500 by default", .count = &problems},
        {"--seconds", "S", "Start no problem after this long", .measure = &seconds},
        {0},
    };
    static survey all;
    nv4_strings operands = {0};
    nvfp4_status status =
        nv4_flags_parse(&(nv4_command){"Writes trials for nvfp4-fit.", {flags}}, argc, argv, &operands);
    if (status == NVFP4_OK && operands.count > 0)
        status = nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT, "\"%s\" is not a flag; see --help", operands.items[0]);
    all.state[1] = (unsigned short)seed;
    all.state[2] = (unsigned short)(seed >> 16);
    if (status == NVFP4_OK)
        status = run_survey(&all, problems, seconds);
    int exit_status = nv4_exit_status(status);
    nv4_strings_free(&operands);
    nv4_builders_destroy(all.builders);
    nv4_rig_destroy(all.rig);
    nv4_jit_destroy(all.jit);
    return nv4_close_output(exit_status);
}
