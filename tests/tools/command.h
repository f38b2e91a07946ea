/* Runs the tools on the simulator, in a temporary folder whose `cache` is their cache. */
#ifndef NV4_TESTS_COMMAND_H
#define NV4_TESTS_COMMAND_H

#include <criterion/criterion.h>
#include <string.h>
#include <sys/types.h>

/* Of the latest command. */
extern char out[], err[];

/* Words are split at spaces. Leading NAME=value words go to the environment, with ~ for a space, and the next is
 * "tune", "bench" or "fit". A last word of 2>&1 joins the streams, and >/dev/full leaves no room for the output. */
pid_t start(const char *command);
int finish(pid_t process); /* returns the exit status */

#define RUN(expected_status, command) \
    cr_assert_eq(finish(start(command)), expected_status, "%s\n%s%s", command, out, err)
#define ASSERT_HAS(text, words) cr_assert(strstr(text, words), "no \"%s\" in: %s", words, text)

void write_file(const char *name, const void *bytes, size_t size);
/* Empty if there is no such file. Valid until the next call. */
const char *read_file(const char *name);
bool exists(const char *name);
void set_mode(const char *name, mode_t mode);

/* The output must be a JSON array of that many objects. */
void assert_array(int count);
/* One field of one object, as JSON spells it but with no quotes. Valid until the eighth call after. */
const char *field(int index, const char *key);
double number(int index, const char *key);

#endif
