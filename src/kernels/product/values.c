/* The template values and the ready parameters of templates/product.ptx. */
#include "kernels/product/params.h"

enum { WIDEST_ACCESS = 16, ASYNC_STORE_PTX_VERSION = 81 };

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

static int value_unit(const nv4_matrix *matrix, nv4_strides strides, int64_t column_bits)
{
    return copy_unit(matrix->values.alignment, strides, column_bits * matrix->format->bits / 8, WIDEST_ACCESS);
}

static int scale_unit(const nv4_matrix *matrix, nv4_strides strides, int slices, const extents *all)
{
    if (!matrix->format->block)
        return 0;
    bool swizzled = nv4_is_swizzled(matrix, &matrix->scales);
    int contiguous = swizzled ? NV4_SWIZZLE_COLUMNS : slices * NV4_SLICE / NV4_SCALE_BLOCK;
    return copy_unit(matrix->scales.alignment, strides, all->k_bits / NV4_SCALE_BLOCK, contiguous);
}

static bool keeps_natural_order(const nv4_tiling *tiling, const nv4_phase *phase)
{
    return tiling->wgmma && !phase->product.staged;
}

static const char *pair_order(const nv4_tiling *tiling, const nv4_phase *phase)
{
    if (tiling->multiplier->order)
        return tiling->multiplier->order;
    if (tiling->wgmma)
        return keeps_natural_order(tiling, phase) ? "natural" : "spread";
    /* One of the operands must be re-paired; take the one that needs fewer prmt in a round. */
    int for_input = phase->geometry.tokens / 2;
    int for_weights = tiling->row_blocks * (phase->input.format->type == NVFP4_TYPE_BF16 ? 8 : 4);
    return phase->product.fp4_input || for_input < for_weights ? "spread" : "adjacent";
}

static int bf16_shortfall(const nv4_tiling *tiling, const nv4_phase *phase)
{
    enum { OF_NATURAL_ORDER = 2 }; /* see templates/product/natural.ptx */
    return keeps_natural_order(tiling, phase) ? OF_NATURAL_ORDER : tiling->multiplier->bf16_shortfall;
}

static void set_tiling_values(const nv4_tiling *tiling, const nv4_geometry *geometry, nv4_values *values)
{
    nv4_set_band_values(tiling, geometry, values);
    nv4_set_word(values, "instruction", tiling->multiplier->instruction);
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
    nv4_set_number(values, "consumer_registers", geometry->consumer_registers);
    nv4_set_number(values, "barriers_at", geometry->barriers_at);
}

/* What only product.ptx itself takes, of the kernels that share its parts. */
static void set_role_values(const nv4_pipeline *pipeline, const nv4_phase *phase, nv4_values *values)
{
    nv4_set_number(values, "producer_registers", phase->geometry.producer_registers);
    nv4_set_number(values, "early_factors", phase->geometry.early_factors);
    nv4_set_number(values, "drains", phase->geometry.drains);
    /* A later kernel starts only once the one before it has waited for the table. */
    nv4_set_number(values, "follows_route", pipeline->routes && phase->kernel == pipeline->norms + 1);
}

static void set_schedule_values(const nv4_tiling *tiling, const nv4_phase *phase, const extents *all,
                                nv4_values *values)
{
    static const char *const names[] = {"dense", "slots", "list", "sorted"};
    const nv4_product *product = &phase->product;
    nv4_set_word(values, "schedule", names[product->schedule]);
    nv4_set_number(values, "varied_rows", all->varied_rows);
    nv4_set_number(values, "varied_k", all->varied_k);
    nv4_set_number(values, "max_tokens", nv4_is_ragged(product) ? product->max_tokens : product->served.most);
    nv4_set_number(values, "maps_each_group",
                   tiling->multiplier->takes_fp4 && tiling->multiplier->encode && product->schedule == NV4_LIST);
    nv4_set_number(values, "batched", product->batches > 1);
    nv4_set_number(values, "least_quota", nv4_least_quota(product, &phase->geometry));
}

/* Two bands count as one read, since their blocks move through K together unless stream-K parts them. */
static bool reads_weights_once(const nv4_recipe *recipe, const nv4_product *product, const nv4_matrix *weights)
{
    const nv4_tiling *tiling = &nv4_pipeline_of(recipe)->tiling;
    int64_t tokens = product->max_tokens;
    if (product->schedule == NV4_SORTED)
        tokens = nv4_ceil_div(tokens, nv4_id_count(&recipe->problem));
    bool shared_by_batches = recipe->problem.batches > 1 && weights->values.strides.batch == 0;
    return !shared_by_batches && tokens <= (int64_t)tiling->tokens * (tiling->split == NV4_SPLIT_STREAM_K ? 1 : 2);
}

/* A line that is marked to leave first is gone before the next stage or row asks for its other part. Experts' rows are
 * short, so many of their lines are such. */
static bool parts_many_lines(const nv4_phase *phase, const nv4_matrix *weights)
{
    enum { LINE_BYTES = 128 };
    return nv4_is_by_experts(&phase->product) &&
           (weights->values.strides.row % LINE_BYTES != 0 || phase->geometry.slices == 1);
}

static void set_weight_values(const nv4_recipe *recipe, const nv4_phase *phase, const extents *all, nv4_values *values)
{
    nv4_matrix weights = recipe->problem.steps[phase->step].weights;
    if (phase->product.schedule == NV4_LIST)
        weights.values.strides = weights.scales.strides = (nv4_strides){0, 0};
    nv4_describe_weights(values, &weights);
    nv4_set_number(values, "weight_unit", value_unit(&weights, weights.values.strides, all->k_bits));
    int scale_slices = phase->geometry.slices + phase->geometry.pairs_scales;
    nv4_set_number(values, "pairs_scales", phase->geometry.pairs_scales);
    nv4_set_number(values, "scale_unit", scale_unit(&weights, weights.scales.strides, scale_slices, all));
    /* Only Hopper has run cp.async with a cache policy, which its assembler is known to get wrong in one form. */
    const nv4_multiplier *multiplier = nv4_pipeline_of(recipe)->tiling.multiplier;
    bool has_policy = recipe->target.arch == 90 || (multiplier->takes_fp4 && multiplier->encode);
    nv4_set_number(values, "weights_leave_first",
                   has_policy && reads_weights_once(recipe, &phase->product, &weights) &&
                       !parts_many_lines(phase, &weights));
}

static void set_input_values(const nv4_recipe *recipe, const nv4_phase *phase, const extents *all, nv4_values *values)
{
    const nvfp4_problem *problem = &recipe->problem;
    const nv4_tiling *tiling = &nv4_pipeline_of(recipe)->tiling;
    const nv4_product *product = &phase->product;
    const nv4_matrix *input = &phase->input;
    nv4_strides strides = nv4_kernel_strides(product, input, &input->values, problem->tokens);
    nv4_strides scale_strides = nv4_kernel_strides(product, input, &input->scales, problem->tokens);
    int64_t batches_per_input = strides.batch == 0 && scale_strides.batch == 0 ? NV4_MAX_BATCHES + 1 : 1;
    if (product->gathers && product->schedule == NV4_SLOTS)
        batches_per_input = problem->topk;

    bool by_boxes = tiling->multiplier->by_boxes;
    nv4_set_number(values, "by_boxes", by_boxes);
    nv4_set_word(values, "input_path",
                 tiling->multiplier->encode && !by_boxes ? "tma"
                 : product->fp4_input                    ? "fp4"
                                                         : "half");
    nv4_set_word(values, "math", nv4_math_name(input->format));
    nv4_set_word(values, "order", pair_order(tiling, phase));
    nv4_set_number(values, "gathers", product->gathers && product->schedule == NV4_SORTED);
    nv4_set_number(values, "batches_per_input", batches_per_input);
    nv4_set_number(values, "input_row_stride", strides.row);
    nv4_set_number(values, "input_unit", value_unit(input, strides, all->k_bits));
    nv4_set_number(values, "input_swizzled", nv4_is_swizzled(input, &input->scales));
    nv4_set_number(values, "input_scale_row_stride", scale_strides.row);
    nv4_set_number(values, "input_scale_unit", scale_unit(input, scale_strides, phase->geometry.slices, all));
}

static void set_output_values(const nv4_recipe *recipe, const nv4_phase *phase, const extents *all, nv4_values *values)
{
    const nv4_step *step = &recipe->problem.steps[phase->step];
    nv4_strides strides =
        nv4_kernel_strides(&phase->product, &step->output, &step->output.values, recipe->problem.tokens);
    const nv4_tiling *tiling = &nv4_pipeline_of(recipe)->tiling;
    int decoded_operands = tiling->multiplier->takes_fp4 ? 0 : 1 + nv4_has_fp4_input(step);
    int shortfall = phase->input.format->type == NVFP4_TYPE_BF16 ? bf16_shortfall(tiling, phase) : 0;
    nv4_set_number(values, "decode_exponent", (int64_t)decoded_operands * NV4_DECODE_EXPONENT + shortfall);
    nv4_set_number(values, "output_row_stride", strides.row);
    nv4_set_number(values, "output_scale_pitch", step->output.scales.strides.row);
    bool quantizes = nv4_pipeline_of(recipe)->quantizes;
    nv4_set_number(values, "guards_input_scale", quantizes);
    nv4_set_number(values, "scales_by_expert", quantizes && recipe->problem.routing.grouping == NV4_BY_IDS);
    nv4_set_number(values, "store_bytes", value_unit(&step->output, strides, all->row_bits));
}

static void make_ready(const nv4_recipe *recipe, const nv4_phase *phase, nv4_kernel_spec *kernel)
{
    const nvfp4_problem *problem = &recipe->problem;
    const nv4_pipeline *pipeline = nv4_pipeline_of(recipe);
    const nv4_step *step = &problem->steps[phase->step];
    nv4_product_params *ready = nv4_product_params_of(kernel);
    nv4_product_group *group = &ready->groups;
    nv4_set_param_bytes(kernel, sizeof *ready + (size_t)problem->group_count * sizeof *group);
    nv4_set_number(&kernel->values, "group_bytes", sizeof *group);
    nv4_product_group_offsets(&kernel->values, 0);
    nv4_table_entry_offsets(&kernel->values, 0);
    nv4_step weighed = *step;
    weighed.applies_route_weights = nv4_has_row_factors(step);
    nv4_describe_finish(kernel, &ready->finish, &weighed);
    nv4_describe_ids(kernel, &ready->ids, problem);
    nv4_bind_workspace(kernel, &ready->shared_sums, pipeline->sums_at);
    if (pipeline->routes) {
        nv4_bind_workspace(kernel, &ready->table, pipeline->table_at);
        nv4_bind_workspace(kernel, &ready->row_tokens, pipeline->row_tokens_at);
        nv4_bind_workspace(kernel, &ready->finish.row_weights, pipeline->row_weights_at);
    } else {
        nv4_bind_row_factors(recipe, kernel, &ready->finish.row_weights);
    }
    if (phase->product.schedule == NV4_LIST)
        return;

    group->rows = (uint32_t)step->weights.rows;
    group->k = (uint32_t)step->weights.columns;
    nv4_bind_array(kernel, &group->weights, &step->weights.values);
    nv4_bind_array(kernel, &group->scales, &step->weights.scales);
    nv4_bind_array(kernel, &ready->gate_weights, &step->gate.values);
    nv4_bind_array(kernel, &ready->gate_scales, &step->gate.scales);
    if (phase->product.staged)
        nv4_bind_workspace(kernel, &group->input, pipeline->staged_at);
    else
        nv4_bind_values(recipe, kernel, &group->input, &phase->source);
    if (pipeline->tiling.fp8)
        nv4_bind_workspace(kernel, &group->input_scales, pipeline->staged_scales_at);
    else
        nv4_bind_scales(recipe, kernel, &group->input_scales, &phase->input);
    nv4_bind_global_scales(kernel, &group->input_scale, &step->input, 1);
    nv4_bind_values(recipe, kernel, &group->output, &step->output);
    nv4_bind_scales(recipe, kernel, &ready->output_scales, &step->output);
    nv4_bind_global_scales(kernel, &ready->output_scale, &step->output, 1);
}

void nv4_add_product(nv4_recipe *recipe, const nv4_phase *phase)
{
    const nv4_tiling own = nv4_tiling_for(&phase->product, &nv4_pipeline_of(recipe)->tiling), *tiling = &own;
    const nv4_multiplier *multiplier = tiling->multiplier;
    const nv4_geometry *geometry = &phase->geometry;
    nv4_kernel_spec *kernel = nv4_add_kernel(recipe, multiplier->kernel_name, multiplier->template_path);
    kernel->threads = geometry->threads;
    kernel->min_blocks = geometry->blocks_per_sm;
    kernel->cluster = geometry->cluster * geometry->team;
    kernel->shared_bytes = geometry->shared_bytes;
    kernel->may_pad = true;
    kernel->ptx_version = geometry->cluster > 1 ? ASYNC_STORE_PTX_VERSION : 0;
    kernel->needs_nvrtc = geometry->consumer_registers != 0;

    extents all = extents_of(&recipe->problem, &phase->product);
    set_tiling_values(tiling, geometry, &kernel->values);
    set_schedule_values(tiling, phase, &all, &kernel->values);
    set_weight_values(recipe, phase, &all, &kernel->values);
    set_input_values(recipe, phase, &all, &kernel->values);
    set_output_values(recipe, phase, &all, &kernel->values);
    make_ready(recipe, phase, kernel);
    if (tiling->fp8)
        nv4_set_fp8_values(&geometry->fp8, &kernel->values);
    if (multiplier->describe)
        multiplier->describe(recipe, phase, kernel);
    if (!multiplier->has_own_roles)
        set_role_values(nv4_pipeline_of(recipe), phase, &kernel->values);
}

const nv4_multiplier nv4_mma_multiplier = {
    .kernel_name = "nvfp4_mma", .template_path = "product.ptx", .instruction = "mma"};
