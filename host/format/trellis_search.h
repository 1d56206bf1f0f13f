/* The trellis encoder of docs/trellis.md, one fp32 operation at a time, for the host and the GPU.
 *
 * A state is the part of a window that the next column's shares. Window `v` leads from state
 * `v % states` to state `v >> bits`, so the bits that it leaves behind are `v % 2^bits`. */
#ifndef EMBQ_FORMAT_TRELLIS_SEARCH_H
#define EMBQ_FORMAT_TRELLIS_SEARCH_H

#include "host/format/trellis.h"

#if defined(__CUDA_ARCH__)
#define EMBQ_EACH_UNROLLED _Pragma("unroll") for
#define EMBQ_EACH_IN_TURN _Pragma("unroll 1") for
#elif defined(__CUDACC__) /* its pass for the host takes neither pragma */
#define EMBQ_EACH_UNROLLED for
#define EMBQ_EACH_IN_TURN for
#else
#define EMBQ_EACH_UNROLLED _Pragma("GCC unroll 16") for
#define EMBQ_EACH_IN_TURN for
#endif

enum { EMBQ_MOST_STATES = 16, EMBQ_SCALE_TRIALS = 5, EMBQ_ANY_CODE = -1 };

EMBQ_SCALAR int embq_states(int bits) {
  return EMBQ_WINDOWS >> bits;
}

/* The sum of a row's squares, and the bits of its largest magnitude, which put NaNs last. */
typedef struct embq_row_size {
  float squares;
  uint32_t peak_bits;
} embq_row_size;

EMBQ_SCALAR embq_row_size embq_extend_size(embq_row_size size, float value) {
  const uint32_t magnitude = embq_f32_to_bits(value) & ~EMBQ_F32_SIGN;
  size.squares += value * value;
  size.peak_bits = magnitude > size.peak_bits ? magnitude : size.peak_bits;
  return size;
}

EMBQ_SCALAR bool embq_trellis_holds(uint32_t peak_bits) {
  return peak_bits < embq_f32_to_bits(EMBQ_TRELLIS_PEAK_LIMIT);
}

/* The choice of a row's scale. After its trials comes one more, which repeats the best. */
typedef struct embq_scale_trials {
  int32_t low_code;
  int32_t high_code;
  int best;
  float least_error;
} embq_scale_trials;

EMBQ_SCALAR int32_t embq_code_below(float scale) {
  return (int32_t)(embq_f32_to_bits(scale) >> EMBQ_SCALE_CODE_SHIFT) - EMBQ_SCALE_CODE_BIAS;
}

/* They go from a scale that suits most of the row's values to one that reaches its peak. */
EMBQ_SCALAR embq_scale_trials embq_begin_trials(int bits, embq_row_size size, int32_t dim) {
  const float reach = bits == 4 ? 98 : 112;
  const int32_t low = embq_code_below(sqrtf(size.squares / (float)dim) * 0.0325F) - 2;
  const int32_t widest = embq_code_below(embq_f32_from_bits(size.peak_bits) / reach);
  const embq_scale_trials trials = {low, widest > low + 4 ? widest : low + 4, 0, INFINITY};
  return trials;
}

EMBQ_SCALAR int32_t embq_trial_code(const embq_scale_trials *trials, int trial) {
  const int32_t step = trial < EMBQ_SCALE_TRIALS ? trial : trials->best;
  const int32_t code =
      trials->low_code + (trials->high_code - trials->low_code) * step / (EMBQ_SCALE_TRIALS - 1);
  return code < 0 ? 0 : code > UINT8_MAX ? UINT8_MAX : code;
}

EMBQ_SCALAR void embq_end_trial(embq_scale_trials *trials, int trial, float squared_error) {
  if (squared_error < trials->least_error) {
    trials->best = trial;
    trials->least_error = squared_error;
  }
}

/* In the last word, bit 4 of some windows is a bit of the scale's code. Gives which, or -1. */
EMBQ_SCALAR int embq_code_bit_of_column(int bits, int column) {
  return bits * column % 8 == 4 ? (bits * column + 4) % 64 / 8 : -1;
}

/* Bit 4 of every window that leads to the state. */
EMBQ_SCALAR int embq_code_bit_of_state(int bits, int state) {
  return state >> (4 - bits) & 1;
}

/* One word of a row. The search keeps something for each column, `stride` elements apart. */
typedef struct embq_word_search {
  float *targets;  /* the caller sets the first `columns` */
  uint32_t *trail; /* the bits that each state's cheapest window leaves behind */
  int64_t stride;
  int columns;  /* that lie within the dim */
  int32_t code; /* that the word must spell, or EMBQ_ANY_CODE */
} embq_word_search;

EMBQ_SCALAR void embq_walk_column(int bits, const embq_word_search *search, int column,
                                  float costs[EMBQ_MOST_STATES]) {
  const int states = embq_states(bits);
  const int ways = 1 << bits;
  const float *levels = embq_trellis_levels(bits);
  const bool counts = column < search->columns;
  const float target = counts ? search->targets[column * search->stride] : 0;
  const int code_bit = search->code == EMBQ_ANY_CODE ? -1 : embq_code_bit_of_column(bits, column);
  const int banned = code_bit < 0 ? -1 : ~search->code >> code_bit & 1;
  float next[EMBQ_MOST_STATES];
  uint32_t choices = 0;
  EMBQ_EACH_UNROLLED(int state = 0; state < states; state++) {
    float least = INFINITY;
    uint32_t choice = 0;
    EMBQ_EACH_UNROLLED(int left = 0; left < ways; left++) {
      const int window = state << bits | left;
      const float error = target - levels[window];
      const float cost = costs[window % states] + (counts ? error * error : 0);
      choice = cost < least ? (uint32_t)left << state * bits : choice;
      least = cost < least ? cost : least;
    }
    next[state] = embq_code_bit_of_state(bits, state) == banned ? INFINITY : least;
    choices |= choice;
  }
  EMBQ_EACH_UNROLLED(int state = 0; state < states; state++) costs[state] = next[state];
  search->trail[column * search->stride] = choices;
}

/* Follows the trail back from `state`, after `columns` columns. Gives the bits of those columns,
 * and above them the state. The lowest bits are then the state before column 0. */
EMBQ_SCALAR uint64_t embq_trace_back(int bits, const embq_word_search *search, int columns,
                                     int state) {
  uint64_t path = (uint64_t)state;
  EMBQ_EACH_IN_TURN(int column = columns - 1; column >= 0; column--) {
    const int after = (int)(path % (uint64_t)embq_states(bits));
    path = path << bits | (search->trail[column * search->stride] >> after * bits) % (1U << bits);
  }
  return path;
}

/* A word is a ring, so its path must end in the state in which it began. A first walk, from the
 * middle, guesses that state. Gives the word's cost. */
EMBQ_SCALAR float embq_search_word(int bits, const embq_word_search *search, uint64_t *word) {
  const int states = embq_states(bits);
  const int columns = embq_word_columns(bits);
  float costs[EMBQ_MOST_STATES] = {0};
  int start = 0;
  EMBQ_EACH_IN_TURN(int step = 0; step < 2 * columns; step++) {
    if (step == columns) {
      float least = INFINITY;
      EMBQ_EACH_UNROLLED(int state = 0; state < states; state++) {
        start = costs[state] < least ? state : start;
        least = costs[state] < least ? costs[state] : least;
      }
      start = (int)(embq_trace_back(bits, search, columns / 2, start) % (uint64_t)states);
      EMBQ_EACH_UNROLLED(int state = 0; state < states; state++) {
        costs[state] = state == start ? 0 : INFINITY;
      }
    }
    embq_walk_column(bits, search, (step < columns ? step + columns / 2 : step) % columns, costs);
  }
  *word = embq_trace_back(bits, search, columns, start);
  float cost = 0;
  EMBQ_EACH_UNROLLED(int state = 0; state < states; state++) {
    cost = state == start ? costs[state] : cost;
  }
  return cost;
}

#endif
