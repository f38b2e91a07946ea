#include "format/formats.h"

#include "base/arith.h"

static const nv4_format formats[] = {
    {"fp4", NVFP4_TYPE_FP4, .bits = 4, .block = NV4_SCALE_BLOCK, .scale_type = NVFP4_TYPE_E4M3},
    {"fp16", NVFP4_TYPE_FP16, .bits = 16},
    {"bf16", NVFP4_TYPE_BF16, .bits = 16},
    {"fp32", NVFP4_TYPE_FP32, .bits = 32},
    {"int32", NVFP4_TYPE_INT32, .bits = 32},
    {"int64", NVFP4_TYPE_INT64, .bits = 64},
    {"e4m3", NVFP4_TYPE_E4M3, .bits = 8},
};

const nv4_format *nv4_format_of(nvfp4_type type)
{
    return (unsigned)type < NV4_COUNT(formats) ? &formats[type] : NULL;
}

const char *nv4_type_name(nvfp4_type type)
{
    return nv4_format_of(type) ? formats[type].name : "unknown";
}
