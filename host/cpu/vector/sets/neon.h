/* The operations of vector.h on NEON, as every 64-bit Arm CPU has it: four floats to a vector. */
#ifndef EMBQ_CPU_VECTOR_SETS_NEON_H
#define EMBQ_CPU_VECTOR_SETS_NEON_H

#include "host/cpu/kernels.h"

#include <arm_neon.h>

#define LANES 4
#define LEVEL_GAIN 1.0F
#define CODE_STEP(bits) 1
#define VECTORS_AHEAD 768
#define SET_NAME "neon"
#define OF_SET(name) embq_neon_##name

#include "host/cpu/vector/vector.h"

/* A table lookup gives zero for this index. */
#define NO_BYTE 0xffU

INLINE floats splat(float value) {
  return vdupq_n_f32(value);
}

INLINE floats fused(floats a, floats b, floats addend) {
  return vfmaq_f32(addend, a, b);
}

INLINE floats float_min(floats a, floats b) {
  return vbslq_f32(vcltq_f32(a, b), a, b);
}

INLINE floats float_max(floats a, floats b) {
  return vbslq_f32(vcgtq_f32(a, b), a, b);
}

INLINE floats quick_min(floats a, floats b) {
  return vminq_f32(a, b);
}

INLINE floats greater_of(floats a, floats b) {
  return vmaxq_f32(a, b);
}

INLINE ints int_min(ints a, ints b) {
  return vminq_s32(a, b);
}

INLINE ints int_max(ints a, ints b) {
  return vmaxq_s32(a, b);
}

INLINE words word_max(words a, words b) {
  return vmaxq_u32(a, b);
}

INLINE int32_t least_lane(ints vector) {
  return vminvq_s32(vector);
}

INLINE int32_t greatest_lane(ints vector) {
  return vmaxvq_s32(vector);
}

INLINE ints every_other(ints a, ints b, bool odd) {
  return odd ? vuzp2q_s32(a, b) : vuzp1q_s32(a, b);
}

INLINE floats keep_first(floats vector, int count, floats fill) {
  return choose((ints){0, 1, 2, 3} < count, vector, fill);
}

/* Up to three items, without the call that copying a varying number of bytes would make. */
INLINE void copy_few(void *to, const void *from, size_t item_bytes, int count) {
  UNROLLED for (int at = 0; at < LANES - 1; at++) {
    if (at < count)
      memcpy((uint8_t *)to + at * item_bytes, (const uint8_t *)from + at * item_bytes, item_bytes);
  }
}

INLINE void copy_lanes(void *to, const void *from, size_t item_bytes, int count) {
  if (count == LANES)
    memcpy(to, from, LANES * item_bytes);
  else
    copy_few(to, from, item_bytes, count);
}

INLINE floats load_floats(const uint8_t *at, embq_dtype dtype, int count) {
  if (dtype == EMBQ_DTYPE_F32) {
    floats vector = {0};
    copy_lanes(&vector, at, 4, count);
    return vector;
  }
  uint16x4_t halves = {0};
  copy_lanes(&halves, at, 2, count);
  return dtype == EMBQ_DTYPE_F16 ? vcvt_f32_f16(vreinterpret_f16_u16(halves))
                                 : vreinterpretq_f32_u32(vshll_n_u16(halves, 16));
}

INLINE void store_floats(uint8_t *at, embq_dtype dtype, int count, floats vector) {
  if (dtype == EMBQ_DTYPE_F32) {
    copy_lanes(at, &vector, 4, count);
    return;
  }
  const uint16x4_t halves = dtype == EMBQ_DTYPE_F16 ? vreinterpret_u16_f16(vcvt_f16_f32(vector))
                                                    : vmovn_u32(bf16_bits(vector));
  copy_lanes(at, &halves, 2, count);
}

/* Arm's cores notice by themselves that whole lines are being written. */
INLINE void stream_floats(uint8_t *at, floats vector) {
  store_floats(at, EMBQ_DTYPE_F32, LANES, vector);
}

INLINE void end_streaming(void) {}

INLINE floats load_signed_bytes(const int8_t *at) {
  return vcvtq_f32_s32(
      vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)vdup_n_s32(load_int32((const uint8_t *)at))))));
}

INLINE floats load_unsigned_shorts(const uint8_t *at) {
  return vcvtq_f32_u32(vmovl_u16(vreinterpret_u16_u8(vld1_u8(at))));
}

INLINE floats round_down(floats vector) {
  return vrndmq_f32(vector);
}

INLINE floats round_to_f16(floats vector) {
  return vcvt_f32_f16(vcvt_f16_f32(vector));
}

INLINE vector_params load_half_params(const uint8_t *at) {
  const floats pair = vcvt_f32_f16(vreinterpret_f16_s32(vdup_n_s32(load_int32(at))));
  return (vector_params){vdupq_laneq_f32(pair, 0), vdupq_laneq_f32(pair, 1)};
}

INLINE void store_half_params(uint8_t *at, float scale, float bias) {
  store_floats(at, EMBQ_DTYPE_F16, 2, (floats){scale, bias, 0, 0});
}

/* Four bytes from `first` on, one to a lane, where `shift` puts them. */
INLINE words spread_bytes(uint8x16_t bytes, int first, int shift) {
  const words indexes = ((words){0, 1, 2, 3} + (uint32_t)first) << shift | ~(NO_BYTE << shift);
  return (words)vqtbl1q_u8(bytes, (uint8x16_t)indexes);
}

INLINE floats load_codes(const uint8_t *at, int bits) {
  const words codes = (words)vdupq_n_s32(load_int32(at)) >> (words){0, 1, 2, 3} * (uint32_t)bits;
  return vcvtq_f32_u32(codes & ((1U << bits) - 1));
}

/* Neighbouring vectors share a load of 16 bytes. Packed codes are masked where they lie. */
INLINE floats load_pooled_codes(const uint8_t *codes, int vector, int bits) {
  const int byte = vector * bits / 2;
  uint8x16_t bytes = vld1q_u8(codes + (int64_t)(byte / 16) * 16);
  __asm__("" : "+w"(bytes)); /* or GCC loads each vector's codes apart */
  if (bits == 8)
    return vcvtq_f32_u32(spread_bytes(bytes, byte % 16, 0));
  const words copies = bits == 4 ? (words)vdupq_n_u16(((uint16x8_t)bytes)[byte % 16 / 2])
                                 : (words)vdupq_n_u8(bytes[byte % 16]);
  return vcvtq_f32_u32(copies & ((1U << bits) - 1) << (words){0, 1, 2, 3} * (uint32_t)bits);
}

INLINE floats code_units(int bits) {
  return (floats)((127 - (ints){0, 1, 2, 3} * (bits % 8)) << 23);
}

INLINE void restore_codes(floats *step, int bits) {
  (void)step, (void)bits;
}

INLINE bool adds_by_multiplier(int vectors, int vector, int bits) {
  (void)vectors, (void)vector, (void)bits;
  return false;
}

INLINE uint8x16_t levels_of_windows(longs windows, int bits) {
  static const int8_t tables[2][EMBQ_WINDOWS] = {{EMBQ_TQ2_LEVELS}, {EMBQ_TQ4_LEVELS}};
  uint8x16x4_t table;
  memcpy(&table, tables[bits == 4], sizeof table);
  return vqtbl4q_u8(table, (uint8x16_t)windows & (EMBQ_WINDOWS - 1));
}

/* Words are rotated so that each byte begins with a window: first those of the even columns, and
 * then those of the odd ones. One lookup covers all 64 levels. */
INLINE level_group look_up_group(const uint8_t *at, int bits) {
  const uint64_t word = (uint64_t)load_int64(at);
  const longs evens = bits == 4 ? (longs)vld1q_u8(at) : (longs){word, word >> 4 | word << 60};
  const longs odds =
      bits == 4 ? vsriq_n_u64(evens << 60, evens, 4) : vsriq_n_u64(evens << 62, evens, 2);
  return (level_group){
      {(words)levels_of_windows(evens, bits), (words)levels_of_windows(odds, bits)}};
}

/* A level goes to the top byte of its lane, and is converted as a fixed-point number. */
INLINE floats widen_levels(level_group group, int part) {
  return vcvtq_n_f32_s32((ints)spread_bytes((uint8x16_t)group.parts[part / 4], part % 4 * 4, 24),
                         24);
}

INLINE void restore_group(floats group[GROUP_VECTORS], int bits) {
  floats pairs[GROUP_VECTORS];
  UNROLLED for (int64_t at = 0; at < GROUP_VECTORS / 2; at++) {
    pairs[2 * at] = vzip1q_f32(group[at], group[at + GROUP_VECTORS / 2]);
    pairs[2 * at + 1] = vzip2q_f32(group[at], group[at + GROUP_VECTORS / 2]);
  }
  UNROLLED for (int64_t at = 0; at < GROUP_VECTORS / 2; at++) {
    const longs first = (longs)pairs[at];
    const longs second = (longs)pairs[at + GROUP_VECTORS / 2];
    group[2 * at] = bits == 4 ? pairs[2 * at] : (floats)vzip1q_u64(first, second);
    group[2 * at + 1] = bits == 4 ? pairs[2 * at + 1] : (floats)vzip2q_u64(first, second);
  }
}

INLINE floats pick_level(const float *levels, int stride, int count, ints index) {
#define LEVEL(at) (int8_t) levels[(int64_t)stride * ((at) % count)]
#define FOUR(at) LEVEL(at), LEVEL((at) + 1), LEVEL((at) + 2), LEVEL((at) + 3)
  const int8x16_t table = {FOUR(0), FOUR(4), FOUR(8), FOUR(12)};
#undef FOUR
#undef LEVEL
  return vcvtq_n_f32_s32((ints)vqtbl1q_s8(table, (uint8x16_t)((words)index << 24 | 0xffffff)), 24);
}

INLINE void store_some_codes(uint8_t *at, floats steps, int count, int bits) {
  const uint32_t codes = vaddvq_u32(vcvtnq_u32_f32(steps) << (words){0, 1, 2, 3} * (uint32_t)bits);
  memcpy(at, &codes, (size_t)(count * bits + 7) / 8);
}

/* Converting to unsigned makes 0 of what is negative or NaN. */
INLINE void store_codes(uint8_t *at, const floats steps[4], int bits) {
  uint16x8_t halves[2];
  UNROLLED for (int64_t half = 0; half < 2; half++) {
    halves[half] = vuzp1q_u16((uint16x8_t)vcvtnq_u32_f32(steps[2 * half]),
                              (uint16x8_t)vcvtnq_u32_f32(steps[2 * half + 1]));
  }
  uint8x16_t codes = vuzp1q_u8((uint8x16_t)halves[0], (uint8x16_t)halves[1]);
  UNROLLED for (int width = bits; width < 8; width *= 2) {
    const uint8x16_t pairs = (uint8x16_t)((uint16x8_t)codes + ((uint16x8_t)codes >> (8 - width)));
    codes = vuzp1q_u8(pairs, pairs);
  }
  memcpy(at, &codes, 2 * (size_t)bits);
}

INLINE longs load_widened(const uint8_t *at) {
  return vmovl_u32(vreinterpret_u32_u8(vld1_u8(at)));
}

INLINE longs multiply_low_halves(longs vector, uint32_t factor) {
  return vmull_n_u32(vmovn_u64(vector), factor);
}

INLINE unsigned match_four_keys(const int64_t keys[4], int64_t key) {
  const int64x2_t wanted = vdupq_n_s64(key);
  const words matches = vuzp1q_u32((words)vceqq_s64(vld1q_s64(keys), wanted),
                                   (words)vceqq_s64(vld1q_s64(keys + 2), wanted));
  return vaddvq_u32(matches & (words){1, 2, 4, 8});
}

#endif
