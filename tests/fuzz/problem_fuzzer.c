/* Any text is refused with a message, or parses to a problem whose own text is stable. */
#include "problem/operands.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_round_trip(const nvfp4_problem *problem)
{
    nv4_text first = {0}, second = {0};
    nvfp4_problem again;
    nv4_problem_format(problem, &first);
    if (nv4_problem_parse(first.data, &again) != NVFP4_OK)
        abort();
    nv4_problem_format(&again, &second);
    if (strcmp(first.data, second.data) != 0)
        abort();
    nv4_text_free(&first);
    nv4_text_free(&second);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    nvfp4_problem problem;
    nv4_set_error("%s", "");
    if (nv4_problem_parse(text, &problem) == NVFP4_OK) {
        check_round_trip(&problem);
        int64_t tokens[NV4_MAX_BUCKETS];
        int count = nv4_problem_buckets(&problem, tokens);
        for (int i = 0; i < count; i++) {
            nvfp4_problem exact;
            nv4_problem_with_tokens(&problem, tokens[i], &exact);
            check_round_trip(&exact);
            nv4_operand_list operands;
            nv4_list_operands(&exact, tokens[i], &operands);
        }
    } else if (!nvfp4_last_error()[0]) {
        abort();
    }
    free(text);
    return 0;
}
