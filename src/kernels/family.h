/* Kernel families. Nothing here touches a GPU: a family turns a problem into numbers. */
#ifndef NV4_KERNELS_FAMILY_H
#define NV4_KERNELS_FAMILY_H

#include "kernels/target.h"
#include "problem/problem.h"
#include "template/template.h"

enum {
    NV4_MAX_KNOBS = 12,
    NV4_MAX_KERNELS = 8,
    NV4_MAX_PATCHES = 40,
    NV4_READY_BYTES = 640,
    NV4_VARIANT_TEXT_CAPACITY = 256,
    /* The start of every workspace: cleared once, and left clear by every run. */
    NV4_COUNTER_BYTES = NVFP4_COUNTER_BYTES,
    NV4_WORKSPACE_ALIGNMENT = 256,
};

/* A run takes the 8 bytes at `from` in its nv4_call, adds `addend`, and puts them at `to` in the parameters. */
typedef struct nv4_patch {
    uint32_t to, from;
    uint64_t addend;
} nv4_patch;

/* One kernel. Its template gives the body of the entry `name`, and is rendered with `values` and:
 *   params    the name of the one parameter block, `<name>_param_0`, aligned to 128 if it is as long
 *   threads, arch, features
 * Dynamic shared memory is the symbol `shared_memory`, aligned to 1024. */
typedef struct nv4_kernel_spec {
    const char *name; /* both strings are static */
    const char *template_path;
    int threads;
    int min_blocks;   /* blocks that must fit on an SM, which caps the registers; 0 counts as 1 */
    int cluster;      /* blocks in a cluster, along x; 0 or 1 for none */
    int shared_bytes; /* dynamic */
    bool may_pad;     /* a launch may ask for more of it */
    int param_bytes;
    int ptx_version;  /* if its instructions need a later one than the target's */
    bool needs_nvrtc; /* it moves registers between warps, which nvJitLink drops */
    bool follows;     /* it may start before the kernel before it ends */
    /* The start of the parameters, as far as the plan knows them. See kernels/params.h. */
    int patch_count;
    nv4_patch patches[NV4_MAX_PATCHES];
    _Alignas(max_align_t) unsigned char ready[NV4_READY_BYTES];
    nv4_values values;
} nv4_kernel_spec;

typedef struct nv4_family nv4_family;

typedef struct nv4_variant {
    const nv4_family *family;
    int knobs[NV4_MAX_KNOBS];
} nv4_variant;

/* A variant, worked out for one exact problem. It runs any number of tokens up to the problem's. */
typedef struct nv4_recipe {
    nvfp4_problem problem;
    nv4_target target;
    nv4_variant variant;
    int kernel_count;
    nv4_kernel_spec kernels[NV4_MAX_KERNELS];
    size_t workspace_bytes;                      /* 0, or at least NV4_COUNTER_BYTES */
    size_t placed_at[NV4_IN_EXPERT_OUTPUTS + 1]; /* the offset of each nv4_place that is in the workspace */
    union {
        max_align_t alignment;
        unsigned char bytes[1536];
    } state; /* the family's own; it holds no pointer into the recipe */
} nv4_recipe;

typedef struct nv4_launch {
    int kernel; /* an index into the recipe's */
    uint32_t grid[3];
    const void *params;
    bool overlaps; /* programmatic dependent launch: it may start before the previous one ends */
    int padding;   /* bytes of shared memory that it does not use, so that fewer blocks fit on an SM */
} nv4_launch;

/* A tiled tensor map of up to 3 dimensions, innermost first. Out of bounds reads as zero. */
typedef struct nv4_tensor_view {
    const void *base;
    int element_bytes; /* 1, 2 or 4 */
    int rank;
    uint64_t sizes[3];
    uint64_t strides[2]; /* in bytes, of the outer dimensions */
    uint32_t box[3];
    int swizzle_bytes; /* 0, 32, 64 or 128 */
} nv4_tensor_view;

typedef struct nv4_tensor_map {
    _Alignas(128) unsigned char bytes[128];
} nv4_tensor_map;

/* The only things that a run may ask of the driver. */
typedef struct nv4_launcher nv4_launcher;
struct nv4_launcher {
    nvfp4_status (*launch)(const nv4_launcher *self, const nv4_launch *launch);
    nvfp4_status (*encode)(const nv4_launcher *self, const nv4_tensor_view *view, nv4_tensor_map *map);
};

/* The variants of a family are every combination of its knobs' values that `check` accepts. */
typedef struct nv4_knob {
    const char *name;
    const int *values;
    int value_count;
} nv4_knob;

struct nv4_family {
    const char *name;
    const nv4_knob *knobs;
    int knob_count;
    /* It has never run on real hardware, so it is used only if pinned or checked by the tuner. */
    bool unproven;
    nvfp4_compute compute; /* the arithmetic of its own kernels. A problem only permits one */
    /* Each returns NULL for yes, or else a static sentence that gives the rule. */
    const char *(*takes)(const nvfp4_problem *problem, const nv4_target *target);
    const char *(*check)(const nvfp4_problem *problem, const nv4_target *target, const int *knobs);
    double (*estimate_us)(const nvfp4_problem *problem, const nv4_target *target, const int *knobs);
    /* Fills in everything after the recipe's variant, which starts zeroed. */
    void (*prepare)(nv4_recipe *recipe);
    nvfp4_status (*run)(const nv4_recipe *recipe, const nv4_call *call, const nv4_launcher *launcher);
};

/* NULL past the last. */
const nv4_family *nv4_family_at(int index);

#endif
