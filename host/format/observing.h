/* The arithmetic of observed ranges, for the host and the GPU. */
#ifndef EMBQ_FORMAT_OBSERVING_H
#define EMBQ_FORMAT_OBSERVING_H

#include "host/format/arithmetic.h"

typedef struct embq_observed {
  float least;
  float greatest;
} embq_observed;

EMBQ_SCALAR bool embq_is_observed(embq_observed seen) {
  return seen.least <= seen.greatest;
}

EMBQ_SCALAR embq_observed embq_ends_of(embq_range range) {
  const embq_observed ends = {embq_from_order_key(range.least_key),
                              embq_from_order_key(range.greatest_key)};
  return ends;
}

EMBQ_SCALAR embq_range embq_range_of(embq_observed ends) {
  const embq_range range = {embq_order_key(ends.least), embq_order_key(ends.greatest)};
  return range;
}

/* The range to quantize a row within. One that is not finite keeps its own, and so is refused. */
EMBQ_SCALAR embq_range embq_choose_range(embq_range own, embq_observed seen) {
  const embq_observed ends = embq_ends_of(own);
  return embq_is_observed(seen) && embq_is_finite(ends.least) && embq_is_finite(ends.greatest)
             ? embq_range_of(seen)
             : own;
}

/* Moves `seen` towards a row's range, and returns whether the format holds both. */
EMBQ_SCALAR bool embq_observe_row(embq_encoding encoding, embq_range own, float averaging,
                                  embq_observed *seen) {
  embq_observed next = embq_ends_of(own);
  if (averaging < 1 && embq_is_observed(*seen)) {
    next.least = seen->least + averaging * (next.least - seen->least);
    next.greatest = seen->greatest + averaging * (next.greatest - seen->greatest);
    if (next.greatest < next.least) /* by rounding; it would read as unobserved */
      next.greatest = next.least;
  }
  embq_quantizer unused;
  const bool holds = embq_fit_quantizer(encoding, own, &unused) &&
                     embq_fit_quantizer(encoding, embq_range_of(next), &unused);
  if (holds)
    *seen = next;
  return holds;
}

/* Whether a value's code needs no clamping. `top` is odd, so top + 0.5 would round past it. */
EMBQ_SCALAR bool embq_is_unclipped(embq_encoding encoding, embq_quantizer quantizer, float value) {
  const float steps = (value - quantizer.params.bias) * quantizer.inverse_scale;
  return !embq_uses_ranges(encoding) || (steps >= -0.5F && steps < quantizer.top + 0.5F);
}

#endif
