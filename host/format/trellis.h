/* The bytes of a trellis row, as docs/trellis.md defines them, for the host and the GPU.
 *
 * A row is a list of 64-bit words. Each column has a window of 6 bits in its word, which overlaps
 * the next columns' and wraps around, and picks one of 64 levels. */
#ifndef EMBQ_FORMAT_TRELLIS_H
#define EMBQ_FORMAT_TRELLIS_H

#include "host/format/floats.h"

enum {
  EMBQ_WORD_BYTES = 8,
  EMBQ_WINDOWS = 64,
  EMBQ_MOST_WORD_COLUMNS = 32,
  EMBQ_SCALE_CODE_BIAS = 800, /* plus a code, it is the top 12 bits of the scale */
  EMBQ_SCALE_CODE_SHIFT = 20,
  EMBQ_TRELLIS_PEAK_LIMIT = 2048 /* every magnitude in a row is less */
};

// clang-format off
#define EMBQ_TQ4_LEVELS                                                                            \
    0, -34, -44, -73, -16,  -5, -11, -23,  43,  23,  14,   6, -53,  73,  53,  34,                  \
  -67, -46, -36, -30, -22, -13,  -6,   0,   8,  14,  21,  27,  35,  50,  67,  98,                  \
  -31, -83, -57, -40,  -4, -25, -18,  -9,  25,   2,   9,  18,  83,  31,  40,  57,                  \
  -40, -61, -98, -50,  -9, -20, -27, -15,  18,   7,   1,  12,  60,  38,  29,  46
#define EMBQ_TQ2_LEVELS                                                                            \
    0,  35,  11, -32, -66,  14, -19, -26,   7,  65,  28, -10, -38,  -5,  17,  53,                  \
  -29, -61,  34,  -1,  11, -13,  45, -53, -35,  18,  -3,  49,  -7, -35,  78,  22,                  \
  -16,   8, -53,  38,  49, -35,  -2,  21,  26,  -7,  72, -37,  30, -82, -19,   3,                  \
   35, -18, -16,  10, -28,  47,  17,  -2,  -6, -52, -25,  19,   4,  29, -49, -19
// clang-format on

/* By window. */
EMBQ_SCALAR const float *embq_trellis_levels(int bits) {
  static const float levels[2][EMBQ_WINDOWS]
      __attribute__((aligned(256))) = {{EMBQ_TQ2_LEVELS}, {EMBQ_TQ4_LEVELS}};
  return levels[bits == 4];
}

EMBQ_SCALAR int embq_word_columns(int bits) {
  return 64 / bits;
}

/* At any alignment. */
EMBQ_SCALAR uint64_t embq_load_word(const uint8_t *at) {
  return (uint64_t)embq_load_bytes(at + 4, 4) << 32 | embq_load_bytes(at, 4);
}

EMBQ_SCALAR void embq_store_word(uint8_t *at, uint64_t word) {
  embq_store_bytes(at, (uint32_t)word, 4);
  embq_store_bytes(at + 4, (uint32_t)(word >> 32), 4);
}

EMBQ_SCALAR uint32_t embq_window(uint64_t word, int bits, int column) {
  const int shift = bits * column;
  return (uint32_t)(word >> shift | word << (-shift & 63)) % EMBQ_WINDOWS;
}

EMBQ_SCALAR float embq_scale_of_code(uint32_t code) {
  return embq_f32_from_bits((code + EMBQ_SCALE_CODE_BIAS) << EMBQ_SCALE_CODE_SHIFT);
}

/* The product gathers the lowest bit of each byte in its top byte. */
EMBQ_SCALAR float embq_trellis_scale(uint64_t last_word) {
  return embq_scale_of_code(
      (uint32_t)((last_word & 0x0101010101010101U) * 0x0102040810204080U >> 56));
}

EMBQ_SCALAR uint32_t embq_row_window(const uint8_t *row, int bits, int64_t column) {
  const int columns = embq_word_columns(bits);
  return embq_window(embq_load_word(row + column / columns * EMBQ_WORD_BYTES), bits,
                     (int)(column % columns));
}

#endif
