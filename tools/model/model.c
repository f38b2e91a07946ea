#include "model/derive.h"
#include "model/files.h"
#include "problem/problem.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RANKS = 4096 };

static nvfp4_status check_range(const char *flag, int64_t value, int64_t most)
{
    if (value < 1 || value > most)
        return nv4_refuse("%s is %" PRId64 "; it must be from 1 to %" PRId64, flag, value, most);
    return NVFP4_OK;
}

static nvfp4_status check_options(const nv4_model_options *options)
{
    NV4_TRY(check_range("--tp", options->tp, MAX_RANKS));
    NV4_TRY(check_range("--ep", options->ep, MAX_RANKS));
    NV4_TRY(check_range("--max-tokens", options->max_tokens, NV4_MAX_TOKENS));
    if (options->tp % options->ep != 0 && options->ep % options->tp != 0)
        return nv4_refuse("--tp is %" PRId64 " and --ep is %" PRId64 "; one must divide the other", options->tp,
                          options->ep);
    return NVFP4_OK;
}

nvfp4_status nv4_engine_parse(const char *name, nv4_engine *engine)
{
    bool is_vllm = name && strcmp(name, "vllm") == 0;
    *engine = !name ? NV4_ANY_ENGINE : is_vllm ? NV4_VLLM : NV4_TRANSFORMERS;
    if (name && !is_vllm && strcmp(name, "transformers") != 0)
        return nv4_refuse("--engine is \"%.40s\"; it must be transformers or vllm", name);
    return NVFP4_OK;
}

nvfp4_status nv4_model_read(const char *path, const nv4_model_options *options, nv4_model *model)
{
    *model = (nv4_model){0};
    NV4_TRY(check_options(options));
    nv4_checkpoint checkpoint NV4_CLEANUP(nv4_checkpoint_free) = {0};
    NV4_TRY(nv4_checkpoint_read(path, &checkpoint));
    nvfp4_status status = nv4_model_derive(&checkpoint.config, &checkpoint.tensors, options, model);
    if (status != NVFP4_OK)
        nv4_model_free(model);
    return status;
}

void nv4_model_free(nv4_model *model)
{
    for (size_t i = 0; i < model->problem_count; i++)
        free(model->problems[i]);
    free(model->problems);
    nv4_text_free(&model->report);
    *model = (nv4_model){0};
}
