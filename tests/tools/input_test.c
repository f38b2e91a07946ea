/* Flags, suites and files of problems. */
#include "command.h"

#include <stdio.h>
#include <stdlib.h>
#include <uchar.h>

#define GEMV "gemv:m=4,k=32"

Test(input, help_and_version)
{
    RUN(0, "tune --help");
    ASSERT_HAS(out, "--emit-ptx");
    RUN(0, "bench -h");
    ASSERT_HAS(out, "--cache-only");
    RUN(0, "bench --version");
    ASSERT_HAS(out, "nvfp4-bench ");
}

Test(input, values_may_be_joined_and_problems_come_anywhere)
{
    RUN(0, "POSIXLY_CORRECT=1 tune " GEMV " --shard=0/1 gemv:m=8,k=32 --cache-dir=--odd --dry-run --trials -t");
    cr_assert_str_eq(out, GEMV ",l=1\ngemv:m=8,k=32,l=1\n");
    RUN(2, "tune " GEMV " --colour");
    RUN(2, "tune " GEMV " --dry");
    RUN(0, "tune --colour --help");
}

Test(input, compute_goes_to_every_problem_that_takes_it)
{
    RUN(0, "tune " GEMV " gemm:m=2,n=8,k=32 gemm:m=2,n=8,k=32,compute=fp8 --dry-run --compute fp8");
    cr_assert_str_eq(out, GEMV ",l=1\ngemm:m=2,n=8,k=32,compute=fp8\n");
}

Test(input, bad_input_is_named_and_writes_nothing)
{
    write_file("bad.txt", GEMV "\r\n\r\ngemv:m=4,k=100\r\n", strlen(GEMV) + 20);
    write_file("empty.txt", "# none\n", 7);
    write_file("binary", "a\0b", 3);
    static const char *const cases[][2] = {
        {"tune", "no problem was given"},
        {"tune " GEMV " gemv:m=4,k=100", "gemv:m=4,k=100: k=100 must be a multiple of 16"},
        {"tune gemv:m=-4,k=32", "-4"},
        {"tune gemv:m=99999999999999999999,k=32", "99999999999999999999"},
        {"tune " GEMV ",colour=red", "colour"},
        {"tune " GEMV " --bud 1", "--bud is abbreviated; write --budget"},
        {"tune " GEMV " --budget", "'--budget' requires an argument"},
        {"tune " GEMV " --budget nan", "positive number"},
        {"tune " GEMV " --budget 1 --exhaustive", "no budget"},
        {"tune " GEMV " --cache-dir --json", "--cache-dir needs a value"},
        {"tune " GEMV " --json=1", "doesn't allow an argument"},
        {"tune " GEMV " --arch sm_80 --arch sm_90a", "one value"},
        {"tune " GEMV " --arch sm_75", "sm_75"},
        {"tune " GEMV " --compiler gcc", "nvjitlink, nvrtc"},
        {"tune " GEMV " --features sm_120a", "sm_120a"},
        {"tune " GEMV " --device 3", "3"},
        {"tune " GEMV " --variant tile=3", "tile is 3"},
        {"tune " GEMV " --variant tile=4 --variant tile=3", "tile is 3"},
        {"tune " GEMV " gemm:m=64,n=64,k=64 --variant family=gemv", "gemm:m=64"},
        {"tune " GEMV " --family nothing", "nothing"},
        {"tune " GEMV " --shard 2/2", "0/4 to 3/4"},
        {"tune " GEMV " --tp 2", "--model"},
        {"tune " GEMV " --list", "take no problems"},
        {"tune " GEMV " --emit-ptx --json", "--json"},
        {"tune " GEMV " --trials missing/trials", "--trials missing/trials"},
        {"tune --suite nothing", "gemv-swizzled"},
        {"bench --suite gemv --compute int8", "compute=int8 is not accepted; use one of: exact fp8 fp4"},
        {"bench --suite gemv --seed 3", "--seed needs --suite sweep"},
        {"bench --suite sweep --seed -1", "not negative"},
        {"tune --shapes missing.txt", "missing.txt"},
        {"tune --shapes bad.txt", "bad.txt, line 3"},
        {"tune --shapes empty.txt", "no problem in it"},
        {"tune --shapes binary", "not text"},
        {"tune --shapes .", "cannot read"},
        {"tune --model missing", "missing"},
        {"NVFP4_SIM_DEVICES=none tune " GEMV " --json", "--arch sm_90a"},
        {"NVFP4_SIM_DEVICES=none bench " GEMV, "GPU"},
        {"bench " GEMV " --arch sm_90a", "unrecognized option '--arch'"},
        {"bench " GEMV " --variant tile=3", "tile is 3"},
        {"bench gemm:m=0,n=8,k=32", "nothing to time"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        int status = finish(start(cases[i][0]));
        cr_expect(status == 1 || status == 2, "%s: status %d", cases[i][0], status);
        cr_expect(strstr(err, cases[i][1]), "%s: %s", cases[i][0], err);
        cr_expect_str_empty(out, "%s", cases[i][0]);
        cr_assert_not(exists("cache"), "%s", cases[i][0]);
    }
}

Test(input, suites_have_their_shapes)
{
    static const struct {
        const char *name, *first;
        int count;
    } suites[] = {
        {"contest", "gemv:m=7168,k=16384,l=1", 14},
        {"GEMM", "gemm:m=128,n=7168,k=16384", 3},
        {"dual", "dual:m=256,n=4096,k=7168", 4},
        {"grouped", "grouped:m=80+176+128+72+64+248+96+160,n=4096,k=7168", 4},
        {"gemv-swizzled", "gemv:m=7168,k=16384,l=1,weight_scales=swizzled,input_scales=swizzled", 3},
        {"decode", "gemm:m=1,n=4096,k=4096,input=fp16", 9},
        {"decode-bf16", "gemm:m=1,n=4096,k=4096,input=bf16", 9},
        {"prefill", "gemm:m=256,n=4096,k=4096,input=fp16", 6},
        {"moe", "moe:tokens=1,hidden=7168,inter=2048,experts=256,topk=8", 9},
    };
    for (size_t i = 0; i < sizeof suites / sizeof *suites; i++) {
        char command[128];
        snprintf(command, sizeof command, "NVFP4_SIM_DEVICES=none tune --dry-run --json --suite=%s", suites[i].name);
        RUN(0, command);
        assert_array(suites[i].count);
        cr_assert_str_eq(field(0, "problem"), suites[i].first);
        cr_assert_str_eq(field(0, "us"), "null");
    }
    cr_assert_not(exists("cache"));
}

Test(input, a_seed_draws_the_sweep)
{
    enum { LAYERS = 10, COUNTS = 18 };
    RUN(0, "tune --dry-run --json --suite sweep");
    assert_array(LAYERS);
    cr_assert_str_eq(field(0, "problem"), "gemm:m=1..8192,n=2560,k=8192,input=bf16");
    cr_assert_str_eq(field(6, "problem"), "dual:m=1..8192,n=7168,k=4096,input=bf16");
    cr_assert_str_eq(field(9, "problem"), "moe:tokens=1..8192,hidden=6144,inter=2048,experts=8,topk=2");
    RUN(0, "NVFP4_SIM_DEVICES=none bench --dry-run --json --suite sweep --seed 1 --shard 0/10");
    assert_array(COUNTS);
    cr_assert_str_eq(field(COUNTS - 1, "problem"), "gemm:m=6358,n=2560,k=8192,input=bf16");
    RUN(0, "bench --dry-run --json --suite sweep --seed 1 --shard 0/10 --compute fp8");
    cr_assert_str_eq(field(COUNTS - 1, "problem"), "gemm:m=6358,n=2560,k=8192,input=bf16,compute=fp8");

    for (int seed = 2; seed < 22; seed++) {
        char command[64];
        snprintf(command, sizeof command, "bench --dry-run --suite sweep --seed %d", seed);
        RUN(0, command);
        cr_assert_null(strstr(out, "gemm:m=6358,n=2560"));
        const char *line = out;
        for (int layer = 0; layer < LAYERS; layer++) {
            long last = 0, edges = 0;
            for (int i = 0; i < COUNTS; i++, line = strchr(line, '\n') + 1) {
                cr_assert(*line, "seed %d has too few cases", seed);
                long tokens = strtol(strchr(line, '=') + 1, NULL, 10);
                cr_assert(tokens > last && tokens <= 8192, "seed %d: %ld after %ld", seed, tokens, last);
                edges |= (tokens - 1) & (tokens - 2) ? 0 : tokens - 1;
                last = tokens;
            }
            cr_assert_eq(edges & 0xFFF, 0xFFD, "every power of two to 2048, but 2, has a count just past it");
        }
        cr_assert_str_empty(line);
    }
}

Test(input, shapes_files_may_be_untidy)
{
    static const char expected[] = "gemv:m=4,k=32,l=1\ngemm:m=2,n=8,k=32\n";
    static const char untidy[] = "\xEF\xBB\xBF# layers\r\n\r\n  GEMV: M = 4 , K = 32\xC2\xA0 # first\r\n"
                                 "\"gemm:m=2,n=8,k=32\"\rgemv:k=32,m=4,l=1";
    write_file("shapes", untidy, sizeof untidy - 1);
    RUN(0, "tune --dry-run --shapes shapes");
    cr_assert_str_eq(out, expected);

    for (int big_endian = 0; big_endian < 2; big_endian++) {
        unsigned char wide[2 * sizeof expected] = {big_endian ? 0xFE : 0xFF, big_endian ? 0xFF : 0xFE};
        for (size_t i = 0; expected[i]; i++)
            wide[2 + 2 * i + big_endian] = (unsigned char)expected[i];
        write_file("shapes", wide, sizeof wide);
        RUN(0, "tune --dry-run --shapes shapes");
        cr_assert_str_eq(out, expected);
    }
}

Test(input, shards_share_out_the_problems)
{
    RUN(0, "tune --dry-run --suite gemv --shard 0/2");
    cr_assert_str_eq(out, "gemv:m=7168,k=16384,l=1\ngemv:m=7168,k=2048,l=4\n");
    RUN(0, "tune --dry-run --suite gemv --shard 1/2");
    cr_assert_str_eq(out, "gemv:m=4096,k=7168,l=8\n");
    RUN(0, "tune --json --suite gemv --shard 3/4");
    assert_array(0);
}

#define RECORDS(gpu) "nvfp4-records 1\n[target=sm_90a features=sm_90a gpu=" gpu "]\n" GEMV ",l=1 family=gemv 1.500\n"

static void merge(const char *records)
{
    write_file("records", records, strlen(records));
    RUN(0, "tune --merge records");
}

Test(input, json_keeps_text_and_is_always_utf_8)
{
    merge(RECORDS("A Caf\xC3\xA9 \"1/2\" \xF0\x9F\x9A\x80") RECORDS("B Caf\xE9 1"));
    RUN(0, "tune --list --json");
    cr_assert_str_eq(field(0, "gpu"), "A Caf\xC3\xA9 \"1/2\" \xF0\x9F\x9A\x80");
    cr_assert_str_eq(field(1, "gpu"), "B Caf? 1");
}

Test(input, records_may_be_utf_16)
{
    static const char16_t records[] = u"\uFEFF" RECORDS("Caf\u00E9");
    write_file("records", records, sizeof records - sizeof *records);
    RUN(0, "tune --merge records");
    RUN(0, "tune --export");
    ASSERT_HAS(out, "gpu=Caf\xC3\xA9]");
}

Test(input, records_may_end_their_lines_in_any_way)
{
    merge("nvfp4-records 1\r[target=t features=f gpu=g]\r\np v 1\rq v 2\n");
    ASSERT_HAS(out, "merged 2 records");
}

Test(input, a_full_disk_is_one_error)
{
    static const char *const commands[] = {"tune --export",
                                           "tune --list",
                                           "tune --list --json",
                                           "tune --verify",
                                           "tune --prune",
                                           "tune --merge records",
                                           "tune --help",
                                           "tune --dry-run --suite moe",
                                           "tune gemv:m=4,k=32 --emit-ptx",
                                           "bench --dry-run --suite sweep --json"};
    merge(RECORDS("A"));
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
        char command[128];
        snprintf(command, sizeof command, "%s >/dev/full", commands[i]);
        RUN(1, command);
        cr_expect_str_eq(strchr(err, ':'), ": cannot write the output: No space left on device\n", "%s: %s", command,
                         err);
    }
}
