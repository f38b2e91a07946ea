#include "machine/machine.h"

#include <stdarg.h>
#include <stdio.h>

static void append_list(char *message, const char *format, va_list arguments) PRINTF(2, 0);
static void append(char *message, const char *format, ...) PRINTF(2, 3);

static void append_list(char *message, const char *format, va_list arguments)
{
    size_t used = strlen(message);
    vsnprintf(message + used, MESSAGE_SIZE - used, format, arguments);
}

static void append(char *message, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    append_list(message, format, arguments);
    va_end(arguments);
}

static void append_instruction(char *message, const instruction *in)
{
    append(message, "PTX line %u: %.*s", in->line, statement_length(in->text), in->text);
}

static void append_block(char *message, const block *b)
{
    const launch *l = b->cluster->launch;
    append(message, "\n  kernel %s, block (%u, %u, %u) of (%u, %u, %u)", l->program->name, b->position[0],
           b->position[1], b->position[2], l->grid[0], l->grid[1], l->grid[2]);
}

void fault(const warp *w, uint32_t lane, outcome kind, const char *format, ...)
{
    char *message = w->cluster->report->message;
    va_list arguments;
    va_start(arguments, format);
    append_list(message, format, arguments);
    va_end(arguments);
    append(message, "\n  ");
    append_instruction(message, w->at);
    append_block(message, w->block);
    append(message, ", warp %u", w->index);
    if (lane != NO_LANE)
        append(message, ", lane %u (thread %u)", lane, w->index * LANES + lane);
    w->cluster->outcome = kind;
    longjmp(w->cluster->escape, 1);
}

static void append_waiter(char *message, const warp *w)
{
    for (uint32_t i = 0; i < w->path_count; i++) {
        append(message, "\n    warp %u, lanes %08x, ", w->index, w->paths[i].mask);
        append_instruction(message, &w->cluster->launch->program->code.items[w->paths[i].pc]);
    }
    if (w->barrier >= 0)
        append(message, "\n      barrier %d has %u threads", w->barrier, w->block->barriers[w->barrier].arrived);
    else if (w->awaited)
        append(message, "\n      the mbarrier at offset %u, in phase %u, lacks %d of %d arrivals and %d bytes",
               w->awaited->offset, w->awaited->phase, w->awaited->pending, w->awaited->expected, w->awaited->bytes);
}

static bool waits_alike(const warp *a, const warp *b)
{
    return a->path_count == 1 && b->path_count == 1 && a->paths[0].pc == b->paths[0].pc && a->awaited == b->awaited &&
           a->barrier == b->barrier;
}

void fault_deadlock(cluster *c, const char *reason)
{
    char *message = c->report->message;
    append(message, "deadlock: %s", reason);
    for (const warp *w = c->warps; w < c->warps + c->warp_count; w++) {
        if (!w->index)
            append_block(message, w->block);
        if (w->index && waits_alike(w, w - 1))
            append(message, "; so does warp %u", w->index);
        else
            append_waiter(message, w);
    }
    c->outcome = DEADLOCK;
    longjmp(c->escape, 1);
}

uint64_t get_uniform(const warp *w, const operand *op, uint32_t mask)
{
    uint64_t value = get(w, op, first_lane(mask));
    FOR_LANES (lane, op->kind == CONSTANT ? 0 : mask)
        if (get(w, op, lane) != value)
            fault(w, lane, BAD_INSTRUCTION, "an operand that must be the same in every lane is not");
    return value;
}
