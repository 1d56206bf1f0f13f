/* The search for one trellis word, with a row to each lane. It finds what trellis_search.h does, in
 * half the operations: a walk keeps only the states' costs, and tracing back works out the choice
 * again, for the one state that it passes. */
#ifndef EMBQ_CPU_VECTOR_TRELLIS_WORD_H
#define EMBQ_CPU_VECTOR_TRELLIS_WORD_H

#include "host/cpu/vector/set.h"
#include "host/format/trellis_search.h"

enum {
  WAYS = 4, /* the states from which one can be reached */
  WIDEST_LEVEL = 98
};

typedef struct word_search {
  /* An operand from here costs no instruction, where a constant would be broadcast at each use. */
  floats whole_numbers[2 * WIDEST_LEVEL + 1];
  floats targets[EMBQ_MOST_WORD_COLUMNS];
  floats costs[EMBQ_MOST_WORD_COLUMNS + 1][EMBQ_MOST_STATES]; /* before each step of a walk */
  /* At 4 bits four windows lead from each state to each. A sum never falls as its terms grow, so
   * the least of their squared errors gives the cost. Both walks use them. */
  floats nearest[EMBQ_MOST_WORD_COLUMNS / 2][WAYS * WAYS];
  ints codes;
  int columns;  /* that lie within the dim */
  bool is_last; /* and so must spell the codes */
} word_search;

INLINE void start_searching(word_search *search) {
  for (int number = -WIDEST_LEVEL; number <= WIDEST_LEVEL; number++)
    search->whole_numbers[WIDEST_LEVEL + number] = splat((float)number);
}

INLINE floats whole(const word_search *search, float number) {
  return search->whole_numbers[WIDEST_LEVEL + (int)number];
}

INLINE floats squared_error(floats target, floats level) {
  return (target - level) * (target - level);
}

INLINE floats least_of_four(const floats values[4]) {
  return quick_min(quick_min(values[0], values[1]), quick_min(values[2], values[3]));
}

/* Above the lesser level or below the greater, whichever is less: that is the nearer one's error.
 */
INLINE floats nearer_error(const word_search *search, floats target, float one, float other) {
  const floats error = quick_min(target - whole(search, one < other ? one : other),
                                 whole(search, one < other ? other : one) - target);
  return error * error;
}

INLINE void find_nearest(word_search *search) {
  for (int column = 0; column < search->columns; column++) {
    const floats target = search->targets[column];
    UNROLLED for (int pair = 0; pair < WAYS * WAYS; pair++) {
      const float *levels = embq_trellis_levels(4) + (pair / WAYS << 4 | pair % WAYS);
      search->nearest[column][pair] =
          quick_min(nearer_error(search, target, levels[0], levels[4]),
                    nearer_error(search, target, levels[8], levels[12]));
      __asm__ volatile("" ::: "memory"); /* or GCC keeps all that two pairs share, and spills it */
    }
  }
}

INLINE void advance(int bits, const word_search *search, int column, const floats *restrict before,
                    floats *restrict after) {
  const int states = embq_states(bits);
  const floats target = search->targets[column];
  /* States that are reached from the same four follow one another, which saves loads. */
  UNROLLED for (int turn = 0; turn < states; turn++) {
    const int state = turn % WAYS * (states / WAYS) + turn / WAYS;
    floats costs[WAYS];
    UNROLLED for (int way = 0; way < WAYS; way++) {
      const int window = state << bits | way;
      costs[way] =
          before[window % states] +
          (bits == 4 ? (floats)search->nearest[column][state * WAYS + way]
                     : squared_error(target, whole(search, embq_trellis_levels(2)[window])));
    }
    after[state] = least_of_four(costs);
  }
}

/* These two are rare. Inlined, they would make the compiler put off every step's stores. */
static __attribute__((noinline)) void advance_past_dim(int bits, const floats *before,
                                                       floats *after) {
  for (int state = 0; state < embq_states(bits); state++)
    after[state] = least_of_four(before + (state << bits) % embq_states(bits));
}

static __attribute__((noinline)) void ban_other_codes(int bits, ints wanted, floats *costs) {
  const floats bans[2] = {(floats)((wanted != 0) & EMBQ_F32_INFINITY),
                          (floats)((wanted == 0) & EMBQ_F32_INFINITY)};
  for (int state = 0; state < embq_states(bits); state++)
    costs[state] += bans[embq_code_bit_of_state(bits, state)];
}

/* From costs[0], through all the columns from `first` on, around the ring. */
INLINE void walk(int bits, word_search *search, int first) {
  const int columns = embq_word_columns(bits);
  floats held[WAYS]; /* four states stay in registers, so that a step need not wait for its loads */
  UNROLLED for (int state = 0; state < WAYS; state++) held[state] = search->costs[0][state];
  for (int step = 0; step < columns; step++) {
    const int column = (first + step) & (columns - 1);
    floats *after = search->costs[step + 1];
    if (column < search->columns)
      advance(bits, search, column, bits == 4 ? held : search->costs[step], after);
    else
      advance_past_dim(bits, search->costs[step], after);
    const int code_bit = embq_code_bit_of_column(bits, column);
    if (search->is_last && code_bit >= 0)
      ban_other_codes(bits, search->codes >> code_bit & 1, after);
    UNROLLED for (int state = 0; state < WAYS; state++) held[state] = after[state];
  }
}

/* The index of the least of 4 or 16 costs, which it overwrites. The lowest wins a tie. */
INLINE ints cheapest(floats *costs, int count) {
  ints indexes[16] = {0};
  const int rounds = __builtin_ctz((unsigned)count);
  UNROLLED for (int round = 0; round < rounds; round++) {
    const int distance = 1 << round;
    UNROLLED for (int at = 0; at < count; at += 2 * distance) {
      const ints takes_later = costs[at + distance] < costs[at];
      indexes[at] = distance == 1
                        ? -takes_later
                        : (ints)choose(takes_later, (floats)(indexes[at + distance] + distance),
                                       (floats)indexes[at]);
      costs[at] = quick_min(costs[at], costs[at + distance]);
    }
  }
  return indexes[0];
}

/* values[stride * index] in each lane, for an index under 4. */
INLINE floats select_of_four(const floats *values, int stride, ints index) {
  floats chosen = values[0];
  UNROLLED for (int64_t next = 1; next < 4; next++) {
    chosen = choose(index == (int)next, values[stride * next], chosen);
  }
  return chosen;
}

/* Follows a walk back from `state` through half a word, whose first column `first` was its step
 * `step`. Gives those columns' 32 bits, of which the lowest are the state before them. */
INLINE words trace_half(int bits, const word_search *search, int first, int step, words path) {
  for (int index = embq_word_columns(bits) / 2 - 1; index >= 0; index--) {
    const ints state = (ints)path & (embq_states(bits) - 1);
    const floats *before = search->costs[step + index];
    floats costs[16];
    UNROLLED for (int left = 0; left < 1 << bits; left++) {
      costs[left] =
          bits == 4 ? before[left % WAYS] : select_of_four(before + left, WAYS, state & 3);
    }
    if (first + index < search->columns) {
      UNROLLED for (int left = 0; left < 1 << bits; left++) {
        costs[left] += squared_error(
            search->targets[first + index],
            pick_level(embq_trellis_levels(bits) + left, 1 << bits, embq_states(bits), state));
      }
    }
    path = path << bits | (words)cheapest(costs, 1 << bits);
  }
  return path;
}

/* trace_half's state before column 0, at 4 bits, from the nearest errors alone. Returns false if
 * two ways cost the same in some lane, since only the windows' order can decide between them. */
INLINE bool trace_start_quickly(const word_search *search, ints *state) {
  const int half = embq_word_columns(4) / 2;
  ints most_equals = {0};
  for (int column = half - 1; column >= 0; column--) {
    floats costs[WAYS];
    UNROLLED for (int way = 0; way < WAYS; way++) {
      costs[way] = search->costs[half + column][way] +
                   select_of_four(&search->nearest[column][way], WAYS, *state);
    }
    const floats least = least_of_four(costs);
    const ints is_least[WAYS] = {costs[0] == least, costs[1] == least, costs[2] == least,
                                 costs[3] == least};
    *state = (is_least[1] & 1) | (is_least[2] & 2) | (is_least[3] & 3);
    most_equals = int_max(most_equals, -(is_least[0] + is_least[1] + is_least[2] + is_least[3]));
  }
  return greatest_lane(most_equals) == 1;
}

INLINE ints guess_start(int bits, word_search *search) {
  const int states = embq_states(bits);
  const int columns = embq_word_columns(bits);
  for (int state = 0; state < states; state++)
    search->costs[0][state] = splat(0);
  walk(bits, search, columns / 2);
  const words end = (words)cheapest(search->costs[columns], states);
  ints start = (ints)end;
  if (bits == 4 && search->columns >= columns / 2 && trace_start_quickly(search, &start))
    return start;
  return (ints)trace_half(bits, search, 0, columns / 2, end) & (states - 1);
}

/* Gives the cost of the cheapest path from `start` back to itself. */
INLINE floats walk_ring(int bits, word_search *search, ints start) {
  for (int state = 0; state < embq_states(bits); state++)
    search->costs[0][state] = choose(start == state, splat(0), splat(INFINITY));
  walk(bits, search, 0);
  floats cost = splat(0);
  for (int state = 0; state < embq_states(bits); state++)
    cost = choose(start == state, search->costs[embq_word_columns(bits)][state], cost);
  return cost;
}

#endif
