#include "cli/problems.h"

#include "cli/output.h"
#include "problem/keys.h"

#include <ctype.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_PROBLEMS = 100000 };

static int compare_texts(const void *left, const void *right)
{
    return strcmp(left, right);
}

static const nv4_key *compute_key(nv4_op op)
{
    return nv4_key_of_field(op, offsetof(nvfp4_problem, compute));
}

nvfp4_status nv4_problems_set_compute(nv4_problems *problems, const char *name)
{
    const nv4_key *key = compute_key(NV4_OP_GEMM);
    for (problems->compute = 0; key->word(problems->compute); problems->compute++)
        if (strcasecmp(name, key->word(problems->compute)) == 0)
            return NVFP4_OK;
    return nv4_key_refuse_word(key, name, (int)strlen(name));
}

nvfp4_status nv4_problems_add(nv4_problems *problems, const char *text, const char *suite)
{
    nvfp4_problem problem;
    NV4_TRY(nv4_problem_parse(text, &problem));
    if (problem.compute == NVFP4_COMPUTE_EXACT && compute_key(problem.op))
        problem.compute = problems->compute;
    if (problems->count == MAX_PROBLEMS)
        return nv4_refuse("there are more than %d problems; split them among runs", MAX_PROBLEMS);
    char *written = nv4_problem_text(&problem);
    if (*(char **)nv4_needed(tsearch(written, &problems->seen, compare_texts)) != written) {
        free(written);
        return NVFP4_OK;
    }
    /* It grows whenever the count is a power of two. */
    if ((problems->count & (problems->count - 1)) == 0)
        problems->items = nv4_needed(realloc(problems->items, (2 * (size_t)problems->count + 1) * sizeof(nv4_listed)));
    problems->items[problems->count++] = (nv4_listed){written, suite};
    return NVFP4_OK;
}

/* Returns what follows the digits, or NULL. */
static const char *read_count(const char *text, long *count)
{
    char *end;
    *count = strtol(text, &end, 10);
    return isdigit((unsigned char)*text) ? end : NULL;
}

nvfp4_status nv4_problems_shard(nv4_problems *problems, const char *shard)
{
    long index = 0, shards = 0;
    const char *rest = read_count(shard, &index);
    rest = rest && *rest == '/' ? read_count(rest + 1, &shards) : NULL;
    if (!rest || *rest || index >= shards)
        return nv4_refuse("--shard is \"%s\"; it takes I/N with I from 0 to N-1, so four jobs are 0/4 to 3/4", shard);
    int kept = 0;
    for (int i = 0; i < problems->count; i++)
        if (i % shards == index)
            problems->items[kept++] = problems->items[i];
    problems->count = kept;
    return NVFP4_OK;
}

nvfp4_problem nv4_problems_get(const nv4_problems *problems, int index)
{
    nvfp4_problem problem;
    nv4_problem_parse(problems->items[index].text, &problem);
    return problem;
}

void nv4_problems_free(nv4_problems *problems)
{
    tdestroy(problems->seen, free);
    free(problems->items);
    *problems = (nv4_problems){0};
}
