/* Captures one decode step of an MoE layer in a CUDA graph, and replays it with new routing.
 *
 * The expert ids and route weights live in device memory and are read when the kernels run, so the
 * graph is captured once. In an engine, the router's kernel writes them inside the same graph.
 *
 *   cc moe_graph.c -I/usr/local/cuda/include $(pkg-config --cflags --libs nvfp4) -lcuda -o moe_graph
 */
#include "common.h"

#include <string.h>

enum { TOKENS = 2, HIDDEN = 256, INTER = 128, EXPERTS = 8, TOPK = 2, STEPS = 4 };

/* Stacked weights [EXPERTS, rows, k] on the device, with a global scale for each expert. */
static void make_projection(int64_t rows, int64_t k, const void **weights, const void **scales,
                            nvfp4_global_scale *global_scale)
{
    size_t value_bytes = (size_t)(rows * k / 2), scale_bytes = nvfp4_scales_size(rows, k, NVFP4_SCALES_ROW_MAJOR);
    char *host_values = (char *)host_alloc(EXPERTS * value_bytes);
    char *host_scales = (char *)host_alloc(EXPERTS * scale_bytes);
    float globals[EXPERTS];
    for (size_t e = 0; e < EXPERTS; e++)
        globals[e] = random_nvfp4(rows, k, host_values + e * value_bytes, host_scales + e * scale_bytes).value;
    *weights = upload(host_values, EXPERTS * value_bytes);
    *scales = upload(host_scales, EXPERTS * scale_bytes);
    global_scale->device = (const float *)upload(globals, sizeof globals);
    free(host_values);
    free(host_scales);
}

static void *make_bf16_input(void)
{
    uint16_t input[TOKENS * HIDDEN];
    for (int i = 0; i < TOKENS * HIDDEN; i++)
        input[i] = to_bf16(random_value());
    return upload(input, sizeof input);
}

typedef struct routing {
    int32_t ids[TOKENS][TOPK];
    float weights[TOKENS][TOPK];
} routing;

/* Stands in for the router. An id of -1, as for an expert on another rank, contributes nothing. */
static void route(int step, routing *routes)
{
    for (int token = 0; token < TOKENS; token++) {
        for (int j = 0; j < TOPK; j++) {
            routes->ids[token][j] = (2 * step + token + 5 * j) % (EXPERTS + 1) - 1;
            routes->weights[token][j] = j == 0 ? 0.75f : 0.25f;
        }
    }
}

typedef struct result {
    float values[TOKENS][HIDDEN];
} result;

/* Waits for the output, then wipes it so that the next step must write its own. */
static void fetch(const nvfp4_moe_args *args, CUstream stream, result *output)
{
    CUDA(cuMemcpyDtoHAsync(output, address(args->output), sizeof *output, stream));
    CUDA(cuMemsetD8Async(address(args->output), 0xFF, sizeof *output, stream));
    CUDA(cuStreamSynchronize(stream));
}

static int same_bits(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(result)) == 0;
}

static void decode(const nvfp4_plan *plan, const nvfp4_moe_args *args, CUstream stream)
{
    /* A run only launches, so it can be captured. */
    CUgraph graph;
    CUgraphExec step_graph;
    CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    check(nvfp4_run_moe(plan, args, stream));
    CUDA(cuStreamEndCapture(stream, &graph));
    CUDA(cuGraphInstantiateWithFlags(&step_graph, graph, 0));

    static result replayed, plain, previous;
    for (int step = 0; step < STEPS; step++) {
        routing routes;
        route(step, &routes);
        CUDA(cuMemcpyHtoDAsync(address(args->ids), routes.ids, sizeof routes.ids, stream));
        CUDA(cuMemcpyHtoDAsync(address(args->route_weights), routes.weights, sizeof routes.weights, stream));
        CUDA(cuGraphLaunch(step_graph, stream));
        fetch(args, stream, &replayed);

        /* The rest only shows that the replay followed the routing. */
        check(nvfp4_run_moe(plan, args, stream));
        fetch(args, stream, &plain);
        if (!same_bits(&replayed, &plain) || same_bits(&replayed, &previous))
            FAIL("step %d: the replay did not follow the new routing", step);
        previous = replayed;
        printf("step %d: token 0 went to experts %2d and %2d; output[0][0] = %9.3f, the same bits as a plain run\n",
               step, routes.ids[0][0], routes.ids[0][1], replayed.values[0][0]);
    }
    CUDA(cuGraphExecDestroy(step_graph));
    CUDA(cuGraphDestroy(graph));
}

int main(void)
{
    CUdevice device = open_gpu();
    CUstream stream;
    CUDA(cuStreamCreate(&stream, CU_STREAM_DEFAULT));

    nvfp4_context *context;
    nvfp4_moe_desc desc;
    nvfp4_plan *plan;
    check(nvfp4_context_create(NULL, &context));
    nvfp4_moe_desc_init(&desc, TOKENS, HIDDEN, INTER, EXPERTS, TOPK);
    desc.output_type = NVFP4_TYPE_FP32;
    check(nvfp4_plan_moe(context, &desc, NULL, &plan));

    nvfp4_moe_args args;
    nvfp4_moe_args_init(&args);
    make_projection(INTER, HIDDEN, &args.gate_weights, &args.gate_scales, &args.gate_global_scale);
    make_projection(INTER, HIDDEN, &args.up_weights, &args.up_scales, &args.up_global_scale);
    make_projection(HIDDEN, INTER, &args.down_weights, &args.down_scales, &args.down_global_scale);
    args.input = make_bf16_input();
    args.ids = device_alloc(sizeof(int32_t[TOKENS][TOPK]));
    args.route_weights = (const float *)device_alloc(sizeof(float[TOKENS][TOPK]));
    args.output = device_alloc(sizeof(result));
    args.workspace_size = nvfp4_plan_workspace_size(plan);
    args.workspace = device_alloc(args.workspace_size);
    check(nvfp4_workspace_init(context, args.workspace, args.workspace_size, stream));

    decode(plan, &args, stream);

    const void *allocations[] = {args.gate_weights, args.gate_scales, args.gate_global_scale.device,
                                 args.up_weights,   args.up_scales,   args.up_global_scale.device,
                                 args.down_weights, args.down_scales, args.down_global_scale.device,
                                 args.input,        args.ids,         args.route_weights,
                                 args.output,       args.workspace};
    for (size_t i = 0; i < sizeof allocations / sizeof *allocations; i++)
        device_free(allocations[i]);
    nvfp4_plan_destroy(plan);
    nvfp4_context_destroy(context);
    CUDA(cuStreamDestroy(stream));
    CUDA(cuDevicePrimaryCtxRelease(device));
    return 0;
}
