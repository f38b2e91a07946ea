#include "tune/timing.h"

#include <stdlib.h>

static nvfp4_status capture(nv4_rig *rig, const nv4_contender *contender, CUgraphExec *executable)
{
    NV4_TRY(NV4_CU(rig->driver, cuStreamBeginCapture, rig->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    nvfp4_status status = NVFP4_OK;
    for (int call = 0; call < contender->calls && status == NVFP4_OK; call++)
        status = contender->run(contender->user, call);
    CUgraph graph = NULL;
    CUresult ended = rig->driver->cuStreamEndCapture(rig->stream, &graph);
    if (status == NVFP4_OK)
        status = nv4_driver_status(rig->driver, ended, "cuStreamEndCapture");
    if (status == NVFP4_OK)
        status = NV4_CU(rig->driver, cuGraphInstantiateWithFlags, executable, graph, 0);
    if (graph)
        rig->driver->cuGraphDestroy(graph);
    return status;
}

static nvfp4_status read_memory(nv4_workload *workload, int kernel, nv4_buffer data)
{
    CUdeviceptr sink = nv4_workload_address(workload, NV4_REGION_TALLY, 0, 0) + offsetof(nv4_tally, sink);
    return nv4_rig_read(workload->rig, kernel, data, sink);
}

/* Nothing waits between replays, so the GPU is still busy when the next one is launched. */
static nvfp4_status replay_all(nv4_workload *workload, const nv4_contender *contenders, const CUgraphExec *graphs,
                               int count, int replays)
{
    nv4_rig *rig = workload->rig;
    nv4_buffer flush = nv4_workload_span(workload, NV4_REGION_FLUSH, NV4_REGION_FLUSH);
    for (int i = 0; i < count; i++)
        NV4_TRY(NV4_CU(rig->driver, cuGraphLaunch, graphs[i], rig->stream));
    const CUevent *event = rig->events;
    for (int turn = 0; turn < replays * count; turn++) {
        if (contenders[turn % count].rewarms)
            NV4_TRY(NV4_CU(rig->driver, cuGraphLaunch, graphs[turn % count], rig->stream));
        NV4_TRY(read_memory(workload, NV4_RIG_FLUSHER, flush));
        NV4_TRY(NV4_CU(rig->driver, cuEventRecord, *event++, rig->stream));
        NV4_TRY(NV4_CU(rig->driver, cuGraphLaunch, graphs[turn % count], rig->stream));
        NV4_TRY(NV4_CU(rig->driver, cuEventRecord, *event++, rig->stream));
    }
    return nv4_rig_wait(rig);
}

static int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double nv4_median(double *values, int count)
{
    qsort(values, (size_t)count, sizeof *values, compare_doubles);
    return values[count / 2];
}

static nvfp4_status collect(nv4_rig *rig, nv4_contender *contenders, int count, int replays)
{
    for (int i = 0; i < count; i++) {
        double us[NV4_FULL_REPLAYS] = {0};
        for (int round = 0; round < replays; round++) {
            const CUevent *events = rig->events + 2 * ((ptrdiff_t)round * count + i);
            float milliseconds = 0;
            NV4_TRY(NV4_CU(rig->driver, cuEventElapsedTime, &milliseconds, events[0], events[1]));
            us[round] = 1e3 * milliseconds / contenders[i].calls;
        }
        contenders[i].median_us = nv4_median(us, replays);
        contenders[i].least_us = us[0];
    }
    return NVFP4_OK;
}

nvfp4_status nv4_time(nv4_workload *workload, nv4_contender *contenders, int count, int replays)
{
    nv4_rig *rig = workload->rig;
    NV4_TRY(nv4_rig_reserve_events(rig, 2 * count * replays));
    CUgraphExec *graphs = (CUgraphExec *)calloc((size_t)count, sizeof(CUgraphExec));
    if (!graphs)
        return nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory for %d graphs", count);
    nvfp4_status status = NVFP4_OK;
    for (int i = 0; i < count && status == NVFP4_OK; i++)
        status = capture(rig, &contenders[i], &graphs[i]);
    if (status == NVFP4_OK)
        status = replay_all(workload, contenders, graphs, count, replays);
    if (status == NVFP4_OK)
        status = collect(rig, contenders, count, replays);
    for (int i = 0; i < count && graphs[i]; i++)
        rig->driver->cuGraphExecDestroy(graphs[i]);
    free((void *)graphs);
    return status;
}

int nv4_screening_calls(int calls, double call_us)
{
    const double long_enough_us = 2000;
    return calls * call_us <= long_enough_us ? calls : (int)nv4_max(2, (int64_t)(long_enough_us / call_us));
}

static size_t place_bytes(size_t bytes)
{
    return (size_t)nv4_round_up((int64_t)bytes, 256);
}

nvfp4_status nv4_reader_run(void *user, int call)
{
    const nv4_reader *reader = user;
    CUdeviceptr place = reader->source.address + (size_t)(call % reader->copies) * place_bytes(reader->bytes);
    return read_memory(reader->workload, reader->kernel, (nv4_buffer){place, reader->bytes});
}

nvfp4_status nv4_reader_choose(nv4_workload *workload, double bytes, nv4_reader *reader, nv4_contender *contender)
{
    nv4_buffer source = {workload->rig->arena.address, (size_t)workload->rotating_bytes};
    int64_t length = nv4_min(nv4_max((int64_t)bytes, 1), (int64_t)source.bytes);
    int64_t wanted = nv4_copies_for(workload->rig->device, (double)length);
    int copies = (int)nv4_max(1, nv4_min(wanted, (int64_t)(source.bytes / place_bytes((size_t)length))));
    int calls = (int)nv4_max(NV4_MIN_CALLS, copies);
    double call_us = bytes / nv4_jit_target(workload->rig->jit)->bytes_per_us;

    nv4_reader readers[NV4_RIG_READERS];
    nv4_contender trials[NV4_RIG_READERS];
    for (int i = 0; i < NV4_RIG_READERS; i++) {
        readers[i] = (nv4_reader){workload, source, (size_t)length, copies, i};
        trials[i] =
            (nv4_contender){.run = nv4_reader_run, .user = &readers[i], .calls = nv4_screening_calls(calls, call_us)};
    }
    NV4_TRY(nv4_time(workload, trials, NV4_RIG_READERS, 5));
    int best = 0;
    for (int i = 1; i < NV4_RIG_READERS; i++)
        if (trials[i].median_us < trials[best].median_us)
            best = i;
    *reader = readers[best];
    *contender = (nv4_contender){.run = nv4_reader_run, .user = reader, .calls = calls};
    return NVFP4_OK;
}
