/* Each kind of fault, beside a kernel that differs only in not having it. */
#include "snippet.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

typedef struct mistake {
    const char *right, *wrong, *message;
} mistake;

#define CHECK(kernel, ...) check(kernel, (mistake[]){__VA_ARGS__}, NV4_COUNT(((mistake[]){__VA_ARGS__})))

static void check(snippet kernel, const mistake *mistakes, int count)
{
    const nv4_sim *sim = simulate("sm_90a");
    for (uint64_t seed = 0; seed < 4; seed++) {
        sim->set_seed(seed);
        uint32_t data[256] = {0};
        const char *fault = snippet_run(&kernel, data, sizeof data);
        cr_assert_str_empty(fault, "%s", fault);
        for (const mistake *m = mistakes; m < mistakes + count; m++)
            expect_fault(kernel, m->right, m->wrong, m->message, sizeof data);
    }
}

Test(faults, name_the_line_the_thread_and_the_allocation)
{
    simulate("sm_80");
    char data[256] = {0};
    const char *fault = snippet_run(
        &(snippet){.body = "mad.wide.u32 A, tid, 4, data;\nld.global.u32 a, [A+4];", .threads = 64}, data, sizeof data);
    const char *parts[] = {"out-of-bounds global read: 4 bytes",
                           "offset 256 of the nearest allocation, which has 256 bytes",
                           "PTX line 10: ld.global.u32 a, [A+4]", "block (0, 0, 0)", "lane 31 (thread 63)"};
    for (int i = 0; i < NV4_COUNT(parts); i++)
        cr_expect(strstr(fault, parts[i]), "\"%s\" is not in: %s", parts[i], fault);
}

Test(faults, refuse_instructions_of_later_architectures)
{
    const char *bodies[] = {
        "mul.bf16x2 d, a, b;",       "griddepcontrol.wait;",           "cvt.rn.f16x2.e4m3x2 d, ha;",
        "wgmma.fence.sync.aligned;", "tcgen05.wait::ld.sync.aligned;", "mov.u32 a, %cluster_ctarank;"};
    simulate("sm_80");
    for (int i = 0; i < NV4_COUNT(bodies); i++)
        cr_expect(strstr(snippet_run(&(snippet){.body = bodies[i]}, &(char){0}, 1), "needs"), "%s", bodies[i]);
}

Test(faults, in_plain_code)
{
    snippet kernel = {.body = "ld.global.v2.u32 {a, b}, [data+8]; add.u32 c, a, b; st.shared.u32 [smem+4], c;\n"
                              "ld.shared.u16 ha, [smem+6]; setp.lt.u32 p, lane, 99; @p bra.uni done; done:"};
    CHECK(kernel, {"add.u32", "sad.u32", "unknown instruction sad"}, {"add.u32", "add.cc.u32", ".cc is not simulated"},
          {"c, a, b", "c, a, B", "64 bits"}, {"c, a, b", "c, a, e", "e is not declared"},
          {"data+8", "data+4", "misaligned"}, {"data+8", "data+-8", "offset -8 of the nearest allocation"},
          {"smem+4", "smem+32768", "out-of-bounds shared"}, {"smem+6", "smem+8", "unwritten shared memory at offset 8"},
          {"lane, 99", "lane, 9", ".uni"});
}

Test(faults, between_warps)
{
    snippet kernel = {
        .body = "mad.lo.u32 a, tid, 4, smem; xor.b32 b, a, 128; st.shared.u32 [a], 0; bar.sync 0;\n"
                "st.shared.u32 [a], tid; bar.sync 1, 64; ld.shared.u32 c, [b]; bar.sync 2; st.shared.u32 [a], c;",
        .threads = 64};
    CHECK(kernel, {"bar.sync 1, 64;", "", "race"}, {"bar.sync 2;", "", "race"}, {"1, 64", "1, 96", "deadlock"},
          {"bar.sync 1", "bar.arrive 1", "race"});
}

Test(faults, between_blocks)
{
    snippet kernel = {.body = "mov.u32 a, %ctaid.x; setp.eq.u32 p, a, 0; @p st.release.gpu.global.u32 [data+64], 1;\n"
                              "spin: ld.acquire.gpu.global.u32 b, [data+64]; setp.eq.u32 q, b, 0; @q bra spin;",
                      .blocks = 2};
    CHECK(kernel, {"p, a, 0", "p, a, 1", "deadlock"});
}

Test(faults, between_kernels)
{
    snippet kernel = {.body = "ld.global.u32 a, [data+4]; griddepcontrol.wait; st.global.u32 [data], a;",
                      .overlaps = 1};
    CHECK(kernel, {"data+4", "data", "read of the previous kernel's output"},
          {"griddepcontrol.wait;", "", "write before"},
          {"wait; st.global.u32 [data], a;", "launch_dependents;", "may end before"},
          {"wait;", "wait; ld.global.nc.u32 b, [data];", "read of the previous kernel's output"});
}

/* Each launch writes the word that the launch after the next reads early. */
Test(faults, along_a_chain_of_kernels)
{
    snippet kernel = {.body = "ld.global.u32 a, [data]; griddepcontrol.wait; griddepcontrol.launch_dependents;\n"
                              "st.global.u32 [data+128], a;",
                      .overlaps = 2,
                      .advances = true};
    CHECK(kernel, {"griddepcontrol.wait; griddepcontrol.launch_dependents;",
                   "griddepcontrol.launch_dependents; griddepcontrol.wait;", "read of the previous kernel's output"});
}

Test(faults, in_a_cluster)
{
    snippet kernel = {
        .body = "mov.u32 a, %cluster_ctarank; xor.b32 a, a, 1; st.shared.u32 [smem], a;\n"
                "barrier.cluster.arrive; barrier.cluster.wait; mapa.shared::cluster.u32 b, smem, a;\n"
                "ld.shared::cluster.u32 c, [b]; barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;",
        .blocks = 4,
        .cluster = 2};
    CHECK(kernel, {"barrier.cluster.arrive; barrier.cluster.wait;", "", "unwritten"},
          {"barrier.cluster.wait.aligned;", "", "has exited"}, {"a, a, 1", "a, a, 2", "in a cluster of 2"},
          {"ld.shared::cluster", "ld.shared", "outside this block"});
}

Test(faults, in_small_copies)
{
    snippet kernel = {
        .body = "mad.lo.u32 a, tid, 16, smem; cp.async.cg.shared.global [a], [data], 16; cp.async.commit_group;\n"
                "cp.async.ca.shared.global [a+512], [data+4096], 8, 0; cp.async.commit_group;\n"
                "cp.async.wait_group 1; ld.shared.u32 b, [a];"};
    CHECK(kernel, {"wait_group 1", "wait_group 2", "in flight"}, {"b, [a]", "b, [a+512]", "in flight"},
          {"8, 0", "8, 1", "out-of-bounds"});
}

Test(faults, in_bulk_copies)
{
    snippet kernel = {.body =
                          "mbarrier.init.shared.b64 [smem], 1; mbarrier.arrive.expect_tx.shared.b64 _, [smem], 64;\n"
                          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [smem+128], [data], 64, "
                          "[smem];\n" WAIT_FOR_MBARRIER "ld.shared.u32 a, [smem+128];",
                      .threads = 1};
    CHECK(kernel, {WAIT_FOR_MBARRIER, "", "in flight"},
          {WAIT_FOR_MBARRIER "ld.shared.u32 a, [smem+128];", "", "a block exits"},
          {"[smem], 64;", "[smem], 80;", "lacks 0 of 1 arrivals and 16 bytes"}, {"[data]", "[data+8]", "misaligned"},
          {"mbarrier.init.shared.b64", "st.shared.b64", "no initialised mbarrier"});
}

/* Block 0 copies to both blocks of its cluster, and each stores a word of what it got. */
static const snippet multicast = {
    .body = "mbarrier.init.shared.b64 [smem], 1; mbarrier.arrive.expect_tx.shared.b64 _, [smem], 16;\n"
            "barrier.cluster.arrive; barrier.cluster.wait; mov.u32 a, %cluster_ctarank; setp.eq.u32 p, a, 0;\n"
            "mov.b16 ha, 3; @p cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
            "[smem+128], [data], 16, [smem], ha;\n" WAIT_FOR_MBARRIER
            "ld.shared.u32 b, [smem+132]; mad.wide.u32 A, a, 4, data; st.global.u32 [A+16], b;\n"
            "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;",
    .threads = 1,
    .blocks = 2,
    .cluster = 2};

Test(faults, in_a_multicast)
{
    CHECK(multicast, {"ha, 3", "ha, 1", "deadlock"}, {"ha, 3", "ha, 7", "in a cluster of 2"},
          {WAIT_FOR_MBARRIER, "", "in flight"}, {"barrier.cluster.arrive; barrier.cluster.wait;", "", "race"});
    uint32_t data[6] = {1, 77, 3, 4};
    cr_assert_str_empty(snippet_run(&multicast, data, sizeof data));
    cr_expect(data[4] == 77 && data[5] == 77, "the blocks got %u and %u", data[4], data[5]);
}

Test(faults, around_wgmma)
{
    snippet kernel = {
        .body =
            ".reg .f32 sum<4>; mad.lo.u32 a, tid, 4, smem; st.shared.u32 [a], 0; fence.proxy.async; bar.sync 0;\n"
            "shr.u32 b, smem, 4; cvt.u64.u32 B, b; or.b64 B, B, 0x80000; mov.b32 c, 0; wgmma.fence.sync.aligned;\n"
            "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {sum0, sum1, sum2, sum3}, {c, c, c, c}, B, 0, 1, 1, 0;\n"
            "wgmma.commit_group.sync.aligned; bar.sync 1; wgmma.wait_group.sync.aligned 0; st.global.f32 [data], sum0;",
        .threads = 128};
    CHECK(kernel, {"aligned 0", "aligned 1", "a register is touched"},
          {"bar.sync 1;", "mov.b32 c, 1;", "a register is touched"},
          {"bar.sync 1;", "bar.sync 1; st.shared.u32 [a], 1;", "offset"},
          {"fence.proxy.async;", "", "no fence.proxy.async"},
          {"wgmma.fence.sync.aligned;", "wgmma.fence.sync.aligned; mov.b32 c, 1;", "no wgmma.fence"});
}
