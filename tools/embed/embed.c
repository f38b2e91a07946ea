/* A build step: writes C that holds text files as a list of nv4_file.
 *
 *     embed OUTPUT SYMBOL FOLDER [FILE...]
 *
 * Each file is named by its path below the last FOLDER/ in it. */
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { FIRST_FILE = 4, BYTES_PER_LINE = 24 };

/* Numbers, because C limits a string literal to 4,095 characters. */
static bool write_bytes(FILE *out, const char *path, int index)
{
    FILE *in = fopen(path, "rb");
    if (!in) {
        perror(path);
        return false;
    }
    fprintf(out, "static const unsigned char file%d[] = {", index);
    int byte;
    for (long count = 0; (byte = getc(in)) > 0; count++)
        fprintf(out, "%s%d,", count % BYTES_PER_LINE == 0 ? "\n" : "", byte);
    fputs("0};\n", out);
    bool whole = byte == EOF && !ferror(in);
    if (!whole)
        fprintf(stderr, "%s: %s\n", path, byte == 0 ? "holds a NUL byte" : "cannot be read");
    fclose(in);
    return whole;
}

static const char *path_below(const char *path, const char *folder)
{
    const char *below = path;
    size_t length = strlen(folder);
    for (const char *at = strstr(path, folder); at; at = strstr(at + 1, folder))
        if (at[length] == '/' && (at == path || at[-1] == '/'))
            below = at + length + 1;
    return below;
}

int main(int argc, char **argv)
{
    if (argc < FIRST_FILE) {
        fputs("usage: embed OUTPUT SYMBOL FOLDER [FILE...]\n", stderr);
        return 2;
    }
    FILE *out = fopen(argv[1], "w");
    if (!out) {
        perror(argv[1]);
        return 1;
    }
    fputs("#include \"template/template.h\"\n", out);
    bool done = true;
    for (int i = FIRST_FILE; i < argc && done; i++)
        done = write_bytes(out, argv[i], i);
    fprintf(out, "const nv4_file %s[] = {\n", argv[2]);
    for (int i = FIRST_FILE; i < argc; i++)
        fprintf(out, "{\"%s\", (const char *)file%d},\n", path_below(argv[i], argv[3]), i);
    fputs("{NULL, NULL}};\n", out);
    if (fclose(out) != 0) {
        perror(argv[1]);
        return 1;
    }
    return done ? 0 : 1;
}
