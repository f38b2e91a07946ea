/* Completes the parameters of templates/product.ptx, and launches it. */
#include "kernels/product/params.h"

typedef struct placed_group {
    int index, width;
    uint32_t first_token, length; /* on the line */
    int64_t tile_cost;
} placed_group;

/* Leaves out the empty groups, and puts the costliest tiles first. Returns how many are left. */
static int order_groups(const nv4_recipe *recipe, const nv4_phase *phase, const nv4_call *call, placed_group *order)
{
    const nv4_tiling *tiling = &nv4_pipeline_of(recipe)->tiling;
    int count = 0;
    uint32_t first_token = 0;
    for (int i = 0; i < recipe->problem.group_count; i++) {
        int64_t tokens = call->groups[i].m;
        if (tokens == 0)
            continue;
        nv4_group_shape shape = recipe->problem.groups[i];
        nv4_bands bands = nv4_cut_into_bands(&phase->geometry, tokens);
        placed_group group = {i, bands.width, first_token,
                              (uint32_t)nv4_group_length(tiling, &phase->geometry, shape, bands),
                              (int64_t)nv4_step_cost(&phase->geometry, bands.width) * shape.k};
        first_token += (uint32_t)tokens;
        int at = count++;
        for (; at > 0 && order[at - 1].tile_cost < group.tile_cost; at--) /* qsort may allocate */
            order[at] = order[at - 1];
        order[at] = group;
    }
    return count;
}

static void describe_list(const nv4_recipe *recipe, const nv4_phase *phase, const nv4_call *call,
                          nv4_product_params *params)
{
    const nv4_pipeline *pipeline = nv4_pipeline_of(recipe);
    placed_group order[NVFP4_MAX_GROUPS];
    int count = order_groups(recipe, phase, call, order);
    uint32_t start = 0;
    nv4_product_group *groups = nv4_groups_in(params);
    for (int i = 0; i < count; i++) {
        const nvfp4_group_args *args = &call->groups[order[i].index];
        nv4_group_shape shape = recipe->problem.groups[order[i].index];
        size_t staged_at = pipeline->staged_at + (size_t)(order[i].first_token * phase->input.values.strides.row);
        nv4_group_input source = nv4_group_input_of(recipe, &phase->source, call, order[i].index, order[i].first_token);
        groups[i] = (nv4_product_group){
            .entry = {start, (uint32_t)args->m, order[i].first_token, .width = (uint16_t)order[i].width},
            .rows = (uint32_t)shape.rows,
            .k = (uint32_t)shape.k,
            .weights = args->weights,
            .scales = args->weight_scales,
            .input = phase->product.staged ? (char *)call->workspace + staged_at : source.values,
            .input_scales = source.scales,
            .output = args->output,
            .weight_scale = args->weight_global_scale,
            .input_scale = args->input_global_scale,
        };
        if (pipeline->tiling.fp8)
            groups[i].input_scales = (char *)call->workspace + pipeline->staged_scales_at;
        start += order[i].length;
    }
    params->group_count = (uint32_t)count;
    groups[count].entry.start = start;
}

static nv4_division divide(const nv4_recipe *recipe, const nv4_phase *phase, const nv4_call *call, int64_t tokens,
                           nv4_product_params *params)
{
    const nv4_tiling *tiling = &nv4_pipeline_of(recipe)->tiling;
    const nv4_product *product = &phase->product;
    switch (product->schedule) {
    case NV4_LIST:
        return nv4_divide_ragged(product, tiling, &phase->geometry, &recipe->target,
                                 nv4_groups_in(params)[params->group_count].entry.start);
    case NV4_SORTED: /* only the device knows how much work there is */
        return (nv4_division){.blocks = nv4_resident_blocks(&phase->geometry, &recipe->target)};
    case NV4_SLOTS:
        return nv4_divide_dense(product, tiling, &phase->geometry, &recipe->target, 1,
                                call->tokens * recipe->problem.topk);
    default:
        return nv4_divide_dense(product, tiling, &phase->geometry, &recipe->target, tokens, product->batches);
    }
}

/* Packed batches lie as far apart as the run has tokens. */
static void set_batch_strides(const nv4_step *step, const nv4_phase *phase, int64_t tokens, nv4_product_params *params)
{
    const nv4_product *product = &phase->product;
    params->input_batch_stride = nv4_kernel_strides(product, &phase->input, &phase->input.values, tokens).batch;
    params->input_scale_batch_stride = nv4_kernel_strides(product, &phase->input, &phase->input.scales, tokens).batch;
    params->output_batch_stride = nv4_kernel_strides(product, &step->output, &step->output.values, tokens).batch;
}

nvfp4_status nv4_launch_product(const nv4_recipe *recipe, const nv4_phase *phase, const nv4_call *call,
                                const nv4_launcher *launcher)
{
    union {
        nv4_product_params head;
        _Alignas(nv4_tensor_map) char bytes[NV4_MOST_PRODUCT_BYTES];
    } block;
    nv4_product_params *params = &block.head;
    nv4_fill_params(&recipe->kernels[phase->kernel], call, &block);
    int64_t tokens = nv4_phase_tokens(&recipe->problem, phase, call->tokens);
    params->groups.entry.tokens = (uint32_t)tokens;
    params->input_tokens = (uint32_t)tokens;
    params->counters = nv4_counters_in(call);
    if (phase->product.schedule == NV4_LIST)
        describe_list(recipe, phase, call, params);
    else if (phase->product.batches > 1)
        set_batch_strides(&recipe->problem.steps[phase->step], phase, call->tokens, params);

    nv4_division division = divide(recipe, phase, call, tokens, params);
    params->whole_tiles = (uint32_t)division.whole_tiles;
    params->line_length = (uint32_t)division.line_length;
    params->quota = (uint32_t)division.quota;
    params->sharers = (uint32_t)division.sharers;
    params->band_count = (uint32_t)division.bands.count;
    params->band_width = (uint32_t)division.bands.width;
    const nv4_multiplier *multiplier = nv4_pipeline_of(recipe)->tiling.multiplier;
    if (multiplier->encode && !phase->product.gathers)
        NV4_TRY(multiplier->encode(recipe, phase, params, launcher));
    uint32_t blocks = (uint32_t)(division.blocks * phase->geometry.team);
    nv4_launch launch = {phase->kernel, {blocks, 1, 1}, &block, recipe->kernels[phase->kernel].follows, 0};
    if (launch.overlaps)
        launch.padding = nv4_even_padding(&phase->geometry, &recipe->target, blocks);
    return launcher->launch(launcher, &launch);
}
