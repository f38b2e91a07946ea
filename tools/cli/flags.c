#include "cli/flags.h"

#include "cli/output.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { HELP_COLUMN = 26 };

void nv4_strings_add(nv4_strings *strings, const char *item)
{
    size_t bytes = (size_t)(strings->count + 1) * sizeof(const char *);
    strings->items = (const char **)nv4_needed(realloc((void *)strings->items, bytes));
    strings->items[strings->count++] = item;
}

void nv4_strings_free(nv4_strings *strings)
{
    free((void *)strings->items);
    *strings = (nv4_strings){0};
}

static void print_flag(const nv4_flag *flag)
{
    if (!flag->name) {
        printf("\n%s\n", flag->help);
        return;
    }
    int width = printf("  %s %s", flag->name, flag->value_name ? flag->value_name : "");
    printf("%*s", width < HELP_COLUMN ? HELP_COLUMN - width : 1, "");
    for (const char *at = flag->help; *at; at++)
        printf("%c%*s", *at, *at == '\n' ? HELP_COLUMN : 0, "");
    putchar('\n');
}

static void print_help(const nv4_command *command)
{
    printf("usage: %s [PROBLEM...] [OPTION...]\n\n%s\n", nv4_tool_name, command->summary);
    for (const nv4_flag *const *table = command->tables; *table; table++)
        for (const nv4_flag *flag = *table; flag->help; flag++)
            print_flag(flag);
    print_flag(&(nv4_flag){.name = "--version", .help = "Print the version"});
    printf("\nExamples:\n%s", command->examples);
}

static const nv4_flag *find_flag(const nv4_command *command, const char *name, size_t length)
{
    for (const nv4_flag *const *table = command->tables; *table; table++)
        for (const nv4_flag *flag = *table; flag->help; flag++)
            if (flag->name && strlen(flag->name) == length && strncmp(flag->name, name, length) == 0)
                return flag;
    return NULL;
}

static nvfp4_status set_value(const nv4_flag *flag, const char *value)
{
    char *end;
    errno = 0;
    if (flag->count) {
        *flag->count = strtoll(value, &end, 10);
        if (end == value || *end || errno || *flag->count < 0)
            return nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT, "%s is \"%s\"; it takes a whole number that is not negative",
                            flag->name, value);
    } else if (flag->measure) {
        *flag->measure = strtod(value, &end);
        if (end == value || *end || !isfinite(*flag->measure) || *flag->measure <= 0)
            return nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT, "%s is \"%s\"; it takes a positive number", flag->name,
                            value);
    } else if (flag->list) {
        nv4_strings_add(flag->list, value);
    } else if (*flag->text && strcmp(*flag->text, value) != 0) {
        return nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT, "%s is given as both \"%s\" and \"%s\"; it takes one value",
                        flag->name, *flag->text, value);
    } else {
        *flag->text = value;
    }
    return NVFP4_OK;
}

/* Steps *at past a value that is the next argument. */
static nvfp4_status parse_flag(const nv4_command *command, char **argv, int *at)
{
    const char *argument = argv[*at];
    size_t length = strcspn(argument, "=");
    const nv4_flag *flag = find_flag(command, argument, length);
    if (!flag)
        return nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT, "unknown option %.*s; --help lists them", (int)length, argument);
    if (flag->is_set) {
        *flag->is_set = true;
        return argument[length] ? nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT, "%s takes no value", flag->name) : NVFP4_OK;
    }
    const char *value = argument[length] ? argument + length + 1 : argv[++*at];
    if (!value || (!argument[length] && strncmp(value, "--", 2) == 0))
        return nv4_fail(NVFP4_ERROR_INVALID_ARGUMENT, "%s needs a value: %s %s", flag->name, flag->name,
                        flag->value_name);
    return set_value(flag, value);
}

nvfp4_status nv4_flags_parse(const nv4_command *command, int argc, char **argv, nv4_strings *operands)
{
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0)
            print_help(command);
        else if (strcmp(argv[i], "--version") == 0)
            printf("%s %s\n", nv4_tool_name, nvfp4_version());
        else
            continue;
        exit(nv4_close_output(NV4_EXIT_OK));
    }
    for (int i = 1; i < argc; i++) {
        if (argv[i][0] == '-')
            NV4_TRY(parse_flag(command, argv, &i));
        else
            nv4_strings_add(operands, argv[i]);
    }
    return NVFP4_OK;
}
