/* The simulator follows the PTX ISA's formulas. These tests place the data by a second source, the layouts in CUTLASS
 * 4.2's headers, each a shape and a stride. */
#include "snippet.h"

#include "base/text.h"

#include <criterion/criterion.h>
#include <string.h>

typedef struct layout {
    int shape[6], stride[6];
} layout;

static int apply(layout l, int index)
{
    int result = 0;
    for (int i = 0; i < 6 && l.shape[i]; index /= l.shape[i++])
        result += index % l.shape[i] * l.stride[i];
    return result;
}

/* Operand 0 is A, and 1 is B. Scales of 0.5 to 4 keep every sum exact. */
static uint32_t code(int operand, int row, int k)
{
    return ((uint32_t)(operand * 65536 + row * 64 + k + 1) * 2654435761u >> 9) * 40503u >> 28;
}

static uint32_t scale_step(int operand, int row, int k)
{
    return code(operand + 2, row, k / 16) % 4;
}

static uint32_t scales_of(int operand, int row)
{
    uint32_t word = 0;
    for (int i = 0; i < 4; i++)
        word |= (0x30 + 8 * scale_step(operand, row, 16 * i)) << 8 * i;
    return word;
}

static float element(int operand, int row, int k)
{
    static const float magnitudes[] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6};
    uint32_t c = code(operand, row, k);
    return (c & 8 ? -0.5f : 0.5f) * magnitudes[c & 7] * (float)(1 << scale_step(operand, row, k));
}

static float product(int m, int n)
{
    float sum = 0;
    for (int k = 0; k < 64; k++)
        sum += element(0, m, k) * element(1, n, k);
    return sum;
}

/* MMA_Traits<SM120_16x8x64_TN_VS>: from (thread, value) to an index in column-major order. */
Test(blackwell, block_scaled_mma)
{
    const layout a = {{4, 8, 8, 2, 2}, {128, 1, 16, 8, 512}}, b = {{4, 8, 8, 2}, {64, 1, 8, 256}};
    const layout a_scales = {{2, 2, 8}, {8, 0, 1}}, b_scales = {{4, 8}, {0, 1}}, c = {{4, 8, 2, 2}, {32, 1, 16, 8}};
    struct {
        uint32_t a[4], b[2], a_scales, b_scales;
        float d[4];
    } threads[32] = {0};
    for (int t = 0; t < 32; t++) {
        for (int v = 0; v < 32; v++)
            threads[t].a[v / 8] |= code(0, apply(a, t + 32 * v) % 16, apply(a, t + 32 * v) / 16) << v % 8 * 4;
        for (int v = 0; v < 16; v++)
            threads[t].b[v / 8] |= code(1, apply(b, t + 32 * v) % 8, apply(b, t + 32 * v) / 8) << v % 8 * 4;
        /* Only the threads that the instruction names hold good scales. */
        threads[t].a_scales = t % 4 >= 2 ? scales_of(0, apply(a_scales, t)) : UINT32_MAX;
        threads[t].b_scales = t % 4 == 1 ? scales_of(1, apply(b_scales, t)) : UINT32_MAX;
    }
    simulate("sm_120a");
    snippet kernel = {
        .body = ".reg .b32 r<8>; .reg .f32 f<4>; mad.wide.u32 A, tid, 48, data; mov.f32 f0, 1.0;\n"
                "ld.global.v4.b32 {r0, r1, r2, r3}, [A]; ld.global.v4.b32 {r4, r5, r6, r7}, [A+16];\n"
                "mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3\n"
                "{f0, f1, f2, f3}, {r0, r1, r2, r3}, {r4, r5}, {f0, f0, f0, f0}, r6, {0, 1}, r7, {0, 1};\n"
                "st.global.v4.f32 [A+32], {f0, f1, f2, f3};"};
    cr_assert_str_empty(snippet_run(&kernel, threads, sizeof threads));
    for (int i = 0; i < 128; i++)
        cr_assert_eq(threads[i % 32].d[i / 32], 1 + product(apply(c, i) % 16, apply(c, i) / 16), "element %d", i);
}

enum { COLUMNS = 40 };

typedef struct tiles {
    uint8_t a[128 * 64], b[128 * 32], scales[2][512];
    float d[128][8];
} tiles;

/* Copies the tiles to shared memory, multiplies them twice, and reads columns 32 to 39 of the sums. A has the 64-byte
 * swizzle, and is used from its 32nd byte on; B has none. */
static const snippet tcgen05_kernel = {
    .threads = 128,
    .body =
        ".reg .b32 base, r<8>; .reg .pred first, leader; setp.lt.u32 first, tid, 32; setp.eq.u32 leader, tid, 0;\n"
        "@first tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [smem+8], 64;\n"
        "@leader mbarrier.init.shared.b64 [smem], 1; shl.b32 a, tid, 2;\n"
        "fill: cvt.u64.u32 A, a; add.u64 A, A, data; ld.global.u32 b, [A]; add.u32 c, a, smem;\n"
        "st.shared.u32 [c+1024], b; add.u32 a, a, 512; setp.lt.u32 p, a, 13312; @p bra fill;\n"
        "fence.proxy.async; bar.sync 0; ld.shared.u32 base, [smem+8]; @!leader bra issued;\n"
        "shr.u32 a, smem, 4; cvt.u64.u32 D, a; add.u64 A, D, 0x400800000340; add.u64 B, A, 32;\n"
        "tcgen05.cp.cta_group::1.32x128b.warpx4 [base+48], A; tcgen05.cp.cta_group::1.32x128b.warpx4 [base+52], B;\n"
        "add.u64 A, D, 0x8000402000010042; add.u64 B, D, 0x401000080240; mov.u32 c, 0x080A0480; mov.pred p, 0;\n"
        "twice: tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale.scale_vec::4X [base], A, B, c, [base+48], "
        "[base+52], p;\n"
        "not.pred p, p; @p bra twice;\n"
        "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [smem];\n"
        "issued: " WAIT_FOR_MBARRIER
        "tcgen05.fence::after_thread_sync; and.b32 a, tid, 96; mad.lo.u32 a, a, 65536, base;\n"
        "tcgen05.ld.sync.aligned.32x32b.x8.b32 {r0, r1, r2, r3, r4, r5, r6, r7}, [a+32]; "
        "tcgen05.wait::ld.sync.aligned;\n"
        "mad.wide.u32 A, tid, 32, data; st.global.v4.b32 [A+13312], {r0, r1, r2, r3}; st.global.v4.b32 [A+13328], {r4, "
        "r5, r6, r7};\n"
        "tcgen05.fence::before_thread_sync; bar.sync 1; @first tcgen05.dealloc.cta_group::1.sync.aligned.b32 base, "
        "64;"};

Test(blackwell, tcgen05_product)
{
    /* In bytes, from (row, byte of K): Layout_K_SW64_Atom before its Swizzle<2,4,3>, Layout_K_INTER_Atom, and the
     * scale atom of Sm1xxBlockScaledBasicChunk. */
    const layout a = {{128, 64}, {64, 1}}, b = {{8, 16, 16, 2}, {16, 256, 1, 128}}, scales = {{32, 4}, {16, 4}};
    static tiles t;
    for (int row = 0; row < 128; row++) {
        for (int k = 0; k < 64; k++) {
            int at = apply(a, row + 128 * (32 + k / 2));
            t.a[at ^ (at & 3 << 7) >> 3] |= (uint8_t)(code(0, row, k) << k % 2 * 4);
            t.b[apply(b, row + 128 * (k / 2))] |= (uint8_t)(code(1, row, k) << k % 2 * 4);
        }
        for (int operand = 0; operand < 2; operand++)
            memcpy(&t.scales[operand][apply(scales, row)], &(uint32_t){scales_of(operand, row)}, 4);
    }
    simulate("sm_100a");
    const char *fault = snippet_run(&tcgen05_kernel, &t, sizeof t);
    cr_assert_str_empty(fault, "%s", fault);
    for (int m = 0; m < 128; m++)
        for (int n = 32; n < COLUMNS; n++)
            cr_assert_eq(t.d[m][n - 32], 2 * product(m, n), "element (%d, %d)", m, n);
}

Test(blackwell, tcgen05_faults)
{
    static const char *const mistakes[][3] = {
        {WAIT_FOR_MBARRIER, "bar.sync 2;", "a wait for its tcgen05.commit is missing"},
        {"tcgen05.fence::after_thread_sync;", "", "after_thread_sync is missing"},
        {"tcgen05.fence::before_thread_sync;", "", "before_thread_sync is missing"},
        {"tcgen05.wait::ld.sync.aligned;", "", "wait::ld is missing"},
        {"@first tcgen05.dealloc.cta_group::1.sync.aligned.b32 base, 64;", "", "still allocated"},
        {"ld.shared.u32 base, [smem+8]", "mov.u32 base, 0", "not allocated"},
        {"a, tid, 96", "a, tid, 32", "this warp has"},
        {"[a+32]", "[a+40]", "unwritten tensor memory"},
        {"mov.pred p, 0", "mov.pred p, 1", "unwritten tensor memory"},
        {"0x401000080240", "0x001000080240", "bits 46 to 48"},
        {"0x080A0480", "0x088A0480", "instruction descriptor"},
        {"@!leader bra", "@!first bra", "one thread"},
        {"not.pred p, p;", "not.pred p, p; st.shared.u32 [smem+9216], 0;", "may still read"},
    };
    simulate("sm_100a");
    for (int i = 0; i < NV4_COUNT(mistakes); i++)
        expect_fault(tcgen05_kernel, mistakes[i][0], mistakes[i][1], mistakes[i][2], sizeof(tiles));
}

/* Copy_Traits<SM100_TMEM_LOAD_*>: from (thread, register) to a word of 16 lanes, each `width` words long. */
Test(blackwell, tcgen05_load_shapes)
{
    static const struct {
        const char *shape, *registers;
        int count, width;
        layout words;
    } shapes[] = {
        {"16x64b.x1", "r0", 1, 2, {{2, 2, 8}, {16, 1, 2}}},
        {"16x128b.x1", "r0, r1", 2, 4, {{4, 8, 2}, {1, 4, 32}}},
        {"16x256b.x2", "r0, r1, r2, r3, r4, r5, r6, r7", 8, 16, {{4, 8, 2, 2, 2}, {2, 16, 1, 128, 8}}},
    };
    simulate("sm_100a");
    for (int s = 0; s < NV4_COUNT(shapes); s++) {
        nv4_text body = {0};
        nv4_text_printf(&body, ".reg .b32 r<8>; tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [smem], 32; "
                               "ld.shared.u32 a, [smem];\n");
        for (int column = 0; column < 16; column++)
            nv4_text_printf(&body, "mad.lo.u32 b, lane, 100, %d; tcgen05.st.sync.aligned.32x32b.x1.b32 [a+%d], {b};\n",
                            column, column);
        nv4_text_printf(&body,
                        "tcgen05.wait::st.sync.aligned; tcgen05.ld.sync.aligned.%s.b32 {%s}, [a+0x100000]; "
                        "tcgen05.wait::ld.sync.aligned;\n"
                        "mad.wide.u32 A, tid, 32, data; st.global.v8.b32 [A], {r0, r1, r2, r3, r4, r5, r6, r7};\n"
                        "tcgen05.dealloc.cta_group::1.sync.aligned.b32 a, 32;",
                        shapes[s].shape, shapes[s].registers);
        int held[32][8] = {0};
        cr_assert_str_empty(snippet_run(&(snippet){.body = body.data}, held, sizeof held));
        for (int i = 0; i < 32 * shapes[s].count; i++) {
            int word = apply(shapes[s].words, i), width = shapes[s].width;
            cr_assert_eq(held[i % 32][i / 32], (16 + word / width) * 100 + word % width, "%s, element %d",
                         shapes[s].shape, i);
        }
        nv4_text_free(&body);
    }
}
