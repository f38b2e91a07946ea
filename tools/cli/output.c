#include "cli/output.h"

#include "base/arith.h"
#include "cli/text_file.h"
#include "tune/work.h"

#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { MAX_COLUMNS = 16, MAX_CELL_PADDING = 72 };

static const char *clear_line(void)
{
    const char *terminal = getenv("TERM");
    return isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0) ? "\r\033[K" : "";
}

void nv4_say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    flockfile(stderr);
    fprintf(stderr, "%s%s: ", clear_line(), nv4_tool_name);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    funlockfile(stderr);
    va_end(arguments);
}

void nv4_progress(const char *format, ...)
{
    if (!*clear_line())
        return;
    char line[256] = "";
    va_list arguments;
    va_start(arguments, format);
    if (format)
        vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    struct winsize window = {0};
    int columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col ? window.ws_col : 80;
    fprintf(stderr, "%s%.*s", clear_line(), columns - 1, line);
}

int nv4_exit_status(nvfp4_status status)
{
    if (status == NVFP4_OK)
        return NV4_EXIT_OK;
    if (status == NVFP4_ERROR_INTERRUPTED)
        return NV4_EXIT_INTERRUPTED;
    nv4_say("%s", nvfp4_last_error());
    return status == NVFP4_ERROR_INVALID_ARGUMENT ? NV4_EXIT_USAGE : NV4_EXIT_FAILED;
}

int nv4_flush_output(void)
{
    static int error;
    if ((fflush(stdout) != 0 || ferror(stdout)) && !error)
        error = errno ? errno : EIO;
    return error;
}

int nv4_close_output(int exit_status)
{
    int error = nv4_flush_output();
    if (!error)
        return exit_status;
    nv4_say("cannot write the output: %s", strerror(error));
    return NV4_EXIT_FAILED;
}

void *nv4_needed(void *allocation)
{
    if (!allocation) {
        nv4_say("out of memory");
        exit(NV4_EXIT_FAILED);
    }
    return allocation;
}

char *nv4_problem_text(const nvfp4_problem *problem)
{
    nv4_text text = {0};
    nv4_problem_format(problem, &text);
    return nv4_needed(text.failed ? NULL : text.data);
}

/* ---- JSON ------------------------------------------------------------------------------------- */

json_object *nv4_json_object(void)
{
    return nv4_needed(json_object_new_object());
}

/* A message may quote bytes that are not UTF-8, which JSON must be. */
void nv4_json_text(json_object *json, const char *key, const char *text)
{
    nv4_text valid NV4_CLEANUP(nv4_text_free) = {0};
    bool has_text = text && *text && nv4_text_convert(&valid, "UTF-8", text, strlen(text)) == NVFP4_OK;
    json_object_object_add(json, key, has_text ? nv4_needed(json_object_new_string(valid.data)) : NULL);
}

void nv4_json_count(json_object *json, const char *key, int64_t count)
{
    json_object_object_add(json, key, nv4_needed(json_object_new_int64(count)));
}

void nv4_json_number(json_object *json, const char *key, double number)
{
    char digits[32];
    snprintf(digits, sizeof digits, "%.6g", number);
    json_object_object_add(json, key, isfinite(number) ? nv4_needed(json_object_new_double_s(number, digits)) : NULL);
}

void nv4_json_measure(json_object *json, const char *key, double measure)
{
    nv4_json_number(json, key, measure > 0 ? measure : NAN);
}

const char *nv4_json_line(json_object *json)
{
    int style = JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;
    return nv4_needed((void *)json_object_to_json_string_ext(json, style));
}

void nv4_json_print_item(FILE *out, int index, json_object *json)
{
    fprintf(out, "%s\n  %s", index ? "," : "[", nv4_json_line(json));
    json_object_put(json);
}

void nv4_json_end_array(FILE *out, int count)
{
    fputs(count ? "\n]\n" : "[]\n", out);
    nv4_flush_output();
}

/* ---- Tables ----------------------------------------------------------------------------------- */

void nv4_table_cell(nv4_table *table, const char *format, ...)
{
    char *cell NV4_FREED = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&cell, format, arguments);
    va_end(arguments);
    nv4_text_append(&table->cells, nv4_needed(length < 0 ? NULL : cell), (size_t)length + 1);
}

void nv4_table_measure(nv4_table *table, double measure, const char *unit)
{
    if (measure > 0)
        nv4_table_cell(table, "%.*f%s", measure < 1000 ? 2 : 0, measure, unit);
    else
        nv4_table_cell(table, "-");
}

void nv4_table_headings(nv4_table *table, const char *headings)
{
    for (const char *at = headings; *at; at += *at == '|') {
        int length = (int)strcspn(at, "|");
        nv4_table_cell(table, "%.*s", length, at);
        at += length;
    }
}

void nv4_table_rate(nv4_table *table, const nvfp4_problem *problem, double us)
{
    const double balanced_flops_per_byte = 240;
    nv4_work work = nv4_work_of(problem, nv4_expected_experts(problem));
    double bytes = work.bytes[0] + work.bytes[1], flops = work.flops[0] + work.flops[1];
    if (us <= 0)
        nv4_table_cell(table, "-");
    else if (flops > balanced_flops_per_byte * bytes)
        nv4_table_cell(table, "%.0f TFLOP/s", flops / us / 1e6);
    else
        nv4_table_cell(table, "%.0f GB/s", bytes / us / 1e3);
}

void nv4_table_print(nv4_table *table)
{
    const char *cells = nv4_needed(table->cells.failed ? NULL : table->cells.data), *end = cells + table->cells.length;
    int columns = (int)strlen(table->alignments), widths[MAX_COLUMNS] = {0}, column = 0;
    for (const char *cell = cells; cell < end; cell += strlen(cell) + 1, column = (column + 1) % columns)
        widths[column] = (int)nv4_max(widths[column], nv4_min((int64_t)strlen(cell), MAX_CELL_PADDING));
    for (const char *cell = cells; cell < end; cell += strlen(cell) + 1, column = (column + 1) % columns) {
        bool last = column == columns - 1, right = table->alignments[column] == 'r';
        printf("%*s%s", right ? widths[column] : (last ? 0 : -widths[column]), cell, last ? "\n" : "  ");
    }
    nv4_text_free(&table->cells);
    nv4_flush_output();
}
