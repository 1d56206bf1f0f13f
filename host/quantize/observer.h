/* An observer's insides. */
#ifndef EMBQ_QUANTIZE_OBSERVER_H
#define EMBQ_QUANTIZE_OBSERVER_H

#include "embq/observer.h"
#include "host/base/error.h"
#include "host/device/scope.h"

#include <pthread.h>
#include <stdatomic.h>

struct embq_observer {
  _Atomic int64_t references;
  embq_device device;
  pthread_mutex_t lock; /* for all below, which only the functions that say so take */
  embq_observer_settings settings;
  int64_t first_row;
  int64_t rows;
  embq_observed *ranges;
  void *scratch; /* kept between steps, since allocating may wait for a whole GPU */
  int64_t scratch_bytes;
};

embq_observer *embq_observer_retain(embq_observer *observer);

/* These two accept NULL. */
void embq_observer_lock(embq_observer *observer);
void embq_observer_unlock(embq_observer *observer);

static inline embq_view embq_ranges_view(const embq_observed *ranges, int64_t rows,
                                         embq_device device) {
  return (embq_view){(void *)ranges, rows, 2, sizeof *ranges, EMBQ_DTYPE_F32, device};
}

/* Fills in the defaults. */
embq_status embq_read_observer_settings(const embq_observer_settings *theirs,
                                        embq_observer_settings *ours);

/* Swaps the rows and ranges of two on one device. */
void embq_observer_swap_ranges(embq_observer *a, embq_observer *b);

/* Fails unless it has those rows of its table. */
embq_status embq_check_observed_rows(const embq_observer *observer, int64_t first_row,
                                     int64_t rows);

/* The ranges with which those rows are quantized on a device, or NULL if `observer` is. */
embq_status embq_observed_ranges(const embq_observer *observer, embq_format format,
                                 embq_device device, int64_t first_row, int64_t rows,
                                 const embq_observed **ranges);

/* Copies some to the host, taking the lock. */
embq_status embq_fetch_ranges(embq_observer *observer, int64_t first_row, int64_t rows,
                              embq_observed *ranges);

#endif
