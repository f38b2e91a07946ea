/* What kernels need to know about the GPU they are written for. */
#ifndef NV4_KERNELS_TARGET_H
#define NV4_KERNELS_TARGET_H

#include <nvfp4.h>
#include <stdbool.h>

enum { NV4_MAX_CLUSTER = 8, NV4_MAX_BLOCKS_PER_SM = 2 };
/* A cluster must lie within one group of SMs. */
enum { NV4_LARGEST_SM_GROUP = 18 };

typedef struct nv4_target {
    char name[12];    /* what the compiler is asked for: "sm_90a" */
    int arch;         /* 90 */
    int features;     /* whose instructions may be used: `arch`, or an older one */
    bool specific;    /* the instructions of the "a" target may be used; needs features == arch */
    bool is_unnamed;  /* it is not in the table of targets */
    int ptx_version;  /* the lowest that has the target and what our kernels use there: 80 is 8.0 */
    int block_shared; /* bytes of shared memory for one block, at most */
    int sm_shared;
    int sm_threads;
    /* The architecture's best-known GPU. A context with a device puts in the real count. */
    int sm_count;
    double bytes_per_us, flops_per_us_per_sm; /* for the cost model */
    double fp4_speedup; /* of block-scaled NVFP4 over 16 bits, where there is such an instruction */
    bool lacks_nvrtc;   /* set when only nvJitLink may be used, which rules out some variants */
    /* By blocks on an SM less 1, and by size. 0 unless the card was asked; see nv4_resident_clusters. */
    short resident_clusters[NV4_MAX_BLOCKS_PER_SM][NV4_MAX_CLUSTER + 1];
} nv4_target;

static inline bool nv4_has_clusters(const nv4_target *target)
{
    return target->features >= 90;
}

/* How many clusters run at once. Cards of one model differ, so a target that was not asked says the least. */
int nv4_resident_clusters(const nv4_target *target, int size, int blocks_per_sm);

/* The named targets, in rising order. NULL past the last. */
const char *nv4_target_name(int index);

nvfp4_status nv4_target_by_name(const char *name, nv4_target *target);

/* A GPU newer than any named target gets a plain one, with the portable families. */
nvfp4_status nv4_target_by_capability(int major, int minor, nv4_target *target);

/* Keeps the target, and uses only the instructions of the older one. */
nvfp4_status nv4_target_restrict(nv4_target *target, const char *features);

#endif
