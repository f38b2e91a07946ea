/* What one thread starts and a tcgen05.commit tracks: tcgen05.cp, and tcgen05.mma on NVFP4. Section numbers are the PTX
 * ISA's. Descriptors agree with CUTLASS's mma_sm100_desc.hpp, and the scales' layout with its tmem_sf_frg. */
#include "instructions/matrix.h"
#include "machine/tensor_memory.h"

#include <inttypes.h>

enum { DEPTH = 64, MAX_COLUMNS = 256 };

/* 9.7.16.4.1 */
static shared_matrix read_descriptor(const warp *w, uint32_t lane, const operand *op)
{
    static const uint32_t swizzles[] = {0, 128, 64, 32};
    uint64_t descriptor = get(w, op, lane);
    if ((descriptor & 0x3FFFC000C000C000) != 1ull << 46)
        fault(w, lane, BAD_INSTRUCTION,
              "descriptor 0x%016" PRIx64
              ": bits 46 to 48 must be 1, reserved bits 0, and a base offset, an absolute stride "
              "and 32-byte atoms are not simulated",
              descriptor);
    return shared_matrix_at(descriptor, swizzles[descriptor >> 62]);
}

static uint32_t issuing_lane(const warp *w, uint32_t mask)
{
    uint32_t lane = first_lane(mask);
    if (mask != 1u << lane)
        fault(w, NO_LANE, BAD_INSTRUCTION, "one thread issues this instruction, and lanes %08x do", mask);
    if (w->tensor_work.count && w->tensor_work.items[0].lane != lane)
        fault(w, lane, HAZARD, "lane %u issued the work that is in flight, and another thread is not ordered with it",
              w->tensor_work.items[0].lane);
    return lane;
}

/* The column of an address whose lane must be 0 (9.7.16.10.5, layout D). */
static uint32_t column_of(const warp *w, uint32_t lane, const operand *op, uint32_t alignment)
{
    uint32_t address = (uint32_t)address_of(w, op, lane);
    if (address >> 16 || address % alignment)
        fault(w, lane, MISALIGNED,
              "misaligned tensor memory address 0x%x: it needs lane 0 and a multiple of %u columns", address,
              alignment);
    return address;
}

static const uint8_t *read_chunk(warp *w, const tensor_work *work, int source, uint32_t row, uint32_t chunk)
{
    return shared_access(w, work->lane, matrix_chunk(w->block, &work->sources[source], row, chunk), 16, ASYNC_READ);
}

/* 9.7.16.9.2. 32 rows go to each quarter alike. */
static void copy(warp *w, const instruction *in, uint32_t mask)
{
    uint32_t lane = issuing_lane(w, mask), first = column_of(w, lane, in->op, 4);
    tensor_work work = {in, lane, w->clock[w->id], in->mode, {in->size}, {read_descriptor(w, lane, &in->op[1])}};
    for (uint32_t chunk = 0; chunk < work.chunks; chunk++) {
        uint32_t rows[TENSOR_LANES][4] = {0};
        for (uint32_t row = 0; row < in->size; row++)
            memcpy(rows[row], read_chunk(w, &work, 0, row, chunk), 16);
        for (uint32_t i = 0; i < 4 * QUARTERS; i++) {
            uint32_t *cells =
                tensor_access(w, first + 4 * chunk + i / QUARTERS, i % QUARTERS, ALL_LANES, true, PIPELINED);
            for (uint32_t row = 0; row < LANES; row++)
                cells[row] = rows[(i % QUARTERS * LANES + row) & (in->size - 1u)][i / QUARTERS];
        }
    }
    *APPEND(w->tensor_work) = work;
}

/* 9.7.16.10.7: a row's four scales are one cell, at lane row % 32 of column row / 32, repeated in every quarter. */
static void read_scales(warp *w, uint32_t first, uint32_t rows, uint32_t *scales)
{
    for (uint32_t row = 0; row < rows; row += LANES) {
        uint32_t count = rows - row < LANES ? rows - row : LANES, column = first + row / LANES;
        for (uint32_t quarter = 0; quarter < QUARTERS; quarter++) {
            const uint32_t *cells = tensor_access(w, column, quarter, (uint32_t)low_bits(count), false, PIPELINED);
            if (quarter && memcmp(&scales[row], cells, count * sizeof *cells) != 0)
                fault(w, NO_LANE, HAZARD, "the scales in column %u differ between the quarters of tensor memory",
                      column);
            memcpy(&scales[row], cells, count * sizeof *cells);
        }
    }
}

/* Element k of a row goes to values[k * stride + row]. */
static void read_operand(warp *w, const tensor_work *work, int source, uint32_t scale_column, float *values,
                         size_t stride)
{
    uint32_t scales[MAX_COLUMNS];
    read_scales(w, scale_column, work->rows[source], scales);
    for (uint32_t row = 0; row < work->rows[source]; row++) {
        uint32_t words[DEPTH / 8];
        memcpy(words, read_chunk(w, work, source, row, 0), 16);
        memcpy(words + 4, read_chunk(w, work, source, row, 1), 16);
        for (size_t i = 0; i < COUNT(words); i++)
            unpack_fp4(words[i], scales[row] >> i / 2 * 8, &values[8 * i * stride + row], stride);
    }
}

/* 9.7.16.4.2, the table for .kind::mxf4nvf4. Returns N. */
static uint32_t read_shape(const warp *w, uint32_t lane, uint32_t descriptor)
{
    const uint32_t e2m1_by_e2m1 = 1u << 7 | 1u << 10, rows_128 = 1u << 27, free_bits = 3u << 13 | 63u << 17;
    uint32_t columns = (descriptor >> 17 & 63) * 8;
    if ((descriptor & ~free_bits) != (e2m1_by_e2m1 | rows_128) || !columns || columns > MAX_COLUMNS)
        fault(
            w, lane, BAD_INSTRUCTION,
            "instruction descriptor 0x%08x is not a dense, K-major product of e2m1 with ue4m3 scales, scale ids of 0, "
            "M = 128, K = 64 and N up to 256",
            descriptor);
    return columns;
}

/* The ISA states no alignment for the scales' columns, so only those that CUTLASS uses are accepted. */
static void multiply(warp *w, const instruction *in, uint32_t mask)
{
    uint32_t lane = issuing_lane(w, mask), descriptor = (uint32_t)get(w, &in->op[3], lane);
    uint32_t columns = read_shape(w, lane, descriptor), first = column_of(w, lane, in->op, 8);
    tensor_work work = {in,
                        lane,
                        w->clock[w->id],
                        2,
                        {TENSOR_LANES, columns},
                        {read_descriptor(w, lane, &in->op[1]), read_descriptor(w, lane, &in->op[2])}};
    float a[DEPTH * TENSOR_LANES], b[DEPTH * MAX_COLUMNS], sign = (descriptor >> 13 ^ descriptor >> 14) & 1 ? -1 : 1;
    read_operand(w, &work, 0, column_of(w, lane, &in->op[4], 4), a, TENSOR_LANES);
    read_operand(w, &work, 1, column_of(w, lane, &in->op[5], 2), b, columns);
    bool accumulate = true_lanes(w, &in->op[6]) >> lane & 1;
    for (uint32_t i = 0; i < columns * QUARTERS; i++) {
        uint32_t column = i / QUARTERS, quarter = i % QUARTERS;
        float sums[LANES] = {0};
        if (accumulate)
            memcpy(sums, tensor_access(w, first + column, quarter, ALL_LANES, false, PIPELINED), sizeof sums);
        for (size_t k = 0; k < DEPTH; k++)
            for (size_t row = 0; row < LANES; row++)
                sums[row] += a[k * TENSOR_LANES + (size_t)quarter * LANES + row] * (sign * b[k * columns + column]);
        uint32_t *cells = tensor_access(w, first + column, quarter, ALL_LANES, true, PIPELINED);
        for (size_t row = 0; row < LANES; row++)
            cells[row] = float_result(sums[row]);
    }
    *APPEND(w->tensor_work) = work;
}

static void land_commit(mbarrier *barrier, const completion *commit)
{
    warp *w = commit->issuer;
    size_t landed = 0;
    for (; w->tensor_work_landed < commit->sequence; w->tensor_work_landed++) {
        const tensor_work *work = &w->tensor_work.items[landed++];
        for (int source = 0; source < 2; source++)
            for (uint32_t i = 0; i < work->rows[source] * work->chunks; i++)
                shared_read_ends(matrix_chunk(w->block, &work->sources[source], i / work->chunks, i % work->chunks), 16,
                                 w, work->epoch, work->origin);
    }
    DROP_FIRST(w->tensor_work, landed);
    mbarrier_adjust(w, barrier, -1, 0);
}

/* 9.7.16.12.1 */
static void commit(warp *w, const instruction *in, uint32_t mask)
{
    uint32_t lane = issuing_lane(w, mask);
    mbarrier *barrier = mbarrier_find(w, lane, shared_locate(w, lane, in->space, address_of(w, in->op, lane)));
    mbarrier_defer(w, barrier,
                   (completion){.land = land_commit, .sequence = w->tensor_work_landed + w->tensor_work.count});
}

static void decode_multiply(decoder *d)
{
    instruction *in = d->in;
    need(d, "kind::mxf4nvf4 block_scale");
    need_choice(d, "scale_vec::4X block16");
    need_operands(d, 7);
    bind_address(d, &in->op[0]);
    bind(d, &in->op[1], B64);
    bind(d, &in->op[2], B64);
    bind(d, &in->op[3], B32);
    bind_address(d, &in->op[4]);
    bind_address(d, &in->op[5]);
    bind(d, &in->op[6], PRED);
    in->run = multiply;
}

void decode_tensor_work(decoder *d)
{
    instruction *in = d->in;
    int action = need_choice(d, "mma cp commit");
    need(d, "cta_group::1");
    if (action == 0) {
        decode_multiply(d);
        return;
    }
    need_operands(d, action == 1 ? 2 : 1);
    bind_address(d, in->op);
    if (action == 1) {
        int shape = need_choice(d, "32x128b 128x128b 128x256b");
        need(d, shape ? "" : "warpx4");
        in->size = shape ? TENSOR_LANES : LANES;
        in->mode = shape == 2 ? 2 : 1;
        bind(d, &in->op[1], B64);
        in->run = copy;
    } else {
        need(d, "mbarrier::arrive::one b64");
        in->space = take(d, "shared::cluster") ? SHARED_CLUSTER : GENERIC;
        in->run = commit;
    }
}
