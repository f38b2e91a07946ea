/* Command-line flags: a table that says where each value goes, parsed by argp. */
#ifndef NV4_CLI_FLAGS_H
#define NV4_CLI_FLAGS_H

#include "base/error.h"

#include <stdbool.h>

/* Start from {0}. The strings are not owned. */
typedef struct nv4_strings {
    const char **items;
    int count;
} nv4_strings;

void nv4_strings_free(nv4_strings *strings);

/* One destination is set. An entry with only `help` is a heading, and an empty one ends the table. */
typedef struct nv4_flag {
    const char *name, *value_name, *help;
    bool *is_set;
    const char **text;
    nv4_strings *list;
    int64_t *count;  /* a whole number, not negative */
    double *measure; /* a positive number */
} nv4_flag;

typedef struct nv4_command {
    const char *about;         /* the help before the flags, a \v, and the help after them */
    const nv4_flag *tables[3]; /* ends in NULL */
} nv4_command;

/* Exits after --help, --version or an unknown flag. Flags are never abbreviated, so that new ones break no script. */
nvfp4_status nv4_flags_parse(const nv4_command *command, int argc, char **argv, nv4_strings *operands);

#endif
