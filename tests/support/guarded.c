#include "tests/support/guarded.h"

enum { GUARD_BYTES = 256, NAN_BYTE = 0xff };

static void transfer(const guarded *matrix, void *host, bool upload) {
  const embq_view here = embq_vector(host, EMBQ_DTYPE_U8, matrix->bytes, embq_cpu());
  const embq_view there = embq_vector(matrix->memory, EMBQ_DTYPE_U8, matrix->bytes, target);
  OK(upload ? embq_copy(&here, &there, NULL) : embq_copy(&there, &here, NULL));
}

static guarded guard(const uint8_t *data, embq_dtype dtype, int64_t rows, int64_t columns,
                     placement place) {
  const int64_t element = embq_dtype_bytes(dtype);
  const int64_t row_bytes = columns * element;
  const int64_t stride = row_bytes + place.gap * element;
  const int64_t margin = place.tight ? 0 : GUARD_BYTES;
  const int64_t start = margin + place.shift * element;
  guarded matrix = {.bytes = start + (rows ? (rows - 1) * stride + row_bytes : 0) + margin};
  matrix.before = memset(temporary(matrix.bytes), NAN_BYTE, (size_t)matrix.bytes);
  for (int64_t row = 0; data && row < rows; row++)
    memcpy(matrix.before + start + row * stride, data + row * row_bytes, (size_t)row_bytes);
  void *memory;
  OK(embq_memory_alloc(&memory, target, (size_t)matrix.bytes));
  matrix.memory = memory;
  matrix.view =
      (embq_view){memory ? matrix.memory + start : NULL, rows, columns, stride, dtype, target};
  transfer(&matrix, matrix.before, true);
  return matrix;
}

guarded guard_input(const void *data, embq_dtype dtype, int64_t rows, int64_t columns,
                    placement place) {
  guarded matrix = guard(data, dtype, rows, columns, place);
  matrix.is_input = true;
  return matrix;
}

guarded guard_output(embq_dtype dtype, int64_t rows, int64_t columns, placement place) {
  return guard(NULL, dtype, rows, columns, place);
}

void *guard_release(guarded *matrix) {
  const embq_view view = matrix->view;
  const size_t row_bytes = (size_t)(view.columns * embq_dtype_bytes(view.dtype));
  uint8_t *after = temporary(matrix->bytes);
  uint8_t *elements = temporary(view.rows * (int64_t)row_bytes);
  transfer(matrix, after, false);
  for (int64_t row = 0; row < view.rows; row++) {
    const int64_t at = (uint8_t *)view.data - matrix->memory + row * view.row_stride_bytes;
    memcpy(elements + row * row_bytes, after + at, row_bytes);
    if (!matrix->is_input)
      memset(after + at, NAN_BYTE, row_bytes);
  }
  expect_bytes(after, matrix->before, matrix->bytes,
               matrix->is_input ? "an input was written" : "a guard was overwritten");
  embq_memory_free(matrix->memory, target);
  return elements;
}
