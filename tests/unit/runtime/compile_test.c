/* The real compilers, with no GPU. */
#include "fixture.h"

#include "base/arith.h"
#include "compile/backend.h"
#include "compile/signals.h"
#include "jit/parallel.h"
#include "sim/sim.h"

#include <dlfcn.h>
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const nvfp4_compiler both[] = {NVFP4_COMPILER_NVJITLINK, NVFP4_COMPILER_NVRTC};
static nv4_compilers *compilers;

static void need_both(void)
{
    assert_ok(nv4_compilers_create(NULL, 0, &test_log, &compilers));
    for (int i = 0; i < NV4_COUNT(both); i++)
        if (!nv4_compiler_available(compilers, both[i]))
            cr_skip_test("%s is not installed", nv4_compiler_name(both[i]));
}

static void tear_down(void)
{
    nv4_compilers_destroy(compilers);
}

TestSuite(compile, .fini = tear_down, .timeout = 60);

static const nv4_source plain = {.name = "k",
                                 .body = ".reg .b32 a, %r<2>; .reg .b64 p; .reg .pred again;\n"
                                         "// what C or an asm would read otherwise: %d $0 {a|b} \"\\n\n"
                                         "ld.param.b64 p, [k_param_0];\n"
                                         "mov.u32 a, %tid.x; st.shared.b32 [shared_memory], a;\n"
                                         "$top: bar.sync 0; ld.shared.b32 %r1, [shared_memory + 4];\n"
                                         "setp.eq.u32 again, %r1, 7; @again bra $top;\n"
                                         "st.global.v2.b32 [p], {a, %r1}; // no newline after this",
                                 .target = "sm_80",
                                 .ptx_version = 70,
                                 .threads = 128,
                                 .param_bytes = 8};

static nv4_compile_report compile_ok(nvfp4_compiler compiler, const nv4_source *source, nvfp4_compiler expected)
{
    nv4_cubin cubin;
    nv4_compile_report report;
    assert_ok(nv4_compile(compilers, compiler, source, &cubin, &report));
    cr_expect(cubin.size > 4 && memcmp(cubin.bytes, "\177ELF", 4) == 0);
    cr_expect_eq(cubin.compiler, expected);
    cr_expect_geq(cubin.compiler_version, 12000);
    free(cubin.bytes);
    return report;
}

Test(compile, one_body_goes_through_both_without_the_driver)
{
    need_both();
    for (int i = 0; i < NV4_COUNT(both); i++) {
        nv4_compile_report report = compile_ok(both[i], &plain, both[i]);
        cr_expect(report.registers > 0 && report.registers < 32, "%d registers", report.registers);
        cr_expect_eq(report.spill_bytes, 0);
        cr_expect_str_eq(report.performance_loss, "");
    }
    cr_expect_null(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
}

Test(compile, clusters_tensor_maps_and_long_parameter_blocks)
{
    need_both();
    nv4_source hopper = {.name = "k",
                         .body = ".reg .b64 map; mov.b64 map, k_param_0; cvta.param.u64 map, map;\n"
                                 "prefetch.tensormap [map]; barrier.cluster.arrive; barrier.cluster.wait;",
                         .target = "sm_90a",
                         .ptx_version = 80,
                         .threads = 384,
                         .cluster = 2};
    const int sizes[] = {136, 4096, 4104, NV4_MAX_PARAM_BYTES};
    for (int i = 0; i < NV4_COUNT(both); i++)
        for (int size = 0; size < NV4_COUNT(sizes); size++) {
            hopper.param_bytes = sizes[size];
            compile_ok(both[i], &hopper, both[i]);
        }
}

Test(compile, spills_are_reported)
{
    need_both();
    nv4_text body = {0};
    nv4_text_printf(&body, ".reg .b32 v<64>; .reg .b64 p; ld.param.b64 p, [k_param_0];\n");
    for (int i = 0; i < 64; i++)
        nv4_text_printf(&body, "ld.volatile.global.b32 v%d, [p + %d];\n", i, 4 * i);
    for (int i = 0; i < 64; i++)
        nv4_text_printf(&body, "st.volatile.global.b32 [p], v%d;\n", i);
    nv4_source tight = plain;
    tight.body = body.data;
    tight.threads = 1024;
    tight.min_blocks = 2;
    for (int i = 0; i < NV4_COUNT(both); i++) {
        nv4_compile_report report = compile_ok(both[i], &tight, both[i]);
        cr_expect_eq(report.registers, 32);
        cr_expect_gt(report.spill_bytes, 200);
    }
    nv4_text_free(&body);
}

Test(compile, setmaxnreg_goes_only_to_nvrtc)
{
    need_both();
    nv4_source source = {.name = "k",
                         .body = "setmaxnreg.dec.sync.aligned.u32 40;",
                         .target = "sm_90a",
                         .ptx_version = 80,
                         .threads = 384,
                         .param_bytes = 8};
    nv4_compile_report dropped = compile_ok(NVFP4_COMPILER_AUTO, &source, NVFP4_COMPILER_NVJITLINK);
    expect_contains(dropped.performance_loss, "setmaxnreg");
    source.needs_nvrtc = true;
    nv4_compile_report honoured = compile_ok(NVFP4_COMPILER_AUTO, &source, NVFP4_COMPILER_NVRTC);
    cr_expect_str_eq(honoured.performance_loss, "");
    nv4_cubin cubin;
    cr_expect_eq(nv4_compile(compilers, NVFP4_COMPILER_NVJITLINK, &source, &cubin, NULL), NVFP4_ERROR_UNSUPPORTED);
}

Test(compile, an_error_carries_the_assemblers_words)
{
    need_both();
    nv4_source bad = plain;
    bad.body = "mov.u32 undeclared, 1;";
    nv4_source future = plain;
    future.target = "sm_990";
    for (int i = 0; i < NV4_COUNT(both); i++) {
        nv4_cubin cubin;
        cr_expect_eq(nv4_compile(compilers, both[i], &bad, &cubin, NULL), NVFP4_ERROR_COMPILE);
        expect_contains(nvfp4_last_error(), "undeclared");
        cr_expect_null(cubin.bytes);
        cr_expect_eq(nv4_compile(compilers, both[i], &future, &cubin, NULL), NVFP4_ERROR_COMPILE);
        expect_contains(nvfp4_last_error(), "sm_990");
    }
}

Test(compile, an_unnamed_gpu_gets_a_ptx_version_that_knows_it)
{
    need_both();
    nv4_source source = plain;
    source.target = "sm_87"; /* since PTX 7.4 */
    source.target_is_unnamed = true;
    compile_ok(NVFP4_COMPILER_NVJITLINK, &source, NVFP4_COMPILER_NVJITLINK);
    source.ptx_version = 99;
    compile_ok(NVFP4_COMPILER_NVJITLINK, &source, NVFP4_COMPILER_NVJITLINK);
}

Test(compile, auto_tries_nvrtc_when_nvjitlink_fails)
{
    need_both();
    nv4_source source = plain;
    source.target = "sm_90"; /* too new for the source's PTX version, which only nvJitLink is told */
    nv4_cubin cubin;
    cr_expect_eq(nv4_compile(compilers, NVFP4_COMPILER_NVJITLINK, &source, &cubin, NULL), NVFP4_ERROR_COMPILE);
    compile_ok(NVFP4_COMPILER_AUTO, &source, NVFP4_COMPILER_NVRTC);
    source.body = "mov.u32 undeclared, 1;";
    cr_expect_eq(nv4_compile(compilers, NVFP4_COMPILER_AUTO, &source, &cubin, NULL), NVFP4_ERROR_COMPILE);
    expect_contains(nvfp4_last_error(), "nvJitLink 1");
    expect_contains(nvfp4_last_error(), "NVRTC 1");
}

Test(compile, decimal_commas_change_no_cubin)
{
    need_both();
    nv4_source source = plain;
    source.body = ".reg .b64 p; .reg .f32 x; ld.param.b64 p, [k_param_0]; mov.f32 x, 1.5; st.global.f32 [p], x;";
    for (int i = 0; i < NV4_COUNT(both); i++) {
        nv4_cubin cubins[2];
        for (int commas = 1; commas >= 0; commas--) {
            if (!setlocale(LC_ALL, commas ? "de_DE.UTF-8" : "C"))
                cr_skip_test("the locale de_DE.UTF-8 is not installed");
            assert_ok(nv4_compile(compilers, both[i], &source, &cubins[commas], NULL));
            cr_expect_str_eq(localeconv()->decimal_point, commas ? "," : ".");
        }
        cr_expect(cubins[0].size == cubins[1].size && memcmp(cubins[0].bytes, cubins[1].bytes, cubins[0].size) == 0);
        free(cubins[0].bytes);
        free(cubins[1].bytes);
    }
}

Test(compile, no_compiler_for_the_driver_is_an_error_with_a_remedy)
{
    assert_ok(nv4_compilers_create(NULL, 11080, NULL, &compilers));
    cr_expect_not(nv4_compiler_available(compilers, NVFP4_COMPILER_AUTO));
    nv4_cubin cubin;
    cr_expect_eq(nv4_compile(compilers, NVFP4_COMPILER_AUTO, &plain, &cubin, NULL), NVFP4_ERROR_NO_COMPILER);
    expect_contains(nvfp4_last_error(), "no nvJitLink or NVRTC");
    expect_contains(nvfp4_last_error(), "NVFP4_COMPILER_PATH");
}

Test(compile, the_named_folders_come_first_and_a_broken_file_is_passed_over)
{
    cr_assert(nv4_sim_folder());
    const char *broken = nv4_test_folder();
    write_file(join(broken, "libnvrtc.so.13"), "not a library", 13);
    char path[2 * NV4_COMPILER_PATH_CAPACITY];
    snprintf(path, sizeof path, "/nowhere::%s:%s", broken, nv4_sim_folder());
    nv4_compiler_library library;
    cr_assert(nv4_compiler_open(&nv4_nvrtc_backend, path, 13, &test_log, &library));
    cr_expect_str_eq(library.path, join(nv4_sim_folder(), "libnvrtc.so.13"));
    expect_contains(last_warning, broken);

    setenv("NVFP4_COMPILER_PATH", path, 1);
    cr_assert(nv4_compiler_open(&nv4_nvjitlink_backend, NULL, 13, &test_log, &library));
    cr_expect_str_eq(library.path, join(nv4_sim_folder(), "libnvJitLink.so.13"));
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    (void)number;
    (void)info;
    (void)context;
}

static nvfp4_status compile_with_either(void *user, int index)
{
    (void)user;
    nv4_cubin cubin;
    nvfp4_status status = nv4_compile(compilers, both[index % 4 != 0], &plain, &cubin, NULL);
    free(cubin.bytes);
    return status;
}

Test(compile, signal_handlers_survive_compiles_in_parallel)
{
    need_both();
    struct sigaction before[32];
    struct sigaction ours = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaddset(&ours.sa_mask, SIGUSR1);
    sigaction(SIGINT, &ours, NULL);
    sigaction(SIGTERM, &ours, NULL);
    for (int number = 1; number < NV4_COUNT(before); number++)
        sigaction(number, NULL, &before[number]);

    cr_expect_eq(nv4_parallel_for(16, compile_with_either, NULL), NVFP4_OK, "%s", nvfp4_last_error());
    for (int number = 1; number < NV4_COUNT(before); number++) {
        struct sigaction after;
        sigaction(number, NULL, &after);
        int changed_flags = (after.sa_flags ^ before[number].sa_flags) & (SA_SIGINFO | SA_ONSTACK | SA_RESTART);
        cr_expect(after.sa_sigaction == before[number].sa_sigaction && !changed_flags &&
                      sigismember(&after.sa_mask, SIGUSR1) == sigismember(&before[number].sa_mask, SIGUSR1),
                  "the handler of signal %d changed", number);
    }
}

Test(compile, a_handler_that_the_host_installs_during_a_compile_stays)
{
    nv4_signals_save();
    sigaction(SIGTERM, &(struct sigaction){.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO}, NULL);
    nv4_signals_restore();
    struct sigaction after;
    sigaction(SIGTERM, NULL, &after);
    cr_expect(after.sa_sigaction == on_signal);
}
