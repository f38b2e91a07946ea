#include "kernels/product/pipeline.h"

#include "kernels/product/launches.h"
#include "kernels/variant.h"

_Static_assert(sizeof(nv4_pipeline) <= sizeof((nv4_recipe *)0)->state, "a pipeline must fit in a recipe");

const char *nv4_pipeline_takes(const nvfp4_problem *problem, const nv4_target *target)
{
    (void)target;
    return problem->steps->kind == NV4_PRODUCT ? NULL : "it takes only matrix products";
}

const char *nv4_pipeline_check(const nvfp4_problem *problem, const nv4_target *target, const nv4_tiling *tiling,
                               const nv4_knob *token_knob, const char *own_rule)
{
    const char *rule = own_rule && own_rule != nv4_needless ? own_rule : nv4_tiling_check(problem, target, tiling);
    if (rule)
        return rule;
    int smaller = 0;
    for (int i = 0; token_knob->values[i] < tiling->tokens; i++)
        smaller = token_knob->values[i];
    return smaller && nv4_does_as_well(problem, smaller, tiling->tokens) ? nv4_needless : own_rule;
}

/* Rows of what the tensor cores multiply, each padded to whole stages. */
static nv4_matrix staged_copy(const nv4_matrix *input, const nv4_tiling *tiling, const nv4_geometry *geometry)
{
    nvfp4_type exact = input->format->block ? NVFP4_TYPE_FP16 : input->format->type;
    nv4_matrix copy = {
        .format = nv4_format_of(tiling->fp8 ? NVFP4_TYPE_E4M3 : exact),
        .batches = input->batches,
        .rows = input->rows,
        .columns = nv4_round_up(input->columns, (int64_t)NV4_SLICE * geometry->slices),
        .rows_per_token = input->rows_per_token,
        .values = {.alignment = 16, .follows_tokens = true},
    };
    copy.values.strides.row = nv4_row_bytes(&copy, &copy.values);
    return copy;
}

static void lay_out_workspace(nv4_recipe *recipe, nv4_pipeline *pipeline)
{
    const nvfp4_problem *problem = &recipe->problem;
    const nv4_tiling *tiling = &pipeline->tiling;
    int64_t rows = problem->tokens * problem->batches * nv4_max(problem->topk, 1);
    int64_t sharers = 0, staged_bytes = 0;
    for (const nv4_phase *phase = pipeline->phases; phase < pipeline->phases + pipeline->phase_count; phase++) {
        if (tiling->split == NV4_SPLIT_STREAM_K)
            sharers = nv4_max(sharers, nv4_resident_blocks(&phase->geometry, &recipe->target) * phase->geometry.team);
        int64_t staged_rows = !phase->product.staged ? 0 : phase->product.gathers ? problem->tokens : rows;
        staged_bytes = nv4_max(staged_bytes, staged_rows * phase->input.values.strides.row);
    }

    const nv4_geometry *first = &pipeline->phases[0].geometry;
    int64_t tile_bytes = (int64_t)sizeof(float) * tiling->k_warps * tiling->tile * first->tokens;
    pipeline->sums_at = nv4_reserve(recipe, sharers * tile_bytes);
    pipeline->staged_at = nv4_reserve(recipe, staged_bytes);
    pipeline->staged_scales_at = nv4_reserve(recipe, tiling->fp8 ? rows * (int64_t)sizeof(float) : 0);
    if (pipeline->routes) {
        int64_t word_per_row = problem->routing.grouping == NV4_BY_IDS ? rows * (int64_t)sizeof(uint32_t) : 0;
        int64_t most_bands = problem->experts + rows / first->tokens;
        pipeline->table_at =
            nv4_reserve(recipe, NV4_TABLE_ENTRIES_AT + (most_bands + 1) * (int64_t)sizeof(nv4_table_entry));
        pipeline->row_tokens_at = nv4_reserve(recipe, word_per_row);
        pipeline->slot_rows_at = nv4_reserve(recipe, word_per_row);
        pipeline->row_weights_at = nv4_reserve(recipe, nv4_has_row_factors(problem->steps) ? word_per_row : 0);
    }
    if (pipeline->quantizes)
        nv4_reserve_matrix(recipe, &pipeline->phases->source);
    for (int i = 0; i < problem->step_count; i++)
        nv4_reserve_matrix(recipe, &problem->steps[i].output);
}

void nv4_pipeline_prepare(nv4_recipe *recipe, const nv4_tiling *tiling)
{
    const nvfp4_problem *problem = &recipe->problem;
    const nv4_step *last = &problem->steps[problem->step_count - 1];
    nv4_pipeline *pipeline = (nv4_pipeline *)recipe->state.bytes;
    nv4_product products[NV4_MAX_PRODUCTS];
    pipeline->tiling = *tiling;
    pipeline->phase_count = nv4_products_of(problem, tiling, products);
    pipeline->norms = nv4_has(&problem->steps->norm.weights);
    pipeline->routes = products[0].schedule == NV4_SORTED;
    pipeline->quantizes = problem->steps->quantizes_input;
    pipeline->combines = last->kind == NV4_COMBINE;
    for (int i = 0; i < pipeline->phase_count; i++) {
        nv4_phase *phase = &pipeline->phases[i];
        phase->step = i;
        phase->product = products[i];
        phase->geometry = nv4_geometry_of(&products[i], tiling, &recipe->target);
        phase->source = nv4_prepared_input(problem, &problem->steps[i]);
        phase->input = products[i].staged ? staged_copy(&phase->source, tiling, &phase->geometry) : phase->source;
    }
    lay_out_workspace(recipe, pipeline);

    if (pipeline->norms)
        nv4_add_norm(recipe);
    if (pipeline->routes)
        nv4_add_route(recipe);
    if (pipeline->quantizes)
        nv4_add_input_quantizer(recipe);
    for (nv4_phase *phase = pipeline->phases; phase < pipeline->phases + pipeline->phase_count; phase++) {
        phase->stage_kernel = recipe->kernel_count;
        if (phase->product.staged)
            nv4_add_stage(recipe, phase);
        phase->kernel = recipe->kernel_count;
        nv4_add_product(recipe, phase);
    }
    if (pipeline->combines)
        nv4_add_combine(recipe, last);
}

nvfp4_status nv4_pipeline_run(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher)
{
    const nv4_pipeline *pipeline = nv4_pipeline_of(recipe);
    if (pipeline->norms)
        NV4_TRY(nv4_launch_norm(recipe, call, launcher));
    if (pipeline->routes)
        NV4_TRY(nv4_launch_route(recipe, call, launcher));
    if (pipeline->quantizes)
        NV4_TRY(nv4_launch_input_quantizer(recipe, call, launcher));
    for (const nv4_phase *phase = pipeline->phases; phase < pipeline->phases + pipeline->phase_count; phase++) {
        if (phase->product.staged)
            NV4_TRY(nv4_launch_stage(recipe, phase, call, launcher));
        NV4_TRY(nv4_launch_product(recipe, phase, call, launcher));
    }
    return pipeline->combines ? nv4_launch_combine(recipe, call, launcher) : NVFP4_OK;
}
