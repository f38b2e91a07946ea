/* The tools' one way from a file's bytes to text. */
#ifndef NV4_CLI_TEXT_FILE_H
#define NV4_CLI_TEXT_FILE_H

#include "base/text.h"

/* Appends the bytes as UTF-8, with a '?' for each that is not valid in `encoding`: "UTF-8" or "UTF-16". */
nvfp4_status nv4_text_convert(nv4_text *text, const char *encoding, const char *bytes, size_t length);

/* In place. A byte order mark is dropped, and what it marks as UTF-16 becomes UTF-8. */
nvfp4_status nv4_text_decode(nv4_text *text);

/* Reads and decodes a file, or standard input if `path` is NULL. Lines then end in \n. An error does not name
 * the file. */
nvfp4_status nv4_text_read(const char *path, nv4_text *text);

#endif
