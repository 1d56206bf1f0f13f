/* Triton's buffers, which may lie on the CPU or on a GPU. An input may also come in several pieces.
 */
#ifndef EMBQ_TRITON_TENSORS_H
#define EMBQ_TRITON_TENSORS_H

#include "embq/view.h"
#include "host/triton/parameters.h"
#include "host/triton/reporting.h"

/* A zeroed one was not given. */
typedef struct triton_input {
  TRITONBACKEND_Input *handle;
  int64_t length;
  int64_t bytes;
  uint32_t pieces;
} triton_input;

/* Finds a request's inputs, and checks their dtypes and shapes. */
embq_status triton_list_inputs(TRITONBACKEND_Request *request, triton_input inputs[TRITON_INPUTS]);

/* Where the input lies, if that is in one aligned piece on `device`. Otherwise NULL. */
const void *triton_input_in_place(const triton_input *input, embq_device device);

/* Copies it to the CPU's memory. */
embq_status triton_read_input(const triton_input *input, void *target);

/* Adds an output, and gives its buffer as a vector of bytes. That may not be on the `wanted`
 * device. */
embq_status triton_add_output(TRITONBACKEND_Response *response, const char *name,
                              triton_dtype dtype, const int64_t *shape, uint32_t rank,
                              embq_device wanted, embq_view *buffer);

/* Fills such a buffer. `stream` is one of the source's device. */
embq_status triton_fill_output(const embq_view *buffer, const void *source, embq_device device,
                               void *stream);

static inline bool triton_same_device(embq_device a, embq_device b) {
  return a.kind == b.kind && a.index == b.index;
}

#endif
