/* The text form of records, which stored, exported and shipped ones share. No locale changes it. */
#ifndef NV4_CACHE_RECORD_TEXT_H
#define NV4_CACHE_RECORD_TEXT_H

#include "base/text.h"
#include "cache/records.h"

#define NV4_RECORDS_MAGIC "nvfp4-records"

enum { NV4_RECORDS_VERSION = 1 };

/* Whether the record would read back as itself. */
nvfp4_status nv4_record_check(const nv4_record_key *key, const nv4_record *record);

void nv4_records_append_header(nv4_text *text);
/* The line that gives the GPU, target and features of the records below it. */
void nv4_records_append_section(nv4_text *text, const nv4_record_key *key);
/* Pads the problem and the variant to those widths. */
void nv4_records_append_record(nv4_text *text, const nv4_record_key *key, const nv4_record *record, int problem_width,
                               int variant_width);

typedef nvfp4_status (*nv4_record_visitor)(void *user, const nv4_record_key *key, const nv4_record *record);

/* Cuts up `text`, which the keys then point into. Stops at the first fault, and names its line: a
 * later format is NVFP4_ERROR_UNSUPPORTED, and a bad line NVFP4_ERROR_INVALID_ARGUMENT. `visit` may be NULL. */
nvfp4_status nv4_records_parse(char *text, nv4_record_visitor visit, void *user);

#endif
