/* A tensor's global scale: templates/measure.ptx. */
#include "kernels/families.h"
#include "kernels/params.h"

enum { THREADS };
enum { UNROLL = 4, VECTOR_BYTES = 16, SM_THREADS = 1024 };

static const nv4_knob knobs[] = {NV4_KNOB("threads", 256, 512, 1024)};

#define FIELDS(F)          \
    F(const void *, input) \
    F(float *, output)     \
    F(void *, counters)    \
    F(int64_t, vectors)
NV4_PARAMS(measure_params, FIELDS)

static int64_t vector_count(const nvfp4_problem *problem, int64_t tokens)
{
    return tokens * problem->steps->input.values.strides.row / VECTOR_BYTES;
}

static int64_t block_count(const nv4_target *target, int64_t threads, int64_t vectors)
{
    return nv4_min(nv4_ceil_div(vectors, threads * UNROLL), target->sm_count * (SM_THREADS / threads));
}

static const char *takes(const nvfp4_problem *problem, const nv4_target *target)
{
    (void)target;
    return problem->steps->kind == NV4_MEASURE ? NULL : "it only finds a global scale";
}

/* The time to read the bytes. Several blocks must also meet, and a large one starts more slowly. */
static double estimate_us(const nvfp4_problem *problem, const nv4_target *target, const int *knob)
{
    int64_t vectors = vector_count(problem, problem->tokens);
    double meeting_us = block_count(target, knob[THREADS], vectors) > 1 ? 1 : 0;
    return 1.5 + meeting_us + (double)vectors * VECTOR_BYTES / target->bytes_per_us + 0.0005 * knob[THREADS];
}

static void prepare(nv4_recipe *recipe)
{
    const nv4_step *step = recipe->problem.steps;
    nv4_kernel_spec *kernel = nv4_add_kernel(recipe, "nvfp4_measure", "measure.ptx");
    kernel->threads = recipe->variant.knobs[THREADS];
    kernel->min_blocks = SM_THREADS / kernel->threads;
    kernel->shared_bytes = kernel->threads / NV4_WARP * (int)sizeof(float);
    nv4_set_number(&kernel->values, "unroll", UNROLL);
    nv4_set_word(&kernel->values, "input_type", step->input.format->name);
    if (block_count(&recipe->target, kernel->threads, vector_count(&recipe->problem, step->input.rows)) > 1)
        recipe->workspace_bytes = NV4_COUNTER_BYTES;

    measure_params *ready = measure_params_of(kernel);
    nv4_bind_array(kernel, &ready->input, &step->input.values);
    nv4_bind_array(kernel, &ready->output, &step->output.values);
}

static nvfp4_status run(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher)
{
    measure_params params;
    nv4_fill_params(recipe->kernels, call, &params);
    params.counters = nv4_counters_in(call);
    params.vectors = vector_count(&recipe->problem, call->tokens);
    int64_t blocks = block_count(&recipe->target, recipe->kernels->threads, params.vectors);
    return nv4_launch_filled(recipe, 0, &params, launcher, blocks, 1);
}

const nv4_family nv4_measure_family = {
    .name = "measure",
    .knobs = knobs,
    .knob_count = NV4_COUNT(knobs),
    .takes = takes,
    .check = nv4_allow_every_variant,
    .estimate_us = estimate_us,
    .prepare = prepare,
    .run = run,
};
