/* libnvfp4: NVFP4 matrix products on NVIDIA GPUs. Plan once, run often.
 *
 * Conventions for the whole header:
 * - Fill every struct through its init macro first. That records the size you compiled with,
 *   which lets later releases add fields.
 * - Strides are in bytes. NVFP4_PACKED, the default, means no gaps. A batch stride of 0 shares one
 *   operand among all batches.
 * - Pointers in the *_args structs are device pointers, unless a comment says otherwise.
 * - After any status but NVFP4_OK, nvfp4_last_error() says why, and nothing was written.
 */
#ifndef NVFP4_H
#define NVFP4_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__)
#define NVFP4_API __attribute__((visibility("default")))
#else
#define NVFP4_API
#endif

#define NVFP4_VERSION_MAJOR 0
#define NVFP4_VERSION_MINOR 2
#define NVFP4_VERSION_PATCH 0

/* The version of the library in use, as "major.minor.patch". */
NVFP4_API const char *nvfp4_version(void);

/* ---- Errors ---------------------------------------------------------------------------------- */

typedef enum nvfp4_status {
    NVFP4_OK = 0,
    NVFP4_ERROR_INVALID_ARGUMENT = 1,
    NVFP4_ERROR_UNSUPPORTED = 2, /* well formed, but past a limit or not for this GPU */
    NVFP4_ERROR_NO_DEVICE = 3,   /* no driver, or no GPU */
    NVFP4_ERROR_NO_COMPILER = 4,
    NVFP4_ERROR_COMPILE = 5,
    NVFP4_ERROR_CACHE_MISS = 6,
    NVFP4_ERROR_OUT_OF_MEMORY = 7,
    NVFP4_ERROR_DRIVER = 8,
    NVFP4_ERROR_WRONG_RESULT = 9, /* no variant passed the tuner's check */
    NVFP4_ERROR_INTERRUPTED = 10,
    NVFP4_ERROR_IO = 11,
    NVFP4_ERROR_INTERNAL = 12
} nvfp4_status;

NVFP4_API const char *nvfp4_status_name(nvfp4_status status);

/* The message of this thread's latest failure. Never NULL; valid until the thread's next call. */
NVFP4_API const char *nvfp4_last_error(void);

/* ---- Shared types ---------------------------------------------------------------------------- */

#define NVFP4_PACKED (-1)
#define NVFP4_MAX_SEGMENTS 8
#define NVFP4_MAX_GROUPS 256
#define NVFP4_MAX_EXPERTS 4096
#define NVFP4_MAX_TOPK 64
#define NVFP4_COUNTER_BYTES 16384

/* The same type as CUstream and cudaStream_t. */
typedef struct CUstream_st *nvfp4_stream;

typedef enum nvfp4_type {
    NVFP4_TYPE_FP4 = 0, /* e2m1 pairs, with an e4m3 scale for every 16 along K */
    NVFP4_TYPE_FP16 = 1,
    NVFP4_TYPE_BF16 = 2,
    NVFP4_TYPE_FP32 = 3,
    NVFP4_TYPE_INT32 = 4,
    NVFP4_TYPE_INT64 = 5,
    NVFP4_TYPE_E4M3 = 6 /* of block scales */
} nvfp4_type;

typedef enum nvfp4_scale_layout {
    NVFP4_SCALES_ROW_MAJOR = 0,
    NVFP4_SCALES_SWIZZLED = 1 /* 128x4 tiles; each batch or expert is padded separately */
} nvfp4_scale_layout;

typedef enum nvfp4_activation {
    NVFP4_ACTIVATION_NONE = 0,
    NVFP4_ACTIVATION_SILU = 1,
    NVFP4_ACTIVATION_GELU_TANH = 2,
    NVFP4_ACTIVATION_RELU2 = 3,
    NVFP4_ACTIVATION_SILU_CLAMP = 4, /* gate at most clamp_limit, up within +-clamp_limit */
    NVFP4_ACTIVATION_GELU = 5,       /* the exact one, with erf */
    /* These two need a gate, and hold up within +-clamp_limit. */
    NVFP4_ACTIVATION_SWIGLU_OAI = 6, /* g sigmoid(alpha g) (up + 1), where g is the gate, at most clamp_limit */
    NVFP4_ACTIVATION_SWIGLUSTEP = 7  /* min(silu(gate), clamp_limit) up */
} nvfp4_activation;

/* The arithmetic of a product. docs/fp8.md and docs/fp4.md define the two that round. */
typedef enum nvfp4_compute {
    NVFP4_COMPUTE_EXACT = 0,
    NVFP4_COMPUTE_FP8 = 1, /* weights and a 16-bit input are rounded to e4m3 where that is faster */
    NVFP4_COMPUTE_FP4 = 2  /* a 16-bit input is always quantised to NVFP4, under input_global_scale */
} nvfp4_compute;

/* On a 16-bit input, before the product: x / sqrt(mean(x^2) + norm_eps) * w along K, with one rounding. */
typedef enum nvfp4_norm {
    NVFP4_NORM_NONE = 0,
    NVFP4_NORM_RMS = 1,         /* w is norm_weight, as in Llama */
    NVFP4_NORM_RMS_PLUS_ONE = 2 /* w is 1 + norm_weight, as in Gemma */
} nvfp4_norm;

/* An operand's fp32 factor; 1 after init. A plain value: this struct will never change. */
typedef struct nvfp4_global_scale {
    const float *device; /* read when the kernel runs; for stacked experts, one for each */
    float value;         /* used when device is NULL */
    int32_t reciprocal;  /* nonzero: divide by it, as compressed-tensors does */
} nvfp4_global_scale;

/* ---- Contexts -------------------------------------------------------------------------------- */

/* A cache, and one CUDA context's loaded kernels. Any number of threads may share it. */
typedef struct nvfp4_context nvfp4_context;

typedef enum nvfp4_compiler {
    NVFP4_COMPILER_AUTO = 0,
    NVFP4_COMPILER_NVJITLINK = 1,
    NVFP4_COMPILER_NVRTC = 2
} nvfp4_compiler;

typedef enum nvfp4_effort {
    NVFP4_EFFORT_DEFAULT = 0,   /* for a plan, its context's; for a context, ESTIMATE */
    NVFP4_EFFORT_ESTIMATE = 1,  /* a record if there is one, else the cost model */
    NVFP4_EFFORT_MEASURE = 2,   /* tune within the time budget, unless already tuned */
    NVFP4_EFFORT_CACHE_ONLY = 3 /* never compile; a miss is NVFP4_ERROR_CACHE_MISS */
} nvfp4_effort;

typedef enum nvfp4_log_level { NVFP4_LOG_WARNING = 1, NVFP4_LOG_INFO = 2, NVFP4_LOG_DEBUG = 3 } nvfp4_log_level;

/* May be called from several threads at once, and must not call into the library. */
typedef void (*nvfp4_log_callback)(void *user, nvfp4_log_level level, const char *message);

#define NVFP4_CURRENT_DEVICE (-1)

typedef struct nvfp4_context_options {
    size_t size;
    /* An ordinal, for that GPU's primary CUDA context. NVFP4_CURRENT_DEVICE, the default, takes the
     * calling thread's CUDA context, or GPU 0 if it has none. */
    int32_t device;
    nvfp4_compiler compiler;
    nvfp4_effort effort;
    int32_t trust_shared_cache; /* nonzero: load code from a folder that any user can write to */
    const char *arch;           /* "sm_90a": use no GPU; plans fill the cache and cannot run */
    const char *features;       /* "sm_80": use only the instructions of this older target */
    const char *cache_dir;      /* NULL: $NVFP4_CACHE_DIR, else the XDG folder. "": memory only */
    const char *compiler_path;  /* folders to search first, separated by ':' */
    nvfp4_log_callback log;
    void *log_user;
} nvfp4_context_options;

typedef struct nvfp4_context_info {
    size_t size;
    const char *arch;        /* the strings live as long as the context */
    const char *device_name; /* NULL with no GPU */
    const char *cache_dir;   /* NULL for memory only */
    uint64_t memory_hits;    /* kernels that were already loaded */
    uint64_t disk_hits;
    uint64_t compiles;
} nvfp4_context_info;

NVFP4_API void nvfp4_context_options_init_sized(nvfp4_context_options *options, size_t size);
NVFP4_API void nvfp4_context_info_init_sized(nvfp4_context_info *info, size_t size);
#define nvfp4_context_options_init(options) nvfp4_context_options_init_sized(options, sizeof *(options))
#define nvfp4_context_info_init(info) nvfp4_context_info_init_sized(info, sizeof *(info))

/* options may be NULL. */
NVFP4_API nvfp4_status nvfp4_context_create(const nvfp4_context_options *options, nvfp4_context **context);
/* Plans that are still alive keep working, and the last one frees the context. NULL is fine. */
NVFP4_API void nvfp4_context_destroy(nvfp4_context *context);
NVFP4_API nvfp4_status nvfp4_context_get_info(const nvfp4_context *context, nvfp4_context_info *info);

/* Clears a workspace's counters. Call it once, on the stream that will use the workspace or before
 * it. After that the workspace serves any plans, on one stream at a time. Align it to 256 bytes. */
NVFP4_API nvfp4_status nvfp4_workspace_init(nvfp4_context *context, void *workspace, size_t workspace_size,
                                            nvfp4_stream stream);

/* ---- Problems and plans ---------------------------------------------------------------------- */

/* Any descriptor, checked. Its text form is lossless: "gemm:m=1..64,n=4096,k=7168,input=bf16". */
typedef struct nvfp4_problem nvfp4_problem;

NVFP4_API nvfp4_status nvfp4_problem_parse(const char *text, nvfp4_problem **problem);
/* As snprintf: writes at most capacity bytes, and returns the whole text's length. */
NVFP4_API size_t nvfp4_problem_format(const nvfp4_problem *problem, char *text, size_t capacity);
NVFP4_API void nvfp4_problem_destroy(nvfp4_problem *problem);

/* Loaded kernels for one problem. Immutable, so threads may run it at once. */
typedef struct nvfp4_plan nvfp4_plan;

typedef struct nvfp4_plan_options {
    size_t size;
    const char *variant;   /* pins one: "tile=8,threads_per_row=16", "family=wgmma" */
    double budget_seconds; /* for NVFP4_EFFORT_MEASURE */
    nvfp4_effort effort;
    int32_t reserved;
} nvfp4_plan_options;

typedef enum nvfp4_origin {
    NVFP4_ORIGIN_COST_MODEL = 0,
    NVFP4_ORIGIN_SHIPPED_RECORD = 1,
    NVFP4_ORIGIN_STORED_RECORD = 2,
    NVFP4_ORIGIN_MEASURED = 3,
    NVFP4_ORIGIN_PINNED = 4
} nvfp4_origin;

/* A plan for a range of M holds several choices. Each serves the calls up to its max_m. */
typedef struct nvfp4_choice_info {
    size_t size;
    int64_t max_m;
    const char *variant; /* lives as long as the plan */
    double microseconds; /* as tuned; 0 if it was never timed */
    nvfp4_origin origin;
    int32_t kernel_count;
    nvfp4_compute compute; /* the arithmetic that it uses, of those that the problem permits */
    int32_t reserved;
} nvfp4_choice_info;

NVFP4_API void nvfp4_plan_options_init_sized(nvfp4_plan_options *options, size_t size);
NVFP4_API void nvfp4_choice_info_init_sized(nvfp4_choice_info *info, size_t size);
#define nvfp4_plan_options_init(options) nvfp4_plan_options_init_sized(options, sizeof *(options))
#define nvfp4_choice_info_init(info) nvfp4_choice_info_init_sized(info, sizeof *(info))

/* Wherever plan options are taken, they may be NULL. */
NVFP4_API nvfp4_status nvfp4_plan_create(nvfp4_context *context, const nvfp4_problem *problem,
                                         const nvfp4_plan_options *options, nvfp4_plan **plan);
/* NVFP4_OK if the context has kernels for the problem. Compiles and loads nothing. */
NVFP4_API nvfp4_status nvfp4_supported(nvfp4_context *context, const nvfp4_problem *problem,
                                       const nvfp4_plan_options *options);
/* Its kernels stay loaded while the context lives, so captured graphs stay valid. NULL is fine. */
NVFP4_API void nvfp4_plan_destroy(nvfp4_plan *plan);

NVFP4_API const nvfp4_problem *nvfp4_plan_problem(const nvfp4_plan *plan);
NVFP4_API size_t nvfp4_plan_workspace_size(const nvfp4_plan *plan); /* 0: it needs none */
/* Enough for a run with m tokens, which may be far less. */
NVFP4_API size_t nvfp4_plan_workspace_size_for(const nvfp4_plan *plan, int64_t m);
NVFP4_API int32_t nvfp4_plan_choice_count(const nvfp4_plan *plan);
NVFP4_API nvfp4_status nvfp4_plan_get_choice(const nvfp4_plan *plan, int32_t choice, nvfp4_choice_info *info);
/* Writes at most capacity bytes of one kernel's PTX module, and its whole length to *length. */
NVFP4_API nvfp4_status nvfp4_plan_get_ptx(const nvfp4_plan *plan, int32_t choice, int32_t kernel, char *text,
                                          size_t capacity, size_t *length);

/* ---- Any plan, with operands by name: for bindings ------------------------------------------- */

/* As a run's m: the M that the plan was made for. A plan for a range has no such default. */
#define NVFP4_PLANNED_M (-1)

/* Each is the field of that name in the *_args structs below. Later releases add more. */
typedef enum nvfp4_operand_name {
    NVFP4_OPERAND_END = 0,
    NVFP4_OPERAND_M = 1,
    NVFP4_OPERAND_TOKENS = 2,
    NVFP4_OPERAND_WORKSPACE = 3,
    NVFP4_OPERAND_INPUT = 4,
    NVFP4_OPERAND_INPUT_SCALES = 5,
    NVFP4_OPERAND_INPUT_GLOBAL_SCALE = 6,
    NVFP4_OPERAND_OUTPUT = 7,
    NVFP4_OPERAND_OUTPUT_SCALES = 8,
    NVFP4_OPERAND_OUTPUT_GLOBAL_SCALE = 9,
    NVFP4_OPERAND_WEIGHTS = 10,
    NVFP4_OPERAND_WEIGHT_SCALES = 11,
    NVFP4_OPERAND_WEIGHT_GLOBAL_SCALE = 12,
    NVFP4_OPERAND_BIAS = 13,
    NVFP4_OPERAND_GATE_WEIGHTS = 14,
    NVFP4_OPERAND_GATE_SCALES = 15,
    NVFP4_OPERAND_GATE_GLOBAL_SCALE = 16,
    NVFP4_OPERAND_GATE_BIAS = 17,
    NVFP4_OPERAND_UP_WEIGHTS = 18,
    NVFP4_OPERAND_UP_SCALES = 19,
    NVFP4_OPERAND_UP_GLOBAL_SCALE = 20,
    NVFP4_OPERAND_UP_BIAS = 21,
    NVFP4_OPERAND_DOWN_WEIGHTS = 22,
    NVFP4_OPERAND_DOWN_SCALES = 23,
    NVFP4_OPERAND_DOWN_GLOBAL_SCALE = 24,
    NVFP4_OPERAND_DOWN_BIAS = 25,
    NVFP4_OPERAND_OFFSETS = 26,
    NVFP4_OPERAND_IDS = 27,
    NVFP4_OPERAND_ROUTE_WEIGHTS = 28,
    NVFP4_OPERAND_EXPERT_MAP = 29,
    NVFP4_OPERAND_CLAMP_LIMIT = 30,
    NVFP4_OPERAND_ALPHA = 31,
    /* Optional, and only here: NVFP4_COUNTER_BYTES, aligned to 256 and zeroed once, for one stream at a time.
     * With them the workspace may hold anything, and needs no nvfp4_workspace_init. */
    NVFP4_OPERAND_COUNTERS = 32,
    NVFP4_OPERAND_RESIDUAL = 33,
    NVFP4_OPERAND_NORM_WEIGHT = 34,
    NVFP4_OPERAND_NORM_EPS = 35,
    NVFP4_OPERAND_DOWN_INPUT_GLOBAL_SCALE = 36
} nvfp4_operand_name;

typedef enum nvfp4_operand_kind {
    NVFP4_KIND_TENSOR = 0,       /* device and size */
    NVFP4_KIND_GLOBAL_SCALE = 1, /* device and size, or else value; and reciprocal */
    NVFP4_KIND_NUMBER = 2        /* value */
} nvfp4_operand_kind;

/* One argument of a run. A plain value: this struct will never change. Leave unused fields 0. */
typedef struct nvfp4_operand {
    nvfp4_operand_name name;
    int32_t index; /* the group of a list, or the segment of a GEMM's weight_global_scale */
    const void *device;
    size_t size; /* the bytes at `device`; too few are refused. 0: not stated, which a workspace may not be */
    double value;
    int32_t reciprocal;
    int32_t reserved;
} nvfp4_operand;

/* `operands` is a host array that ends with NVFP4_OPERAND_END, in any order. An operand that is left
 * out is as its *_args struct's init leaves it, and the last of two with one name and index counts. */
NVFP4_API nvfp4_status nvfp4_run(const nvfp4_plan *plan, const nvfp4_operand *operands, nvfp4_stream stream);

/* What a problem takes under one name and index. A tensor is [batches, rows, columns] elements; a
 * global scale on the device is [1, 1, columns]; a number has no extent. */
typedef struct nvfp4_operand_info {
    size_t size;
    const char *text; /* its name as a field: "gate_weights". Static */
    nvfp4_operand_name name;
    int32_t index;
    nvfp4_operand_kind kind;
    nvfp4_type type;
    int64_t batches, rows, columns;
    int64_t batch_stride, row_stride; /* swizzled scales have no row stride, and give 0 */
    size_t bytes;                     /* from its first byte to its last */
    int32_t alignment;
    int32_t has_tokens; /* nonzero: rows is the run's m or tokens */
    int32_t is_swizzled;
    int32_t is_written;
} nvfp4_operand_info;

NVFP4_API void nvfp4_operand_info_init_sized(nvfp4_operand_info *info, size_t size);
#define nvfp4_operand_info_init(info) nvfp4_operand_info_init_sized(info, sizeof *(info))

/* Every operand but the workspace and its counters. These need no GPU. */
NVFP4_API int32_t nvfp4_problem_operand_count(const nvfp4_problem *problem);
/* For a run with m tokens, or NVFP4_PLANNED_M for the most. In a list, m is of the operand's group. */
NVFP4_API nvfp4_status nvfp4_problem_get_operand(const nvfp4_problem *problem, int32_t operand, int64_t m,
                                                 nvfp4_operand_info *info);

/* ---- GEMV: output[M] = weights[M,K] input[K], for L batches ---------------------------------- */

typedef struct nvfp4_gemv_desc {
    size_t size;
    int64_t m, k, l;
    nvfp4_type input_type;  /* FP4 (default), FP16 or BF16 */
    nvfp4_type output_type; /* FP16 (default), BF16 or FP32 */
    nvfp4_scale_layout weight_scale_layout, input_scale_layout;
    int64_t weight_row_stride, weight_batch_stride;
    int64_t weight_scale_row_stride, weight_scale_batch_stride;
    int64_t input_batch_stride, input_scale_batch_stride, output_batch_stride;
    /* What the pointers are promised to be multiples of; 16 by default. */
    int32_t alignment;        /* weights and input: 8 or 16 */
    int32_t scale_alignment;  /* 1, 2, 4, 8 or 16 */
    int32_t output_alignment; /* from one element to 16 */
    int32_t reserved;
    /* Nonzero promises that earlier work on the stream does not write the weights or their block scales.
     * A run may then start on them while the kernel before it still runs. */
    int32_t constant_weights;
    int32_t reserved_2;
} nvfp4_gemv_desc;

typedef struct nvfp4_gemv_args {
    size_t size;
    const void *weights, *weight_scales;
    const void *input, *input_scales; /* input_scales is NULL for a 16-bit input */
    void *output;
    void *workspace;
    size_t workspace_size;
    nvfp4_global_scale weight_global_scale, input_global_scale;
} nvfp4_gemv_args;

NVFP4_API void nvfp4_gemv_desc_init_sized(nvfp4_gemv_desc *desc, size_t size, int64_t m, int64_t k);
NVFP4_API void nvfp4_gemv_args_init_sized(nvfp4_gemv_args *args, size_t size);
#define nvfp4_gemv_desc_init(desc, m, k) nvfp4_gemv_desc_init_sized(desc, sizeof *(desc), m, k)
#define nvfp4_gemv_args_init(args) nvfp4_gemv_args_init_sized(args, sizeof *(args))

NVFP4_API nvfp4_status nvfp4_problem_gemv(const nvfp4_gemv_desc *desc, nvfp4_problem **problem);
NVFP4_API nvfp4_status nvfp4_plan_gemv(nvfp4_context *context, const nvfp4_gemv_desc *desc,
                                       const nvfp4_plan_options *options, nvfp4_plan **plan);
NVFP4_API nvfp4_status nvfp4_run_gemv(const nvfp4_plan *plan, const nvfp4_gemv_args *args, nvfp4_stream stream);

/* ---- GEMM: output[M,N] = act(input[M,K] weights[N,K]^T + bias), for L batches ---------------- */

typedef struct nvfp4_gemm_desc {
    size_t size;
    int64_t m, n, k, l;
    int64_t min_m; /* 0: the plan is for exactly m. Else for every M from min_m to m */
    nvfp4_type input_type, output_type;
    nvfp4_scale_layout weight_scale_layout, input_scale_layout;
    int64_t weight_row_stride, weight_batch_stride;
    int64_t weight_scale_row_stride, weight_scale_batch_stride;
    /* Packed batch strides of the input and the output follow each run's M. */
    int64_t input_row_stride, input_batch_stride;
    int64_t input_scale_row_stride, input_scale_batch_stride;
    int64_t output_row_stride, output_batch_stride;
    int32_t alignment, scale_alignment, output_alignment;
    nvfp4_activation activation;
    int32_t has_bias;      /* [N], of the output's type, shared by the batches */
    int32_t segment_count; /* 0, or how many parts of N have a global scale each (fused QKV) */
    int64_t segment_widths[NVFP4_MAX_SEGMENTS];
    /* Dual only. Nonzero: gate and up are one tensor of 2 N rows, the gate's even and up's odd. Pass it as
     * both, and so too its scales and its bias. Strides are that tensor's. */
    int32_t interleaved;
    int32_t constant_weights; /* as in a GEMV descriptor */
    /* Not in dual. Nonzero: a residual is added in fp32, after the activation. It has the output's type,
     * strides and alignment, and may be the output itself. */
    int32_t has_residual;
    nvfp4_compute compute;
    nvfp4_norm norm;
    int32_t reserved;
} nvfp4_gemm_desc;

typedef struct nvfp4_gemm_args {
    size_t size;
    int64_t m; /* 0 launches nothing, and reads no pointer */
    const void *weights, *weight_scales;
    const void *input, *input_scales;
    const void *bias;
    void *output;
    void *workspace;
    size_t workspace_size;
    nvfp4_global_scale weight_global_scale[NVFP4_MAX_SEGMENTS]; /* [0] if there are no segments */
    nvfp4_global_scale input_global_scale;
    float clamp_limit;
    int32_t reserved;
    const void *residual;
    const void *norm_weight; /* [K], of the input's type, aligned to 16 */
    float norm_eps;
    int32_t reserved_2;
    void *output_scales; /* these two are for an FP4 output. Its scales are row-major and packed */
    nvfp4_global_scale output_global_scale;
} nvfp4_gemm_args;

NVFP4_API void nvfp4_gemm_desc_init_sized(nvfp4_gemm_desc *desc, size_t size, int64_t m, int64_t n, int64_t k);
NVFP4_API void nvfp4_gemm_args_init_sized(nvfp4_gemm_args *args, size_t size);
#define nvfp4_gemm_desc_init(desc, m, n, k) nvfp4_gemm_desc_init_sized(desc, sizeof *(desc), m, n, k)
#define nvfp4_gemm_args_init(args) nvfp4_gemm_args_init_sized(args, sizeof *(args))

NVFP4_API nvfp4_status nvfp4_problem_gemm(const nvfp4_gemm_desc *desc, nvfp4_problem **problem);
NVFP4_API nvfp4_status nvfp4_plan_gemm(nvfp4_context *context, const nvfp4_gemm_desc *desc,
                                       const nvfp4_plan_options *options, nvfp4_plan **plan);
NVFP4_API nvfp4_status nvfp4_run_gemm(const nvfp4_plan *plan, const nvfp4_gemm_args *args, nvfp4_stream stream);

/* ---- Dual: output[M,N] = act(input gate^T + gate_bias) * (input up^T + up_bias) --------------- */

/* Both weights have the descriptor's layout. The activation defaults to SiLU; no segments. */
typedef nvfp4_gemm_desc nvfp4_dual_desc;

typedef struct nvfp4_dual_args {
    size_t size;
    int64_t m;
    const void *gate_weights, *gate_scales;
    const void *up_weights, *up_scales;
    const void *input, *input_scales;
    const void *gate_bias, *up_bias;
    void *output;
    void *workspace;
    size_t workspace_size;
    nvfp4_global_scale gate_global_scale, up_global_scale, input_global_scale;
    float clamp_limit;
    int32_t reserved;
    float alpha; /* for SWIGLU_OAI */
    float norm_eps;
    const void *norm_weight;
    void *output_scales; /* as in a GEMM */
    nvfp4_global_scale output_global_scale;
} nvfp4_dual_args;

NVFP4_API void nvfp4_dual_desc_init_sized(nvfp4_dual_desc *desc, size_t size, int64_t m, int64_t n, int64_t k);
NVFP4_API void nvfp4_dual_args_init_sized(nvfp4_dual_args *args, size_t size);
#define nvfp4_dual_desc_init(desc, m, n, k) nvfp4_dual_desc_init_sized(desc, sizeof *(desc), m, n, k)
#define nvfp4_dual_args_init(args) nvfp4_dual_args_init_sized(args, sizeof *(args))

NVFP4_API nvfp4_status nvfp4_problem_dual(const nvfp4_dual_desc *desc, nvfp4_problem **problem);
NVFP4_API nvfp4_status nvfp4_plan_dual(nvfp4_context *context, const nvfp4_dual_desc *desc,
                                       const nvfp4_plan_options *options, nvfp4_plan **plan);
NVFP4_API nvfp4_status nvfp4_run_dual(const nvfp4_plan *plan, const nvfp4_dual_args *args, nvfp4_stream stream);

/* ---- Grouped: a list of independent GEMMs with packed rows, in one main launch ---------------- */

typedef struct nvfp4_grouped_desc {
    size_t size;
    int64_t group_count;
    const int64_t *m, *n, *k; /* host arrays, copied when planning; each m is a maximum */
    nvfp4_type input_type, output_type;
    nvfp4_scale_layout weight_scale_layout, input_scale_layout;
    int32_t alignment, scale_alignment, output_alignment;
    int32_t reserved;
    int32_t constant_weights; /* as in a GEMV descriptor */
    nvfp4_compute compute;
} nvfp4_grouped_desc;

typedef struct nvfp4_group_args {
    size_t size;
    int64_t m; /* the group's maximum by default; with 0 its pointers may be NULL */
    const void *weights, *weight_scales;
    const void *input, *input_scales;
    void *output;
    nvfp4_global_scale weight_global_scale, input_global_scale;
} nvfp4_group_args;

typedef struct nvfp4_grouped_args {
    size_t size;
    int64_t group_count;
    const nvfp4_group_args *groups; /* a host array, read before the call returns */
    void *workspace;
    size_t workspace_size;
} nvfp4_grouped_args;

NVFP4_API void nvfp4_grouped_desc_init_sized(nvfp4_grouped_desc *desc, size_t size, int64_t group_count,
                                             const int64_t *m, const int64_t *n, const int64_t *k);
NVFP4_API void nvfp4_group_args_init_sized(nvfp4_group_args *args, size_t size);
NVFP4_API void nvfp4_grouped_args_init_sized(nvfp4_grouped_args *args, size_t size);
#define nvfp4_grouped_desc_init(desc, group_count, m, n, k) \
    nvfp4_grouped_desc_init_sized(desc, sizeof *(desc), group_count, m, n, k)
#define nvfp4_group_args_init(args) nvfp4_group_args_init_sized(args, sizeof *(args))
#define nvfp4_grouped_args_init(args) nvfp4_grouped_args_init_sized(args, sizeof *(args))

NVFP4_API nvfp4_status nvfp4_problem_grouped(const nvfp4_grouped_desc *desc, nvfp4_problem **problem);
NVFP4_API nvfp4_status nvfp4_plan_grouped(nvfp4_context *context, const nvfp4_grouped_desc *desc,
                                          const nvfp4_plan_options *options, nvfp4_plan **plan);
NVFP4_API nvfp4_status nvfp4_run_grouped(const nvfp4_plan *plan, const nvfp4_grouped_args *args, nvfp4_stream stream);

/* ---- Experts: a GEMM or dual GEMM over rows sorted by expert, with offsets on the device ------ */

typedef struct nvfp4_experts_desc {
    size_t size;
    int64_t m, n, k, experts; /* m is the rows of input and output; weights are [experts,N,K] */
    int64_t min_m;
    nvfp4_type input_type, output_type;
    nvfp4_scale_layout weight_scale_layout, input_scale_layout;
    int64_t weight_expert_stride, weight_scale_expert_stride;
    int64_t input_row_stride, input_scale_row_stride, output_row_stride;
    int32_t alignment, scale_alignment, output_alignment;
    nvfp4_activation activation;
    int32_t gated; /* nonzero: act(input gate^T) * (input weights^T) */
    int32_t reserved;
    int32_t has_bias;         /* [experts,N] for each projection, of the output's type */
    int32_t interleaved;      /* as in a dual descriptor */
    int32_t constant_weights; /* as in a GEMV descriptor */
    nvfp4_compute compute;
} nvfp4_experts_desc;

typedef struct nvfp4_experts_args {
    size_t size;
    int64_t m;
    /* [experts + 1]. Expert e has the rows from offsets[e] to before offsets[e + 1]. Each offset is
     * first raised to the largest before it, and held within 0..m. Other rows are not written. */
    const int32_t *offsets;
    const void *weights, *weight_scales;
    const void *gate_weights, *gate_scales; /* NULL unless gated */
    const void *input, *input_scales;
    void *output;
    void *workspace;
    size_t workspace_size;
    nvfp4_global_scale weight_global_scale, gate_global_scale; /* for each expert */
    nvfp4_global_scale input_global_scale;                     /* one for all rows */
    float clamp_limit;
    int32_t reserved;
    const void *bias, *gate_bias;
    float alpha;
    int32_t reserved_2;
    void *output_scales;                    /* as in a GEMM */
    nvfp4_global_scale output_global_scale; /* one for all rows */
} nvfp4_experts_args;

NVFP4_API void nvfp4_experts_desc_init_sized(nvfp4_experts_desc *desc, size_t size, int64_t m, int64_t n, int64_t k,
                                             int64_t experts);
NVFP4_API void nvfp4_experts_args_init_sized(nvfp4_experts_args *args, size_t size);
#define nvfp4_experts_desc_init(desc, m, n, k, experts) \
    nvfp4_experts_desc_init_sized(desc, sizeof *(desc), m, n, k, experts)
#define nvfp4_experts_args_init(args) nvfp4_experts_args_init_sized(args, sizeof *(args))

NVFP4_API nvfp4_status nvfp4_problem_experts(const nvfp4_experts_desc *desc, nvfp4_problem **problem);
NVFP4_API nvfp4_status nvfp4_plan_experts(nvfp4_context *context, const nvfp4_experts_desc *desc,
                                          const nvfp4_plan_options *options, nvfp4_plan **plan);
NVFP4_API nvfp4_status nvfp4_run_experts(const nvfp4_plan *plan, const nvfp4_experts_args *args, nvfp4_stream stream);

/* ---- MoE: a whole expert layer, routed on the device ------------------------------------------ */

/* output[t] = sum over j of route_weights[t,j] * down_e(act(gate_e x) * up_e x), e = ids[t,j].
 * The intermediate and each expert's output are rounded to the input's type. */
typedef struct nvfp4_moe_desc {
    size_t size;
    int64_t tokens, hidden, inter, experts, topk;
    int64_t min_tokens;     /* as min_m */
    nvfp4_type input_type;  /* BF16 (default) or FP16 */
    nvfp4_type output_type; /* BF16 (default), FP16 or FP32 */
    nvfp4_type id_type;     /* INT32 (default) or INT64 */
    nvfp4_scale_layout weight_scale_layout;
    int64_t up_expert_stride, up_scale_expert_stride; /* of the gate too */
    int64_t down_expert_stride, down_scale_expert_stride;
    int64_t input_row_stride, output_row_stride;
    int32_t alignment, scale_alignment, output_alignment;
    nvfp4_activation activation; /* SiLU by default */
    int32_t gated;               /* 1 by default; 0: down_e(act(up_e x)) */
    int32_t reserved;
    int64_t global_experts;         /* 0, or the length of expert_map */
    int32_t has_bias;               /* for each expert and projection, of the input's type */
    int32_t interleaved;            /* as in a dual descriptor */
    int32_t route_weights_on_input; /* nonzero: they multiply x, and not the expert's output */
    int32_t constant_weights;       /* as in a GEMV descriptor */
    int32_t has_residual;           /* as in a GEMM descriptor */
    nvfp4_compute compute;
    nvfp4_norm norm;
    int32_t reserved_2;
} nvfp4_moe_desc;

typedef struct nvfp4_moe_args {
    size_t size;
    int64_t tokens;
    const void *ids;                        /* [tokens,topk]; one out of range contributes nothing */
    const float *route_weights;             /* [tokens,topk] */
    const void *gate_weights, *gate_scales; /* [experts,inter,hidden]; NULL unless gated */
    const void *up_weights, *up_scales;
    const void *down_weights, *down_scales; /* [experts,hidden,inter] */
    const void *input;
    void *output;
    void *workspace;
    size_t workspace_size;
    nvfp4_global_scale gate_global_scale, up_global_scale, down_global_scale; /* for each expert */
    float clamp_limit;
    int32_t reserved;
    const void *gate_bias, *up_bias; /* [experts,inter] */
    const void *down_bias;           /* [experts,hidden] */
    const int32_t *expert_map;       /* e = expert_map[id]; one out of range contributes nothing */
    float alpha;
    float norm_eps;
    const void *residual, *norm_weight;
    /* Under NVFP4_COMPUTE_FP4, for each expert: those that quantise its input and its intermediate. */
    nvfp4_global_scale input_global_scale, down_input_global_scale;
} nvfp4_moe_args;

NVFP4_API void nvfp4_moe_desc_init_sized(nvfp4_moe_desc *desc, size_t size, int64_t tokens, int64_t hidden,
                                         int64_t inter, int64_t experts, int64_t topk);
NVFP4_API void nvfp4_moe_args_init_sized(nvfp4_moe_args *args, size_t size);
#define nvfp4_moe_desc_init(desc, tokens, hidden, inter, experts, topk) \
    nvfp4_moe_desc_init_sized(desc, sizeof *(desc), tokens, hidden, inter, experts, topk)
#define nvfp4_moe_args_init(args) nvfp4_moe_args_init_sized(args, sizeof *(args))

NVFP4_API nvfp4_status nvfp4_problem_moe(const nvfp4_moe_desc *desc, nvfp4_problem **problem);
NVFP4_API nvfp4_status nvfp4_plan_moe(nvfp4_context *context, const nvfp4_moe_desc *desc,
                                      const nvfp4_plan_options *options, nvfp4_plan **plan);
NVFP4_API nvfp4_status nvfp4_run_moe(const nvfp4_plan *plan, const nvfp4_moe_args *args, nvfp4_stream stream);

/* ---- Quantising on the device: input[M,K] to packed NVFP4, as nvfp4_host_quantize ------------- */

typedef struct nvfp4_quantize_desc {
    size_t size;
    int64_t m, k;
    int64_t min_m;
    int64_t input_row_stride;
    nvfp4_type input_type;                  /* FP16 (default) or BF16 */
    nvfp4_scale_layout output_scale_layout; /* the swizzle's padding is written as zeros */
    int32_t alignment, scale_alignment;
} nvfp4_quantize_desc;

typedef struct nvfp4_quantize_args {
    size_t size;
    int64_t m;
    const void *input;
    void *output, *output_scales;
    nvfp4_global_scale output_global_scale; /* the factor that the result will be used with */
} nvfp4_quantize_args;

NVFP4_API void nvfp4_quantize_desc_init_sized(nvfp4_quantize_desc *desc, size_t size, int64_t m, int64_t k);
NVFP4_API void nvfp4_quantize_args_init_sized(nvfp4_quantize_args *args, size_t size);
#define nvfp4_quantize_desc_init(desc, m, k) nvfp4_quantize_desc_init_sized(desc, sizeof *(desc), m, k)
#define nvfp4_quantize_args_init(args) nvfp4_quantize_args_init_sized(args, sizeof *(args))

NVFP4_API nvfp4_status nvfp4_problem_quantize(const nvfp4_quantize_desc *desc, nvfp4_problem **problem);
NVFP4_API nvfp4_status nvfp4_plan_quantize(nvfp4_context *context, const nvfp4_quantize_desc *desc,
                                           const nvfp4_plan_options *options, nvfp4_plan **plan);
NVFP4_API nvfp4_status nvfp4_run_quantize(const nvfp4_plan *plan, const nvfp4_quantize_args *args, nvfp4_stream stream);

/* ---- The format, on the host. Every pointer here is host memory, and rows are packed ---------- */

/* The bytes that one matrix's scales take, padding included. 0 for sizes that are not valid. */
NVFP4_API size_t nvfp4_scales_size(int64_t rows, int64_t k, nvfp4_scale_layout layout);

/* The usual global scale for a tensor: its largest finite magnitude / (6 * 448), or 1 for zeros. */
NVFP4_API nvfp4_status nvfp4_host_global_scale(const void *input, nvfp4_type input_type, int64_t count, float *scale);

/* The input is FP16, BF16 or FP32. Here global_scale.device must be NULL. */
NVFP4_API nvfp4_status nvfp4_host_quantize(const void *input, nvfp4_type input_type, int64_t rows, int64_t k,
                                           nvfp4_global_scale global_scale, nvfp4_scale_layout layout, void *values,
                                           void *scales);
NVFP4_API nvfp4_status nvfp4_host_dequantize(const void *values, const void *scales, nvfp4_scale_layout layout,
                                             int64_t rows, int64_t k, nvfp4_global_scale global_scale,
                                             nvfp4_type output_type, void *output);
NVFP4_API nvfp4_status nvfp4_host_convert_scales(const void *from, nvfp4_scale_layout from_layout, int64_t rows,
                                                 int64_t k, nvfp4_scale_layout to_layout, void *to);
/* Fails, with counts and the first place, if a scale is NaN or has its sign bit set. */
NVFP4_API nvfp4_status nvfp4_host_validate_scales(const void *scales, nvfp4_scale_layout layout, int64_t rows,
                                                  int64_t k);

#ifdef __cplusplus
}
#endif

#endif
