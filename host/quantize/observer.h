/* An observer's insides: a side array of ranges, with its settings. */
#ifndef EMBQ_QUANTIZE_OBSERVER_H
#define EMBQ_QUANTIZE_OBSERVER_H

#include "embq/observer.h"
#include "host/device/side_array.h"

struct embq_observer {
  embq_side_array array; /* its lock covers the rest */
  embq_observer_settings settings;
  void *scratch; /* kept between steps, since allocating may wait for a whole GPU */
  int64_t scratch_bytes;
};

extern const embq_side_kind embq_observer_kind;

/* These two accept NULL. */
embq_status embq_observer_lock(embq_observer *observer);
void embq_observer_unlock(embq_observer *observer);

static inline embq_observed *embq_observer_ranges(const embq_observer *observer) {
  return (embq_observed *)observer->array.values;
}

static inline embq_view embq_ranges_view(const embq_observed *ranges, int64_t rows,
                                         embq_device device) {
  return (embq_view){(void *)ranges, rows, 2, sizeof *ranges, EMBQ_DTYPE_F32, device};
}

/* The ranges with which those rows are quantized on a device, or NULL if `observer` is. */
embq_status embq_observed_ranges(const embq_observer *observer, embq_format format,
                                 embq_device device, int64_t first_row, int64_t rows,
                                 const embq_observed **ranges);

#endif
