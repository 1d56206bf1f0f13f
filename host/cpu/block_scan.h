/* The two passes over every block that is loaded: its hash, and a screen for invalid rows. Each set
 * of kernels compiles them for its own instructions. */
#ifndef EMBQ_CPU_BLOCK_SCAN_H
#define EMBQ_CPU_BLOCK_SCAN_H

#include "host/cpu/kernels.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#if defined(__AVX512BW__)
enum { SCAN_BYTES = 64 };
#elif defined(__AVX2__)
enum { SCAN_BYTES = 32 };
#else
enum { SCAN_BYTES = 16 };
#endif
enum { LONGEST_PERIOD = 64, MOST_PROBES = 3 };

typedef uint8_t scan_vector __attribute__((vector_size(SCAN_BYTES), aligned(1), may_alias));

static uint64_t hash_bytes(const void *data, int64_t bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(data, (size_t)bytes, seed);
}

/* A byte to look at. Its top bit in SUSPICION is set if it may belong to an invalid row. */
typedef struct byte_probe {
  int32_t offset;
  uint8_t mask;
  uint8_t step;
} byte_probe;

#define SUSPICION(bytes, mask, step) (((bytes) & (mask)) | (((bytes) & (mask)) + (step)))

/* The last byte of a float. An fp32 parameter below 2^113 cannot overflow a value. */
static byte_probe exponent_probe(int32_t end, embq_dtype dtype) {
  return dtype == EMBQ_DTYPE_F16 ? (byte_probe){end - 1, 0x7c, 0x04}
                                 : (byte_probe){end - 1, 0x78, 0x08};
}

/* Gives the period with which the probes repeat. Unused ones stay zero. */
static int32_t list_probes(const embq_row_shape *shape, byte_probe probes[MOST_PROBES]) {
  const embq_encoding encoding = shape->encoding;
  if (embq_is_float(encoding)) {
    probes[0] = exponent_probe(encoding.bits / 8, encoding.stored_dtype);
    return encoding.bits / 8;
  }
  probes[0] = exponent_probe(shape->row_bytes - shape->param_bytes, encoding.param_dtype);
  probes[1] = exponent_probe(shape->row_bytes, encoding.param_dtype);
  const int32_t used_bits = shape->dim * encoding.bits % 8;
  if (used_bits > 0)
    probes[2] = (byte_probe){shape->code_bytes - 1, (uint8_t)(0xff << used_bits), 0x7f};
  return shape->row_bytes;
}

/* Scans whole runs of SCAN_BYTES periods, which fill `period` vectors. */
static uint8_t scan_vectors(const uint8_t *data, int64_t runs, int32_t period,
                            const byte_probe *probes) {
  scan_vector masks[LONGEST_PERIOD] = {0};
  scan_vector steps[LONGEST_PERIOD] = {0};
  for (const byte_probe *probe = probes; probe < probes + MOST_PROBES && probe->mask; probe++) {
    for (int32_t at = probe->offset; at < period * SCAN_BYTES; at += period) {
      masks[at / SCAN_BYTES][at % SCAN_BYTES] = probe->mask;
      steps[at / SCAN_BYTES][at % SCAN_BYTES] = probe->step;
    }
  }
  scan_vector found = {0};
  for (const scan_vector *run = (const scan_vector *)data; runs > 0; runs--, run += period)
    for (int32_t index = 0; index < period; index++)
      found |= SUSPICION(run[index], masks[index], steps[index]);
  uint8_t any = 0;
  for (int lane = 0; lane < SCAN_BYTES; lane++)
    any |= found[lane];
  return any;
}

static bool are_plainly_valid(const uint8_t *data, const embq_row_shape *shape, int64_t rows) {
  if (embq_is_trellis(shape->encoding)) /* any bytes are */
    return true;
  byte_probe probes[MOST_PROBES] = {0};
  const int32_t period = list_probes(shape, probes);
  const int64_t bytes = rows * shape->row_bytes;
  const int64_t runs = period <= LONGEST_PERIOD ? bytes / period / SCAN_BYTES : 0;
  unsigned found = runs > 0 ? scan_vectors(data, runs, period, probes) : 0;
  for (int64_t start = runs * period * SCAN_BYTES; start < bytes; start += period)
#pragma GCC unroll 3
    for (const byte_probe *probe = probes; probe < probes + MOST_PROBES; probe++)
      found |= SUSPICION(data[start + probe->offset], probe->mask, probe->step);
  return (found & 0x80) == 0;
}

#endif
