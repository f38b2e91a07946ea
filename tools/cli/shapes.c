/* Files of problems, however an editor, a shell or a spreadsheet saved them. */
#include "cli/problems.h"

#include "cli/text_file.h"

#include <string.h>

/* The byte order marks inside joined files, no-break spaces, and the end mark of DOS. */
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

nvfp4_status nv4_problems_add_file(nv4_problems *problems, const char *path)
{
    nv4_text text NV4_CLEANUP(nv4_text_free) = {0};
    if (nv4_text_read(strcmp(path, "-") == 0 ? NULL : path, &text) != NVFP4_OK)
        return nv4_refuse("cannot read --shapes %s: %s", path, nvfp4_last_error());
    blank_invisibles(text.data);
    bool any = false;
    int number = 1;
    for (char *rest = text.data; rest; number++) {
        char *line = trim(strsep(&rest, "\n"));
        if (*line)
            NV4_TRY_IN(nv4_problems_add(problems, line, NULL), "%s, line %d", path, number);
        any = any || *line;
    }
    if (!any)
        return nv4_refuse("--shapes %s has no problem in it; write one a line, as in gemv:m=7168,k=16384,l=1", path);
    return NVFP4_OK;
}
