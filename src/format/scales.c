#include "format/scales.h"

#include "base/error.h"
#include "format/numbers.h"

#include <inttypes.h>
#include <string.h>

static bool is_layout(nvfp4_scale_layout layout)
{
    return layout == NVFP4_SCALES_ROW_MAJOR || layout == NVFP4_SCALES_SWIZZLED;
}

static bool is_k(int64_t k)
{
    return k > 0 && k <= NV4_MAX_K && k % NV4_SCALE_BLOCK == 0;
}

/* Not NV4_MAX_ROWS: a stack of experts may be handled as one tall matrix. */
static int64_t most_rows(int64_t k)
{
    return NV4_MAX_OPERAND_BYTES / (k / 2);
}

nvfp4_status nv4_check_matrix(int64_t rows, int64_t k, const char *layout_name, nvfp4_scale_layout layout)
{
    if (!is_k(k))
        return nv4_refuse("k is %" PRId64 "; it must be a multiple of 16 (one scale block), from 16 to %" PRId64, k,
                          NV4_MAX_K);
    if (rows < 0 || rows > most_rows(k))
        return nv4_refuse("rows is %" PRId64 "; with k = %" PRId64 " it must be from 0 to %" PRId64, rows, k,
                          most_rows(k));
    if (!is_layout(layout))
        return nv4_refuse("%s is %d; it must be NVFP4_SCALES_ROW_MAJOR or NVFP4_SCALES_SWIZZLED", layout_name,
                          (int)layout);
    return NVFP4_OK;
}

nvfp4_status nv4_check_host_pointer(const char *name, const void *pointer)
{
    return pointer ? NVFP4_OK : nv4_refuse("%s is NULL; it must be host memory", name);
}

size_t nvfp4_scales_size(int64_t rows, int64_t k, nvfp4_scale_layout layout)
{
    if (!is_k(k) || rows < 0 || rows > most_rows(k) || !is_layout(layout))
        return 0;
    int64_t columns = k / NV4_SCALE_BLOCK;
    return (size_t)(layout == NVFP4_SCALES_SWIZZLED ? nv4_swizzled_bytes(rows, columns) : rows * columns);
}

nvfp4_status nvfp4_host_convert_scales(const void *from, nvfp4_scale_layout from_layout, int64_t rows, int64_t k,
                                       nvfp4_scale_layout to_layout, void *to)
{
    NV4_TRY(nv4_check_matrix(rows, k, "from_layout", from_layout));
    NV4_TRY(nv4_check_matrix(rows, k, "to_layout", to_layout));
    if (rows == 0)
        return NVFP4_OK;
    NV4_TRY(nv4_check_host_pointer("from", from));
    NV4_TRY(nv4_check_host_pointer("to", to));
    size_t from_size = nvfp4_scales_size(rows, k, from_layout);
    size_t to_size = nvfp4_scales_size(rows, k, to_layout);
    if ((uintptr_t)from < (uintptr_t)to + to_size && (uintptr_t)to < (uintptr_t)from + from_size)
        return nv4_refuse("from (%p, %zu bytes) overlaps to (%p, %zu bytes); they must be separate", from, from_size,
                          to, to_size);

    memset(to, 0, to_size);
    int64_t columns = k / NV4_SCALE_BLOCK;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            ((uint8_t *)to)[nv4_scale_offset(to_layout, row, column, columns, columns)] =
                ((const uint8_t *)from)[nv4_scale_offset(from_layout, row, column, columns, columns)];
    return NVFP4_OK;
}

nvfp4_status nvfp4_host_validate_scales(const void *scales, nvfp4_scale_layout layout, int64_t rows, int64_t k)
{
    NV4_TRY(nv4_check_matrix(rows, k, "layout", layout));
    if (rows == 0)
        return NVFP4_OK;
    NV4_TRY(nv4_check_host_pointer("scales", scales));

    int64_t columns = k / NV4_SCALE_BLOCK;
    int64_t nans = 0;
    int64_t negatives = 0;
    int64_t first = -1;
    unsigned first_byte = 0;
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column++) {
            unsigned byte = ((const uint8_t *)scales)[nv4_scale_offset(layout, row, column, columns, columns)];
            nans += (byte & NV4_E4M3_NAN) == NV4_E4M3_NAN;
            negatives += byte >= NV4_E4M3_SIGN;
            if (byte > NV4_E4M3_MAX && first < 0) {
                first = row * columns + column;
                first_byte = byte;
            }
        }
    }
    if (first < 0)
        return NVFP4_OK;
    return nv4_refuse("scales holds %" PRId64 " NaN and %" PRId64 " with the sign bit set; the first is 0x%02X, in row "
                      "%" PRId64 ", block %" PRId64 ". A scale must be from 0x00 to 0x7E",
                      nans, negatives, first_byte, first / columns, first % columns);
}
