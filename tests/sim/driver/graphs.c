/* Stream capture. A graph is its tasks in the order of their capture, which respects every dependency. */
#include "driver/state.h"

/* Its address stands for the thread. */
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
static long captures;

void graph_add(graph *g, const task *t)
{
    task *kept = APPEND(g->tasks);
    *kept = *t;
    if (t->kind == TASK_LAUNCH)
        kept->launch.parameters = memcpy(zeroed(t->bytes, 1), t->launch.parameters, t->bytes);
}

void graph_clear(graph *g)
{
    for (size_t i = 0; i < g->tasks.count; i++)
        free(g->tasks.items[i].launch.parameters);
    free(g->tasks.items);
}

CUresult invalidate_capture(graph *g, const char *function)
{
    g->invalidated = true;
    return report(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "%s is not allowed during stream capture", function);
}

CUresult check_no_capture(const char *function)
{
    size_t cursor = 0;
    for (graph *g; captures && thread_mode != CU_STREAM_CAPTURE_MODE_RELAXED && (g = object_next(GRAPH, &cursor));) {
        bool both_global = g->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        if (g->origin && g->mode != CU_STREAM_CAPTURE_MODE_RELAXED && (g->thread == &thread_mode || both_global))
            return invalidate_capture(g, function);
    }
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    ENTER();
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode)
{
    ENTER();
    stream *s;
    TRY(find_stream(handle, &s));
    REQUIRE(s->base.handle, STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!s->capture, ILLEGAL_STATE);
    graph *g = s->capture = object_create(GRAPH, sizeof *g, s->base.context);
    g->origin = s;
    g->thread = &thread_mode;
    g->mode = mode;
    captures++;
    return CUDA_SUCCESS;
}

static void stop_capture(graph *g)
{
    size_t cursor = 0;
    for (stream *s; (s = object_next(STREAM, &cursor));)
        if (s->capture == g)
            s->capture = NULL;
    g->origin = NULL;
    captures--;
}

void capture_abandon(graph *g)
{
    stop_capture(g);
    object_destroy(&g->base);
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph_handle)
{
    LOCK(__func__);
    stream *s;
    TRY(find_stream(handle, &s));
    graph *g = s->capture;
    REQUIRE(g && g->origin == s, ILLEGAL_STATE);
    *graph_handle = NULL;
    if (g->invalidated || planted) {
        capture_abandon(g);
        return planted ? planted : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    }
    stop_capture(g);
    *graph_handle = g->base.handle;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status)
{
    ENTER();
    stream *s;
    TRY(find_stream(handle, &s));
    *status = !s->capture               ? CU_STREAM_CAPTURE_STATUS_NONE
              : s->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                        : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode *nodes, size_t *count)
{
    ENTER();
    const graph *g = object_find(GRAPH, handle);
    REQUIRE(g, INVALID_VALUE);
    REQUIRE(!nodes, NOT_SUPPORTED);
    *count = g->tasks.count;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph handle, unsigned long long flags)
{
    (void)flags;
    ENTER();
    const graph *g = object_find(GRAPH, handle);
    REQUIRE(g, INVALID_VALUE);
    graph *copy = object_create(EXECUTABLE, sizeof *copy, g->base.context);
    for (size_t i = 0; i < g->tasks.count; i++)
        graph_add(copy, &g->tasks.items[i]);
    *executable = copy->base.handle;
    return CUDA_SUCCESS;
}

CUresult cuGraphUpload(CUgraphExec executable, CUstream handle)
{
    ENTER();
    stream *s;
    REQUIRE(object_find(EXECUTABLE, executable), INVALID_VALUE);
    return find_stream(handle, &s);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle)
{
    ENTER();
    const graph *g = object_find(EXECUTABLE, executable);
    REQUIRE(g, INVALID_VALUE);
    stream *s;
    TRY(find_stream(handle, &s));
    if (s->capture)
        return invalidate_capture(s->capture, __func__);
    TRY(s->base.context->fault);
    byte_set_clear(&s->last_written);
    for (size_t i = 0; i < g->tasks.count && !s->base.context->fault; i++)
        TRY(task_run(s, &g->tasks.items[i]));
    return CUDA_SUCCESS;
}

static CUresult destroy(kind k, void *handle)
{
    object *g = object_find(k, handle);
    REQUIRE(g, INVALID_VALUE);
    object_destroy(g);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph handle)
{
    LOCK(__func__);
    TRY(destroy(GRAPH, handle));
    return planted;
}

CUresult cuGraphExecDestroy(CUgraphExec handle)
{
    LOCK(__func__);
    TRY(destroy(EXECUTABLE, handle));
    return planted;
}
