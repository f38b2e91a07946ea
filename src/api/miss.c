/* The messages that give a command of nvfp4-tune to run. */
#include "api/plan.h"

#include "kernels/family.h"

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

static nv4_text command_for(const nvfp4_plan *plan, const char *pin)
{
    const nvfp4_context *context = plan->context;
    nv4_text command = {0};
    nv4_text_printf(&command, "nvfp4-tune ");
    nv4_problem_format(&plan->problem, &command);
    append_flag(&command, "--variant", pin);
    append_flag(&command, "--arch", plan->has_gpu ? NULL : nv4_jit_target(context->jit)->name);
    append_flag(&command, "--features", context->features);
    if (context->compiler != NVFP4_COMPILER_AUTO)
        append_flag(&command, "--compiler", nv4_compiler_name(context->compiler));
    append_flag(&command, "--cache-dir", nv4_cache_folder(nv4_jit_cache(context->jit)));
    return command;
}

nvfp4_status nv4_fail_cache_miss(const nvfp4_plan *plan, const char *pin)
{
    const char *arch = nv4_jit_target(plan->context->jit)->name;
    const char *folder = nv4_cache_folder(nv4_jit_cache(plan->context->jit));
    nv4_text command NV4_CLEANUP(nv4_text_free) = command_for(plan, pin);
    NV4_TRY(nv4_text_status(&command));
    return nv4_fail(NVFP4_ERROR_CACHE_MISS, "the effort is cache-only, and %s for %s. To fill it, run: %s",
                    folder ? "the cache lacks this problem's kernels"
                           : "the context uses no cache folder; give it one that has this problem's kernels",
                    arch, command.data);
}

void nv4_mention_native_kernels(const nvfp4_plan *plan, const nvfp4_problem *untuned)
{
    const nv4_target *target = nv4_jit_target(plan->context->jit);
    const nv4_family *family;
    for (int i = 0; (family = nv4_family_at(i)); i++)
        if (family->unproven && !family->takes(untuned, target))
            break;
    if (!family || atomic_exchange(&plan->context->mentioned_native_kernels, true))
        return;
    nv4_text command NV4_CLEANUP(nv4_text_free) = command_for(plan, NULL);
    if (!command.failed)
        nv4_log_message(nv4_jit_log(plan->context->jit), NVFP4_LOG_WARNING,
                        "there are native kernels for %s, which are used only once they have been checked on this GPU. "
                        "To check and time them for this problem, run: %s",
                        target->name, command.data);
}
