/* A small family with templates of its own, which the linker puts in place of the real ones. */
#ifndef NV4_TESTS_RUNTIME_TOY_H
#define NV4_TESTS_RUNTIME_TOY_H

#include "fixture.h"
#include "jit/program.h"

/* "family=toy,value=N" writes N to the first word of the call's output. Value 3 needs NVRTC.
 * "family=risky" is the same, but unproven. */
extern const nv4_family toy_family, risky_family;

/* The text of a template that the kernel includes, for a test to change. */
extern char toy_comment[];
extern atomic_int toy_renders;

nvfp4_problem toy_problem(void);
/* Lasts for the next 7 calls on the thread. */
nv4_recipe *toy_recipe(const nv4_jit *jit, int value);

/* A NULL arch takes GPU 0. */
nv4_jit *open_jit(const char *arch, const char *folder, nvfp4_compiler compiler);

#endif
