/* Any checkpoint is refused with a message, or gives problems that parse.
 *
 * An input is a config on one line, then a safetensors file. If that starts with '{' it is a bare header, and gets its
 * length put in front: mutations would rarely keep a length right.
 */
#include "cli/output.h"
#include "model/derive.h"
#include "problem/problem.h"

#include <stdlib.h>
#include <string.h>

const char nv4_tool_name[] = "checkpoint_fuzzer";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static nv4_model_file open_bytes(const char *path, const void *bytes, size_t size)
{
    return (nv4_model_file){path, fmemopen((void *)bytes, size, "rb"), (int64_t)size};
}

static void derive(const nv4_config *config, const nv4_tensors *tensors, int64_t tp, int64_t ep)
{
    nv4_model model = {0};
    nv4_set_error("%s", "");
    if (nv4_model_derive(config, tensors, &(nv4_model_options){tp, ep, 64, NV4_ANY_ENGINE}, &model) != NVFP4_OK &&
        !nvfp4_last_error()[0])
        abort();
    for (size_t i = 0; i < model.problem_count; i++) {
        nvfp4_problem problem;
        if (nv4_problem_parse(model.problems[i], &problem) != NVFP4_OK)
            abort();
    }
    nv4_model_free(&model);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *newline = memchr(data, '\n', size);
    if (!newline || newline == data + size - 1)
        return 0;
    size_t config_size = (size_t)(newline + 1 - data);
    uint64_t rest = size - config_size;
    nv4_text weights = {0};
    if (newline[1] == '{')
        nv4_text_append(&weights, (const char *)&rest, sizeof rest);
    nv4_text_append(&weights, (const char *)newline + 1, rest);

    nv4_model_file config_file = open_bytes("config.json", data, config_size);
    nv4_model_file weights_file = open_bytes("model.safetensors", weights.data, weights.length);
    nv4_config config;
    nv4_tensors tensors = {0};
    if (nv4_config_read(&config_file, config_file.path, &config) == NVFP4_OK &&
        nv4_tensors_add_file(&tensors, &weights_file) == NVFP4_OK && nv4_tensors_sort(&tensors) == NVFP4_OK) {
        derive(&config, &tensors, 1, 1);
        derive(&config, &tensors, 4, 2);
    }
    nv4_config_free(&config);
    nv4_tensors_free(&tensors);
    fclose(config_file.stream);
    fclose(weights_file.stream);
    nv4_text_free(&weights);
    return 0;
}
