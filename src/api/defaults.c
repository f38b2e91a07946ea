/* The init call of every public struct but the descriptors. */
#include "api/sized.h"

/* Defines the struct's init call, from the fields that do not start as 0. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type */
#define DEFAULTS(type, ...)                                   \
    void type##_init_sized(type *to, size_t size)             \
    {                                                         \
        static const type defaults = {__VA_ARGS__};           \
        nv4_sized_init(to, size, &defaults, sizeof defaults); \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
#define UNIT_SCALE    \
    {                 \
        .value = 1.0f \
    }

DEFAULTS(nvfp4_context_options, .device = NVFP4_CURRENT_DEVICE)
DEFAULTS(nvfp4_context_info, 0)
DEFAULTS(nvfp4_plan_options, 0)
DEFAULTS(nvfp4_choice_info, 0)
DEFAULTS(nvfp4_operand_info, 0)

DEFAULTS(nvfp4_gemv_args, .weight_global_scale = UNIT_SCALE, .input_global_scale = UNIT_SCALE)

_Static_assert(NVFP4_MAX_SEGMENTS == 8, "every segment needs its default");
DEFAULTS(nvfp4_gemm_args, .m = NVFP4_PLANNED_M,
         .weight_global_scale = {UNIT_SCALE, UNIT_SCALE, UNIT_SCALE, UNIT_SCALE, UNIT_SCALE, UNIT_SCALE, UNIT_SCALE,
                                 UNIT_SCALE},
         .input_global_scale = UNIT_SCALE, .output_global_scale = UNIT_SCALE)

DEFAULTS(nvfp4_dual_args, .m = NVFP4_PLANNED_M, .gate_global_scale = UNIT_SCALE, .up_global_scale = UNIT_SCALE,
         .input_global_scale = UNIT_SCALE, .output_global_scale = UNIT_SCALE)

DEFAULTS(nvfp4_group_args, .m = NVFP4_PLANNED_M, .weight_global_scale = UNIT_SCALE, .input_global_scale = UNIT_SCALE)
DEFAULTS(nvfp4_grouped_args, 0)

DEFAULTS(nvfp4_experts_args, .m = NVFP4_PLANNED_M, .weight_global_scale = UNIT_SCALE, .gate_global_scale = UNIT_SCALE,
         .input_global_scale = UNIT_SCALE, .output_global_scale = UNIT_SCALE)

DEFAULTS(nvfp4_moe_args, .tokens = NVFP4_PLANNED_M, .gate_global_scale = UNIT_SCALE, .up_global_scale = UNIT_SCALE,
         .down_global_scale = UNIT_SCALE, .input_global_scale = UNIT_SCALE, .down_input_global_scale = UNIT_SCALE)

DEFAULTS(nvfp4_quantize_args, .m = NVFP4_PLANNED_M, .output_global_scale = UNIT_SCALE)
