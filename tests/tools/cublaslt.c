/* A stand-in for cuBLASLt on a simulated B200. It runs what its descriptors say, by this library. */
#include "tuner/cublaslt.h"

#include <nvfp4.h>
#include <stdlib.h>
#include <string.h>

#define DECLARE(name, parameters) __attribute__((visibility("default"))) int cublasLt##name parameters;
LT_FUNCTIONS(DECLARE)

typedef struct layout {
    int type;
    uint64_t rows, columns;
    int64_t column_stride;
} layout;

typedef struct description {
    union {
        int32_t number;
        const void *pointer;
    } attributes[LT_B_SCALE_MODE + 1];
    nvfp4_plan *plan;
} description;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void *__real_dlopen(const char *file, int flags);
void *__wrap_dlopen(const char *file, int flags);

void *__wrap_dlopen(const char *file, int flags)
{
    return __real_dlopen(file && strstr(file, "libcublasLt") ? NULL : file, flags);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

int cublasLtCreate(void **handle)
{
    return nvfp4_context_create(NULL, (nvfp4_context **)handle);
}

int cublasLtDestroy(void *handle)
{
    nvfp4_context_destroy(handle);
    return 0;
}

int cublasLtMatmulDescCreate(void **product, int compute_type, int scale_type)
{
    *product = calloc(1, sizeof(description));
    return compute_type != LT_COMPUTE_FP32 || scale_type != LT_FP32;
}

int cublasLtMatmulDescSetAttribute(void *product, int attribute, const void *value, size_t size)
{
    memcpy(&((description *)product)->attributes[attribute], value, size);
    return 0;
}

int cublasLtMatmulDescDestroy(void *product)
{
    nvfp4_plan_destroy(((description *)product)->plan);
    free(product);
    return 0;
}

int cublasLtMatrixLayoutCreate(void **made, int type, uint64_t rows, uint64_t columns, int64_t column_stride)
{
    *made = memcpy(malloc(sizeof(layout)), &(layout){type, rows, columns, column_stride}, sizeof(layout));
    return column_stride != (int64_t)rows;
}

int cublasLtMatrixLayoutDestroy(void *made)
{
    free(made);
    return 0;
}

int cublasLtMatmulPreferenceCreate(void **preference)
{
    *preference = malloc(sizeof(uint64_t));
    return 0;
}

int cublasLtMatmulPreferenceSetAttribute(void *preference, int attribute, const void *value, size_t size)
{
    memcpy(preference, value, size);
    return attribute != LT_MOST_WORKSPACE;
}

int cublasLtMatmulPreferenceDestroy(void *preference)
{
    free(preference);
    return 0;
}

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *product, void *a, void *b, void *c, void *d, void *preference,
                                   int wanted, lt_choice *choices, int *count)
{
    description *asked = product;
    const layout *left = a, *right = b, *result = d;
    const char *devices = getenv("NVFP4_SIM_DEVICES");
    if (!devices || !strstr(devices, "sm_100a") || !preference || wanted < 1 || c != d ||
        asked->attributes[LT_TRANSPOSE_A].number != LT_TRANSPOSED ||
        asked->attributes[LT_A_SCALE_MODE].number != LT_E4M3_FOR_EACH_16 ||
        asked->attributes[LT_B_SCALE_MODE].number != LT_E4M3_FOR_EACH_16 || left->type != LT_FP4 ||
        right->type != LT_FP4 || result->type != LT_FP16 || left->rows != right->rows ||
        result->rows != left->columns || result->columns != right->columns)
        return 1;
    nvfp4_gemm_desc desc;
    nvfp4_gemm_desc_init(&desc, (int64_t)result->columns, (int64_t)result->rows, (int64_t)left->rows);
    desc.weight_scale_layout = desc.input_scale_layout = NVFP4_SCALES_SWIZZLED;
    nvfp4_plan_options options;
    nvfp4_plan_options_init(&options);
    options.variant = "family=few-token,split=1"; /* needs no workspace */
    *choices = (lt_choice){0};
    *count = 1;
    return nvfp4_plan_gemm(handle, &desc, &options, &asked->plan);
}

int cublasLtMatmul(void *handle, void *product, const void *alpha, const void *a, void *a_layout, const void *b,
                   void *b_layout, const void *beta, const void *c, void *c_layout, void *d, void *d_layout,
                   const void *algorithm, void *workspace, size_t workspace_bytes, CUstream stream)
{
    (void)handle, (void)a_layout, (void)c, (void)c_layout, (void)d_layout, (void)algorithm, (void)workspace,
        (void)workspace_bytes;
    const description *asked = product;
    nvfp4_gemm_args args;
    nvfp4_gemm_args_init(&args);
    args.m = (int64_t)((const layout *)b_layout)->columns;
    args.weights = a;
    args.weight_scales = asked->attributes[LT_A_SCALES].pointer;
    args.weight_global_scale[0].value = *(const float *)alpha;
    args.input = b;
    args.input_scales = asked->attributes[LT_B_SCALES].pointer;
    args.output = d;
    return *(const float *)beta != 0 || nvfp4_run_gemm(asked->plan, &args, stream) != NVFP4_OK;
}
