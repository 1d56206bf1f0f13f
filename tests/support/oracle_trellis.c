#include "tests/support/oracle_trellis.h"

#include "tests/support/expect.h"

#include <math.h>
#include <stdlib.h>

static const float LEVELS_AT_4_BITS[64] = {
    0,   -34, -44, -73, -16, -5,  -11, -23, 43, 23, 14, 6,  -53, 73, 53, 34,
    -67, -46, -36, -30, -22, -13, -6,  0,   8,  14, 21, 27, 35,  50, 67, 98,
    -31, -83, -57, -40, -4,  -25, -18, -9,  25, 2,  9,  18, 83,  31, 40, 57,
    -40, -61, -98, -50, -9,  -20, -27, -15, 18, 7,  1,  12, 60,  38, 29, 46};
static const float LEVELS_AT_2_BITS[64] = {
    0,   35,  11,  -32, -66, 14,  -19, -26, 7,   65,  28,  -10, -38, -5,  17,  53,
    -29, -61, 34,  -1,  11,  -13, 45,  -53, -35, 18,  -3,  49,  -7,  -35, 78,  22,
    -16, 8,   -53, 38,  49,  -35, -2,  21,  26,  -7,  72,  -37, 30,  -82, -19, 3,
    35,  -18, -16, 10,  -28, 47,  17,  -2,  -6,  -52, -25, 19,  4,   29,  -49, -19};

static const float *levels_at(int bits) {
  return bits == 4 ? LEVELS_AT_4_BITS : LEVELS_AT_2_BITS;
}

int64_t oracle_trellis_bytes(int bits, int64_t dim) {
  return (dim * bits + 63) / 64 * 8;
}

/* Eight steps to an octave, from 2^-27. */
static float scale_of(int code) {
  return ldexpf((float)(8 + code % 8), code / 8 - 30);
}

float oracle_trellis_scale(int bits, const uint8_t *row, int64_t dim) {
  const uint8_t *last_word = row + oracle_trellis_bytes(bits, dim) - 8;
  int code = 0;
  for (int byte = 7; byte >= 0; byte--)
    code = 2 * code + last_word[byte] % 2;
  return scale_of(code);
}

float oracle_trellis_level(int bits, const uint8_t *row, int64_t column) {
  const uint8_t *word = row + column * bits / 64 * 8;
  const int64_t bit = column * bits % 64;
  return levels_at(bits)[(word[bit / 8] + 256 * word[(bit / 8 + 1) % 8]) / (1 << bit % 8) % 64];
}

typedef struct ring {
  int bits;
  int columns;
  int states;
  int counted; /* the columns within the dim */
  int code;    /* -1 in all words but the last */
  float targets[32];
  float costs[16];
  int kept[32][16]; /* each column's cheapest window into each state */
} ring;

/* With the sanitizers, this would be most of the encoder tests' time. */
__attribute__((no_sanitize("address", "undefined"))) static void walk(ring *word, int column) {
  const int bit = (word->bits * column + 4) % 64;
  const float *levels = levels_at(word->bits);
  float next[16];
  for (int window = 0; window < 64; window++) {
    const float error = column < word->counted ? word->targets[column] - levels[window] : 0;
    float cost = word->costs[window & (word->states - 1)] + error * error;
    if (word->code >= 0 && bit % 8 == 0 && (window >> 4 & 1) != (word->code >> bit / 8 & 1))
      cost = INFINITY;
    const int state = window >> word->bits;
    if (window == state << word->bits || cost < next[state]) {
      next[state] = cost;
      word->kept[column][state] = window;
    }
  }
  memcpy(word->costs, next, (size_t)word->states * sizeof *next);
}

static float encode_word(ring *word, uint8_t *bytes) {
  memset(word->costs, 0, sizeof word->costs);
  for (int step = 0; step < word->columns; step++)
    walk(word, (word->columns / 2 + step) % word->columns);
  int start = 0;
  for (int state = 1; state < word->states; state++)
    start = word->costs[state] < word->costs[start] ? state : start;
  for (int column = word->columns / 2 - 1; column >= 0; column--)
    start = word->kept[column][start] % word->states;

  for (int state = 0; state < word->states; state++)
    word->costs[state] = state == start ? 0 : INFINITY;
  for (int column = 0; column < word->columns; column++)
    walk(word, column);
  memset(bytes, 0, 8);
  for (int column = word->columns - 1, state = start; column >= 0; column--) {
    const int window = word->kept[column][state];
    bytes[column * word->bits / 8] |=
        (uint8_t)(window % (1 << word->bits) << column * word->bits % 8);
    state = window % word->states;
  }
  return word->costs[start];
}

static float encode_at(int bits, const float *values, int64_t dim, int code, uint8_t *row) {
  const float scale = scale_of(code);
  ring word = {.bits = bits, .columns = 64 / bits, .states = 64 >> bits};
  float cost = 0;
  for (int64_t first = 0; first < dim; first += word.columns) {
    word.counted = (int)embq_min(word.columns, dim - first);
    word.code = first + word.columns >= dim ? code : -1;
    for (int column = 0; column < word.counted; column++)
      word.targets[column] = values[first + column] * (1 / scale);
    cost += encode_word(&word, row + first * bits / 8);
  }
  return cost * (scale * scale);
}

/* The code of the greatest scale that is at most this one, if codes had no ends. */
static int code_below(float scale) {
  const int exponent = scale < 0x1p-126F ? -126 : ilogbf(scale);
  return 8 * (exponent + 26) + (int)ldexpf(scale, 3 - exponent);
}

void oracle_trellis_encode(int bits, const float *values, int64_t dim, uint8_t *row) {
  float squares = 0;
  float peak = 0;
  for (int64_t column = 0; column < dim; column++) {
    squares += values[column] * values[column];
    peak = fmaxf(peak, fabsf(values[column]));
  }
  cr_assert(peak < 2048, "no trellis row holds %g: %s", peak, what_is_tried());
  const int low = code_below(sqrtf(squares / (float)dim) * 0.0325F) - 2;
  const int high = (int)embq_max(low + 4, code_below(peak / (bits == 4 ? 98.0F : 112.0F)));
  const int64_t bytes = oracle_trellis_bytes(bits, dim);
  uint8_t *tried = malloc((size_t)bytes);
  float least = INFINITY;
  for (int step = 0; step <= 4 && peak > 0; step++) {
    const int code = (int)embq_min(embq_max(low + (high - low) * step / 4, 0), 255);
    const float error = encode_at(bits, values, dim, code, tried);
    if (error < least)
      memcpy(row, tried, (size_t)bytes);
    least = fminf(least, error);
  }
  free(tried);
}
