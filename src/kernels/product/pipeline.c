#include "kernels/product/pipeline.h"

#include "kernels/product/launches.h"

_Static_assert(sizeof(nv4_pipeline) <= sizeof((nv4_recipe *)0)->state, "a pipeline must fit in a recipe");

const char *nv4_pipeline_takes(const nvfp4_problem *problem, const nv4_target *target)
{
    (void)target;
    return problem->op == NV4_OP_QUANTIZE ? "it takes only matrix products" : NULL;
}

const char *nv4_pipeline_check(const nvfp4_problem *problem, const nv4_target *target, const nv4_tiling *tiling,
                               const nv4_knob *token_knob)
{
    /* Not just any smaller value: pins and records name 192 for counts that 160 holds. */
    int64_t likely = nv4_likely_tokens(problem);
    for (int i = 0; 4 * token_knob->values[i] <= 3 * tiling->tokens; i++)
        if (token_knob->values[i] >= likely)
            return "a smaller value of tokens already holds all of a group's tokens";
    return nv4_tiling_check(problem, target, tiling);
}

int64_t nv4_step_tokens(const nvfp4_problem *problem, const nv4_phase *step, int64_t tokens)
{
    if (step->product.schedule == NV4_SLOTS)
        return 1;
    return tokens * nv4_max(problem->topk, 1);
}

const void *nv4_step_input_pointer(const nv4_pipeline *pipeline, const nv4_phase *step, const nv4_call *call)
{
    return step->product.is_down ? nv4_in_workspace(call, pipeline->intermediate_at) : call->input;
}

bool nv4_overlaps_launches(const nv4_target *target)
{
    return target->features >= 90;
}

nvfp4_status nv4_launch_in_order(const nv4_recipe *recipe, const nv4_launcher *launcher, int kernel, int64_t grid_x,
                                 int64_t grid_y, const void *params)
{
    nv4_launch launch = {
        .kernel = kernel,
        .grid = {(uint32_t)grid_x, (uint32_t)grid_y, 1},
        .params = params,
        .overlaps = kernel > 0 && nv4_overlaps_launches(&recipe->target),
    };
    return launcher->launch(launcher, &launch);
}

static size_t reserve(size_t *end, int64_t bytes)
{
    size_t start = *end;
    *end += (size_t)nv4_round_up(bytes, NV4_WORKSPACE_ALIGNMENT);
    return start;
}

static size_t lay_out_workspace(const nvfp4_problem *problem, const nv4_target *target, nv4_pipeline *pipeline)
{
    const nv4_tiling *tiling = &pipeline->tiling;
    int64_t rows = problem->tokens * problem->batches * nv4_max(problem->topk, 1);
    int64_t shared_tiles = 0, staged_pitch = 0;
    for (int i = 0; i < pipeline->step_count; i++) {
        if (tiling->split == NV4_SPLIT_STREAM_K)
            shared_tiles = nv4_max(shared_tiles, nv4_resident_blocks(&pipeline->steps[i].geometry, target));
        staged_pitch = nv4_max(staged_pitch, pipeline->steps[i].staged_pitch);
    }

    size_t end = NV4_COUNTER_BYTES;
    const nv4_geometry *first = &pipeline->steps[0].geometry;
    reserve(&end, shared_tiles * first->team * tiling->k_warps * tiling->tile * first->tokens * (int64_t)sizeof(float));
    pipeline->staged_at = reserve(&end, rows * staged_pitch);
    bool sorted = pipeline->steps[0].product.schedule == NV4_SORTED;
    if (sorted)
        pipeline->table_at =
            reserve(&end, NV4_TABLE_ENTRIES_AT + (problem->experts + 1) * (int64_t)sizeof(nv4_table_entry));
    if (problem->op == NV4_OP_MOE) {
        pipeline->row_tokens_at = reserve(&end, sorted ? rows * (int64_t)sizeof(uint32_t) : 0);
        pipeline->slot_rows_at = reserve(&end, sorted ? rows * (int64_t)sizeof(uint32_t) : 0);
        pipeline->intermediate_at = reserve(&end, rows * problem->rows * NV4_HALF_BYTES);
        pipeline->expert_outputs_at = reserve(&end, rows * problem->k * NV4_HALF_BYTES);
    }
    return end == NV4_COUNTER_BYTES ? 0 : end;
}

void nv4_pipeline_prepare(nv4_recipe *recipe, const nv4_tiling *tiling)
{
    const nvfp4_problem *problem = &recipe->problem;
    nv4_pipeline *pipeline = (nv4_pipeline *)recipe->state.bytes;
    nv4_product products[NV4_MAX_PRODUCTS];
    pipeline->tiling = *tiling;
    pipeline->step_count = nv4_products_of(problem, tiling, products);
    for (int i = 0; i < pipeline->step_count; i++) {
        nv4_phase *step = &pipeline->steps[i];
        step->product = products[i];
        step->geometry = nv4_geometry_of(&products[i], tiling, &recipe->target);
        if (products[i].staged)
            step->staged_pitch =
                nv4_round_up(products[i].k, (int64_t)NV4_SLICE * step->geometry.slices) * NV4_HALF_BYTES;
        step->operands = nv4_operands_of(problem, step, problem->tokens);
    }
    recipe->workspace_bytes = lay_out_workspace(problem, &recipe->target, pipeline);

    if (products[0].schedule == NV4_SORTED)
        nv4_add_route(recipe);
    for (int i = 0; i < pipeline->step_count; i++) {
        nv4_phase *step = &pipeline->steps[i];
        step->stage_kernel = recipe->kernel_count;
        if (step->product.staged)
            nv4_add_stage(recipe, step);
        step->kernel = recipe->kernel_count;
        nv4_add_product(recipe, step);
    }
    if (problem->op == NV4_OP_MOE)
        nv4_add_combine(recipe);

    bool overlaps = nv4_overlaps_launches(&recipe->target);
    for (int i = 0; i < recipe->kernel_count; i++) {
        nv4_set_number(&recipe->kernels[i].values, "follows", overlaps && i > 0);
        nv4_set_number(&recipe->kernels[i].values, "leads", overlaps && i < recipe->kernel_count - 1);
    }
}

nvfp4_status nv4_pipeline_run(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher)
{
    const nv4_pipeline *pipeline = nv4_pipeline_of(recipe);
    if (pipeline->steps[0].product.schedule == NV4_SORTED)
        NV4_TRY(nv4_launch_route(recipe, call, launcher));
    for (int i = 0; i < pipeline->step_count; i++) {
        if (pipeline->steps[i].product.staged)
            NV4_TRY(nv4_launch_stage(recipe, &pipeline->steps[i], call, launcher));
        NV4_TRY(nv4_launch_product(recipe, &pipeline->steps[i], call, launcher));
    }
    return recipe->problem.op == NV4_OP_MOE ? nv4_launch_combine(recipe, call, launcher) : NVFP4_OK;
}
