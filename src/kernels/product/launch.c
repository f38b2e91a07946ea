/* Fills in the parameters of templates/product.ptx, and launches it. */
#include "kernels/product/params.h"

#include <string.h>

enum { TMA_SLAB = 64 };

static const nvfp4_global_scale unscaled = {.value = 1};

static const void *input_pointer(const nv4_pipeline *pipeline, const nv4_phase *step, const nv4_call *call)
{
    return step->product.staged ? nv4_in_workspace(call, pipeline->staged_at)
                                : nv4_step_input_pointer(pipeline, step, call);
}

typedef struct placed_group {
    int index;
    uint32_t first_token, length; /* on the line */
    int64_t tile_cost;
} placed_group;

/* Leaves out the empty groups, and puts the costliest tiles first. Returns how many are left. */
static int order_groups(const nv4_recipe *recipe, const nv4_phase *step, const nv4_call *call, placed_group *order)
{
    const nv4_tiling *tiling = &nv4_pipeline_of(recipe)->tiling;
    int count = 0;
    uint32_t first_token = 0;
    for (int i = 0; i < recipe->problem.group_count; i++) {
        int64_t tokens = call->groups[i].m;
        if (tokens == 0)
            continue;
        nv4_group_shape shape = recipe->problem.groups[i];
        nv4_bands bands = nv4_cut_into_bands(&step->geometry, tokens);
        placed_group group = {i, first_token, (uint32_t)nv4_group_length(tiling, &step->geometry, shape, bands),
                              (int64_t)nv4_step_cost(&step->geometry, bands.width) * shape.k};
        first_token += (uint32_t)tokens;
        int at = count++;
        for (; at > 0 && order[at - 1].tile_cost < group.tile_cost; at--) /* qsort may allocate */
            order[at] = order[at - 1];
        order[at] = group;
    }
    return count;
}

/* Returns the tokens of all groups. */
static int64_t describe_list(const nv4_recipe *recipe, const nv4_phase *step, const nv4_call *call,
                             nv4_product_params *params)
{
    const nv4_pipeline *pipeline = nv4_pipeline_of(recipe);
    placed_group order[NVFP4_MAX_GROUPS];
    int count = order_groups(recipe, step, call, order);
    uint32_t start = 0;
    int64_t tokens = 0;
    for (int i = 0; i < count; i++) {
        const nvfp4_group_args *args = &call->groups[order[i].index];
        nv4_group_shape shape = recipe->problem.groups[order[i].index];
        size_t staged_at = pipeline->staged_at + (size_t)(order[i].first_token * step->staged_pitch);
        params->groups[i] = (nv4_product_group){
            .entry = {.start = start, .tokens = (uint32_t)args->m, .first_token = order[i].first_token},
            .rows = (uint32_t)shape.rows,
            .k = (uint32_t)shape.k,
            .weights = args->weights,
            .scales = args->weight_scales,
            .input = step->product.staged ? nv4_in_workspace(call, staged_at) : args->input,
            .input_scales = args->input_scales,
            .output = args->output,
            .weight_scale = args->weight_global_scale,
            .input_scale = args->input_global_scale,
        };
        start += order[i].length;
        tokens += args->m;
    }
    params->group_count = (uint32_t)count;
    params->groups[count].entry.start = start;
    return tokens;
}

void nv4_list_segments(const nvfp4_problem *problem, const nv4_weights *weights, nvfp4_global_scale *scales,
                       uint32_t *ends)
{
    uint32_t end = 0;
    for (int i = 0; i < problem->segment_count; i++) {
        scales[i] = weights->global_scale[i];
        ends[i] = end += (uint32_t)problem->segment_widths[i];
    }
}

static void describe_single(const nv4_recipe *recipe, const nv4_phase *step, const nv4_call *call, int64_t tokens,
                            nv4_product_params *params)
{
    const nvfp4_problem *problem = &recipe->problem;
    const nv4_pipeline *pipeline = nv4_pipeline_of(recipe);
    const nv4_weights *weights = step->product.is_down ? &call->down : &call->weights;
    bool is_layer = problem->op == NV4_OP_MOE;
    size_t output_at = step->product.is_down ? pipeline->expert_outputs_at : pipeline->intermediate_at;
    params->groups[0] = (nv4_product_group){
        .entry.tokens = (uint32_t)tokens,
        .weights = weights->values,
        .scales = weights->scales,
        .input = input_pointer(pipeline, step, call),
        .input_scales = call->input_scales,
        .output = is_layer ? nv4_in_workspace(call, output_at) : call->output,
        .weight_scale = weights->global_scale[0],
        .input_scale = is_layer ? unscaled : call->input_global_scale,
    };
    nv4_list_segments(problem, weights, params->segment_scales, params->segment_ends);
    params->bias = weights->bias;
    params->gate_bias = call->gate.bias;
    params->gate_weights = call->gate.values;
    params->gate_scales = call->gate.scales;
    params->gate_scale = call->gate.global_scale[0];
    params->table = step->product.schedule == NV4_SLOTS ? call->routing : nv4_in_workspace(call, pipeline->table_at);
    params->row_tokens = nv4_in_workspace(call, pipeline->row_tokens_at);
    params->clamp_limit = call->clamp_limit;
}

static nv4_division divide(const nv4_recipe *recipe, const nv4_phase *step, const nv4_call *call, int64_t tokens,
                           const nv4_product_params *params)
{
    const nv4_tiling *tiling = &nv4_pipeline_of(recipe)->tiling;
    const nv4_product *product = &step->product;
    switch (product->schedule) {
    case NV4_LIST:
        return nv4_divide_ragged(product, tiling, &step->geometry, &recipe->target,
                                 params->groups[params->group_count].entry.start);
    case NV4_SORTED: /* only the device knows how much work there is */
        return (nv4_division){.blocks = nv4_resident_blocks(&step->geometry, &recipe->target)};
    case NV4_SLOTS:
        return nv4_divide_dense(product, tiling, &step->geometry, &recipe->target, 1,
                                call->tokens * recipe->problem.topk);
    default:
        return nv4_divide_dense(product, tiling, &step->geometry, &recipe->target, tokens, product->batches);
    }
}

static nvfp4_status encode_input(const nv4_phase *step, const void *base, const nv4_operand *input, int64_t tokens,
                                 const nv4_launcher *launcher, nv4_product_params *params)
{
    int64_t box_rows = nv4_is_ragged(&step->product) ? step->geometry.width_step : nv4_min(params->band_width, tokens);
    int64_t k = step->product.staged ? step->staged_pitch / NV4_HALF_BYTES : step->product.k;
    bool batched = input->strides.batch != 0;
    nv4_tensor_view view = {
        .base = base,
        .element_bytes = NV4_HALF_BYTES,
        .rank = 3,
        .sizes = {(uint64_t)k, (uint64_t)tokens, batched ? (uint64_t)step->product.batches : 1},
        .strides = {(uint64_t)input->strides.row, (uint64_t)(batched ? input->strides.batch : input->strides.row)},
        .box = {TMA_SLAB, (uint32_t)box_rows, 1},
        .swizzle_bytes = TMA_SLAB * NV4_HALF_BYTES,
    };
    return launcher->encode(launcher, &view, &params->input_map);
}

nvfp4_status nv4_launch_product(const nv4_recipe *recipe, const nv4_phase *step, const nv4_call *call,
                                const nv4_launcher *launcher)
{
    const nvfp4_problem *problem = &recipe->problem;
    const nv4_pipeline *pipeline = nv4_pipeline_of(recipe);
    nv4_product_params params;
    memset(&params, 0, (size_t)nv4_min(recipe->kernels[step->kernel].param_bytes, sizeof params));
    int64_t tokens = nv4_step_tokens(problem, step, call->tokens);
    if (step->product.schedule == NV4_LIST)
        tokens = describe_list(recipe, step, call, &params);
    else
        describe_single(recipe, step, call, tokens, &params);

    nv4_step_operands operands = nv4_call_operands(problem, step, call);
    params.input_batch_stride = operands.input.strides.batch;
    params.input_scale_batch_stride = operands.input.scale_strides.batch;
    params.output_batch_stride = operands.output.strides.batch;
    params.workspace = call->workspace;
    params.counters = nv4_counters_in(call);

    nv4_division division = divide(recipe, step, call, tokens, &params);
    params.whole_tiles = (uint32_t)division.whole_tiles;
    params.line_length = (uint32_t)division.line_length;
    params.quota = (uint32_t)division.quota;
    params.sharers = (uint32_t)division.sharers;
    params.band_count = (uint32_t)division.bands.count;
    params.band_width = (uint32_t)division.bands.width;
    params.input_tokens = (uint32_t)tokens;
    if (pipeline->tiling.wgmma)
        NV4_TRY(encode_input(step, input_pointer(pipeline, step, call), &operands.input, tokens, launcher, &params));
    return nv4_launch_in_order(recipe, launcher, step->kernel, division.blocks * step->geometry.team, 1, &params);
}
