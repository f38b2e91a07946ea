#include "model/findings.h"

#include "cli/output.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

enum { MAX_FINDINGS = 4096, MAX_LINE = 1024 };

/* Also replaces control characters, since the name comes from a file and goes to a terminal. */
static void generalise(const char *name, char pattern[MAX_LINE])
{
    size_t length = 0;
    for (const char *at = name; *at && length < MAX_LINE - 1;) {
        size_t digits = at > name && at[-1] == '.' ? strspn(at, "0123456789") : 0;
        bool is_number = digits > 0 && strchr(". ", at[digits]); /* or the end */
        pattern[length++] = (char)(is_number ? '*' : (unsigned char)*at < ' ' ? '?' : *at);
        at += is_number ? digits : 1;
    }
    pattern[length] = '\0';
}

nvfp4_status nv4_findings_add(nv4_findings *findings, nv4_finding_kind kind, const char *layer, const char *format, ...)
{
    char text[MAX_LINE], pattern[MAX_LINE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    generalise(layer, pattern);
    uint64_t hash = XXH3_64bits(layer, strlen(layer));

    for (size_t i = 0; i < findings->count; i++) {
        nv4_finding *known = &findings->items[i];
        if (known->kind == kind && strcmp(known->layers, pattern) == 0 && strcmp(known->text, text) == 0) {
            known->count += known->latest != hash; /* two engines may run one layer alike */
            known->latest = hash;
            return NVFP4_OK;
        }
    }
    if (findings->count == MAX_FINDINGS)
        return nv4_fail(NVFP4_ERROR_UNSUPPORTED, "%s: the checkpoint has more than %d kinds of layer", pattern,
                        MAX_FINDINGS);
    findings->items = nv4_needed(reallocarray(findings->items, findings->count + 1, sizeof *findings->items));
    findings->items[findings->count++] =
        (nv4_finding){kind, nv4_needed(strdup(text)), nv4_needed(strdup(pattern)), .count = 1, .latest = hash};
    return NVFP4_OK;
}

static bool same_heading(const nv4_finding *a, const nv4_finding *b)
{
    return a->kind == b->kind && strcmp(a->text, b->text) == 0;
}

static bool is_first_of_heading(const nv4_findings *findings, size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (same_heading(&findings->items[i], &findings->items[index]))
            return false;
    return true;
}

static void report_heading(const nv4_findings *findings, const nv4_finding *first, nv4_text *report)
{
    static const char *const prefixes[] = {"", "skipped: ", "note: ", "warning: left out: "};
    nv4_text_printf(report, "%s%s\n", prefixes[first->kind], first->text);
    for (const nv4_finding *item = first; item < findings->items + findings->count; item++)
        if (same_heading(item, first))
            nv4_text_printf(report, "%8zu x %s\n", item->count, item->layers);
}

nvfp4_status nv4_findings_to_model(const nv4_findings *findings, nv4_model *model)
{
    model->problems = nv4_needed(calloc(findings->count + 1, sizeof *model->problems));
    for (nv4_finding_kind kind = NV4_FINDING_PROBLEM; kind <= NV4_FINDING_LEFT_OUT; kind++) {
        for (size_t i = 0; i < findings->count; i++) {
            const nv4_finding *finding = &findings->items[i];
            if (finding->kind != kind || !is_first_of_heading(findings, i))
                continue;
            report_heading(findings, finding, &model->report);
            if (kind == NV4_FINDING_PROBLEM)
                model->problems[model->problem_count++] = nv4_needed(strdup(finding->text));
        }
    }
    return nv4_text_status(&model->report);
}

void nv4_findings_free(nv4_findings *findings)
{
    for (size_t i = 0; i < findings->count; i++) {
        free(findings->items[i].text);
        free(findings->items[i].layers);
    }
    free(findings->items);
    *findings = (nv4_findings){0};
}
