/* Fake quantization: training against the numbers that will be served.
 *
 * An observer keeps a range for each row of a table. A row is quantized within that range, or
 * within its own while it is unobserved. Calls on one observer take turns. */
#ifndef EMBQ_OBSERVER_H
#define EMBQ_OBSERVER_H

#include "embq/format.h"
#include "embq/view.h"

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct embq_observer embq_observer;

typedef enum embq_scheme {
  EMBQ_SCHEME_CURRENT = 0,       /* the row's range when it was last observed */
  EMBQ_SCHEME_MOVING_AVERAGE = 1 /* each end moves by `m += averaging * (new - m)` */
} embq_scheme;

typedef struct embq_observer_settings {
  size_t struct_size;
  embq_format format; /* it never changes */
  embq_scheme scheme;
  float averaging; /* above 0 and up to 1; by default 0.01 */
  bool is_frozen;  /* embq_observe does nothing */
  bool is_off;     /* embq_fake_quantize passes values and gradients through */
} embq_observer_settings;

typedef struct embq_observer_info {
  size_t struct_size;
  int64_t first_row;
  /* Its own memory until it is resized or loaded: F32 [rows, 2], each row's least and greatest. A
   * row is unobserved unless least <= greatest, and starts as [+infinity, -infinity]. */
  embq_view ranges;
} embq_observer_info;

/* Makes one for `rows` rows of a table from `first_row`, all unobserved.
 * Gives; blocks; thread-safe. */
EMBQ_API embq_status embq_observer_create(embq_observer **observer, int64_t first_row, int64_t rows,
                                          embq_device device,
                                          const embq_observer_settings *settings);

/* Frees; blocks; thread-safe. */
EMBQ_API void embq_observer_free(embq_observer *observer);

/* Lends; blocks; thread-safe. */
EMBQ_API embq_status embq_observer_get_info(embq_observer *observer, embq_observer_info *info);

/* Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_observer_get_settings(embq_observer *observer,
                                                embq_observer_settings *settings);

/* Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_observer_set_settings(embq_observer *observer,
                                                const embq_observer_settings *settings);

/* The rows that stay keep their ranges, and new ones are unobserved.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_observer_resize(embq_observer *observer, int64_t rows);

/* Below, `values` is F32, F16 or BF16 [n, dim], and `ids` is I32 or I64 [n] and says which row
 * of the table each is. Without ids, they are all the observer's rows. Everything lies on its
 * device. A bad id gives EMBQ_ERROR_INDEX, and a row that the format cannot hold
 * EMBQ_ERROR_VALUE. */

/* Moves the rows' ranges, or if it fails none. `ids` may be NULL. An id that repeats has the same
 * values each time, and moves once.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_observe(embq_observer *observer, const embq_view *ids,
                                  const embq_view *values, void *stream);

/* Any of the outputs may be left out. */
typedef struct embq_fake_batch {
  size_t struct_size;
  embq_view ids;
  embq_view values;
  embq_view output; /* the shape and dtype of `values`: quantized, and then decoded */
  embq_view mask;   /* U8 [n, dim]: 0 where a value was clipped, and otherwise 1 */
  embq_view rows;   /* U8 [n, row_bytes]: the portable rows, also while it is off */
} embq_fake_batch;

/* It does not observe.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_fake_quantize(embq_observer *observer, const embq_fake_batch *batch,
                                        void *stream);

/* The straight-through backward pass: `output` is `gradient`, with zeros where the mask is 0. It
 * has the same shape and dtype, and may be the same view.
 * Borrows; queues; thread-safe. */
EMBQ_API embq_status embq_fake_quantize_backward(const embq_view *gradient, const embq_view *mask,
                                                 const embq_view *output, void *stream);

#ifdef __cplusplus
}
#endif
#endif
