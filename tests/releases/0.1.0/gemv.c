/* output[M] = weights[M,K] input[K], on a checkpoint's bytes as they are.
 *
 *   cc gemv.c -I/usr/local/cuda/include $(pkg-config --cflags --libs nvfp4) -lcuda -lm -o gemv
 */
#include "common.h"

#include <errno.h>
#include <math.h>
#include <string.h>

static const char usage[] =
    "usage: gemv                  multiply made-up data, and check the result\n"
    "       gemv --m M --k K --weights FILE --weight-scales FILE --input FILE --output FILE [OPTION...]\n"
    "\n"
    "Files hold raw, row-major bytes.\n"
    "  --input-type fp4|fp16|bf16     fp4 by default, which needs --input-scales FILE\n"
    "  --output-type fp16|bf16|fp32   fp16 by default\n"
    "  --weight-scale-2 X, --input-scale X                  global scales that multiply (ModelOpt)\n"
    "  --weight-global-scale X, --input-global-scale X      global scales that divide (compressed-tensors)\n";

typedef struct buffer {
    void *bytes;
    size_t size;
} buffer;

/* One product, in host memory. */
typedef struct job {
    nvfp4_gemv_desc desc;
    buffer weights, weight_scales, input, input_scales, output;
    nvfp4_global_scale weight_global_scale, input_global_scale;
} job;

/* ---- Using the library ------------------------------------------------------------------------ */

static void multiply(job *work)
{
    CUdevice device = open_gpu();

    /* Plan once. This finds the kernel in the cache, or writes and compiles it. */
    nvfp4_context *context;
    nvfp4_plan *plan;
    check(nvfp4_context_create(NULL, &context));
    check(nvfp4_plan_gemv(context, &work->desc, NULL, &plan));

    nvfp4_gemv_args args;
    nvfp4_gemv_args_init(&args);
    args.weights = upload(work->weights.bytes, work->weights.size);
    args.weight_scales = upload(work->weight_scales.bytes, work->weight_scales.size);
    args.weight_global_scale = work->weight_global_scale;
    args.input = upload(work->input.bytes, work->input.size);
    args.input_scales = upload(work->input_scales.bytes, work->input_scales.size);
    args.input_global_scale = work->input_global_scale;
    args.output = device_alloc(work->output.size);
    args.workspace_size = nvfp4_plan_workspace_size(plan);
    args.workspace = device_alloc(args.workspace_size);
    check(nvfp4_workspace_init(context, args.workspace, args.workspace_size, NULL));

    /* Run as often as you like. This only launches, here on the default stream. */
    check(nvfp4_run_gemv(plan, &args, NULL));
    CUDA(cuMemcpyDtoH(work->output.bytes, address(args.output), work->output.size));

    device_free(args.weights);
    device_free(args.weight_scales);
    device_free(args.input);
    device_free(args.input_scales);
    device_free(args.output);
    device_free(args.workspace);
    nvfp4_plan_destroy(plan);
    nvfp4_context_destroy(context);
    CUDA(cuDevicePrimaryCtxRelease(device));
}

/* ---- Host buffers ----------------------------------------------------------------------------- */

static buffer make_buffer(int64_t size)
{
    buffer made = {size > 0 ? host_alloc((size_t)size) : NULL, (size_t)size};
    return made;
}

static void make_buffers(job *work)
{
    /* A problem is a checked descriptor, so this catches bad sizes before they are multiplied. */
    nvfp4_problem *problem;
    check(nvfp4_problem_gemv(&work->desc, &problem));
    nvfp4_problem_destroy(problem);

    int64_t m = work->desc.m, k = work->desc.k;
    int packed = work->desc.input_type == NVFP4_TYPE_FP4;
    work->weights = make_buffer(m * k / 2);
    work->weight_scales = make_buffer(m * k / 16);
    work->input = make_buffer(packed ? k / 2 : k * 2);
    work->input_scales = make_buffer(packed ? k / 16 : 0);
    work->output = make_buffer(m * (work->desc.output_type == NVFP4_TYPE_FP32 ? 4 : 2));
}

static void free_buffers(job *work)
{
    free(work->weights.bytes);
    free(work->weight_scales.bytes);
    free(work->input.bytes);
    free(work->input_scales.bytes);
    free(work->output.bytes);
}

/* ---- With no arguments: made-up data, checked on the host -------------------------------------- */

static void run_demo(job *work)
{
    enum { M = 96, K = 512 };
    static float weights[M][K], input[K];
    nvfp4_gemv_desc_init(&work->desc, M, K);
    work->desc.output_type = NVFP4_TYPE_FP32;
    make_buffers(work);
    work->weight_global_scale = random_nvfp4(M, K, work->weights.bytes, work->weight_scales.bytes);
    work->input_global_scale = random_nvfp4(1, K, work->input.bytes, work->input_scales.bytes);

    multiply(work);

    check(nvfp4_host_dequantize(work->weights.bytes, work->weight_scales.bytes, NVFP4_SCALES_ROW_MAJOR, M, K,
                                work->weight_global_scale, NVFP4_TYPE_FP32, weights));
    check(nvfp4_host_dequantize(work->input.bytes, work->input_scales.bytes, NVFP4_SCALES_ROW_MAJOR, 1, K,
                                work->input_global_scale, NVFP4_TYPE_FP32, input));
    const float *output = (const float *)work->output.bytes;
    for (int row = 0; row < M; row++) {
        double sum = 0, magnitude = 0;
        for (int i = 0; i < K; i++) {
            sum += (double)weights[row][i] * input[i];
            magnitude += fabs((double)weights[row][i] * input[i]);
        }
        if (!(fabs(output[row] - sum) <= ldexp((K + 128) * magnitude, -24)))
            FAIL("output[%d] is %g, and should be %g", row, output[row], sum);
    }
    printf("gemv: all %d outputs match the host's; the first is %g\n", M, output[0]);
}

/* ---- With arguments: files -------------------------------------------------------------------- */

/* Removes a flag and its value from the command line, and returns the value. */
static const char *take(char **argv, const char *flag)
{
    for (char **at = argv + 1; *at; at += 2) {
        if (!at[1])
            FAIL("%s needs a value\n%s", *at, usage);
        if (strcmp(*at, flag) != 0)
            continue;
        const char *value = at[1];
        while ((at[0] = at[2]) != NULL)
            at++;
        return value;
    }
    return NULL;
}

static const char *take_required(char **argv, const char *flag)
{
    const char *value = take(argv, flag);
    if (!value)
        FAIL("%s is missing\n%s", flag, usage);
    return value;
}

static int64_t take_size(char **argv, const char *flag)
{
    const char *text = take_required(argv, flag);
    char *end;
    int64_t size = strtoll(text, &end, 10);
    if (end == text || *end)
        FAIL("%s is \"%s\"; it must be a whole number", flag, text);
    return size;
}

static nvfp4_type take_type(char **argv, const char *flag, nvfp4_type otherwise)
{
    static const char *const names[] = {"fp4", "fp16", "bf16", "fp32"};
    const char *text = take(argv, flag);
    for (int type = NVFP4_TYPE_FP4; text && type <= NVFP4_TYPE_FP32; type++)
        if (strcmp(text, names[type]) == 0)
            return (nvfp4_type)type;
    if (text)
        FAIL("%s is \"%s\"\n%s", flag, text, usage);
    return otherwise;
}

static nvfp4_global_scale take_global_scale(char **argv, const char *multiply_flag, const char *divide_flag)
{
    const char *factor = take(argv, multiply_flag), *divisor = take(argv, divide_flag);
    if (factor && divisor)
        FAIL("give %s or %s, not both", multiply_flag, divide_flag);
    const char *text = factor ? factor : divisor ? divisor : "1";
    char *end;
    nvfp4_global_scale scale = {NULL, strtof(text, &end), divisor != NULL};
    if (end == text || *end)
        FAIL("%s is \"%s\"; it must be a number", factor ? multiply_flag : divide_flag, text);
    return scale;
}

static void take_file(char **argv, const char *flag, buffer *into)
{
    const char *path = take_required(argv, flag);
    FILE *file = fopen(path, "rb");
    if (!file)
        FAIL("cannot read %s: %s", path, strerror(errno));
    if (fread(into->bytes, 1, into->size, file) != into->size || fgetc(file) != EOF)
        FAIL("%s %s must hold exactly %zu bytes for these sizes and types", flag, path, into->size);
    fclose(file);
}

static void run_files(job *work, char **argv)
{
    int64_t m = take_size(argv, "--m"), k = take_size(argv, "--k");
    nvfp4_gemv_desc_init(&work->desc, m, k);
    work->desc.input_type = take_type(argv, "--input-type", NVFP4_TYPE_FP4);
    work->desc.output_type = take_type(argv, "--output-type", NVFP4_TYPE_FP16);
    work->weight_global_scale = take_global_scale(argv, "--weight-scale-2", "--weight-global-scale");
    work->input_global_scale = take_global_scale(argv, "--input-scale", "--input-global-scale");
    make_buffers(work);
    take_file(argv, "--weights", &work->weights);
    take_file(argv, "--weight-scales", &work->weight_scales);
    take_file(argv, "--input", &work->input);
    if (work->input_scales.size > 0)
        take_file(argv, "--input-scales", &work->input_scales);
    const char *path = take_required(argv, "--output");
    if (argv[1])
        FAIL("%s is unknown, repeated, or not for this input type\n%s", argv[1], usage);
    check(nvfp4_host_validate_scales(work->weight_scales.bytes, NVFP4_SCALES_ROW_MAJOR, m, k));

    multiply(work);

    FILE *file = fopen(path, "wb");
    if (!file || fwrite(work->output.bytes, 1, work->output.size, file) != work->output.size || fclose(file) != 0)
        FAIL("cannot write %s: %s", path, strerror(errno));
}

int main(int argc, char **argv)
{
    static job work;
    if (argc == 1)
        run_demo(&work);
    else if (strcmp(argv[1], "--help") == 0)
        fputs(usage, stdout);
    else
        run_files(&work, argv);
    free_buffers(&work);
    return 0;
}
