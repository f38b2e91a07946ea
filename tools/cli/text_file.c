#include "cli/text_file.h"

#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <string.h>

enum { MAX_FILE_BYTES = 64 << 20 };

nvfp4_status nv4_text_convert(nv4_text *text, const char *encoding, const char *bytes, size_t length)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return nv4_fail(NVFP4_ERROR_UNSUPPORTED, "iconv cannot read %s: %s", encoding, strerror(errno));
    size_t unit = strcmp(encoding, "UTF-16") == 0 ? 2 : 1;
    for (int fault = E2BIG; fault == E2BIG || fault == EILSEQ;) {
        char block[4096], *end = block;
        size_t room = sizeof block - 1;
        fault = iconv(converter, (char **)&bytes, &length, &end, &room) == (size_t)-1 ? errno : 0;
        if (fault == EILSEQ) {
            *end++ = '?';
            bytes += unit;
            length -= unit;
        }
        nv4_text_append(text, block, (size_t)(end - block));
    }
    iconv_close(converter);
    return nv4_text_status(text);
}

nvfp4_status nv4_text_decode(nv4_text *text)
{
    if (strncmp(text->data, "\xEF\xBB\xBF", 3) == 0) {
        text->length -= 3;
        memmove(text->data, text->data + 3, text->length + 1);
    } else if (strncmp(text->data, "\xFF\xFE", 2) == 0 || strncmp(text->data, "\xFE\xFF", 2) == 0) {
        nv4_text wide NV4_CLEANUP(nv4_text_free) = *text;
        *text = (nv4_text){0};
        return nv4_text_convert(text, "UTF-16", wide.data, wide.length);
    }
    return NVFP4_OK;
}

nvfp4_status nv4_text_read(const char *path, nv4_text *text)
{
    FILE *file = path ? fopen(path, "rb") : stdin;
    while (file && !feof(file) && !ferror(file) && text->length <= MAX_FILE_BYTES && !text->failed) {
        char block[4096];
        nv4_text_append(text, block, fread(block, 1, sizeof block, file));
    }
    int error = !file || ferror(file) ? errno : 0;
    if (file && path)
        fclose(file);
    if (error)
        return nv4_fail(NVFP4_ERROR_IO, "%s", strerror(error));
    if (text->length > MAX_FILE_BYTES)
        return nv4_refuse("it is larger than %d MiB", MAX_FILE_BYTES >> 20);
    nv4_text_append(text, "", 0);
    NV4_TRY(nv4_text_status(text));
    NV4_TRY(nv4_text_decode(text));
    if (strlen(text->data) != text->length)
        return nv4_refuse("it is not text");
    text->length = 0;
    for (const char *at = text->data; *at; at++)
        if (at[0] != '\r' || at[1] != '\n')
            text->data[text->length++] = (char)(*at == '\r' ? '\n' : *at);
    text->data[text->length] = '\0';
    return NVFP4_OK;
}
