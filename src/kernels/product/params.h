/* The parameter block of templates/product.ptx, and what a family may add to that kernel. */
#ifndef NV4_KERNELS_PRODUCT_PARAMS_H
#define NV4_KERNELS_PRODUCT_PARAMS_H

#include "kernels/finish.h"
#include "kernels/product/launches.h"

#define NV4_GROUP_FIELDS(F)                                  \
    F(nv4_table_entry, entry)                                \
    F(uint32_t, rows)                                        \
    F(uint32_t, k)                                           \
    F(const void *, weights)                                 \
    F(const void *, scales)                                  \
    F(const void *, input)                                   \
    F(const void *, input_scales)                            \
    F(void *, output)                                        \
    F(nvfp4_global_scale, weight_scale) /* only in a list */ \
    F(nvfp4_global_scale, input_scale)
NV4_PARAMS(nv4_product_group, NV4_GROUP_FIELDS)

#define NV4_PRODUCT_FIELDS(F)                           \
    F(unsigned char[sizeof(nv4_tensor_map)], input_map) \
    F(nv4_finish_params, finish)                        \
    F(nv4_id_params, ids)                               \
    F(const void *, gate_weights)                       \
    F(const void *, gate_scales)                        \
    F(const void *, table) /* of groups */              \
    F(const void *, row_tokens)                         \
    F(void *, shared_sums) /* of stream-K */            \
    F(void *, counters)                                 \
    F(void *, output_scales)                            \
    F(nvfp4_global_scale, output_scale)                 \
    F(int64_t, input_batch_stride)                      \
    F(int64_t, input_scale_batch_stride)                \
    F(int64_t, output_batch_stride)                     \
    F(uint32_t, group_count)                            \
    F(uint32_t, whole_tiles)                            \
    F(uint32_t, line_length)                            \
    F(uint32_t, quota)                                  \
    F(uint32_t, sharers)                                \
    F(uint32_t, band_count)                             \
    F(uint32_t, band_width)                             \
    F(uint32_t, input_tokens)    /* of all groups */    \
    F(nv4_product_group, groups) /* see nv4_groups_in */
NV4_PARAMS(nv4_product_params, NV4_PRODUCT_FIELDS)

enum {
    NV4_MOST_PRODUCT_BYTES =
        sizeof(nv4_product_params) + NVFP4_MAX_GROUPS * sizeof(nv4_product_group) + sizeof(nv4_tensor_map)
};

/* A list's groups run on past the struct, and one more marks the end of the line. */
static inline nv4_product_group *nv4_groups_in(nv4_product_params *params)
{
    return (void *)((char *)params + offsetof(nv4_product_params, groups));
}

/* A main loop, and the kernel that it is part of. */
struct nv4_multiplier {
    const char *kernel_name, *template_path;
    const char *instruction; /* as the templates know it */
    const char *order;       /* of K, in product/fragments.ptx; NULL for the cheapest */
    bool takes_fp4;          /* as it is stored, so that no decode leaves the sums too small */
    bool by_boxes;           /* product.ptx's producers bring NVFP4 values by TMA */
    bool has_own_roles;      /* its kernel is not product.ptx */
    int bf16_shortfall;      /* the further powers of two by which its bf16 weights are too small */
    /* Sets the values of its own templates, and its parameters' size. */
    void (*describe)(const nv4_recipe *recipe, const nv4_phase *phase, nv4_kernel_spec *kernel);
    /* If TMA brings the input: adds the tensor maps to a run's parameters, which are otherwise complete. */
    nvfp4_status (*encode)(const nv4_recipe *recipe, const nv4_phase *phase, nv4_product_params *params,
                           const nv4_launcher *launcher);
};

nvfp4_status nv4_encode_wgmma_input(const nv4_recipe *recipe, const nv4_phase *phase, nv4_product_params *params,
                                    const nv4_launcher *launcher);

#endif
