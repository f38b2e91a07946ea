/* A program outside the project. It is C99 and C++, and needs no GPU. */
#include <nvfp4.h>

#include <stdio.h>

int main(void)
{
    nvfp4_gemv_desc desc;
    nvfp4_gemv_desc_init(&desc, 7168, 16384);
    nvfp4_context_options options;
    nvfp4_context_options_init(&options);
    options.arch = "sm_90a";
    options.cache_dir = "";

    nvfp4_context *context = NULL;
    nvfp4_problem *problem = NULL;
    if (nvfp4_context_create(&options, &context) != NVFP4_OK || nvfp4_problem_gemv(&desc, &problem) != NVFP4_OK ||
        nvfp4_supported(context, problem, NULL) != NVFP4_OK) {
        fprintf(stderr, "%s\n", nvfp4_last_error());
        return 1;
    }
    char text[64];
    nvfp4_problem_format(problem, text, sizeof text);
    printf("%d.%d.%d %s %s\n", NVFP4_VERSION_MAJOR, NVFP4_VERSION_MINOR, NVFP4_VERSION_PATCH, nvfp4_version(), text);
    nvfp4_problem_destroy(problem);
    nvfp4_context_destroy(context);
    return 0;
}
