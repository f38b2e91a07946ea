/* The template values of templates/product.ptx. */
#include "kernels/product/params.h"

/* What a list's groups have in common. Every other problem is like a list of one. */
typedef struct extents {
    bool varied_rows, varied_k;
    int64_t row_bits, k_bits; /* ORed together, so the lowest set bit divides them all */
} extents;

static extents extents_of(const nvfp4_problem *problem, const nv4_product *product)
{
    extents all = {.row_bits = product->rows, .k_bits = product->k};
    for (int i = 0; i < problem->group_count; i++) {
        all.varied_rows |= problem->groups[i].rows != product->rows;
        all.varied_k |= problem->groups[i].k != product->k;
        all.row_bits |= problem->groups[i].rows;
        all.k_bits |= problem->groups[i].k;
    }
    return all;
}

/* The widest copy that is aligned in every row, and never straddles a row's end. */
static int copy_unit(int alignment, nv4_strides strides, int64_t row_bytes, int limit)
{
    return (int)nv4_min(nv4_alignment_after(nv4_row_alignment(alignment, strides), row_bytes), limit);
}

static int scale_unit(const nvfp4_problem *problem, nvfp4_scale_layout layout, nv4_strides strides,
                      const nv4_geometry *geometry, const extents *all)
{
    int contiguous = layout == NVFP4_SCALES_SWIZZLED ? 4 : geometry->slices * NV4_SLICE / NV4_SCALE_BLOCK;
    return copy_unit(problem->scale_alignment, strides, all->k_bits / NV4_SCALE_BLOCK, contiguous);
}

static const char *pair_order(const nv4_tiling *tiling, const nv4_phase *step, nvfp4_type input_type)
{
    const nv4_product *product = &step->product;
    if (tiling->wgmma)
        return product->staged ? "spread" : "natural";
    /* One of the operands must be re-paired; take the one that needs fewer prmt in a round. */
    int for_input = step->geometry.tokens / 2;
    int for_weights = tiling->row_blocks * (input_type == NVFP4_TYPE_BF16 ? 8 : 4);
    return product->fp4_input || for_input < for_weights ? "spread" : "adjacent";
}

static void set_tiling_values(const nv4_tiling *tiling, const nv4_geometry *geometry, nv4_values *values)
{
    nv4_set_band_values(tiling, geometry, values);
    nv4_set_word(values, "instruction", tiling->wgmma ? "wgmma" : "mma");
    nv4_set_number(values, "row_warps", geometry->row_warps);
    nv4_set_number(values, "row_blocks", tiling->row_blocks);
    nv4_set_number(values, "k_warps", tiling->k_warps);
    nv4_set_number(values, "depth", tiling->depth);
    nv4_set_number(values, "stages", tiling->stages);
    nv4_set_number(values, "cluster", geometry->cluster);
    nv4_set_number(values, "team", geometry->team);
    nv4_set_number(values, "input_rows", geometry->input_rows);
    nv4_set_number(values, "weights_at", geometry->weights_at);
    nv4_set_number(values, "weight_tile_bytes", geometry->weight_tile_bytes);
    nv4_set_number(values, "scales_at", geometry->scales_at);
    nv4_set_number(values, "scale_tile_bytes", geometry->scale_tile_bytes);
    nv4_set_number(values, "input_scales_at", geometry->input_scales_at);
    nv4_set_number(values, "stage_bytes", geometry->stage_bytes);
    nv4_set_number(values, "reduce_at", geometry->reduce_at);
    nv4_set_number(values, "barriers_at", geometry->barriers_at);
    nv4_set_number(values, "consumer_registers", geometry->consumer_registers);
    nv4_set_number(values, "drains", geometry->drains);
    nv4_set_number(values, "producer_registers", NV4_PRODUCER_REGISTERS);
    nv4_set_number(values, "counter_bytes", NV4_COUNTER_BYTES);
}

static void set_schedule_values(const nvfp4_problem *problem, const nv4_tiling *tiling, const nv4_phase *step,
                                const extents *all, nv4_values *values)
{
    static const char *const names[] = {"dense", "slots", "list", "sorted"};
    const nv4_product *product = &step->product;
    nv4_set_word(values, "schedule", names[product->schedule]);
    nv4_set_number(values, "rows", product->rows);
    nv4_set_number(values, "k", product->k);
    nv4_set_number(values, "varied_rows", all->varied_rows);
    nv4_set_number(values, "varied_k", all->varied_k);
    nv4_set_number(values, "max_tokens", nv4_is_ragged(product) ? product->max_tokens : product->served.most);
    nv4_set_number(values, "maps_each_group", tiling->fixed_width && product->schedule == NV4_LIST);
    nv4_set_number(values, "batched", product->batches > 1);
    nv4_set_number(values, "least_quota", nv4_least_quota(product, &step->geometry));
    /* A later kernel starts only once the one before it has waited for the table. */
    nv4_set_number(values, "follows_route", product->schedule == NV4_SORTED && step->kernel == 1);
    nv4_set_id_values(problem, values);
}

static void set_weight_values(const nvfp4_problem *problem, const nv4_phase *step, const extents *all,
                              nv4_values *values)
{
    nv4_strides weights = {0}, scales = {0};
    if (step->product.schedule != NV4_LIST) {
        nv4_layout layout = nv4_problem_layout(problem, problem->tokens);
        weights = step->product.is_down ? layout.down : layout.weights;
        scales = step->product.is_down ? layout.down_scales : layout.weight_scales;
    }
    nv4_set_number(values, "gated", step->product.gated);
    nv4_set_number(values, "weight_row_stride", weights.row);
    nv4_set_number(values, "weight_batch_stride", weights.batch);
    nv4_set_number(values, "weight_unit", copy_unit(problem->alignment, weights, all->k_bits / 2, 16));
    nv4_set_number(values, "weights_swizzled", problem->weight_scale_layout == NVFP4_SCALES_SWIZZLED);
    nv4_set_number(values, "scale_row_stride", scales.row);
    nv4_set_number(values, "scale_batch_stride", scales.batch);
    nv4_set_number(values, "scale_unit",
                   scale_unit(problem, problem->weight_scale_layout, scales, &step->geometry, all));
}

/* Two bands count as one read, since their blocks move through K together unless stream-K parts them. */
static bool reads_weights_once(const nvfp4_problem *problem, const nv4_tiling *tiling, const nv4_product *product)
{
    int64_t tokens = product->max_tokens;
    if (product->schedule == NV4_SORTED)
        tokens = nv4_ceil_div(tokens, problem->experts);
    bool shared_by_batches = problem->batches > 1 && problem->strides.weights.batch == 0;
    return !shared_by_batches && tokens <= (int64_t)tiling->tokens * (tiling->split == NV4_SPLIT_STREAM_K ? 1 : 2);
}

static void set_input_values(const nvfp4_problem *problem, const nv4_tiling *tiling, const nv4_phase *step,
                             const extents *all, nv4_values *values)
{
    const nv4_product *product = &step->product;
    nv4_operand input = step->operands.input;
    bool routed = problem->op == NV4_OP_MOE && !product->is_down && !product->staged;
    int64_t batches_per_input = input.strides.batch == 0 ? NV4_MAX_BATCHES + 1 : 1;
    if (input.scale_strides.batch != 0)
        batches_per_input = 1;
    if (routed && product->schedule == NV4_SLOTS)
        batches_per_input = problem->topk;

    nv4_set_word(values, "input_path", tiling->wgmma ? "tma" : product->fp4_input ? "fp4" : "half");
    nv4_set_word(values, "math", input.type == NVFP4_TYPE_BF16 ? "bf16" : "f16");
    nv4_set_word(values, "order", pair_order(tiling, step, input.type));
    nv4_set_number(values, "gathers", routed && product->schedule == NV4_SORTED);
    nv4_set_number(values, "batches_per_input", batches_per_input);
    nv4_set_number(values, "input_row_stride", input.strides.row);
    nv4_set_number(values, "input_unit",
                   copy_unit(input.alignment, input.strides, all->k_bits * nv4_type_bits(input.type) / 8, 16));
    nv4_set_number(values, "input_swizzled", problem->input_scale_layout == NVFP4_SCALES_SWIZZLED);
    nv4_set_number(values, "input_scale_row_stride", input.scale_strides.row);
    nv4_set_number(values, "input_scale_unit",
                   scale_unit(problem, problem->input_scale_layout, input.scale_strides, &step->geometry, all));
}

static void set_output_values(const nvfp4_problem *problem, const nv4_phase *step, const extents *all,
                              nv4_values *values)
{
    nv4_operand output = step->operands.output;
    nvfp4_activation activation = step->product.is_down ? NVFP4_ACTIVATION_NONE : problem->activation;
    nv4_set_word(values, "output_type", nv4_type_name(output.type));
    nv4_set_word(values, "activation", nv4_activation_name(activation));
    nv4_set_number(values, "has_bias", problem->has_bias);
    nv4_set_number(values, "segments", problem->segment_count);
    nv4_set_number(values, "decode_exponent", (problem->input_type == NVFP4_TYPE_FP4 ? 2 : 1) * NV4_DECODE_EXPONENT);
    nv4_set_number(values, "output_row_stride", output.strides.row);
    nv4_set_number(values, "store_bytes",
                   copy_unit(output.alignment, output.strides, all->row_bits * nv4_type_bits(output.type) / 8, 16));
}

static void set_offsets(nv4_values *values)
{
    NV4_SET_OFFSET(values, nv4_product_params, input_map);
    NV4_SET_OFFSET(values, nv4_product_params, segment_scales);
    NV4_SET_OFFSET(values, nv4_product_params, segment_ends);
    NV4_SET_OFFSET(values, nv4_product_params, bias);
    NV4_SET_OFFSET(values, nv4_product_params, gate_bias);
    NV4_SET_OFFSET(values, nv4_product_params, gate_weights);
    NV4_SET_OFFSET(values, nv4_product_params, gate_scales);
    NV4_SET_OFFSET(values, nv4_product_params, gate_scale);
    NV4_SET_OFFSET(values, nv4_product_params, table);
    NV4_SET_OFFSET(values, nv4_product_params, row_tokens);
    NV4_SET_OFFSET(values, nv4_product_params, workspace);
    NV4_SET_OFFSET(values, nv4_product_params, counters);
    NV4_SET_OFFSET(values, nv4_product_params, input_batch_stride);
    NV4_SET_OFFSET(values, nv4_product_params, input_scale_batch_stride);
    NV4_SET_OFFSET(values, nv4_product_params, output_batch_stride);
    NV4_SET_OFFSET(values, nv4_product_params, group_count);
    NV4_SET_OFFSET(values, nv4_product_params, whole_tiles);
    NV4_SET_OFFSET(values, nv4_product_params, line_length);
    NV4_SET_OFFSET(values, nv4_product_params, quota);
    NV4_SET_OFFSET(values, nv4_product_params, sharers);
    NV4_SET_OFFSET(values, nv4_product_params, band_count);
    NV4_SET_OFFSET(values, nv4_product_params, band_width);
    NV4_SET_OFFSET(values, nv4_product_params, input_tokens);
    NV4_SET_OFFSET(values, nv4_product_params, clamp_limit);
    NV4_SET_OFFSET(values, nv4_product_params, groups);
    nv4_set_number(values, "group_bytes", sizeof(nv4_product_group));
    NV4_SET_OFFSET(values, nv4_table_entry, start);
    NV4_SET_OFFSET(values, nv4_table_entry, tokens);
    NV4_SET_OFFSET(values, nv4_table_entry, first_token);
    NV4_SET_OFFSET(values, nv4_table_entry, expert);
    NV4_SET_OFFSET(values, nv4_product_group, rows);
    NV4_SET_OFFSET(values, nv4_product_group, k);
    NV4_SET_OFFSET(values, nv4_product_group, weights);
    NV4_SET_OFFSET(values, nv4_product_group, scales);
    NV4_SET_OFFSET(values, nv4_product_group, input);
    NV4_SET_OFFSET(values, nv4_product_group, input_scales);
    NV4_SET_OFFSET(values, nv4_product_group, output);
    NV4_SET_OFFSET(values, nv4_product_group, weight_scale);
    NV4_SET_OFFSET(values, nv4_product_group, input_scale);
}

void nv4_add_product(nv4_recipe *recipe, const nv4_phase *step)
{
    const nvfp4_problem *problem = &recipe->problem;
    const nv4_tiling *tiling = &nv4_pipeline_of(recipe)->tiling;
    const nv4_geometry *geometry = &step->geometry;
    nv4_kernel_spec *kernel = nv4_add_kernel(recipe, tiling->wgmma ? "nvfp4_wgmma" : "nvfp4_mma", "product.ptx");
    kernel->threads = geometry->threads;
    kernel->min_blocks = geometry->blocks_per_sm;
    kernel->cluster = geometry->cluster * geometry->team;
    kernel->shared_bytes = geometry->shared_bytes;
    kernel->needs_nvrtc = geometry->consumer_registers != 0;
    size_t bytes =
        offsetof(nv4_product_params, groups) + (size_t)(problem->group_count + 1) * sizeof(nv4_product_group);
    nv4_set_param_bytes(kernel, (size_t)nv4_round_up((int64_t)bytes, _Alignof(nv4_product_params)));

    extents all = extents_of(problem, &step->product);
    set_tiling_values(tiling, geometry, &kernel->values);
    set_schedule_values(problem, tiling, step, &all, &kernel->values);
    set_weight_values(problem, step, &all, &kernel->values);
    /* Only Hopper has run the cache policy, which its assembler is known to get wrong in one form. */
    nv4_set_number(&kernel->values, "reads_weights_once",
                   recipe->target.arch == 90 && reads_weights_once(problem, tiling, &step->product));
    set_input_values(problem, tiling, step, &all, &kernel->values);
    set_output_values(problem, step, &all, &kernel->values);
    set_offsets(&kernel->values);
}
