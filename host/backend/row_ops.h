/* Quantizing rows, and moving them into and out of a table's private layout. */
#ifndef EMBQ_BACKEND_ROW_OPS_H
#define EMBQ_BACKEND_ROW_OPS_H

#include "host/backend/storage.h"
#include "host/format/observing.h"
#include "host/format/row_view.h"

#define EMBQ_NO_BAD_ROW INT64_MAX

typedef struct embq_row_ops {
  /* These queue their work. */
  embq_status (*table_init)(const embq_storage *table, void *stream);
  embq_status (*unpack)(const embq_storage *table, int64_t first_row, const embq_row_view *target,
                        void *stream);
  embq_status (*dequantize)(const embq_row_view *source, const embq_view *values, void *stream);
  /* Stores valid PACKED rows at distinct `targets` of the table, and skips those of -1. */
  embq_status (*scatter)(const embq_row_view *source, const embq_storage *table,
                         const int64_t *targets, void *stream);
  /* For rows that are known to be valid. A backend that stores portable rows has no use for it. */
  embq_status (*prepack_checked)(const embq_row_view *source, const embq_storage *table,
                                 int64_t first_row, void *stream);

  /* These wait for their work, and give the first row that cannot be held or EMBQ_NO_BAD_ROW. */
  embq_status (*quantize)(const embq_view *values, const embq_observed *ranges /* or NULL */,
                          const embq_row_view *target, int64_t *bad_row, void *stream);
  embq_status (*quantize_mse)(const embq_view *values, const embq_row_view *target /* with codes */,
                              int64_t *bad_row, void *stream);
  embq_status (*prepack)(const embq_row_view *source, const embq_storage *table, int64_t first_row,
                         int64_t *bad_row, void *stream);
} embq_row_ops;

/* Some rows of a table whose backend stores portable rows. */
static inline embq_row_view embq_view_portable(const embq_storage *table, int64_t first_row,
                                               int64_t rows) {
  const int64_t bytes = table->shape.row_bytes;
  const embq_view view = {
      table->memory + first_row * bytes, rows, bytes, bytes, EMBQ_DTYPE_U8, embq_cpu()};
  return embq_view_rows(table->shape, EMBQ_LAYOUT_PACKED, &view);
}

#endif
