#include "kernels/target.h"

#include "base/arith.h"
#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { KIB = 1024, RESERVED_PER_BLOCK = KIB, OLDEST_ARCH = 80 };

typedef struct architecture {
    const char *name;
    int arch;
    bool specific;
    int ptx_version, shared_kib, sm_threads, sm_count;
    double terabytes_per_second, teraflops, fp4_teraflops; /* dense, with fp32 sums */
} architecture;

/* NVIDIA's published rates. It gives none for GB10 in 16 bits, so that is a quarter of its FP4 rate. */
static const architecture architectures[] = {
    {"sm_80", 80, false, 78, 164, 2048, 108, 2.04, 312, 0},       /* A100 80GB */
    {"sm_86", 86, false, 78, 100, 1536, 84, 0.696, 150, 0},       /* A40 */
    {"sm_89", 89, false, 81, 100, 1536, 142, 0.864, 362, 0},      /* L40S */
    {"sm_90a", 90, true, 80, 228, 2048, 132, 3.35, 989, 0},       /* H100 SXM */
    {"sm_100a", 100, true, 87, 228, 2048, 148, 7.7, 2250, 9000},  /* B200 */
    {"sm_103a", 103, true, 88, 228, 2048, 148, 7.7, 2250, 13500}, /* B300 */
    {"sm_120a", 120, true, 87, 100, 1536, 170, 1.79, 210, 1676},  /* RTX 5090 */
    {"sm_121a", 121, true, 88, 100, 1536, 48, 0.273, 125, 500},   /* GB10 */
};

/* The shares of those that the cost model was fitted with, on an H100. */
static const double MEMORY_SHARE = 3.15 / 3.35, TENSOR_SHARE = 900.0 / 989;

static void describe(const architecture *from, nv4_target *target)
{
    *target = (nv4_target){
        .arch = from->arch,
        .features = from->arch,
        .specific = from->specific,
        .ptx_version = from->ptx_version,
        .block_shared = from->shared_kib * KIB - RESERVED_PER_BLOCK,
        .sm_shared = from->shared_kib * KIB,
        .sm_threads = from->sm_threads,
        .sm_count = from->sm_count,
        .bytes_per_us = MEMORY_SHARE * from->terabytes_per_second * 1e6,
        .flops_per_us_per_sm = TENSOR_SHARE * from->teraflops * 1e6 / from->sm_count,
        .fp4_speedup = from->fp4_teraflops / from->teraflops,
    };
    snprintf(target->name, sizeof target->name, "%s", from->name);
}

/* "sm_90" also finds sm_90a. */
static nvfp4_status find(const char *argument, const char *name, const architecture **found)
{
    for (int i = 0; i < NV4_COUNT(architectures); i++) {
        char plain[16];
        snprintf(plain, sizeof plain, "sm_%d", architectures[i].arch);
        if (strcasecmp(name, architectures[i].name) == 0 || strcasecmp(name, plain) == 0) {
            *found = &architectures[i];
            return NVFP4_OK;
        }
    }
    return nv4_refuse("%s is \"%.40s\"; use sm_80, sm_86, sm_89, sm_90a, sm_100a, sm_103a, sm_120a or sm_121a",
                      argument, name);
}

const char *nv4_target_name(int index)
{
    return index >= 0 && index < NV4_COUNT(architectures) ? architectures[index].name : NULL;
}

nvfp4_status nv4_target_by_name(const char *name, nv4_target *target)
{
    size_t digits = strncasecmp(name, "sm_", 3) == 0 ? strspn(name + 3, "0123456789") : 0;
    int arch = digits > 0 && digits <= 3 && !name[3 + digits] ? (int)strtol(name + 3, NULL, 10) : 0;
    if (arch >= OLDEST_ARCH)
        return nv4_target_by_capability(arch / 10, arch % 10, target);
    const architecture *found = NULL;
    if (find("arch", name, &found) != NVFP4_OK)
        return nv4_refuse("%s, or another GPU's plain name, such as sm_87", nvfp4_last_error());
    describe(found, target);
    return NVFP4_OK;
}

nvfp4_status nv4_target_by_capability(int major, int minor, nv4_target *target)
{
    int arch = major * 10 + minor;
    if (arch < OLDEST_ARCH)
        return nv4_fail(NVFP4_ERROR_UNSUPPORTED, "this GPU has compute capability %d.%d; 8.0 or later is needed", major,
                        minor);
    const architecture *nearest = &architectures[0];
    for (int i = 0; i < NV4_COUNT(architectures); i++)
        if (architectures[i].arch <= arch)
            nearest = &architectures[i];
    describe(nearest, target);
    if (nearest->arch == arch)
        return NVFP4_OK;

    /* An unnamed GPU: assume the least that any named one offers. */
    snprintf(target->name, sizeof target->name, "sm_%d", arch % 10000);
    target->arch = arch;
    target->features = (int)nv4_min(nearest->arch, 90);
    target->specific = false;
    target->is_unnamed = true;
    target->ptx_version = arch > 90 ? 90 : nearest->ptx_version;
    target->sm_shared = 100 * KIB;
    target->block_shared = target->sm_shared - RESERVED_PER_BLOCK;
    target->sm_threads = 1536;
    return NVFP4_OK;
}

nvfp4_status nv4_target_restrict(nv4_target *target, const char *features)
{
    const architecture *found = NULL;
    NV4_TRY(find("features", features, &found));
    if (found->arch > target->arch)
        return nv4_fail(NVFP4_ERROR_UNSUPPORTED, "features is %s, which is newer than the target; use %s or older",
                        found->name, target->name);
    target->specific = target->specific && found->arch == target->arch;
    target->features = (int)nv4_min(found->arch, target->features);
    return NVFP4_OK;
}

int nv4_resident_clusters(const nv4_target *target, int size, int blocks_per_sm)
{
    /* SMs come in pairs, and most cards have 7 groups of at least 16 for every 132. */
    enum { USUAL_GROUP = 16 };
    int known = target->resident_clusters[blocks_per_sm - 1][size];
    if (known)
        return known;
    if (size <= 2 || target->sm_count < NV4_LARGEST_SM_GROUP)
        return (int)nv4_max(target->sm_count * blocks_per_sm / size, 1);
    return target->sm_count / NV4_LARGEST_SM_GROUP * (USUAL_GROUP * blocks_per_sm / size);
}
