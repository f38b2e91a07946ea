/* nvfp4-check: the harness on the command line, for debugging a kernel. */
#include "base/arith.h"
#include "compile/compile.h"
#include "kernels/variant.h"
#include "support/harness.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "usage: nvfp4-check PROBLEM... [options]\n"
    "  --variant PIN   any part of a variant's text\n"
    "  --all           every legal variant that agrees with the pin\n"
    "  --device LIST   simulated devices, as sm_90a or sm_80:8 (8 SMs); by default a GPU, else the first\n"
    "                  simulated device that has such a variant\n"
    "  --features ARCH use only the instructions of this older target\n"
    "  --compiler C    nvjitlink or nvrtc\n"
    "  --pattern P     exact (default), random, ones, full-range, signed, nan, contest, contest-huge\n"
    "  --routing R     uniform (default), skewed, all-to-one, hostile\n"
    "  --omit-idle     give experts with no tokens no data\n"
    "  --tokens M      the run's M, for a range\n"
    "  --seed N\n"
    "  --sample N      check about N elements\n"
    "  --once          no second run, and no graph\n";

static _Noreturn void refuse(const char *what, const char *text)
{
    fprintf(stderr, "nvfp4-check: \"%s\" is not %s\n%s", text, what, usage);
    exit(2);
}

static int64_t parse_count(const char *text)
{
    char *end;
    errno = 0;
    long long count = strtoll(text, &end, 10);
    if (errno || end == text || *end || count < 0)
        refuse("a count", text);
    return count;
}

static void parse_name(int option, const char *text, nv4_case *test)
{
    for (int i = 0; i < NV4_PATTERN_COUNT; i++) {
        if (option == 'p' && strcmp(text, nv4_pattern_name((nv4_pattern)i)) == 0)
            test->data.pattern = (nv4_pattern)i;
        else if (option == 'r' && i < NV4_ROUTING_COUNT && strcmp(text, nv4_routing_name((nv4_routing)i)) == 0)
            test->data.routing = (nv4_routing)i;
        else if (option == 'c' && i <= NVFP4_COMPILER_NVRTC && strcmp(text, nv4_compiler_name((nvfp4_compiler)i)) == 0)
            test->compiler = (nvfp4_compiler)i;
        else
            continue;
        return;
    }
    refuse("one of its option's names", text);
}

/* Returns whether --all was given. */
static bool parse_options(int argc, char **argv, nv4_case *test)
{
    static const struct option options[] = {
        {"variant", 1, NULL, 'v'},  {"all", 0, NULL, 'a'},     {"device", 1, NULL, 'd'},  {"features", 1, NULL, 'f'},
        {"compiler", 1, NULL, 'c'}, {"pattern", 1, NULL, 'p'}, {"routing", 1, NULL, 'r'}, {"omit-idle", 0, NULL, 'i'},
        {"tokens", 1, NULL, 't'},   {"seed", 1, NULL, 's'},    {"sample", 1, NULL, 'n'},  {"once", 0, NULL, 'o'},
        {"help", 0, NULL, 'h'},     {NULL, 0, NULL, 0}};
    bool all = false;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        switch (option) {
        case 'v':
            test->pin = optarg;
            break;
        case 'a':
            all = true;
            break;
        case 'd':
            setenv("NVFP4_TEST_DEVICES", optarg, 1);
            break;
        case 'f':
            test->features = optarg;
            break;
        case 'c':
        case 'p':
        case 'r':
            parse_name(option, optarg, test);
            break;
        case 'i':
            test->data.omit_idle_experts = true;
            break;
        case 't':
            test->data.tokens = parse_count(optarg);
            break;
        case 's':
            test->data.seed = (uint64_t)parse_count(optarg);
            break;
        case 'n':
            test->sample = parse_count(optarg);
            break;
        case 'o':
            test->once = true;
            break;
        default:
            fputs(usage, option == 'h' ? stdout : stderr);
            exit(option == 'h' ? 0 : 2);
        }
    }
    return all;
}

static bool check_one(const nv4_case *test)
{
    nv4_outcome outcome = nv4_case_run(test);
    printf("%s on %s: %s %s\n%s", outcome.passed ? "ok" : "FAILED", test->device->name, test->problem, outcome.variant,
           outcome.report.data ? outcome.report.data : "");
    fflush(stdout);
    nv4_text_free(&outcome.report);
    return outcome.passed;
}

static nvfp4_status list_variants(const nv4_case *test, nv4_candidate **candidates, int *count)
{
    nvfp4_problem problem;
    nvfp4_problem exact;
    nv4_target target = test->device->target;
    NV4_TRY(nv4_problem_parse(test->problem, &problem));
    if (test->features)
        NV4_TRY(nv4_target_restrict(&target, test->features));
    target.lacks_nvrtc = test->compiler == NVFP4_COMPILER_NVJITLINK;
    nv4_problem_with_tokens(&problem, problem.tokens, &exact);
    return nv4_variant_list(&exact, &target, test->pin, false, candidates, count);
}

static bool check_problem(nv4_case test, bool all)
{
    nv4_candidate *candidates = NULL;
    int count = 0;
    for (int i = 0; i < nv4_test_device_count() && count == 0; i++) {
        test.device = nv4_test_device_at(i);
        if (list_variants(&test, &candidates, &count) != NVFP4_OK)
            count = 0;
    }
    if (count == 0) {
        printf("FAILED: %s: %s\n", test.problem, nvfp4_last_error());
        return false;
    }
    bool passed = all || check_one(&test);
    for (int i = 0; all && i < count; i++) {
        char variant[NV4_VARIANT_TEXT_CAPACITY];
        nv4_variant_format(&candidates[i].variant, variant);
        test.pin = variant;
        passed &= check_one(&test);
    }
    free(candidates);
    return passed;
}

int main(int argc, char **argv)
{
    nv4_case test = {.data.pattern = NV4_PATTERN_EXACT};
    bool all = parse_options(argc, argv, &test);
    if (optind == argc) {
        fputs(usage, stderr);
        return 2;
    }
    if (nv4_test_sim())
        nv4_test_sim()->set_quiet(true);
    bool passed = true;
    for (int i = optind; i < argc; i++) {
        test.problem = argv[i];
        passed &= check_problem(test, all);
    }
    return passed ? 0 : 1;
}
