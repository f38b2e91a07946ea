/* Shorthands for writing families. */
#ifndef NV4_KERNELS_SPEC_H
#define NV4_KERNELS_SPEC_H

#include "base/arith.h"
#include "kernels/family.h"

#include <stddef.h>

enum { NV4_WARP = 32, NV4_SM_REGISTERS = 65536, NV4_MAX_THREAD_REGISTERS = 255 };
enum { NV4_HALF_BYTES = 2 };

#define NV4_KNOB(knob_name, ...)                                                                       \
    {                                                                                                  \
        knob_name, (const int[]){__VA_ARGS__}, (int)(sizeof((const int[]){__VA_ARGS__}) / sizeof(int)) \
    }

/* Tells the template where a parameter is, as at_<field>. */
#define NV4_SET_OFFSET(values, type, field) nv4_set_number(values, "at_" #field, offsetof(type, field))

static inline nv4_kernel_spec *nv4_add_kernel(nv4_recipe *recipe, const char *name, const char *template_path)
{
    nv4_kernel_spec *kernel = &recipe->kernels[recipe->kernel_count++];
    kernel->name = name;
    kernel->template_path = template_path;
    return kernel;
}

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

#endif
