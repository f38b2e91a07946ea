/* Runs every family on a real GPU, and then the same variants, so the same PTX, on a simulated twin of it. The inputs
 * are exactly summable, or are FP8's, whose short sums the simulator follows. So the outputs must have the same bits.
 * One process can load only one driver, so each side runs in a child. */
#include "base/arith.h"
#include "support/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SKIPPED = 77 };

static const struct {
    const char *problem, *pin;
    int lowest_arch;
    bool only_that_arch;
} cases[] = {
    {"gemv:m=257,k=2688,l=2", "family=gemv", 80, false},
    {"gemv:m=33,k=7168,output=fp32", "family=gemv,threads_per_row=224", 80, false},
    {"gemm:m=5,n=200,k=464,input=bf16", "family=few-token", 80, false},
    {"gemm:m=16,n=136,k=2048,input=fp16,output=fp32", "family=few-token,split=2", 90, false},
    {"gemm:m=70,n=200,k=1024,weight_scales=swizzled", "family=tiled", 80, false},
    {"grouped:m=80+17,n=256,k=512,output=bf16", "family=tiled", 80, false},
    {"gemm:m=130,n=264,k=1024,input=fp16", "family=wgmma", 90, true},
    {"gemm:m=40,n=200,k=2048,input=bf16,output=fp32", "family=wgmma,split=2", 90, true},
    {"dual:m=48,n=136,k=464,activation=none", "family=wgmma", 90, true},
    {"gemm:m=72,n=128,k=32,input=bf16,output=fp32,compute=fp8", "family=wgmma-fp8", 90, true},
    {"gemm:m=130,n=136,k=1024,input=fp16,output=fp32,compute=fp8", "family=wgmma-fp8", 90, true},
    {"gemm:m=72,n=100,k=8208,input=bf16,output=fp32,compute=fp8", "family=wgmma-fp8,split=1", 90, true},
    {"experts:m=50,n=128,k=256,experts=5,input=bf16", NULL, 80, false},
    {"quantize:m=37,k=464", NULL, 80, false},
};

typedef struct record {
    char twin[32];
    nv4_outcome outcomes[NV4_COUNT(cases)]; /* a case that does not apply has no variant */
} record;

static nv4_outcome run(int index, const char *pin)
{
    nv4_case test = {.device = nv4_test_device_at(0),
                     .problem = cases[index].problem,
                     .pin = pin,
                     .data.pattern = NV4_PATTERN_EXACT,
                     .once = true};
    nv4_outcome outcome = nv4_case_run(&test);
    if (!outcome.passed)
        printf("FAILED on %s: %s %s\n%s\n", test.device->name, test.problem, outcome.variant, outcome.report.data);
    nv4_text_free(&outcome.report);
    return outcome;
}

static int run_on_gpu(record *gpu)
{
    const nv4_test_device *device = nv4_test_device_at(0);
    if (device->simulated) {
        puts("there is no GPU to compare the simulator with");
        return SKIPPED;
    }
    snprintf(gpu->twin, sizeof gpu->twin, "%s:%d", device->target.name, device->target.sm_count);
    bool passed = true;
    for (int i = 0; i < NV4_COUNT(cases); i++) {
        if (cases[i].only_that_arch ? device->target.arch != cases[i].lowest_arch
                                    : device->target.arch < cases[i].lowest_arch)
            continue;
        gpu->outcomes[i] = run(i, cases[i].pin);
        passed &= gpu->outcomes[i].passed;
    }
    return !passed;
}

static int run_on_twin(record *gpu)
{
    unsetenv("NVFP4_REQUIRE_GPU");
    setenv("NVFP4_TEST_DEVICES", gpu->twin, 1);
    bool passed = true;
    for (int i = 0; i < NV4_COUNT(cases); i++) {
        const nv4_outcome *real = &gpu->outcomes[i];
        if (!real->variant[0])
            continue;
        nv4_outcome twin = run(i, real->variant);
        bool same = twin.passed && strcmp(twin.variant, real->variant) == 0 && twin.output_hash == real->output_hash;
        printf("%s: %s %s\n", same ? "same bits" : "DIFFERENT", cases[i].problem, real->variant);
        passed &= same;
    }
    return !passed;
}

static int in_child(int (*side)(record *), record *gpu)
{
    pid_t child = fork();
    if (child == 0)
        exit(side(gpu));
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}

int main(void)
{
    record *gpu = mmap(NULL, sizeof *gpu, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (gpu == MAP_FAILED)
        return 1;
    int real = in_child(run_on_gpu, gpu);
    return real == SKIPPED || !gpu->twin[0] ? real : in_child(run_on_twin, gpu) | real;
}
