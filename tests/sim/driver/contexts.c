#include "driver/state.h"

enum { MAX_DEPTH = 64 };

static _Thread_local struct {
    CUcontext handles[MAX_DEPTH];
    int depth;
} stack;

EXPORT CUresult cuCtxCreate_v2(CUcontext *handle, unsigned flags, CUdevice ordinal);

CUresult current_context(context **c)
{
    REQUIRE(stack.depth, INVALID_CONTEXT);
    *c = object_find(CONTEXT, stack.handles[stack.depth - 1]);
    REQUIRE(*c && (*c)->references, CONTEXT_IS_DESTROYED);
    return CUDA_SUCCESS;
}

static context *create_context(int ordinal)
{
    context *c = object_create(CONTEXT, sizeof *c, NULL);
    c->device = ordinal;
    c->default_stream.base.context = c;
    return c;
}

static void empty_context(context *c)
{
    for (kind k = MODULE; k < KINDS; k++) {
        size_t cursor = 0;
        for (object *o; (o = object_next(k, &cursor));)
            if (o->context == c)
                object_destroy(o);
    }
    for (size_t i = 0; memory_at(i);) {
        if (memory_at(i)->owner == c)
            allocation_release(memory_at(i));
        else
            i++;
    }
    byte_set_clear(&c->default_stream.last_written);
    c->fault = CUDA_SUCCESS;
}

static CUresult push(CUcontext handle)
{
    REQUIRE(object_find(CONTEXT, handle), INVALID_CONTEXT);
    REQUIRE(stack.depth < MAX_DEPTH, OUT_OF_MEMORY);
    stack.handles[stack.depth++] = handle;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *handle, CUdevice ordinal)
{
    ENTER();
    REQUIRE(ordinal >= 0 && ordinal < driver.device_count, INVALID_DEVICE);
    device *d = &driver.devices[ordinal];
    if (!d->primary)
        d->primary = create_context(ordinal);
    d->primary->references++;
    *handle = d->primary->base.handle;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal)
{
    LOCK(__func__);
    REQUIRE(ordinal >= 0 && ordinal < driver.device_count, INVALID_DEVICE);
    context *c = driver.devices[ordinal].primary;
    REQUIRE(c && c->references, INVALID_CONTEXT);
    if (!--c->references)
        empty_context(c);
    return planted;
}

CUresult cuCtxCreate_v2(CUcontext *handle, unsigned flags, CUdevice ordinal)
{
    (void)flags;
    ENTER();
    REQUIRE(ordinal >= 0 && ordinal < driver.device_count, INVALID_DEVICE);
    context *c = create_context(ordinal);
    c->references = 1;
    *handle = c->base.handle;
    return push(*handle);
}

#if CUDA_VERSION >= 13000
CUresult cuCtxCreate(CUcontext *handle, CUctxCreateParams *parameters, unsigned flags, CUdevice ordinal)
{
    (void)parameters;
    return cuCtxCreate_v2(handle, flags, ordinal);
}
#endif

CUresult cuCtxDestroy(CUcontext handle)
{
    LOCK(__func__);
    context *c = object_find(CONTEXT, handle);
    REQUIRE(c && c != driver.devices[c->device].primary, INVALID_CONTEXT);
    stack.depth -= stack.depth && stack.handles[stack.depth - 1] == handle;
    empty_context(c);
    object_destroy(&c->base);
    return planted;
}

CUresult cuCtxGetCurrent(CUcontext *handle)
{
    ENTER();
    *handle = stack.depth ? stack.handles[stack.depth - 1] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext handle)
{
    ENTER();
    REQUIRE(!handle || object_find(CONTEXT, handle), INVALID_CONTEXT);
    stack.depth -= stack.depth > 0;
    return handle ? push(handle) : CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext handle)
{
    ENTER();
    return push(handle);
}

CUresult cuCtxPopCurrent(CUcontext *handle)
{
    LOCK(__func__);
    REQUIRE(stack.depth, INVALID_CONTEXT);
    stack.depth--;
    if (handle)
        *handle = stack.handles[stack.depth];
    return planted;
}

CUresult cuCtxGetDevice(CUdevice *ordinal)
{
    ENTER();
    context *c;
    TRY(current_context(&c));
    *ordinal = c->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
    ENTER();
    context *c;
    TRY(current_context(&c));
    size_t cursor = 0;
    for (stream *s; (s = object_next(STREAM, &cursor));) {
        if (s->base.context != c)
            continue;
        if (s->capture)
            return invalidate_capture(s->capture, __func__);
        byte_set_clear(&s->last_written);
    }
    byte_set_clear(&c->default_stream.last_written);
    return c->fault;
}
