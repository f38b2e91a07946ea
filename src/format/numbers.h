/* The number formats, on the host. Every encoder rounds once, to nearest even. */
#ifndef NV4_FORMAT_NUMBERS_H
#define NV4_FORMAT_NUMBERS_H

#include "format/formats.h"

enum { NV4_E4M3_ONE = 0x38, NV4_E4M3_MAX = 0x7E, NV4_E4M3_NAN = 0x7F, NV4_E4M3_SIGN = 0x80 };

/* Reads the low four bits. */
float nv4_e2m1_decode(unsigned code);
/* Saturates at +-6 and keeps the sign of zero. NaN gives code 0. */
uint8_t nv4_e2m1_encode(float value);

/* Scales are unsigned: both functions ignore the sign. */
float nv4_e4m3_decode(uint8_t byte);
/* Saturates at 448. NaN gives NV4_E4M3_NAN. */
uint8_t nv4_e4m3_encode(float value);

/* These overflow to infinity. */
float nv4_fp16_decode(uint16_t bits);
uint16_t nv4_fp16_encode(double value);
float nv4_bf16_decode(uint16_t bits);
uint16_t nv4_bf16_encode(double value);

/* For FP16, BF16 and FP32. Arrays need no alignment. */
int nv4_float_bytes(nvfp4_type type); /* 0 for any other type */
float nv4_float_load(const void *array, nvfp4_type type, int64_t index);
void nv4_float_store(void *array, nvfp4_type type, int64_t index, double value);

#endif
