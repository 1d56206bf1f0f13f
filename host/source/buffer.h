/* A block of memory on one device, which grows to fit each matrix that is asked of it. */
#ifndef EMBQ_SOURCE_BUFFER_H
#define EMBQ_SOURCE_BUFFER_H

#include "host/file/safetensors.h"
#include "host/source/source.h"

/* A zeroed one is empty. */
typedef struct embq_buffer {
  void *memory;
  int64_t bytes;
  embq_device device;
} embq_buffer;

/* Gives `view`, whose dtype, shape and device are set, the buffer's memory. */
embq_status embq_buffer_back(embq_buffer *buffer, embq_view *view);

/* Makes `view` lie on `device`, copying it into the buffer if it does not already. */
embq_status embq_buffer_place(embq_buffer *buffer, embq_device device, embq_view *view);

/* Reads rows of a batch's tensor into the buffer, on the CPU, as I32, I64 or F32. */
embq_status embq_buffer_read(embq_buffer *buffer, const embq_safetensors *source,
                             const embq_tensor *tensor, int64_t first_row, int64_t rows,
                             embq_view *view);

/* The same from a source. F64 and FP8 values become F32, times their scales, and the error for one
 * that is too large names only its row. */
embq_status embq_buffer_read_source(embq_buffer *buffer, const embq_source *source,
                                    const embq_tensor *tensor, int64_t first_row, int64_t rows,
                                    embq_view *view);

void embq_buffer_free(embq_buffer *buffer);

#endif
