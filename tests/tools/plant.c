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

char *nv4_plant(const char *ptx, void *plan)
{
    const char *body = strstr(ptx, "\n{\n");
    if (!body || strstr(ptx, "nvfp4_tune_") || !strstr(ptx, strchr(plan, ':') + 1))
        return NULL;
    body += 3;
    char *planted;
    return asprintf(&planted, "%.*s%s\n%s", (int)(body - ptx), ptx, code_for(plan), body) < 0 ? NULL : planted;
}
