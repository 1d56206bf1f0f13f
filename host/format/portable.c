#include "host/format/portable.h"

#include "host/base/float_mode.h"
#include "host/format/row_view.h"

/* Magnitudes order as their bits do, so adding the limit's distance from the sign bit carries into
 * it. There is no early exit, so that the compiler vectorises it. */
bool embq_magnitudes_are_under(const uint8_t *values, embq_dtype dtype, int64_t count,
                               float limit) {
  if (dtype == EMBQ_DTYPE_F32) {
    const uint32_t step = EMBQ_F32_SIGN - embq_f32_to_bits(limit);
    uint32_t carries = 0;
    for (int64_t index = 0; index < count; index++) {
      uint32_t bits;
      memcpy(&bits, values + index * sizeof bits, sizeof bits);
      carries |= (bits & ~EMBQ_F32_SIGN) + step;
    }
    return carries >> 31 == 0;
  }
  const uint16_t step = (uint16_t)(0x8000 - embq_narrow(limit, dtype));
  uint16_t carries = 0;
  for (int64_t index = 0; index < count; index++) {
    uint16_t bits;
    memcpy(&bits, values + index * sizeof bits, sizeof bits);
    carries |= (uint16_t)((bits & 0x7fff) + step);
  }
  return carries >> 15 == 0;
}

bool embq_values_are_finite(const uint8_t *row, const embq_row_shape *shape) {
  return embq_magnitudes_are_under(row, shape->encoding.stored_dtype, shape->dim, INFINITY);
}

static bool row_is_valid(const embq_row_view *row_view, int64_t row) {
  return embq_is_float(row_view->shape.encoding)
             ? embq_values_are_finite(embq_row_codes(row_view, row), &row_view->shape)
             : embq_row_frame_is_valid(row_view, row, embq_row_params(row_view, row));
}

int64_t embq_find_invalid_row(const uint8_t *data, const embq_row_shape *shape, int64_t rows) {
  const embq_view view = {(void *)data,     rows,          shape->row_bytes,
                          shape->row_bytes, EMBQ_DTYPE_U8, embq_cpu()};
  const embq_row_view row_view = embq_view_rows(*shape, EMBQ_LAYOUT_PACKED, &view);
  const embq_float_mode mode = embq_float_mode_enter();
  int64_t row = 0;
  while (row < rows && row_is_valid(&row_view, row))
    row++;
  embq_float_mode_leave(mode);
  return row < rows ? row : -1;
}

/* Keeps the bits before the copy, and clears those after it in its last byte. */
static void copy_bits(const uint8_t *source, int64_t from, uint8_t *target, int64_t to,
                      int64_t count) {
  if (from % 8 == 0 && to % 8 == 0) {
    memcpy(target + to / 8, source + from / 8, (size_t)(count / 8));
    from += count / 8 * 8;
    to += count / 8 * 8;
    count %= 8;
  }
  while (count > 0) {
    const int64_t room = 8 - to % 8;
    const int64_t taken = count < room ? count : room;
    uint32_t bits = (uint32_t)source[from / 8] >> from % 8;
    if (from % 8 + taken > 8)
      bits |= (uint32_t)source[from / 8 + 1] << (8 - from % 8);
    bits &= (1U << taken) - 1;
    target[to / 8] = (uint8_t)((to % 8 ? target[to / 8] : 0) | bits << to % 8);
    from += taken;
    to += taken;
    count -= taken;
  }
}

/* Shards' rows are short, so a call to memcpy would cost more than the copy. */
static inline void copy_short(uint8_t *to, const uint8_t *from, int64_t bytes) {
  if (bytes >= 16) {
    for (int64_t done = 0; done < bytes - 16; done += 16) {
      memcpy(to + done, from + done, 16);
      __asm__ volatile(""); /* or the compiler would turn the loop into that call */
    }
    memcpy(to + bytes - 16, from + bytes - 16, 16);
  } else if (bytes >= 8) {
    memcpy(to, from, 8);
    memcpy(to + bytes - 8, from + bytes - 8, 8);
  } else if (bytes >= 4) {
    memcpy(to, from, 4);
    memcpy(to + bytes - 4, from + bytes - 4, 4);
  } else {
    to[0] = from[0];
    to[bytes / 2] = from[bytes / 2];
    to[bytes - 1] = from[bytes - 1];
  }
}

/* The cursors are copies, so that writing bytes cannot change them. */
static inline __attribute__((always_inline)) int64_t splice(embq_column_cursor source,
                                                            embq_column_cursor target, int64_t rows,
                                                            int64_t columns, size_t param_bytes,
                                                            bool whole_bytes) {
  const int64_t bits = source.shape.encoding.bits;
  const int64_t from_byte = source.column * bits / 8;
  const int64_t to_byte = target.column * bits / 8;
  const int64_t bytes = columns * bits / 8;
  for (int64_t row = 0; row < rows; row++) {
    const uint8_t *from = source.data + row * source.shape.row_bytes;
    uint8_t *to = target.data + row * target.shape.row_bytes;
    if (whole_bytes)
      copy_short(to + to_byte, from + from_byte, bytes);
    else
      copy_bits(from, source.column * bits, to, target.column * bits, columns * bits);
    from += source.shape.code_bytes;
    to += target.shape.code_bytes;
    if (target.column == 0)
      memcpy(to, from, param_bytes);
    else if (memcmp(to, from, param_bytes) != 0)
      return row;
  }
  return -1;
}

int64_t embq_splice_columns(const embq_column_cursor *source, const embq_column_cursor *target,
                            int64_t rows, int64_t columns) {
  if (columns == source->shape.dim && columns == target->shape.dim) {
    memcpy(target->data, source->data, (size_t)(rows * source->shape.row_bytes));
    return -1;
  }
  const size_t param_bytes = 2 * (size_t)source->shape.param_bytes;
  if ((source->column | target->column | columns) * source->shape.encoding.bits % 8 != 0)
    return splice(*source, *target, rows, columns, param_bytes, false);
  return param_bytes == 8   ? splice(*source, *target, rows, columns, 8, true)
         : param_bytes == 4 ? splice(*source, *target, rows, columns, 4, true)
                            : splice(*source, *target, rows, columns, 0, true);
}

embq_row_shape embq_narrow_shape(embq_row_shape shape, int64_t columns) {
  (void)embq_make_row_shape(shape.format, columns, &shape);
  return shape;
}
