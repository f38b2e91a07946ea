#include "support/late.h"

#include "cuda/driver.h"
#include "support/buffer.h"
#include "support/host.h"

#include <string.h>

enum { MOST_RANGES = 240, MOST_DEVICES = 16, BLOCKS = 4, THREADS = 128, PAUSE_NS = 20000 };

typedef struct late_params {
    uint64_t pause_ns;
    struct {
        const void *start;
        int64_t bytes;
    } ranges[MOST_RANGES];
} late_params;

/* Inverts the bytes of range %ctaid.y. */
static const char body[] = ".reg .b64 range, at, end, bytes; .reg .b32 index, thread, pause; .reg .b16 byte;\n"
                           ".reg .pred is_past;\n"
                           "griddepcontrol.launch_dependents;\n"
                           "ld.param.u32 pause, [params]; nanosleep.u32 pause;\n"
                           "mov.u32 index, %ctaid.y; mov.u64 range, params; mad.wide.u32 range, index, 16, range;\n"
                           "ld.param.u64 at, [range+8]; ld.param.u64 bytes, [range+16]; add.u64 end, at, bytes;\n"
                           "mov.u32 index, %ctaid.x; mov.u32 thread, %tid.x; mad.lo.u32 index, index, 128, thread;\n"
                           "mad.wide.u32 at, index, 1, at;\n"
                           "next: setp.ge.u64 is_past, at, end; @is_past bra done;\n"
                           "ld.global.u8 byte, [at]; not.b16 byte, byte; st.global.u8 [at], byte;\n"
                           "add.u64 at, at, 512; bra next;\n"
                           "done: ret;\n";
_Static_assert(BLOCKS *THREADS == 512 && THREADS == 128, "the body has these as numbers");

/* The harness lets one case at a time have the devices. */
static CUfunction inverter(const nv4_driver *driver, const nv4_test_device *device)
{
    static CUfunction functions[MOST_DEVICES];
    CUfunction *function = &functions[device->ordinal];
    if (*function)
        return *function;
    int version = device->target.ptx_version;
    nv4_text ptx = {0};
    nv4_text_printf(&ptx,
                    ".version %d.%d\n.target %s\n.address_size 64\n.visible .entry invert(.param .align 8 .b8 "
                    "params[%zu]) {\n%s}\n",
                    version / 10, version % 10, device->target.name, sizeof(late_params), body);
    CUmodule module;
    if (driver->cuModuleLoadData(&module, ptx.data) != CUDA_SUCCESS ||
        driver->cuModuleGetFunction(function, module, "invert") != CUDA_SUCCESS)
        nv4_test_abort("the driver refused the late writer's PTX");
    nv4_text_free(&ptx);
    return *function;
}

static bool is_constant(const nv4_buffer *buffer)
{
    static const char *const names[] = {"weights",    "weight_scales", "gate_weights", "gate_scales",
                                        "up_weights", "up_scales",     "down_weights", "down_scales"};
    for (int i = 0; i < NV4_COUNT(names); i++)
        if (strcmp(buffer->name, names[i]) == 0)
            return true;
    return false;
}

void nv4_write_operands_late(const nv4_test_device *device, const nv4_operands *operands, nvfp4_stream stream)
{
    if (device->target.arch < 90)
        return;
    late_params params = {0};
    unsigned count = 0;
    for (const nv4_buffer *buffer = operands->buffers; buffer; buffer = buffer->next) {
        /* The simulator faults on any early write, so there it is enough to guard what is read. */
        if (is_constant(buffer) || (device->simulated && buffer->role != NV4_ROLE_INPUT))
            continue;
        for (const nv4_span *span = buffer->spans; span < buffer->spans + buffer->span_count; span++, count++) {
            if (count == MOST_RANGES)
                nv4_test_abort("a case with constant_weights=1 may have at most %d operands", MOST_RANGES);
            params.ranges[count].start = buffer->device + span->begin;
            params.ranges[count].bytes = span->end - span->begin;
        }
    }
    const nv4_driver *driver;
    if (nv4_driver_get(&driver) != NVFP4_OK)
        nv4_test_abort("%s", nvfp4_last_error());
    for (; count > 0 && params.pause_ns <= PAUSE_NS; params.pause_ns += PAUSE_NS)
        if (driver->cuLaunchKernel(inverter(driver, device), BLOCKS, count, 1, THREADS, 1, 1, 0, stream,
                                   (void *[]){&params}, NULL) != CUDA_SUCCESS)
            nv4_test_abort("cannot launch the late writer");
}
