#include "heap.h"

#include "support/host.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>

enum { MAX_LIVE = 1 << 16 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic long count, fail_at;
static bool watching;
static void *live[MAX_LIVE];
static int live_count;

void nv4_heap_fail(long nth)
{
    fail_at = nth ? count + nth : 0;
}

bool nv4_heap_has_failed(void)
{
    return fail_at != 0 && count >= fail_at;
}

long nv4_heap_count(void)
{
    return count;
}

void nv4_heap_start_watching(void)
{
    live_count = 0;
    watching = true;
}

int nv4_heap_stop_watching(void)
{
    watching = false;
    return live_count;
}

static bool must_fail(void)
{
    bool fails = ++count == fail_at;
    if (fails)
        errno = ENOMEM;
    return fails;
}

static void *remember(void *block)
{
    pthread_mutex_lock(&lock);
    if (live_count == MAX_LIVE)
        nv4_test_abort("more than %d live blocks", MAX_LIVE);
    if (watching && block)
        live[live_count++] = block;
    pthread_mutex_unlock(&lock);
    return block;
}

static void forget(void *block)
{
    pthread_mutex_lock(&lock);
    for (int i = live_count - 1; watching && block && i >= 0; i--) {
        if (live[i] == block) {
            live[i] = live[--live_count];
            break;
        }
    }
    pthread_mutex_unlock(&lock);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void *__real_malloc(size_t size), *__wrap_malloc(size_t size);
void *__real_calloc(size_t items, size_t size), *__wrap_calloc(size_t items, size_t size);
void *__real_realloc(void *block, size_t size), *__wrap_realloc(void *block, size_t size);
char *__real_strdup(const char *text), *__wrap_strdup(const char *text);
void __real_free(void *block), __wrap_free(void *block);

void *__wrap_malloc(size_t size)
{
    return must_fail() ? NULL : remember(__real_malloc(size));
}

void *__wrap_calloc(size_t items, size_t size)
{
    return must_fail() ? NULL : remember(__real_calloc(items, size));
}

void *__wrap_realloc(void *block, size_t size)
{
    if (must_fail())
        return NULL;
    forget(block);
    return remember(__real_realloc(block, size));
}

char *__wrap_strdup(const char *text)
{
    return must_fail() ? NULL : remember(__real_strdup(text));
}

void __wrap_free(void *block)
{
    forget(block);
    __real_free(block);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
