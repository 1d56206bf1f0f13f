/* Views: how the caller lends a buffer to a call. */
#ifndef EMBQ_VIEW_H
#define EMBQ_VIEW_H

#include "embq/device.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum embq_dtype {
  EMBQ_DTYPE_NONE = 0, /* an optional view that is left out */
  EMBQ_DTYPE_F32 = 1,
  EMBQ_DTYPE_F16 = 2,
  EMBQ_DTYPE_BF16 = 3,
  EMBQ_DTYPE_U8 = 4,
  EMBQ_DTYPE_I32 = 5,
  EMBQ_DTYPE_I64 = 6
} embq_dtype;

/* A matrix whose rows are each contiguous. A vector has one column. `data` and the stride are
 * multiples of the element's size. A call writes only through the views that it calls outputs,
 * and an output must not overlap an input. Memory that lies on another device than `device` says
 * is refused, though a GPU's memory passes for the CPU's until embq has first been given a GPU.
 * CUDA's managed memory may be given as any. */
typedef struct embq_view {
  void *data; /* may be NULL where there are no elements, and on meta */
  int64_t rows;
  int64_t columns;
  int64_t row_stride_bytes; /* at least a row's size; 0 means exactly that */
  embq_dtype dtype;
  embq_device device;
} embq_view;

/* A view of a contiguous matrix. It copies nothing.
 * Borrows; no wait; thread-safe. */
static inline embq_view embq_matrix(const void *data, embq_dtype dtype, int64_t rows,
                                    int64_t columns, embq_device device) {
  embq_view view = {(void *)data, rows, columns, 0, dtype, device};
  return view;
}

/* A view of a contiguous vector, as a matrix of one column.
 * Borrows; no wait; thread-safe. */
static inline embq_view embq_vector(const void *data, embq_dtype dtype, int64_t length,
                                    embq_device device) {
  return embq_matrix(data, dtype, length, 1, device);
}

/* The size of one element, or 0 if `dtype` is not one.
 * Borrows; no wait; thread-safe. */
EMBQ_API int64_t embq_dtype_bytes(embq_dtype dtype);

/* Copies `source` to the output `target`, which has the same shape and dtype, between any two
 * devices. It runs in `stream`, which is the target's if that is on a GPU and else the source's.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_copy(const embq_view *source, const embq_view *target, void *stream);

#ifdef __cplusplus
}
#endif
#endif
