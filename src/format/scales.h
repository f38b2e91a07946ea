/* Where a block's scale lies, in either layout. */
#ifndef NV4_FORMAT_SCALES_H
#define NV4_FORMAT_SCALES_H

#include "base/arith.h"
#include "format/formats.h"

enum { NV4_SWIZZLE_ROWS = 128, NV4_SWIZZLE_COLUMNS = 4 };

/* `columns` is K / 16. */
static inline int64_t nv4_swizzled_bytes(int64_t rows, int64_t columns)
{
    return nv4_round_up(rows, NV4_SWIZZLE_ROWS) * nv4_round_up(columns, NV4_SWIZZLE_COLUMNS);
}

static inline int64_t nv4_swizzled_offset(int64_t row, int64_t column, int64_t columns)
{
    int64_t tile = row / NV4_SWIZZLE_ROWS * nv4_ceil_div(columns, NV4_SWIZZLE_COLUMNS) + column / NV4_SWIZZLE_COLUMNS;
    return tile * 512 + row % 32 * 16 + row % NV4_SWIZZLE_ROWS / 32 * 4 + column % NV4_SWIZZLE_COLUMNS;
}

/* Swizzled scales have no row stride, and row-major ones need no column count. */
static inline int64_t nv4_scale_offset(nvfp4_scale_layout layout, int64_t row, int64_t column, int64_t columns,
                                       int64_t row_stride)
{
    return layout == NVFP4_SCALES_SWIZZLED ? nv4_swizzled_offset(row, column, columns) : row * row_stride + column;
}

/* Checks the arguments that describe one matrix to the nvfp4_host_* functions. */
nvfp4_status nv4_check_matrix(int64_t rows, int64_t k, const char *layout_name, nvfp4_scale_layout layout);
nvfp4_status nv4_check_host_pointer(const char *name, const void *pointer);

#endif
