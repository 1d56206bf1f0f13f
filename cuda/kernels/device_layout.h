/* The private layout of a table on a GPU. It is never saved, and a change to it needs a new id.
 *
 * A row is shared among lanes (threads) that own 16 elements each. Columns are dealt to the lanes
 * in runs of 4, so that neighbouring lanes store neighbouring outputs. A lane's elements lie in
 * pieces of up to 16 bytes, and the lanes' pieces alternate, so that neighbouring lanes also load
 * neighbouring bytes. The scale and the bias follow. Bytes that hold nothing are zero.
 *
 * A trellis row stays as it is, with no padding, and its lanes pick their runs out of its words.
 *
 * Two rows come before row 0. A skipped id reads one of them, which spares the lookup a branch.
 * In a trellis format both are zeros, which change no sum either, since none is ever -0. */
#ifndef EMBQ_CUDA_KERNELS_DEVICE_LAYOUT_H
#define EMBQ_CUDA_KERNELS_DEVICE_LAYOUT_H

#include "host/backend/device_ops.h"
#include "host/backend/storage.h"

enum {
  EMBQ_CUDA_LAYOUT_ID = 2,
  EMBQ_LANE_ELEMENTS = 16,
  EMBQ_RUN_COLUMNS = 4,
  EMBQ_PIECE_BYTES = 16,
  EMBQ_SUM_IDENTITY_ROW = -1, /* decodes to -0, the one value that changes no sum */
  EMBQ_MAX_IDENTITY_ROW = -2, /* decodes to -infinity */
  EMBQ_IDENTITY_ROWS = 2
};

typedef struct embq_cuda_table {
  uint8_t *row_zero;
  int64_t rows;
  int32_t stride_bytes;
  int32_t lanes;
  int32_t dim;
  embq_format format;
} embq_cuda_table;

static inline int32_t embq_cuda_lanes(embq_row_shape shape) {
  return (shape.dim + EMBQ_LANE_ELEMENTS - 1) / EMBQ_LANE_ELEMENTS;
}

static inline int32_t embq_cuda_stride(embq_row_shape shape) {
  if (embq_is_trellis(shape.encoding))
    return shape.row_bytes;
  const int32_t bytes =
      embq_cuda_lanes(shape) * EMBQ_LANE_ELEMENTS * shape.encoding.bits / 8 + 2 * shape.param_bytes;
  const int32_t stride = (bytes + EMBQ_PIECE_BYTES - 1) / EMBQ_PIECE_BYTES * EMBQ_PIECE_BYTES;
  return stride == 48 ? 64 : stride; /* half of such rows would straddle two 64-byte fetches */
}

static inline embq_device_layout embq_cuda_device_layout(embq_row_shape shape) {
  const int64_t stride = embq_cuda_stride(shape);
  const embq_device_layout layout = {EMBQ_IDENTITY_ROWS * stride, stride, 0};
  return layout;
}

static inline embq_cuda_table embq_cuda_table_of(const embq_storage *storage) {
  const int32_t stride = embq_cuda_stride(storage->shape);
  const embq_cuda_table table = {storage->memory + (int64_t)EMBQ_IDENTITY_ROWS * stride,
                                 storage->rows,
                                 stride,
                                 embq_cuda_lanes(storage->shape),
                                 storage->shape.dim,
                                 storage->shape.format};
  return table;
}

/* With hot rows its row numbers count from the slots, and have been checked. A skipped id then
 * reads an identity row on the GPU. */
static inline embq_cuda_table embq_cuda_table_to_look_up(const embq_storage *storage) {
  embq_cuda_table table = embq_cuda_table_of(storage);
  if (storage->hot) {
    table.row_zero = storage->hot->slots;
    table.rows = INT64_MAX;
  }
  return table;
}

EMBQ_SCALAR int32_t embq_lane_column(int32_t lanes, int32_t lane, int32_t element) {
  return (element / EMBQ_RUN_COLUMNS * lanes + lane) * EMBQ_RUN_COLUMNS +
         element % EMBQ_RUN_COLUMNS;
}

#endif
