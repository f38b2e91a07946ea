#include "cli/flags.h"

#include "cli/output.h"

#include <argp.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_FLAGS = 128, FIRST_KEY = 0x100 }; /* a lower key would be a short option too */

typedef struct parsing {
    const nv4_flag *flags[MAX_FLAGS]; /* from FIRST_KEY */
    nv4_strings *operands;
} parsing;

static void add_string(nv4_strings *strings, const char *item)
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

static nvfp4_status set_value(const nv4_flag *flag, const char *value)
{
    char *end;
    errno = 0;
    if (flag->is_set) {
        *flag->is_set = true;
    } else if (flag->count) {
        *flag->count = strtoll(value, &end, 10);
        if (end == value || *end || errno || *flag->count < 0)
            return nv4_refuse("%s is \"%s\"; it takes a whole number that is not negative", flag->name, value);
    } else if (flag->measure) {
        *flag->measure = strtod(value, &end);
        if (end == value || *end || !isfinite(*flag->measure) || *flag->measure <= 0)
            return nv4_refuse("%s is \"%s\"; it takes a positive number", flag->name, value);
    } else if (flag->list) {
        add_string(flag->list, value);
    } else if (*flag->text && strcmp(*flag->text, value) != 0) {
        return nv4_refuse("%s is given as both \"%s\" and \"%s\"; it takes one value", flag->name, *flag->text, value);
    } else {
        *flag->text = value;
    }
    return NVFP4_OK;
}

/* argp takes an abbreviation, and takes the next flag for a value that was left out. Both are refused here. */
static nvfp4_status take_flag(const nv4_flag *flag, const char *value, char *const *next_word)
{
    bool value_is_apart = value == next_word[-1];
    const char *typed = next_word[value_is_apart ? -2 : -1];
    int length = (int)strcspn(typed, "=");
    if (length != (int)strlen(flag->name))
        return nv4_refuse("%.*s is abbreviated; write %s", length, typed, flag->name);
    if (value_is_apart && strncmp(value, "--", 2) == 0)
        return nv4_refuse("%s needs a value: %s %s", typed, typed, flag->value_name);
    return set_value(flag, value);
}

static error_t take_word(int key, char *value, struct argp_state *state)
{
    const parsing *p = state->input;
    if (key == ARGP_KEY_ARG)
        add_string(p->operands, value);
    else if (key < FIRST_KEY || key >= FIRST_KEY + MAX_FLAGS)
        return ARGP_ERR_UNKNOWN;
    else if (take_flag(p->flags[key - FIRST_KEY], value, state->argv + state->next) != NVFP4_OK)
        return EINVAL;
    return 0;
}

nvfp4_status nv4_flags_parse(const nv4_command *command, int argc, char **argv, nv4_strings *operands)
{
    parsing p = {.operands = operands};
    struct argp_option options[MAX_FLAGS + 1] = {{0}};
    int count = 0;
    for (const nv4_flag *const *table = command->tables; *table; table++) {
        for (const nv4_flag *flag = *table; flag->help && count < MAX_FLAGS; p.flags[count++] = flag++) {
            const char *name = flag->name ? flag->name + strlen("--") : NULL;
            options[count] =
                (struct argp_option){name, name ? FIRST_KEY + count : 0, flag->value_name, 0, flag->help, 0};
        }
    }
    const struct argp argp = {
        .options = options, .parser = take_word, .args_doc = "[PROBLEM...]", .doc = command->about};
    /* These win over any mistake among the other words. */
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0)
            argp_help(&argp, stdout, ARGP_HELP_STD_HELP, (char *)nv4_tool_name);
        else if (strcmp(argv[i], "--version") == 0)
            printf("%s %s\n", nv4_tool_name, nvfp4_version());
        else
            continue;
        exit(nv4_close_output(NV4_EXIT_OK));
    }
    argv[0] = (char *)nv4_tool_name;
    argp_err_exit_status = NV4_EXIT_USAGE;
    return argp_parse(&argp, argc, argv, ARGP_IN_ORDER, NULL, &p) == 0 ? NVFP4_OK : NVFP4_ERROR_INVALID_ARGUMENT;
}
