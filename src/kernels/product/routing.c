/* templates/route.ptx and templates/combine.ptx */
#include "kernels/product/launches.h"

enum { MAX_ROUTE_THREADS = 1024, MAX_COUNT_BYTES = 65536, SCAN_BYTES = 128 };
enum { COMBINE_THREADS = 128, COMBINE_COLUMNS = 4 };

typedef struct route_params {
    const void *routing;
    void *table, *slot_rows, *row_tokens;
    uint32_t slot_count;
} route_params;

typedef struct combine_params {
    const void *ids, *route_weights, *slot_rows, *expert_outputs;
    void *output;
} combine_params;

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

void nv4_set_id_values(const nvfp4_problem *problem, nv4_values *values)
{
    nv4_set_number(values, "experts", problem->experts);
    nv4_set_number(values, "topk", problem->topk);
    nv4_set_number(values, "id_bytes", problem->id_type == NVFP4_TYPE_INT64 ? 8 : 4);
}

void nv4_add_route(nv4_recipe *recipe)
{
    const nvfp4_problem *problem = &recipe->problem;
    const nv4_pipeline *pipeline = nv4_pipeline_of(recipe);
    int64_t count_bytes = problem->experts * (int64_t)sizeof(uint32_t);
    int64_t sort_warps = nv4_min(nv4_ceil_div(problem->tokens * problem->topk, NV4_WARP),
                                 nv4_min(MAX_ROUTE_THREADS / NV4_WARP, MAX_COUNT_BYTES / count_bytes));

    nv4_kernel_spec *kernel = nv4_add_kernel(recipe, "nvfp4_route", "route.ptx");
    int64_t warps = nv4_max(sort_warps, nv4_ceil_div(problem->experts, NV4_WARP));
    kernel->threads = (int)nv4_min(warps * NV4_WARP, MAX_ROUTE_THREADS);
    kernel->shared_bytes = (int)(SCAN_BYTES + (sort_warps + 1) * count_bytes);
    kernel->param_bytes = sizeof(route_params);

    nv4_values *values = &kernel->values;
    nv4_set_band_values(&pipeline->tiling, &pipeline->steps[0].geometry, values);
    nv4_set_id_values(problem, values);
    nv4_set_number(values, "sort_warps", sort_warps);
    NV4_SET_OFFSET(values, route_params, routing);
    NV4_SET_OFFSET(values, route_params, table);
    NV4_SET_OFFSET(values, route_params, slot_rows);
    NV4_SET_OFFSET(values, route_params, row_tokens);
    NV4_SET_OFFSET(values, route_params, slot_count);
}

nvfp4_status nv4_launch_route(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher)
{
    const nv4_pipeline *pipeline = nv4_pipeline_of(recipe);
    route_params params = {
        .routing = call->routing,
        .table = nv4_in_workspace(call, pipeline->table_at),
        .slot_rows = nv4_in_workspace(call, pipeline->slot_rows_at),
        .row_tokens = nv4_in_workspace(call, pipeline->row_tokens_at),
        .slot_count = (uint32_t)nv4_step_tokens(&recipe->problem, &pipeline->steps[0], call->tokens),
    };
    return nv4_launch_in_order(recipe, launcher, 0, 1, 1, &params);
}

void nv4_add_combine(nv4_recipe *recipe)
{
    const nvfp4_problem *problem = &recipe->problem;
    int64_t output_row_stride = nv4_problem_layout(problem, problem->tokens).output.row;
    nv4_kernel_spec *kernel = nv4_add_kernel(recipe, "nvfp4_combine", "combine.ptx");
    kernel->threads = COMBINE_THREADS;
    kernel->min_blocks = 6;
    kernel->param_bytes = sizeof(combine_params);

    nv4_values *values = &kernel->values;
    nv4_set_id_values(problem, values);
    nv4_set_number(values, "hidden", problem->k);
    nv4_set_number(values, "is_sorted", nv4_pipeline_of(recipe)->steps[0].product.schedule == NV4_SORTED);
    nv4_set_word(values, "input_type", nv4_type_name(problem->input_type));
    nv4_set_word(values, "output_type", nv4_type_name(problem->output_type));
    nv4_set_number(values, "output_row_stride", output_row_stride);
    nv4_set_number(values, "store_bytes", nv4_alignment_after(problem->output_alignment, output_row_stride));
    NV4_SET_OFFSET(values, combine_params, ids);
    NV4_SET_OFFSET(values, combine_params, route_weights);
    NV4_SET_OFFSET(values, combine_params, slot_rows);
    NV4_SET_OFFSET(values, combine_params, expert_outputs);
    NV4_SET_OFFSET(values, combine_params, output);
}

nvfp4_status nv4_launch_combine(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher)
{
    const nv4_pipeline *pipeline = nv4_pipeline_of(recipe);
    combine_params params = {
        .ids = call->routing,
        .route_weights = call->route_weights,
        .slot_rows = nv4_in_workspace(call, pipeline->slot_rows_at),
        .expert_outputs = nv4_in_workspace(call, pipeline->expert_outputs_at),
        .output = call->output,
    };
    int64_t column_blocks = nv4_ceil_div(recipe->problem.k, (int64_t)COMBINE_THREADS * COMBINE_COLUMNS);
    return nv4_launch_in_order(recipe, launcher, recipe->kernel_count - 1, call->tokens, column_blocks, &params);
}
