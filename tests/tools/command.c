#include "command.h"

#include "sim/sim.h"
#include "support/host.h"

#include <fcntl.h>
#include <json.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CAPACITY = 1 << 18, MAX_WORDS = 32, FIELDS = 8 };

char out[CAPACITY], err[CAPACITY];

static const char *path_of(const char *name)
{
    static const char *folder;
    static char path[PATH_MAX];
    if (!folder)
        folder = nv4_test_folder();
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

void write_file(const char *name, const void *bytes, size_t size)
{
    FILE *file = fopen(path_of(name), "wb");
    cr_assert(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

static void read_into(const char *name, char *text)
{
    FILE *file = fopen(path_of(name), "rb");
    text[file ? fread(text, 1, CAPACITY - 1, file) : 0] = '\0';
    if (file)
        fclose(file);
}

const char *read_file(const char *name)
{
    static char text[CAPACITY];
    read_into(name, text);
    return text;
}

bool exists(const char *name)
{
    return access(path_of(name), F_OK) == 0;
}

void set_mode(const char *name, mode_t mode)
{
    cr_assert_eq(chmod(path_of(name), mode), 0, "%s", name);
}

static _Noreturn void become(char *command, const char *own_folder, const char *sim_folder)
{
    if (chdir(path_of("")) != 0 || !freopen("out", "w", stdout) || !freopen("err", "w", stderr))
        _exit(127);
    char *joins = strstr(command, " 2>&1");
    if (joins) {
        *joins = '\0';
        dup2(STDOUT_FILENO, STDERR_FILENO);
    }
    char *fills = strstr(command, " >/dev/full");
    if (fills) {
        *fills = '\0';
        dup2(open("/dev/full", O_WRONLY), STDOUT_FILENO);
    }
    setenv("NVFP4_SIM_DIR", sim_folder, 1);
    setenv("NVFP4_SIM_DEVICES", "sm_90a", 1);
    setenv("NVFP4_CACHE_DIR", path_of("cache"), 1);
    char *words[MAX_WORDS] = {strtok(command, " ")}, program[PATH_MAX];
    for (; strchr(words[0], '='); words[0] = strtok(NULL, " ")) {
        for (char *space; (space = strchr(words[0], '~'));)
            *space = ' ';
        putenv(words[0]);
    }
    for (int i = 1; i < MAX_WORDS - 1 && (words[i] = strtok(NULL, " ")); i++)
        continue;
    snprintf(program, sizeof program, "%s/simulated-%s", own_folder, words[0]);
    execv(program, words);
    _exit(127);
}

pid_t start(const char *command)
{
    char own_path[PATH_MAX] = "", words[1024];
    cr_assert_gt(readlink("/proc/self/exe", own_path, sizeof own_path - 1), 0);
    snprintf(words, sizeof words, "%s", command);
    const char *sim_folder = nv4_sim_folder();
    cr_assert_not_null(sim_folder);
    remove(path_of("err"));
    pid_t process = fork();
    if (process == 0)
        become(words, dirname(own_path), sim_folder);
    return process;
}

int finish(pid_t process)
{
    int status;
    cr_assert_eq(waitpid(process, &status, 0), process);
    read_into("out", out);
    read_into("err", err);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

static json_object *parse_output(void)
{
    json_tokener *tokener = json_tokener_new();
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT | JSON_TOKENER_VALIDATE_UTF8);
    json_object *array = json_tokener_parse_ex(tokener, out, (int)strlen(out) + 1);
    json_tokener_free(tokener);
    cr_assert(json_object_is_type(array, json_type_array), "not a JSON array: %s", out);
    return array;
}

void assert_array(int count)
{
    json_object *array = parse_output();
    cr_assert_eq(json_object_array_length(array), (size_t)count, "%s", out);
    json_object_put(array);
}

const char *field(int index, const char *key)
{
    static char texts[FIELDS][2048];
    static int next;
    json_object *array = parse_output(), *value;
    cr_assert(json_object_object_get_ex(json_object_array_get_idx(array, (size_t)index), key, &value),
              "no %s in object %d of %s", key, index, out);
    char *text = texts[next++ % FIELDS];
    snprintf(text, sizeof texts[0], "%s", value ? json_object_get_string(value) : "null");
    json_object_put(array);
    return text;
}

double number(int index, const char *key)
{
    const char *text = field(index, key);
    char *end;
    double value = strtod(text, &end);
    cr_assert(end != text && !*end, "%s is %s, not a number", key, text);
    return value;
}
