/* Checking the views that callers pass. `what` is the argument's name in messages. */
#ifndef EMBQ_DEVICE_VIEWS_H
#define EMBQ_DEVICE_VIEWS_H

#include "host/format/row_view.h"

/* The dtypes that an argument may have. */
typedef enum embq_dtype_set {
  EMBQ_ANY_FLOAT = 1 << EMBQ_DTYPE_F32 | 1 << EMBQ_DTYPE_F16 | 1 << EMBQ_DTYPE_BF16,
  EMBQ_ANY_INDEX = 1 << EMBQ_DTYPE_I32 | 1 << EMBQ_DTYPE_I64,
  EMBQ_ONLY_F32 = 1 << EMBQ_DTYPE_F32,
  EMBQ_ONLY_U8 = 1 << EMBQ_DTYPE_U8,
  EMBQ_ANY_DTYPE = EMBQ_ANY_FLOAT | EMBQ_ANY_INDEX | EMBQ_ONLY_U8
} embq_dtype_set;

/* Checks that a view is well formed, and copies it with its stride made explicit. */
embq_status embq_check_view(const embq_view *view, const char *what, embq_dtype_set dtypes,
                            embq_view *checked);

/* The same for one that must have one column and no gaps. */
embq_status embq_check_vector(const embq_view *view, const char *what, embq_dtype_set dtypes,
                              embq_view *checked);

embq_status embq_check_shape(const embq_view *view, const char *what, int64_t rows,
                             int64_t columns);

/* `owner` names what lies on `device`, such as "the table". */
embq_status embq_check_on(const embq_view *view, const char *what, embq_device device,
                          const char *owner);

/* Fails if memory that is said to be on `device` is known to lie on another. */
embq_status embq_check_address(const void *address, const char *what, embq_device device);

/* Counts the elements of an output on meta as skipped, and succeeds. */
embq_status embq_skip_output(const embq_view *output);

/* For an input on meta whose output is not. */
embq_status embq_refuse_meta_input(const char *what, embq_device output_device);

/* Strided views may interleave, so only those without gaps are compared. */
embq_status embq_check_apart(const embq_view *output, const char *output_name,
                             const embq_view *input, const char *input_name);

static inline embq_view embq_slice_rows(const embq_view *view, int64_t first, int64_t rows) {
  embq_view slice = *view;
  if (slice.row_stride_bytes == 0)
    slice.row_stride_bytes = view->columns * embq_dtype_bytes(view->dtype);
  slice.data = embq_view_row(&slice, first);
  slice.rows = rows;
  return slice;
}

embq_status embq_check_workspace(const void *workspace, size_t bytes, int64_t needed, int alignment,
                                 embq_device device);

#endif
