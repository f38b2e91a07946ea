/* The commands that only read: list, verify and export. */
#include "commands.h"
#include "inventory.h"

#include "base/arith.h"
#include "cache/record_text.h"
#include "cli/output.h"
#include "compile/compile.h"

#include <string.h>

/* One very long problem should not push every other line's variant off the screen. */
enum { WIDEST_COLUMN = 96 };

static nvfp4_status print(const nv4_text *text, FILE *out)
{
    NV4_TRY(nv4_text_status(text));
    fputs(text->data, out);
    nv4_flush_output();
    return NVFP4_OK;
}

static int widen(int width, const char *cell)
{
    size_t length = strlen(cell);
    return length <= WIDEST_COLUMN ? (int)nv4_max(width, (int64_t)length) : width;
}

static void append_section(const nv4_entry *entries, size_t count, nv4_text *text)
{
    int problem_width = 0;
    int variant_width = 0;
    for (size_t i = 0; i < count; i++) {
        problem_width = widen(problem_width, entries[i].record.key.problem);
        variant_width = widen(variant_width, entries[i].record.record.variant);
    }
    nv4_records_append_section(text, &entries->record.key);
    for (size_t i = 0; i < count; i++)
        nv4_records_append_record(text, &entries[i].record.key, &entries[i].record.record, problem_width,
                                  variant_width);
}

static void append_records(const nv4_inventory *inventory, bool untimed_too, nv4_text *text)
{
    const nv4_entry *entries = inventory->entries;
    size_t count = 0;
    while (count < inventory->count && nv4_entry_is_good(&entries[count], NV4_ENTRY_RECORD))
        count++;
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && nv4_compare_sections(&entries[first].record.key, &entries[end].record.key) == 0)
            end++;
        if (untimed_too || entries[first].record.key.gpu)
            append_section(&entries[first], end - first, text);
    }
}

static void append_totals(const nv4_cache *cache, const nv4_inventory *inventory, nv4_text *text)
{
    size_t records = 0;
    size_t kernels = 0;
    uint64_t bytes = 0;
    for (size_t i = 0; i < inventory->count; i++) {
        records += nv4_entry_is_good(&inventory->entries[i], NV4_ENTRY_RECORD);
        kernels += nv4_entry_is_good(&inventory->entries[i], NV4_ENTRY_KERNEL);
        bytes += inventory->entries[i].bytes;
    }
    nv4_text_printf(text, "%s: %zu record%s, %zu kernel%s, %llu KiB\n", cache->folder, records, records == 1 ? "" : "s",
                    kernels, kernels == 1 ? "" : "s", (unsigned long long)(bytes + 1023) / 1024);
}

nvfp4_status nv4_cache_export(nv4_cache *cache, FILE *out)
{
    nv4_inventory inventory NV4_CLEANUP(nv4_inventory_free) = {0};
    NV4_TRY(nv4_inventory_take(cache, true, &inventory));
    nv4_inventory_remark(cache, &inventory);
    nv4_text text NV4_CLEANUP(nv4_text_free) = {0};
    nv4_records_append_header(&text);
    append_records(&inventory, false, &text);
    return print(&text, out);
}

static void append_kernels(const nv4_inventory *inventory, nv4_text *text)
{
    const char *heading = "\n[kernels]\n";
    for (size_t i = 0; i < inventory->count; i++) {
        const nv4_entry *entry = &inventory->entries[i];
        if (!nv4_entry_is_good(entry, NV4_ENTRY_KERNEL))
            continue;
        const nv4_cached_cubin *cubin = &entry->cubin;
        char day[16] = "";
        struct tm used;
        if (gmtime_r(&entry->used, &used))
            strftime(day, sizeof day, "%Y-%m-%d", &used);
        nv4_text_printf(text, "%s%s  %-7s  %-9s %d.%d  %8llu bytes  used %s  %s\n", heading, entry->name, cubin->target,
                        nv4_compiler_name(cubin->compiler), cubin->compiler_version / 1000,
                        cubin->compiler_version % 1000 / 10, (unsigned long long)entry->bytes, day, cubin->name);
        heading = "";
    }
}

static json_object *object_of(const nv4_entry *entry)
{
    json_object *json = nv4_json_object();
    if (entry->kind == NV4_ENTRY_RECORD) {
        const nv4_record_file *file = &entry->record;
        nv4_json_text(json, "kind", "record");
        nv4_json_text(json, "problem", file->key.problem);
        nv4_json_text(json, "variant", file->record.variant);
        nv4_json_text(json, "gpu", file->key.gpu);
        nv4_json_text(json, "target", file->key.target);
        nv4_json_text(json, "features", file->key.features);
        nv4_json_measure(json, "us", file->record.microseconds);
    } else {
        nv4_json_text(json, "kind", "kernel");
        nv4_json_text(json, "file", entry->name);
        nv4_json_text(json, "name", entry->cubin.name);
        nv4_json_text(json, "target", entry->cubin.target);
        nv4_json_text(json, "compiler", nv4_compiler_name(entry->cubin.compiler));
        nv4_json_count(json, "bytes", (int64_t)entry->bytes);
    }
    return json;
}

static void print_array(const nv4_inventory *inventory, FILE *out)
{
    int count = 0;
    for (size_t i = 0; i < inventory->count; i++) {
        const nv4_entry *entry = &inventory->entries[i];
        if (nv4_entry_is_good(entry, NV4_ENTRY_RECORD) || nv4_entry_is_good(entry, NV4_ENTRY_KERNEL))
            nv4_json_print_item(out, count++, object_of(entry));
    }
    nv4_json_end_array(out, count);
}

nvfp4_status nv4_cache_list(nv4_cache *cache, bool json, FILE *out)
{
    nv4_inventory inventory NV4_CLEANUP(nv4_inventory_free) = {0};
    NV4_TRY(nv4_inventory_take(cache, false, &inventory));
    nv4_inventory_remark(cache, &inventory);
    if (json) {
        print_array(&inventory, out);
        return NVFP4_OK;
    }
    nv4_text text NV4_CLEANUP(nv4_text_free) = {0};
    append_totals(cache, &inventory, &text);
    append_records(&inventory, true, &text);
    append_kernels(&inventory, &text);
    return print(&text, out);
}

nvfp4_status nv4_cache_verify(nv4_cache *cache, FILE *out)
{
    nv4_inventory inventory NV4_CLEANUP(nv4_inventory_free) = {0};
    NV4_TRY(nv4_inventory_take(cache, true, &inventory));
    nv4_text text NV4_CLEANUP(nv4_text_free) = {0};
    size_t bad = 0;
    for (size_t i = 0; i < inventory.count; i++) {
        const nv4_entry *entry = &inventory.entries[i];
        if (!entry->fault)
            continue;
        bool is_newer = entry->state == NV4_FILE_NEWER;
        bad += !is_newer;
        nv4_text_printf(&text, "%s %s/%s: %s\n", is_newer ? "newer" : "bad", entry->shelf->folder, entry->name,
                        entry->fault);
    }
    append_totals(cache, &inventory, &text);
    NV4_TRY(print(&text, out));
    if (bad > 0)
        return nv4_fail(NVFP4_ERROR_IO,
                        "%zu of the files in %s cannot be used; --prune removes damaged kernels, and tuning a problem "
                        "again replaces its record",
                        bad, cache->folder);
    return NVFP4_OK;
}
