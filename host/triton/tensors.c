#include "host/triton/tensors.h"

#include <string.h>

static int64_t element_bytes(triton_dtype dtype) {
  return dtype == TRITON_FP32 ? sizeof(float) : sizeof(int64_t);
}

static embq_view bytes_in(const void *data, int64_t bytes, triton_memory memory, int64_t index) {
  return embq_vector(data, EMBQ_DTYPE_U8, bytes,
                     memory == TRITON_GPU ? embq_cuda((int32_t)index) : embq_cpu());
}

static embq_status list_input(TRITONBACKEND_Input *handle, triton_input inputs[TRITON_INPUTS]) {
  const char *name;
  triton_dtype dtype;
  const int64_t *shape;
  uint32_t rank;
  uint64_t bytes;
  uint32_t pieces;
  TRY_TRITON(TRITONBACKEND_InputProperties(handle, &name, &dtype, &shape, &rank, &bytes, &pieces));
  int which = 0;
  while (which < TRITON_INPUTS && strcmp(name, triton_input_names[which]) != 0)
    which++;
  if (which == TRITON_INPUTS)
    return FAIL_ARGUMENT("embq takes no input '%s'", name);
  if (dtype != (which == TRITON_WEIGHTS ? TRITON_FP32 : TRITON_INT64))
    return FAIL_ARGUMENT("%s must be %s", name, which == TRITON_WEIGHTS ? "FP32" : "INT64");
  const uint64_t size = (uint64_t)element_bytes(dtype);
  if (rank != 2 || shape[0] != 1 || bytes % size != 0 || shape[1] != (int64_t)(bytes / size))
    return FAIL_ARGUMENT(
        "%s must have the shape [1, n], with all the request's samples in that one row", name);
  inputs[which] = (triton_input){handle, shape[1], (int64_t)bytes, pieces};
  return EMBQ_OK;
}

embq_status triton_list_inputs(TRITONBACKEND_Request *request, triton_input inputs[TRITON_INPUTS]) {
  uint32_t count;
  TRY_TRITON(TRITONBACKEND_RequestInputCount(request, &count));
  for (uint32_t index = 0; index < count; index++) {
    TRITONBACKEND_Input *handle;
    TRY_TRITON(TRITONBACKEND_RequestInputByIndex(request, index, &handle));
    TRY(list_input(handle, inputs));
  }
  return EMBQ_OK;
}

static embq_status get_piece(const triton_input *input, uint32_t index, embq_view *piece) {
  const void *data;
  uint64_t bytes;
  triton_memory memory = TRITON_CPU;
  int64_t memory_index = 0;
  TRY_TRITON(
      TRITONBACKEND_InputBuffer(input->handle, index, &data, &bytes, &memory, &memory_index));
  *piece = bytes_in(data, (int64_t)bytes, memory, memory_index);
  return EMBQ_OK;
}

const void *triton_input_in_place(const triton_input *input, embq_device device) {
  embq_view piece;
  if (input->length == 0 || input->pieces != 1 || get_piece(input, 0, &piece) != EMBQ_OK)
    return NULL;
  const bool is_aligned = (uintptr_t)piece.data % (uintptr_t)(input->bytes / input->length) == 0;
  return is_aligned && piece.rows == input->bytes && triton_same_device(piece.device, device)
             ? piece.data
             : NULL;
}

/* CUDA's default stream would wait for other models' work, and spoil their captures. */
#define PER_THREAD_STREAM ((void *)2)

static embq_status copy(const embq_view *source, const embq_view *target, void *stream) {
  if (source->device.kind != EMBQ_DEVICE_CPU || target->device.kind != EMBQ_DEVICE_CPU)
    return plugin_adopt_error(embq_copy(source, target, stream ? stream : PER_THREAD_STREAM));
  if (source->rows > 0)
    memcpy(target->data, source->data, (size_t)source->rows);
  return EMBQ_OK;
}

embq_status triton_read_input(const triton_input *input, void *target) {
  int64_t done = 0;
  for (uint32_t index = 0; index < input->pieces; index++) {
    embq_view piece;
    TRY(get_piece(input, index, &piece));
    const embq_view place = bytes_in((char *)target + done, piece.rows, TRITON_CPU, 0);
    if ((done += piece.rows) <= input->bytes)
      TRY(copy(&piece, &place, NULL));
  }
  return done == input->bytes ? EMBQ_OK
                              : FAIL_ARGUMENT("an input's buffers do not add up to its size");
}

embq_status triton_add_output(TRITONBACKEND_Response *response, const char *name,
                              triton_dtype dtype, const int64_t *shape, uint32_t rank,
                              embq_device wanted, embq_view *buffer) {
  int64_t bytes = element_bytes(dtype);
  for (uint32_t axis = 0; axis < rank; axis++)
    bytes *= shape[axis];
  TRITONBACKEND_Output *output;
  TRY_TRITON(TRITONBACKEND_ResponseOutput(response, &output, name, dtype, shape, rank));
  void *data;
  triton_memory memory = wanted.kind == EMBQ_DEVICE_CUDA ? TRITON_GPU : TRITON_CPU;
  int64_t memory_index = wanted.index;
  TRY_TRITON(TRITONBACKEND_OutputBuffer(output, &data, (uint64_t)bytes, &memory, &memory_index));
  if (!data && bytes > 0)
    return FAIL(EMBQ_ERROR_MEMORY, "Triton has no memory for the output '%s'", name);
  *buffer = bytes_in(data, bytes, memory, memory_index);
  return EMBQ_OK;
}

embq_status triton_fill_output(const embq_view *buffer, const void *source, embq_device device,
                               void *stream) {
  const embq_view from = embq_vector(source, EMBQ_DTYPE_U8, buffer->rows, device);
  /* A copy to a GPU runs in a stream of that one. */
  const bool stays =
      buffer->device.kind == EMBQ_DEVICE_CPU || triton_same_device(buffer->device, device);
  return copy(&from, buffer, stays ? stream : NULL);
}
