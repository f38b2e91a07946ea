/* cuTensorMapEncodeTiled, with the checks that cuda.h lists. */
#include "driver/state.h"

#define CHECK(condition, ...) \
    TRY((condition) ? CUDA_SUCCESS : report(CUDA_ERROR_INVALID_VALUE, "cuTensorMapEncodeTiled: " __VA_ARGS__))

CUresult cuTensorMapEncodeTiled(CUtensorMap *opaque, CUtensorMapDataType data_type, cuuint32_t rank, void *base,
                                const cuuint64_t *sizes, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *element_strides, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                                CUtensorMapFloatOOBfill fill)
{
    static const uint8_t element_bytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};
    ENTER();
    context *c;
    TRY(current_context(&c));
    REQUIRE(driver.devices[c->device].architecture.number >= 90, NOT_SUPPORTED);
    CHECK(opaque && (uintptr_t)opaque % 64 == 0, "the map, at %p, must be aligned to 64 bytes", (void *)opaque);
    CHECK(rank >= 1 && rank <= 5, "the rank is %u, and must be 1 to 5", rank);
    CHECK(base && (uintptr_t)base % 16 == 0, "the base, %p, must be aligned to 16 bytes", base);
    CHECK((size_t)data_type < COUNT(element_bytes) && !interleave && !fill && swizzle <= CU_TENSOR_MAP_SWIZZLE_128B &&
              promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
          "this type, interleave, swizzle, promotion or fill is not simulated");
    tensor_map map = {.magic = TENSOR_MAP_MAGIC, .address = (uintptr_t)base, .rank = (uint8_t)rank};
    map.flags = driver.devices[c->device].architecture.number >= 100 ? TENSOR_MAP_IS_LARGE : 0;
    map.swizzle_bytes = swizzle ? (uint8_t)(16 << swizzle) : 0;
    uint64_t box_bytes = element_bytes[data_type];
    for (uint32_t axis = 0; axis < rank; axis++) {
        CHECK(sizes[axis] && sizes[axis] <= 1ull << 32, "size %u is %lu, and must be 1 to 2^32", axis, sizes[axis]);
        CHECK(box[axis] && box[axis] <= 256, "side %u of the box is %u, and must be 1 to 256", axis, box[axis]);
        CHECK(element_strides[axis] == 1, "an element stride of %u is not simulated", element_strides[axis]);
        map.sizes[axis] = sizes[axis];
        map.box[axis] = (uint16_t)box[axis];
        map.strides[axis] = axis ? strides[axis - 1] : element_bytes[data_type];
        box_bytes *= box[axis];
        CHECK(!axis || (map.strides[axis] % 16 == 0 && map.strides[axis] < 1ull << 40),
              "the stride of axis %u is %lu, and must be a multiple of 16 below 2^40", axis, map.strides[axis]);
    }
    uint32_t row_bytes = box[0] * element_bytes[data_type];
    CHECK(row_bytes % 16 == 0 && (!swizzle || row_bytes <= map.swizzle_bytes),
          "a row of the box has %u bytes, and must be a multiple of 16 that fits the swizzle", row_bytes);
    CHECK(box_bytes <= 228 << 10, "the box has %lu bytes, more than shared memory", box_bytes);
    memset(opaque, 0, 128);
    memcpy(opaque, &map, sizeof map);
    return CUDA_SUCCESS;
}
