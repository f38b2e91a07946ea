/* Runs the products of a few Llama-style blocks from one CUDA graph, with their norms and residuals:
 *
 *   qkv     = Wqkv norm(hidden)
 *   hidden += Wo attention(qkv)
 *   inter   = silu(Wgate norm(hidden)) * (Wup norm(hidden))
 *   hidden += Wdown inter
 *
 * Each of the four runs starts on its weights while the one before is still at work. Attention
 * is the engine's own. For the first token of a sequence it gives just V, which is what this uses.
 *
 *   cc decode_block.c -I/usr/local/cuda/include $(pkg-config --cflags --libs nvfp4) -lcuda -lm -o decode_block
 */
#include "common.h"

#include <math.h>
#include <string.h>

enum { HIDDEN = 256, QKV = 3 * HIDDEN, INTER = 512, BLOCKS = 2 };
static const float EPSILON = 1e-5f;

typedef struct matrix {
    int rows, k;
    const void *values, *scales; /* on the device */
    nvfp4_global_scale global_scale;
    float *decoded; /* on the host, for the comparison */
} matrix;

typedef struct block {
    matrix qkv, out, gate, up, down;
} block;

typedef struct model {
    block blocks[BLOCKS];
    nvfp4_plan *qkv, *out, *gated, *down; /* all blocks share them */
    const void *norm_weight;
    uint16_t *hidden, *between; /* on the device, in bf16 */
    void *workspace;
    size_t workspace_size;
} model;

static matrix make_matrix(int rows, int k)
{
    size_t count = (size_t)rows * (size_t)k;
    char *values = (char *)host_alloc(count / 2), *scales = (char *)host_alloc(count / 16);
    matrix made = {
        rows, k, NULL, NULL, random_nvfp4(rows, k, values, scales), (float *)host_alloc(count * sizeof(float))};
    made.global_scale.value /= 16; /* keeps the activations near 1 */
    made.values = upload(values, count / 2);
    made.scales = upload(scales, count / 16);
    check(nvfp4_host_dequantize(values, scales, NVFP4_SCALES_ROW_MAJOR, rows, k, made.global_scale, NVFP4_TYPE_FP32,
                                made.decoded));
    free(values);
    free(scales);
    return made;
}

/* A product that widens the hidden state takes its norm, and one that comes back to it adds the residual. */
static nvfp4_plan *plan_product(nvfp4_context *context, model *m, int rows, int k, int is_gated)
{
    nvfp4_gemm_desc desc;
    nvfp4_plan *plan;
    if (is_gated)
        nvfp4_dual_desc_init(&desc, 1, rows, k);
    else
        nvfp4_gemm_desc_init(&desc, 1, rows, k);
    desc.input_type = desc.output_type = NVFP4_TYPE_BF16;
    desc.constant_weights = 1;
    desc.norm = rows > HIDDEN ? NVFP4_NORM_RMS : NVFP4_NORM_NONE;
    desc.has_residual = rows == HIDDEN;
    check(is_gated ? nvfp4_plan_dual(context, &desc, NULL, &plan) : nvfp4_plan_gemm(context, &desc, NULL, &plan));
    if (nvfp4_plan_workspace_size(plan) > m->workspace_size)
        m->workspace_size = nvfp4_plan_workspace_size(plan);
    return plan;
}

static nvfp4_gemm_args gemm_args(const model *m, const matrix *weights, const void *input, void *output)
{
    nvfp4_gemm_args args;
    nvfp4_gemm_args_init(&args);
    args.weights = weights->values;
    args.weight_scales = weights->scales;
    args.weight_global_scale[0] = weights->global_scale;
    args.input = input;
    args.output = output;
    args.workspace = m->workspace;
    args.workspace_size = m->workspace_size;
    return args;
}

static void run_block(const model *m, const block *b, CUstream stream)
{
    nvfp4_gemm_args args = gemm_args(m, &b->qkv, m->hidden, m->between);
    args.norm_weight = m->norm_weight;
    args.norm_eps = EPSILON;
    check(nvfp4_run_gemm(m->qkv, &args, stream));

    args = gemm_args(m, &b->out, m->between + QKV - HIDDEN, m->hidden);
    args.residual = m->hidden;
    check(nvfp4_run_gemm(m->out, &args, stream));

    nvfp4_dual_args gated;
    nvfp4_dual_args_init(&gated);
    gated.gate_weights = b->gate.values;
    gated.gate_scales = b->gate.scales;
    gated.gate_global_scale = b->gate.global_scale;
    gated.up_weights = b->up.values;
    gated.up_scales = b->up.scales;
    gated.up_global_scale = b->up.global_scale;
    gated.input = m->hidden;
    gated.norm_weight = m->norm_weight;
    gated.norm_eps = EPSILON;
    gated.output = m->between;
    gated.workspace = m->workspace;
    gated.workspace_size = m->workspace_size;
    check(nvfp4_run_dual(m->gated, &gated, stream));

    args = gemm_args(m, &b->down, m->between, m->hidden);
    args.residual = m->hidden;
    check(nvfp4_run_gemm(m->down, &args, stream));
}

static void run_from_graph(const model *m, CUstream stream)
{
    CUgraph graph;
    CUgraphExec step;
    CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    for (int i = 0; i < BLOCKS; i++)
        run_block(m, &m->blocks[i], stream);
    CUDA(cuStreamEndCapture(stream, &graph));
    CUDA(cuGraphInstantiateWithFlags(&step, graph, 0));
    CUDA(cuGraphLaunch(step, stream));
    CUDA(cuStreamSynchronize(stream));
    CUDA(cuGraphExecDestroy(step));
    CUDA(cuGraphDestroy(graph));
}

/* ---- The same on the host, in floats ---- */

static void add_product(const matrix *weights, const float *input, float *output)
{
    for (int row = 0; row < weights->rows; row++)
        for (int k = 0; k < weights->k; k++)
            output[row] += weights->decoded[row * weights->k + k] * input[k];
}

static void normalize(const float *hidden, const float *norm_weight, float *normed)
{
    float squares = 0;
    for (int i = 0; i < HIDDEN; i++)
        squares += hidden[i] * hidden[i];
    for (int i = 0; i < HIDDEN; i++)
        normed[i] = hidden[i] / sqrtf(squares / HIDDEN + EPSILON) * norm_weight[i];
}

static void run_block_on_host(const block *b, const float *norm_weight, float *hidden)
{
    float normed[HIDDEN], qkv[QKV] = {0}, gate[INTER] = {0}, up[INTER] = {0};
    normalize(hidden, norm_weight, normed);
    add_product(&b->qkv, normed, qkv);
    add_product(&b->out, qkv + QKV - HIDDEN, hidden);
    normalize(hidden, norm_weight, normed);
    add_product(&b->gate, normed, gate);
    add_product(&b->up, normed, up);
    for (int i = 0; i < INTER; i++)
        up[i] *= gate[i] / (1 + expf(-gate[i]));
    add_product(&b->down, up, hidden);
}

static float from_bf16(uint16_t narrow)
{
    uint32_t bits = (uint32_t)narrow << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Random numbers around `middle`, in bf16 on the device and with the same values in `floats`. */
static uint16_t *make_vector(float middle, float *floats)
{
    uint16_t narrow[HIDDEN];
    for (int i = 0; i < HIDDEN; i++) {
        narrow[i] = to_bf16(middle + random_value());
        floats[i] = from_bf16(narrow[i]);
    }
    return (uint16_t *)upload(narrow, sizeof narrow);
}

static void compare(const model *m, const float *expected)
{
    uint16_t hidden[HIDDEN];
    CUDA(cuMemcpyDtoH(hidden, address(m->hidden), sizeof hidden));
    float errors = 0, squares = 0;
    for (int i = 0; i < HIDDEN; i++) {
        errors += powf(from_bf16(hidden[i]) - expected[i], 2);
        squares += powf(expected[i], 2);
    }
    float percent = 100 * sqrtf(errors / squares);
    if (!(percent < 1))
        FAIL("the hidden state is %g%% from the host's, which is more than bf16's rounding explains", percent);
    printf("%d blocks: hidden[0] = %.3f, and the state is %.2f%% from the host's\n", BLOCKS, from_bf16(hidden[0]),
           percent);
}

static void free_model(model *m)
{
    for (block *b = m->blocks; b < m->blocks + BLOCKS; b++) {
        const matrix *matrices[] = {&b->qkv, &b->out, &b->gate, &b->up, &b->down};
        for (size_t i = 0; i < 5; i++) {
            device_free(matrices[i]->values);
            device_free(matrices[i]->scales);
            free(matrices[i]->decoded);
        }
    }
    const void *allocations[] = {m->norm_weight, m->hidden, m->between, m->workspace};
    nvfp4_plan *plans[] = {m->qkv, m->out, m->gated, m->down};
    for (size_t i = 0; i < 4; i++) {
        device_free(allocations[i]);
        nvfp4_plan_destroy(plans[i]);
    }
}

int main(void)
{
    CUdevice device = open_gpu();
    CUstream stream;
    CUDA(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
    nvfp4_context *context;
    check(nvfp4_context_create(NULL, &context));

    static model m;
    m.qkv = plan_product(context, &m, QKV, HIDDEN, 0);
    m.out = plan_product(context, &m, HIDDEN, HIDDEN, 0);
    m.gated = plan_product(context, &m, INTER, HIDDEN, 1);
    m.down = plan_product(context, &m, HIDDEN, INTER, 0);
    m.workspace = device_alloc(m.workspace_size);
    check(nvfp4_workspace_init(context, m.workspace, m.workspace_size, stream));

    float norm_weight[HIDDEN], expected[HIDDEN];
    m.norm_weight = make_vector(1, norm_weight);
    m.hidden = make_vector(0, expected);
    m.between = (uint16_t *)device_alloc(QKV * sizeof(uint16_t));
    for (block *b = m.blocks; b < m.blocks + BLOCKS; b++) {
        b->qkv = make_matrix(QKV, HIDDEN);
        b->out = make_matrix(HIDDEN, HIDDEN);
        b->gate = make_matrix(INTER, HIDDEN);
        b->up = make_matrix(INTER, HIDDEN);
        b->down = make_matrix(HIDDEN, INTER);
        run_block_on_host(b, norm_weight, expected);
    }
    CUDA(cuCtxSynchronize()); /* from here on, the weights are constant */

    run_from_graph(&m, stream);
    compare(&m, expected);

    free_model(&m);
    nvfp4_context_destroy(context);
    CUDA(cuStreamDestroy(stream));
    CUDA(cuDevicePrimaryCtxRelease(device));
    return 0;
}
