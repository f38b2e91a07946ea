#include "bench/links.h"

#include "bench/public_call.h"
#include "tune/workload.h"

enum { PLACE_ALIGNMENT = 256 };

/* The activations take turns with two buffers. A residual has a third, and is added in place. */
enum { EVEN, ODD, RESIDUAL, VECTORS, BUFFER_COUNT };

static size_t place_bytes(const nv4_matrix *matrix, const nv4_array *array)
{
    return nv4_has(matrix) ? (size_t)nv4_round_up(array->strides.batch, PLACE_ALIGNMENT) : 0;
}

static char *buffer_at(const nv4_links *c, int which)
{
    return nv4_device_pointer(c->memory.address + (size_t)which * c->buffer_bytes);
}

/* Takes the next of the weights, from `*next`. */
static void take_weights(const nv4_links *c, const nv4_matrix *matrix, const nv4_matrix *bias, char **next,
                         nv4_weights *weights)
{
    if (!nv4_has(matrix))
        return;
    weights->values = *next;
    weights->scales = *next += place_bytes(matrix, &matrix->values);
    *next += place_bytes(matrix, &matrix->scales);
    weights->bias = nv4_has(bias) ? buffer_at(c, VECTORS) : NULL;
    for (int i = 0; i < NVFP4_MAX_SEGMENTS; i++)
        weights->global_scale[i].value = nv4_unit_scale(matrix->columns);
}

nvfp4_status nv4_links_run_layer(void *chain, int layer)
{
    const nv4_links *c = chain;
    char *next = buffer_at(c, BUFFER_COUNT) + (size_t)layer * c->layer_bytes;
    bool follows_residual = nv4_has(&nvfp4_plan_problem(c->plans[c->count - 1])->steps->residual);
    for (int i = 0; i < c->count; i++) {
        const nvfp4_problem *problem = nvfp4_plan_problem(c->plans[i]);
        const nv4_step *step = problem->steps;
        int turn = (layer * c->count + i) % 2;
        nv4_call call = nv4_blank_call(problem->tokens);
        take_weights(c, &step->weights, &step->bias, &next, &call.weights);
        take_weights(c, &step->gate, &step->gate_bias, &next, &call.gate);
        call.input = buffer_at(c, follows_residual ? RESIDUAL : turn);
        follows_residual = nv4_has(&step->residual);
        call.output = buffer_at(c, follows_residual ? RESIDUAL : !turn);
        call.residual = follows_residual ? call.output : NULL;
        call.norm_weight = nv4_has(&step->norm.weights) ? buffer_at(c, VECTORS) : NULL;
        call.norm_eps = call.norm_weight ? 1e-6f : 0;
        call.clamp_limit = step->activation->takes_limit;
        call.alpha = step->activation->takes_alpha;
        call.workspace = nv4_device_pointer(c->rig->workspace.address);
        NV4_TRY(nv4_public_call_run(
            &(nv4_public_call){c->plans[i], problem, &call, c->rig->workspace.bytes, c->rig->stream}));
    }
    return NVFP4_OK;
}

nvfp4_status nv4_links_takes(const nvfp4_problem *problem, const nvfp4_problem *before)
{
    const nv4_step *step = problem->steps;
    if (step->kind != NV4_PRODUCT || problem->routing.grouping != NV4_BY_BATCH || problem->batches > 1 ||
        problem->interleaved || problem->tokens == 0 || problem->min_tokens != problem->tokens ||
        step->input.format != step->output.format)
        return nv4_refuse("it cannot be part of a chain, which takes gemm and dual with one m above 0, l=1, "
                          "interleaved=0, and the same type of input and output");
    if (before && nv4_has(&step->residual) && nv4_has(&before->steps->residual))
        return nv4_refuse("it follows another problem with residual=1, so it would read what it writes");
    return NVFP4_OK;
}

void nv4_links_add(nv4_links *chain, nvfp4_plan *plan)
{
    const nv4_step *step = nvfp4_plan_problem(plan)->steps;
    size_t activations =
        place_bytes(&step->input, &step->input.values) + place_bytes(&step->output, &step->output.values);
    chain->plans[chain->count++] = plan;
    chain->buffer_bytes = (size_t)nv4_max((int64_t)chain->buffer_bytes, (int64_t)activations);
    chain->layer_bytes += (1 + nv4_has(&step->gate)) * (place_bytes(&step->weights, &step->weights.values) +
                                                        place_bytes(&step->weights, &step->weights.scales));
}

nv4_buffer nv4_links_weights(const nv4_links *chain)
{
    return (nv4_buffer){chain->memory.address + BUFFER_COUNT * chain->buffer_bytes,
                        (size_t)chain->layers * chain->layer_bytes};
}

nvfp4_status nv4_links_fill(nv4_links *chain)
{
    nv4_rig *rig = chain->rig;
    size_t buffers = BUFFER_COUNT * chain->buffer_bytes;
    NV4_TRY(nv4_rig_reserve(rig, &chain->memory, buffers + nv4_links_weights(chain).bytes));
    NV4_TRY(nv4_fill_signed(rig, (nv4_buffer){chain->memory.address, buffers},
                            nvfp4_plan_problem(chain->plans[0])->input_type));
    /* Each byte serves as two values, or as a scale from 1/2 to 2. */
    nv4_buffer weights = nv4_links_weights(chain);
    nv4_fill_block fill = {weights.address, (int64_t)weights.bytes / 4, .keep = 0x8F8F8F8F, .force = 0x30303030};
    NV4_TRY(nv4_rig_for_each(rig, NV4_RIG_FILL, fill.words, &fill, sizeof fill));
    return nv4_rig_wait(rig);
}
