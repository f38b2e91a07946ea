/* The results of filling a cache: a row for each problem and pin. */
#ifndef NV4_TOOLS_TUNE_ROWS_H
#define NV4_TOOLS_TUNE_ROWS_H

#include "kernels/family.h"
#include "tuner/settings.h"

/* A row of several shapes has the last of theirs in this order. */
typedef enum nv4_row_status {
    NV4_ROW_UNFINISHED,
    NV4_ROW_LISTED,
    NV4_ROW_SKIPPED,  /* it was already tuned */
    NV4_ROW_COMPILED, /* and not timed */
    NV4_ROW_TIMED,    /* and not recorded */
    NV4_ROW_TUNED,
    NV4_ROW_FAILED
} nv4_row_status;

typedef struct nv4_shape_result {
    nv4_row_status status;
    char variant[NV4_VARIANT_TEXT_CAPACITY];
    double us, untuned_us; /* 0 if not timed */
} nv4_shape_result;

typedef struct nv4_row {
    nv4_row_status status;
    int compiled, wrong;
    char failure[1024];
    nv4_shape_result shapes[NV4_MAX_BUCKETS];
} nv4_row;

/* Problem p's row for pin i is number p * pin_count + i. */
void nv4_rows_print(const nv4_settings *settings, const nv4_row *rows);

#endif
