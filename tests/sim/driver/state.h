/* The simulated driver's state. One lock guards all of it. It is written against cuda.h, which checks the library's own
 * copy of the ABI. */
#ifndef SIM_DRIVER_STATE_H
#define SIM_DRIVER_STATE_H

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "machine/launch.h"
#include "sim.h"

enum { MAX_DEVICES = 16, DEFAULT_SHARED_LIMIT = 48 << 10 };

typedef enum kind { CONTEXT, MODULE, STREAM, EVENT, GRAPH, EXECUTABLE, KINDS } kind;

/* The start of everything that has a handle. Handles are never reused, so a stale one is refused. */
typedef struct object {
    kind kind;
    void *handle;
    struct context *context;
} object;

typedef struct stream {
    object base;
    struct graph *capture;
    byte_set last_written; /* by the kernels that the next one could overlap */
} stream;

typedef struct context {
    object base;
    int device, references; /* a primary context keeps its handle when it has none */
    CUresult fault;
    uint64_t now; /* nanoseconds */
    stream default_stream;
} context;

typedef struct module {
    object base;
    program *program;
    int shared_limit;
    bool large_clusters, spills;
} module;

typedef struct event {
    object base;
    bool timed, recorded;
    uint64_t time;
    void *capture; /* the handle of the graph being captured when it was recorded */
} event;

/* Work for a stream, done at once or kept in a graph. */
typedef struct task {
    enum { TASK_LAUNCH, TASK_FILL, TASK_UPLOAD, TASK_DOWNLOAD, TASK_COPY, TASK_RECORD } kind;
    void *handle; /* of a module or an event */
    uint64_t device, source;
    void *host;
    size_t bytes; /* to move, or of a launch's parameters */
    uint32_t pattern;
    launch launch;
} task;

typedef struct graph {
    object base;
    LIST(task) tasks;
    stream *origin; /* while it is captured */
    const void *thread;
    CUstreamCaptureMode mode;
    bool invalidated;
} graph;

typedef struct device {
    architecture architecture;
    int sm_count, sm_threads, sm_blocks, block_shared;
    size_t free_bytes;
    context *primary;
} device;

typedef struct driver_state {
    device devices[MAX_DEVICES];
    int device_count, version;
    bool initialised, quiet;
    uint64_t seed;
    long live[KINDS], launches;
    nv4_sim_rewrite *rewrite;
    void *rewrite_user;
    char fault[MESSAGE_SIZE];
} driver_state;

extern driver_state driver;

/* Takes the lock, and counts the call if it has a name. Returns the failure that a test planted, if any. */
CUresult call_begin(const char *function);
void call_end(const CUresult *planted);

#define LOCK(function) __attribute__((cleanup(call_end), unused)) const CUresult planted = call_begin(function)
#define TRY(call)                 \
    do {                          \
        CUresult result = (call); \
        if (result)               \
            return result;        \
    } while (0)
#define REQUIRE(condition, error) TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_##error)
/* Opens a driver function. One that releases something uses LOCK(__func__), and returns `planted` at its end. */
#define ENTER()     \
    LOCK(__func__); \
    TRY(planted);   \
    REQUIRE(driver.initialised, NOT_INITIALIZED)

/* Records a fault or a refusal for the test, prints it, and returns `error`. */
CUresult report(CUresult error, const char *format, ...) PRINTF(2, 3);

void *object_create(kind k, size_t size, context *owner);
void *object_find(kind k, const void *handle);
void object_destroy(object *o);
/* Objects in no order: start `cursor` at 0. NULL after the last. */
void *object_next(kind k, size_t *cursor);

bool devices_configure(const char *list);
CUresult current_context(context **c);
void allocation_release(const allocation *a);
CUresult find_stream(CUstream handle, stream **s);
CUresult submit(CUstream handle, const task *t);
CUresult task_run(stream *s, const task *t);
CUresult memory_task_run(const task *t);
CUresult launch_task_run(stream *s, const task *t);
/* For calls that a capture in progress forbids. */
CUresult check_no_capture(const char *function);
CUresult invalidate_capture(graph *g, const char *function);
void capture_abandon(graph *g);
void graph_add(graph *g, const task *t);
void graph_clear(graph *g);
/* Sets the launch's cluster, and whether it overlaps. */
CUresult read_attributes(const CUlaunchConfig *config, const program *p, launch *l);
uint32_t most_threads(const program *p);

#endif
