/* The template engine's errors, memory and names. */
#include "template/engine.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct nv4_chunk {
    struct nv4_chunk *next;
    _Alignas(max_align_t) char bytes[];
};

void nv4_engine_report(nv4_engine *engine, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char message[512];
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (engine->line)
        nv4_set_error("%s:%d: %s", engine->line->path, engine->line->number, message);
    else
        nv4_set_error("%s", message);
    engine->status = NVFP4_ERROR_INTERNAL;
}

static bool out_of_memory(nv4_engine *engine)
{
    engine->status = nv4_fail(NVFP4_ERROR_OUT_OF_MEMORY, "out of host memory while expanding a template");
    return false;
}

void nv4_engine_report_expected(nv4_engine *engine, const char *what, const char *at)
{
    int length = (int)strcspn(at, "\r\n");
    if (length == 0)
        nv4_engine_report(engine, "expected %s at the end of the line", what);
    else
        nv4_engine_report(engine, "expected %s at '%.*s'", what, length < 40 ? length : 40, at);
}

bool nv4_engine_expect_end(nv4_engine *engine, const char *at)
{
    return *at == '\0' || *at == '\n' || (at[0] == '#' && at[1] == '#') ||
           nv4_engine_expected(engine, "the end of the line", at);
}

bool nv4_engine_step(nv4_engine *engine)
{
    return ++engine->steps <= NV4_TEMPLATE_MAX_STEPS ||
           nv4_engine_fail(engine, "runaway expansion: more than %d steps", NV4_TEMPLATE_MAX_STEPS);
}

bool nv4_engine_descend(nv4_engine *engine)
{
    return ++engine->depth <= NV4_TEMPLATE_MAX_DEPTH ||
           nv4_engine_fail(engine, "runaway recursion: nested more than %d deep", NV4_TEMPLATE_MAX_DEPTH);
}

bool nv4_engine_check_text(nv4_engine *engine, const nv4_text *text, size_t start)
{
    if (text->failed)
        return out_of_memory(engine);
    return text->length - start <= NV4_TEMPLATE_MAX_BYTES ||
           nv4_engine_fail(engine, "runaway expansion: more than %d bytes of text", NV4_TEMPLATE_MAX_BYTES);
}

void *nv4_engine_allocate(nv4_engine *engine, size_t bytes)
{
    engine->allocated += sizeof(struct nv4_chunk) + bytes;
    if (engine->allocated > NV4_TEMPLATE_MAX_BYTES) {
        nv4_engine_report(engine, "runaway expansion: more than %d bytes of memory", NV4_TEMPLATE_MAX_BYTES);
        return NULL;
    }
    struct nv4_chunk *chunk = malloc(sizeof *chunk + bytes);
    if (!chunk) {
        out_of_memory(engine);
        return NULL;
    }
    chunk->next = engine->chunks;
    engine->chunks = chunk;
    return chunk->bytes;
}

bool nv4_engine_keep_scratch(nv4_engine *engine, size_t start, nv4_span *kept)
{
    nv4_text *scratch = &engine->scratch;
    if (!nv4_engine_check_text(engine, scratch, 0))
        return false;
    size_t length = scratch->length - start;
    char *copy = nv4_engine_allocate(engine, length + 1);
    if (!copy)
        return false;
    if (length > 0)
        memcpy(copy, scratch->data + start, length);
    copy[length] = '\0';
    scratch->length = start;
    *kept = (nv4_span){copy, length};
    return true;
}

void nv4_engine_free(nv4_engine *engine)
{
    while (engine->chunks) {
        struct nv4_chunk *next = engine->chunks->next;
        free(engine->chunks);
        engine->chunks = next;
    }
    free(engine->bindings);
    nv4_text_free(&engine->scratch);
}

static unsigned bucket_of(nv4_span name)
{
    uint32_t hash = 2166136261U; /* FNV-1a */
    for (size_t i = 0; i < name.length; i++)
        hash = (hash ^ (unsigned char)name.start[i]) * 16777619U;
    return hash % NV4_TEMPLATE_BUCKETS;
}

static nv4_symbol *search(nv4_symbol *symbol, nv4_space space, nv4_span name)
{
    while (symbol && (symbol->space != space || !nv4_span_equal(symbol->name, name)))
        symbol = symbol->next;
    return symbol;
}

static nv4_symbol *intern(nv4_engine *engine, nv4_space space, nv4_span name)
{
    nv4_symbol **bucket = &engine->buckets[bucket_of(name)];
    nv4_symbol *symbol = search(*bucket, space, name);
    if (symbol)
        return symbol;
    symbol = nv4_engine_allocate(engine, sizeof *symbol);
    if (symbol) {
        *symbol = (nv4_symbol){.next = *bucket, .name = name, .space = space, .local = -1};
        *bucket = symbol;
    }
    return symbol;
}

const nv4_term *nv4_engine_find(const nv4_engine *engine, nv4_space space, nv4_span name, bool *is_local)
{
    const nv4_symbol *symbol = search(engine->buckets[bucket_of(name)], space, name);
    if (!symbol)
        return NULL;
    if (is_local)
        *is_local = symbol->local >= engine->frame;
    if (symbol->local >= engine->frame)
        return &engine->bindings[symbol->local].term;
    return symbol->is_global ? &symbol->global : NULL;
}

bool nv4_engine_set_global(nv4_engine *engine, nv4_space space, nv4_span name, nv4_term term, const char *owner)
{
    nv4_symbol *symbol = intern(engine, space, name);
    if (!symbol)
        return false;
    if (symbol->is_global && symbol->owner != owner)
        return nv4_engine_fail(engine, "'%.*s' is already set by %s", NV4_SPAN(name),
                               symbol->owner ? symbol->owner : "C");
    symbol->is_global = true;
    symbol->owner = owner;
    symbol->global = term;
    return true;
}

bool nv4_engine_bind(nv4_engine *engine, nv4_space space, nv4_span name, nv4_term term)
{
    nv4_symbol *symbol = intern(engine, space, name);
    if (!symbol)
        return false;
    if (engine->binding_count == engine->binding_capacity) {
        int capacity = 2 * engine->binding_capacity + 128;
        nv4_binding *bindings = realloc(engine->bindings, (size_t)capacity * sizeof *bindings);
        if (!bindings)
            return out_of_memory(engine);
        engine->bindings = bindings;
        engine->binding_capacity = capacity;
    }
    engine->bindings[engine->binding_count] = (nv4_binding){symbol, symbol->local, term};
    symbol->local = engine->binding_count++;
    return true;
}

void nv4_engine_unbind(nv4_engine *engine, int binding_count)
{
    while (engine->binding_count > binding_count) {
        const nv4_binding *binding = &engine->bindings[--engine->binding_count];
        binding->symbol->local = binding->hides;
    }
}

bool nv4_engine_push_argument(nv4_engine *engine, nv4_term term)
{
    if (engine->argument_count == NV4_TEMPLATE_MAX_ARGUMENTS)
        return nv4_engine_fail(engine, "more than %d arguments at once", NV4_TEMPLATE_MAX_ARGUMENTS);
    engine->arguments[engine->argument_count++] = term;
    return true;
}

bool nv4_engine_bind_parameters(nv4_engine *engine, nv4_span name, const char **at, int first)
{
    int given = engine->argument_count - first;
    int wanted = 0;
    for (; !nv4_scan_char(at, ')'); wanted++) {
        if (wanted > 0 && !nv4_scan_char(at, ','))
            return nv4_engine_expected(engine, "',' or ')' in the definition's parameters", *at);
        nv4_span parameter = nv4_scan_name(at);
        if (parameter.length == 0)
            return nv4_engine_expected(engine, "a name in the definition's parameters", *at);
        if (wanted < given && !nv4_engine_bind(engine, NV4_SPACE_VALUE, parameter, engine->arguments[first + wanted]))
            return false;
    }
    engine->argument_count = first;
    return wanted == given ||
           nv4_engine_fail(engine, "'%.*s' takes %d arguments, and was given %d", NV4_SPAN(name), wanted, given);
}
