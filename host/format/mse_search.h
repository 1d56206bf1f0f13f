/* The `mse` search for a row's scale and bias, which docs/formats.md describes. Every backend
 * compiles this one text, with a row to each lane or thread, and so gives the same bits. Its steps
 * do not depend on the values: a NaN that arises only loses every comparison.
 *
 * The including file first defines the vocabulary of one_lane.h, the type `mse_rows`, and:
 *   int32_t stage_columns(mse_rows *, int32_t first)   makes some columns ready, and counts them
 *   floats staged_column(const mse_rows *, int32_t index) */
#ifndef EMBQ_FORMAT_MSE_SEARCH_H
#define EMBQ_FORMAT_MSE_SEARCH_H

#include "host/format/mse_starts.h"

#include <float.h>

/* Two grids a pass fill the pipes, and still fit AVX2's registers. */
enum { MSE_PAIR = 2, MSE_REFINEMENTS = 3 };

#define FOR_EACH_COLUMN(rows, dim, index)                                                          \
  for (int32_t first_ = 0, count_ = 0; first_ < (dim); first_ += count_)                           \
    for (int32_t index = (count_ = stage_columns(rows, first_), 0); (index) < count_; (index)++)

typedef struct mse_quantizer {
  floats scale;
  floats bias;
  floats inverse_scale;
} mse_quantizer;

/* The search maps a row to [0, 1], where no square overflows or vanishes. */
typedef struct mse_frame {
  int32_t dim;
  floats top;
  floats least;
  floats range;
  floats inverse_range;
  floats mean;
  floats scatter; /* the sum of squares about the mean */
} mse_frame;

/* A scale and a bias within the frame, and what the codes that they were fitted to came to. */
typedef struct mse_grid {
  floats scale;
  floats bias;
  floats mean_code;
  floats error;
} mse_grid;

INLINE floats nearest_code(floats steps, floats top) {
  return (float_min(float_max(steps, splat(0)), top) + 8388608.0F) - 8388608.0F;
}

INLINE floats in_frame(const mse_frame *frame, floats value) {
  return (value - frame->least) * frame->inverse_range;
}

INLINE void find_moments(mse_rows *rows, mse_frame *frame) {
  floats sum = splat(0);
  FOR_EACH_COLUMN(rows, frame->dim, column) {
    sum += in_frame(frame, staged_column(rows, column));
  }
  frame->mean = sum / (float)frame->dim;
  frame->scatter = splat(0);
  FOR_EACH_COLUMN(rows, frame->dim, column) {
    const floats distance = in_frame(frame, staged_column(rows, column)) - frame->mean;
    frame->scatter = fused(distance, distance, frame->scatter);
  }
}

/* Sums over the residuals, in steps of the grid. Sums over the values themselves would lose an
 * 8-bit row's error to cancellation. */
typedef struct mse_sums {
  floats inverse_scale;
  floats offset;
  floats residuals;
  floats squares;
  floats products; /* with the codes */
} mse_sums;

/* Least squares of the residuals on the codes, as a correction to the grid. */
INLINE mse_grid corrected(const mse_frame *frame, mse_grid grid, mse_sums sums) {
  const floats mean_residual = sums.residuals * (1 / (float)frame->dim);
  const floats mean_code = fused(frame->mean, sums.inverse_scale, sums.offset) - mean_residual;
  const floats scatter = sums.squares - mean_residual * sums.residuals;
  const floats covariance = sums.products - mean_code * sums.residuals;
  const floats code_scatter =
      frame->scatter * sums.inverse_scale * sums.inverse_scale - 2 * covariance - scatter;
  const floats slope = covariance / code_scatter;
  const mse_grid fitted = {fused(grid.scale, slope, grid.scale),
                           fused(grid.scale, mean_residual - slope * mean_code, grid.bias),
                           mean_code, (scatter - slope * covariance) * grid.scale * grid.scale};
  return fitted;
}

/* Gives each value its nearest code, and fits the grids to those codes. */
INLINE void refit(mse_rows *rows, const mse_frame *frame, mse_grid grids[MSE_PAIR]) {
  mse_sums sums[MSE_PAIR];
  UNROLLED for (int at = 0; at < MSE_PAIR; at++) {
    sums[at].inverse_scale = 1 / grids[at].scale;
    sums[at].offset = -grids[at].bias * sums[at].inverse_scale;
    sums[at].residuals = sums[at].squares = sums[at].products = splat(0);
  }
  FOR_EACH_COLUMN(rows, frame->dim, column) {
    const floats value = in_frame(frame, staged_column(rows, column));
    UNROLLED for (int at = 0; at < MSE_PAIR; at++) {
      const floats steps = fused(value, sums[at].inverse_scale, sums[at].offset);
      const floats code = nearest_code(steps, frame->top);
      const floats residual = steps - code;
      sums[at].residuals += residual;
      sums[at].squares = fused(residual, residual, sums[at].squares);
      sums[at].products = fused(residual, code, sums[at].products);
    }
  }
  UNROLLED for (int at = 0; at < MSE_PAIR; at++) grids[at] = corrected(frame, grids[at], sums[at]);
}

INLINE mse_grid choose_grid(ints takes_first, mse_grid first, mse_grid second) {
  const mse_grid grid = {choose(takes_first, first.scale, second.scale),
                         choose(takes_first, first.bias, second.bias),
                         choose(takes_first, first.mean_code, second.mean_code),
                         choose(takes_first, first.error, second.error)};
  return grid;
}

INLINE mse_grid starting_grid(const mse_frame *frame, const int16_t cuts[2]) {
  const float unit = 1.0F / EMBQ_MSE_CUT_UNITS;
  const mse_grid grid = {(float)(EMBQ_MSE_CUT_UNITS - cuts[0] - cuts[1]) * unit / frame->top,
                         splat((float)cuts[0] * unit), splat(0), splat(INFINITY)};
  return grid;
}

INLINE void find_best_grids(mse_rows *rows, const mse_frame *frame, const embq_mse_starts *starts,
                            mse_grid best[MSE_PAIR]) {
  best[0] = best[1] = starting_grid(frame, starts->cuts[0]);
  for (int start = 0; start < EMBQ_MSE_STARTS; start += MSE_PAIR) {
    mse_grid grids[MSE_PAIR] = {starting_grid(frame, starts->cuts[start]),
                                starting_grid(frame, starts->cuts[start + 1])};
    refit(rows, frame, grids);
    UNROLLED for (int at = 0; at < MSE_PAIR; at++) {
      const ints is_best = grids[at].error < best[0].error;
      best[1] = choose_grid(grids[at].error < best[1].error, grids[at], best[1]);
      best[1] = choose_grid(is_best, best[0], best[1]);
      best[0] = choose_grid(is_best, grids[at], best[0]);
    }
  }
  for (int round = 0; round < MSE_REFINEMENTS; round++)
    refit(rows, frame, best);
}

/* The bias makes up for the rounding of the scale. */
INLINE mse_quantizer stored_form(const mse_frame *frame, mse_grid grid, embq_dtype param_dtype) {
  mse_quantizer stored;
  const floats scale = grid.scale * frame->range;
  stored.scale = param_dtype == EMBQ_DTYPE_F16 ? round_to_f16(scale) : scale;
  const floats bias =
      fused(scale - stored.scale, grid.mean_code, fused(grid.bias, frame->range, frame->least));
  stored.bias = param_dtype == EMBQ_DTYPE_F16 ? round_to_f16(bias) : bias;
  stored.inverse_scale = 1 / stored.scale;
  return stored;
}

/* With the very codes and values that embq_encode and embq_decode give. */
INLINE floats add_error(const mse_frame *frame, mse_quantizer quantizer, floats value, floats sum) {
  const floats code = nearest_code((value - quantizer.bias) * quantizer.inverse_scale, frame->top);
  const floats miss = (value - fused(quantizer.scale, code, quantizer.bias)) * frame->inverse_range;
  return fused(miss, miss, sum);
}

INLINE ints is_storable(const mse_frame *frame, mse_quantizer quantizer) {
  const floats last = fused(quantizer.scale, frame->top, quantizer.bias);
  return (ints)(quantizer.scale > 0) & (ints)(quantizer.bias >= -FLT_MAX) & (ints)(last <= FLT_MAX);
}

/* Gives `minmax`, which is the quantizer for those ends, unless it finds a better one. */
INLINE mse_quantizer search_quantizer(mse_rows *rows, const embq_row_shape *shape,
                                      const embq_mse_starts *starts, floats least, floats greatest,
                                      mse_quantizer minmax) {
  mse_frame frame;
  frame.dim = shape->dim;
  frame.top = splat((float)embq_top_code(shape->encoding));
  frame.least = least;
  frame.range = greatest - least;
  frame.inverse_range = 1 / frame.range;
  find_moments(rows, &frame);
  mse_grid grids[MSE_PAIR];
  find_best_grids(rows, &frame, starts, grids);

  const mse_quantizer found[MSE_PAIR] = {
      stored_form(&frame, grids[0], shape->encoding.param_dtype),
      stored_form(&frame, grids[1], shape->encoding.param_dtype)};
  floats errors[MSE_PAIR] = {splat(0), splat(0)};
  floats to_beat = splat(0);
  FOR_EACH_COLUMN(rows, frame.dim, column) {
    const floats value = staged_column(rows, column);
    to_beat = add_error(&frame, minmax, value, to_beat);
    UNROLLED for (int at = 0; at < MSE_PAIR; at++) errors[at] =
        add_error(&frame, found[at], value, errors[at]);
  }
  /* A gain must exceed what rounding and underflow can do to the sums, so that it is a true one. */
  to_beat = to_beat * (1 - (float)(frame.dim + 8) * FLT_EPSILON) - 1e-30F;
  mse_quantizer best = minmax;
  UNROLLED for (int at = 0; at < MSE_PAIR; at++) {
    const ints wins = is_storable(&frame, found[at]) & (ints)(errors[at] < to_beat);
    to_beat = choose(wins, errors[at], to_beat);
    best.scale = choose(wins, found[at].scale, best.scale);
    best.bias = choose(wins, found[at].bias, best.bias);
    best.inverse_scale = choose(wins, found[at].inverse_scale, best.inverse_scale);
  }
  return best;
}

#endif
