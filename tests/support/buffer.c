#include "support/buffer.h"

#include "base/arith.h"
#include "kernels/family.h"
#include "support/device.h"
#include "support/host.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { GUARD_BYTES = 1024, SPARSE_BYTES = 16 << 20, SMALLEST_HOLE = 64 << 10 };

static size_t length(nv4_span span)
{
    return (size_t)(span.end - span.begin);
}

/* A buffer is known by the address of its offset 0, which could be another's too if it lay outside its memory. */
static nv4_span with_origin(nv4_span span)
{
    return (nv4_span){nv4_min(span.begin, 0), span.end};
}

/* Returns where offset 0 of a zeroed copy of the span is. */
static uint8_t *map_span(nv4_span span)
{
    span = with_origin(span);
    if (length(span) < SPARSE_BYTES)
        return (uint8_t *)nv4_test_calloc(length(span), 1) - span.begin;
    void *memory = mmap(NULL, length(span), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        nv4_test_abort("cannot map %zu bytes", length(span));
    return (uint8_t *)memory - span.begin;
}

static void unmap_span(uint8_t *origin, nv4_span span)
{
    span = with_origin(span);
    if (length(span) < SPARSE_BYTES)
        free(origin + span.begin);
    else
        munmap(origin + span.begin, length(span));
}

/* Empty in a matrix that is not live. Rows are numbered through all the matrices. */
static nv4_span row_span(const nv4_extent *extent, int64_t index)
{
    int64_t matrix = index / extent->rows;
    int64_t begin = matrix * extent->strides.batch + index % extent->rows * extent->strides.row;
    return (nv4_span){begin, begin + (!extent->live || extent->live[matrix] ? extent->row_bytes : 0)};
}

static void add_span(nv4_buffer *buffer, int64_t begin, int64_t end)
{
    nv4_span span = {nv4_max(begin, buffer->whole.begin), nv4_min(end, buffer->whole.end)};
    nv4_span *last = buffer->span_count ? &buffer->spans[buffer->span_count - 1] : NULL;
    if (last && span.begin >= last->begin && span.begin < last->end + SMALLEST_HOLE) {
        last->end = nv4_max(last->end, span.end);
        return;
    }
    buffer->spans = realloc(buffer->spans, (size_t)(buffer->span_count + 1) * sizeof span);
    if (!buffer->spans)
        nv4_test_abort("out of memory");
    buffer->spans[buffer->span_count++] = span;
}

static void list_spans(nv4_buffer *buffer)
{
    const nv4_extent *extent = &buffer->extent;
    if (buffer->role == NV4_ROLE_WORKSPACE) {
        add_span(buffer, buffer->whole.begin, NV4_COUNTER_BYTES);
        add_span(buffer, extent->row_bytes, buffer->whole.end);
    } else if (length(buffer->whole) < SPARSE_BYTES) {
        add_span(buffer, buffer->whole.begin, buffer->whole.end);
    } else {
        for (int64_t i = 0; i < extent->count * extent->rows; i++) {
            nv4_span row = row_span(extent, i);
            if (length(row) > 0)
                add_span(buffer, row.begin - 2 * (int64_t)GUARD_BYTES, row.end + GUARD_BYTES);
        }
    }
}

nv4_buffer *nv4_buffer_create(nv4_buffer **list, const char *name, nv4_role role, nv4_extent extent, int alignment)
{
    int64_t first = 0;
    int64_t last = extent.count - 1;
    while (extent.live && first < last && !extent.live[first])
        first++;
    while (extent.live && first < last && !extent.live[last])
        last--;
    int64_t guard = role == NV4_ROLE_INPUT ? 0 : GUARD_BYTES;
    /* Allocations are aligned to 256, so this puts the operand at an odd multiple of its alignment. */
    int64_t begin = first * extent.strides.batch / 256 * 256 - guard - alignment;
    int64_t end = last * extent.strides.batch + (extent.rows - 1) * extent.strides.row + extent.row_bytes + guard;

    nv4_buffer *buffer = nv4_test_calloc(1, sizeof *buffer);
    *buffer = (nv4_buffer){.next = *list, .name = name, .role = role, .extent = extent, .whole = {begin, end}};
    *list = buffer;
    buffer->host = map_span(buffer->whole);
    list_spans(buffer);
    buffer->extent.live = NULL;
    for (int64_t i = 0; i < buffer->span_count; i++)
        memset(buffer->host + buffer->spans[i].begin, NV4_POISON, length(buffer->spans[i]));
    return buffer;
}

void nv4_buffer_destroy(nv4_buffer *buffer)
{
    unmap_span(buffer->host, buffer->whole);
    free(buffer->spans);
    free(buffer);
}

bool nv4_buffer_upload(nv4_buffer *buffer)
{
    if (!buffer->device)
        buffer->device = (uint8_t *)nv4_test_alloc(length(buffer->whole)) - buffer->whole.begin;
    if (buffer->role == NV4_ROLE_WORKSPACE)
        return nv4_test_fill(buffer->device + buffer->whole.begin, NV4_POISON, length(buffer->whole));
    for (int64_t i = 0; i < buffer->span_count; i++) {
        nv4_span span = buffer->spans[i];
        bool done = buffer->role == NV4_ROLE_INPUT
                        ? nv4_test_upload(buffer->device + span.begin, buffer->host + span.begin, length(span))
                        : nv4_test_fill(buffer->device + span.begin, NV4_POISON, length(span));
        if (!done)
            return false;
    }
    return true;
}

bool nv4_buffer_download(nv4_buffer *buffer)
{
    for (int64_t i = 0; i < buffer->span_count; i++) {
        nv4_span span = buffer->spans[i];
        if (!nv4_test_download(buffer->host + span.begin, buffer->device + span.begin, length(span)))
            return false;
    }
    return true;
}

void nv4_buffer_release_device(nv4_buffer *buffer)
{
    if (buffer->device)
        nv4_test_free(buffer->device + buffer->whole.begin);
    buffer->device = NULL;
}

bool nv4_buffer_intact(const nv4_buffer *buffer, nv4_text *report)
{
    uint8_t *inside = map_span(buffer->whole);
    for (int64_t i = 0; i < buffer->extent.count * buffer->extent.rows; i++) {
        nv4_span row = row_span(&buffer->extent, i);
        memset(inside + row.begin, NV4_POISON, length(row));
    }
    int64_t damaged = 0;
    int64_t first = 0;
    for (int64_t i = 0; i < buffer->span_count; i++)
        for (int64_t at = buffer->spans[i].begin; at < buffer->spans[i].end; at++)
            if ((inside[at] | buffer->host[at]) != NV4_POISON && damaged++ == 0)
                first = at;
    unmap_span(inside, buffer->whole);
    if (damaged)
        nv4_text_printf(report, "%" PRId64 " bytes outside the %s were written, the first at its offset %" PRId64 "\n",
                        damaged, buffer->name, first);
    return damaged == 0;
}
