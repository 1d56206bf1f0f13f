/* Pooling: cutting rows into panels, and choosing each one's kernel. */
#include "host/cpu/vector/panel.h"

enum { CACHED_BYTES = 16 << 10 };

static int32_t padded_columns(embq_encoding encoding, int32_t columns) {
  const int32_t step = VECTOR_STEP_OF(encoding.bits, encoding.family) * LANES;
  return (columns + step - 1) & -step;
}

static panel_ending ending_of(const embq_pool_piece *piece, const panel_job *panel) {
  const embq_pooled_output *output = &piece->output;
  if (piece->feature->pooling != EMBQ_POOLING_SUM || output->dtype != EMBQ_DTYPE_F32 ||
      piece->suspends_to)
    return FINISH_APART;
  const uintptr_t sizes =
      (uintptr_t)panel->output | (uintptr_t)output->stride_bytes | panel->columns * sizeof(float);
  return output->streams && sizes % EMBQ_CACHE_LINE_BYTES == 0 ? STREAM_SUMS : STORE_SUMS;
}

/* `column` counts from the piece's first. */
INLINE void run_panel(const embq_pool_piece *piece, int32_t first_bag, int32_t count,
                      int32_t column, int32_t columns) {
  static panel_table *const families[] = {[PACKED_FAMILY] = &OF_SET(packed_panels),
                                          [BYTE_FAMILY] = &OF_SET(byte_panels),
                                          [FLOAT_FAMILY] = &OF_SET(float_panels),
                                          [TRELLIS_FAMILY] = &OF_SET(trellis_panels)};
  __extension__ static const _Alignas(floats) float starts[2][MAX_PANEL_COLUMNS] = {
      {0}, {[0 ... MAX_PANEL_COLUMNS - 1] = -INFINITY}};
  const embq_row_shape *shape = &piece->feature->table.shape;
  const embq_encoding encoding = shape->encoding;
  const bool is_max = piece->feature->pooling == EMBQ_POOLING_MAX;
  const int64_t row_column = piece->first_column + column;
  panel_job panel = {.piece = piece,
                     .borders = piece->borders + first_bag,
                     .count = count,
                     .column = column,
                     .columns = columns,
                     .elements_offset = element_bytes(encoding, row_column / LANES),
                     .params_offset = params_offset(encoding, shape),
                     .start = (const floats *)(piece->resumes_from ? piece->resumes_from + column
                                                                   : starts[is_max]),
                     .output = piece->output.first_row + first_bag * piece->output.stride_bytes +
                               row_column * embq_float_bytes(piece->output.dtype)};
  panel.ending = ending_of(piece, &panel);
  panel_table *kernels = families[PANEL_FAMILY_OF(encoding.bits, encoding.family)];
  (*kernels)[shape->format][padded_columns(encoding, columns) / LANES - 1][is_max](&panel);
}

void OF_SET(pool)(const embq_pool_piece *piece) {
  if (piece->columns <= MAX_PANEL_COLUMNS) {
    run_panel(piece, 0, piece->count, 0, piece->columns);
    return;
  }
  /* A few bags at a time, so that later panels find the rest of their rows in the cache. */
  const embq_row_shape *shape = &piece->feature->table.shape;
  const int32_t panels = (piece->columns - 1) / MAX_PANEL_COLUMNS + 1;
  const int32_t width = padded_columns(shape->encoding, (piece->columns - 1) / panels + 1);
  const int32_t cached_rows = CACHED_BYTES / shape->row_bytes;
  for (int32_t first = 0, end = 1; first < piece->count; first = end++) {
    while (end < piece->count && piece->borders[end + 1] - piece->borders[first] <= cached_rows)
      end++;
    for (int32_t column = 0; column < piece->columns; column += width)
      run_panel(piece, first, end - first, column,
                (int32_t)embq_min(width, piece->columns - column));
  }
}

int32_t OF_SET(rows_ahead)(const embq_row_shape *shape, bool is_far) {
  const int vectors = (int)embq_min(MAX_PANEL_VECTORS, (shape->dim - 1) / LANES + 1);
  return (int32_t)panel_rows_ahead(shape->encoding, vectors, is_far);
}
