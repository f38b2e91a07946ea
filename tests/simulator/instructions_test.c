/* Results worked out from the PTX ISA. They run on a real GPU where there is one, which checks the table itself. */
#include "snippet.h"

#include "base/text.h"

#include <criterion/criterion.h>
#include <inttypes.h>

/* The inputs are in a, b and c of every width. The result is d of any width, or p, as lane 5 sees it. */
typedef struct example {
    const char *ptx;
    uint64_t inputs[3], expected;
} example;

#define ONES UINT64_MAX
#define F32_ONE 0x3F800000
#define F32_NAN 0x7FFFFFFF

static void check(const example *examples, int count, int lowest_arch)
{
    if (snippet_device()->target.arch < lowest_arch)
        cr_skip_test("the GPU lacks these instructions");
    uint64_t data[64][4];
    nv4_text body = {0};
    cr_assert_leq(count, NV4_COUNT(data));
    for (int i = 0; i < count; i++) {
        for (int j = 0; j < 3; j++) {
            data[i][j] = examples[i].inputs[j];
            nv4_text_printf(&body, "ld.global.b64 %c, [data+%d]; cvt.u32.u64 %c, %c; cvt.u16.u64 h%c, %c;\n", 'A' + j,
                            32 * i + 8 * j, 'a' + j, 'A' + j, 'a' + j, 'A' + j);
        }
        data[i][3] = ~examples[i].expected;
        nv4_text_printf(&body,
                        "mov.b64 D, 0; mov.b32 d, 0; mov.b16 hd, 0; mov.pred p, 0;\n{ %s; }\n"
                        "cvt.u32.u16 a, hd; or.b32 d, d, a; @p or.b32 d, d, 1; cvt.u64.u32 A, d; or.b64 D, D, A;\n"
                        "setp.eq.u32 q, lane, 5; @q st.global.b64 [data+%d], D; bar.warp.sync -1;\n",
                        examples[i].ptx, 32 * i + 24);
    }
    cr_assert_str_empty(snippet_run(&(snippet){.body = body.data}, data, (size_t)count * sizeof data[0]));
    for (int i = 0; i < count; i++)
        cr_expect_eq(data[i][3], examples[i].expected, "%s gave 0x%" PRIx64 ", not 0x%" PRIx64, examples[i].ptx,
                     data[i][3], examples[i].expected);
    nv4_text_free(&body);
}

Test(instructions, integers)
{
    static const example examples[] = {
        {"add.u16 hd, ha, hb", {0xFFFF, 2}, 1},
        {"sub.u64 D, A, B", {1ull << 32, 1}, 0xFFFFFFFF},
        {"mad.lo.u16 hd, ha, hb, hc", {0xFFFF, 0xFFFF, 3}, 4},
        {"mul.hi.u32 d, a, b", {ONES, ONES}, 0xFFFFFFFE},
        {"mul.hi.s32 d, a, b", {ONES, 5}, 0xFFFFFFFF},
        {"mul.hi.u64 D, A, B", {ONES, 16}, 15},
        {"mad.wide.s32 D, a, b, C", {0xFFFFFFFE, 3, 1}, ONES - 4},
        {"mul.wide.u32 D, a, b", {0x80000000, 6}, 3ull << 32},
        {"div.s32 d, a, b", {ONES - 6, 2}, 0xFFFFFFFD},
        {"rem.s32 d, a, b", {ONES - 6, 2}, 0xFFFFFFFF},
        {"div.u64 D, A, B", {ONES, 1ull << 60}, 15},
        {"min.s32 d, a, b", {ONES, 1}, 0xFFFFFFFF},
        {"min.u32 d, a, b", {ONES, 1}, 1},
        {"abs.s32 d, a", {ONES - 8}, 9},
        {"shl.b32 d, a, b", {1, 32}, 0},
        {"shr.s32 d, a, b", {0x80000000, 99}, 0xFFFFFFFF},
        {"shr.u64 D, A, b", {ONES, 60}, 15},
        {"shf.r.wrap.b32 d, a, b, c", {0x11223344, 0x55667788, 40}, 0x88112233},
        {"shf.l.clamp.b32 d, a, b, c", {0x11223344, 0x55667788, 40}, 0x11223344},
        {"bfe.u32 d, a, b, c", {0xABCD1234, 28, 8}, 0xA},
        {"bfe.s32 d, a, b, c", {0x00000F00, 8, 4}, 0xFFFFFFFF},
        {"bfi.b32 d, a, b, 8, 4", {0xFF, 0x1234}, 0x1F34},
        {"popc.b64 d, A", {ONES - 1}, 63},
        {"clz.b32 d, a", {0}, 32},
        {"bfind.u32 d, a", {0x500}, 10},
        {"brev.b32 d, a", {6}, 0x60000000},
        {"prmt.b32 d, a, b, c", {0x44338211, 0x78776655, 0x9F41}, 0xFF005582},
        {"lop3.b32 d, a, b, c, 0xE8", {0xF0, 0xCC, 0xAA}, 0xE8},
        {"dp4a.u32.s32 d, a, b, c", {0x01FF0203, 0x02FF0101, 1000}, 752},
        {"setp.lt.s32 p, a, b", {ONES, 0}, 1},
        {"setp.lo.u32 p, a, b", {ONES, 0}, 0},
        {"setp.eq.u32 q, a, a; setp.eq.and.u32 p, a, b, !q", {3, 3}, 0},
        {"setp.gt.u64 q|p, A, B; selp.b32 d, 4, 8, q", {1, 1ull << 32}, 9},
        {"mov.b32 {_, hd}, a", {0x12345678}, 0x1234},
        {"mov.b64 D, {b, a}", {1, 2}, 0x100000002},
        {"cvt.s32.s8 d, a", {0x180}, 0xFFFFFF80},
        {"cvt.sat.u8.s32 d, a", {300}, 255},
        {"st.shared.b32 [smem], a; ld.shared.s8 d, [smem+1]", {0x8100}, 0xFFFFFF81},
    };
    check(examples, NV4_COUNT(examples), 80);
}

Test(instructions, floats)
{
    static const example examples[] = {
        {"fma.rn.f32 d, a, a, c", {0x3F800001, 0, 0xBF800002}, 0x28800000},
        {"mul.f32 d, a, b", {0x7F800000, 0}, F32_NAN},
        {"mul.f32 d, a, 0f3F000000", {0x00800000}, 0x00400000},
        {"mul.ftz.f32 d, a, 0.5", {0x00800000}, 0},
        {"div.rn.f32 d, a, b", {F32_ONE, 0x40400000}, 0x3EAAAAAB},
        {"ex2.approx.f32 d, a", {0x40400000}, 0x41000000},
        {"max.f32 d, a, b", {F32_NAN, F32_ONE}, F32_ONE},
        {"max.NaN.f32 d, a, b", {0x7FC00000, F32_ONE}, F32_NAN},
        {"min.f32 d, a, b", {0, 0x80000000}, 0x80000000},
        {"setp.ne.f32 p, a, b", {F32_NAN, 0}, 0},
        {"setp.neu.f32 p, a, b", {F32_NAN, 0}, 1},
        {"add.f64 D, A, A", {0x3FF0000000000000}, 0x4000000000000000},
        {"mul.f16x2 d, a, b", {0x82000001, 0x58007800}, 0x9C001800},
        {"mul.f16x2 d, a, b", {0x7BFF0003, 0x40003800}, 0x7C000002},
        {"abs.f16x2 d, a", {0xBC008001}, 0x3C000001},
        {"fma.rn.bf16x2 d, a, b, c", {0x00403F80, 0x7F004000, 0x80003F80}, 0x3F804040},
        {"cvt.rn.f16x2.f32 d, a, b", {0x477FF000, 0x33000001}, 0x7C000001},
        {"cvt.rn.bf16x2.f32 d, a, b", {0x3F808000, 0x3F818000}, 0x3F803F82},
        {"cvt.rz.f16.f32 hd, a", {0x7F000000}, 0x7BFF},
        {"cvt.rm.f32.f64 d, A", {0xBFF0000000000001}, 0xBF800001},
        {"cvt.f32.f16 d, ha", {0x8001}, 0xB3800000},
        {"cvt.rni.s32.f32 d, a", {0x40200000}, 2},
        {"cvt.rzi.u32.f32 d, a", {0xC0200000}, 0},
        {"cvt.rn.f32.u64 d, A", {0x8000008000000001}, 0x5F000001},
    };
    check(examples, NV4_COUNT(examples), 80);
}

Test(instructions, lanes_and_control_flow)
{
    static const example examples[] = {
        {"shfl.sync.bfly.b32 d, lane, 3, 31, -1", {0}, 6},
        {"shfl.sync.idx.b32 d, lane, 2, 0x1C1F, -1", {0}, 6},
        {"shfl.sync.up.b32 b|q, lane, 6, 0, -1; selp.b32 d, 99, b, q", {0}, 5},
        {"shfl.sync.down.b32 d, lane, 26, 31, -1", {0}, 31},
        {"setp.lt.u32 q, lane, 4; vote.sync.ballot.b32 d, !q, -1", {0}, 0xFFFFFFF0},
        {"shr.u32 b, lane, 2; match.any.sync.b32 d, b, -1", {0}, 0xF0},
        {"redux.sync.add.u32 d, lane, -1", {0}, 496},
        {"sub.s32 b, lane, 9; redux.sync.min.s32 d, b, -1", {0}, 0xFFFFFFF7},
        {"setp.lt.u32 q, lane, 7; bar.red.popc.u32 d, 1, q", {0}, 7},
        {"st.shared.u32 [smem], 0; bar.warp.sync -1; red.shared.add.u32 [smem], lane; bar.warp.sync -1; ld.shared.u32 "
         "d, [smem]",
         {0},
         496},
        {"mov.u32 b, 0; loop: add.u32 b, b, 1; setp.le.u32 q, b, lane; @q bra loop; redux.sync.add.u32 d, b, -1",
         {0},
         528},
        {"and.b32 b, lane, 1; table: .branchtargets even, odd; brx.idx b, table; even: add.u32 d, d, 16; odd: add.u32 "
         "d, d, 2",
         {0},
         2},
        {"mov.u32 d, 3; { .reg .b32 d, x_<2>; mov.u32 d, 4; mov.u32 x_1, d; mov.u32 b, x_1; } add.u32 d, d, b", {0}, 7},
    };
    check(examples, NV4_COUNT(examples), 80);
}

Test(instructions, fp8_conversions)
{
    static const example examples[] = {
        {"cvt.rn.f16x2.e4m3x2 d, ha", {0x7E01}, 0x5F001800},
        {"cvt.rn.f16x2.e4m3x2 d, ha", {0x7FB8}, 0x7FFFBC00},
        {"cvt.rn.satfinite.e4m3x2.f32 hd, a, b", {0x447A0000, 0x3F880000}, 0x7E38},
    };
    check(examples, NV4_COUNT(examples), 89);
}

Test(instructions, fp4_conversions)
{
    static const example examples[] = {
        {".reg .b8 x<4>; mov.b32 {x0, x1, x2, x3}, a; cvt.rn.f16x2.e2m1x2 d, x1", {0xF100}, 0xC6003800},
        {".reg .b8 x; cvt.rn.satfinite.e2m1x2.f32 x, a, b; cvt.u32.u8 d, x", {0x42000000, 0xC0200000}, 0x7C},
    };
    simulate("sm_120a");
    check(examples, NV4_COUNT(examples), 100);
}
