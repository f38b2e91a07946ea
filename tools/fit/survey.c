/* nvfp4-survey: times many variants of many seeded problems, for nvfp4-fit. It checks no result. */
#include "bench/links.h"
#include "cli/flags.h"
#include "cli/output.h"
#include "fit/decode_steps.h"
#include "fit/picks.h"
#include "problem/buckets.h"
#include "tune/builders.h"
#include "tune/search.h"
#include "tune/timing.h"

#include <math.h>
#include <regex.h>
#include <stdlib.h>

const char nv4_tool_name[] = "nvfp4-survey";

enum { SUBJECTS_AHEAD = 12, REPLAYS = 3, MOST_DRAWS = 100000 };
/* Long enough that a heavy product meets the power limit, as it does in a server. */
static const double PASS_US = 1500;

/* One problem, whose variants are being built. */
typedef struct subject {
    picks picked;
    nv4_build *builds[MOST_PICKS];
    int built;
} subject;

typedef struct survey {
    nv4_gpu gpu;
    regex_t wanted;
    nv4_target target;
    nv4_builders *builders;
    draw_state state;
    subject subjects[SUBJECTS_AHEAD];
} survey;

static nvfp4_status start_subject(survey *all, int index)
{
    subject *s = &all->subjects[index];
    s->built = 0;
    for (int draws = 0, matches = false; !matches; draws++) {
        if (draws == MOST_DRAWS)
            return nv4_refuse("--match fits none of %d problems", MOST_DRAWS);
        NV4_TRY(draw_problem(all->state, &s->picked.problem));
        char *text NV4_FREED = nv4_problem_text(&s->picked.problem);
        matches = regexec(&all->wanted, text, 0, NULL, 0) == 0;
    }
    NV4_TRY(pick_variants(all->state, &all->target, &s->picked));
    for (int i = 0; i < s->picked.count; i++) {
        s->builds[i] = nv4_needed(calloc(1, sizeof(nv4_build)));
        s->builds[i]->tag = index;
        nv4_recipe_prepare(&s->picked.problem, &all->target, &s->picked.candidates[i].variant, &s->builds[i]->recipe);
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

static bool is_built(survey *all, const subject *s)
{
    for (const nv4_build *build; s->built < s->picked.count && (build = nv4_builders_take(all->builders));)
        all->subjects[build->tag].built++;
    return s->built == s->picked.count;
}

/* All of a subject's variants take turns, at each count that its bucket is judged at. */
static nvfp4_status time_subject(survey *all, const subject *s, const subject *next, nv4_workload *workload)
{
    nv4_rig *rig = workload->rig;
    int64_t counts[NV4_MAX_JUDGED_COUNTS];
    int count = nv4_judged_counts(&s->picked.problem, 1, counts), total = 0;
    int calls = (int)fmin(workload->calls, 2 + PASS_US / s->picked.candidates[0].estimate_us);
    timed_call timed[MOST_PICKS * NV4_MAX_JUDGED_COUNTS];
    nv4_contender contenders[NV4_COUNT(timed)];
    for (int i = 0; i < s->picked.count; i++) {
        const nv4_build *build = s->builds[i];
        if (build->status != NVFP4_OK)
            return nv4_fail(build->status, "%s", build->error);
        NV4_TRY(nv4_rig_reserve(rig, &rig->workspace, build->recipe.workspace_bytes + NV4_COUNTER_BYTES));
        for (int j = 0; j < count; j++, total++) {
            timed[total] = (timed_call){workload, build->program, counts[j]};
            contenders[total] = (nv4_contender){.run = run_call, .user = &timed[total], .calls = calls};
        }
    }
    NV4_TRY(nv4_rig_set(rig, rig->workspace.address, 0, NV4_COUNTER_BYTES));
    /* A server's GPU is at its power limit, so this one is kept busy until the next subject is built. */
    for (int round = 0; round == 0 || round % 2 || (next != s && !is_built(all, next)); round++)
        NV4_TRY(nv4_time(workload, contenders, total, REPLAYS));
    for (int i = 0; i < s->picked.count; i++) {
        double us = 0;
        for (int j = 0; j < count; j++)
            us += contenders[i * count + j].median_us / count;
        print_trial(&all->target, &s->picked, i, us);
    }
    return NVFP4_OK;
}

static nvfp4_status finish_subject(survey *all, subject *s, const subject *next)
{
    while (!is_built(all, s))
        continue;
    nv4_workload *workload NV4_FREED = NULL;
    nvfp4_status status = nv4_workload_create(all->gpu.rig, &s->picked.problem, &workload);
    if (status == NVFP4_OK)
        status = time_subject(all, s, next, workload);
    for (int i = 0; i < s->picked.count; i++) {
        nv4_program_destroy(s->builds[i]->program);
        free(s->builds[i]);
    }
    return status;
}

static nvfp4_status open_gpu(survey *all)
{
    nvfp4_context_options options;
    nvfp4_context_options_init(&options);
    options.cache_dir = "";
    NV4_TRY(nv4_gpu_open(&options, &all->gpu));
    all->target = nv4_search_target(all->gpu.jit);
    NV4_TRY(nv4_gpu_need_rig(&all->gpu));
    return nv4_builders_create(all->gpu.jit, &all->builders);
}

static nvfp4_status survey_steps(survey *all, int64_t problems, double deadline)
{
    for (int64_t done = 0; done < problems && nv4_seconds() < deadline; done += LAYER_PRODUCTS) {
        nvfp4_problem layer[LAYER_PRODUCTS];
        NV4_TRY(draw_decode_layer(all->state, layer));
        NV4_TRY(survey_decode_step(layer, all->state, &all->gpu));
        nv4_flush_output();
    }
    return NVFP4_OK;
}

static nvfp4_status survey_given_step(survey *all, const nv4_strings *texts)
{
    nvfp4_problem layer[LAYER_PRODUCTS];
    for (int i = 0; i < LAYER_PRODUCTS; i++) {
        NV4_TRY(nv4_problem_parse(texts->items[i], &layer[i]));
        NV4_TRY_IN(nv4_links_takes(&layer[i], i ? &layer[i - 1] : NULL), "%s", texts->items[i]);
    }
    return survey_decode_step(layer, all->state, &all->gpu);
}

static nvfp4_status survey_problems(survey *all, int64_t problems, double deadline)
{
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
    const char *wanted = NULL;
    bool in_steps = false;
    const nv4_flag flags[] = {
        {"--seed", "N", "Which problems to draw", .count = &seed},
        {"--problems", "N", "How many; 500 by default", .count = &problems},
        {"--seconds", "S", "Start no problem after this long", .measure = &seconds},
        {"--match", "REGEX", "Only the problems whose text matches", .text = &wanted},
        {"--decode-steps", NULL,
         "Time dense products that start early, in the chain of a drawn layer, or of four given ones",
         .is_set = &in_steps},
        {0},
    };
    static survey all;
    nv4_strings operands = {0};
    nvfp4_status status =
        nv4_flags_parse(&(nv4_command){"Writes trials for nvfp4-fit.", {flags}}, argc, argv, &operands);
    if (status == NVFP4_OK && operands.count > 0 && (!in_steps || operands.count != LAYER_PRODUCTS))
        status = nv4_refuse("only --decode-steps takes problems, a layer's four; see --help");
    if (status == NVFP4_OK && regcomp(&all.wanted, wanted ? wanted : ".", REG_EXTENDED | REG_NOSUB) != 0)
        status = nv4_refuse("--match is \"%s\", which is not a regular expression", wanted);
    all.state[1] = (unsigned short)seed;
    all.state[2] = (unsigned short)(seed >> 16);
    if (status == NVFP4_OK)
        status = open_gpu(&all);
    if (status == NVFP4_OK && operands.count > 0)
        status = survey_given_step(&all, &operands);
    else if (status == NVFP4_OK)
        status = (in_steps ? survey_steps : survey_problems)(&all, problems, nv4_seconds() + seconds);
    int exit_status = nv4_exit_status(status);
    nv4_strings_free(&operands);
    nv4_builders_destroy(all.builders);
    nv4_gpu_close(&all.gpu);
    return nv4_close_output(exit_status);
}
