/* The message of a cache-only miss. */
#include "api/plan.h"

#include <string.h>

/* Appends " --flag value", quoted for a shell where it needs that. */
static void append_flag(nv4_text *command, const char *flag, const char *value)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=,./:";
    if (!value || !*value)
        return;
    if (!value[strspn(value, plain)]) {
        nv4_text_printf(command, " %s %s", flag, value);
        return;
    }
    nv4_text_printf(command, " %s '", flag);
    for (; *value; value++) {
        if (*value == '\'')
            nv4_text_printf(command, "'\\''");
        else
            nv4_text_append(command, value, 1);
    }
    nv4_text_printf(command, "'");
}

nvfp4_status nv4_fail_cache_miss(const nvfp4_plan *plan, const char *pin)
{
    const nvfp4_context *context = plan->context;
    const char *arch = nv4_jit_target(context->jit)->name;
    const char *folder = nv4_cache_folder(nv4_jit_cache(context->jit));

    nv4_text command = {0};
    nv4_text_printf(&command, "nvfp4-tune ");
    nv4_problem_format(&plan->problem, &command);
    append_flag(&command, "--variant", pin);
    append_flag(&command, "--arch", plan->has_gpu ? NULL : arch);
    append_flag(&command, "--features", context->features);
    if (context->compiler != NVFP4_COMPILER_AUTO)
        append_flag(&command, "--compiler", nv4_compiler_name(context->compiler));
    append_flag(&command, "--cache-dir", folder);

    nvfp4_status status = nv4_text_status(&command);
    if (status == NVFP4_OK)
        status = nv4_fail(NVFP4_ERROR_CACHE_MISS, "the effort is cache-only, and %s for %s. To fill it, run: %s",
                          folder ? "the cache lacks this problem's kernels"
                                 : "the context uses no cache folder; give it one that has this problem's kernels",
                          arch, command.data);
    nv4_text_free(&command);
    return status;
}
