/* Streams and events. Work is done in the call that submits it. */
#include "driver/state.h"

enum { TASK_NS = 1000, BYTES_PER_NS = 100 };

CUresult find_stream(CUstream handle, stream **s)
{
    if (handle && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
        *s = object_find(STREAM, handle);
        REQUIRE(*s, INVALID_HANDLE);
        return CUDA_SUCCESS;
    }
    context *c;
    TRY(current_context(&c));
    *s = &c->default_stream;
    return CUDA_SUCCESS;
}

CUresult task_run(stream *s, const task *t)
{
    context *c = s->base.context;
    if (t->kind == TASK_LAUNCH)
        return launch_task_run(s, t);
    byte_set_clear(&s->last_written);
    if (t->kind != TASK_RECORD) {
        c->now += TASK_NS + t->bytes / BYTES_PER_NS;
        return memory_task_run(t);
    }
    event *e = object_find(EVENT, t->handle);
    REQUIRE(e, INVALID_HANDLE);
    e->recorded = true;
    e->capture = NULL;
    e->time = c->now++;
    return CUDA_SUCCESS;
}

CUresult submit(CUstream handle, const task *t)
{
    stream *s;
    TRY(find_stream(handle, &s));
    TRY(s->base.context->fault);
    if (!s->capture)
        return task_run(s, t);
    REQUIRE(!s->capture->invalidated, STREAM_CAPTURE_INVALIDATED);
    graph_add(s->capture, t);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *handle, unsigned flags)
{
    ENTER();
    context *c;
    TRY(current_context(&c));
    REQUIRE(flags <= CU_STREAM_NON_BLOCKING, INVALID_VALUE);
    *handle = ((object *)object_create(STREAM, sizeof(stream), c))->handle;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream handle)
{
    LOCK(__func__);
    stream *s = object_find(STREAM, handle);
    REQUIRE(s, INVALID_HANDLE);
    if (s->capture && s->capture->origin == s)
        capture_abandon(s->capture);
    object_destroy(&s->base);
    return planted;
}

static CUresult finish_stream(CUstream handle, const char *function)
{
    stream *s;
    TRY(find_stream(handle, &s));
    if (s->capture)
        return invalidate_capture(s->capture, function);
    byte_set_clear(&s->last_written);
    return s->base.context->fault;
}

CUresult cuStreamSynchronize(CUstream handle)
{
    ENTER();
    return finish_stream(handle, __func__);
}

CUresult cuStreamQuery(CUstream handle)
{
    ENTER();
    return finish_stream(handle, __func__);
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event_handle, unsigned flags)
{
    (void)flags;
    ENTER();
    stream *s;
    TRY(find_stream(handle, &s));
    const event *e = object_find(EVENT, event_handle);
    REQUIRE(e, INVALID_HANDLE);
    graph *g = object_find(GRAPH, e->capture);
    if (g && g->origin && s->base.handle)
        s->capture = g;
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *handle, unsigned flags)
{
    ENTER();
    context *c;
    TRY(current_context(&c));
    event *e = object_create(EVENT, sizeof *e, c);
    e->timed = !(flags & CU_EVENT_DISABLE_TIMING);
    *handle = e->base.handle;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent handle)
{
    LOCK(__func__);
    object *e = object_find(EVENT, handle);
    REQUIRE(e, INVALID_HANDLE);
    object_destroy(e);
    return planted;
}

/* In a capture, only an external record becomes a node that takes the time. */
static CUresult record(CUevent event_handle, CUstream handle, unsigned flags)
{
    stream *s;
    TRY(find_stream(handle, &s));
    event *e = object_find(EVENT, event_handle);
    REQUIRE(e && e->base.context == s->base.context, INVALID_HANDLE);
    REQUIRE(s->capture || !flags, ILLEGAL_STATE);
    if (!s->capture || flags)
        return submit(handle, &(task){.kind = TASK_RECORD, .handle = event_handle});
    e->capture = s->capture->base.handle;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event_handle, CUstream handle)
{
    ENTER();
    return record(event_handle, handle, 0);
}

CUresult cuEventRecordWithFlags(CUevent event_handle, CUstream handle, unsigned flags)
{
    ENTER();
    return record(event_handle, handle, flags);
}

CUresult cuEventSynchronize(CUevent handle)
{
    ENTER();
    const event *e = object_find(EVENT, handle);
    REQUIRE(e, INVALID_HANDLE);
    REQUIRE(!e->capture, CAPTURED_EVENT);
    return e->base.context->fault;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
    ENTER();
    const event *a = object_find(EVENT, start), *b = object_find(EVENT, end);
    REQUIRE(a && b && a->timed && b->timed && a->recorded && b->recorded, INVALID_HANDLE);
    REQUIRE(!a->capture && !b->capture, CAPTURED_EVENT);
    *milliseconds = (float)((double)(int64_t)(b->time - a->time) / 1e6);
    return b->base.context->fault;
}
