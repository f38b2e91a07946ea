#include "support/host.h"

#include "base/arith.h"

#include <ftw.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_THREADS = 64 };

void nv4_test_abort(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    abort();
}

void *nv4_test_calloc(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        nv4_test_abort("cannot allocate %zu items of %zu bytes", count, size);
    return memory;
}

bool nv4_test_switch(const char *name)
{
    const char *value = getenv(name);
    return value && *value && strcmp(value, "0") != 0;
}

typedef struct folder {
    struct folder *next;
    pid_t owner; /* a forked child must not remove its parent's folders */
    char *path;
} folder;

static _Atomic(folder *) folders;

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    remove(path);
    return 0;
}

static void remove_folders(void)
{
    for (folder *entry = atomic_exchange(&folders, NULL), *next; entry; entry = next) {
        next = entry->next;
        if (entry->owner == getpid())
            nftw(entry->path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
        free(entry->path);
        free(entry);
    }
}

const char *nv4_test_folder(void)
{
    const char *parent = getenv("TMPDIR");
    if (!parent || !*parent)
        parent = "/tmp";
    folder *entry = nv4_test_calloc(1, sizeof *entry);
    entry->owner = getpid();
    if (asprintf(&entry->path, "%s/nvfp4-test-XXXXXX", parent) < 0 || !mkdtemp(entry->path))
        nv4_test_abort("cannot create a folder in %s", parent);
    entry->next = atomic_exchange(&folders, entry);
    if (!entry->next)
        atexit(remove_folders);
    return entry->path;
}

typedef struct loop {
    void (*work)(void *user, int64_t index);
    void *user;
    int64_t count;
    _Atomic int64_t next;
} loop;

static atomic_int helpers_running;

static void *help(void *argument)
{
    loop *shared = argument;
    for (int64_t index; (index = shared->next++) < shared->count;)
        shared->work(shared->user, index);
    helpers_running--;
    return NULL;
}

static bool start_helper(loop *shared, int cores, pthread_t *thread)
{
    if (++helpers_running < cores && pthread_create(thread, NULL, help, shared) == 0)
        return true;
    helpers_running--;
    return false;
}

void nv4_test_parallel(int64_t count, void (*work)(void *user, int64_t index), void *user)
{
    cpu_set_t allowed;
    int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    loop shared = {work, user, count, 0};
    pthread_t threads[MAX_THREADS];
    int started = 0;
    for (int64_t index; (index = shared.next++) < count;) {
        while (started < MAX_THREADS && shared.next < count && start_helper(&shared, cores, &threads[started]))
            started++;
        work(user, index);
    }
    while (started > 0)
        pthread_join(threads[--started], NULL);
}
