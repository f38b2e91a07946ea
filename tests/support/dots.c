#include "support/dots.h"

#include "format/numbers.h"
#include "support/host.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A panel of weights is stored with K outermost, so that vectors run across rows and every sum keeps
 * its order, whatever the vector width. */
enum { LANES = 4, PANEL_VECTORS = 4, PANEL_ROWS = LANES * PANEL_VECTORS, PANEL_DEPTH = 128 };

typedef double vector __attribute__((vector_size(LANES * sizeof(double))));
typedef int64_t vector_bits __attribute__((vector_size(LANES * sizeof(double))));

typedef struct decoder {
    double codes[16], scales[256];
} decoder;

static const uint8_t *batch_in(const nv4_call *call, const nv4_matrix *matrix, const nv4_array *array, int64_t batch)
{
    if (!array->name)
        return NULL;
    return (const uint8_t *)nv4_pointer_in(call, array->name) +
           batch * nv4_strides_for(matrix, array, call->tokens).batch;
}

nv4_row_range nv4_rows_in(const nv4_call *call, const nv4_matrix *matrix, int64_t batch, int64_t first, int64_t count)
{
    return (nv4_row_range){matrix, batch_in(call, matrix, &matrix->values, batch),
                           batch_in(call, matrix, &matrix->scales, batch), first, count};
}

/* It counts the stored rows, where a kernel adds the lowering's offsets, so that each checks the other. */
static double decode(const decoder *tables, const nv4_row_range *rows, int64_t row, int64_t first_k, int64_t depth,
                     double *out, int64_t out_step)
{
    const nv4_matrix *matrix = rows->matrix;
    row = (rows->first + row) * matrix->row_step + (matrix->values.offset != 0);
    const uint8_t *values = rows->values + row * (matrix->values.strides.row / matrix->row_step);
    if (!matrix->format->block) {
        for (int64_t i = 0; i < depth; i++)
            out[i * out_step] = nv4_float_load(values, matrix->format->type, first_k + i);
        return 0;
    }
    double largest_scale = 0;
    for (int64_t k = first_k; k < first_k + depth; k += NV4_SCALE_BLOCK) {
        int64_t at = nv4_scale_offset(matrix->scale_layout, row, k / NV4_SCALE_BLOCK, matrix->columns / NV4_SCALE_BLOCK,
                                      matrix->scales.strides.row / matrix->row_step);
        double scale = tables->scales[rows->scales[at]];
        largest_scale = isnan(scale) ? INFINITY : scale > largest_scale ? scale : largest_scale;
        for (int i = 0; i < NV4_SCALE_BLOCK / 2; i++, out += 2 * out_step) {
            uint8_t pair = values[k / 2 + i];
            out[0] = tables->codes[pair & 15] * scale;
            out[out_step] = tables->codes[pair >> 4] * scale;
        }
    }
    return largest_scale;
}

static decoder make_decoder(void)
{
    decoder tables;
    for (int code = 0; code < NV4_COUNT(tables.codes); code++)
        tables.codes[code] = nv4_e2m1_decode((unsigned)code);
    for (int byte = 0; byte < NV4_COUNT(tables.scales); byte++)
        tables.scales[byte] = nv4_e4m3_decode((uint8_t)byte);
    return tables;
}

double nv4_decode_row(const nv4_row_range *rows, int64_t row, int64_t k, double *out)
{
    decoder tables = make_decoder();
    return decode(&tables, rows, row, 0, k, out, 1);
}

__attribute__((always_inline)) static inline void add_panel_inline(const double *input, const double *panel,
                                                                   int64_t depth, nv4_dot *dots, int64_t rows)
{
    vector sums[PANEL_VECTORS] = {{0}};
    vector magnitudes[PANEL_VECTORS] = {{0}};
    for (int64_t k = 0; k < depth; k++) {
#pragma GCC unroll 4
        for (int64_t v = 0; v < PANEL_VECTORS; v++) {
            vector products;
            memcpy(&products, panel + k * PANEL_ROWS + v * LANES, sizeof products);
            products *= input[k];
            sums[v] += products;
            magnitudes[v] += (vector)((vector_bits)products & INT64_MAX);
        }
    }
    for (int64_t row = 0; row < rows; row++) {
        dots[row].sum += sums[row / LANES][row % LANES];
        dots[row].magnitude += magnitudes[row / LANES][row % LANES];
    }
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static void add_panel_avx2(const double *input, const double *panel, int64_t depth,
                                                           nv4_dot *dots, int64_t rows)
{
    add_panel_inline(input, panel, depth, dots, rows);
}
#endif

static void add_panel(const double *input, const double *panel, int64_t depth, nv4_dot *dots, int64_t rows)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        add_panel_avx2(input, panel, depth, dots, rows);
        return;
    }
#endif
    add_panel_inline(input, panel, depth, dots, rows);
}

void nv4_dot_rows(const nv4_row_range *input, const nv4_row_range *weights, nv4_dot *dots)
{
    double *panel = nv4_test_calloc((size_t)(PANEL_ROWS + input->count) * PANEL_DEPTH, sizeof *panel);
    double *inputs = panel + (ptrdiff_t)PANEL_ROWS * PANEL_DEPTH;
    decoder tables = make_decoder();

    memset(dots, 0, (size_t)(input->count * weights->count) * sizeof *dots);
    for (int64_t k = 0; k < weights->matrix->columns; k += PANEL_DEPTH) {
        int64_t depth = nv4_min(PANEL_DEPTH, weights->matrix->columns - k);
        for (int64_t token = 0; token < input->count; token++)
            decode(&tables, input, token, k, depth, inputs + token * PANEL_DEPTH, 1);
        for (int64_t first = 0; first < weights->count; first += PANEL_ROWS) {
            int64_t rows = nv4_min(PANEL_ROWS, weights->count - first);
            for (int64_t row = 0; row < rows; row++)
                decode(&tables, weights, first + row, k, depth, panel + row, PANEL_ROWS);
            for (int64_t token = 0; token < input->count; token++)
                add_panel(inputs + token * PANEL_DEPTH, panel, depth, dots + token * weights->count + first, rows);
        }
    }
    free(panel);
}
