#include "model/derive.h"

#include "model/deriver.h"

static nvfp4_status add_group(nv4_deriver *self, nv4_layer_group *group)
{
    bool has_experts = false;
    snprintf(group->name, sizeof group->name, "%.*s", (int)group->layers->group_length, group->layers->name);
    for (const nv4_layer *layer = group->layers; layer < group->end; layer++) {
        group->by_role[layer->role] = layer;
        if (!nv4_is_nvfp4(layer))
            NV4_TRY(nv4_findings_add(self->findings, layer->may_be_nvfp4 ? NV4_FINDING_LEFT_OUT : NV4_FINDING_SKIPPED,
                                     layer->name, "%s (%s)", layer->other_format, layer->values->dtype));
        else if (layer->experts)
            has_experts = true;
    }
    if (!has_experts)
        return nv4_add_dense(self, group);
    NV4_TRY(nv4_add_experts(self, group));
    for (const nv4_layer *layer = group->layers; layer < group->end; layer++)
        if (nv4_is_nvfp4(layer) && !layer->experts)
            NV4_TRY(nv4_add_dense(self, &(nv4_layer_group){.layers = layer, .end = layer + 1}));
    return NVFP4_OK;
}

static nvfp4_status add_layers(nv4_deriver *self, const nv4_layers *layers)
{
    const nv4_layer *end = layers->items + layers->count;
    for (const nv4_layer *first = layers->items; first < end;) {
        nv4_layer_group group = {.layers = first, .end = first + 1};
        while (group.end < end && nv4_layers_share_group(first, group.end))
            group.end++;
        NV4_TRY(add_group(self, &group));
        first = group.end;
    }
    return NVFP4_OK;
}

nvfp4_status nv4_model_derive(const nv4_config *config, const nv4_tensors *tensors, const nv4_model_options *options,
                              nv4_model *model)
{
    nv4_findings findings NV4_CLEANUP(nv4_findings_free) = {0};
    nv4_layers layers NV4_CLEANUP(nv4_layers_free) = {0};
    NV4_TRY(nv4_layers_find(tensors, &layers));
    NV4_TRY(add_layers(&(nv4_deriver){config, options, &findings}, &layers));
    NV4_TRY(nv4_findings_to_model(&findings, model));
    if (model->problem_count == 0)
        return nv4_fail(NVFP4_ERROR_UNSUPPORTED, "%s: every layer was skipped\n%s", tensors->paths[0],
                        model->report.data);
    if (tensors->short_path)
        nv4_text_printf(&model->report, "note: %s ends before its weights do; tuning needs only the header\n",
                        tensors->short_path);
    return nv4_text_status(&model->report);
}
