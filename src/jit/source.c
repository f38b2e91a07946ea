#include "jit/source.h"

#include "base/arith.h"
#include "cache/shortcuts.h"
#include "jit/state.h"
#include "kernels/variant.h"

#include <string.h>

static nv4_source source_of(const nv4_kernel_spec *spec, const nv4_target *target, const char *body)
{
    return (nv4_source){.name = spec->name,
                        .body = body ? body : "",
                        .target = target->name,
                        .ptx_version = (int)nv4_max(target->ptx_version, spec->ptx_version),
                        .threads = spec->threads,
                        .min_blocks = spec->min_blocks,
                        .cluster = spec->cluster,
                        .param_bytes = spec->param_bytes,
                        .needs_nvrtc = spec->needs_nvrtc,
                        .target_is_unnamed = target->is_unnamed};
}

/* Ends and frees `identity`. The shared memory's size counts because it is set on the loaded function. */
static nvfp4_status hash_with_source(nv4_text *identity, const nv4_kernel_spec *spec, const nv4_source *source,
                                     nv4_hash *hash)
{
    nv4_text_printf(identity, "shared %d, ", spec->shared_bytes);
    nv4_source_identify(source, identity);
    nvfp4_status status = nv4_text_status(identity);
    *hash = nv4_hash_of(identity->data, identity->length);
    nv4_text_free(identity);
    return status;
}

nvfp4_status nv4_render(const nv4_kernel_spec *spec, const nv4_target *target, nv4_text *body, nv4_source *source,
                        nv4_hash *key)
{
    if (spec->param_bytes > NV4_MAX_PARAM_BYTES)
        return nv4_fail(NVFP4_ERROR_INTERNAL, "kernel %s has %d bytes of parameters, and the limit is %d", spec->name,
                        spec->param_bytes, NV4_MAX_PARAM_BYTES);
    NV4_TRY(nv4_kernel_render(spec, target, body));
    *source = source_of(spec, target, body->data);
    return key ? hash_with_source(&(nv4_text){0}, spec, source, key) : NVFP4_OK;
}

nv4_hash nv4_templates_hash(void)
{
    /* The release stands for the template engine. */
    const int release[] = {NVFP4_VERSION_MAJOR, NVFP4_VERSION_MINOR, NVFP4_VERSION_PATCH};
    nv4_hash hash = nv4_hash_of(release, sizeof release);
    for (const nv4_file *file = nv4_template_files; file->path; file++) {
        const nv4_hash chain[] = {hash, nv4_hash_of(file->path, strlen(file->path)),
                                  nv4_hash_of(file->text, strlen(file->text))};
        hash = nv4_hash_of(chain, sizeof chain);
    }
    return hash;
}

static void append_string(nv4_text *text, const char *string)
{
    nv4_text_append(text, string, strlen(string) + 1);
}

nvfp4_status nv4_inputs_hash(nv4_hash templates, const nv4_kernel_spec *spec, const nv4_target *target,
                             nv4_hash *inputs)
{
    nv4_text identity = {0};
    nv4_text_append(&identity, (const char *)templates.bytes, sizeof templates.bytes);
    nv4_text_printf(&identity, "%d %d %d %d %d ", target->arch, target->features, target->specific, spec->values.count,
                    spec->values.overflowed);
    append_string(&identity, spec->template_path);
    for (const nv4_value *value = spec->values.items; value < spec->values.items + spec->values.count; value++) {
        append_string(&identity, value->name);
        append_string(&identity, value->word ? "word" : "number");
        if (value->word)
            append_string(&identity, value->word);
        else
            nv4_text_append(&identity, (const char *)&value->number, sizeof value->number);
    }
    const nv4_source wrapper = source_of(spec, target, NULL);
    return hash_with_source(&identity, spec, &wrapper, inputs);
}

static nvfp4_status find_key(const nv4_jit *jit, const nv4_kernel_spec *spec, const nv4_target *target, nv4_hash *key)
{
    if (jit) {
        nv4_hash inputs;
        NV4_TRY(nv4_inputs_hash(jit->templates, spec, target, &inputs));
        if (nv4_shortcut_find(jit->cache, inputs, key))
            return NVFP4_OK;
    }
    nv4_text body NV4_CLEANUP(nv4_text_free) = {0};
    nv4_source source;
    return nv4_render(spec, target, &body, &source, key);
}

nvfp4_status nv4_recipe_code(const nv4_jit *jit, const nv4_recipe *recipe, char code[NV4_HASH_TEXT_CAPACITY])
{
    nv4_hash keys[NV4_MAX_KERNELS] = {0};
    for (int i = 0; i < recipe->kernel_count; i++)
        NV4_TRY(find_key(jit, &recipe->kernels[i], &recipe->target, &keys[i]));
    nv4_hash_format(nv4_hash_of(keys, (size_t)recipe->kernel_count * sizeof *keys), code);
    return NVFP4_OK;
}

nvfp4_status nv4_kernel_ptx(const nv4_kernel_spec *kernel, const nv4_target *target, nv4_text *ptx)
{
    nv4_text body NV4_CLEANUP(nv4_text_free) = {0};
    nv4_source source;
    NV4_TRY(nv4_render(kernel, target, &body, &source, NULL));
    nv4_source_as_ptx(&source, ptx);
    return nv4_text_status(ptx);
}
