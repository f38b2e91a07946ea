#include "plant.h"

#include <stdio.h>
#include <string.h>

static const char *code_for(const char *plan)
{
    if (strncmp(plan, "wrong", 5) == 0)
        return "ret;";
    if (strncmp(plan, "fault", 5) == 0)
        return "{ .reg .u64 nowhere; mov.u64 nowhere, 0; st.global.u64 [nowhere], nowhere; }";
    return "{ .reg .u64 turns; mov.u64 turns, 0; FOREVER: add.u64 turns, turns, 1; bra FOREVER; }";
}

/* Stores 0 for a NaN, in a kernel with one store of fp32. */
static char *plant_finite(const char *ptx)
{
    const char *store = strstr(ptx, "st.global.b32");
    char value[32], *planted;
    if (!store || sscanf(store, "%*[^]]], %31[^;]", value) != 1)
        return NULL;
    while (store[-1] != '\n')
        store--;
    int length =
        asprintf(&planted, "%.*s{ .reg .pred finite; setp.eq.f32 finite, %s, %s; @!finite mov.b32 %s, 0; }\n%s",
                 (int)(store - ptx), ptx, value, value, value, store);
    return length < 0 ? NULL : planted;
}

char *nv4_plant(const char *ptx, void *plan)
{
    const char *body = strstr(ptx, "\n{\n");
    if (!body || strstr(ptx, "nvfp4_tune_") || !strstr(ptx, strchr(plan, ':') + 1))
        return NULL;
    if (strncmp(plan, "finite", 6) == 0)
        return plant_finite(ptx);
    body += 3;
    char *planted;
    return asprintf(&planted, "%.*s%s\n%s", (int)(body - ptx), ptx, code_for(plan), body) < 0 ? NULL : planted;
}
