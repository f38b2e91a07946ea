/* The init call of every public struct: the one place that states their defaults. */
#include "api/sized.h"

#define FILL(to, size, defaults) nv4_sized_init(to, size, &(defaults), sizeof(defaults))
#define UNIT_SCALE    \
    {                 \
        .value = 1.0f \
    }
#define FULLY_ALIGNED .alignment = 16, .scale_alignment = 16, .output_alignment = 16

void nvfp4_context_options_init_sized(nvfp4_context_options *options, size_t size)
{
    static const nvfp4_context_options defaults = {.device = NVFP4_CURRENT_DEVICE};
    FILL(options, size, defaults);
}

void nvfp4_context_info_init_sized(nvfp4_context_info *info, size_t size)
{
    static const nvfp4_context_info defaults = {0};
    FILL(info, size, defaults);
}

void nvfp4_plan_options_init_sized(nvfp4_plan_options *options, size_t size)
{
    static const nvfp4_plan_options defaults = {0};
    FILL(options, size, defaults);
}

void nvfp4_choice_info_init_sized(nvfp4_choice_info *info, size_t size)
{
    static const nvfp4_choice_info defaults = {0};
    FILL(info, size, defaults);
}

void nvfp4_gemv_desc_init_sized(nvfp4_gemv_desc *desc, size_t size, int64_t m, int64_t k)
{
    const nvfp4_gemv_desc defaults = {
        .m = m,
        .k = k,
        .l = 1,
        .output_type = NVFP4_TYPE_FP16,
        .weight_row_stride = NVFP4_PACKED,
        .weight_batch_stride = NVFP4_PACKED,
        .weight_scale_row_stride = NVFP4_PACKED,
        .weight_scale_batch_stride = NVFP4_PACKED,
        .input_batch_stride = NVFP4_PACKED,
        .input_scale_batch_stride = NVFP4_PACKED,
        .output_batch_stride = NVFP4_PACKED,
        FULLY_ALIGNED,
    };
    FILL(desc, size, defaults);
}

void nvfp4_gemv_args_init_sized(nvfp4_gemv_args *args, size_t size)
{
    static const nvfp4_gemv_args defaults = {.weight_global_scale = UNIT_SCALE, .input_global_scale = UNIT_SCALE};
    FILL(args, size, defaults);
}

static void init_dense_desc(nvfp4_gemm_desc *desc, size_t size, int64_t m, int64_t n, int64_t k,
                            nvfp4_activation activation)
{
    const nvfp4_gemm_desc defaults = {
        .m = m,
        .n = n,
        .k = k,
        .l = 1,
        .output_type = NVFP4_TYPE_FP16,
        .weight_row_stride = NVFP4_PACKED,
        .weight_batch_stride = NVFP4_PACKED,
        .weight_scale_row_stride = NVFP4_PACKED,
        .weight_scale_batch_stride = NVFP4_PACKED,
        .input_row_stride = NVFP4_PACKED,
        .input_batch_stride = NVFP4_PACKED,
        .input_scale_row_stride = NVFP4_PACKED,
        .input_scale_batch_stride = NVFP4_PACKED,
        .output_row_stride = NVFP4_PACKED,
        .output_batch_stride = NVFP4_PACKED,
        FULLY_ALIGNED,
        .activation = activation,
    };
    FILL(desc, size, defaults);
}

void nvfp4_gemm_desc_init_sized(nvfp4_gemm_desc *desc, size_t size, int64_t m, int64_t n, int64_t k)
{
    init_dense_desc(desc, size, m, n, k, NVFP4_ACTIVATION_NONE);
}

void nvfp4_gemm_args_init_sized(nvfp4_gemm_args *args, size_t size)
{
    _Static_assert(NVFP4_MAX_SEGMENTS == 8, "every segment needs its default");
    static const nvfp4_gemm_args defaults = {
        .m = NVFP4_PLANNED_M,
        .weight_global_scale = {UNIT_SCALE, UNIT_SCALE, UNIT_SCALE, UNIT_SCALE, UNIT_SCALE, UNIT_SCALE, UNIT_SCALE,
                                UNIT_SCALE},
        .input_global_scale = UNIT_SCALE,
    };
    FILL(args, size, defaults);
}

void nvfp4_dual_desc_init_sized(nvfp4_dual_desc *desc, size_t size, int64_t m, int64_t n, int64_t k)
{
    init_dense_desc(desc, size, m, n, k, NVFP4_ACTIVATION_SILU);
}

void nvfp4_dual_args_init_sized(nvfp4_dual_args *args, size_t size)
{
    static const nvfp4_dual_args defaults = {
        .m = NVFP4_PLANNED_M,
        .gate_global_scale = UNIT_SCALE,
        .up_global_scale = UNIT_SCALE,
        .input_global_scale = UNIT_SCALE,
    };
    FILL(args, size, defaults);
}

void nvfp4_grouped_desc_init_sized(nvfp4_grouped_desc *desc, size_t size, int64_t group_count, const int64_t *m,
                                   const int64_t *n, const int64_t *k)
{
    const nvfp4_grouped_desc defaults = {
        .group_count = group_count,
        .m = m,
        .n = n,
        .k = k,
        .output_type = NVFP4_TYPE_FP16,
        FULLY_ALIGNED,
    };
    FILL(desc, size, defaults);
}

void nvfp4_group_args_init_sized(nvfp4_group_args *args, size_t size)
{
    static const nvfp4_group_args defaults = {
        .m = NVFP4_PLANNED_M,
        .weight_global_scale = UNIT_SCALE,
        .input_global_scale = UNIT_SCALE,
    };
    FILL(args, size, defaults);
}

void nvfp4_grouped_args_init_sized(nvfp4_grouped_args *args, size_t size)
{
    static const nvfp4_grouped_args defaults = {0};
    FILL(args, size, defaults);
}

void nvfp4_experts_desc_init_sized(nvfp4_experts_desc *desc, size_t size, int64_t m, int64_t n, int64_t k,
                                   int64_t experts)
{
    const nvfp4_experts_desc defaults = {
        .m = m,
        .n = n,
        .k = k,
        .experts = experts,
        .output_type = NVFP4_TYPE_FP16,
        .weight_expert_stride = NVFP4_PACKED,
        .weight_scale_expert_stride = NVFP4_PACKED,
        .input_row_stride = NVFP4_PACKED,
        .input_scale_row_stride = NVFP4_PACKED,
        .output_row_stride = NVFP4_PACKED,
        FULLY_ALIGNED,
    };
    FILL(desc, size, defaults);
}

void nvfp4_experts_args_init_sized(nvfp4_experts_args *args, size_t size)
{
    static const nvfp4_experts_args defaults = {
        .m = NVFP4_PLANNED_M,
        .weight_global_scale = UNIT_SCALE,
        .gate_global_scale = UNIT_SCALE,
        .input_global_scale = UNIT_SCALE,
    };
    FILL(args, size, defaults);
}

void nvfp4_moe_desc_init_sized(nvfp4_moe_desc *desc, size_t size, int64_t tokens, int64_t hidden, int64_t inter,
                               int64_t experts, int64_t topk)
{
    const nvfp4_moe_desc defaults = {
        .tokens = tokens,
        .hidden = hidden,
        .inter = inter,
        .experts = experts,
        .topk = topk,
        .input_type = NVFP4_TYPE_BF16,
        .output_type = NVFP4_TYPE_BF16,
        .id_type = NVFP4_TYPE_INT32,
        .up_expert_stride = NVFP4_PACKED,
        .up_scale_expert_stride = NVFP4_PACKED,
        .down_expert_stride = NVFP4_PACKED,
        .down_scale_expert_stride = NVFP4_PACKED,
        .input_row_stride = NVFP4_PACKED,
        .output_row_stride = NVFP4_PACKED,
        FULLY_ALIGNED,
        .activation = NVFP4_ACTIVATION_SILU,
        .gated = 1,
    };
    FILL(desc, size, defaults);
}

void nvfp4_moe_args_init_sized(nvfp4_moe_args *args, size_t size)
{
    static const nvfp4_moe_args defaults = {
        .tokens = NVFP4_PLANNED_M,
        .gate_global_scale = UNIT_SCALE,
        .up_global_scale = UNIT_SCALE,
        .down_global_scale = UNIT_SCALE,
    };
    FILL(args, size, defaults);
}

void nvfp4_quantize_desc_init_sized(nvfp4_quantize_desc *desc, size_t size, int64_t m, int64_t k)
{
    const nvfp4_quantize_desc defaults = {
        .m = m,
        .k = k,
        .input_row_stride = NVFP4_PACKED,
        .input_type = NVFP4_TYPE_FP16,
        .alignment = 16,
        .scale_alignment = 16,
    };
    FILL(desc, size, defaults);
}

void nvfp4_quantize_args_init_sized(nvfp4_quantize_args *args, size_t size)
{
    static const nvfp4_quantize_args defaults = {.m = NVFP4_PLANNED_M, .output_global_scale = UNIT_SCALE};
    FILL(args, size, defaults);
}
