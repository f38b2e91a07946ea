/* Sized structs, descriptors, limits and the calls that only answer questions. */
#include "fixture.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>

static void expect_text(nvfp4_status status, nvfp4_problem **problem, const char *text)
{
    ASSERT_OK(status);
    nvfp4_problem *parsed;
    ASSERT_OK(nvfp4_problem_parse(text, &parsed));
    char got[1024], expected[1024];
    nvfp4_problem_format(*problem, got, sizeof got);
    nvfp4_problem_format(parsed, expected, sizeof expected);
    cr_expect_str_eq(got, expected);
    nvfp4_problem_destroy(parsed);
    nvfp4_problem_destroy(*problem);
}

#define EXPECT_TEXT(op, desc, text)                                \
    do {                                                           \
        nvfp4_problem *made;                                       \
        expect_text(nvfp4_problem_##op(desc, &made), &made, text); \
    } while (0)

#define SET_FORMATS(desc)                     \
    do {                                      \
        (desc).output_type = NVFP4_TYPE_FP32; \
        (desc).alignment = 8;                 \
        (desc).scale_alignment = 2;           \
        (desc).output_alignment = 4;          \
    } while (0)
#define FORMATS ",output=fp32,alignment=8,scale_alignment=2,output_alignment=4"

Test(descriptors, gemv_keeps_every_field)
{
    nvfp4_gemv_desc desc;
    nvfp4_gemv_desc_init(&desc, 7, 32);
    EXPECT_TEXT(gemv, &desc, "gemv:m=7,k=32");
    SET_FORMATS(desc);
    desc.l = 2;
    desc.weight_row_stride = 24;
    desc.weight_batch_stride = 800;
    desc.weight_scale_row_stride = 3;
    desc.weight_scale_batch_stride = 50;
    desc.input_scale_layout = NVFP4_SCALES_SWIZZLED;
    desc.input_batch_stride = 2048;
    desc.input_scale_batch_stride = 1024;
    desc.output_batch_stride = 40;
    EXPECT_TEXT(gemv, &desc,
                "gemv:m=7,k=32,l=2,weight_row_stride=24,weight_batch_stride=800,weight_scale_row_stride=3,"
                "weight_scale_batch_stride=50,input_scales=swizzled,input_batch_stride=2048,"
                "input_scale_batch_stride=1024,output_batch_stride=40" FORMATS);
}

Test(descriptors, gemm_and_dual_keep_every_field)
{
    nvfp4_gemm_desc desc;
    nvfp4_dual_desc_init(&desc, 9, 7, 32);
    EXPECT_TEXT(dual, &desc, "dual:m=9,n=7,k=32");
    desc.weight_scale_layout = desc.input_scale_layout = NVFP4_SCALES_SWIZZLED;
    EXPECT_TEXT(dual, &desc, "dual:m=9,n=7,k=32,weight_scales=swizzled,input_scales=swizzled");
    nvfp4_gemm_desc_init(&desc, 9, 7, 32);
    EXPECT_TEXT(gemm, &desc, "gemm:m=9,n=7,k=32");
    SET_FORMATS(desc);
    desc.min_m = 2;
    desc.l = 3;
    desc.weight_row_stride = 24;
    desc.weight_batch_stride = 800;
    desc.weight_scale_row_stride = 3;
    desc.weight_scale_batch_stride = 50;
    desc.input_row_stride = 32;
    desc.input_batch_stride = 0;
    desc.input_scale_row_stride = 5;
    desc.input_scale_batch_stride = 60;
    desc.output_row_stride = 40;
    desc.output_batch_stride = 400;
    desc.activation = NVFP4_ACTIVATION_RELU2;
    desc.has_bias = -1;
    desc.segment_count = 2;
    desc.segment_widths[0] = 3;
    desc.segment_widths[1] = 4;
    EXPECT_TEXT(gemm, &desc,
                "gemm:m=2..9,n=7,k=32,l=3,weight_row_stride=24,weight_batch_stride=800,weight_scale_row_stride=3,"
                "weight_scale_batch_stride=50,input_row_stride=32,input_batch_stride=0,input_scale_row_stride=5,"
                "input_scale_batch_stride=60,output_row_stride=40,output_batch_stride=400,activation=relu2,bias=1,"
                "segments=3+4" FORMATS);
}

Test(descriptors, the_fields_that_came_after_the_first_release)
{
    nvfp4_dual_desc dual;
    nvfp4_dual_desc_init(&dual, 9, 7, 32);
    dual.interleaved = 1;
    dual.activation = NVFP4_ACTIVATION_SWIGLUSTEP;
    EXPECT_TEXT(dual, &dual, "dual:m=9,n=7,k=32,activation=swiglustep,interleaved=1");
    dual.activation = NVFP4_ACTIVATION_GELU;
    nvfp4_problem *problem;
    EXPECT_INVALID(nvfp4_problem_gemm(&dual, &problem), "gemm takes no interleaved");
    nvfp4_gemm_desc gemm;
    nvfp4_gemm_desc_init(&gemm, 9, 7, 32);
    gemm.has_residual = 1;
    EXPECT_TEXT(gemm, &gemm, "gemm:m=9,n=7,k=32,residual=1");
    EXPECT_INVALID(nvfp4_problem_dual(&gemm, &problem), "dual takes no residual");
    gemm.norm = NVFP4_NORM_RMS;
    gemm.input_type = NVFP4_TYPE_FP16;
    EXPECT_TEXT(gemm, &gemm, "gemm:m=9,n=7,k=32,input=fp16,norm=rms,residual=1");
    dual.size = offsetof(nvfp4_dual_desc, interleaved);
    EXPECT_TEXT(dual, &dual, "dual:m=9,n=7,k=32,activation=gelu");

    nvfp4_experts_desc experts;
    nvfp4_experts_desc_init(&experts, 9, 7, 32, 5);
    experts.has_bias = 1;
    EXPECT_TEXT(experts, &experts, "experts:m=9,n=7,k=32,experts=5,bias=1");
    experts.gated = experts.interleaved = 1;
    EXPECT_TEXT(experts, &experts, "experts:m=9,n=7,k=32,experts=5,bias=1,gated=1,interleaved=1");

    nvfp4_moe_desc moe;
    nvfp4_moe_desc_init(&moe, 9, 32, 16, 5, 3);
    moe.activation = NVFP4_ACTIVATION_SWIGLU_OAI;
    moe.norm = NVFP4_NORM_RMS_PLUS_ONE;
    moe.has_bias = moe.interleaved = 1;
    EXPECT_TEXT(moe, &moe,
                "moe:tokens=9,hidden=32,inter=16,experts=5,topk=3,activation=swiglu_oai,bias=1,interleaved=1,norm=rms_"
                "plus_one");
    nvfp4_moe_desc_init(&moe, 9, 32, 16, 5, 3);
    moe.has_residual = 1;
    moe.route_weights_on_input = 2;
    moe.global_experts = 40;
    EXPECT_TEXT(moe, &moe,
                "moe:tokens=9,hidden=32,inter=16,experts=5,topk=3,route_weights=input,global_experts=40,residual=1");
    moe.global_experts = 65537;
    EXPECT_ERROR(nvfp4_problem_moe(&moe, &problem), NVFP4_ERROR_UNSUPPORTED, "global_experts=65537 is past the limit");
    moe.reserved = 1;
    EXPECT_INVALID(nvfp4_problem_moe(&moe, &problem), "it must be 0");
}

#define EXPECT_FP8(op, text, ...)                                      \
    do {                                                               \
        nvfp4_##op##_desc desc;                                        \
        nvfp4_##op##_desc_init_sized(&desc, sizeof desc, __VA_ARGS__); \
        desc.compute = NVFP4_COMPUTE_FP8;                              \
        EXPECT_TEXT(op, &desc, text ",compute=fp8");                   \
    } while (0)

Test(descriptors, every_product_of_many_tokens_takes_compute)
{
    const int64_t m = 9, n = 7, k = 32;
    EXPECT_FP8(gemm, "gemm:m=9,n=7,k=32", m, n, k);
    EXPECT_FP8(dual, "dual:m=9,n=7,k=32", m, n, k);
    EXPECT_FP8(grouped, "grouped:m=9,n=7,k=32", 1, &m, &n, &k);
    EXPECT_FP8(experts, "experts:m=9,n=7,k=32,experts=5", m, n, k, 5);
    EXPECT_FP8(moe, "moe:tokens=9,hidden=32,inter=16,experts=5,topk=3", m, k, 16, 5, 3);
}

#define EXPECT_CONSTANT_WEIGHTS(op, text, ...)                         \
    do {                                                               \
        nvfp4_##op##_desc desc;                                        \
        nvfp4_##op##_desc_init_sized(&desc, sizeof desc, __VA_ARGS__); \
        desc.constant_weights = 1;                                     \
        EXPECT_TEXT(op, &desc, text ",constant_weights=1");            \
    } while (0)

Test(descriptors, every_product_takes_constant_weights)
{
    const int64_t m = 9, n = 7, k = 32;
    EXPECT_CONSTANT_WEIGHTS(gemv, "gemv:m=7,k=32", n, k);
    EXPECT_CONSTANT_WEIGHTS(gemm, "gemm:m=9,n=7,k=32", m, n, k);
    EXPECT_CONSTANT_WEIGHTS(dual, "dual:m=9,n=7,k=32", m, n, k);
    EXPECT_CONSTANT_WEIGHTS(grouped, "grouped:m=9,n=7,k=32", 1, &m, &n, &k);
    EXPECT_CONSTANT_WEIGHTS(experts, "experts:m=9,n=7,k=32,experts=5", m, n, k, 5);
    EXPECT_CONSTANT_WEIGHTS(moe, "moe:tokens=9,hidden=32,inter=16,experts=5,topk=3", m, k, 16, 5, 3);
}

Test(descriptors, grouped_keeps_every_field)
{
    nvfp4_grouped_desc desc;
    const int64_t m[] = {1, 0}, n[] = {3, 4}, k[] = {16, 32};
    nvfp4_grouped_desc_init(&desc, 2, m, n, k);
    EXPECT_TEXT(grouped, &desc, "grouped:m=1+0,n=3+4,k=16+32");
    SET_FORMATS(desc);
    desc.input_scale_layout = NVFP4_SCALES_SWIZZLED;
    EXPECT_TEXT(grouped, &desc, "grouped:m=1+0,n=3+4,k=16+32,input_scales=swizzled" FORMATS);
}

Test(descriptors, experts_keeps_every_field)
{
    nvfp4_experts_desc desc;
    nvfp4_experts_desc_init(&desc, 9, 7, 32, 5);
    EXPECT_TEXT(experts, &desc, "experts:m=9,n=7,k=32,experts=5");
    desc.input_scale_layout = NVFP4_SCALES_SWIZZLED;
    EXPECT_TEXT(experts, &desc, "experts:m=9,n=7,k=32,experts=5,input_scales=swizzled");
    SET_FORMATS(desc);
    desc.input_scale_layout = NVFP4_SCALES_ROW_MAJOR;
    desc.min_m = 2;
    desc.weight_expert_stride = 800;
    desc.weight_scale_expert_stride = 50;
    desc.input_row_stride = 32;
    desc.input_scale_row_stride = 5;
    desc.output_row_stride = 40;
    desc.activation = NVFP4_ACTIVATION_GELU_TANH;
    desc.gated = 1;
    EXPECT_TEXT(
        experts, &desc,
        "experts:m=2..9,n=7,k=32,experts=5,weight_expert_stride=800,weight_scale_expert_stride=50,"
        "input_row_stride=32,input_scale_row_stride=5,output_row_stride=40,activation=gelu_tanh,gated=1" FORMATS);
}

Test(descriptors, moe_keeps_every_field)
{
    nvfp4_moe_desc desc;
    nvfp4_moe_desc_init(&desc, 9, 32, 16, 5, 3);
    EXPECT_TEXT(moe, &desc, "moe:tokens=9,hidden=32,inter=16,experts=5,topk=3");
    SET_FORMATS(desc);
    desc.min_tokens = 2;
    desc.input_type = NVFP4_TYPE_FP16;
    desc.id_type = NVFP4_TYPE_INT64;
    desc.up_expert_stride = 800;
    desc.up_scale_expert_stride = 50;
    desc.down_expert_stride = 1600;
    desc.down_scale_expert_stride = 60;
    desc.input_row_stride = 72;
    desc.output_row_stride = 140;
    desc.activation = NVFP4_ACTIVATION_RELU2;
    desc.gated = 0;
    EXPECT_TEXT(moe, &desc,
                "moe:tokens=2..9,hidden=32,inter=16,experts=5,topk=3,input=fp16,ids=int64,up_expert_stride=800,"
                "up_scale_expert_stride=50,down_expert_stride=1600,down_scale_expert_stride=60,input_row_stride=72,"
                "output_row_stride=140,activation=relu2,gated=0" FORMATS);
}

Test(descriptors, quantize_keeps_every_field)
{
    nvfp4_quantize_desc desc;
    nvfp4_quantize_desc_init(&desc, 9, 32);
    EXPECT_TEXT(quantize, &desc, "quantize:m=9,k=32");
    desc.min_m = 2;
    desc.input_row_stride = 72;
    desc.input_type = NVFP4_TYPE_BF16;
    desc.output_scale_layout = NVFP4_SCALES_SWIZZLED;
    desc.alignment = 8;
    desc.scale_alignment = 2;
    EXPECT_TEXT(quantize, &desc,
                "quantize:m=2..9,k=32,input_row_stride=72,input=bf16,output_scales=swizzled,alignment=8,"
                "scale_alignment=2");
}

Test(descriptors, sizes_past_the_limits_are_refused_before_anything_is_read)
{
    nvfp4_problem *problem;
    nvfp4_gemm_desc gemm;
    nvfp4_gemm_desc_init(&gemm, INT64_MAX, 16, 16);
    EXPECT_ERROR(nvfp4_problem_gemm(&gemm, &problem), NVFP4_ERROR_UNSUPPORTED, "16777216");
    cr_expect_null(problem);
    nvfp4_gemm_desc_init(&gemm, 1, -16, 16);
    EXPECT_INVALID(nvfp4_problem_gemm(&gemm, &problem), "n=-16");
    nvfp4_gemm_desc_init(&gemm, 1, 16, 232);
    EXPECT_INVALID(nvfp4_problem_gemm(&gemm, &problem), "multiple of 16");
    nvfp4_gemm_desc_init(&gemm, 1, 16, 16);
    gemm.segment_count = INT32_MAX;
    EXPECT_ERROR(nvfp4_problem_gemm(&gemm, &problem), NVFP4_ERROR_UNSUPPORTED, "segment_count");

    nvfp4_grouped_desc list;
    const int64_t sixteen = 16, wraps_to_sixteen = (INT64_C(1) << 32) + 16;
    nvfp4_grouped_desc_init(&list, INT64_C(1) << 32 | 1, &sixteen, &sixteen, &sixteen);
    EXPECT_ERROR(nvfp4_problem_grouped(&list, &problem), NVFP4_ERROR_UNSUPPORTED, "256");
    nvfp4_grouped_desc_init(&list, 1, &sixteen, &sixteen, &wraps_to_sixteen);
    EXPECT_ERROR(nvfp4_problem_grouped(&list, &problem), NVFP4_ERROR_UNSUPPORTED, "4294967312");
    nvfp4_grouped_desc_init(&list, 1, &sixteen, NULL, &sixteen);
    EXPECT_INVALID(nvfp4_problem_grouped(&list, &problem), "n is NULL");

    nvfp4_moe_desc moe;
    nvfp4_moe_desc_init(&moe, 1, 16, 16, NVFP4_MAX_EXPERTS + 1, 1);
    EXPECT_ERROR(nvfp4_problem_moe(&moe, &problem), NVFP4_ERROR_UNSUPPORTED, "4096");
    nvfp4_moe_desc_init(&moe, 1, 16, 16, NVFP4_MAX_EXPERTS, NVFP4_MAX_TOPK + 1);
    EXPECT_ERROR(nvfp4_problem_moe(&moe, &problem), NVFP4_ERROR_UNSUPPORTED, "64");
}

Test(sized, an_older_struct_gets_defaults_and_is_not_overrun)
{
    size_t old_size = offsetof(nvfp4_gemv_desc, alignment);
    nvfp4_gemv_desc desc;
    memset(&desc, 0x55, sizeof desc);
    nvfp4_gemv_desc_init_sized(&desc, old_size, 7, 32);
    cr_expect_eq(desc.alignment, 0x55555555);
    EXPECT_TEXT(gemv, &desc, "gemv:m=7,k=32");

    nvfp4_context_options options = nv4_options_for("");
    options.arch = "sm_89";
    nvfp4_context *context = nv4_open_context(options);
    nvfp4_context_info info = {.compiles = 99};
    nvfp4_context_info_init_sized(&info, offsetof(nvfp4_context_info, compiles));
    ASSERT_OK(nvfp4_context_get_info(context, &info));
    cr_expect_str_eq(info.arch, "sm_89");
    cr_expect(!info.device_name && !info.cache_dir);
    cr_expect_eq(info.compiles, 99);
    cr_expect_eq(info.size, offsetof(nvfp4_context_info, compiles));
    nvfp4_context_destroy(context);
}

Test(sized, a_newer_struct_works_until_it_sets_an_unknown_field)
{
    struct {
        nvfp4_gemv_desc known;
        int64_t added;
    } desc = {.added = 5};
    nvfp4_gemv_desc_init_sized((void *)&desc, sizeof desc, 7, 32);
    cr_expect_eq(desc.added, 0);
    EXPECT_TEXT(gemv, &desc.known, "gemv:m=7,k=32");
    desc.added = 1;
    nvfp4_problem *problem;
    EXPECT_ERROR(nvfp4_problem_gemv(&desc.known, &problem), NVFP4_ERROR_UNSUPPORTED, "use a newer library");
}

Test(sized, uninitialised_structs_and_reserved_fields_are_refused)
{
    nvfp4_problem *problem;
    nvfp4_moe_desc desc;
    const int fills[] = {0, 0x01, 0xCC, 0xFF};
    for (int i = 0; i < NV4_COUNT(fills); i++) {
        memset(&desc, fills[i], sizeof desc);
        EXPECT_INVALID(nvfp4_problem_moe(&desc, &problem), "fill the struct with nvfp4_moe_desc_init first");
    }
    nvfp4_moe_desc_init(&desc, 1, 16, 16, 1, 1);
    desc.reserved = 3;
    EXPECT_INVALID(nvfp4_problem_moe(&desc, &problem), "nvfp4_moe_desc.reserved is 3");
    EXPECT_INVALID(nvfp4_problem_moe(NULL, &problem), "nvfp4_moe_desc is NULL");
    EXPECT_INVALID(nvfp4_problem_moe(&desc, NULL), "is NULL");
    EXPECT_INVALID(nvfp4_problem_parse(NULL, &problem), "text is NULL");
}

Test(options, bad_values_are_refused)
{
    nvfp4_context *context;
    nvfp4_context_options options = nv4_options_for("");
    options.device = -2;
    EXPECT_INVALID(nvfp4_context_create(&options, &context), "device is -2");
    cr_expect_null(context);
    options = nv4_options_for("");
    options.arch = "sm_80";
    options.compiler = (nvfp4_compiler)3;
    EXPECT_INVALID(nvfp4_context_create(&options, &context), "compiler is 3");
    options.compiler = NVFP4_COMPILER_AUTO;
    options.effort = (nvfp4_effort)4;
    EXPECT_INVALID(nvfp4_context_create(&options, &context), "effort is 4");
    options.effort = NVFP4_EFFORT_DEFAULT;
    context = nv4_open_context(options);

    nvfp4_plan *plan;
    nvfp4_gemv_desc desc;
    nvfp4_plan_options how;
    nvfp4_gemv_desc_init(&desc, 7, 32);
    nvfp4_plan_options_init(&how);
    how.budget_seconds = NAN;
    EXPECT_INVALID(nvfp4_plan_gemv(context, &desc, &how, &plan), "budget_seconds is nan");
    cr_expect_null(plan);
    how.budget_seconds = 0;
    how.effort = NVFP4_EFFORT_MEASURE;
    EXPECT_ERROR(nvfp4_plan_gemv(context, &desc, &how, &plan), NVFP4_ERROR_NO_DEVICE, "no GPU to time on");
    EXPECT_INVALID(nvfp4_plan_gemv(NULL, &desc, NULL, &plan), "context is NULL");
    EXPECT_INVALID(nvfp4_plan_gemv(context, &desc, NULL, NULL), "is NULL");
    EXPECT_INVALID(nvfp4_plan_create(context, NULL, NULL, &plan), "problem is NULL");
    nvfp4_context_destroy(context);
}

Test(queries, text_comes_back_as_from_snprintf)
{
    nv4_simulate("sm_80");
    nvfp4_context *context = nv4_open_context(nv4_options_for(""));
    nvfp4_plan *plan = nv4_must_plan(context, "gemv:m=7,k=32,l=2");
    char start[6];
    cr_expect_eq(nvfp4_problem_format(nvfp4_plan_problem(plan), start, sizeof start), strlen("gemv:m=7,k=32,l=2"));
    cr_expect_str_eq(start, "gemv:");

    size_t length;
    ASSERT_OK(nvfp4_plan_get_ptx(plan, 0, 0, NULL, 0, &length));
    char *ptx = nv4_test_calloc(length + 1, 1);
    ASSERT_OK(nvfp4_plan_get_ptx(plan, 0, 0, ptx, length + 1, NULL));
    cr_expect_eq(strlen(ptx), length);
    cr_expect(strstr(ptx, ".target sm_80") && strstr(ptx, ".entry"));
    EXPECT_INVALID(nvfp4_plan_get_ptx(plan, 1, 0, ptx, length, NULL), "choice is 1");
    EXPECT_INVALID(nvfp4_plan_get_ptx(plan, 0, -1, ptx, length, NULL), "kernel is -1");
    EXPECT_INVALID(nvfp4_plan_get_ptx(plan, 0, 0, NULL, length, NULL), "text is NULL");
    free(ptx);
    nvfp4_plan_destroy(plan);
    nvfp4_context_destroy(context);
}

Test(queries, every_status_has_a_name)
{
    for (int status = NVFP4_OK; status <= NVFP4_ERROR_INTERNAL; status++)
        cr_expect_eq(strncmp(nvfp4_status_name((nvfp4_status)status), "NVFP4_", 6), 0);
    cr_expect_str_eq(nvfp4_status_name((nvfp4_status)99), "unknown status");
    cr_expect_str_eq(nvfp4_version(), PROJECT_VERSION);
}
