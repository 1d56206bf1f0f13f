/* Encoding trellis rows, with a row to each lane. Each scale is tried for its cost alone, and the
 * best is then walked once more for its bits. */
#include "host/cpu/vector/row_lanes.h"
#include "host/cpu/vector/trellis_word.h"

_Static_assert(STAGED_COLUMNS % EMBQ_MOST_WORD_COLUMNS == 0, "a word is staged whole");
_Static_assert((int)EMBQ_SCALE_TRIALS <= (int)EMBQ_WORD_BYTES, "a word has a byte for each trial");

typedef struct encoding_rows {
  row_lanes rows;
  word_search search;
  embq_scale_trials trials[LANES];
  /* Until a word is written, its bytes keep the state in which each trial starts it. */
  uint8_t *targets[LANES];
} encoding_rows;

INLINE floats scales_of(ints codes) {
  return (floats)((codes + EMBQ_SCALE_CODE_BIAS) << EMBQ_SCALE_CODE_SHIFT);
}

INLINE void prepare_word(int bits, encoding_rows *work, int32_t first, floats inverse_scales) {
  word_search *search = &work->search;
  const int32_t left = work->rows.dim - first;
  search->columns = (int)embq_min(embq_word_columns(bits), left);
  search->is_last = left == search->columns;
  (void)stage_columns(&work->rows, first - first % (int32_t)STAGED_COLUMNS);
  for (int column = 0; column < search->columns; column++)
    search->targets[column] =
        staged_column(&work->rows, first % (int32_t)STAGED_COLUMNS + column) * inverse_scales;
  if (bits == 4)
    find_nearest(search);
}

/* Gives the rows' squared errors at search.codes. */
INLINE floats try_codes(int bits, encoding_rows *work, int trial) {
  const floats scales = scales_of(work->search.codes);
  floats costs = splat(0);
  for (int32_t first = 0; first < work->rows.dim; first += embq_word_columns(bits)) {
    prepare_word(bits, work, first, 1 / scales);
    const ints start = guess_start(bits, &work->search);
    for (int lane = 0; lane < LANES; lane++)
      work->targets[lane][first * bits / 8 + trial] = (uint8_t)start[lane];
    costs += walk_ring(bits, &work->search, start);
  }
  return costs * (scales * scales);
}

INLINE void write_words(int bits, encoding_rows *work) {
  const int half = embq_word_columns(bits) / 2;
  for (int32_t first = 0; first < work->rows.dim; first += 2 * half) {
    prepare_word(bits, work, first, 1 / scales_of(work->search.codes));
    ints start = {0};
    for (int lane = 0; lane < LANES; lane++)
      start[lane] = work->targets[lane][first * bits / 8 + work->trials[lane].best];
    (void)walk_ring(bits, &work->search, start);
    const words high = trace_half(bits, &work->search, half, half, (words)start);
    const words low = trace_half(bits, &work->search, 0, 0, high);
    for (int lane = 0; lane < LANES; lane++) {
      const uint64_t word = (uint64_t)high[lane] << 32 | low[lane];
      memcpy(work->targets[lane] + first * bits / 8, &word, sizeof word);
    }
  }
}

INLINE void take_codes(encoding_rows *work, int trial) {
  for (int lane = 0; lane < LANES; lane++)
    work->search.codes[lane] = embq_trial_code(&work->trials[lane], trial);
}

INLINE void encode_rows(int bits, encoding_rows *work) {
  for (int trial = 0; trial < EMBQ_SCALE_TRIALS; trial++) {
    take_codes(work, trial);
    const floats errors = try_codes(bits, work, trial);
    for (int lane = 0; lane < LANES; lane++)
      embq_end_trial(&work->trials[lane], trial, errors[lane]);
  }
  take_codes(work, EMBQ_SCALE_TRIALS);
  write_words(bits, work);
}

/* Gives the bits of the rows' largest magnitudes. */
INLINE ints measure_rows(row_lanes *rows, floats *squares) {
  ints peaks = {0};
  *squares = splat(0);
  for (int32_t first = 0, count; first < rows->dim; first += count) {
    count = stage_columns(rows, first);
    for (int32_t column = 0; column < count; column++) {
      const floats values = staged_column(rows, column);
      *squares += values * values;
      peaks = int_max(peaks, (ints)values & INT32_MAX);
    }
  }
  return peaks;
}

int64_t OF_SET(quantize_trellis)(const embq_view *values, const embq_row_view *target,
                                 int64_t begin, int64_t end) {
  const embq_row_shape shape = target->shape;
  encoding_rows work;
  start_searching(&work.search);
  for (int64_t first = begin; first < end; first += LANES) {
    take_rows(&work.rows, values, first, end);
    floats squares;
    const ints peaks = measure_rows(&work.rows, &squares);
    for (int lane = 0; lane < LANES; lane++) {
      if (!embq_trellis_holds((uint32_t)peaks[lane]))
        return first + lane;
      work.trials[lane] = embq_begin_trials(
          shape.encoding.bits, (embq_row_size){squares[lane], (uint32_t)peaks[lane]}, shape.dim);
      work.targets[lane] = embq_row_codes(target, embq_min(first + lane, end - 1));
    }
    if (shape.encoding.bits == 4)
      encode_rows(4, &work);
    else
      encode_rows(2, &work);
    for (int lane = 0; lane < LANES; lane++)
      if (peaks[lane] == 0)
        memset(work.targets[lane], 0, (size_t)shape.row_bytes);
  }
  return EMBQ_NO_BAD_ROW;
}
