/* What the tools print: results on stdout, and everything else on stderr. */
#ifndef NV4_CLI_OUTPUT_H
#define NV4_CLI_OUTPUT_H

#include "problem/problem.h"

#include <json.h>
#include <stdio.h>

enum { NV4_EXIT_OK = 0, NV4_EXIT_FAILED = 1, NV4_EXIT_USAGE = 2, NV4_EXIT_INTERRUPTED = 130 };

extern const char nv4_tool_name[]; /* each tool defines it */

/* A line on stderr, after the tool's name. */
void nv4_say(const char *format, ...) NV4_PRINTF(1);
/* A line that the next one replaces, if stderr is a terminal. NULL clears it. */
void nv4_progress(const char *format, ...) NV4_PRINTF(1);

/* Prints the last error, if the status is one, and returns the exit status for it. */
int nv4_exit_status(nvfp4_status status);
/* Follows every result, so that stderr cannot cut into it when both go to one file. Returns the first errno, or 0. */
int nv4_flush_output(void);
/* The same exit status, or NV4_EXIT_FAILED if stdout could not be written. */
int nv4_close_output(int exit_status);

/* Exits if an allocation failed. */
void *nv4_needed(void *allocation) __attribute__((returns_nonnull));
/* The text of a problem, to free(). */
char *nv4_problem_text(const nvfp4_problem *problem);

/* These add a member to an object. NULL and "" are null, and so is a measure that is not positive. */
json_object *nv4_json_object(void);
void nv4_json_text(json_object *json, const char *key, const char *text);
void nv4_json_count(json_object *json, const char *key, int64_t count);
void nv4_json_number(json_object *json, const char *key, double number);
void nv4_json_measure(json_object *json, const char *key, double measure);
const char *nv4_json_line(json_object *json); /* owned by the object */

/* An array with an object on each line. Each is freed once it is printed, since there may be very many. */
void nv4_json_print_item(FILE *out, int index, json_object *json);
void nv4_json_end_array(FILE *out, int count);

/* Cells in aligned columns. `alignments` has an 'l' or an 'r' for each column. Start from {alignments}. */
typedef struct nv4_table {
    const char *alignments;
    nv4_text cells;
} nv4_table;

void nv4_table_cell(nv4_table *table, const char *format, ...) NV4_PRINTF(2);
void nv4_table_measure(nv4_table *table, double measure, const char *unit); /* "-" unless it is positive */
void nv4_table_headings(nv4_table *table, const char *headings);            /* separated by '|' */
/* GB/s or TFLOP/s, whichever limits the problem. */
void nv4_table_rate(nv4_table *table, const nvfp4_problem *problem, double us);
/* Prints and frees it. */
void nv4_table_print(nv4_table *table);

#endif
