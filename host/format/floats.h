/* Bit-exact float conversions and ordering, compiled for both the host and the GPU. */
#ifndef EMBQ_FORMAT_FLOATS_H
#define EMBQ_FORMAT_FLOATS_H

#include "embq/view.h"

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define EMBQ_SCALAR static __host__ __device__ __forceinline__
#else
#define EMBQ_SCALAR static inline
#endif

#define EMBQ_F32_SIGN 0x80000000U
#define EMBQ_F32_INFINITY 0x7f800000U

EMBQ_SCALAR uint32_t embq_f32_to_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

EMBQ_SCALAR float embq_f32_from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

EMBQ_SCALAR bool embq_is_finite(float value) {
  return (embq_f32_to_bits(value) & ~EMBQ_F32_SIGN) < EMBQ_F32_INFINITY;
}

EMBQ_SCALAR float embq_f16_to_f32(uint32_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = bits & 0x7fffU;
  /* A subnormal is its mantissa times 2^-24, which is the last place of 0.5. */
  const uint32_t subnormal = embq_f32_to_bits(embq_f32_from_bits(0x3f000000U | magnitude) - 0.5F);
  const uint32_t rebias = magnitude >= 0x7c00U ? 255U - 31U : 127U - 15U;
  const uint32_t normal = (magnitude << 13) + (rebias << 23);
  return embq_f32_from_bits(sign | (magnitude < 0x400U ? subnormal : normal));
}

EMBQ_SCALAR uint32_t embq_f32_to_f16(float value) {
  const uint32_t sign = (embq_f32_to_bits(value) >> 16) & 0x8000U;
  const uint32_t magnitude = embq_f32_to_bits(value) & ~EMBQ_F32_SIGN;
  if (magnitude >= 0x47800000U) /* 2^16 and beyond */
    return sign | (magnitude > EMBQ_F32_INFINITY ? 0x7e00U : 0x7c00U);
  if (magnitude < 0x38800000U) /* under 2^-14: adding 0.5 rounds to a multiple of 2^-24 */
    return sign | (embq_f32_to_bits(embq_f32_from_bits(magnitude) + 0.5F) & 0x7ffU);
  const uint32_t rounded = magnitude + 0xfffU + ((magnitude >> 13) & 1U);
  return sign | ((rounded - ((127U - 15U) << 23)) >> 13);
}

EMBQ_SCALAR uint32_t embq_f32_to_bf16(float value) {
  const uint32_t bits = embq_f32_to_bits(value);
  const bool is_nan = (bits & ~EMBQ_F32_SIGN) > EMBQ_F32_INFINITY;
  return is_nan ? 0x7fc0U : (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
}

EMBQ_SCALAR int embq_float_bytes(embq_dtype dtype) {
  return dtype == EMBQ_DTYPE_F32 ? 4 : 2;
}

/* The value of an F32, F16 or BF16 element, given in the low bits. */
EMBQ_SCALAR float embq_widen(uint32_t bits, embq_dtype dtype) {
  if (dtype == EMBQ_DTYPE_F16)
    return embq_f16_to_f32(bits);
  return embq_f32_from_bits(dtype == EMBQ_DTYPE_BF16 ? bits << 16 : bits);
}

EMBQ_SCALAR uint32_t embq_narrow(float value, embq_dtype dtype) {
  if (dtype == EMBQ_DTYPE_F16)
    return embq_f32_to_f16(value);
  return dtype == EMBQ_DTYPE_BF16 ? embq_f32_to_bf16(value) : embq_f32_to_bits(value);
}

EMBQ_SCALAR float embq_round_to(float value, embq_dtype dtype) {
  return embq_widen(embq_narrow(value, dtype), dtype);
}

/* Little-endian fields at any alignment. */
EMBQ_SCALAR uint32_t embq_load_bytes(const uint8_t *at, int count) {
  uint32_t bits = 0;
  for (int byte = 0; byte < count; byte++)
    bits |= (uint32_t)at[byte] << (8 * byte);
  return bits;
}

EMBQ_SCALAR void embq_store_bytes(uint8_t *at, uint32_t bits, int count) {
  for (int byte = 0; byte < count; byte++)
    at[byte] = (uint8_t)(bits >> (8 * byte));
}

EMBQ_SCALAR float embq_load_float(const uint8_t *array, int64_t index, embq_dtype dtype) {
  const int bytes = embq_float_bytes(dtype);
  return embq_widen(embq_load_bytes(array + index * bytes, bytes), dtype);
}

EMBQ_SCALAR void embq_store_float(uint8_t *array, int64_t index, embq_dtype dtype, float value) {
  const int bytes = embq_float_bytes(dtype);
  embq_store_bytes(array + index * bytes, embq_narrow(value, dtype), bytes);
}

/* Integers that order as the floats do, with -0 below +0 and NaNs beyond the infinities. A row's
 * least and greatest key are therefore finite only if the whole row is. */
EMBQ_SCALAR int32_t embq_order_key(float value) {
  const uint32_t bits = embq_f32_to_bits(value);
  return (int32_t)(bits & EMBQ_F32_SIGN ? bits ^ ~EMBQ_F32_SIGN : bits);
}

EMBQ_SCALAR float embq_from_order_key(int32_t key) {
  return embq_f32_from_bits(key < 0 ? (uint32_t)key ^ ~EMBQ_F32_SIGN : (uint32_t)key);
}

EMBQ_SCALAR float embq_ordered_max(float a, float b) {
  return embq_order_key(a) < embq_order_key(b) ? b : a;
}

#endif
