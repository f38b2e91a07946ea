/* The template engine. docs/templates.md describes the language. */
#ifndef NV4_TEMPLATE_TEMPLATE_H
#define NV4_TEMPLATE_TEMPLATE_H

#include "base/text.h"

enum { NV4_MAX_VALUES = 160 };

typedef struct nv4_value {
    const char *name; /* both strings are static */
    const char *word; /* NULL for a number */
    int64_t number;
    bool is_ambient; /* a template may read it without a #param, or ignore it */
} nv4_value;

/* Start from {0}. Setting a name again replaces it. Overflow sticks, and fails the render. */
typedef struct nv4_values {
    int count;
    bool overflowed;
    nv4_value items[NV4_MAX_VALUES];
} nv4_values;

void nv4_set_value(nv4_values *values, nv4_value value);
void nv4_set_ambient(nv4_values *values, const char *name, int64_t number);
void nv4_set_number(nv4_values *values, const char *name, int64_t number);
void nv4_set_word(nv4_values *values, const char *name, const char *word);

typedef struct nv4_file {
    const char *path; /* a list of files ends with a NULL path */
    const char *text;
} nv4_file;

/* Everything under templates/, by its path there. Embedded at build time. */
extern const nv4_file nv4_template_files[];
/* The tuning records in cache/, likewise. */
extern const nv4_file nv4_shipped_record_files[];

/* Appends the expansion of `path`. An error names the file and line, and the macro calls above. */
nvfp4_status nv4_template_render(const nv4_file *files, const char *path, const nv4_values *values, nv4_text *out);

#endif
