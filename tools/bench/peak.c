#include "bench/peak.h"

#include "tune/timing.h"

#include <dlfcn.h>
#include <math.h>
#include <string.h>

enum { OP_N = 0, OP_T = 1, R_16F = 2, COMPUTE_32F = 68, ALGORITHM_DEFAULT = -1 }; /* as in cublas_api.h */
enum { SIDE = 4096, MOST_ROWS = 8192, BURST = 8, BURSTS = 5 };

/* A smaller GPU is not worth the seconds that cuBLAS takes to load. */
enum { FEWEST_SMS = 16 };

typedef struct cublas {
    void *handle;
    int (*create)(void **handle);
    int (*destroy)(void *handle);
    int (*set_stream)(void *handle, CUstream stream);
    int (*gemm)(void *handle, int transpose_a, int transpose_b, int m, int n, int k, const void *alpha, const void *a,
                int a_type, int a_stride, const void *b, int b_type, int b_stride, const void *beta, void *c,
                int c_type, int c_stride, int compute_type, int algorithm);
} cublas;

double nv4_stated_tflops(const nv4_target *target)
{
    const double share_of_tensor_rate = 0.85; /* 765 TFLOP/s on an H100 */
    return share_of_tensor_rate * target->flops_per_us_per_sm * target->sm_count / 1e6;
}

static bool find(void *library, const char *name, void *function)
{
    void *symbol = dlsym(library, name);
    memcpy(function, (const void *)&symbol, sizeof symbol);
    return symbol != NULL;
}

static bool open_cublas(cublas *blas)
{
    static const char *const names[] = {"libcublas.so.13", "libcublas.so.12", "/usr/local/cuda/lib64/libcublas.so"};
    for (int i = 0; i < NV4_COUNT(names); i++) {
        void *library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL);
        if (library && find(library, "cublasCreate_v2", (void *)&blas->create) &&
            find(library, "cublasDestroy_v2", (void *)&blas->destroy) &&
            find(library, "cublasSetStream_v2", (void *)&blas->set_stream) &&
            find(library, "cublasGemmEx", (void *)&blas->gemm) && blas->create(&blas->handle) == 0)
            return true;
    }
    return false;
}

static size_t matrix_bytes(int rows)
{
    return (size_t)rows * SIDE * 2;
}

/* One call keeps the GPU busy while the rest are launched. */
static double time_burst(nv4_rig *rig, const cublas *blas, int rows)
{
    const float one = 1, zero = 0;
    char *weights = nv4_device_pointer(rig->arena.address), *input = weights + matrix_bytes(SIDE);
    for (int call = 0; call <= BURST; call++) {
        if (blas->gemm(blas->handle, OP_T, OP_N, SIDE, rows, SIDE, &one, weights, R_16F, SIDE, input, R_16F, SIDE,
                       &zero, input + matrix_bytes(MOST_ROWS), R_16F, SIDE, COMPUTE_32F, ALGORITHM_DEFAULT) != 0)
            return 0;
        if (call % BURST == 0 && rig->driver->cuEventRecord(rig->events[call / BURST], rig->stream) != CUDA_SUCCESS)
            return 0;
    }
    float milliseconds = 0;
    if (nv4_rig_wait(rig) != NVFP4_OK || rig->driver->cuEventElapsedTime(&milliseconds, rig->events[0], rig->events[1]))
        return 0;
    return 2.0 * SIDE * SIDE * rows * BURST / milliseconds / 1e9;
}

/* Random signs and mantissas: the rate on zeros is higher, since they draw less power. */
static nvfp4_status prepare(nv4_rig *rig)
{
    NV4_TRY(nv4_rig_reserve(rig, &rig->arena, matrix_bytes(SIDE + 2 * MOST_ROWS)));
    NV4_TRY(nv4_rig_reserve_events(rig, 2));
    return nv4_fill_signed(rig, (nv4_buffer){rig->arena.address, matrix_bytes(SIDE + MOST_ROWS)}, NVFP4_TYPE_FP16);
}

double nv4_measure_tflops(nv4_rig *rig)
{
    cublas blas;
    if (rig->device->sm_count < FEWEST_SMS || prepare(rig) != NVFP4_OK || !open_cublas(&blas))
        return 0;
    double best = 0;
    for (int rows = MOST_ROWS / 4; rows <= MOST_ROWS && blas.set_stream(blas.handle, rig->stream) == 0; rows *= 2) {
        double rates[BURSTS];
        for (int i = 0; i < BURSTS; i++)
            rates[i] = time_burst(rig, &blas, rows);
        best = fmax(best, nv4_median(rates, BURSTS));
    }
    blas.destroy(blas.handle);
    return best;
}
