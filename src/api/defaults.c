/* The init call of every public struct but the descriptors. */
#include "api/sized.h"

#define FILL(to, size, defaults) nv4_sized_init(to, size, &(defaults), sizeof(defaults))
#define UNIT_SCALE    \
    {                 \
        .value = 1.0f \
    }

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

void nvfp4_operand_info_init_sized(nvfp4_operand_info *info, size_t size)
{
    static const nvfp4_operand_info defaults = {0};
    FILL(info, size, defaults);
}

void nvfp4_gemv_args_init_sized(nvfp4_gemv_args *args, size_t size)
{
    static const nvfp4_gemv_args defaults = {.weight_global_scale = UNIT_SCALE, .input_global_scale = UNIT_SCALE};
    FILL(args, size, defaults);
}

void nvfp4_gemm_args_init_sized(nvfp4_gemm_args *args, size_t size)
{
    _Static_assert(NVFP4_MAX_SEGMENTS == 8, "every segment needs its default");
    static const nvfp4_gemm_args defaults = {
        .m = NVFP4_PLANNED_M,
        .weight_global_scale = {UNIT_SCALE, UNIT_SCALE, UNIT_SCALE, UNIT_SCALE, UNIT_SCALE, UNIT_SCALE, UNIT_SCALE,
                                UNIT_SCALE},
        .input_global_scale = UNIT_SCALE,
        .output_global_scale = UNIT_SCALE,
    };
    FILL(args, size, defaults);
}

void nvfp4_dual_args_init_sized(nvfp4_dual_args *args, size_t size)
{
    static const nvfp4_dual_args defaults = {
        .m = NVFP4_PLANNED_M,
        .gate_global_scale = UNIT_SCALE,
        .up_global_scale = UNIT_SCALE,
        .input_global_scale = UNIT_SCALE,
        .output_global_scale = UNIT_SCALE,
    };
    FILL(args, size, defaults);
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

void nvfp4_experts_args_init_sized(nvfp4_experts_args *args, size_t size)
{
    static const nvfp4_experts_args defaults = {
        .m = NVFP4_PLANNED_M,
        .weight_global_scale = UNIT_SCALE,
        .gate_global_scale = UNIT_SCALE,
        .input_global_scale = UNIT_SCALE,
        .output_global_scale = UNIT_SCALE,
    };
    FILL(args, size, defaults);
}

void nvfp4_moe_args_init_sized(nvfp4_moe_args *args, size_t size)
{
    static const nvfp4_moe_args defaults = {
        .tokens = NVFP4_PLANNED_M,
        .gate_global_scale = UNIT_SCALE,
        .up_global_scale = UNIT_SCALE,
        .down_global_scale = UNIT_SCALE,
        .input_global_scale = UNIT_SCALE,
        .down_input_global_scale = UNIT_SCALE,
    };
    FILL(args, size, defaults);
}

void nvfp4_quantize_args_init_sized(nvfp4_quantize_args *args, size_t size)
{
    static const nvfp4_quantize_args defaults = {.m = NVFP4_PLANNED_M, .output_global_scale = UNIT_SCALE};
    FILL(args, size, defaults);
}
