/* Tuning and benchmarking, and what happens when a kernel is wrong, faults or hangs. */
#include "command.h"

#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#define GEMV "gemv:m=4,k=32"
#define QUICK " --budget 0.001 --json"

TestSuite(tools, .timeout = 150);

Test(tools, tuning_is_stored_skipped_forced_and_benchmarked)
{
    RUN(0, "tune " GEMV QUICK " --trials trials");
    assert_array(1);
    cr_assert_str_eq(field(0, "problem"), GEMV ",l=1");
    cr_assert_str_eq(field(0, "status"), "tuned");
    cr_assert_geq(number(0, "compiled"), 1);
    double us = number(0, "us");
    cr_assert(us > 0 && us <= number(0, "untuned_us"));
    char variant[256];
    snprintf(variant, sizeof variant, "%s", field(0, "variant"));
    ASSERT_HAS(read_file("trials"), variant);
    ASSERT_HAS(read_file("trials"), "\"outcome\": \"final\", \"estimate_us\": ");

    RUN(0, "tune " GEMV " --json");
    cr_assert_str_eq(field(0, "status"), "skipped");
    cr_assert_str_eq(field(0, "variant"), variant);
    cr_assert_eq(number(0, "compiled"), 0);
    cr_assert_float_eq(number(0, "us"), us, 0.01);
    RUN(0, "tune --export");
    ASSERT_HAS(out, variant);

    RUN(0, "bench " GEMV " --cache-only --json --peak-tflops 0.00001");
    cr_assert_str_eq(field(0, "suite"), "null");
    cr_assert_str_eq(field(0, "origin"), "tuned");
    cr_assert_str_eq(field(0, "variant"), variant);
    cr_assert_float_eq(number(0, "floor_us"), 2 * 4 * 32 / 10.0, 0.001);
    cr_assert(number(0, "us") > 0 && number(0, "error") < 1e-3);
    ASSERT_HAS(err, "geometric mean");

    RUN(0, "tune " GEMV " --force --budget 0.001");
    ASSERT_HAS(out, "tuned");
    ASSERT_HAS(out, "GB/s");
}

Test(tools, the_means_follow_the_json_in_a_joined_stream)
{
    RUN(0, "bench " GEMV " --json --peak-tflops 1 2>&1");
    ASSERT_HAS(out, "}\n]\nlisted: geometric mean");
}

Test(tools, a_chain_is_checked_and_timed_beside_its_read)
{
    RUN(0, "bench --chain 2 --json dual:m=2,n=32,k=32,input=bf16,norm=rms,constant_weights=1 "
           "gemm:m=2,n=32,k=32,input=bf16,residual=1,bias=1,constant_weights=1");
    assert_array(1);
    cr_assert_str_eq(field(0, "chain"), "listed");
    cr_assert(number(0, "layers") == 2 && number(0, "us") > number(0, "floor_us") && number(0, "floor_us") > 0);
    RUN(2, "bench --chain 2 " GEMV);
    ASSERT_HAS(err, "cannot be part of a chain");
    RUN(2, "bench --chain 0");
    ASSERT_HAS(err, "from 1 to 1000 layers");
}

Test(tools, pins_are_timed_and_never_recorded)
{
    RUN(0, "tune " GEMV QUICK " --variant tile=8,threads_per_row=16");
    ASSERT_HAS(field(0, "variant"), "tile=8,threads_per_row=16");
    cr_assert_eq(number(0, "compiled"), 1);
    RUN(0, "tune " GEMV QUICK " --family gemv --variant tile=4 --variant tile=8");
    assert_array(2);
    cr_assert_str_eq(field(1, "pin"), "family=gemv,tile=8");
    cr_assert_str_eq(field(1, "status"), "timed");
    ASSERT_HAS(field(0, "variant"), "tile=4,");
    ASSERT_HAS(field(1, "variant"), "tile=8,");
    RUN(0, "tune --export");
    cr_assert_null(strstr(out, GEMV));
}

Test(tools, a_cache_filled_with_no_gpu_serves_one)
{
    RUN(1, "bench " GEMV " --cache-only --json");
    ASSERT_HAS(field(0, "failure"), "run: nvfp4-tune " GEMV);
    cr_assert_str_eq(field(0, "us"), "null");

    RUN(0, "NVFP4_SIM_DEVICES=none tune " GEMV " gemm:m=1..8,n=8,k=32 gemm:m=0,n=8,k=32 --arch sm_90a --json");
    ASSERT_HAS(err, "nothing was timed");
    cr_assert_str_eq(field(0, "us"), "null");
    cr_assert_eq(number(0, "compiled"), 1);
    ASSERT_HAS(field(1, "choices"), "\"max_m\": 8");
    RUN(0, "tune " GEMV " --arch sm_90a --json");
    cr_assert_eq(number(0, "compiled"), 0);
    RUN(0, "bench " GEMV " --cache-only");
    ASSERT_HAS(out, "not measured");
}

static void set_cache_mode(mode_t mode)
{
    set_mode("cache", mode);
    set_mode("cache/kernels", mode);
    set_mode("cache/records", mode);
}

Test(tools, a_read_only_cache_fails_only_a_run_that_must_write)
{
    if (geteuid() == 0 && prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE, 0, 0, 0) != 0)
        cr_skip_test("root cannot give up writing to read-only folders");
    RUN(0, "tune " GEMV QUICK);
    RUN(0, "tune gemv:m=8,k=32 --arch sm_90a");
    set_cache_mode(0500);
    RUN(0, "tune " GEMV " --json");
    cr_assert_str_eq(field(0, "status"), "skipped");
    RUN(0, "tune gemv:m=8,k=32 --arch sm_90a --json");
    cr_assert_eq(number(0, "compiled"), 0);
    RUN(1, "tune gemv:m=8,k=32");
    ASSERT_HAS(err, "cannot write to");
    RUN(1, "tune gemv:m=16,k=32 --arch sm_90a");
    ASSERT_HAS(err, "cannot write to");
    RUN(0, "bench gemv:m=16,k=32");
    ASSERT_HAS(err, "stay in memory");
    set_cache_mode(0700);
}

#define LAYER(name)                                                                                      \
    "\"mlp." name ".weight\":{\"dtype\":\"U8\",\"shape\":[32,16],\"data_offsets\":[0,512]},"             \
    "\"mlp." name ".weight_scale\":{\"dtype\":\"F8_E4M3\",\"shape\":[32,2],\"data_offsets\":[512,576]}," \
    "\"mlp." name ".weight_scale_2\":{\"dtype\":\"F32\",\"shape\":[],\"data_offsets\":[576,580]},"
#define MODEL "tune --model . --tp 2 --max-tokens 2"
#define MODEL_DUAL "dual:m=1..2,n=16,k=32,input=bf16"

Test(tools, a_model_is_listed_compiled_and_tuned)
{
    static const char config[] = "{\"hidden_act\":\"silu\"}";
    static const char header[] = "{" LAYER("gate_proj") LAYER("up_proj")
        LAYER("down_proj") "\"lm_head.weight\":{\"dtype\":\"BF16\",\"shape\":[8,32],\"data_offsets\":[0,512]}}";
    unsigned char file[8 + sizeof header] = {(sizeof header - 1) & 0xFF, (sizeof header - 1) >> 8};
    memcpy(file + 8, header, sizeof header);
    write_file("model.safetensors", file, sizeof file - 1);
    write_file("config.json", config, strlen(config));

    RUN(0, "NVFP4_SIM_DEVICES=none " MODEL " --dry-run --json");
    assert_array(6);
    ASSERT_HAS(out, "gemm:m=1..2,n=32,k=16,input=bf16");
    ASSERT_HAS(out, "gemm:m=1..2,n=16,k=32,input=bf16");
    ASSERT_HAS(out, MODEL_DUAL);
    ASSERT_HAS(err, "lm_head");
    cr_assert_not(exists("cache"));

    RUN(0, "NVFP4_SIM_DEVICES=none " MODEL " --arch sm_90a --json");
    for (int i = 0; i < 6; i++)
        cr_assert_str_eq(field(i, "status"), "compiled");
    RUN(0, "bench " MODEL_DUAL " --cache-only");

    RUN(0, MODEL QUICK " --shard 0/6");
    cr_assert_str_eq(field(0, "status"), "tuned");
    RUN(0, MODEL " --json --shard 0/6");
    cr_assert_str_eq(field(0, "status"), "skipped");
}

Test(tools, tall_and_wide_gemv_tiles_can_be_pinned)
{
    RUN(0, "tune gemv:m=130,k=48" QUICK " --variant tile=128,threads_per_row=4");
    ASSERT_HAS(field(0, "variant"), "tile=128,threads_per_row=4,");
    RUN(0, "tune gemv:m=9,k=48" QUICK " --variant tile=8,threads_per_row=16,unroll=2");
    ASSERT_HAS(field(0, "variant"), "unroll=2");
    RUN(0, "tune gemv:m=9,k=48" QUICK " --variant threads_per_row=224");
    ASSERT_HAS(field(0, "variant"), "threads_per_row=224,");
}

Test(tools, ptx_is_printed_and_nothing_is_written)
{
    RUN(0, "tune " GEMV " --arch sm_80 --emit-ptx --variant tile=8,threads_per_row=16");
    ASSERT_HAS(out, ".target sm_80");
    ASSERT_HAS(out, ".reqntid 128");
    cr_assert_not(exists("cache"));
}

Test(tools, overheads_are_reported)
{
    RUN(0, "bench " GEMV " --overheads --json");
    static const char *const keys[] = {"cold_plan_ms", "warm_plan_ms", "host_run_us", "host_launches_us"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        cr_assert_gt(number(0, keys[i]), 0);
}

Test(tools, an_interrupt_keeps_finished_work)
{
    /* The first problem has few variants, and the second has far too many to finish. */
    pid_t process = start("tune quantize:m=1,k=16 gemm:m=64,n=256,k=512 --exhaustive --json --trials trials");
    while (!strstr(read_file("trials"), "gemm:"))
        usleep(20000);
    kill(process, SIGINT);
    cr_assert_eq(finish(process), 130, "%s", err);
    cr_assert_str_eq(field(0, "status"), "tuned");
    cr_assert_str_eq(field(1, "status"), "unfinished");
    RUN(0, "tune --export");
    ASSERT_HAS(out, "quantize:m=1,k=16");
    cr_assert_null(strstr(out, "gemm:"));
}

Test(tools, a_wrong_kernel_is_reported_and_never_stored)
{
    RUN(1, "NVFP4_PLANT=wrong: tune " GEMV QUICK " --variant family=gemv");
    cr_assert_str_eq(field(0, "status"), "failed");
    cr_assert_eq(number(0, "wrong"), 1);
    ASSERT_HAS(err, "rejected family=gemv");
    RUN(1, "bench " GEMV " --cache-only --variant family=gemv");
    ASSERT_HAS(err, "cache-only");

    RUN(1, "NVFP4_PLANT=wrong: bench " GEMV " --json");
    ASSERT_HAS(field(0, "failure"), "4 elements differ");
    cr_assert_str_eq(field(0, "us"), "null");
}

/* Only the first pin's kernels have 128 threads. */
#define TWO_PINS                                                      \
    " --variant tile=8,threads_per_row=16,rows_per_thread=1,unroll=1" \
    " --variant tile=4,threads_per_row=8,rows_per_thread=1,unroll=1"

Test(tools, a_fault_costs_one_variant)
{
    RUN(1, "NVFP4_PLANT=fault:reqntid~128 tune " GEMV QUICK TWO_PINS " --trials trials");
    cr_assert_str_eq(field(0, "status"), "failed");
    cr_assert_gt(number(1, "us"), 0);
    ASSERT_HAS(read_file("trials"), "\"outcome\": \"crashed\"");
}

Test(tools, a_hang_costs_one_variant)
{
    RUN(1, "NVFP4_PLANT=hang:reqntid~128 tune " GEMV QUICK TWO_PINS " --time-limit 1.5");
    ASSERT_HAS(err, "it hung");
    cr_assert_str_eq(field(0, "status"), "failed");
    cr_assert_gt(number(1, "us"), 0);
}

Test(tools, the_benchmark_goes_on_after_a_fault)
{
    RUN(1, "NVFP4_PLANT=fault:nvfp4_gemv bench " GEMV " quantize:m=1,k=16 --json");
    cr_assert_str_neq(field(0, "failure"), "null");
    cr_assert_gt(number(1, "us"), 0);
    ASSERT_HAS(err, "over 1 of 2 problems");
}

Test(tools, the_self_test_names_the_family_that_fails)
{
    RUN(0, "tune --self-test --family gemv");
    ASSERT_HAS(out, "Simulated");
    ASSERT_HAS(out, "sm_80");
    ASSERT_HAS(out, "gemv    passed       passed");
    cr_assert_null(strstr(out, "FAILED"));
    RUN(1, "NVFP4_PLANT=fault:nvfp4_gemv tune --self-test --family gemv --features sm_80 " GEMV);
    ASSERT_HAS(out, "gemv, long sum:");
    ASSERT_HAS(out, "FAILED");
    ASSERT_HAS(out, "gemv, with the features of sm_80");
    cr_assert_not(exists("cache"));
}

Test(tools, the_self_test_catches_a_wrong_nan_scale)
{
    RUN(1, "NVFP4_PLANT=finite:nvfp4_gemv tune --self-test --family gemv --features sm_80");
    ASSERT_HAS(out, "gemv    FAILED       passed");
    ASSERT_HAS(out, "row 127 (first scales 0x01, 0x7F)");
    cr_assert_null(strstr(out, "with the features of"), "%s", out);
}

Test(tools, one_report_has_the_self_test_the_times_and_the_records)
{
    RUN(0, "tune --self-test --family gemv --features sm_80 --budget 0.001 " GEMV);
    const char *tuning = strstr(out, "Tuning:");
    cr_assert(tuning && strstr(out, "checks passed") < tuning, "%s", out);
    ASSERT_HAS(tuning, " us ");
    ASSERT_HAS(tuning, "no time: it has no such kernel for this GPU");
    const char *records = strstr(tuning, "nvfp4-records 1");
    cr_assert(records && strstr(records, GEMV) && !strstr(tuning, "self-test"), "%s", out);
}

#define ON_B200 "NVFP4_SIM_DEVICES=sm_100a "
#define FP4_GEMM "gemm:m=8,n=16,k=256"

Test(tools, the_report_has_the_checked_times_of_cublaslt)
{
    RUN(0, ON_B200
        "tune --self-test --family tiled --features sm_80 --budget 0.001 dual:m=3,n=16,k=64 grouped:m=2+5,n=8,k=32");
    const char *peer = strstr(out, "cuBLASLt's NVFP4:");
    cr_assert(peer && !strstr(peer, "no time") && !strstr(peer, "No times"), "%s", out);
    ASSERT_HAS(peer, " us\ngrouped:m=2+5,n=8,k=32  ");
}

Test(tools, a_native_kernel_that_was_only_compiled_is_not_used)
{
    RUN(0, "tune " FP4_GEMM " --arch sm_100a --family tcgen05 --emit-ptx");
    ASSERT_HAS(out, "tcgen05.mma");
    RUN(0, "tune " FP4_GEMM " --arch sm_100a --family tcgen05");
    RUN(0, ON_B200 "tune " FP4_GEMM " --emit-ptx");
    ASSERT_HAS(out, ".target sm_100a");
    cr_assert_null(strstr(out, "tcgen05"));
}

Test(tools, a_native_record_is_tuned_again_once_its_code_changes)
{
    RUN(0, ON_B200 "tune " GEMV QUICK " --family gemv-cvt");
    cr_assert_str_eq(field(0, "status"), "tuned");
    RUN(0, ON_B200 "tune " GEMV " --json");
    cr_assert_str_eq(field(0, "status"), "skipped");
    RUN(0, "tune --export");
    write_file("current.txt", out, strlen(out));
    char *code = strstr(out, "code=");
    cr_assert_not_null(code, "%s", out);
    code[5] = code[5] == '0' ? '1' : '0';
    write_file("outdated.txt", out, strlen(out));

    RUN(0, "tune --cache-dir upgraded --merge outdated.txt");
    RUN(0, ON_B200 "tune --cache-dir upgraded " GEMV QUICK);
    cr_assert_str_eq(field(0, "status"), "tuned");
    ASSERT_HAS(err, "its code has changed");

    RUN(0, "tune --cache-dir merged --merge outdated.txt");
    RUN(0, "tune --cache-dir merged --merge current.txt");
    RUN(0, "tune --cache-dir merged --merge outdated.txt");
    RUN(0, "tune --cache-dir merged --export");
    cr_assert_str_eq(out, read_file("current.txt"));
}

Test(tools, a_problem_that_is_too_large_is_told_so)
{
    RUN(1, "tune --arch sm_90a gemm:m=16777216,n=4096,k=4096");
    ASSERT_HAS(err, "family tiled: the problem has more than 2^30 steps");
    ASSERT_HAS(err, "family wgmma: the problem has more than 2^30 steps");
}

Test(tools, a_native_family_is_tuned_and_self_tested)
{
    RUN(0, ON_B200 "tune " FP4_GEMM QUICK " --family tcgen05");
    ASSERT_HAS(field(0, "variant"), "family=tcgen05");
    RUN(0, ON_B200 "tune --self-test --family tcgen05");
    ASSERT_HAS(out, "tcgen05  passed       passed");
    RUN(1, ON_B200 "NVFP4_PLANT=wrong:nvfp4_tcgen05 tune --self-test --family tcgen05");
    ASSERT_HAS(out, "FAILED");
}

Test(fit, learns_which_variant_is_faster)
{
    /* By the shipped coefficients, one row to a thread loses: it decodes the input most often. */
    static const char trials[] = "{\"problem\": \"gemv:m=7168,k=16384\", \"us\": 23, \"variant\": "
                                 "\"tile=8,threads_per_row=32,rows_per_thread=1,unroll=2\"}\n"
                                 "{\"problem\": \"gemv:m=7168,k=16384\", \"us\": 46, \"variant\": "
                                 "\"tile=4,threads_per_row=128,rows_per_thread=4,unroll=2\"}\n"
                                 "{\"problem\": \"gemv:m=7168,k=16384\", \"us\": null, \"variant\": \"tile=2\"}\n";
    write_file("trials.jsonl", trials, strlen(trials));
    RUN(0, "fit sm_90a trials.jsonl");
    ASSERT_HAS(err, "before: the model's pick takes 2.000 x");
    ASSERT_HAS(err, "after: the model's pick takes 1.000 x");
    ASSERT_HAS(out, "COEFFICIENT(gemv_launch, ");

    RUN(0, "fit sm_90a trials.jsonl --only ^early --memory 1.4");
    ASSERT_HAS(err, "after: the model's pick takes 2.000 x");
    RUN(2, "fit sm_90a trials.jsonl --only (");
    ASSERT_HAS(err, "not a regular expression");

    write_file("other.txt", "gemv:m=4,k=32\n", 14);
    RUN(1, "fit sm_90a other.txt");
    ASSERT_HAS(err, "not a line from nvfp4-tune --trials");
    cr_assert_str_empty(out);
}

Test(tools, a_blackwell_gpu_hears_once_of_its_native_kernels)
{
    RUN(0, "NVFP4_SIM_DEVICES=sm_120a bench " GEMV " gemv:m=16,k=32");
    const char *advice = strstr(err, "there are native kernels for sm_120a");
    cr_assert(advice && !strstr(advice + 1, "there are native"), "%s", err);
    ASSERT_HAS(advice, "run: nvfp4-tune " GEMV);
    static const char *const quiet[] = {
        "bench " GEMV,
        "NVFP4_SIM_DEVICES=sm_120a bench quantize:m=1,k=16",
        "NVFP4_SIM_DEVICES=sm_120a bench " GEMV " --features sm_90a",
        "tune " GEMV " --arch sm_120a",
        "NVFP4_SIM_DEVICES=sm_120a tune " GEMV " gemv:m=16,k=32 --budget 0.2",
        "NVFP4_SIM_DEVICES=sm_120a bench " GEMV,
    };
    for (size_t i = 0; i < sizeof quiet / sizeof *quiet; i++) {
        RUN(0, quiet[i]);
        cr_expect_null(strstr(err, "native kernels"), "%s: %s", quiet[i], err);
    }
}

Test(tools, a_cache_can_be_filled_for_an_unnamed_gpu)
{
    RUN(0, "tune " GEMV " --arch SM_107");
    RUN(0, "tune --list");
    ASSERT_HAS(out, "[target=sm_107 features=sm_90]");
    RUN(2, "tune " GEMV " --arch sm_107a");
    ASSERT_HAS(err, "plain name");
}

Test(tools, tcgen05_spells_its_scales_as_each_target_requires)
{
    RUN(0, "tune gemm:m=8,n=128,k=256 --family tcgen05 --emit-ptx --arch sm_100a");
    cr_assert(strstr(out, ".scale_vec::4X ") && !strstr(out, ".block16"));
    RUN(0, "tune gemm:m=8,n=128,k=256 --family tcgen05 --emit-ptx --arch sm_103a");
    cr_assert(strstr(out, ".block16 ") && !strstr(out, ".scale_vec"));
}
