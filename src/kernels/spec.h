/* Shorthands for writing families. */
#ifndef NV4_KERNELS_SPEC_H
#define NV4_KERNELS_SPEC_H

#include "base/arith.h"
#include "kernels/family.h"

#include <stddef.h>

enum { NV4_WARP = 32, NV4_SM_REGISTERS = 65536, NV4_MAX_THREAD_REGISTERS = 255 };
enum {
    NV4_HALF_BYTES = 2,
    NV4_DECODE_EXPONENT = 7, /* templates/lib/decode.ptx leaves an operand this many powers of two too small */
    NV4_SM_QUARTERS = 4,     /* each has its own registers, and takes every fourth warp */
};

#define NV4_KNOB(knob_name, ...)                                                                       \
    {                                                                                                  \
        knob_name, (const int[]){__VA_ARGS__}, (int)(sizeof((const int[]){__VA_ARGS__}) / sizeof(int)) \
    }

/* Kernels are launched in the order in which they are added. One too many fails when it is rendered. */
nv4_kernel_spec *nv4_add_kernel(nv4_recipe *recipe, const char *name, const char *template_path);

/* Decides which of a recipe's kernels overlap, with each other and with the stream's other work, and tells
 * their templates. docs/kernels.md has the rules that those must keep. */
void nv4_order_kernels(nv4_recipe *recipe);

/* Returns the offset of that many bytes of the workspace, after the counters and all earlier ones. */
size_t nv4_reserve(nv4_recipe *recipe, int64_t bytes);
/* The same, for a matrix that one step leaves for the next. It ignores one that is the caller's. */
void nv4_reserve_matrix(nv4_recipe *recipe, const nv4_matrix *matrix);

/* The sizes and strides of a stack of weights, under the names that every template has for them. */
void nv4_describe_weights(nv4_values *values, const nv4_matrix *weights);

/* The needs for registers are measured there. Other targets' code takes more. */
static inline bool nv4_is_hopper(const nv4_target *target)
{
    return target->arch == 90 && target->features == 90;
}

/* What every row of every batch is aligned to. */
static inline int nv4_row_alignment(int pointer_alignment, nv4_strides strides)
{
    return nv4_alignment_after(nv4_alignment_after(pointer_alignment, strides.row), strides.batch);
}

static inline int nv4_array_alignment(const nv4_array *array)
{
    return nv4_row_alignment(array->alignment, array->strides);
}

/* As it is multiplied. */
static inline bool nv4_has_fp4_input(const nv4_step *step)
{
    return step->input.format->type == NVFP4_TYPE_FP4 || step->quantizes_input;
}

static inline bool nv4_has_fp4_output(const nv4_step *step)
{
    return step->output.format->type == NVFP4_TYPE_FP4;
}

/* The type that the tensor cores multiply in, for an input of this format. */
static inline const char *nv4_math_name(const nv4_format *input)
{
    return input->type == NVFP4_TYPE_BF16                                    ? "bf16"
           : input->type == NVFP4_TYPE_FP16 || input->type == NVFP4_TYPE_FP4 ? "f16"
                                                                             : input->name;
}

/* The `check` of a family whose knobs have no rules. */
static inline const char *nv4_allow_every_variant(const nvfp4_problem *problem, const nv4_target *target,
                                                  const int *knobs)
{
    (void)problem, (void)target, (void)knobs;
    return NULL;
}

#endif
