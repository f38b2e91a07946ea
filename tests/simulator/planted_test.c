/* Plants one fault at a time in the library's own kernels, and expects the kernel tests' harness to catch it. */
#include "snippet.h"

#include "support/harness.h"

#include <criterion/criterion.h>
#include <string.h>

typedef struct plant {
    const char *problem, *pin;
    const char *right, *wrong; /* "//" takes out the rest of the line */
    const char *symptom;
    int modules;
} plant;

static char *rewrite(const char *ptx, void *user)
{
    plant *p = user;
    char *changed = replace_all(ptx, p->right, p->wrong);
    p->modules += changed != NULL;
    return changed;
}

/* Each run has a context of its own, so that it loads its modules afresh. */
static nv4_outcome run(const plant *p)
{
    nvfp4_context_options options;
    nvfp4_context_options_init(&options);
    options.cache_dir = "";
    nv4_case test = {.device = snippet_device(),
                     .problem = p->problem,
                     .pin = p->pin,
                     .data.pattern = NV4_PATTERN_SIGNED,
                     .once = true};
    cr_assert_eq(nvfp4_context_create(&options, &test.context), NVFP4_OK, "%s", nvfp4_last_error());
    nv4_outcome outcome = nv4_case_run(&test);
    nvfp4_context_destroy(test.context);
    return outcome;
}

static void expect_caught(const char *device, plant p)
{
    const nv4_sim *sim = simulate(device);
    nv4_outcome sound = run(&p);
    cr_assert(sound.passed, "%s", sound.report.data);
    sim->set_rewrite(rewrite, &p);
    nv4_outcome faulty = run(&p);
    cr_assert_gt(p.modules, 0, "no kernel holds \"%s\" any more", p.right);
    cr_assert_not(faulty.passed, "the fault was not caught");
    cr_expect(strstr(faulty.report.data, p.symptom), "expected \"%s\" in: %s", p.symptom, faulty.report.data);
    nv4_text_free(&sound.report);
    nv4_text_free(&faulty.report);
}

#define PLANT_ON(device, name, ...)                     \
    Test(planted, name)                                 \
    {                                                   \
        expect_caught(device, (plant){__VA_ARGS__, 0}); \
    }
#define PLANT(...) PLANT_ON("sm_90a", __VA_ARGS__)

#define GEMM "gemm:m=24,n=100,k=2048,input=fp16"
#define WRONG_SUM "elements are wrong"

PLANT(wrong_swizzle_of_weights, GEMM, "family=tiled", "xor.b32 placed,", "or.b32 placed,", WRONG_SUM)
PLANT(wrong_swizzle_in_a_descriptor, GEMM, "family=wgmma", "descriptor_top, 1073741888", "descriptor_top, 2147483712",
      WRONG_SUM)
PLANT(dropped_block_barrier, "gemv:m=9,k=4096", "family=gemv,threads_per_row=128", "bar.sync", "//", "shared memory")
PLANT(dropped_barrier_after_init, GEMM, "family=few-token", "barrier.sync 0", "mov.u32 ring_phase, 0", "shared memory")
PLANT(dropped_mbarrier_wait, GEMM, "family=tiled", "@!ready bra", "//", "shared")
PLANT(dropped_arrival, "gemm:m=24,n=100,k=8192,input=fp16", "family=tiled", "mbarrier.arrive.shared.b64 _,",
      "mov.u32 ring_phase, ring_phase; //", "deadlock")
PLANT(dropped_wgmma_wait, GEMM, "family=wgmma", "wgmma.wait_group.sync.aligned 1", "//", "a wait is missing")
PLANT(dropped_cluster_barrier, GEMM, "family=wgmma,split=2", "barrier.cluster.", "//", "shared")
PLANT(multicast_to_one_block, GEMM, "family=wgmma,team=2", ", whole_team;", ", 1;", "deadlock")
PLANT(dropped_grid_dependency, "gemm:m=24,n=100,k=512", "family=wgmma", "griddepcontrol.wait", "//",
      "griddepcontrol.wait")
#define EARLY ",bias=1,constant_weights=1"
#define EARLY_READ "read of the previous kernel's output"

PLANT(early_input, "gemm:m=1,n=9,k=512" EARLY, "family=gemv", "griddepcontrol.wait", "//", EARLY_READ)
PLANT(early_ids, "moe:tokens=1,hidden=64,inter=32,experts=4,topk=2" EARLY, "family=one-token",
      "griddepcontrol.wait;                        // the ids", "//", EARLY_READ)
PLANT(early_bias, GEMM EARLY, "family=few-token", "griddepcontrol.wait;                        // only", "//",
      EARLY_READ)
PLANT(read_only_input, "gemm:m=1,n=9,k=512,input=fp16" EARLY, "family=one-token", "ld.global.v4", "ld.global.nc.v4",
      EARLY_READ)
PLANT(missing_guard_on_copies, GEMM, "family=tiled", ", outside;", ";", "out-of-bounds global read")
PLANT(missing_guard_on_stores, "gemv:m=9,k=512", "family=gemv,tile=8,threads_per_row=16", "@writes st.global",
      "st.global", "outside the output")

#define FP4 "gemm:m=40,n=1700,k=1056"
#define TCGEN05 "family=tcgen05,tokens=32,stages=3,split=1"

PLANT_ON("sm_120a", signed_scales_in_mma, FP4, "family=mma-fp4", "0x7F7F7F7F", "-1", WRONG_SUM)
PLANT_ON("sm_100a", signed_scales_in_tcgen05, FP4, TCGEN05, "0x7F7F7F7F", "-1", WRONG_SUM)
PLANT_ON("sm_100a", wrong_stride_of_scale_atoms, FP4, TCGEN05, "0x00004008", "0x00004004", WRONG_SUM)
PLANT_ON("sm_100a", dropped_proxy_fence, FP4, TCGEN05, "fence.proxy.async", "//", "fence")
PLANT_ON("sm_100a", dropped_tensor_fence, FP4, TCGEN05, "tcgen05.fence::after_thread_sync", "//", "fence")
PLANT_ON("sm_100a", dropped_tensor_wait, FP4, TCGEN05, "tcgen05.wait::ld", "//", "wait")
PLANT_ON("sm_100a", dropped_barrier_before_multiplying, FP4, TCGEN05, "], 32;", "], 1;", "")
PLANT_ON("sm_100a", padding_of_bulk_scales, FP4 ",weight_scales=swizzled", TCGEN05, "shr.u32 kept0, unsigned0, kept0",
         "mov.b32 kept0, unsigned0", WRONG_SUM)
PLANT_ON("sm_120a", sums_left_twisted, FP4, "family=mma-fp4,tile=128", "swaps, twist, 0", "swaps, twist, twist",
         WRONG_SUM)
