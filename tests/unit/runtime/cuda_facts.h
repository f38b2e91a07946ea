/* Values that must be the same under cuda/types.h and under NVIDIA's cuda.h. */
#ifndef NV4_TESTS_CUDA_FACTS_H
#define NV4_TESTS_CUDA_FACTS_H

#include <stddef.h>
#include <stdint.h>

/* clang-format off */
#define CUDA_FACTS(X) \
    X(CUDA_SUCCESS) \
    X(CUDA_ERROR_INVALID_VALUE) \
    X(CUDA_ERROR_OUT_OF_MEMORY) \
    X(CUDA_ERROR_INVALID_IMAGE) \
    X(CUDA_ERROR_INVALID_CONTEXT) \
    X(CUDA_ERROR_NO_BINARY_FOR_GPU) \
    X(CUDA_ERROR_INVALID_PTX) \
    X(CUDA_ERROR_UNSUPPORTED_PTX_VERSION) \
    X(CUDA_ERROR_INVALID_SOURCE) \
    X(CUDA_ERROR_INVALID_HANDLE) \
    X(CUDA_ERROR_NOT_FOUND) \
    X(CUDA_ERROR_NOT_READY) \
    X(CUDA_ERROR_NOT_SUPPORTED) \
    X(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) \
    X(CUDA_ERROR_UNKNOWN) \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) \
    X(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE) \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) \
    X(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES) \
    X(CU_FUNC_ATTRIBUTE_NUM_REGS) \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) \
    X(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) \
    X(CU_STREAM_NON_BLOCKING) \
    X(CU_EVENT_DEFAULT) \
    X(CU_GET_PROC_ADDRESS_LEGACY_STREAM) \
    X(CU_STREAM_CAPTURE_MODE_GLOBAL) \
    X(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) \
    X(CU_STREAM_CAPTURE_MODE_RELAXED) \
    X(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) \
    X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT8) \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT16) \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT32) \
    X(CU_TENSOR_MAP_SWIZZLE_NONE) \
    X(CU_TENSOR_MAP_SWIZZLE_32B) \
    X(CU_TENSOR_MAP_SWIZZLE_64B) \
    X(CU_TENSOR_MAP_SWIZZLE_128B) \
    X(CU_TENSOR_MAP_INTERLEAVE_NONE) \
    X(CU_TENSOR_MAP_L2_PROMOTION_L2_128B) \
    X(CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) \
    X(CU_STREAM_LEGACY) \
    X(CU_STREAM_PER_THREAD) \
    X(sizeof(CUdevice)) \
    X(sizeof(CUdeviceptr)) \
    X(sizeof(CUresult)) \
    X(sizeof(CUstreamCaptureMode)) \
    X(sizeof(CUlaunchAttribute)) \
    X(sizeof(CUlaunchConfig)) \
    X(_Alignof(CUlaunchAttribute)) \
    X(offsetof(CUlaunchAttribute, value.programmaticStreamSerializationAllowed)) \
    X(offsetof(CUlaunchAttribute, value.clusterDim.z)) \
    X(offsetof(CUlaunchConfig, gridDimY)) \
    X(offsetof(CUlaunchConfig, gridDimZ)) \
    X(offsetof(CUlaunchConfig, blockDimX)) \
    X(offsetof(CUlaunchConfig, blockDimY)) \
    X(offsetof(CUlaunchConfig, blockDimZ)) \
    X(offsetof(CUlaunchConfig, sharedMemBytes)) \
    X(offsetof(CUlaunchConfig, hStream)) \
    X(offsetof(CUlaunchConfig, attrs)) \
    X(offsetof(CUlaunchConfig, numAttrs))
/* clang-format on */

/* NULL if the build had no cuda.h. */
extern const uintptr_t *const reference_facts;

#endif
