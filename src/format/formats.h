/* The one table of element types. */
#ifndef NV4_FORMAT_FORMATS_H
#define NV4_FORMAT_FORMATS_H

#include <nvfp4.h>
#include <stdbool.h>

#define NV4_MAX_K (INT64_C(1) << 20)

/* Under compute=fp8, the most of K that the tensor cores add up in their short sums. */
enum { NV4_FP8_CARRY = 4096 };
#define NV4_MAX_OPERAND_BYTES (INT64_C(1) << 40)

enum { NV4_SCALE_BLOCK = 16 }; /* elements of FP4 along K that share a scale */

typedef struct nv4_format {
    const char *name; /* as in a problem's text: "fp4", "bf16" */
    nvfp4_type type;
    int bits;
    int block; /* elements that share a scale; 0 if it has no scales */
    nvfp4_type scale_type;
} nv4_format;

/* NULL for a number that is no type. */
const nv4_format *nv4_format_of(nvfp4_type type);
const char *nv4_type_name(nvfp4_type type); /* "unknown" for such a number */

static inline int nv4_type_bits(nvfp4_type type)
{
    return nv4_format_of(type)->bits;
}

#endif
