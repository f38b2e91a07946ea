#include "driver/state.h"

enum { FIRST_HANDLE = 0x1000, HANDLE_STEP = 16 };

static LIST(object *) objects;

void *object_create(kind k, size_t size, context *owner)
{
    object *o = zeroed(1, size);
    *o = (object){k, (void *)(FIRST_HANDLE + objects.count * HANDLE_STEP), owner};
    *APPEND(objects) = o;
    driver.live[k]++;
    return o;
}

static size_t index_of(const void *handle)
{
    return ((uintptr_t)handle - FIRST_HANDLE) / HANDLE_STEP;
}

void *object_find(kind k, const void *handle)
{
    object *o = index_of(handle) < objects.count ? objects.items[index_of(handle)] : NULL;
    return o && o->kind == k && o->handle == handle ? o : NULL;
}

void *object_next(kind k, size_t *cursor)
{
    while (*cursor < objects.count) {
        object *o = objects.items[(*cursor)++];
        if (o && o->kind == k)
            return o;
    }
    return NULL;
}

void object_destroy(object *o)
{
    if (o->kind == MODULE)
        program_free(((module *)o)->program);
    else if (o->kind == STREAM)
        byte_set_clear(&((stream *)o)->last_written);
    else if (o->kind == GRAPH || o->kind == EXECUTABLE)
        graph_clear((graph *)o);
    objects.items[index_of(o->handle)] = NULL;
    driver.live[o->kind]--;
    free(o);
}
