/* Files of problems, however an editor, a shell or a spreadsheet saved them. */
#include "cli/problems.h"

#include "cli/output.h"

#include <errno.h>
#include <string.h>

enum { MAX_FILE_BYTES = 64 << 20 };

static nvfp4_status read_all(const char *path, nv4_text *text)
{
    bool is_stdin = strcmp(path, "-") == 0;
    FILE *file = is_stdin ? stdin : fopen(path, "rb");
    nv4_text_append(text, "", 0);
    while (file && !feof(file) && !ferror(file) && text->length <= MAX_FILE_BYTES) {
        char block[4096];
        nv4_text_append(text, block, fread(block, 1, sizeof block, file));
    }
    int error = !file || ferror(file) ? errno : 0;
    if (file && !is_stdin)
        fclose(file);
    if (error)
        return nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT, "cannot read --shapes %s: %s", path, strerror(error));
    if (text->length > MAX_FILE_BYTES)
        return nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT, "--shapes %s is larger than %d MiB; it takes a problem a line",
                        path, MAX_FILE_BYTES >> 20);
    return nv4_text_status(text);
}

/* In place. Problems are ASCII, so other characters need only stay visible in a message. */
static void narrow_utf16(nv4_text *text)
{
    const unsigned char *bytes = (const unsigned char *)text->data;
    if (text->length < 2 || (bytes[0] + bytes[1] != 0xFF + 0xFE))
        return;
    size_t low = bytes[0] == 0xFE, length = 0;
    for (size_t at = 2; at + 1 < text->length; at += 2) {
        unsigned unit = bytes[at + low] | (unsigned)bytes[at + 1 - low] << 8;
        bool is_blank = unit == 0xA0 || unit == 0xFEFF;
        text->data[length++] = (char)(unit < 0x80 ? unit : (is_blank ? ' ' : '?'));
    }
    text->data[length] = '\0';
    text->length = length;
}

/* Byte order marks, which joined files have inside too, no-break spaces, and the end mark of DOS. */
static void blank_invisibles(char *text)
{
    static const char *const invisibles[] = {"\xEF\xBB\xBF", "\xC2\xA0", "\xE2\x80\x8B", "\x1A"};
    for (size_t i = 0; i < sizeof invisibles / sizeof *invisibles; i++)
        for (char *at = text; (at = strstr(at, invisibles[i]));)
            memset(at, ' ', strlen(invisibles[i]));
}

/* Without its comment, or the blanks and quotes around it. */
static char *trim(char *line)
{
    static const char padding[] = " \t\f\v\"'";
    line += strspn(line, padding);
    size_t length = strcspn(line, "#");
    while (length > 0 && strchr(padding, line[length - 1]))
        length--;
    line[length] = '\0';
    return line;
}

static nvfp4_status add_lines(nv4_problems *problems, const char *path, nv4_text *text)
{
    narrow_utf16(text);
    if (strlen(text->data) != text->length)
        return nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT, "--shapes %s is not text; it takes a problem a line", path);
    blank_invisibles(text->data);
    bool any = false;
    int number = 1;
    for (char *next = text->data; *next; number++) {
        char *line = next, *end = line + strcspn(line, "\r\n");
        next = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
        *end = '\0';
        line = trim(line);
        nvfp4_status status = *line ? nv4_problems_add(problems, line, NULL) : NVFP4_OK;
        if (status != NVFP4_OK)
            return nv4_fail(status, "%s, line %d: %s", path, number, nvfp4_last_error());
        any = any || *line;
    }
    if (!any)
        return nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT,
                        "--shapes %s has no problem in it; write one a line, as in gemv:m=7168,k=16384,l=1", path);
    return NVFP4_OK;
}

nvfp4_status nv4_problems_add_file(nv4_problems *problems, const char *path)
{
    nv4_text text = {0};
    nvfp4_status status = read_all(path, &text);
    if (status == NVFP4_OK)
        status = add_lines(problems, path, &text);
    nv4_text_free(&text);
    return status;
}
