/* templates/route.ptx and templates/combine.ptx */
#include "kernels/product/launches.h"

enum { MAX_ROUTE_THREADS = 1024, MAX_COUNT_BYTES = 65536, SCAN_BYTES = 128 };
enum { COMBINE_THREADS = 128, COMBINE_COLUMNS = 4 };

#define ROUTE_FIELDS(F)             \
    F(nv4_id_params, ids)           \
    F(const float *, route_weights) \
    F(void *, table)                \
    F(void *, slot_rows)            \
    F(void *, row_tokens)           \
    F(void *, row_weights)          \
    F(uint32_t, run_length)         \
    F(uint32_t, slot_count)
NV4_PARAMS(route_params, ROUTE_FIELDS)

#define COMBINE_FIELDS(F)           \
    F(nv4_id_params, ids)           \
    F(const float *, route_weights) \
    F(const void *, slot_rows)      \
    F(const void *, expert_outputs) \
    F(const void *, residual)       \
    F(void *, output)
NV4_PARAMS(combine_params, COMBINE_FIELDS)

void nv4_set_band_values(const nv4_tiling *tiling, const nv4_geometry *geometry, nv4_values *values)
{
    nv4_set_number(values, "tokens", geometry->tokens);
    nv4_set_number(values, "shares_tiles", tiling->split == NV4_SPLIT_STREAM_K);
    nv4_set_number(values, "width_step", geometry->width_step);
    nv4_set_number(values, "narrowest", geometry->narrowest);
    nv4_set_number(values, "least_cost", geometry->least_cost);
    nv4_set_number(values, "fixed_cost", geometry->fixed_cost);
    nv4_set_number(values, "entry_bytes", sizeof(nv4_table_entry));
    nv4_set_number(values, "table_entries_at", NV4_TABLE_ENTRIES_AT);
}

static int64_t count_bytes_of(const nvfp4_problem *problem)
{
    return problem->experts * (int64_t)sizeof(uint32_t);
}

static int64_t sort_warps_of(const nvfp4_problem *problem)
{
    return nv4_min(nv4_ceil_div(problem->tokens * problem->topk, NV4_WARP),
                   nv4_min(MAX_ROUTE_THREADS / NV4_WARP, MAX_COUNT_BYTES / count_bytes_of(problem)));
}

/* Whether one block would take more than one turn through its slots. */
static bool has_blocks(const nvfp4_problem *problem)
{
    return problem->tokens * problem->topk > sort_warps_of(problem) * NV4_WARP;
}

void nv4_add_route(nv4_recipe *recipe)
{
    const nvfp4_problem *problem = &recipe->problem;
    const nv4_pipeline *pipeline = nv4_pipeline_of(recipe);
    int64_t count_bytes = count_bytes_of(problem), sort_warps = sort_warps_of(problem);

    nv4_kernel_spec *kernel = nv4_add_kernel(recipe, "nvfp4_route", "route.ptx");
    int64_t warps = nv4_max(sort_warps, nv4_ceil_div(problem->experts, NV4_WARP));
    kernel->threads = (int)nv4_min(warps * NV4_WARP, MAX_ROUTE_THREADS);
    kernel->shared_bytes = (int)(SCAN_BYTES + (sort_warps + 1) * count_bytes);

    nv4_values *values = &kernel->values;
    nv4_set_band_values(&pipeline->tiling, &pipeline->phases[0].geometry, values);
    nv4_set_number(values, "topk", problem->topk);
    nv4_set_number(values, "sort_warps", sort_warps);
    nv4_set_number(values, "has_blocks", has_blocks(problem));
    nv4_set_number(values, "sorts_weights", nv4_has_row_factors(problem->steps));

    route_params *ready = route_params_of(kernel);
    nv4_describe_ids(kernel, &ready->ids, problem);
    nv4_bind_row_factors(recipe, kernel, &ready->route_weights);
    nv4_bind_workspace(kernel, &ready->table, pipeline->table_at);
    nv4_bind_workspace(kernel, &ready->slot_rows, pipeline->slot_rows_at);
    nv4_bind_workspace(kernel, &ready->row_tokens, pipeline->row_tokens_at);
    nv4_bind_workspace(kernel, &ready->row_weights, pipeline->row_weights_at);
}

nvfp4_status nv4_launch_route(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher)
{
    route_params params;
    int kernel = nv4_pipeline_of(recipe)->norms;
    nv4_fill_params(&recipe->kernels[kernel], call, &params);
    params.slot_count = (uint32_t)nv4_phase_tokens(&recipe->problem, nv4_pipeline_of(recipe)->phases, call->tokens);
    int64_t turn = sort_warps_of(&recipe->problem) * NV4_WARP, blocks = 1;
    if (turn > 0) {
        int64_t turns = nv4_ceil_div(params.slot_count, turn * recipe->target.sm_count);
        blocks = nv4_ceil_div(params.slot_count, turn * turns);
        params.run_length = (uint32_t)turns * NV4_WARP;
    }
    return nv4_launch_filled(recipe, kernel, &params, launcher, blocks, 1);
}

void nv4_add_combine(nv4_recipe *recipe, const nv4_step *step)
{
    const nvfp4_problem *problem = &recipe->problem;
    const nv4_pipeline *pipeline = nv4_pipeline_of(recipe);
    const nv4_array *output = &step->output.values;
    nv4_kernel_spec *kernel = nv4_add_kernel(recipe, "nvfp4_combine", "combine.ptx");
    kernel->threads = COMBINE_THREADS;
    kernel->min_blocks = 6;

    nv4_values *values = &kernel->values;
    nv4_set_number(values, "topk", problem->topk);
    nv4_set_number(values, "hidden", step->output.columns);
    nv4_set_number(values, "is_sorted", pipeline->routes);
    nv4_set_number(values, "weighs_slots", step->applies_route_weights);
    nv4_set_number(values, "has_residual", nv4_has(&step->residual));
    nv4_set_word(values, "input_type", step->input.format->name);
    nv4_set_word(values, "output_type", step->output.format->name);
    nv4_set_number(values, "output_row_stride", output->strides.row);
    nv4_set_number(values, "store_bytes", nv4_alignment_after(output->alignment, output->strides.row));

    combine_params *ready = combine_params_of(kernel);
    nv4_describe_ids(kernel, &ready->ids, problem);
    nv4_bind_array(kernel, &ready->route_weights, &problem->routing.route_weights.values);
    nv4_bind_workspace(kernel, &ready->slot_rows, pipeline->slot_rows_at);
    nv4_bind_values(recipe, kernel, &ready->expert_outputs, &step->input);
    nv4_bind_array(kernel, &ready->residual, &step->residual.values);
    nv4_bind_values(recipe, kernel, &ready->output, &step->output);
}

nvfp4_status nv4_launch_combine(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher)
{
    int64_t blocks = nv4_ceil_div(nv4_output_of(&recipe->problem)->columns, (int64_t)COMBINE_THREADS * COMBINE_COLUMNS);
    return nv4_launch_bound(recipe, recipe->kernel_count - 1, call, launcher, call->tokens, blocks);
}
