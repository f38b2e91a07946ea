#include "bench/measure.h"

#include "api/internal.h"
#include "bench/overheads.h"
#include "bench/peak.h"
#include "tune/timing.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* In a longer pass, the clock that a rival left behind does not matter. */
static const double SHORT_PASS_US = 10000;

static nv4_public_call public_call(const nv4_subject *s, const nv4_call *call)
{
    return (nv4_public_call){s->plan, &s->workload->problem, call, nvfp4_plan_workspace_size(s->plan),
                             s->workload->rig->stream};
}

nvfp4_status nv4_subject_run(void *user, int index)
{
    const nv4_subject *s = user;
    nv4_call call = nv4_workload_call(s->workload, index);
    nv4_public_call arguments = public_call(s, &call);
    return nv4_public_call_run(&arguments);
}

/* The least time in which any kernel could read the first stage's bytes. */
static double reading_us(const nv4_bench *bench, const nv4_work *work)
{
    return work->bytes[0] / nv4_jit_target(bench->gpu->jit)->bytes_per_us;
}

static bool may_need_peak(const nv4_bench *bench)
{
    for (int i = 0; i < bench->results->count; i++) {
        nvfp4_problem problem = nv4_result_problem(bench->options, &bench->results->items[i]);
        nv4_work work = nv4_work_of(&problem, nv4_expected_experts(&problem));
        if (work.flops[0] / bench->results->peak.tflops / 1e6 > 0.5 * reading_us(bench, &work))
            return true;
    }
    return false;
}

static void settle_peak(nv4_bench *bench)
{
    nv4_peak *peak = &bench->results->peak;
    if (peak->settled)
        return;
    peak->settled = true;
    double measured = may_need_peak(bench) ? nv4_measure_tflops(bench->gpu->rig) : 0;
    if (measured > 0)
        *peak = (nv4_peak){measured, NV4_PEAK_CUBLAS, true};
}

static nvfp4_status time_beside_floor(const nv4_bench *bench, nv4_subject *s, nv4_result *result)
{
    nv4_workload *workload = s->workload;
    nv4_contender contenders[1 + NV4_MAX_STAGES] = {{.run = nv4_subject_run, .user = s, .calls = workload->calls}};
    nv4_reader readers[NV4_MAX_STAGES];
    const nv4_work *work = &workload->work;
    double flops_per_us = 1e6 * bench->results->peak.tflops;
    double least_us = fmax(reading_us(bench, work), work->flops[0] / flops_per_us);
    int stages = 0;
    for (; stages < NV4_MAX_STAGES && work->bytes[stages] > 0; stages++)
        NV4_TRY(nv4_reader_choose(workload, work->bytes[stages], &readers[stages], &contenders[1 + stages]));
    for (int i = 0; i <= stages; i++)
        contenders[i].rewarms = least_us * workload->calls < SHORT_PASS_US;
    NV4_TRY(nv4_time(workload, contenders, 1 + stages, NV4_FULL_REPLAYS));
    result->us = contenders[0].median_us;
    for (int i = 0; i < stages; i++)
        result->floor_us += fmax(contenders[1 + i].median_us, work->flops[i] / flops_per_us);
    return NVFP4_OK;
}

static nvfp4_status check_and_time(nv4_bench *bench, nv4_subject *s, int choice, nv4_result *result)
{
    nv4_rig *rig = bench->gpu->rig;
    size_t workspace_bytes = nvfp4_plan_workspace_size(s->plan);
    NV4_TRY(nv4_rig_reserve(rig, &rig->workspace, workspace_bytes));
    double start = nv4_seconds();
    nv4_watchdog_arm(bench->watchdog, s->workload->work.flops[0] / (1e12 * bench->results->peak.tflops));
    NV4_TRY(nv4_check(s->workload, workspace_bytes, nv4_subject_run, s, &result->error));
    double call_seconds = nv4_seconds() - start;

    nv4_watchdog_arm(bench->watchdog, 4 * NV4_FULL_REPLAYS * s->workload->calls * call_seconds);
    if (bench->results->with_overheads) {
        nv4_call call = nv4_workload_call(s->workload, 0);
        nv4_public_call arguments = public_call(s, &call);
        NV4_TRY(nv4_measure_host_time(rig, &arguments, choice, &result->overheads));
    }
    return time_beside_floor(bench, s, result);
}

static nvfp4_status measure_plan(nv4_bench *bench, const nvfp4_plan *plan, const nvfp4_problem *exact,
                                 nv4_result *result)
{
    nv4_subject s = {.plan = plan};
    nvfp4_choice_info choice;
    nvfp4_choice_info_init(&choice);
    int index = 0;
    for (;; index++) {
        NV4_TRY(nvfp4_plan_get_choice(plan, index, &choice));
        if (choice.max_m >= result->tokens || index == nvfp4_plan_choice_count(plan) - 1)
            break;
    }
    snprintf(result->variant, sizeof result->variant, "%s", choice.variant);
    result->origin = choice.origin;

    NV4_TRY(nv4_gpu_need_rig(bench->gpu));
    settle_peak(bench);
    NV4_TRY(nv4_workload_create(bench->gpu->rig, exact, &s.workload));
    nvfp4_status status = nv4_workload_expect(s.workload, choice.compute);
    if (status == NVFP4_OK)
        status = check_and_time(bench, &s, index, result);
    nv4_watchdog_arm(bench->watchdog, -1);
    free(s.workload);
    return status;
}

nvfp4_status nv4_bench_measure(nv4_bench *bench, nv4_result *result)
{
    nvfp4_problem range = nv4_problems_get(&bench->options->problems, result->problem);
    nvfp4_problem exact = nv4_result_problem(bench->options, result);
    if (bench->results->with_overheads)
        NV4_TRY(nv4_measure_planning(bench->options, &exact, &result->overheads));
    const nvfp4_plan_options *options = NV4_PLAN_OPTIONS(.variant = bench->options->pins[0], .effort = bench->effort);
    nvfp4_plan *plan;
    NV4_TRY(nvfp4_plan_create(bench->gpu->context, &range, options, &plan));
    nvfp4_status status = measure_plan(bench, plan, &exact, result);
    nvfp4_plan_destroy(plan);
    return status;
}
